/* llama.cpp reads no pipeline. It has three models that matter here: "t5" is Unigram, "llama" is SentencePiece's BPE,
 * and "gpt2" is byte-level BPE behind one of a list of built-in pre-tokenizers. */
#include "tokenizer/gguf.h"

#include "base/words.h"
#include "tokenizer/models/model.h"
#include "tokenizer/spiece.h"

#define KEY(name) "tokenizer.ggml." name

typedef enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE } TokenType;

#define WORDS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define UPPER "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define THE_REST(after_punctuation) "| ?[^\\s\\p{L}\\p{N}]+[" after_punctuation "]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* The name of the pre-tokenizer, or NULL. It also decides ignore_merges. */
static const char *pre_tokenizer_of(const BpeRules *rules)
{
    static const struct {
        const char *name, *pattern;
        bool ignore_merges;
    } known[] = {
        {"qwen2", WORDS "\\p{N}" THE_REST("\\r\\n"), false},
        {"llama-bpe", WORDS "\\p{N}{1,3}" THE_REST("\\r\\n"), true},
        {"smaug-bpe", WORDS "\\p{N}{1,3}" THE_REST("\\r\\n"), false},
        {"tekken", UPPER "*" LOWER "+|" UPPER "+" LOWER "*|\\p{N}" THE_REST("\\r\\n/"), true},
    };
    const Split *split = &rules->splits[0];
    if (rules->prefix_space || rules->split_count > 1)
        return NULL;
    if (!rules->without_regex && !rules->ignore_merges)
        return rules->split_count == 0 ? "gpt-2" : split->kind == SPLIT_EACH_DIGIT ? "smollm" : NULL;
    for (size_t i = 0; i < COUNT_OF(known) && rules->without_regex && rules->split_count == 1; i++)
        if (equal(split->pattern, known[i].pattern) && rules->ignore_merges == known[i].ignore_merges)
            return known[i].name;
    return NULL;
}

/* llama.cpp starts a word after each user-defined token. So where Unigram does not, a character is a plain piece. */
static bool is_added_character(const TokenizerSpec *spec, int32_t id)
{
    return spec->kind == KIND_UNIGRAM && !spec->unigram.split_at_spaces && spec->tokens.items[id].added &&
           is_one_character(spec_text(spec, id));
}

static TokenType type_of(const TokenizerSpec *spec, int32_t id)
{
    const Token *token = &spec->tokens.items[id];
    bool has_pieces = spec->kind == KIND_UNIGRAM || spec->bpe.byte_fallback;
    if (has_pieces && id == spec->roles[ROLE_UNKNOWN])
        return UNKNOWN;
    if (token->special)
        return CONTROL;
    if ((spec->bpe.byte_fallback || spec->unigram.byte_fallback) && spiece_byte(spec_text(spec, id)) >= 0)
        return BYTE;
    /* A user-defined token is printed as it is spelt, so Gemma's runs of metaspaces must stay pieces. */
    bool is_spaces = has_pieces && strstr(spec_text(spec, id).bytes, METASPACE);
    return token->added && !is_spaces && !is_added_character(spec, id) ? USER_DEFINED : NORMAL;
}

static void put_tokens(GgufMetadata *metadata, const TokenizerSpec *spec, int64_t rows)
{
    AUTO_FREE int32_t *types = NEW_ARRAY(int32_t, rows);
    gguf_put_array(metadata, KEY("tokens"), GGUF_STRING, NULL, rows);
    for (int32_t id = 0; id < rows; id++) {
        AUTO_FREE char *padding = id < spec->tokens.count ? NULL : string_format("[PAD%" PRId32 "]", id);
        StringView text = padding ? view_of(padding) : spec_text(spec, id);
        gguf_put_string(metadata, text.bytes, text.length);
        types[id] = padding ? UNUSED : type_of(spec, id);
    }
    gguf_put_array(metadata, KEY("token_type"), GGUF_I32, types, rows);
}

/* Under BPE, the pair whose result has the highest score is merged first. */
static void put_scores(GgufMetadata *metadata, const TokenizerSpec *spec, int64_t rows)
{
    AUTO_FREE float *scores = NEW_ARRAY(float, rows);
    for (int32_t id = 0; id < rows; id++)
        scores[id] =
            spec->kind == KIND_UNIGRAM && id < spec->tokens.count ? (float)spec->tokens.items[id].score : -1e9F;
    for (int64_t rank = spec->merges.count - 1; rank >= 0; rank--)
        scores[spec->merges.items[rank].result] = (float)-rank;
    gguf_put_array(metadata, KEY("scores"), GGUF_F32, scores, rows);
}

