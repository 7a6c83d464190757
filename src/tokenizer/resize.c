#include "tokenizer/resize.h"

#include "base/platform.h"
#include "base/words.h"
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
    const TokenizerSpec *spec;
    bool *kept; /* by id */
    Ids order;  /* in which they were chosen */
    /* The merges that make a token, as a list: its first merge, and each merge's next. Both count from 1. */
    int32_t *first_merge, *next_merge;
} Selection;

static void selection_free(Selection *selection)
{
    free(selection->kept);
    free(selection->order.items);
    free(selection->first_merge);
    free(selection->next_merge);
}
#define AUTO_SELECTION __attribute__((cleanup(selection_free))) Selection

static Selection selection_new(const TokenizerSpec *spec)
{
    Selection selection = {.spec = spec,
                           .kept = NEW_ARRAY(bool, spec->tokens.count),
                           .first_merge = NEW_ARRAY(int32_t, spec->tokens.count),
                           .next_merge = NEW_ARRAY(int32_t, spec->merges.count + 1)};
    for (int32_t number = 1; number <= spec->merges.count; number++) {
        int32_t *first = &selection.first_merge[spec->merges.items[number - 1].result];
        selection.next_merge[number] = *first;
        *first = number;
    }
    return selection;
}

static void keep(Selection *selection, int32_t id);

/* Keeps a piece's characters, so that dropping the piece does not make its text unknown. */
static void keep_characters(Selection *selection, int32_t id)
{
    StringView text = spec_text(selection->spec, id);
    for (int64_t at = 0, start = 0; at < text.length; start = at) {
        character_next(text, &at);
        keep(selection, string_map_find(&selection->spec->texts, view_part(text, start, at)));
    }
}

/* Keeps a token, unless `id` is -1, and all that it is merged from. */
static void keep(Selection *selection, int32_t id)
{
    if (id < 0 || selection->kept[id])
        return;
    selection->kept[id] = true;
    ARRAY_PUSH(&selection->order, id);
    for (int32_t number = selection->first_merge[id]; number; number = selection->next_merge[number]) {
        keep(selection, selection->spec->merges.items[number - 1].left);
        keep(selection, selection->spec->merges.items[number - 1].right);
    }
}

static bool is_byte(const TokenizerSpec *spec, int32_t id)
{
    StringView text = spec_text(spec, id);
    if (spec->bpe.byte_fallback) /* a byte may have only its character, and no <0x..> */
        return text.length == 1 || spiece_byte(text) >= 0;
    return spec->kind == KIND_BPE ? is_one_character(text) : spec->unigram.byte_fallback && spiece_byte(text) >= 0;
}

static void keep_essentials(Selection *selection, const Vocabulary *vocabulary, const int64_t *uses)
{
    const TokenizerSpec *spec = selection->spec;
    keep(selection, spec->first);
    keep(selection, spec->last);
    keep(selection, spec->kind == KIND_UNIGRAM || spec->bpe.byte_fallback ? spec_find(spec, METASPACE) : -1);
    for (int32_t i = 0; i < vocabulary->sentinel_count; i++)
        keep(selection, vocabulary->sentinels[i]);
    for (int32_t id = 0; id < spec->tokens.count; id++) {
        if (spec->tokens.items[id].added || is_byte(spec, id))
            keep(selection, id);
        else if (uses[id])
            keep_characters(selection, id);
    }
}

static int by_uses(const void *a, const void *b, void *context)
{
    const int64_t *uses = context;
    int32_t first = *(const int32_t *)a, second = *(const int32_t *)b;
    return uses[first] > uses[second] ? -1 : uses[first] < uses[second] ? 1 : first - second;
}

/* With no `limit`, all that are used. */
static void keep_most_used(Selection *selection, const int64_t *uses, int64_t limit)
{
    int64_t count = selection->spec->tokens.count;
    AUTO_FREE int32_t *ranking = NEW_ARRAY(int32_t, count);
    for (int32_t id = 0; id < count; id++)
        ranking[id] = id;
    platform_sort(ranking, count, sizeof *ranking, by_uses, (void *)uses);
    for (int64_t i = 0; i < count && (limit ? selection->order.count < limit : uses[ranking[i]] > 0); i++) {
        int64_t before = selection->order.count;
        keep(selection, ranking[i]);
        if (limit && selection->order.count > limit)
            while (selection->order.count > before)
                selection->kept[selection->order.items[--selection->order.count]] = false;
    }
}

