#include "tokenizer/resize.h"

#include "base/platform.h"
#include "tokenizer/spec.h"
#include "tokenizer/spiece.h"

void ancestry_free(Ancestry *ancestry)
{
    free(ancestry->sources.items);
    free(ancestry->ends.items);
}

void ancestry_add(Ancestry *ancestry, const int32_t *sources, int64_t count)
{
    ids_append(&ancestry->sources, sources, count);
    ARRAY_PUSH(&ancestry->ends, (int32_t)ancestry->sources.count);
}

/* The tokens to keep. */
typedef struct {
    const TokenizerSpec *plan;
    bool *kept; /* by id */
    Ids order;  /* in which they were chosen */
    /* The merges that make a token, as a list: its first merge, and each merge's next. Both count from 1. */
    int32_t *first_merge, *next_merge;
} Choice;

static void choice_free(Choice *choice)
{
    free(choice->kept);
    free(choice->order.items);
    free(choice->first_merge);
    free(choice->next_merge);
}
#define AUTO_CHOICE __attribute__((cleanup(choice_free))) Choice

static Choice choice_new(const TokenizerSpec *plan)
{
    Choice choice = {.plan = plan,
                     .kept = NEW_ARRAY(bool, plan->tokens.count),
                     .first_merge = NEW_ARRAY(int32_t, plan->tokens.count),
                     .next_merge = NEW_ARRAY(int32_t, plan->merges.count + 1)};
    for (int32_t number = 1; number <= plan->merges.count; number++) {
        int32_t *first = &choice.first_merge[plan->merges.items[number - 1].result];
        choice.next_merge[number] = *first;
        *first = number;
    }
    return choice;
}

static void keep(Choice *choice, int32_t id);

/* With its characters, a piece can go later without its text becoming unknown. */
static void keep_characters(Choice *choice, int32_t id)
{
    StringView text = spec_text(choice->plan, id);
    for (int64_t at = 0, start = 0; at < text.length; start = at) {
        character_next(text, &at);
        keep(choice, string_map_find(&choice->plan->texts, view_part(text, start, at)));
    }
}

/* A token, if `id` is one, and all that it is merged from. */
static void keep(Choice *choice, int32_t id)
{
    if (id < 0 || choice->kept[id])
        return;
    choice->kept[id] = true;
    ARRAY_PUSH(&choice->order, id);
    for (int32_t number = choice->first_merge[id]; number; number = choice->next_merge[number]) {
        keep(choice, choice->plan->merges.items[number - 1].left);
        keep(choice, choice->plan->merges.items[number - 1].right);
    }
}

static bool is_byte(const TokenizerSpec *plan, int32_t id)
{
    StringView text = spec_text(plan, id);
    return plan->kind == KIND_BPE ? is_one_character(text) : plan->unigram.byte_fallback && spiece_byte(text) >= 0;
}

static void keep_essentials(Choice *choice, const Vocabulary *vocabulary, const int64_t *uses)
{
    const TokenizerSpec *plan = choice->plan;
    keep(choice, plan->first);
    keep(choice, plan->last);
    keep(choice, plan->kind == KIND_UNIGRAM ? spec_find(plan, WORD_MARK) : -1);
    for (int32_t i = 0; i < vocabulary->sentinel_count; i++)
        keep(choice, vocabulary->sentinels[i]);
    for (int32_t id = 0; id < plan->tokens.count; id++) {
        if (plan->tokens.items[id].added || is_byte(plan, id))
            keep(choice, id);
        else if (uses[id])
            keep_characters(choice, id);
    }
}

static int by_uses(const void *a, const void *b, void *context)
{
    const int64_t *uses = context;
    int32_t first = *(const int32_t *)a, second = *(const int32_t *)b;
    return uses[first] > uses[second] ? -1 : uses[first] < uses[second] ? 1 : first - second;
}

/* With no `limit`, all that are used. */
static void keep_most_used(Choice *choice, const int64_t *uses, int64_t limit)
{
    int64_t count = choice->plan->tokens.count;
    AUTO_FREE int32_t *ranking = NEW_ARRAY(int32_t, count);
    for (int32_t id = 0; id < count; id++)
        ranking[id] = id;
    platform_sort(ranking, count, sizeof *ranking, by_uses, (void *)uses);
    for (int64_t i = 0; i < count && (limit ? choice->order.count < limit : uses[ranking[i]] > 0); i++) {
        int64_t before = choice->order.count;
        keep(choice, ranking[i]);
        if (limit && choice->order.count > limit)
            while (choice->order.count > before)
                choice->kept[choice->order.items[--choice->order.count]] = false;
    }
}

static int32_t renumbered(const TokenizerSpec *old, const TokenizerSpec *plan, int32_t id)
{
    return id < 0 ? -1 : string_map_find(&plan->texts, spec_text(old, id));
}

