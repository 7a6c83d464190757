/* BPE: the symbols of each word are merged in pairs, the lowest rank first. In GPT-2, Llama 3 and Qwen, regular
 * expressions find the words, and the symbols are bytes. In Llama 2 and Gemma, a text is one word of characters. */
#include "base/random.h"
#include "tokenizer/models/model.h"
#include "tokenizer/spiece.h"

static const char gpt2_pattern[] = "'(?:[stmd]|re|ve|ll)| ?\\p{L}++| ?\\p{N}++| ?[^\\s\\p{L}\\p{N}]++|\\s+(?!\\S)|\\s";

enum { NO_RANK = INT32_MAX, BYTE_CHARACTERS = 324 };

typedef struct {
    int32_t left, right, rank, result;
} Pair;

typedef struct {
    const TokenizerSpec *spec;
    const bool *suppressed;
    Regex *splits[MAX_SPLITS], *words;
    int32_t id_of_byte[256];                    /* or -1 */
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

/* A word is a linked list of symbols, one for each byte or character at first. A heap holds the merges that they allow,
 * as (rank << 32 | position), so a word of n bytes takes n log n steps. An entry whose symbol has changed is stale. */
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
    Buffer spelling;
    Ids *ids;
} Encoder;

/* The id of a piece that the model may emit, or -1. */
static int32_t find_piece(const Bpe *bpe, StringView text)
{
    int32_t id = string_map_find(&bpe->spec->texts, text);
    return id >= 0 && id < bpe->spec->pieces && !bpe->suppressed[id] ? id : -1;
}

static int32_t find_whole_word(Encoder *encoder, StringView text)
{
    if (encoder->bpe->spec->bpe.byte_fallback)
        return find_piece(encoder->bpe, text);
    encoder->spelling.count = 0;
    for (int64_t i = 0; i < text.length; i++)
        character_append(&encoder->spelling, bpe_character(text.bytes[i]));
    return find_piece(encoder->bpe, view_of_buffer(&encoder->spelling));
}

/* Like the tokenizers library, this drops a byte that has no token. SmolLM2 lacks some control characters. */
static void start_word(const Bpe *bpe, StringView text, Word *word)
{
    word->symbols.count = 0;
    ARRAY_RESERVE(&word->symbols, text.length);
    int32_t count = 0;
    for (int64_t at = 0, end; at < text.length; at = end) {
        int32_t id = -1;
        end = at;
        if (bpe->spec->bpe.byte_fallback && character_next(text, &end) != NOT_A_CHARACTER)
            id = find_piece(bpe, view_part(text, at, end));
        if (id < 0) { /* the other bytes of its character then come here too */
            id = bpe->id_of_byte[(uint8_t)text.bytes[at]];
            end = at + 1;
        }
        word->symbols.items[count] = (Symbol){.id = id, .previous = count - 1, .next = count + 1};
        count += id >= 0;
    }
    word->symbols.count = count;
}

static bool encode_word(void *context, StringView text)
{
    Encoder *encoder = context;
    const Bpe *bpe = encoder->bpe;
    int32_t whole = bpe->spec->bpe.ignore_merges ? find_whole_word(encoder, text) : -1;
    if (whole >= 0) {
        ARRAY_PUSH(encoder->ids, whole);
        return true;
    }
    Word *word = &encoder->word;
    start_word(bpe, text, word);
    Symbol *symbols = word->symbols.items;
    for (int32_t i = 0; i < word->symbols.count; i++)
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
        if (symbol->next < word->symbols.count)
            symbols[symbol->next].previous = at;
        offer_merge(bpe, word, at);
        if (symbol->previous >= 0)
            offer_merge(bpe, word, symbol->previous);
    }
    for (int32_t at = 0; at < word->symbols.count; at = symbols[at].next)
        ARRAY_PUSH(encoder->ids, symbols[at].id);
    return true;
}

typedef struct {
    const Bpe *bpe;
    int stage; /* among the splits; ByteLevel follows the last */
    PartVisitor *visit;
    void *context;
    Error *err;
} Splitting;

static bool split_further(void *context, StringView text)
{
    Splitting next = *(const Splitting *)context;
    const BpeRules *rules = &next.bpe->spec->bpe;
    if (next.stage < rules->split_count) {
        const Regex *regex = next.bpe->splits[next.stage++];
        return regex_split(regex, text, split_further, &next, next.err);
    }
    AUTO_FREE Buffer spaced = {0};
    if (rules->prefix_space && text.bytes[0] != ' ') {
        buffer_append(&spaced, " ", 1);
        buffer_append(&spaced, text.bytes, text.length);
        text = view_of_buffer(&spaced);
    }
    return next.bpe->words ? regex_split(next.bpe->words, text, next.visit, next.context, next.err)
                           : next.visit(next.context, text);
}

bool bpe_pre_tokenize(const void *state, StringView text, PartVisitor *visit, void *context, Error *err)
{
    return text.length == 0 || split_further(&(Splitting){state, 0, visit, context, err}, text);
}

static void append_with_metaspaces(Buffer *out, StringView text)
{
    for (int64_t at = 0; at < text.length; at++) {
        const char *space = memchr(text.bytes + at, ' ', text.length - at);
        int64_t end = space ? space - text.bytes : text.length;
        buffer_append(out, text.bytes + at, end - at);
        buffer_append(out, METASPACE, space ? (int64_t)strlen(METASPACE) : 0);
        at = end;
    }
}

