/* ByT5's vocabulary: a byte's id is its value plus three. Its only state is its spec. */
#include "tokenizer/models/model.h"

void bytes_spec(TokenizerSpec *spec)
{
    static const char *const names[FIRST_BYTE_ID] = {
        [ROLE_PAD] = "<pad>", [ROLE_END] = "</s>", [ROLE_UNKNOWN] = "<unk>"};
    Error cannot_fail;
    spec->kind = KIND_BYTES;
    for (int role = 0; role < FIRST_BYTE_ID; role++) {
        Token token = {.added = true, .special = true, .lstrip = true, .rstrip = true};
        spec_add_piece(spec, view_of(names[role]), token, &cannot_fail);
        spec->roles[role] = role;
    }
    for (int byte = 0; byte < 256; byte++) {
        AUTO_FREE Buffer name = {0};
        character_append(&name, byte);
        spec_add_piece(spec, view_of_buffer(&name), (Token){0}, &cannot_fail);
    }
    spec->last = spec->roles[ROLE_END];
}

static void *bytes_open(const TokenizerSpec *spec, const bool *suppressed, Error *err)
{
    (void)suppressed, (void)err;
    return (void *)spec;
}

static void bytes_close(void *state)
{
    (void)state;
}

static bool bytes_encode(const void *state, StringView text, TextPosition position, Ids *ids, Error *err)
{
    (void)state, (void)position, (void)err;
    ARRAY_RESERVE(ids, text.length);
    for (int64_t i = 0; i < text.length; i++)
        ids->items[ids->count++] = FIRST_BYTE_ID + (uint8_t)text.bytes[i];
    return true;
}

static void bytes_decode(const void *state, int32_t id, bool first, Buffer *bytes)
{
    (void)first;
    const TokenizerSpec *spec = state;
    if (id >= FIRST_BYTE_ID && id < spec->pieces)
        ARRAY_PUSH(bytes, (char)(id - FIRST_BYTE_ID));
    else
        buffer_append(bytes, spec_text(spec, id).bytes, spec_text(spec, id).length);
}

const TokenizerModel bytes_model = {bytes_open, bytes_close, NULL, bytes_encode, bytes_decode};
