/* A ModelProto is a protocol buffer: a run of fields, each a varint of (number << 3 | wire type) and then its value.
 *
 *     1  piece, repeated   { 1 text, 2 score, 3 type }
 *     2  trainer's spec    { 3 algorithm, 35 byte fallback, 40 to 43 special ids... }
 *     3  normaliser's spec { 2 character map, 3 dummy prefix, 4 remove extra spaces, 5 escape spaces }
 *
 * The library's headers do not expose these, and the few fields that we need are simpler than a protobuf compiler. */
#include "tokenizer/spiece.h"

#include <math.h>

#include "formats/protobuf.h"

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };
enum {
    TRAINER_ALGORITHM = 3,
    TRAINER_SIZE = 4,
    TRAINER_SPLIT_AT_SPACES = 22,
    TRAINER_SPACE_AS_SUFFIX = 24,
    TRAINER_BYTE_FALLBACK = 35,
    TRAINER_UNKNOWN_ID = 40,
    TRAINER_BEGIN_ID = 41,
    TRAINER_END_ID = 42,
    TRAINER_PAD_ID = 43,
};
enum { NORMALIZER_MAP = 2, NORMALIZER_PREFIX = 3, NORMALIZER_COLLAPSE = 4, NORMALIZER_ESCAPE = 5 };

typedef struct {
    uint64_t number, integer;
    StringView bytes; /* of any value but a varint */
} Field;

static bool take_field(StringView *rest, Field *field, Error *err)
{
    bool damaged = false;
    const uint8_t *start = (const uint8_t *)rest->bytes;
    Message message = {start, start + rest->length, &damaged}, value;
    uint64_t tag = message_take_any_field(&message, &value);
    *field = (Field){.number = tag >> 3, .bytes = {(const char *)value.next, 0}};
    if (damaged)
        return refuse(err, "it is cut short, or is not a SentencePiece model");
    if ((tag & 7) == WIRE_VARINT)
        field->integer = message_take_varint(&value);
    else
        field->bytes.length = value.end - value.next;
    *rest = view_part(*rest, message.next - start, rest->length);
    return true;
}

static bool read_piece(StringView message, TokenizerSpec *spec, Error *err)
{
    StringView text = view_of("");
    float score = 0;
    uint64_t type = TYPE_NORMAL;
    for (Field field; message.length;) {
        if (!take_field(&message, &field, err))
            return false;
        if (field.number == PIECE_TEXT)
            text = field.bytes;
        else if (field.number == PIECE_SCORE && field.bytes.length == sizeof score)
            memcpy(&score, field.bytes.bytes, sizeof score);
        else if (field.number == PIECE_TYPE)
            type = field.integer;
    }
    if (!isfinite(score))
        return refuse(err, "the score of piece %d is not a number", spec->pieces);
    if (type == TYPE_UNKNOWN)
        spec->roles[ROLE_UNKNOWN] = spec->pieces;
    bool added = type != TYPE_NORMAL && type != TYPE_BYTE;
    Token token = {.score = score, .added = added, .special = added && type != TYPE_USER_DEFINED};
    return spec_add_piece(spec, text, token, err);
}

