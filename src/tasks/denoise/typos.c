/* The source is the row with some of its words misspelt, and the target is the row as it was. */
#include "base/random.h"
#include "tasks/denoise/objectives.h"
#include "tokenizer/characters.h"

/* An upper bound on the tokens that a misspelling adds, for each token of the word. */
enum { GROWTH = 2 };

typedef enum { TYPO_DROP, TYPO_DOUBLE, TYPO_SWAP, TYPO_REPLACE, TYPO_COUNT } Typo;

/* Makes one typo at a pair of neighbouring letters. A wrong letter is another of the word's, so it suits any script.
 * Returns false if there is no such pair. */
static bool misspell(StringView word, Random *random, Buffer *wrong)
{
    AUTO_FREE Ids characters = {0};
    AUTO_FREE Ids pairs = {0};
    for (int64_t at = 0; at < word.length;)
        ARRAY_PUSH(&characters, character_next(word, &at));
    int32_t *c = characters.items;
    for (int32_t i = 0; i + 1 < characters.count; i++)
        if (character_is_word(c[i]) && character_is_word(c[i + 1]))
            ARRAY_PUSH(&pairs, i);
    if (pairs.count == 0)
        return false;

    int32_t pair = pairs.items[random_below(random, pairs.count)], at = pair + (int32_t)random_below(random, 2);
    int32_t neighbour = 2 * pair + 1 - at, other = c[pairs.items[random_below(random, pairs.count)] + 1];
    Typo typo = random_below(random, TYPO_COUNT);
    if (typo == TYPO_SWAP && c[at] != c[neighbour]) {
        other = c[neighbour];
        c[neighbour] = c[at];
        c[at] = other;
    } else if (typo == TYPO_REPLACE && c[at] != other) {
        c[at] = other;
    } else if (typo != TYPO_DOUBLE) {
        typo = TYPO_DROP; /* also where the others would change nothing */
    }
    for (int32_t i = 0; i < characters.count; i++) {
        if (i != at || typo != TYPO_DROP)
            character_append(wrong, c[i]);
        if (i == at && typo == TYPO_DOUBLE)
            character_append(wrong, c[i]);
    }
    return true;
}

/* Makes `ids` those of a word, without the marks of a whole text. */
static bool encode_word(const Objective *self, const Buffer *word, Ids *ids)
{
    AUTO_FREE Ids whole = {0};
    Error not_text;
    if (!tokenizer_encode(self->tokenizer, word->items, word->count, ENCODE_CORPUS, &whole, &not_text))
        return false;
    int64_t first = self->vocabulary->begin >= 0;
    ids->count = 0;
    ids_append(ids, whole.items + first, whole.count - first - 1);
    return true;
}

/* A word is misspelt only if its text encodes to the same tokens, so not if the row cuts it or it has an <unk>. */
static bool misspelt_ids(const Objective *self, const Buffer *word, const int32_t *tokens, int64_t count,
                         Random *random, Ids *ids)
{
    AUTO_FREE Buffer wrong = {0};
    return word->count > 0 && encode_word(self, word, ids) && ids->count == count &&
           memcmp(ids->items, tokens, count * sizeof *tokens) == 0 && misspell(view_of_buffer(word), random, &wrong) &&
           encode_word(self, &wrong, ids);
}

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    Random random = {.key = key};
    AUTO_FREE Buffer word = {0};
    AUTO_FREE Ids wrong = {0};
    AUTO_FREE Ids source = {0};
    AUTO_FREE Ids target = {0};
    for (int64_t start = 0, end; start < length; start = end) {
        end = word_end(self->tokenizer, row, length, start, &word);
        if (random_uniform(&random) < self->settings->data.typo_probability &&
            misspelt_ids(self, &word, row + start, end - start, &random, &wrong) &&
            source.count + wrong.count + (length - end) < self->limits.source)
            ids_append(&source, wrong.items, wrong.count);
        else
            ids_append(&source, row + start, end - start);
    }
    ids_append(&target, row, length);
    ARRAY_PUSH(&source, self->vocabulary->end);
    ARRAY_PUSH(&target, self->vocabulary->end);
    batch_add(batch, source.items, source.count, target.items, target.count);
}

bool typos(Objective *self, Error *err)
{
    (void)err;
    int64_t input_length = self->settings->data.input_length;
    double growth = 1 + GROWTH * self->settings->data.typo_probability;
    self->row_length = max64((int64_t)((double)(input_length - 1) / growth), SHORTEST_ROW);
    self->limits = (ExampleLimits){input_length, self->row_length + 1};
    self->add_example = add_example;
    return true;
}
