#include "formats/records/duckdb.h"

#include <dlfcn.h>

#include "base/files.h"
#include "base/installation.h"
#include "base/platform.h"

#define LIBRARY "libduckdb" SHARED_LIBRARY_SUFFIX

#ifdef PAWL_SITE_PACKAGES
#define INSTALL_COMMAND "`pip install 'duckdb>=1.4,<2'`"
#else
/* conda-forge's later builds need a newer libstdc++ than Debian 12's, which pawl has already loaded. */
#define INSTALL_COMMAND "`micromamba create -y -p ~/.cache/pawl/duckdb -c conda-forge libduckdb=1.3.0`"
#endif

static void add_place(Strings *places, const char *variable, const char *below)
{
    const char *folder = getenv(variable);
    if (folder && *folder)
        ARRAY_PUSH(places, string_format("%s%s", folder, below));
}

static void list_places(Strings *places)
{
    add_place(places, "PAWL_DUCKDB", "/lib/" LIBRARY);
    add_place(places, "PAWL_DUCKDB", "/" LIBRARY);
    add_place(places, "PAWL_DUCKDB", "");
    if (places->count > 0)
        return;
    /* The Python package's extension module has the whole C API. Only lazy binding loads it without an interpreter. */
    char *module = site_packages_file("_duckdb.*.so");
    if (module)
        ARRAY_PUSH(places, module);
    ARRAY_PUSH(places, string_copy(LIBRARY));
    add_place(places, "CONDA_PREFIX", "/lib/" LIBRARY);
    add_place(places, "HOME", "/.cache/pawl/duckdb/lib/" LIBRARY);
}

static void *open_library(Error *err)
{
    AUTO_STRINGS places = {0};
    list_places(&places);
    AUTO_FREE char *problem = NULL;
    for (int64_t i = 0; i < places.count; i++) {
        void *library = dlopen(places.items[i], RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
        if (library)
            return library;
        if (!problem && is_file(places.items[i]))
            problem = string_format("did not load (%s)", dlerror());
    }
    failure(err,
            "Parquet needs DuckDB's library, which %s; get it with " INSTALL_COMMAND
            ", or set PAWL_DUCKDB to a " LIBRARY,
            problem ? problem : "was not found");
    return NULL;
}

bool duck_load(Duck *duck, Error *err)
{
    void *library = open_library(err);
    if (!library)
        return false;
    bool complete = true;
#define DUCK_FIND(Result, name, parameters) complete &= (duck->name = dlsym(library, "duckdb_" #name)) != NULL;
    DUCK_FUNCTIONS(DUCK_FIND)
    dlclose(library);
    return complete || failure(err, "Parquet needs a newer DuckDB than the one found; get it with " INSTALL_COMMAND);
}
