#include "fuzz/tokenizers.h"
#include "tokenizer/spiece.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    TokenizerSpec *spec = spec_new();
    exercise_tokenizer(spec, spiece_read((StringView){(const char *)data, (int64_t)size}, spec, &err), &err);
    return 0;
}