/* The spec of the tokens that are `kept`, or of all if that is NULL. */
static TokenizerSpec *copy_tokens(const TokenizerSpec *old, const bool *kept, Ancestry *ancestry)
{
    TokenizerSpec *plan = spec_new();
    plan->kind = old->kind;
    plan->prefix_space = old->prefix_space;
    plan->wordpiece = old->wordpiece;
    plan->unigram = old->unigram;
    plan->unigram.character_map = (Buffer){0};
    buffer_append(&plan->unigram.character_map, old->unigram.character_map.items, old->unigram.character_map.count);
    for (JsonMember m = json_first(old->carried); m.key; m = json_next(m))
        json_set(plan->carried, m.key, json_clone(m.value));
    for (int32_t id = 0; id < old->tokens.count; id++) {
        if (kept && !kept[id])
            continue;
        string_map_add(&plan->texts, spec_text(old, id));
        ARRAY_PUSH(&plan->tokens, old->tokens.items[id]);
        plan->pieces += id < old->pieces;
        ancestry_add(ancestry, &id, 1);
    }
    for (Role role = 0; role < ROLE_COUNT; role++)
        plan->roles[role] = renumbered(old, plan, old->roles[role]);
    plan->first = renumbered(old, plan, old->first);
    plan->last = renumbered(old, plan, old->last);
    for (int64_t i = 0; i < old->merges.count; i++) {
        Merge was = old->merges.items[i];
        if (!kept || kept[was.result])
            ARRAY_PUSH(&plan->merges, (Merge){renumbered(old, plan, was.left), renumbered(old, plan, was.right),
                                              renumbered(old, plan, was.result)});
    }
    return plan;
}

static bool choose(Choice *choice, const Vocabulary *vocabulary, const int64_t *uses, int64_t pieces, Error *err)
{
    if (choice->plan->kind == KIND_BYTES)
        return refuse(err, "a vocabulary of bytes has no pieces to spare");
    if (choice->plan->kind == KIND_WORDPIECE)
        return refuse(err, "pawl does not trim WordPiece vocabularies");
    keep_essentials(choice, vocabulary, uses);
    int64_t least = choice->order.count - vocabulary->sentinel_count;
    int64_t most = vocabulary->size - vocabulary->sentinel_count;
    if (pieces && pieces < least)
        return refuse(err,
                      "vocab.size=%" PRId64 " is too small: the special tokens and single characters take %" PRId64,
                      pieces, least);
    if (pieces > most)
        return refuse(err, "vocab.size=%" PRId64 " is more than the %" PRId64 " pieces that there are", pieces, most);
    keep_most_used(choice, uses, pieces ? pieces + vocabulary->sentinel_count : 0);
    return true;
}

Tokenizer *tokenizer_trim(const Tokenizer *tokenizer, const int64_t *uses, int64_t pieces, Ancestry *ancestry,
                          int64_t *lost, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    AUTO_CHOICE choice = choice_new(old);
    if (!choose(&choice, tokenizer_vocabulary(tokenizer), uses, pieces, err))
        return NULL;
    *lost = 0;
    for (int32_t id = 0; id < old->tokens.count; id++)
        *lost += choice.kept[id] ? 0 : uses[id];
    return tokenizer_build(copy_tokens(old, choice.kept, ancestry), err);
}

/* Text that gave no ids, such as a newline under T5, stands for the unknown token. */
static bool add_descent(const Tokenizer *tokenizer, const char *text, Ancestry *ancestry, Error *err)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode(tokenizer, text, (int64_t)strlen(text), ENCODE_CORPUS, &ids, err))
        return false;
    int64_t start = vocabulary->begin >= 0, end = ids.count - (vocabulary->end >= 0);
    int32_t unknown = (int32_t)max64(vocabulary->unknown, 0);
    ancestry_add(ancestry, end > start ? ids.items + start : &unknown, max64(end - start, 1));
    return true;
}

/* A new token is looked for in the text as it was written: normalising would turn a newline into every space. */
Tokenizer *tokenizer_grow(const Tokenizer *tokenizer, const Strings *tokens, Ancestry *ancestry, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    AUTO(TokenizerSpec) *plan = copy_tokens(old, NULL, ancestry);
    buffer_append(&plan->spiece, old->spiece.items, old->spiece.count);
    for (int64_t i = 0; i < tokens->count; i++) {
        const char *text = tokens->items[i];
        if (spec_find(plan, text) < 0 &&
            (spec_add_token(plan, view_of(text), (Token){0}, err) < 0 || !add_descent(tokenizer, text, ancestry, err)))
            return NULL;
    }
    AUTO_FREE Ids sentinels = {0};
    spec_find_sentinels(plan, &sentinels);
    for (int64_t i = 0; i < sentinels.count; i++)
        plan->tokens.items[sentinels.items[i]].special |= sentinels.items[i] >= old->tokens.count;
    return tokenizer_build(TAKE(plan), err);
}

static void respell(TokenizerSpec *plan, int32_t id, const char *text)
{
    AUTO_STRING_MAP old = plan->texts;
    plan->texts = (StringMap){0};
    for (int32_t each = 0; each < plan->tokens.count; each++)
        string_map_add(&plan->texts, each == id ? view_of(text) : string_map_text(&old, each));
}

Tokenizer *tokenizer_for_tables(const Tokenizer *tokenizer, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    int32_t empty = spec_find(old, EMPTY_TOKEN), id = empty >= 0 ? empty : spec_find(old, "[unused0]");
    if (id < 0) /* multilingual BERT counts from 1 */
        id = spec_find(old, "[unused1]");
    if (old->kind != KIND_WORDPIECE || id < 0) {
        refuse(err, "tables need a WordPiece vocabulary like BERT's, with the token " EMPTY_TOKEN " or [unused0]");
        return NULL;
    }
    AUTO_ANCESTRY same = {0};
    TokenizerSpec *plan = copy_tokens(old, NULL, &same);
    respell(plan, id, EMPTY_TOKEN);
    plan->tokens.items[id] = SPECIAL_TOKEN;
    plan->wordpiece.for_tables = true;
    return tokenizer_build(plan, err);
}
