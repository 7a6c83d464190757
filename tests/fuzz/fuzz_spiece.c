#include "fuzz/tokenizers.h"
#include "tokenizer/spiece.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    Blueprint *plan = blueprint_new();
    exercise_tokenizer(plan, spiece_read((Span){(const char *)data, (int64_t)size}, plan, &err), &err);
    return 0;
}
