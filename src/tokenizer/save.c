/* Writes a spec as the files that transformers 4 and 5 both read alike.
 *
 * They take the pipeline from tokenizer.json only under the class PreTrainedTokenizerFast; any other class rebuilds it.
 * So T5Tokenizer is named only where it would build the same. The vocabulary is written straight as text, since a tree
 * of 250,000 pieces would take over 100 MB. */
#include <math.h>
#include <nettle/base64.h>

#include "base/words.h"
#include "tokenizer/spec.h"
#include "tokenizer/spiece.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

static void put_quoted(Buffer *out, const TokenizerSpec *spec, int32_t id)
{
    StringView text = spec_text(spec, id);
    AUTO(Json) *string = json_new_text(text.bytes, text.length);
    AUTO_FREE char *quoted = json_line(string);
    buffer_append(out, quoted, (int64_t)strlen(quoted));
}

static Json *token_text(const TokenizerSpec *spec, int32_t id)
{
    return json_new_text(spec_text(spec, id).bytes, spec_text(spec, id).length);
}

static Json *added_token(const TokenizerSpec *spec, int32_t id, bool with_id)
{
    const Token *token = &spec->tokens.items[id];
    Json *fields = json_new_object();
    if (with_id)
        json_set(fields, "id", json_new_integer(id));
    json_set(fields, "content", token_text(spec, id));
    json_set(fields, "single_word", json_new_bool(token->single_word));
    json_set(fields, "lstrip", json_new_bool(token->lstrip));
    json_set(fields, "rstrip", json_new_bool(token->rstrip));
    json_set(fields, "normalized", json_new_bool(token->normalized));
    json_set(fields, "special", json_new_bool(token->special));
    return fields;
}

static void put_added_tokens(Buffer *out, const TokenizerSpec *spec)
{
    buffer_printf(out, "  \"added_tokens\": [");
    for (int32_t id = 0, written = 0; id < spec->tokens.count; id++) {
        if (!spec->tokens.items[id].added)
            continue;
        AUTO(Json) *fields = added_token(spec, id, true);
        AUTO_FREE char *line = json_line(fields);
        buffer_printf(out, "%s\n    %s", written++ ? "," : "", line);
    }
    buffer_printf(out, "\n  ],\n");
}

static void push_part(Json *parts, const char *kind, Json *name)
{
    Json *fields = json_set(json_push(parts, json_new_object()), kind, json_new_object());
    json_set(fields, "id", name);
    json_set(fields, "type_id", json_new_integer(0));
}

static void push_sequence(Json *parts, const TokenizerSpec *spec, int32_t before, const char *name)
{
    if (before >= 0)
        push_part(parts, "SpecialToken", token_text(spec, before));
    push_part(parts, "Sequence", json_new_string(name));
    if (spec->last >= 0)
        push_part(parts, "SpecialToken", token_text(spec, spec->last));
}

static void describe_special(Json *specials, const TokenizerSpec *spec, int32_t id)
{
    if (id < 0)
        return;
    Json *fields = json_set(specials, spec_text(spec, id).bytes, json_new_object());
    json_set(fields, "id", token_text(spec, id));
    json_push(json_set(fields, "ids", json_new_array()), json_new_integer(id));
    json_push(json_set(fields, "tokens", json_new_array()), token_text(spec, id));
}

static void put_post_processor(Buffer *out, const TokenizerSpec *spec)
{
    AUTO(Json) *step = json_new_object();
    json_set(step, "type", json_new_string("TemplateProcessing"));
    push_sequence(json_set(step, "single", json_new_array()), spec, spec->first, "A");
    Json *pair = json_set(step, "pair", json_new_array());
    push_sequence(pair, spec, spec->first, "A");
    push_sequence(pair, spec, spec->first >= 0 ? spec->last : -1, "B"); /* RoBERTa doubles the token between them */
    Json *specials = json_set(step, "special_tokens", json_new_object());
    describe_special(specials, spec, spec->first);
    describe_special(specials, spec, spec->last);
    AUTO_FREE char *line = json_line(step);
    buffer_printf(out, "  \"post_processor\": %s,\n", line);
}

