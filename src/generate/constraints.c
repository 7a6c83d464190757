#include "generate/constraints.h"

#include <float.h>
#include <math.h>
#include <string.h>

static void ban_repeated_ngrams(float *scores, const Ids *sequence, int64_t size)
{
    for (int64_t start = 0; start + size <= sequence->count; start++) {
        const int32_t *ngram = sequence->items + start, *tail = sequence->items + sequence->count - (size - 1);
        if (memcmp(ngram, tail, (size - 1) * sizeof *ngram) == 0)
            scores[ngram[size - 1]] = -INFINITY;
    }
}

/* If every token is banned, the sequence ends, with the score that transformers gives a dead beam. */
static void leave_a_token(float *scores, int32_t count, const Ids *ends)
{
    for (int32_t token = 0; token < count; token++)
        if (scores[token] > -INFINITY)
            return;
    scores[ends->count > 0 && ends->items[0] < count ? ends->items[0] : 0] = -1e9F;
}

Logits logits_process(Logits logits, const Decoding *decoding, const Ids *sequence, const Ids *ends, bool may_end,
                      float **storage)
{
    if (may_end && decoding->repetition_penalty == 0 && decoding->no_repeat_ngram_size == 0)
        return logits;
    float *scores = *storage = NEW_ARRAY(float, logits.count);
    float shift = decoding->beams > 1 ? logits.lse : 0, penalty = (float)decoding->repetition_penalty;
    for (int32_t token = 0; token < logits.count; token++)
        scores[token] = logits.values[token] - shift;
    for (int64_t i = 0; i < sequence->count && penalty > 0; i++) {
        float score = logits.values[sequence->items[i]] - shift; /* so a token is penalised once, however frequent */
        scores[sequence->items[i]] = fminf(score < 0 ? score * penalty : score / penalty, FLT_MAX);
    }
    if (decoding->no_repeat_ngram_size > 0)
        ban_repeated_ngrams(scores, sequence, decoding->no_repeat_ngram_size);
    for (int64_t i = 0; i < ends->count && !may_end; i++)
        if (ends->items[i] < logits.count)
            scores[ends->items[i]] = -INFINITY;
    leave_a_token(scores, logits.count, ends);
    return (Logits){scores, logits.count, .lse = 0};
}

/* A special token counts as its name. */
static void append_token(const Tokenizer *tokenizer, int32_t token, Buffer *text)
{
    int64_t before = text->count, length = 0;
    tokenizer_token_bytes(tokenizer, token, text);
    if (text->count > before || token >= tokenizer_vocabulary(tokenizer)->size)
        return;
    const char *name = tokenizer_piece(tokenizer, token, &length);
    buffer_append(text, name, length);
}

static bool completes(const Tokenizer *tokenizer, const Json *stop, const Ids *sequence, int32_t token)
{
    int64_t length = json_length(stop);
    AUTO_FREE Buffer text = {0};
    for (int64_t i = max64(sequence->count - (length - 1), 0); i < sequence->count; i++)
        append_token(tokenizer, sequence->items[i], &text);
    int64_t before = text.count;
    append_token(tokenizer, token, &text);
    for (int64_t end = max64(before + 1, length); end <= text.count; end++)
        if (memcmp(text.items + end - length, json_as_string(stop, ""), length) == 0)
            return true;
    return false;
}

bool completes_stop_string(const Decoding *decoding, const Ids *sequence, int32_t token)
{
    const Json *stops = decoding->stop_strings;
    if (json_kind(stops) == JSON_STRING)
        return completes(decoding->tokenizer, stops, sequence, token);
    for (int64_t i = 0; i < json_length(stops); i++)
        if (completes(decoding->tokenizer, json_at(stops, i), sequence, token))
            return true;
    return false;
}
