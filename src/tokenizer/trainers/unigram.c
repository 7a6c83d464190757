/* Trains a Unigram vocabulary with SentencePiece.
 *
 * No piece spans a space, or a letter and punctuation. So the trainer is not given the text but each distinct word
 * between such boundaries, with its count, which is far less to sort and to segment in each round. The words are
 * normalised and pre-tokenized here, by the rules that the vocabulary will have. */
#include <math.h>

#include "tokenizer/models/model.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/spiece.h"
#include "tokenizer/trainers/trainer.h"

enum {
    SPECIAL_PIECES = 3,
    CANDIDATES_PER_PIECE = 12, /* each round drops a quarter of them, so this bounds the rounds */
    TRAINERS_UNKNOWN = 0x2585, /* it drops any line that has this character */
    /* Scores are multiples of 1/128, so their sums are exact in single precision as in double. Every version of
     * SentencePiece and of transformers then breaks ties between segmentations in the same way. */
    SCORE_STEPS = 128,
};

/* The trainer's sums depend on its number of threads, so that is fixed. */
#define COMMON_OPTIONS "pad_id=0 eos_id=1 unk_id=2 bos_id=-1 hard_vocab_limit=false num_threads=8"
#define WORD_OPTIONS                                                                                                 \
    COMMON_OPTIONS " input_format=tsv character_coverage=1 normalization_rule_name=identity add_dummy_prefix=false " \
                   "remove_extra_whitespaces=false"

typedef bool ModelReader(StringView model, TokenizerSpec *spec, Error *err);

static TokenizerSpec *run_trainer(const char *options, const char *lines, ModelReader *read, Error *err)
{
    AUTO_FREE LibraryResult model = {0};
    if (!sentencepiece_train(options, lines, &model)) {
        failure(err, "SentencePiece could not train a vocabulary: %s", model.problem);
        return NULL;
    }
    AUTO(TokenizerSpec) *spec = spec_new();
    return read((StringView){model.items, model.count}, spec, err) ? TAKE(spec) : NULL;
}

static void count_marked_words(WordCounts *words, StringView text)
{
    int64_t start = 0;
    bool after_mark = false, after_letter = false;
    for (int64_t at = 0; at < text.length;) {
        int64_t end = at;
        int32_t character = character_next(text, &at);
        bool mark = character == METASPACE_CHARACTER, letter = character_is_word(character);
        if (mark || (letter != after_letter && !after_mark) || end - start >= MAX_TRAINED_WORD_BYTES) {
            word_counts_add(words, view_part(text, start, end));
            start = end;
        }
        after_mark = mark;
        after_letter = letter;
    }
    word_counts_add(words, view_part(text, start, text.length));
}

static void count_words(const TokenizerSpec *spec, const Strings *documents, WordCounts *words)
{
    AUTO_FREE Buffer normalized = {0};
    AUTO_FREE Buffer marked = {0};
    for (int64_t i = 0; i < documents->count; i++) {
        normalized.count = marked.count = 0;
        unigram_model.normalize(spec, view_of(documents->items[i]), AT_TEXT_START, &normalized);
        unigram_pre_tokenize(&spec->unigram, view_of_buffer(&normalized), AT_TEXT_START, &marked);
        count_marked_words(words, view_of_buffer(&marked));
    }
}

typedef struct {
    int64_t count;
    int32_t character;
} Letter;

static int by_count(const void *a, const void *b)
{
    const Letter *first = a, *second = b;
    if (first->count != second->count)
        return first->count > second->count ? -1 : 1;
    return first->character - second->character;
}

/* Flags the characters that get a piece, and returns their number: the commonest that make up 99.95% of the text, as
 * in SentencePiece, and rarer ones too while they are few enough to cost nothing. */
static int choose_alphabet(const WordCounts *words, int pieces, bool *chosen)
{
    AUTO_FREE int64_t *counts = NEW_ARRAY(int64_t, CODE_POINTS);
    AUTO_FREE ARRAY(Letter) letters = {0};
    int64_t total = 0;
    for (int32_t i = 0; i < words->counts.count; i++) {
        StringView word = string_map_text(&words->words, i);
        for (int64_t at = 0; at < word.length;) {
            int32_t character = character_next(word, &at);
            if (!counts[character] && character != TRAINERS_UNKNOWN)
                ARRAY_PUSH(&letters, (Letter){.character = character});
            counts[character] += words->counts.items[i];
        }
    }
    for (int64_t i = 0; i < letters.count; i++)
        total += letters.items[i].count = counts[letters.items[i].character];
    if (letters.count)
        qsort(letters.items, letters.count, sizeof(Letter), by_count);
    int size = 0;
    for (int64_t covered = 0; size < letters.count && (covered < 0.9995 * total || size < min64(pieces / 2, 256));) {
        chosen[letters.items[size].character] = true;
        covered += letters.items[size++].count;
    }
    size += size && !chosen[METASPACE_CHARACTER]; /* however rare, in a text without spaces */
    chosen[METASPACE_CHARACTER] = true;
    return size;
}

/* The trainer's candidates are the strings that occur before two different characters, whatever the counts say. So a
 * word that recurs is also written before a metaspace: that of a second copy, if it starts with one. A candidate's
 * first score is how many lines hold it, so a common word gets more of these. */
