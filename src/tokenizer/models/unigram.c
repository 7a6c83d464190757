/* Unigram vocabularies. SentencePiece finds the best segmentation. The text is normalised and pre-tokenized here,
 * because transformers looks for added tokens between those steps, and so that a long text can be segmented in parts.
 */
#include "tokenizer/models/model.h"

#include "tokenizer/sentencepiece.h"
#include "tokenizer/spiece.h"

/* The library sums scores in single precision, so on a much longer text it could no longer tell the best pieces. */
enum { PART_BYTES = 16 * KIB, METASPACE_BYTES = sizeof METASPACE - 1 };

typedef struct {
    const TokenizerSpec *spec;
    Segmenter *segmenter;
    uint8_t continues_piece[CODE_POINTS / 8]; /* a bit for each character that some piece has after its first */
} Unigram;

/* A character map is a double-array trie from bytes to offsets in a list of replacements:
 *
 *     | size of the trie, 4 bytes | trie, in units of 4 bytes | replacements, each ended by a NUL |
 *
 * A unit holds its label in bits 0-7 and 31, whether a key ends there in bit 8, and the offset of its children above
 * that. */
typedef struct {
    StringView trie, replacements;
} CharacterMap;

static uint32_t unit_at(StringView units, uint32_t index)
{
    uint32_t unit = UINT32_MAX; /* matches no label, and is no offset */
    if (index < units.length / 4)
        memcpy(&unit, units.bytes + 4 * (size_t)index, sizeof unit);
    return unit;
}

static uint32_t children_of(uint32_t unit)
{
    return (unit >> 10) << (unit & 1U << 9 ? 8 : 0);
}

static bool map_open(const Buffer *stored, CharacterMap *map)
{
    StringView bytes = view_of_buffer(stored);
    int64_t end = 4 + (int64_t)unit_at(bytes, 0);
    *map = (CharacterMap){0};
    if (end >= bytes.length)
        return bytes.length == 0;
    *map = (CharacterMap){view_part(bytes, 4, end), view_part(bytes, end, bytes.length)};
    return true;
}

/* The replacement of the longest key at `*at`, which then moves past the key; or NULL. */
static const char *map_replace(const CharacterMap *map, StringView text, int64_t *at)
{
    enum { LONGEST_KEY = 64 };
    const char *replacement = NULL;
    uint32_t node = children_of(unit_at(map->trie, 0));
    for (int64_t i = *at, end = min64(text.length, i + LONGEST_KEY); i < end; i++) {
        uint8_t byte = text.bytes[i];
        uint32_t unit = unit_at(map->trie, node ^ byte);
        if ((unit & 0x800000ff) != byte)
            break;
        node ^= byte ^ children_of(unit);
        uint32_t offset = unit & 1U << 8 ? unit_at(map->trie, node) & INT32_MAX : UINT32_MAX;
        if (offset < map->replacements.length) {
            replacement = map->replacements.bytes + offset;
            *at = i + 1;
        }
    }
    return replacement;
}

void character_map_remove(Buffer *stored, StringView key)
{
    CharacterMap map;
    map_open(stored, &map);
    uint32_t place = 0, unit = unit_at(map.trie, 0);
    for (int64_t i = 0; i < key.length; i++) {
        place ^= children_of(unit) ^ (uint8_t)key.bytes[i];
        unit = unit_at(map.trie, place);
        if ((unit & 0x800000ff) != (uint8_t)key.bytes[i])
            return;
    }
    unit &= ~(1U << 8);
    memcpy(stored->items + 4 * (1 + (size_t)place), &unit, sizeof unit);
}

static void collapse_spaces(Buffer *text, int64_t start, const char *replacement)
{
    AUTO_FREE Buffer old = {0};
    buffer_append(&old, text->items + start, text->count - start);
    text->count = start;
    const char *rest = old.items, *end = rest + old.count;
    for (const char *run; (run = memmem(rest, end - rest, "  ", 2)); rest = run + strspn(run, " ")) {
        buffer_append(text, rest, run - rest);
        buffer_append(text, replacement, (int64_t)strlen(replacement));
    }
    buffer_append(text, rest, end - rest);
}

static void unigram_normalize(const TokenizerSpec *spec, StringView text, TextPosition position, Buffer *normalized)
{
    (void)position;
    CharacterMap map;
    map_open(&spec->unigram.character_map, &map);
    int64_t start = normalized->count, copied = 0;
    for (int64_t at = 0; at < text.length;) {
        int64_t key = at;
        const char *replacement = map_replace(&map, text, &at);
        if (replacement) {
            buffer_append(normalized, text.bytes + copied, key - copied);
            buffer_append(normalized, replacement, (int64_t)strlen(replacement));
            copied = at;
        } else {
            character_next(text, &at);
        }
    }
    buffer_append(normalized, text.bytes + copied, text.length - copied);
    if (spec->unigram.strip_end)
        normalized->count = max64(start, spaces_before(view_of_buffer(normalized), normalized->count));
    if (spec->unigram.collapse_spaces)
        collapse_spaces(normalized, start, spec->unigram.collapse_to_metaspace ? METASPACE : " ");
}

