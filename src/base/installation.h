/* The files that were installed with this program or library, wherever they have been moved to. */
#pragma once

/* The real path of a file that is named from the folder of libpawl, or else of the program, or NULL. */
char *installed_file(const char *relative_path);

/* In a wheel, the first file that matches a glob in the site-packages that pawl is in. Otherwise NULL. */
char *site_packages_file(const char *pattern);