static void bpe_normalize(const TokenizerSpec *spec, StringView text, TextPosition position, Buffer *normalized)
{
    AUTO_FREE Buffer composed = {0};
    if (spec->bpe.nfc) {
        append_view_composed(&composed, text);
        text = view_of_buffer(&composed);
    }
    if (spec->bpe.prepend_metaspace && position != INSIDE_WORD)
        buffer_printf(normalized, METASPACE);
    if (spec->bpe.spaces_to_metaspaces)
        append_with_metaspaces(normalized, text);
    else
        buffer_append(normalized, text.bytes, text.length);
}

static bool bpe_encode(const void *state, StringView text, TextPosition position, Ids *ids, Error *err)
{
    const Bpe *bpe = state;
    const BpeRules *rules = &bpe->spec->bpe;
    AUTO_FREE Buffer marked = {0};
    if (rules->metaspace) {
        unigram_pre_tokenize(&(UnigramRules){.prepend_scheme = rules->prepend_scheme}, text, position, &marked);
        text = view_of_buffer(&marked);
    }
    Encoder encoder = {bpe, .ids = ids};
    bool split = bpe_pre_tokenize(bpe, text, encode_word, &encoder, err);
    free(encoder.word.symbols.items);
    free(encoder.word.heap.items);
    free(encoder.spelling.items);
    return split;
}

static void decode_piece(StringView piece, bool strips_space, Buffer *bytes)
{
    if (spiece_byte(piece) >= 0) {
        if (spiece_byte(piece) != ' ' || !strips_space)
            ARRAY_PUSH(bytes, (char)spiece_byte(piece));
        return;
    }
    for (int64_t at = 0; at < piece.length; strips_space = false) {
        int32_t character = character_next(piece, &at);
        if (character != METASPACE_CHARACTER && character != ' ')
            character_append(bytes, character);
        else if (!strips_space)
            ARRAY_PUSH(bytes, ' ');
    }
}

static void bpe_decode(const void *state, int32_t id, bool first, Buffer *bytes)
{
    const Bpe *bpe = state;
    StringView token = spec_text(bpe->spec, id);
    if (bpe->spec->bpe.byte_fallback) {
        decode_piece(token, first && bpe->spec->bpe.strip_first_space, bytes);
        return;
    }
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
    for (int i = 0; i < MAX_SPLITS; i++)
        regex_free(bpe->splits[i]);
    regex_free(bpe->words);
    free(bpe->pairs);
    free(bpe);
}
DEFINE_AUTO(Bpe, bpe_close)

static bool index_bytes(Bpe *bpe, Error *err)
{
    const BpeRules *rules = &bpe->spec->bpe;
    memset(bpe->byte_of_character, -1, sizeof bpe->byte_of_character);
    for (int byte = 0; byte < 256; byte++) {
        AUTO_FREE Buffer name = {0};
        if (rules->byte_fallback)
            buffer_printf(&name, "<0x%02X>", byte);
        else
            character_append(&name, bpe_character(byte));
        bpe->byte_of_character[bpe_character(byte)] = (int16_t)byte;
        int32_t id = spec_find(bpe->spec, name.items);
        bpe->id_of_byte[byte] = id < bpe->spec->pieces ? id : -1;
        bool in_utf8 = byte != 0xc0 && byte != 0xc1 && byte <= 0xf4;
        bool printable = byte >= ' ' && byte < 0x7f;
        bool dispensable = rules->byte_fallback
                               ? byte < 0x80 && find_piece(bpe, (StringView){&(char){(char)byte}, 1}) >= 0
                               : !printable && !rules->has_unknown;
        if (in_utf8 && bpe->id_of_byte[byte] < 0 && !dispensable)
            return refuse(err, "it has no token for the byte 0x%02X; pawl implements BPE only on all the bytes", byte);
    }
    return true;
}

static bool compile_patterns(Bpe *bpe, Error *err)
{
    const BpeRules *rules = &bpe->spec->bpe;
    for (int i = 0; i < rules->split_count; i++) {
        const char *patterns[] = {
            [SPLIT_EACH_DIGIT] = "\\p{N}", [SPLIT_DIGIT_RUNS] = "\\p{N}+", [SPLIT_REGEX] = rules->splits[i].pattern};
        if (!(bpe->splits[i] = regex_compile(patterns[rules->splits[i].kind], err)))
            return false;
    }
    return rules->byte_fallback || rules->without_regex || (bpe->words = regex_compile(gpt2_pattern, err));
}

static void index_merges(Bpe *bpe)
{
    const TokenizerSpec *spec = bpe->spec;
    for (bpe->pair_mask = 1; bpe->pair_mask <= 2 * (uint64_t)spec->merges.count;)
        bpe->pair_mask = 2 * bpe->pair_mask + 1;
    bpe->pairs = NEW_ARRAY(Pair, bpe->pair_mask + 1);
    for (uint64_t i = 0; i <= bpe->pair_mask; i++)
        bpe->pairs[i].rank = NO_RANK;
    for (int32_t rank = 0; rank < spec->merges.count; rank++) {
        Merge merge = spec->merges.items[rank];
        if (!bpe->suppressed[merge.result])
            *pair_slot(bpe, merge.left, merge.right) = (Pair){merge.left, merge.right, rank, merge.result};
    }
}

static void *bpe_open(const TokenizerSpec *spec, const bool *suppressed, Error *err)
{
    AUTO(Bpe) *bpe = NEW(Bpe);
    bpe->spec = spec;
    bpe->suppressed = suppressed;
    if (!index_bytes(bpe, err) || !compile_patterns(bpe, err))
        return NULL;
    index_merges(bpe);
    return TAKE(bpe);
}

const TokenizerModel bpe_model = {bpe_open, bpe_close, bpe_normalize, bpe_encode, bpe_decode};
