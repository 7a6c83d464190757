/* The one layer through which pawl changes files that must survive a crash. Tests put a faulty disk in its place. */
#pragma once

typedef struct Disk Disk;

/* The real one. */
Disk *disk_system(void);
