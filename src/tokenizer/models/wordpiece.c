/* WordPiece, as in BERT. Text is cleaned and lower-cased, and split at white space and punctuation. Each word is then
 * encoded greedily, longest piece first. A piece that continues a word starts with ##. */
#include "base/words.h"
#include "tokenizer/models/model.h"

enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
enum { PREFIX_BYTES = sizeof SUBWORD_PREFIX - 1 };

typedef struct {
    const TokenizerSpec *spec;
    const bool *suppressed;
    int64_t longest_piece; /* in bytes */
} WordPiece;

bool wordpiece_read(StringView text, TokenizerSpec *spec, Error *err)
{
    spec->kind = KIND_WORDPIECE;
    spec->wordpiece = (WordPieceRules){.lower_case = true, .strip_accents = true, .split_chinese_chars = true};
    while (text.length && strchr("\r\n", text.bytes[text.length - 1]))
        text.length--;
    for (int64_t start = view_has_at(text, 0, "\xef\xbb\xbf") ? 3 : 0, end; start < text.length; start = end + 1) {
        const char *newline = memchr(text.bytes + start, '\n', text.length - start);
        end = newline ? newline - text.bytes : text.length;
        StringView line = view_part(text, start, end - (end > start && text.bytes[end - 1] == '\r'));
        if (!spec_add_piece(spec, line, (Token){0}, err))
            return error_in(err, "line %d", spec->pieces + 1);
    }
    return true;
}

static void *wordpiece_open(const TokenizerSpec *spec, const bool *suppressed, Error *err)
{
    if (spec->roles[ROLE_UNKNOWN] < 0 || spec->roles[ROLE_UNKNOWN] >= spec->pieces) {
        refuse(err, "the WordPiece vocabulary lacks its unknown token, which is usually [UNK]");
        return NULL;
    }
    int64_t longest = 0;
    for (int32_t id = 0; id < spec->pieces; id++) {
        StringView piece = spec_text(spec, id);
        if (strpbrk(piece.bytes, "\r\n")) {
            refuse(err, "token %d holds a line break, which vocab.txt cannot store", id);
            return NULL;
        }
        longest = max64(longest, piece.length);
    }
    WordPiece *model = NEW(WordPiece);
    *model = (WordPiece){spec, suppressed, longest};
    return model;
}

static bool is_ideograph(int32_t character)
{
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (character >= blocks[i][0] && character <= blocks[i][1])
            return true;
    return false;
}

static bool is_dropped(const WordPieceRules *rules, int32_t character)
{
    if (character == '\t' || character == '\n' || character == '\r')
        return false;
    return character == 0xfffd || character_is_control(character) ||
           (rules->for_tables && !character_is_assigned(character));
}

/* TAPAS's tokenizers lower-case whole words, and transformers' BertTokenizer one character at a time. */
static void append_lowered(const WordPieceRules *rules, StringView text, int64_t start, int32_t character, Buffer *out)
{
    bool final = character == CAPITAL_SIGMA && rules->for_tables && is_last_letter_of_word(text, start);
    character_append(out, final ? FINAL_SIGMA : character_lower(character));
    if (character == CAPITAL_I_WITH_DOT)
        character_append(out, DOT_ABOVE);
}

static void append_cleaned(const WordPieceRules *rules, StringView text, Buffer *out)
{
    for (int64_t at = 0, start = 0; at < text.length; start = at) {
        int32_t character = character_next(text, &at);
        if (is_dropped(rules, character))
            continue;
        if (character_is_space(character))
            buffer_append(out, " ", 1);
        else if (rules->split_chinese_chars && is_ideograph(character))
            buffer_printf(out, " %.*s ", (int)(at - start), text.bytes + start);
        else if (rules->lower_case)
            append_lowered(rules, text, start, character, out);
        else
            character_append(out, character);
    }
}