/* `steps` has a comma and a space before each. */
static void put_stage(Buffer *out, const char *name, const char *list_key, const char *steps, int count)
{
    if (count > 1)
        buffer_printf(out, "  \"%s\": {\"type\": \"Sequence\", \"%s\": [%s]},\n", name, list_key, steps + 2);
    else
        buffer_printf(out, "  \"%s\": %s,\n", name, count ? steps + 2 : "null");
}

static char *metaspace_step(PrependScheme scheme, bool split)
{
    static const char *const schemes[] = {
        [PREPEND_ALWAYS] = "always", [PREPEND_FIRST] = "first", [PREPEND_NEVER] = "never"};
    return string_format(", {\"type\": \"Metaspace\", \"replacement\": \"" METASPACE
                         "\", \"prepend_scheme\": \"%s\", \"split\": %s}",
                         schemes[scheme], truth(split));
}

static void put_unigram_stages(Buffer *out, const UnigramRules *rules)
{
    AUTO_FREE Buffer steps = {0};
    if (rules->character_map.count) {
        const Buffer *map = &rules->character_map;
        AUTO_FREE char *encoded = NEW_ARRAY(char, BASE64_ENCODE_RAW_LENGTH(map->count) + 1);
        base64_encode_raw(encoded, map->count, (const uint8_t *)map->items);
        buffer_printf(&steps, ", {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"%s\"}", encoded);
    }
    if (rules->strip_end)
        buffer_printf(&steps, ", {\"type\": \"Strip\", \"strip_left\": false, \"strip_right\": true}");
    if (rules->collapse_spaces)
        buffer_printf(&steps, ", {\"type\": \"Replace\", \"pattern\": {\"Regex\": \" {2,}\"}, \"content\": \"%s\"}",
                      rules->collapse_to_metaspace ? METASPACE : " ");
    put_stage(out, "normalizer", "normalizers", steps.items,
              (rules->character_map.count > 0) + rules->strip_end + rules->collapse_spaces);

    AUTO_FREE char *marks = metaspace_step(rules->prepend_scheme, true);
    AUTO_FREE char *splitters = string_format(", {\"type\": \"WhitespaceSplit\"}%s", marks);
    AUTO_FREE char *decoders = string_format("%s, {\"type\": \"ByteFallback\"}", marks);
    put_stage(out, "pre_tokenizer", "pretokenizers", rules->split_at_spaces ? splitters : marks,
              1 + rules->split_at_spaces);
    put_stage(out, "decoder", "decoders", rules->byte_fallback ? decoders : marks, 1 + rules->byte_fallback);
}

static void put_unigram(Buffer *out, const TokenizerSpec *spec)
{
    put_unigram_stages(out, &spec->unigram);
    buffer_printf(out, "  \"model\": {\"type\": \"Unigram\", \"unk_id\": %d, \"byte_fallback\": %s, \"vocab\": [",
                  spec->roles[ROLE_UNKNOWN], truth(spec->unigram.byte_fallback));
    for (int32_t id = 0; id < spec->pieces; id++) {
        double score = spec->tokens.items[id].score;
        buffer_printf(out, "%s\n    [", id ? "," : "");
        put_quoted(out, spec, id);
        buffer_printf(out, fabs(score) < 1e15 && score == trunc(score) ? ", %.1f]" : ", %.17g]", score);
    }
    buffer_printf(out, "\n  ]}\n");
}

static void put_bpe_vocabulary(Buffer *out, const TokenizerSpec *spec)
{
    buffer_printf(out, "{");
    for (int32_t id = 0; id < spec->pieces; id++) {
        buffer_printf(out, "%s\n    ", id ? "," : "");
        put_quoted(out, spec, id);
        buffer_printf(out, ": %d", id);
    }
    buffer_printf(out, "\n  }");
}

