#include "tokenizer/spec.h"

#include "base/words.h"

const char *const role_keys[ROLE_COUNT] = {"pad_token", "eos_token", "unk_token", "bos_token",
                                           "sep_token", "cls_token", "mask_token"};

TokenizerSpec *spec_new(void)
{
    TokenizerSpec *plan = NEW(TokenizerSpec);
    plan->first = plan->last = -1;
    for (Role role = 0; role < ROLE_COUNT; role++)
        plan->roles[role] = -1;
    plan->carried = json_new_object();
    return plan;
}

void spec_free(TokenizerSpec *plan)
{
    string_map_free(&plan->texts);
    free(plan->tokens.items);
    json_free(plan->carried);
    free(plan->unigram.character_map.items);
    free(plan->spiece.items);
    free(plan->merges.items);
    free(plan);
}

static bool append_token(TokenizerSpec *plan, StringView text, Token token, Error *err)
{
    int64_t id = plan->tokens.count;
    if (id == MAX_TOKENS)
        return refuse(err, "a vocabulary may have at most %d tokens", MAX_TOKENS);
    if (text.length == 0 || text.length > MAX_TOKEN_BYTES)
        return refuse(err, "token %" PRId64 " has %" PRId64 " bytes, and must have 1 to %d", id, text.length,
                      MAX_TOKEN_BYTES);
    if (!characters_valid(text) || (plan->kind != KIND_BYTES && memchr(text.bytes, 0, text.length)))
        return refuse(err, "token %" PRId64 " is not UTF-8 text", id);
    int32_t earlier = string_map_add(&plan->texts, text);
    if (earlier != id)
        return refuse(err, "the token \"%s\" has two ids, %d and %" PRId64, spec_text(plan, earlier).bytes, earlier,
                      id);
    ARRAY_PUSH(&plan->tokens, token);
    return true;
}

bool spec_add_piece(TokenizerSpec *plan, StringView text, Token token, Error *err)
{
    assert(plan->pieces == plan->tokens.count);
    if (!append_token(plan, text, token, err))
        return false;
    plan->pieces++;
    return true;
}

int32_t spec_add_token(TokenizerSpec *plan, StringView text, Token token, Error *err)
{
    token.added = true;
    int32_t id = string_map_find(&plan->texts, text);
    if (id < 0)
        return append_token(plan, text, token, err) ? (int32_t)plan->tokens.count - 1 : -1;
    token.score = plan->tokens.items[id].score;
    plan->tokens.items[id] = token;
    return id;
}

int32_t spec_add_special(TokenizerSpec *plan, StringView text, Error *err)
{
    int32_t id = string_map_find(&plan->texts, text);
    Token token = id < 0 ? (Token){0} : plan->tokens.items[id];
    token.special = true;
    return spec_add_token(plan, text, token, err);
}

bool spec_append_sentinels(TokenizerSpec *plan, int64_t count, Error *err)
{
    for (int64_t i = count - 1; i >= 0; i--) {
        AUTO_FREE char *name = string_format("<extra_id_%" PRId64 ">", i);
        if (!spec_add_piece(plan, view_of(name), SPECIAL_TOKEN, err))
            return false;
    }
    return true;
}

void spec_find_sentinels(const TokenizerSpec *plan, Ids *sentinels)
{
    const char *mark = spec_find(plan, WORD_MARK "<extra_id_0>") >= 0 ? WORD_MARK : "";
    for (int i = 0;; i++) {
        AUTO_FREE char *name = string_format("%s<extra_id_%d>", mark, i);
        int32_t id = spec_find(plan, name);
        if (id < 0)
            return;
        ARRAY_PUSH(sentinels, id);
    }
}
