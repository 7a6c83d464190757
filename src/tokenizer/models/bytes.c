/* ByT5's vocabulary: a byte's id is its value plus three. It needs no engine but its spec. */
#include "tokenizer/models/model.h"

void bytes_spec(TokenizerSpec *plan)
{
    static const char *const names[FIRST_BYTE_ID] = {
        [ROLE_PAD] = "<pad>", [ROLE_END] = "</s>", [ROLE_UNKNOWN] = "<unk>"};
    Error cannot_fail;
    plan->kind = KIND_BYTES;
    for (int role = 0; role < FIRST_BYTE_ID; role++) {
        Token token = {.added = true, .special = true, .lstrip = true, .rstrip = true};
        spec_add_piece(plan, view_of(names[role]), token, &cannot_fail);
        plan->roles[role] = role;
    }
    for (int byte = 0; byte < 256; byte++) {
        AUTO_FREE Buffer name = {0};
        character_append(&name, byte);
        spec_add_piece(plan, view_of_buffer(&name), (Token){0}, &cannot_fail);
    }
    plan->last = plan->roles[ROLE_END];
}

static void *bytes_open(const TokenizerSpec *plan, const bool *hidden, Error *err)
{
    (void)hidden, (void)err;
    return (void *)plan;
}

static void bytes_close(void *engine)
{
    (void)engine;
}

static bool bytes_encode(const void *engine, StringView text, Place place, Ids *ids, Error *err)
{
    (void)engine, (void)place, (void)err;
    ARRAY_RESERVE(ids, text.length);
    for (int64_t i = 0; i < text.length; i++)
        ids->items[ids->count++] = FIRST_BYTE_ID + (uint8_t)text.bytes[i];
    return true;
}

static void bytes_spell(const void *engine, int32_t id, bool first, Buffer *bytes)
{
    (void)first;
    const TokenizerSpec *plan = engine;
    if (id >= FIRST_BYTE_ID && id < plan->pieces)
        ARRAY_PUSH(bytes, (char)(id - FIRST_BYTE_ID));
    else
        buffer_append(bytes, spec_text(plan, id).bytes, spec_text(plan, id).length);
}

const Scheme bytes_scheme = {bytes_open, bytes_close, NULL, bytes_encode, bytes_spell};