/* The fast path. Returns false unless the text is all printable ASCII. */
static bool normalize_ascii(const WordPieceRules *rules, StringView text, Buffer *normalized)
{
    ARRAY_RESERVE(normalized, text.length + 1);
    char *out = normalized->items + normalized->count;
    for (int64_t i = 0; i < text.length; i++) {
        uint8_t byte = text.bytes[i];
        if (byte < ' ' || byte > '~')
            return false;
        out[i] = (char)(rules->lower_case && byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
    }
    out[text.length] = '\0';
    normalized->count += text.length;
    return true;
}

static void wordpiece_normalize(const TokenizerSpec *spec, StringView text, TextPosition position, Buffer *normalized)
{
    (void)position;
    const WordPieceRules *rules = &spec->wordpiece;
    if (normalize_ascii(rules, text, normalized))
        return;
    AUTO_FREE Buffer cleaned = {0};
    buffer_append(&cleaned, "", 0);
    append_cleaned(rules, text, &cleaned);
    if (rules->strip_accents)
        append_without_accents(normalized, cleaned.items);
    else if (rules->for_tables)
        append_composed(normalized, cleaned.items);
    else
        buffer_append(normalized, cleaned.items, cleaned.count);
}

/* The id of the longest piece at `*at`, which then moves past it; or -1. */
static int32_t take_piece(const WordPiece *model, StringView word, int64_t *at)
{
    char marked[PREFIX_BYTES + 4 * MAX_WORD_CHARACTERS] = SUBWORD_PREFIX;
    int64_t mark = *at ? PREFIX_BYTES : 0, length = min64(word.length - *at, model->longest_piece);
    memcpy(marked + mark, word.bytes + *at, length);
    for (; length > 0; length--) {
        int32_t id = string_map_find(&model->spec->texts, (StringView){marked, mark + length});
        if (id >= 0 && id < model->spec->pieces && !model->suppressed[id]) {
            *at += length;
            return id;
        }
    }
    return -1;
}

/* A word that cannot be fully encoded is one unknown token. */
static void encode_word(const WordPiece *model, StringView word, int64_t characters, Ids *ids)
{
    int64_t before = ids->count;
    for (int64_t at = 0; at < word.length;) {
        int32_t id = characters <= MAX_WORD_CHARACTERS ? take_piece(model, word, &at) : -1;
        if (id < 0) {
            ids->count = before;
            ARRAY_PUSH(ids, model->spec->roles[ROLE_UNKNOWN]);
            return;
        }
        ARRAY_PUSH(ids, id);
    }
}

/* In ASCII, symbols such as $ and + count as punctuation. */
static bool stands_alone(int32_t character)
{
    if (character >= 0x80)
        return character_is_punctuation(character);
    int32_t letter = character | 0x20;
    return !(character >= '0' && character <= '9') && !(letter >= 'a' && letter <= 'z');
}

static bool wordpiece_encode(const void *model, StringView text, TextPosition position, Ids *ids, Error *err)
{
    (void)position, (void)err;
    int64_t start = 0, characters = 0;
    for (int64_t at = 0, end = 0; at < text.length; end = at) {
        int32_t character = (uint8_t)text.bytes[at] < 0x80 ? text.bytes[at++] : character_next(text, &at);
        if (!stands_alone(character)) {
            characters++;
            continue;
        }
        encode_word(model, view_part(text, start, end), characters, ids);
        if (character != ' ')
            encode_word(model, view_part(text, end, at), 1, ids);
        start = at;
        characters = 0;
    }
    encode_word(model, view_part(text, start, text.length), characters, ids);
    return true;
}

static void wordpiece_decode(const void *model, int32_t id, bool first, Buffer *bytes)
{
    const char *piece = spec_text(((const WordPiece *)model)->spec, id).bytes;
    if (!first && starts_with(piece, SUBWORD_PREFIX))
        buffer_printf(bytes, "%s", piece + PREFIX_BYTES);
    else
        buffer_printf(bytes, "%s%s", first ? "" : " ", piece);
}

const TokenizerModel wordpiece_model = {wordpiece_open, free, wordpiece_normalize, wordpiece_encode, wordpiece_decode};
