/* Span corruption that splits no word. T5's mask is drawn, and a word is masked if its first token is, which keeps
 * the expected fraction of masked tokens. */
#include <string.h>

#include "tasks/denoise/spans.h"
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

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    AUTO_FREE bool *drawn = span_mask(self->settings, length, key);
    AUTO_FREE bool *noise = NEW_ARRAY(bool, length);
    AUTO_FREE Buffer text = {0};
    int64_t masked = 0, spans = 0, most_spans = span_layout(self->settings, length).spans;
    for (int64_t start = 0, end; start < length; start = end) {
        end = word_end(self->tokenizer, row, length, start, &text);
        bool opens = start == 0 || !noise[start - 1];
        int64_t target = masked + (end - start) + spans + opens + 1;
        if (!drawn[start] || target > self->limits.target || spans + opens > most_spans)
            continue;
        memset(noise + start, true, end - start);
        masked += end - start;
        spans += opens;
    }
    /* Text without spaces is all one word, and must still teach something. */
    span_add_masked(self->vocabulary, row, masked > 0 ? noise : drawn, length, batch);
}

bool word_spans(Objective *self, Error *err)
{
    /* A span may be no longer than its sentinel. Words make targets vary, so those get twice T5's room. */
    self->row_length = self->settings->data.input_length - 1;
    self->limits.source = self->settings->data.input_length;
    self->limits.target = 2 * span_layout(self->settings, self->row_length).lengths.target;
    self->add_example = add_example;
    return span_check(self, err);
}