static void put_split(Buffer *steps, const Split *split)
{
    AUTO(Json) *pattern = json_new_string(split->pattern);
    AUTO_FREE char *quoted = json_line(pattern);
    if (split->kind == SPLIT_REGEX)
        buffer_printf(
            steps,
            ", {\"type\": \"Split\", \"pattern\": {\"Regex\": %s}, \"behavior\": \"Isolated\", \"invert\": false}",
            quoted);
    else
        buffer_printf(steps, ", {\"type\": \"Digits\", \"individual_digits\": %s}",
                      truth(split->kind == SPLIT_EACH_DIGIT));
}

#define REPLACE_STEP(from, to) \
    ", {\"type\": \"Replace\", \"pattern\": {\"String\": \"" from "\"}, \"content\": \"" to "\"}"

static void put_bpe_stages(Buffer *out, const BpeRules *rules)
{
    AUTO_FREE char *normalizers =
        string_format("%s%s%s", rules->nfc ? ", {\"type\": \"NFC\"}" : "",
                      rules->prepend_metaspace ? ", {\"type\": \"Prepend\", \"prepend\": \"" METASPACE "\"}" : "",
                      rules->spaces_to_metaspaces ? REPLACE_STEP(" ", METASPACE) : "");
    put_stage(out, "normalizer", "normalizers", normalizers,
              rules->nfc + rules->prepend_metaspace + rules->spaces_to_metaspaces);
    if (rules->byte_fallback) {
        AUTO_FREE char *marks = metaspace_step(rules->prepend_scheme, false);
        AUTO_FREE char *decoders = string_format(
            REPLACE_STEP(METASPACE, " ") ", {\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}%s",
            rules->strip_first_space ? ", {\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}" : "");
        put_stage(out, "pre_tokenizer", "pretokenizers", marks, rules->metaspace);
        put_stage(out, "decoder", "decoders", decoders, 3 + rules->strip_first_space);
        return;
    }
    AUTO_FREE char *byte_level = string_format(
        ", {\"type\": \"ByteLevel\", \"add_prefix_space\": %s, \"trim_offsets\": true, \"use_regex\": %s}",
        truth(rules->prefix_space), truth(!rules->without_regex));
    AUTO_FREE Buffer splitters = {0};
    for (int i = 0; i < rules->split_count; i++)
        put_split(&splitters, &rules->splits[i]);
    buffer_printf(&splitters, "%s", byte_level);
    put_stage(out, "pre_tokenizer", "pretokenizers", splitters.items, rules->split_count + 1);
    put_stage(out, "decoder", "decoders", byte_level, 1);
}

static void put_bpe(Buffer *out, const TokenizerSpec *spec)
{
    put_bpe_stages(out, &spec->bpe);
    buffer_printf(out, "  \"model\": {\"type\": \"BPE\", %s%s\"vocab\": ",
                  spec->bpe.byte_fallback ? "\"byte_fallback\": true, " : "",
                  spec->bpe.ignore_merges ? "\"ignore_merges\": true, " : "");
    put_bpe_vocabulary(out, spec);
    buffer_printf(out, ", \"merges\": [");
    for (int64_t i = 0; i < spec->merges.count; i++) {
        buffer_printf(out, "%s\n    [", i ? "," : "");
        put_quoted(out, spec, spec->merges.items[i].left);
        buffer_printf(out, ", ");
        put_quoted(out, spec, spec->merges.items[i].right);
        buffer_printf(out, "]");
    }
    buffer_printf(out, "\n  ]}\n");
}

static void put_pipeline(Buffer *out, const TokenizerSpec *spec)
{
    buffer_printf(out, "{\n  \"version\": \"1.0\",\n  \"truncation\": null,\n  \"padding\": null,\n");
    put_added_tokens(out, spec);
    put_post_processor(out, spec);
    if (spec->kind == KIND_UNIGRAM)
        put_unigram(out, spec);
    else
        put_bpe(out, spec);
    buffer_printf(out, "}\n");
}

