/* A tokenizer.json; after a NUL, more merges in the form of merges.txt. */
#include "fuzz/tokenizers.h"
#include "tokenizer/tokenizer_json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    StringView input = {(const char *)data, (int64_t)size};
    int64_t end = (int64_t)strnlen(input.bytes, size);
    Error err = {0};
    AUTO(Json) *pipeline = NULL;
    if (!json_parse(input.bytes, end, &pipeline, NULL, &err))
        return 0;
    TokenizerSpec *spec = spec_new();
    StringView merges = view_part(input, min64(end + 1, input.length), input.length);
    exercise_tokenizer(spec, pipeline_read(pipeline, spec, &err) && pipeline_read_merges(merges, spec, &err), &err);
    return 0;
}
