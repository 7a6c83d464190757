#include "fuzz/tokenizers.h"
#include "tokenizer/spiece.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    TokenizerSpec *plan = spec_new();
    exercise_tokenizer(plan, spiece_read((StringView){(const char *)data, (int64_t)size}, plan, &err), &err);
    return 0;
}
