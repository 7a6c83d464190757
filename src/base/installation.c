#include "base/installation.h"

#include <dlfcn.h>
#include <glob.h>

#include "base/files.h"
#include "base/platform.h"

static char *own_folder(void)
{
    static const char LIBRARY[] = "libpawl.";
    Dl_info own;
    bool in_library = dladdr(LIBRARY, &own) && strstr(own.dli_fname, LIBRARY);
    AUTO_FREE char *path = in_library ? realpath(own.dli_fname, NULL) : platform_program_path();
    return path ? path_parent(path) : NULL;
}

char *installed_file(const char *relative_path)
{
    AUTO_FREE char *folder = own_folder();
    AUTO_FREE char *path = folder ? path_join(folder, relative_path) : NULL;
    return path ? realpath(path, NULL) : NULL;
}

#ifdef PAWL_SITE_PACKAGES
char *site_packages_file(const char *pattern)
{
    AUTO_FREE char *folder = installed_file(PAWL_SITE_PACKAGES);
    if (!folder)
        return NULL;
    AUTO_FREE Buffer whole = {0};
    for (const char *c = folder; *c; c++)
        buffer_printf(&whole, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    buffer_printf(&whole, "/%s", pattern);
    glob_t found = {0};
    char *path = glob(whole.items, 0, NULL, &found) == 0 ? string_copy(found.gl_pathv[0]) : NULL;
    globfree(&found);
    return path;
}
#else
char *site_packages_file(const char *pattern)
{
    (void)pattern;
    return NULL;
}
#endif