static void put_unigram(GgufMetadata *metadata, const TokenizerSpec *spec, int64_t rows)
{
    const UnigramRules *rules = &spec->unigram;
    gguf_put(metadata, KEY("model"), json_new_string("t5"));
    gguf_put(metadata, KEY("add_space_prefix"), json_new_bool(rules->prepend_scheme != PREPEND_NEVER));
    gguf_put(metadata, KEY("remove_extra_whitespaces"),
             json_new_bool(rules->split_at_spaces || rules->collapse_spaces));
    put_scores(metadata, spec, rows);
    if (rules->character_map.count == 0)
        return;
    AUTO_FREE Buffer map = {0};
    buffer_append(&map, rules->character_map.items, rules->character_map.count);
    for (int32_t id = 0; id < spec->tokens.count; id++)
        if (is_added_character(spec, id))
            character_map_remove(&map, spec_text(spec, id));
    gguf_put_array(metadata, KEY("precompiled_charsmap"), GGUF_U8, map.items, map.count);
}

static void put_sentencepiece_bpe(GgufMetadata *metadata, const TokenizerSpec *spec, int64_t rows)
{
    const BpeRules *rules = &spec->bpe;
    bool prepends = rules->prepend_metaspace || (rules->metaspace && rules->prepend_scheme != PREPEND_NEVER);
    gguf_put(metadata, KEY("model"), json_new_string("llama"));
    gguf_put(metadata, KEY("add_space_prefix"), json_new_bool(prepends));
    put_scores(metadata, spec, rows);
}

static void put_byte_level_bpe(GgufMetadata *metadata, const TokenizerSpec *spec)
{
    gguf_put(metadata, KEY("model"), json_new_string("gpt2"));
    gguf_put(metadata, KEY("pre"), json_new_string(pre_tokenizer_of(&spec->bpe)));
    gguf_put_array(metadata, KEY("merges"), GGUF_STRING, NULL, spec->merges.count);
    for (int64_t i = 0; i < spec->merges.count; i++) {
        Merge merge = spec->merges.items[i];
        AUTO_FREE char *pair =
            string_format("%s %s", spec_text(spec, merge.left).bytes, spec_text(spec, merge.right).bytes);
        gguf_put_string(metadata, pair, (int64_t)strlen(pair));
    }
}

static void put_id(GgufMetadata *metadata, const char *key, int32_t id)
{
    gguf_put(metadata, key, id >= 0 ? json_new_integer(id) : NULL);
}

static void put_special_ids(GgufMetadata *metadata, const Tokenizer *tokenizer, int32_t start, const Ids *ends)
{
    static const char *const end_keys[] = {KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id")};
    const TokenizerSpec *spec = tokenizer_spec(tokenizer);
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    int32_t begin = vocabulary->begin >= 0 ? vocabulary->begin : spec->roles[ROLE_BEGIN];
    put_id(metadata, KEY("bos_token_id"), begin >= 0 ? begin : start);
    put_id(metadata, KEY("unknown_token_id"), vocabulary->unknown);
    put_id(metadata, KEY("padding_token_id"), vocabulary->pad);
    size_t keys = 0;
    if (vocabulary->end >= 0) /* first, because it is also the chat template's eos_token */
        put_id(metadata, end_keys[keys++], vocabulary->end);
    for (int64_t i = 0; i < ends->count && keys < COUNT_OF(end_keys); i++)
        if (ends->items[i] != vocabulary->end)
            put_id(metadata, end_keys[keys++], ends->items[i]);
    gguf_put(metadata, KEY("add_bos_token"), json_new_bool(spec->first >= 0));
    gguf_put(metadata, KEY("add_eos_token"), json_new_bool(spec->last >= 0));
}

/* llama.cpp has a use for these two. */
static void put_chat_templates(GgufMetadata *metadata, const Tokenizer *tokenizer)
{
    const char *usual = tokenizer_chat_template(tokenizer, "default"),
               *tools = tokenizer_chat_template(tokenizer, "tool_use");
    gguf_put(metadata, "tokenizer.chat_template", usual ? json_new_string(usual) : NULL);
    gguf_put(metadata, "tokenizer.chat_template.tool_use", tools ? json_new_string(tools) : NULL);
}

bool tokenizer_put_gguf(const Tokenizer *tokenizer, int64_t rows, int32_t start, const Ids *ends,
                        GgufMetadata *metadata, Error *err)
{
    const TokenizerSpec *spec = tokenizer_spec(tokenizer);
    if (spec->kind == KIND_UNIGRAM)
        put_unigram(metadata, spec, rows);
    else if (spec->kind != KIND_BPE)
        return refuse(err, "its tokenizer is %s", spec->kind == KIND_BYTES ? "ByT5's" : "WordPiece");
    else if (spec->bpe.byte_fallback)
        put_sentencepiece_bpe(metadata, spec, rows);
    else if (pre_tokenizer_of(&spec->bpe))
        put_byte_level_bpe(metadata, spec);
    else
        return refuse(err, "its pre_tokenizer is not that of GPT-2, SmolLM2, Llama 3, Mistral or Qwen");
    put_tokens(metadata, spec, rows);
    put_special_ids(metadata, tokenizer, start, ends);
    put_chat_templates(metadata, tokenizer);
    return true;
}