void unigram_pre_tokenize(const UnigramRules *rules, StringView text, TextPosition position, Buffer *marked)
{
    bool wants_mark = rules->prepend_scheme == PREPEND_ALWAYS
                          ? position != INSIDE_WORD
                          : rules->prepend_scheme == PREPEND_FIRST && position == AT_TEXT_START;
    ARRAY_RESERVE(marked, METASPACE_BYTES * (text.length + 1) + 1);
    char *out = marked->items + marked->count;
    for (int64_t at = 0; at < text.length;) {
        int64_t start = at;
        int32_t character = character_next(text, &at);
        if (rules->split_at_spaces && character_is_space(character)) {
            wants_mark = true;
            continue;
        }
        bool is_mark = character == ' ' || character == METASPACE_CHARACTER;
        if (wants_mark || is_mark)
            out = (char *)memcpy(out, METASPACE, METASPACE_BYTES) + METASPACE_BYTES;
        while (!is_mark && start < at)
            *out++ = text.bytes[start++];
        wants_mark = false;
    }
    *out = '\0';
    marked->count = out - marked->items;
}

/* The first offset from `at` on that no piece can span. */
static int64_t next_boundary(const Unigram *unigram, StringView marked, int64_t at)
{
    while (at < marked.length) {
        int64_t start = at;
        int32_t character = character_next(marked, &at);
        if (character != NOT_A_CHARACTER && !(unigram->continues_piece[character / 8] & 1 << character % 8))
            return start;
    }
    return marked.length;
}

static bool unigram_encode(const void *state, StringView text, TextPosition position, Ids *ids, Error *err)
{
    const Unigram *unigram = state;
    int32_t unknown = unigram->spec->roles[ROLE_UNKNOWN];
    AUTO_FREE Buffer marked = {0};
    unigram_pre_tokenize(&unigram->spec->unigram, text, position, &marked);
    for (int64_t start = 0, end; start < marked.count; start = end) {
        end = next_boundary(unigram, view_of_buffer(&marked), start + PART_BYTES);
        AUTO_FREE LibraryResult part = {0};
        if (!segmenter_split(unigram->segmenter, marked.items + start, end - start, &part))
            return failure(err, "SentencePiece could not split a text: %s", part.problem);
        const int32_t *found = part.items;
        int64_t repeated = start > 0 && found[0] == unknown && ids->items[ids->count - 1] == unknown;
        ids_append(ids, found + repeated, part.count - repeated);
    }
    return true;
}

static void unigram_decode(const void *state, int32_t id, bool first, Buffer *bytes)
{
    const TokenizerSpec *spec = ((const Unigram *)state)->spec;
    StringView piece = spec_text(spec, id);
    if (spec->unigram.byte_fallback && spiece_byte(piece) >= 0) {
        ARRAY_PUSH(bytes, (char)spiece_byte(piece));
        return;
    }
    for (int64_t at = 0; at < piece.length;) {
        bool is_mark = view_has_at(piece, at, METASPACE);
        if (!is_mark || !first || spec->unigram.prepend_scheme == PREPEND_NEVER)
            ARRAY_PUSH(bytes, is_mark ? ' ' : piece.bytes[at]);
        at += is_mark ? METASPACE_BYTES : 1;
    }
}

static void unigram_close(void *state)
{
    segmenter_close(((Unigram *)state)->segmenter);
    free(state);
}

static void note_continuations(Unigram *unigram, StringView piece)
{
    int64_t at = 0;
    for (character_next(piece, &at); at < piece.length;) {
        int32_t character = character_next(piece, &at);
        unigram->continues_piece[character / 8] |= 1 << character % 8;
    }
}

static void *unigram_open(const TokenizerSpec *spec, const bool *suppressed, Error *err)
{
    CharacterMap map;
    if (!map_open(&spec->unigram.character_map, &map)) {
        refuse(err, "its character map is damaged");
        return NULL;
    }
    AUTO_FREE Unigram *unigram = NEW(Unigram);
    unigram->spec = spec;
    AUTO_FREE bool *unusable = NEW_ARRAY(bool, spec->pieces);
    for (int32_t id = 0; id < spec->pieces; id++) {
        StringView piece = spec_text(spec, id);
        /* transformers splits each word alone, so a piece that spans two words is never used. */
        unusable[id] = suppressed[id] || strstr(piece.bytes + 1, METASPACE);
        if (!unusable[id])
            note_continuations(unigram, piece);
    }
    AUTO_FREE Buffer model = {0};
    spiece_write_segmenter(spec, unusable, &model);
    LibraryResult result = {0};
    unigram->segmenter = segmenter_open(model.items, model.count, &result);
    if (!unigram->segmenter) {
        refuse(err, "SentencePiece does not accept its pieces: %s", result.problem);
        return NULL;
    }
    return TAKE(unigram);
}

const TokenizerModel unigram_model = {unigram_open, unigram_close, unigram_normalize, unigram_encode, unigram_decode};