static void write_word(Buffer *lines, StringView word, int64_t count)
{
    int length = (int)word.length, copies = view_has_at(word, 0, METASPACE) ? 2 : 1;
    for (int64_t repeats = (int64_t)sqrt((double)count); repeats > 0 && count > 1; repeats--) {
        StringView next = copies == 2 ? word : view_of(METASPACE);
        buffer_printf(lines, "%.*s%.*s\t1\n", length, word.bytes, (int)next.length, next.bytes);
        count -= copies;
    }
    if (count > 0)
        buffer_printf(lines, "%.*s\t%" PRId64 "\n", length, word.bytes, count);
}

/* A character outside the alphabet splits a word. */
static void write_words(const WordCounts *words, const bool *alphabet, Buffer *lines)
{
    for (int32_t i = 0; i < words->counts.count; i++) {
        StringView word = string_map_text(&words->words, i);
        int64_t start = 0;
        for (int64_t at = 0; at < word.length;) {
            int64_t end = at;
            if (alphabet[character_next(word, &at)])
                continue;
            if (end > start)
                write_word(lines, view_part(word, start, end), words->counts.items[i]);
            start = at;
        }
        if (start < word.length)
            write_word(lines, view_part(word, start, word.length), words->counts.items[i]);
    }
}

/* At least `pieces` pieces, if the text yields them. Pruning can overshoot on a short text, which is then tried again
 * with no pruning. */
static TokenizerSpec *find_pieces(const char *lines, int pieces, Error *err)
{
    for (int size = pieces;; size = MAX_TOKENS) {
        AUTO_FREE char *options = string_format(WORD_OPTIONS " vocab_size=%d seed_sentencepiece_size=%d", size,
                                                (int)min64(CANDIDATES_PER_PIECE * (int64_t)size, MAX_TOKENS));
        AUTO(TokenizerSpec) *spec = run_trainer(options, lines, spiece_read_pieces, err);
        if (!spec || spec->pieces >= pieces || size == MAX_TOKENS)
            return TAKE(spec);
    }
}

/* Every single character, and as many of the others as there is room for. The trainer lists the likeliest first. */
static bool adopt_pieces(TokenizerSpec *spec, const TokenizerSpec *found, int pieces, Error *err)
{
    int room = pieces;
    for (int32_t id = 0; id < found->pieces; id++)
        room -= is_one_character(spec_text(found, id));
    for (int32_t id = 0; id < found->pieces; id++) {
        Token token = found->tokens.items[id];
        token.score = round(token.score * SCORE_STEPS) / SCORE_STEPS;
        bool kept = is_one_character(spec_text(found, id)) || room-- > 0;
        if (kept && !spec_add_piece(spec, spec_text(found, id), token, err))
            return false;
    }
    return true;
}

/* The library gives out its standard character map (NFKC, without control characters) only inside a model. */
static bool adopt_standard_rules(TokenizerSpec *spec, Error *err)
{
    AUTO(TokenizerSpec) *least = run_trainer(COMMON_OPTIONS " vocab_size=8", "a\n", spiece_read, err);
    if (!least)
        return false;
    memcpy(spec->roles, least->roles, sizeof spec->roles);
    spec->last = spec->roles[ROLE_END];
    spec->unigram = least->unigram;
    least->unigram = (UnigramRules){0};
    return true;
}

/* In text without spaces a word is a whole phrase, and few recur. Every letter stays, so that it gets its piece. */
static void bound_words(WordCounts *words, const bool *alphabet, int pieces)
{
    if (!word_counts_subsample(words, word_bytes_for(pieces)))
        return;
    AUTO_FREE Buffer letter = {0};
    for (int32_t character = 0; character < CODE_POINTS; character++) {
        letter.count = 0;
        if (alphabet[character])
            character_append(&letter, character);
        word_counts_add(words, view_of_buffer(&letter));
    }
}

static bool prepare_lines(const TokenizerSpec *spec, const Strings *documents, int pieces, Buffer *lines, Error *err)
{
    AUTO_WORD_COUNTS words = {0};
    count_words(spec, documents, &words);
    AUTO_FREE bool *alphabet = NEW_ARRAY(bool, CODE_POINTS);
    int letters = choose_alphabet(&words, pieces, alphabet);
    int least = SPECIAL_PIECES + letters;
    if (letters == 0)
        return refuse(err, "there is no text to train a vocabulary on");
    if (pieces < least)
        return refuse(err, "%d pieces cannot hold the characters of this text: set vocab.size=%d or more", pieces,
                      least);
    bound_words(&words, alphabet, pieces);
    write_words(&words, alphabet, lines);
    return true;
}

TokenizerSpec *train_unigram(const Strings *documents, int pieces, Error *err)
{
    AUTO(TokenizerSpec) *spec = spec_new();
    AUTO_FREE Buffer lines = {0};
    if (!adopt_standard_rules(spec, err) || !prepare_lines(spec, documents, pieces, &lines, err))
        return NULL;
    AUTO(TokenizerSpec) *found = find_pieces(lines.items, pieces, err);
    return found && adopt_pieces(spec, found, pieces, err) ? TAKE(spec) : NULL;
}
