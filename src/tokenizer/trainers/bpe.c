/* Trains byte-level BPE, as GPT-2's: it starts from the 256 bytes, and each new token joins the pair of neighbours that
 * is most frequent inside words. Any text can be encoded with the bytes, so nothing is normalised and nothing is
 * unknown.
 *
 * Ids and ties follow BpeTrainer of the tokenizers library, which therefore finds the same merges: the end token, the
 * bytes in the order of their characters, and among equally frequent pairs the one with the lowest ids. */
#include "tokenizer/models/model.h"
#include "tokenizer/trainers/trainer.h"

#define END_MARKER "<|endoftext|>"

enum { LEAST_PIECES = 1 + 256, NONE = -1 };

/* The distinct words lie end to end, each as a linked list of tokens. */
typedef struct {
    int32_t id; /* NONE once it is merged into the one before it */
    int32_t previous, next;
    int32_t weight; /* how often its word occurs */
} Symbol;

typedef struct {
    int32_t left, right;
    int64_t count;
    Ids places; /* the symbols at which it has ever started, in increasing order */
} Pair;

/* A pair with the count that it had when it was queued. Counts only fall after that. */
typedef struct {
    int64_t count;
    int32_t left, right;
} Candidate;

typedef struct {
    ARRAY(Symbol) symbols;
    StringMap pair_numbers; /* the bytes of (left, right) -> index in `pairs` */
    ARRAY(Pair) pairs;
    int64_t pairs_queued;
    ARRAY(Candidate) heap;
} Trainer;

static void trainer_free(Trainer *trainer)
{
    for (int64_t i = 0; i < trainer->pairs.count; i++)
        free(trainer->pairs.items[i].places.items);
    free(trainer->pairs.items);
    string_map_free(&trainer->pair_numbers);
    free(trainer->symbols.items);
    free(trainer->heap.items);
}

static bool goes_first(Candidate a, Candidate b)
{
    return a.count != b.count ? a.count > b.count : a.left != b.left ? a.left < b.left : a.right < b.right;
}

