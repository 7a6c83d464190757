/* What the command does when memory or file descriptors run out. */
#pragma once

/* From now on it says so and exits 1 at once: a file that cannot be opened may look absent, and so change a result. */
void shortage_catch(void);

/* From now on there are steps to lose, so it exits only if the library cannot go on to save them. */
void shortage_wait_for_save(void);