/* The options that transformers' T5 tokenizers take for granted. */
static bool check_option(uint64_t section, const Field *field, Error *err)
{
    static const struct {
        uint64_t section, number, value;
        const char *other;
    } expected[] = {
        {MODEL_TRAINER, TRAINER_ALGORITHM, 1, "a model_type other than unigram"},
        {MODEL_TRAINER, TRAINER_SPLIT_AT_SPACES, true, "split_by_whitespace=false"},
        {MODEL_TRAINER, TRAINER_SPACE_AS_SUFFIX, false, "treat_whitespace_as_suffix=true"},
        {MODEL_NORMALIZER, NORMALIZER_PREFIX, true, "add_dummy_prefix=false"},
        {MODEL_NORMALIZER, NORMALIZER_COLLAPSE, true, "remove_extra_whitespaces=false"},
        {MODEL_NORMALIZER, NORMALIZER_ESCAPE, true, "escape_whitespaces=false"},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        if (expected[i].section == section && expected[i].number == field->number &&
            expected[i].value != field->integer)
            return refuse(err, "it was trained with %s, which pawl does not implement; train it again without that",
                          expected[i].other);
    return true;
}

static bool read_options(const Field *section, TokenizerSpec *spec, Error *err)
{
    StringView message = section->bytes;
    for (Field field; message.length;) {
        if (!take_field(&message, &field, err) || !check_option(section->number, &field, err))
            return false;
        if (section->number == MODEL_NORMALIZER && field.number == NORMALIZER_MAP)
            buffer_append(&spec->unigram.character_map, field.bytes.bytes, field.bytes.length);
        else if (section->number == MODEL_TRAINER && field.number == TRAINER_BYTE_FALLBACK)
            spec->unigram.byte_fallback = field.integer;
        else if (section->number == MODEL_TRAINER && field.number == TRAINER_END_ID)
            spec->roles[ROLE_END] = (int32_t)field.integer;
        else if (section->number == MODEL_TRAINER && field.number == TRAINER_PAD_ID)
            spec->roles[ROLE_PAD] = (int32_t)field.integer;
    }
    return true;
}

bool spiece_read_pieces(StringView model, TokenizerSpec *spec, Error *err)
{
    spec->kind = KIND_UNIGRAM;
    for (Field field; model.length;)
        if (!take_field(&model, &field, err) || (field.number == MODEL_PIECE && !read_piece(field.bytes, spec, err)))
            return false;
    return true;
}

bool spiece_read(StringView model, TokenizerSpec *spec, Error *err)
{
    if (!spiece_read_pieces(model, spec, err))
        return false;
    spec->unigram.split_at_spaces = true;
    spec->roles[ROLE_END] = 2; /* the format's default */
    bool complete = false;
    for (Field field; model.length;) {
        if (!take_field(&model, &field, err))
            return false;
        if ((field.number == MODEL_TRAINER || field.number == MODEL_NORMALIZER) && !read_options(&field, spec, err))
            return false;
        complete |= field.number == MODEL_NORMALIZER;
    }
    if (!complete || spec->roles[ROLE_UNKNOWN] < 0)
        return refuse(err, "it is cut short, or is not a SentencePiece model");
    for (Role role = ROLE_PAD; role <= ROLE_END; role++) {
        int32_t id = spec->roles[role];
        if (id < 0 || id >= spec->pieces || !spec->tokens.items[id].added || id == spec->roles[ROLE_UNKNOWN])
            spec->roles[role] = -1;
    }
    return true;
}

int spiece_byte(StringView piece)
{
    bool spelt_so = piece.length == 6 && view_has_at(piece, 0, "<0x") && piece.bytes[5] == '>' &&
                    strspn(piece.bytes + 3, "0123456789ABCDEF") == 2;
    return spelt_so ? (int)strtol(piece.bytes + 3, NULL, 16) : -1;
}

/* `type` is what the piece is, unless it is the unknown piece or a byte. */
static void put_piece(Buffer *model, const TokenizerSpec *spec, int32_t id, int type)
{
    StringView text = spec_text(spec, id);
    if (id == spec->roles[ROLE_UNKNOWN])
        type = TYPE_UNKNOWN;
    else if (spec->unigram.byte_fallback && spiece_byte(text) >= 0)
        type = TYPE_BYTE;
    float score = (float)spec->tokens.items[id].score;
    AUTO_FREE Buffer piece = {0};
    message_put_bytes(&piece, PIECE_TEXT, text.bytes, text.length);
    message_put_float(&piece, PIECE_SCORE, score);
    message_put_integer(&piece, PIECE_TYPE, type);
    message_put_bytes(model, MODEL_PIECE, piece.items, piece.count);
}

static void put_trainer(Buffer *model, const TokenizerSpec *spec, int32_t pieces)
{
    static const struct {
        int number;
        Role role;
    } ids[] = {{TRAINER_UNKNOWN_ID, ROLE_UNKNOWN},
               {TRAINER_BEGIN_ID, ROLE_BEGIN},
               {TRAINER_END_ID, ROLE_END},
               {TRAINER_PAD_ID, ROLE_PAD}};
    AUTO_FREE Buffer options = {0};
    message_put_integer(&options, TRAINER_SIZE, pieces);
    message_put_integer(&options, TRAINER_BYTE_FALLBACK, spec->unigram.byte_fallback);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        message_put_integer(&options, ids[i].number, spec->roles[ids[i].role] < pieces ? spec->roles[ids[i].role] : -1);
    message_put_bytes(model, MODEL_TRAINER, options.items, options.count);
}

void spiece_write(const TokenizerSpec *spec, int32_t pieces, Buffer *model)
{
    for (int32_t id = 0; id < pieces; id++) {
        const Token *token = &spec->tokens.items[id];
        put_piece(model, spec, id, token->special ? TYPE_CONTROL : token->added ? TYPE_USER_DEFINED : TYPE_NORMAL);
    }
    put_trainer(model, spec, pieces);
    AUTO_FREE Buffer options = {0};
    message_put_bytes(&options, NORMALIZER_MAP, spec->unigram.character_map.items, spec->unigram.character_map.count);
    message_put_bytes(model, MODEL_NORMALIZER, options.items, options.count);
}

void spiece_write_segmenter(const TokenizerSpec *spec, const bool *suppressed, Buffer *model)
{
    for (int32_t id = 0; id < spec->pieces; id++)
        put_piece(model, spec, id, suppressed[id] ? TYPE_CONTROL : TYPE_NORMAL);
    put_trainer(model, spec, spec->pieces);
    AUTO_FREE Buffer options = {0};
    message_put_integer(&options, NORMALIZER_PREFIX, false);
    message_put_integer(&options, NORMALIZER_COLLAPSE, false);
    message_put_bytes(model, MODEL_NORMALIZER, options.items, options.count);
}