static void queue_pair(Trainer *trainer, const Pair *pair)
{
    if (pair->count == 0)
        return;
    Candidate added = {pair->count, pair->left, pair->right};
    ARRAY_PUSH(&trainer->heap, added);
    Candidate *heap = trainer->heap.items;
    int64_t at = trainer->heap.count - 1;
    for (; at > 0 && goes_first(added, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static Candidate take_first(Trainer *trainer)
{
    int64_t count = --trainer->heap.count, at = 0;
    Candidate *heap = trainer->heap.items, first = heap[0], moved = heap[count];
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && goes_first(heap[child + 1], heap[child]);
        if (!goes_first(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return first;
}

/* Valid until another pair is looked up. */
static Pair *pair_of(Trainer *trainer, int32_t left, int32_t right)
{
    int32_t key[] = {left, right};
    int32_t number = string_map_add(&trainer->pair_numbers, (StringView){(const char *)key, sizeof key});
    if (number == trainer->pairs.count)
        ARRAY_PUSH(&trainer->pairs, (Pair){.left = left, .right = right});
    return &trainer->pairs.items[number];
}

/* Adds (`sign` is 1) or removes (-1) the pair that starts at the symbol `at`, if there is one. */
static void count_pair(Trainer *trainer, int32_t at, int sign)
{
    const Symbol *symbols = trainer->symbols.items;
    if (at == NONE || symbols[at].next == NONE)
        return;
    Pair *pair = pair_of(trainer, symbols[at].id, symbols[symbols[at].next].id);
    pair->count += sign * (int64_t)symbols[at].weight;
    if (sign > 0)
        ARRAY_PUSH(&pair->places, at);
}

/* NULL once every word is a single token. */
static Pair *most_frequent_pair(Trainer *trainer)
{
    while (trainer->pairs_queued < trainer->pairs.count)
        queue_pair(trainer, &trainer->pairs.items[trainer->pairs_queued++]);
    while (trainer->heap.count > 0) {
        Candidate candidate = take_first(trainer);
        Pair *pair = pair_of(trainer, candidate.left, candidate.right);
        if (pair->count == candidate.count)
            return pair;
        queue_pair(trainer, pair);
    }
    return NULL;
}

static void apply_merge(Trainer *trainer, Merge merge)
{
    Pair *pair = pair_of(trainer, merge.left, merge.right);
    AUTO_FREE Ids places = pair->places;
    pair->places = (Ids){0};
    Symbol *symbols = trainer->symbols.items;
    for (int64_t i = 0; i < places.count; i++) {
        int32_t at = places.items[i], second = symbols[at].next;
        if (symbols[at].id != merge.left || second == NONE || symbols[second].id != merge.right)
            continue;
        count_pair(trainer, symbols[at].previous, -1);
        count_pair(trainer, at, -1);
        count_pair(trainer, second, -1);
        symbols[at].id = merge.result;
        symbols[at].next = symbols[second].next;
        symbols[second].id = NONE;
        if (symbols[at].next != NONE)
            symbols[symbols[at].next].previous = at;
        count_pair(trainer, symbols[at].previous, 1);
        count_pair(trainer, at, 1);
    }
}

static void add_words(Trainer *trainer, const WordCounts *words, const int32_t *id_of_byte)
{
    for (int32_t w = 0; w < words->counts.count; w++) {
        StringView word = string_map_text(&words->words, w);
        int32_t weight = (int32_t)min64(words->counts.items[w], INT32_MAX);
        for (int64_t i = 0; i < word.length && weight > 0; i++) {
            int32_t at = (int32_t)trainer->symbols.count;
            ARRAY_PUSH(&trainer->symbols, (Symbol){id_of_byte[(uint8_t)word.bytes[i]], i > 0 ? at - 1 : NONE,
                                                   i + 1 < word.length ? at + 1 : NONE, weight});
        }
    }
    for (int32_t at = 0; at < trainer->symbols.count; at++)
        count_pair(trainer, at, 1);
}

/* A longer word is counted in parts, so that no token outgrows MAX_TOKEN_BYTES. */
static bool count_word(void *words, StringView word)
{
    for (int64_t at = 0; at < word.length; at += MAX_TRAINED_WORD_BYTES)
        word_counts_add(words, view_part(word, at, min64(at + MAX_TRAINED_WORD_BYTES, word.length)));
    return true;
}

/* The end marker is a token already, so only the text around it is counted. */
static bool count_document(const void *engine, const char *text, WordCounts *words, Error *err)
{
    for (const char *marker; (marker = strstr(text, END_MARKER)); text = marker + strlen(END_MARKER))
        if (!bpe_pre_tokenize(engine, (StringView){text, marker - text}, count_word, words, err))
            return false;
    return bpe_pre_tokenize(engine, view_of(text), count_word, words, err);
}

static bool count_words(const TokenizerSpec *spec, const Strings *documents, WordCounts *words, Error *err)
{
    void *engine = bpe_model.open(spec, NULL, err);
    if (!engine)
        return false;
    bool counted = true;
    for (int64_t i = 0; i < documents->count && counted; i++)
        counted = count_document(engine, documents->items[i], words, err);
    bpe_model.close(engine);
    return counted && (words->counts.count > 0 || refuse(err, "there is no text to train a vocabulary on"));
}

/* The end token, which also pads and begins an empty prompt, and the bytes. */
static TokenizerSpec *bytes_only(int32_t *id_of_byte)
{
    TokenizerSpec *spec = spec_new();
    Error cannot_fail;
    spec->kind = KIND_BPE;
    spec_add_piece(spec, view_of(END_MARKER), SPECIAL_TOKEN, &cannot_fail);
    spec->roles[ROLE_END] = spec->roles[ROLE_BEGIN] = spec->roles[ROLE_PAD] = 0;
    json_set(spec->extra_config, "clean_up_tokenization_spaces", json_new_bool(false));
    for (int32_t character = 0; spec->pieces < LEAST_PIECES; character++) {
        for (int byte = 0; byte < 256; byte++) {
            if (bpe_character((uint8_t)byte) != character)
                continue;
            AUTO_FREE Buffer name = {0};
            character_append(&name, character);
            id_of_byte[byte] = spec->pieces;
            spec_add_piece(spec, view_of_buffer(&name), (Token){0}, &cannot_fail);
        }
    }
    return spec;
}

TokenizerSpec *train_bpe(const Strings *documents, int pieces, Error *err)
{
    if (pieces < LEAST_PIECES) {
        refuse(err,
               "a language model's vocabulary holds all 256 bytes and the end token, so %d pieces are too few: set "
               "vocab.size=%d or more",
               pieces, LEAST_PIECES);
        return NULL;
    }
    int32_t id_of_byte[256];
    AUTO(TokenizerSpec) *spec = bytes_only(id_of_byte);
    AUTO_WORD_COUNTS words = {0};
    if (!count_words(spec, documents, &words, err))
        return NULL;
    word_counts_subsample(&words, word_bytes_for(pieces));
    __attribute__((cleanup(trainer_free))) Trainer trainer = {0};
    add_words(&trainer, &words, id_of_byte);
    for (const Pair *pair; spec->pieces < pieces && (pair = most_frequent_pair(&trainer));) {
        Merge merge = {pair->left, pair->right, spec->pieces};
        AUTO_FREE char *joined =
            string_format("%s%s", spec_text(spec, merge.left).bytes, spec_text(spec, merge.right).bytes);
        if (!spec_add_piece(spec, view_of(joined), (Token){0}, err))
            return NULL;
        ARRAY_PUSH(&spec->merges, merge);
        apply_merge(&trainer, merge);
    }
    return TAKE(spec);
}
