/* TAPAS's pre-training examples: a snippet of text and a random corner of its table, with words and cells hidden. */
#include <math.h>

#include "data/batch.h"
#include "data/pipeline/shuffle.h"
#include "tasks/tables/tokenized.h"

enum { SHORTEST_SNIPPET = 8, LONGEST_SNIPPET = 32, MOST_HIDDEN = 20 };
static const double HIDDEN_SHARE = 0.15, MASKED_SHARE = 0.8, UNCHANGED_SHARE = 0.1;

typedef struct {
    int64_t start, end;
} Stretch;

/* Whole words, unless they would take more than half of the example. */
static Stretch draw_snippet(const TokenizedTable *table, const Ids *text, Random *random)
{
    int64_t shortest = min64(SHORTEST_SNIPPET, text->count);
    int64_t start = random_below(random, text->count - shortest + 1);
    while (start > 0 && continues_word(table->tokenizer, text->items[start]))
        start--;
    int64_t longest = min64(LONGEST_SNIPPET, text->count - start);
    int64_t end = start + shortest + random_below(random, longest - shortest + 1);
    while (end < text->count && continues_word(table->tokenizer, text->items[end]))
        end++;
    return (Stretch){start, min64(end, start + table->rules.max_length / 2)};
}

/* Columns, rows and pieces take turns to grow, each with even odds, until one more would not fit. */
static Corner draw_corner(const TokenizedTable *table, int64_t room, Random *random)
{
    Corner corner = {0}, larger = {.columns = 1, .pieces = 1};
    int64_t *sizes[] = {&larger.columns, &larger.rows, &larger.pieces};
    const int64_t most[] = {table->columns, table->rows, min64(table->longest_cell, room)};
    for (int64_t turn = 0; corner_length(table, larger) <= room;) {
        corner = larger;
        if (*sizes[0] >= most[0] && *sizes[1] >= most[1] && *sizes[2] >= most[2])
            break;
        while (*sizes[turn % 3] >= most[turn % 3] || random_below(random, 2))
            turn++;
        ++*sizes[turn++ % 3];
    }
    return corner;
}

static bool joins_previous(const TokenizedTable *table, const Encoding *encoding, int64_t t)
{
    const int32_t *types = encoding->tokens.items[t].types, *before = encoding->tokens.items[t - 1].types;
    if (types[TOKEN_SEGMENT] == 0)
        return continues_word(table->tokenizer, encoding->ids.items[t]);
    return types[TOKEN_COLUMN] == before[TOKEN_COLUMN] && types[TOKEN_ROW] == before[TOKEN_ROW];
}

static int32_t disguise(const TokenizedTable *table, int32_t id, Random *random)
{
    double draw = random_uniform(random);
    if (draw < MASKED_SHARE)
        return table->markers.mask;
    if (draw < MASKED_SHARE + UNCHANGED_SHARE)
        return id;
    return (int32_t)random_below(random, tokenizer_vocabulary(table->tokenizer)->size);
}

/* Takes words of the text and cells of the table in a random order, passing over those that are too long. */
static void hide(const TokenizedTable *table, int64_t separator, Random *random, Encoding *encoding, Ids *labels)
{
    int64_t length = encoding->ids.count, count = 0;
    AUTO_FREE int64_t *starts = NEW_ARRAY(int64_t, length);
    AUTO_FREE int64_t *ends = NEW_ARRAY(int64_t, length); /* by start */
    for (int64_t t = 1; t < length; t++) {
        if (t == separator)
            continue;
        if (count == 0 || !joins_previous(table, encoding, t))
            starts[count++] = t;
        ends[starts[count - 1]] = t + 1;
    }
    shuffle(starts, count, random_next(random));
    int64_t left = min64(MOST_HIDDEN, max64(1, llrint(HIDDEN_SHARE * length)));
    for (const int64_t *start = starts; start < starts + count; start++) {
        if (ends[*start] - *start > left)
            continue;
        for (int64_t t = *start; t < ends[*start]; t++, left--) {
            labels->items[t] = encoding->ids.items[t];
            encoding->ids.items[t] = disguise(table, labels->items[t], random);
        }
    }
}

void table_mask(const TokenizedTable *table, const Ids *text, uint64_t key, Encoding *encoding, Ids *labels)
{
    Random random = {.key = key};
    Stretch snippet = draw_snippet(table, text, &random);
    int64_t length = snippet.end - snippet.start;
    Corner corner = draw_corner(table, table->rules.max_length - length - 2, &random);
    encode_corner(table, length ? text->items + snippet.start : NULL, length, &(Quantities){0}, corner, encoding);
    labels->count = 0;
    while (labels->count < encoding->ids.count)
        ARRAY_PUSH(labels, IGNORED_LABEL);
    hide(table, length + 1, &random, encoding, labels);
}
