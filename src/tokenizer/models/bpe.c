/* Byte-level BPE, as in GPT-2 and CodeT5: a regular expression splits the text into words, and the bytes of each word
 * are merged in pairs, the lowest rank first. This is the only file that includes PCRE2. */
#include "tokenizer/models/model.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/random.h"

/* GPT-2's pattern. White space is spelt out, because PCRE2's \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char word_pattern[] = "'(?:[stmd]|re|ve|ll)| ?\\p{L}++| ?\\p{N}++| ?[^" SPACE "\\p{L}\\p{N}]++"
                                   "|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]";

enum { NO_RANK = INT32_MAX, BYTE_CHARACTERS = 324 };

typedef struct {
    int32_t left, right, rank, result;
} Pair;

typedef struct {
    const TokenizerSpec *spec;
    pcre2_code *words;
    int32_t id_of_byte[256];
    int16_t byte_of_character[BYTE_CHARACTERS]; /* or -1 */
    Pair *pairs;                                /* open addressing; an empty slot has NO_RANK */
    uint64_t pair_mask;
} Bpe;

/* Printable Latin-1 stands for itself, and the other bytes take U+0100 onwards, in order. */
int32_t bpe_character(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

static Pair *pair_slot(const Bpe *bpe, int32_t left, int32_t right)
{
    for (uint64_t probe = random_mix((uint64_t)left << 32 | (uint32_t)right);; probe++) {
        Pair *slot = &bpe->pairs[probe & bpe->pair_mask];
        if (slot->rank == NO_RANK || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* A word is a linked list of symbols, one for each byte at first. A heap holds the merges that they allow, as
 * (rank << 32 | position), so a word of n bytes takes n log n steps. An entry whose symbol has changed is stale. */
typedef struct {
    int32_t id, previous, next;
    int32_t rank, result; /* of merging it with the next */
} Symbol;

typedef struct {
    ARRAY(Symbol) symbols;
    ARRAY(uint64_t) heap;
} Word;

static void heap_push(Word *word, uint64_t entry)
{
    if (word->heap.count == word->heap.capacity)
        ARRAY_RESERVE(&word->heap, 1);
    int64_t at = word->heap.count++;
    for (; at > 0 && word->heap.items[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->heap.items[at] = word->heap.items[(at - 1) / 2];
    word->heap.items[at] = entry;
}

static uint64_t heap_pop(Word *word)
{
    uint64_t *heap = word->heap.items, least = heap[0], moved = heap[--word->heap.count];
    int64_t at = 0;
    for (int64_t child = 1; child < word->heap.count; at = child, child = 2 * at + 1) {
        child += child + 1 < word->heap.count && heap[child + 1] < heap[child];
        if (heap[child] >= moved)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return least;
}

static void offer_merge(const Bpe *bpe, Word *word, int32_t at)
{
    Symbol *symbol = &word->symbols.items[at];
    symbol->rank = NO_RANK;
    if (symbol->next == word->symbols.count)
        return;
    const Pair *pair = pair_slot(bpe, symbol->id, word->symbols.items[symbol->next].id);
    symbol->rank = pair->rank;
    symbol->result = pair->result;
    if (pair->rank != NO_RANK)
        heap_push(word, (uint64_t)pair->rank << 32 | (uint32_t)at);
}

typedef struct {
    const Bpe *bpe;
    Word word; /* reused from word to word */
    Ids *ids;
} Encoder;

static void encode_word(void *context, StringView text)
{
    Encoder *encoder = context;
    const Bpe *bpe = encoder->bpe;
    Word *word = &encoder->word;
    word->symbols.count = 0;
    ARRAY_RESERVE(&word->symbols, text.length);
    word->symbols.count = text.length;
    Symbol *symbols = word->symbols.items;
    for (int32_t i = 0; i < text.length; i++)
        symbols[i] = (Symbol){.id = bpe->id_of_byte[(uint8_t)text.bytes[i]], .previous = i - 1, .next = i + 1};
    for (int32_t i = 0; i < text.length; i++)
        offer_merge(bpe, word, i);
    while (word->heap.count) {
        uint64_t entry = heap_pop(word);
        int32_t at = (int32_t)(uint32_t)entry;
        Symbol *symbol = &symbols[at];
        if (symbol->rank != (int32_t)(entry >> 32))
            continue;
        symbols[symbol->next].rank = NO_RANK;
        symbol->id = symbol->result;
        symbol->next = symbols[symbol->next].next;
        if (symbol->next < text.length)
            symbols[symbol->next].previous = at;
        offer_merge(bpe, word, at);
        if (symbol->previous >= 0)
            offer_merge(bpe, word, symbol->previous);
    }
    for (int32_t at = 0; at < text.length; at = symbols[at].next)
        ARRAY_PUSH(encoder->ids, symbols[at].id);
}

bool bpe_pre_tokenize(const void *state, StringView text, WordVisitor *visit, void *context, Error *err)
{
    const Bpe *bpe = state;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int status = 0;
    for (int64_t at = 0, end; at < text.length; at = end) {
        status = pcre2_match(bpe->words, (PCRE2_SPTR)text.bytes, text.length, at, PCRE2_NO_UTF_CHECK, match, NULL);
        if (status < 0)
            break;
        end = (int64_t)pcre2_get_ovector_pointer(match)[1];
        visit(context, view_part(text, at, end));
    }
    pcre2_match_data_free(match);
    return status >= 0 || failure(err, "PCRE2 could not split a text into words (error %d)", status);
}

static bool bpe_encode(const void *state, StringView text, TextPosition position, Ids *ids, Error *err)
{
    (void)position;
    const Bpe *bpe = state;
    AUTO_FREE Buffer spaced = {0};
    if (bpe->spec->prefix_space && text.bytes[0] != ' ') {
        buffer_append(&spaced, " ", 1);
        buffer_append(&spaced, text.bytes, text.length);
        text = view_of_buffer(&spaced);
    }
    Encoder encoder = {bpe, .ids = ids};
    bool split = bpe_pre_tokenize(bpe, text, encode_word, &encoder, err);
    free(encoder.word.symbols.items);
    free(encoder.word.heap.items);
    return split;
}

static void bpe_decode(const void *state, int32_t id, bool first, Buffer *bytes)
{
    (void)first;
    const Bpe *bpe = state;
    StringView token = spec_text(bpe->spec, id);
    for (int64_t at = 0; at < token.length;) {
        int32_t character = character_next(token, &at);
        if (id < bpe->spec->pieces && character < BYTE_CHARACTERS && bpe->byte_of_character[character] >= 0)
            ARRAY_PUSH(bytes, (char)bpe->byte_of_character[character]);
        else
            character_append(bytes, character);
    }
}

static void bpe_close(void *state)
{
    Bpe *bpe = state;
    pcre2_code_free(bpe->words);
    free(bpe->pairs);
    free(bpe);
}
DEFINE_AUTO(Bpe, bpe_close)

static bool index_bytes(Bpe *bpe, Error *err)
{
    memset(bpe->byte_of_character, -1, sizeof bpe->byte_of_character);
    for (int byte = 0; byte < 256; byte++) {
        AUTO_FREE Buffer name = {0};
        character_append(&name, bpe_character(byte));
        bpe->byte_of_character[bpe_character(byte)] = (int16_t)byte;
        bpe->id_of_byte[byte] = spec_find(bpe->spec, name.items);
        bool in_utf8 = byte != 0xc0 && byte != 0xc1 && byte <= 0xf4;
        if (in_utf8 && (bpe->id_of_byte[byte] < 0 || bpe->id_of_byte[byte] >= bpe->spec->pieces))
            return refuse(err, "it has no token for the byte 0x%02X; pawl implements BPE only on all the bytes", byte);
    }
    return true;
}

static void index_merges(Bpe *bpe, const bool *suppressed)
{
    const TokenizerSpec *spec = bpe->spec;
    for (bpe->pair_mask = 1; bpe->pair_mask <= 2 * (uint64_t)spec->merges.count;)
        bpe->pair_mask = 2 * bpe->pair_mask + 1;
    bpe->pairs = NEW_ARRAY(Pair, bpe->pair_mask + 1);
    for (uint64_t i = 0; i <= bpe->pair_mask; i++)
        bpe->pairs[i].rank = NO_RANK;
    for (int32_t rank = 0; rank < spec->merges.count; rank++) {
        Merge merge = spec->merges.items[rank];
        if (!suppressed[merge.result])
            *pair_slot(bpe, merge.left, merge.right) = (Pair){merge.left, merge.right, rank, merge.result};
    }
}

static void *bpe_open(const TokenizerSpec *spec, const bool *suppressed, Error *err)
{
    AUTO(Bpe) *bpe = NEW(Bpe);
    bpe->spec = spec;
    if (!index_bytes(bpe, err))
        return NULL;
    index_merges(bpe, suppressed);
    int problem;
    PCRE2_SIZE offset;
    bpe->words = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED, &problem,
                               &offset, NULL);
    if (!bpe->words) {
        failure(err, "PCRE2 could not compile the pattern of words (error %d)", problem);
        return NULL;
    }
    pcre2_jit_compile(bpe->words, PCRE2_JIT_COMPLETE); /* where that is forbidden, PCRE2 interprets the pattern */
    return TAKE(bpe);
}

const TokenizerModel bpe_model = {bpe_open, bpe_close, NULL, bpe_encode, bpe_decode};
