#include "tasks/denoise/words.h"

#include "tokenizer/characters.h"

int64_t word_end(const Tokenizer *tokenizer, const int32_t *row, int64_t length, int64_t start, Buffer *text)
{
    int32_t document_end = tokenizer_vocabulary(tokenizer)->end;
    text->count = 0;
    tokenizer_token_bytes(tokenizer, row[start], text);
    int64_t end = start + 1;
    for (; end < length && row[end] != document_end && row[start] != document_end; end++) {
        int64_t before = text->count;
        tokenizer_token_bytes(tokenizer, row[end], text);
        if (spaces_after(view_of_buffer(text), before) > before) {
            text->count = before;
            break;
        }
    }
    return end;
}
