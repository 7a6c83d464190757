#include "base/words.h"
#include "formats/tensors/pickle.h"

static bool is_from_torch(const char *name)
{
    return starts_with(name, "torch");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fmemopen((void *)data, size, "r");
    assert(file);
    Error err = {0};
    AUTO(Pickle) *pickle = pickle_read(file, is_from_torch, &err);
    assert(pickle ? pickle->root != NULL : err.kind == ERROR_INPUT);
    fclose(file);
    return 0;
}