static void put_merges(Buffer *out, const TokenizerSpec *spec)
{
    buffer_printf(out, "#version: 0.2\n");
    for (int64_t i = 0; i < spec->merges.count; i++)
        buffer_printf(out, "%s %s\n", spec_text(spec, spec->merges.items[i].left).bytes,
                      spec_text(spec, spec->merges.items[i].right).bytes);
}

static void put_lines(Buffer *out, const TokenizerSpec *spec)
{
    for (int32_t id = 0; id < spec->pieces; id++)
        buffer_printf(out, "%s\n", spec_text(spec, id).bytes);
}

/* How many sentinels are the last pieces, in T5's order: transformers appends those to spiece.model's own. */
static int32_t appended_sentinels(const TokenizerSpec *spec)
{
    for (int32_t count = 0;; count++) {
        AUTO_FREE char *name = string_format("<extra_id_%d>", count);
        if (count == spec->pieces || spec_find(spec, name) != spec->pieces - 1 - count)
            return count;
    }
}

static bool is_standard_t5(const TokenizerSpec *spec)
{
    const UnigramRules *rules = &spec->unigram;
    return spec->kind == KIND_UNIGRAM && rules->split_at_spaces && !rules->strip_end && !rules->collapse_spaces &&
           !rules->byte_fallback && spec->roles[ROLE_UNKNOWN] == 2 && spec->roles[ROLE_PAD] >= 0 && spec->first < 0 &&
           spec->last >= 0 && spec->last == spec->roles[ROLE_END] && spec->last == spec_find(spec, "</s>");
}

static void describe_class(Json *config, const TokenizerSpec *spec, const Json *listed)
{
    const char *general = json_as_string(json_get(spec->extra_config, "tokenizer_class"), "PreTrainedTokenizerFast");
    const char *name = spec->kind == KIND_BYTES ? "ByT5Tokenizer" : is_standard_t5(spec) ? "T5Tokenizer" : general;
    json_set(config, "tokenizer_class", json_new_string(name));
    /* T5's classes insist that extra_ids is either 0 or the number of sentinels listed. */
    int64_t sentinels = 0;
    for (int64_t i = 0; i < json_length(listed); i++)
        sentinels += strstr(json_as_string(json_at(listed, i), ""), "<extra_id_") != NULL;
    bool appended = is_standard_t5(spec) && sentinels == appended_sentinels(spec);
    if (spec->kind == KIND_BPE)
        json_set(config, "add_prefix_space", json_new_bool(spec->bpe.prefix_space));
    else
        json_set(config, "extra_ids", json_new_integer(appended ? sentinels : 0));
    if (equal(name, "GPT2Tokenizer"))
        json_set(config, "add_bos_token", json_new_bool(spec->first >= 0));
    Json *inputs = json_set(config, "model_input_names", json_new_array());
    json_push(inputs, json_new_string("input_ids"));
    json_push(inputs, json_new_string("attention_mask"));
}

static void describe_wordpiece(Json *config, const WordPieceRules *rules)
{
    json_set(config, "tokenizer_class", json_new_string(rules->for_tables ? "TapasTokenizer" : "BertTokenizer"));
    json_set(config, "do_lower_case", json_new_bool(rules->lower_case));
    json_set(config, "strip_accents", json_new_bool(rules->strip_accents));
    json_set(config, "tokenize_chinese_chars", json_new_bool(rules->split_chinese_chars));
}

static bool has_role(const TokenizerSpec *spec, int32_t id)
{
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (spec->roles[role] == id)
            return true;
    return false;
}

/* The special tokens that have no role: the sentinels first, in their own order. TapasTokenizer takes the first for
 * its empty token. */
