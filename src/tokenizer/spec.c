#include "tokenizer/spec.h"

#include "base/words.h"

const char *const role_keys[ROLE_COUNT] = {"pad_token", "eos_token", "unk_token", "bos_token",
                                           "sep_token", "cls_token", "mask_token"};

StringView named_token(JsonMember member)
{
    const Json *text = json_kind(member.value) == JSON_OBJECT ? json_get(member.value, "content") : member.value;
    return view_of(ends_with(member.key, "_token") ? json_as_string(text, "") : "");
}

TokenizerSpec *spec_new(void)
{
    TokenizerSpec *spec = NEW(TokenizerSpec);
    spec->first = spec->last = -1;
    for (Role role = 0; role < ROLE_COUNT; role++)
        spec->roles[role] = -1;
    spec->extra_config = json_new_object();
    return spec;
}

void spec_free(TokenizerSpec *spec)
{
    string_map_free(&spec->texts);
    free(spec->tokens.items);
    json_free(spec->extra_config);
    free(spec->unigram.character_map.items);
    free(spec->spiece.items);
    free(spec->merges.items);
    free(spec);
}

static bool append_token(TokenizerSpec *spec, StringView text, Token token, Error *err)
{
    int64_t id = spec->tokens.count;
    if (id == MAX_TOKENS)
        return refuse(err, "a vocabulary may have at most %d tokens", MAX_TOKENS);
    if (text.length == 0 || text.length > MAX_TOKEN_BYTES)
        return refuse(err, "token %" PRId64 " has %" PRId64 " bytes, and must have 1 to %d", id, text.length,
                      MAX_TOKEN_BYTES);
    if (!characters_valid(text) || (spec->kind != KIND_BYTES && memchr(text.bytes, 0, text.length)))
        return refuse(err, "token %" PRId64 " is not UTF-8 text", id);
    int32_t earlier = string_map_add(&spec->texts, text);
    if (earlier != id)
        return refuse(err, "the token \"%s\" has two ids, %d and %" PRId64, spec_text(spec, earlier).bytes, earlier,
                      id);
    ARRAY_PUSH(&spec->tokens, token);
    return true;
}

bool spec_add_piece(TokenizerSpec *spec, StringView text, Token token, Error *err)
{
    assert(spec->pieces == spec->tokens.count);
    if (!append_token(spec, text, token, err))
        return false;
    spec->pieces++;
    return true;
}

int32_t spec_add_token(TokenizerSpec *spec, StringView text, Token token, Error *err)
{
    token.added = true;
    int32_t id = string_map_find(&spec->texts, text);
    if (id < 0)
        return append_token(spec, text, token, err) ? (int32_t)spec->tokens.count - 1 : -1;
    token.score = spec->tokens.items[id].score;
    spec->tokens.items[id] = token;
    return id;
}

int32_t spec_add_special(TokenizerSpec *spec, StringView text, Error *err)
{
    int32_t id = string_map_find(&spec->texts, text);
    Token token = id < 0 ? (Token){0} : spec->tokens.items[id];
    token.special = true;
    return spec_add_token(spec, text, token, err);
}

bool spec_append_sentinels(TokenizerSpec *spec, int64_t count, Error *err)
{
    for (int64_t i = count - 1; i >= 0; i--) {
        AUTO_FREE char *name = string_format("<extra_id_%" PRId64 ">", i);
        if (!spec_add_piece(spec, view_of(name), SPECIAL_TOKEN, err))
            return false;
    }
    return true;
}

void spec_find_sentinels(const TokenizerSpec *spec, Ids *sentinels)
{
    const char *mark = spec_find(spec, METASPACE "<extra_id_0>") >= 0 ? METASPACE : "";
    for (int i = 0;; i++) {
        AUTO_FREE char *name = string_format("%s<extra_id_%d>", mark, i);
        int32_t id = spec_find(spec, name);
        if (id < 0)
            return;
        ARRAY_PUSH(sentinels, id);
    }
}