static int32_t renumbered(const TokenizerSpec *old, const TokenizerSpec *spec, int32_t id)
{
    return id < 0 ? -1 : string_map_find(&spec->texts, spec_text(old, id));
}

/* The spec of the tokens that are `kept`, or of all if that is NULL. */
static TokenizerSpec *copy_tokens(const TokenizerSpec *old, const bool *kept, Ancestry *ancestry)
{
    TokenizerSpec *spec = spec_new();
    spec->kind = old->kind;
    spec->bpe = old->bpe;
    spec->wordpiece = old->wordpiece;
    spec->unigram = old->unigram;
    spec->unigram.character_map = (Buffer){0};
    buffer_append(&spec->unigram.character_map, old->unigram.character_map.items, old->unigram.character_map.count);
    if (!kept)
        buffer_append(&spec->spiece, old->spiece.items, old->spiece.count);
    for (JsonMember m = json_first(old->extra_config); m.key; m = json_next(m))
        json_set(spec->extra_config, m.key, json_clone(m.value));
    for (int32_t id = 0; id < old->tokens.count; id++) {
        if (kept && !kept[id])
            continue;
        string_map_add(&spec->texts, spec_text(old, id));
        ARRAY_PUSH(&spec->tokens, old->tokens.items[id]);
        spec->pieces += id < old->pieces;
        ancestry_add(ancestry, &id, 1);
    }
    for (Role role = 0; role < ROLE_COUNT; role++)
        spec->roles[role] = renumbered(old, spec, old->roles[role]);
    spec->first = renumbered(old, spec, old->first);
    spec->last = renumbered(old, spec, old->last);
    for (int64_t i = 0; i < old->merges.count; i++) {
        Merge was = old->merges.items[i];
        if (!kept || (kept[was.left] && kept[was.right] && kept[was.result]))
            ARRAY_PUSH(&spec->merges, (Merge){renumbered(old, spec, was.left), renumbered(old, spec, was.right),
                                              renumbered(old, spec, was.result)});
    }
    return spec;
}

static bool choose(Selection *selection, const Vocabulary *vocabulary, const int64_t *uses, int64_t pieces, Error *err)
{
    if (selection->spec->kind == KIND_BYTES)
        return refuse(err, "a vocabulary of bytes cannot be trimmed");
    if (selection->spec->kind == KIND_WORDPIECE)
        return refuse(err, "pawl does not trim WordPiece vocabularies");
    keep_essentials(selection, vocabulary, uses);
    int64_t least = selection->order.count - vocabulary->sentinel_count;
    int64_t most = vocabulary->size - vocabulary->sentinel_count;
    if (pieces && pieces < least)
        return refuse(err,
                      "vocab.size=%" PRId64 " is too small: the special tokens and single characters take %" PRId64,
                      pieces, least);
    if (pieces > most)
        return refuse(err, "vocab.size=%" PRId64 " is more than the %" PRId64 " pieces that there are", pieces, most);
    keep_most_used(selection, uses, pieces ? pieces + vocabulary->sentinel_count : 0);
    return true;
}

Tokenizer *tokenizer_trim(const Tokenizer *tokenizer, const int64_t *uses, int64_t pieces, Ancestry *ancestry,
                          int64_t *lost, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    AUTO_SELECTION selection = selection_new(old);
    if (!choose(&selection, tokenizer_vocabulary(tokenizer), uses, pieces, err))
        return NULL;
    *lost = 0;
    for (int32_t id = 0; id < old->tokens.count; id++)
        *lost += selection.kept[id] ? 0 : uses[id];
    return tokenizer_build(copy_tokens(old, selection.kept, ancestry), err);
}

/* Text that gave no ids, such as a newline under T5, stands for the unknown token. */
static bool add_sources(const Tokenizer *tokenizer, const char *text, Ancestry *ancestry, Error *err)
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
static TokenizerSpec *grown_spec(const Tokenizer *tokenizer, const Strings *tokens, Ancestry *ancestry, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    AUTO(TokenizerSpec) *spec = copy_tokens(old, NULL, ancestry);
    for (int64_t i = 0; i < tokens->count; i++) {
        const char *text = tokens->items[i];
        if (spec_find(spec, text) < 0 &&
            (spec_add_token(spec, view_of(text), (Token){0}, err) < 0 || !add_sources(tokenizer, text, ancestry, err)))
            return NULL;
    }
    AUTO_FREE Ids sentinels = {0};
    spec_find_sentinels(spec, &sentinels);
    for (int64_t i = 0; i < sentinels.count; i++)
        spec->tokens.items[sentinels.items[i]].special |= sentinels.items[i] >= old->tokens.count;
    return TAKE(spec);
}

