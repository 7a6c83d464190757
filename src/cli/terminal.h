/* Standard error: messages, and on a terminal one line of progress that they never tear. */
#pragma once

#include "base/error.h"
#include "base/report.h"

/* `words` are what the user typed after the subcommand. Hints that change the command start from them. */
Reporter *terminal_reporter(const char *const *words, int count);

/* Prints the message, with each hint as a command that can be pasted into a shell. */
void terminal_print_error(const Error *err);

/* Call it before anything is printed: it wipes the progress line, and waits until there is room for a line. Once a
 * signal has asked pawl to stop, output that nobody reads is discarded, so that a full pipe cannot hold up the save. */
void terminal_clear(void);

/* Lets child processes draw the progress line, although their output comes here through a pipe. */
void terminal_export_width(void);
