/* The input as each of mesh-transformer-jax's small files: a config, a meta.json and an index. */
#include "base/files.h"
#include "compat/mtj/mtj.h"
#include "config/settings.h"
#include "data/sources/index_file.h"
#include "support/test.h"

static void check(bool sound, const Error *err)
{
    assert(sound || (err->kind == ERROR_INPUT && err->message[0]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    const char *path = scratch_file("meta.json", data, (int64_t)size);
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, &path, 1, NULL, &err);
    check(settings, &err);
    AUTO(Json) *theirs = json_read_object(path, MIB, &err);
    AUTO(Json) *config = theirs ? mtj_model_config(theirs, path, &err) : NULL;
    check(config, &err);

    AUTO_FREE char *run = path_parent(path), *step = path_join(run, "step_5");
    AUTO_FREE char *found = mtj_find_step(run, NULL, &err);
    check(found, &err);
    json_free(mtj_step_loader(step));

    AUTO_DATA_FILES files = {0};
    check(index_file_read(path, &files, &err), &err);
    return 0;
}
