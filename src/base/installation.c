#include "base/installation.h"

#include <dlfcn.h>
#include <fnmatch.h>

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
    AUTO_FREE char *relative = path_join(PAWL_SITE_PACKAGES, pattern), *name = path_name(relative);
    AUTO_FREE char *parent = path_parent(relative), *folder = installed_file(parent);
    AUTO_STRINGS names = {0};
    if (folder)
        list_folder(folder, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++)
        if (fnmatch(name, names.items[i], 0) == 0)
            return path_join(folder, names.items[i]);
    return NULL;
}
#else
char *site_packages_file(const char *pattern)
{
    (void)pattern;
    return NULL;
}
#endif