Tokenizer *tokenizer_grow(const Tokenizer *tokenizer, const Strings *tokens, Ancestry *ancestry, Error *err)
{
    TokenizerSpec *spec = grown_spec(tokenizer, tokens, ancestry, err);
    return spec ? tokenizer_build(spec, err) : NULL;
}

bool tokenizer_is_lossy(const Tokenizer *tokenizer)
{
    return tokenizer_spec(tokenizer)->kind == KIND_UNIGRAM;
}

/* The spaces matter too: T5 drops the one before an added token, and puts one after it. */
static bool survives(const Tokenizer *tokenizer, const char *character)
{
    AUTO_FREE char *text = string_format("%s%s %s", character, character, character);
    AUTO_FREE Ids ids = {0};
    tokenizer_encode(tokenizer, text, (int64_t)strlen(text), ENCODE_CORPUS, &ids, &(Error){0});
    AUTO_FREE char *decoded = tokenizer_decode(tokenizer, ids.items, ids.count, DECODE_PLAIN);
    return equal(decoded, text);
}

Strings tokenizer_missing_characters(const Tokenizer *tokenizer, const bool *wanted)
{
    Strings missing = {0};
    for (int32_t character = 1; character < CODE_POINTS; character++) {
        if (!wanted[character] || character == ' ' || character == METASPACE_CHARACTER)
            continue;
        AUTO_FREE Buffer text = {0};
        character_append(&text, character);
        if (!survives(tokenizer, text.items))
            ARRAY_PUSH(&missing, string_copy(text.items));
    }
    return missing;
}

Tokenizer *tokenizer_add_characters(const Tokenizer *tokenizer, const Strings *characters, Ancestry *ancestry,
                                    Error *err)
{
    TokenizerSpec *spec = grown_spec(tokenizer, characters, ancestry, err);
    if (!spec)
        return NULL;
    UnigramRules *rules = &spec->unigram;
    *rules =
        (UnigramRules){rules->character_map, .prepend_scheme = PREPEND_FIRST, .byte_fallback = rules->byte_fallback};
    for (int32_t id = 0; id < spec->tokens.count; id++) /* so that "a <extra_id_0>" keeps its ids */
        spec->tokens.items[id].lstrip |= spec->tokens.items[id].special;
    for (int64_t i = 0; i < characters->count; i++) { /* a piece may exist, and be normalised away */
        Token *token = &spec->tokens.items[spec_find(spec, characters->items[i])];
        *token = (Token){token->score, .added = true};
    }
    return tokenizer_build(spec, err);
}

Tokenizer *tokenizer_without_last(const Tokenizer *tokenizer, Error *err)
{
    const TokenizerSpec *old = tokenizer_spec(tokenizer);
    AUTO_FREE bool *kept = NEW_ARRAY(bool, old->tokens.count);
    for (int32_t id = 0; id + 1 < old->tokens.count; id++)
        kept[id] = true;
    AUTO_ANCESTRY same = {0};
    return tokenizer_build(copy_tokens(old, kept, &same), err);
}

Tokenizer *tokenizer_with_chat_template(const Tokenizer *tokenizer, const char *text, Error *err)
{
    AUTO_ANCESTRY same = {0};
    TokenizerSpec *spec = copy_tokens(tokenizer_spec(tokenizer), NULL, &same);
    if (text)
        json_set(spec->extra_config, CHAT_TEMPLATE, json_new_string(text));
    else
        json_remove(spec->extra_config, CHAT_TEMPLATE);
    return tokenizer_build(spec, err);
}

static void rename_token(TokenizerSpec *spec, int32_t id, const char *text)
{
    AUTO_STRING_MAP old = spec->texts;
    spec->texts = (StringMap){0};
    for (int32_t each = 0; each < spec->tokens.count; each++)
        string_map_add(&spec->texts, each == id ? view_of(text) : string_map_text(&old, each));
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
    TokenizerSpec *spec = copy_tokens(old, NULL, &same);
    rename_token(spec, id, EMPTY_TOKEN);
    spec->tokens.items[id] = SPECIAL_TOKEN;
    spec->wordpiece.for_tables = true;
    return tokenizer_build(spec, err);
}
