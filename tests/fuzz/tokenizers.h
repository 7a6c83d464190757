/* What the fuzzers of tokenizer files do with one that was accepted. */
#pragma once

#include "tokenizer/spec.h"

/* Takes the spec. */
static inline void exercise_tokenizer(TokenizerSpec *spec, bool read, Error *err)
{
    if (!read)
        spec_free(spec);
    AUTO(Tokenizer) *tokenizer = read ? tokenizer_build(spec, err) : NULL;
    if (!tokenizer) {
        assert(err->kind == ERROR_INPUT);
        return;
    }
    static const char text[] = " ab  a\tA <extra_id_0></s> é中 <new>b ";
    for (EncodeMode mode = ENCODE_CORPUS; mode <= ENCODE_PROMPT; mode++) {
        AUTO_FREE Ids ids = {0};
        bool encoded = tokenizer_encode(tokenizer, text, sizeof text - 1, mode, &ids, err);
        assert(encoded);
        for (int64_t i = 0; i < ids.count; i++)
            assert(ids.items[i] >= 0 && ids.items[i] < tokenizer_vocabulary(tokenizer)->size);
        AUTO_FREE char *decoded = tokenizer_decode(tokenizer, ids.items, ids.count, DECODE_ALL);
        assert(characters_valid(view_of(decoded)));
    }
    int count;
    tokenizer_files(tokenizer, &count);
}
