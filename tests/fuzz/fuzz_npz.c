/* An npz file, and the arrays in it. */
#include "formats/tensors/npz.h"
#include "support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    const char *path = scratch_file("input", data, (int64_t)size);
    AUTO_FREE NpzArrays arrays = {0};
    bool sound = npz_list(path, &arrays, &err);
    for (int64_t i = 0; sound && i < arrays.count; i++) {
        assert(npz_bytes(&arrays.items[i].info) < (int64_t)size);
        AUTO_FREE char *elements = NEW_ARRAY(char, npz_bytes(&arrays.items[i].info) + 1);
        sound = npz_read(path, &arrays.items[i], elements, &err);
    }
    assert(sound || (err.kind == ERROR_INPUT && err.message[0]));
    return 0;
}