static Json *additional_specials(const TokenizerSpec *spec)
{
    AUTO_FREE Ids order = {0};
    AUTO_FREE bool *listed = NEW_ARRAY(bool, spec->tokens.count);
    if (spec->wordpiece.for_tables)
        ARRAY_PUSH(&order, spec_find(spec, EMPTY_TOKEN));
    spec_find_sentinels(spec, &order);
    for (int32_t id = 0; id < spec->tokens.count; id++)
        ARRAY_PUSH(&order, id);
    Json *list = json_new_array();
    for (int64_t i = 0; i < order.count; i++) {
        int32_t id = order.items[i];
        if (spec->tokens.items[id].special && !has_role(spec, id) && !listed[id])
            json_push(list, token_text(spec, id));
        listed[id] = true;
    }
    return list;
}

/* Leaves out the role of a token that has been dropped, since transformers would add it again. */
static Json *copy_extra_config(Json *config, const Json *extra, const TokenizerSpec *spec)
{
    for (JsonMember m = json_first(extra); m.key; m = json_next(m)) {
        if (equal(m.key, NAMED_SPECIALS)) {
            if (!json_length(copy_extra_config(json_set(config, m.key, json_new_object()), m.value, spec)))
                json_remove(config, m.key); /* even an empty one hides additional_special_tokens from version 5 */
        } else if (!named_token(m).length || spec_find(spec, named_token(m).bytes) >= 0) {
            json_set(config, m.key, json_clone(m.value));
        }
    }
    return config;
}

static void put_config(Buffer *out, const TokenizerSpec *spec)
{
    AUTO(Json) *config = json_new_object();
    Json *listed = additional_specials(spec);
    if (spec->kind == KIND_WORDPIECE)
        describe_wordpiece(config, &spec->wordpiece);
    else
        describe_class(config, spec, listed);
    copy_extra_config(config, spec->extra_config, spec);
    if (json_kind(json_get(config, CHAT_TEMPLATE)) == JSON_STRING) /* it has a file of its own */
        json_remove(config, CHAT_TEMPLATE);
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (spec->roles[role] >= 0)
            json_set(config, role_keys[role], token_text(spec, spec->roles[role]));
    json_set(config, "additional_special_tokens", listed);
    Json *decoder = json_set(config, "added_tokens_decoder", json_new_object());
    for (int32_t id = 0; id < spec->tokens.count; id++) {
        if (!spec->tokens.items[id].added)
            continue;
        AUTO_FREE char *key = string_format("%d", id);
        json_set(decoder, key, added_token(spec, id, false));
    }
    AUTO_FREE char *text = json_indented(config);
    buffer_printf(out, "%s\n", text);
}

static Buffer *new_file(TokenizerFiles *files, const char *name)
{
    assert(files->count < (int)COUNT_OF(files->items));
    files->items[files->count].name = name;
    return &files->items[files->count++].contents;
}

void spec_write_files(const TokenizerSpec *spec, TokenizerFiles *files)
{
    put_config(new_file(files, "tokenizer_config.json"), spec);
    const Json *template = json_get(spec->extra_config, CHAT_TEMPLATE);
    if (json_kind(template) == JSON_STRING)
        buffer_append(new_file(files, CHAT_TEMPLATE_FILE), json_as_string(template, ""), json_length(template));
    if (spec->kind == KIND_WORDPIECE)
        put_lines(new_file(files, "vocab.txt"), spec);
    else if (spec->kind != KIND_BYTES)
        put_pipeline(new_file(files, "tokenizer.json"), spec);
    if (spec->kind == KIND_BPE && bpe_is_gpt2(&spec->bpe)) {
        put_bpe_vocabulary(new_file(files, "vocab.json"), spec);
        put_merges(new_file(files, "merges.txt"), spec);
    } else if (spec->spiece.count) {
        buffer_append(new_file(files, "spiece.model"), spec->spiece.items, spec->spiece.count);
    } else if (spec->kind == KIND_UNIGRAM) {
        spiece_write(spec, spec->pieces - appended_sentinels(spec), new_file(files, "spiece.model"));
    }
}
