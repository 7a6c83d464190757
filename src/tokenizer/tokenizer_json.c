/* Reads tokenizer.json. Its stages are a normaliser, a pre-tokenizer, a model, a post-processor and a decoder, and any
 * but the model may be a sequence. We take the stages that we implement off the front of each, in the order in which we
 * apply them, and refuse whatever is left. */
#include "tokenizer/tokenizer_json.h"

#include <float.h>
#include <math.h>
#include <nettle/base64.h>

#include "base/words.h"

static const char *string_at(const Json *object, const char *key)
{
    return json_as_string(json_get(object, key), "");
}

static bool flag_at(const Json *object, const char *key, bool otherwise)
{
    return json_as_bool(json_get(object, key), otherwise);
}

typedef struct {
    ARRAY(const Json *) steps;
    int64_t taken;
    const char *name;
} Stage;

static void flatten(Stage *stage, const Json *step, const char *list_key)
{
    const Json *list = equal(string_at(step, "type"), "Sequence") ? json_get(step, list_key) : NULL;
    if (json_kind(list) == JSON_ARRAY)
        for (int64_t i = 0; i < json_length(list); i++)
            flatten(stage, json_at(list, i), list_key);
    else if (step)
        ARRAY_PUSH(&stage->steps, step);
}

static Stage stage_of(const Json *pipeline, const char *name, const char *list_key)
{
    Stage stage = {.name = name};
    flatten(&stage, json_get(pipeline, name), list_key);
    return stage;
}

/* The next step if it has this type, else NULL. */
static const Json *take(Stage *stage, const char *type)
{
    bool found = stage->taken < stage->steps.count && equal(string_at(stage->steps.items[stage->taken], "type"), type);
    return found ? stage->steps.items[stage->taken++] : NULL;
}

static bool unimplemented(const Stage *stage, const Json *step, Error *err)
{
    AUTO_FREE char *text = json_line(step);
    if (strlen(text) > 200)
        return refuse(err, "pawl does not implement the %s \"%.40s\"", stage->name, string_at(step, "type"));
    return refuse(err, "pawl does not implement the %s %s", stage->name, text);
}

static bool nothing_left(const Stage *stage, Error *err)
{
    return stage->taken == stage->steps.count || unimplemented(stage, stage->steps.items[stage->taken], err);
}

static bool decode_base64(const char *text, Buffer *bytes)
{
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t length = strlen(text), size = BASE64_DECODE_LENGTH(length);
    AUTO_FREE uint8_t *decoded = NEW_ARRAY(uint8_t, size + 1);
    if (!base64_decode_update(&decoder, &size, decoded, length, text))
        return false;
    buffer_append(bytes, decoded, (int64_t)size);
    return true;
}

static bool read_unigram_normalizer(const Json *pipeline, UnigramRules *rules, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "normalizer", "normalizers");
    const Json *step = take(&stage, "Precompiled");
    if (step && !decode_base64(string_at(step, "precompiled_charsmap"), &rules->character_map))
        return refuse(err, "its character map is damaged");
    step = take(&stage, "Strip");
    if (step && flag_at(step, "strip_left", true))
        return unimplemented(&stage, step, err);
    rules->strip_end = step && flag_at(step, "strip_right", true);
    step = take(&stage, "Replace");
    const char *content = string_at(step, "content");
    rules->collapse_to_metaspace = equal(content, METASPACE);
    rules->collapse_spaces = equal(string_at(json_get(step, "pattern"), "Regex"), " {2,}") &&
                             (equal(content, " ") || rules->collapse_to_metaspace);
    if (step && !rules->collapse_spaces)
        return unimplemented(&stage, step, err);
    return nothing_left(&stage, err);
}

static PrependScheme prepend_scheme_of(const Json *metaspace)
{
    const char *scheme = string_at(metaspace, "prepend_scheme");
    bool never = equal(scheme, "never") || !flag_at(metaspace, "add_prefix_space", true);
    return never ? PREPEND_NEVER : equal(scheme, "first") ? PREPEND_FIRST : PREPEND_ALWAYS;
}

static bool read_unigram_splitter(const Json *pipeline, UnigramRules *rules, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "pre_tokenizer", "pretokenizers");
    rules->split_at_spaces = take(&stage, "WhitespaceSplit") != NULL;
    const Json *step = take(&stage, "Metaspace");
    if (!nothing_left(&stage, err))
        return false;
    if (!step)
        return refuse(err, "pawl does not implement Unigram without the pre_tokenizer Metaspace");
    rules->prepend_scheme = prepend_scheme_of(step);
    if (!equal(string_at(step, "replacement"), METASPACE) || !flag_at(step, "split", true) ||
        (rules->split_at_spaces && rules->prepend_scheme != PREPEND_ALWAYS))
        return unimplemented(&stage, step, err);
    return true;
}

static bool read_unigram(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    const Json *model = json_get(pipeline, "model"), *pieces = json_get(model, "vocab");
    spec->kind = KIND_UNIGRAM;
    spec->unigram.byte_fallback = flag_at(model, "byte_fallback", false);
    if (!read_unigram_normalizer(pipeline, &spec->unigram, err) ||
        !read_unigram_splitter(pipeline, &spec->unigram, err))
        return false;
    for (int64_t id = 0; id < json_length(pieces); id++) {
        const Json *piece = json_at(pieces, id);
        double score = json_as_real(json_at(piece, 1), NAN);
        if (!(fabs(score) <= FLT_MAX))
            return refuse(err, "piece %" PRId64 " should be a text and a score", id);
        if (!spec_add_piece(spec, view_of_json(json_at(piece, 0)), (Token){.score = score}, err))
            return false;
    }
    int64_t unknown = json_as_integer(json_get(model, "unk_id"), -1);
    if (unknown < 0 || unknown >= spec->pieces)
        return refuse(err, "its unk_id should be the id of one of its %d pieces", spec->pieces);
    spec->roles[ROLE_UNKNOWN] = (int32_t)unknown;
    return true;
}

bool pipeline_read_vocabulary(const Json *vocabulary, TokenizerSpec *spec, Error *err)
{
    if (json_kind(vocabulary) != JSON_OBJECT)
        return refuse(err, "its vocab should be an object of tokens and their ids");
    int64_t count = json_length(vocabulary);
    AUTO_FREE const char **texts = NEW_ARRAY(const char *, count);
    for (JsonMember m = json_first(vocabulary); m.key; m = json_next(m)) {
        int64_t id = json_as_integer(m.value, -1);
        if (id < 0 || id >= count || texts[id])
            return refuse(err, "its tokens should have each of the ids 0 to %" PRId64 " once, but \"%.80s\" does not",
                          count - 1, m.key);
        texts[id] = m.key;
    }
    for (int64_t id = 0; id < count; id++)
        if (!spec_add_piece(spec, view_of(texts[id]), (Token){0}, err))
            return false;
    return true;
}

static bool add_merge(TokenizerSpec *spec, StringView left, StringView right, Error *err)
{
    AUTO_FREE Buffer joined = {0};
    buffer_append(&joined, left.bytes, left.length);
    buffer_append(&joined, right.bytes, right.length);
    Merge merge = {string_map_find(&spec->texts, left), string_map_find(&spec->texts, right),
                   string_map_find(&spec->texts, view_of_buffer(&joined))};
    if (merge.left < 0 || merge.right < 0 || merge.result < 0)
        return refuse(err, "a merge should join two tokens of the vocabulary into a third");
    ARRAY_PUSH(&spec->merges, merge);
    return true;
}

/* "left right" */
static bool add_merge_line(TokenizerSpec *spec, StringView line, Error *err)
{
    const char *space = memchr(line.bytes, ' ', line.length);
    int64_t middle = space ? space - line.bytes : line.length;
    return add_merge(spec, view_part(line, 0, middle), view_part(line, middle + (space != NULL), line.length), err);
}

bool pipeline_read_merges(StringView text, TokenizerSpec *spec, Error *err)
{
    int64_t start = view_has_at(text, 0, "\xef\xbb\xbf") ? 3 : 0;
    for (int64_t number = 1, end; start < text.length; number++, start = end + 1) {
        const char *newline = memchr(text.bytes + start, '\n', text.length - start);
        end = newline ? newline - text.bytes : text.length;
        StringView line = view_part(text, start, end);
        line.length = spaces_before(line, line.length);
        if (line.length && !view_has_at(line, 0, "#version") && !add_merge_line(spec, line, err))
            return error_in(err, "line %" PRId64, number);
    }
    return true;
}

static bool check_bpe_options(const Json *model, Error *err)
{
    const char *option = json_as_real(json_get(model, "dropout"), 0) != 0 ? "dropout"
                         : *string_at(model, "continuing_subword_prefix") ? "continuing_subword_prefix"
                         : *string_at(model, "end_of_word_suffix")        ? "end_of_word_suffix"
                                                                          : NULL;
    return !option || refuse(err, "pawl does not implement BPE with %s", option);
}

static bool replaces(const Json *step, const char *from, const char *to)
{
    return equal(string_at(json_get(step, "pattern"), "String"), from) && equal(string_at(step, "content"), to);
}

static bool read_bpe_normalizer(const Json *pipeline, BpeRules *rules, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "normalizer", "normalizers");
    rules->nfc = take(&stage, "NFC") != NULL;
    const Json *prepend = rules->byte_fallback ? take(&stage, "Prepend") : NULL;
    const Json *replace = rules->byte_fallback ? take(&stage, "Replace") : NULL;
    if (prepend && !equal(string_at(prepend, "prepend"), METASPACE))
        return unimplemented(&stage, prepend, err);
    if (replace && !replaces(replace, " ", METASPACE))
        return unimplemented(&stage, replace, err);
    rules->prepend_metaspace = prepend != NULL;
    rules->spaces_to_metaspaces = replace != NULL;
    return nothing_left(&stage, err);
}

static bool read_split(const Json *step, Split *split)
{
    if (equal(string_at(step, "type"), "Digits")) {
        split->kind = flag_at(step, "individual_digits", false) ? SPLIT_EACH_DIGIT : SPLIT_DIGIT_RUNS;
        return true;
    }
    StringView pattern = view_of_json(json_get(json_get(step, "pattern"), "Regex"));
    if (pattern.length == 0 || pattern.length >= MAX_PATTERN_BYTES || memchr(pattern.bytes, 0, pattern.length))
        return false;
    split->kind = SPLIT_REGEX;
    memcpy(split->pattern, pattern.bytes, pattern.length);
    return equal(string_at(step, "behavior"), "Isolated") && !flag_at(step, "invert", false);
}

static bool read_byte_level_splitter(const Json *pipeline, BpeRules *rules, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "pre_tokenizer", "pretokenizers");
    const Json *step;
    while ((step = take(&stage, "Digits")) || (step = take(&stage, "Split")))
        if (rules->split_count == MAX_SPLITS || !read_split(step, &rules->splits[rules->split_count++]))
            return unimplemented(&stage, step, err);
    step = take(&stage, "ByteLevel");
    rules->prefix_space = flag_at(step, "add_prefix_space", true);
    rules->without_regex = !flag_at(step, "use_regex", true);
    return nothing_left(&stage, err) &&
           (step || refuse(err, "pawl does not implement BPE without the pre_tokenizer ByteLevel or byte_fallback"));
}

static bool read_metaspace_splitter(const Json *pipeline, BpeRules *rules, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "pre_tokenizer", "pretokenizers");
    /* Gemma splits at spaces, of which its normalizer has left none. */
    const Json *step = rules->spaces_to_metaspaces ? take(&stage, "Split") : NULL;
    if (step && (!equal(string_at(json_get(step, "pattern"), "String"), " ") || flag_at(step, "invert", false)))
        return unimplemented(&stage, step, err);
    step = take(&stage, "Metaspace");
    if (step && (!equal(string_at(step, "replacement"), METASPACE) || flag_at(step, "split", true)))
        return unimplemented(&stage, step, err);
    rules->metaspace = step != NULL;
    rules->prepend_scheme = prepend_scheme_of(step);
    return nothing_left(&stage, err);
}

static bool read_bpe(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    const Json *model = json_get(pipeline, "model"), *merges = json_get(model, "merges");
    BpeRules *rules = &spec->bpe;
    spec->kind = KIND_BPE;
    /* After ByteLevel, every character stands for a byte, and none falls back. */
    AUTO_FREE Stage splitter = stage_of(pipeline, "pre_tokenizer", "pretokenizers");
    const Json *last = splitter.steps.count ? splitter.steps.items[splitter.steps.count - 1] : NULL;
    rules->byte_fallback = flag_at(model, "byte_fallback", false) && !equal(string_at(last, "type"), "ByteLevel");
    rules->ignore_merges = flag_at(model, "ignore_merges", false);
    rules->has_unknown = *string_at(model, "unk_token") || flag_at(model, "byte_fallback", false);
    if (!read_bpe_normalizer(pipeline, rules, err) || !check_bpe_options(model, err) ||
        !(rules->byte_fallback ? read_metaspace_splitter : read_byte_level_splitter)(pipeline, rules, err))
        return false;
    if (!pipeline_read_vocabulary(json_get(model, "vocab"), spec, err))
        return false;
    for (int64_t i = 0; i < json_length(merges); i++) {
        const Json *merge = json_at(merges, i);
        bool added = json_kind(merge) == JSON_ARRAY
                         ? add_merge(spec, view_of_json(json_at(merge, 0)), view_of_json(json_at(merge, 1)), err)
                         : add_merge_line(spec, view_of_json(merge), err);
        if (!added)
            return error_in(err, "merge %" PRId64, i + 1);
    }
    return true;
}

static bool read_wordpiece(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    const Json *model = json_get(pipeline, "model");
    AUTO_FREE Stage normalizer = stage_of(pipeline, "normalizer", "normalizers");
    AUTO_FREE Stage splitter = stage_of(pipeline, "pre_tokenizer", "pretokenizers");
    const Json *step = take(&normalizer, "BertNormalizer");
    if (!step || !take(&splitter, "BertPreTokenizer"))
        return refuse(err, "pawl does not implement WordPiece without BertNormalizer and BertPreTokenizer");
    if (!nothing_left(&normalizer, err) || !nothing_left(&splitter, err))
        return false;
    if (!flag_at(step, "clean_text", true))
        return unimplemented(&normalizer, step, err);
    if (!equal(string_at(model, "continuing_subword_prefix"), SUBWORD_PREFIX) ||
        json_as_integer(json_get(model, "max_input_chars_per_word"), MAX_WORD_CHARACTERS) != MAX_WORD_CHARACTERS)
        return refuse(
            err, "pawl implements WordPiece only with the prefix " SUBWORD_PREFIX " and words of up to %d characters",
            MAX_WORD_CHARACTERS);
    bool lower = flag_at(step, "lowercase", true);
    spec->kind = KIND_WORDPIECE;
    spec->wordpiece = (WordPieceRules){.lower_case = lower,
                                       .strip_accents = flag_at(step, "strip_accents", lower),
                                       .split_chinese_chars = flag_at(step, "handle_chinese_chars", true)};
    if (!pipeline_read_vocabulary(json_get(model, "vocab"), spec, err))
        return false;
    spec->roles[ROLE_UNKNOWN] = spec_find(spec, string_at(model, "unk_token"));
    return true;
}

static bool read_model(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    const Json *model = json_get(pipeline, "model");
    /* Old files name no type. */
    const char *evident = json_has(model, "merges")                     ? "BPE"
                          : json_has(model, "unk_id")                   ? "Unigram"
                          : json_has(model, "max_input_chars_per_word") ? "WordPiece"
                                                                        : NULL;
    const char *type = json_as_string(json_get(model, "type"), evident);
    if (!type)
        return refuse(err, "it is not a tokenizer: it names no model");
    if (equal(type, "Unigram"))
        return read_unigram(pipeline, spec, err);
    if (equal(type, "BPE"))
        return read_bpe(pipeline, spec, err);
    if (equal(type, "WordPiece"))
        return read_wordpiece(pipeline, spec, err);
    return refuse(err, "pawl does not implement the model \"%.40s\", only Unigram, BPE and WordPiece", type);
}

NumberedToken numbered_token(int64_t id, const Json *fields)
{
    bool special = flag_at(fields, "special", false);
    Token flags = {
        .special = special,
        .normalized = flag_at(fields, "normalized", !special),
        .single_word = flag_at(fields, "single_word", false),
        .lstrip = flag_at(fields, "lstrip", false),
        .rstrip = flag_at(fields, "rstrip", false),
    };
    return (NumberedToken){id, view_of_json(json_get(fields, "content")), flags};
}

static int by_id(const void *a, const void *b)
{
    int64_t first = ((const NumberedToken *)a)->id, second = ((const NumberedToken *)b)->id;
    return (first > second) - (first < second);
}

bool pipeline_add_tokens(NumberedTokens *tokens, TokenizerSpec *spec, Error *err)
{
    if (tokens->count)
        qsort(tokens->items, tokens->count, sizeof *tokens->items, by_id);
    for (int64_t i = 0; i < tokens->count; i++) {
        const NumberedToken *token = &tokens->items[i];
        int32_t id = spec_add_token(spec, token->text, token->flags, err);
        if (id < 0)
            return false;
        if (id != token->id)
            return refuse(err, "the added token \"%.80s\" has the id %" PRId64 ", but the vocabulary gives it %d",
                          token->text.bytes, token->id, id);
    }
    return true;
}

static bool read_added_tokens(const Json *list, TokenizerSpec *spec, Error *err)
{
    AUTO_FREE NumberedTokens tokens = {0};
    for (int64_t i = 0; i < json_length(list); i++)
        ARRAY_PUSH(&tokens, numbered_token(json_as_integer(json_get(json_at(list, i), "id"), -1), json_at(list, i)));
    return pipeline_add_tokens(&tokens, spec, err);
}

static bool read_id(const TokenizerSpec *spec, const Json *number, int32_t *id)
{
    int64_t value = json_as_integer(number, -1);
    *id = (int32_t)value;
    return value >= 0 && value < spec->tokens.count;
}

/* The text, with at most one token on each side. */
static bool read_template(const Json *step, TokenizerSpec *spec)
{
    const Json *parts = json_get(step, "single");
    int32_t *side = &spec->first;
    for (int64_t i = 0; i < json_length(parts); i++) {
        const Json *part = json_at(parts, i);
        const char *name = string_at(json_get(part, "SpecialToken"), "id");
        const Json *ids = json_get(json_get(json_get(step, "special_tokens"), name), "ids");
        if (json_has(part, "Sequence") && side == &spec->first)
            side = &spec->last;
        else if (*side >= 0 || json_length(ids) != 1 || !read_id(spec, json_at(ids, 0), side))
            return false;
    }
    return side == &spec->last;
}

static bool read_post_processor(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "post_processor", "processors");
    take(&stage, "ByteLevel"); /* it changes only offsets */
    const Json *step = take(&stage, "TemplateProcessing");
    if (step && !read_template(step, spec))
        return unimplemented(&stage, step, err);
    if (!step && (step = take(&stage, spec->kind == KIND_WORDPIECE ? "BertProcessing" : "RobertaProcessing")) &&
        !(read_id(spec, json_at(json_get(step, "cls"), 1), &spec->first) &&
          read_id(spec, json_at(json_get(step, "sep"), 1), &spec->last)))
        return unimplemented(&stage, step, err);
    return nothing_left(&stage, err);
}

static bool read_fallback_decoder(Stage *stage, BpeRules *rules, Error *err)
{
    if (!replaces(take(stage, "Replace"), METASPACE, " ") || !take(stage, "ByteFallback") || !take(stage, "Fuse"))
        return refuse(
            err, "pawl does not implement BPE's byte_fallback without the decoders Replace, ByteFallback and Fuse");
    const Json *strip = take(stage, "Strip");
    rules->strip_first_space = strip != NULL;
    if (strip && (!equal(string_at(strip, "content"), " ") || json_as_integer(json_get(strip, "start"), 0) != 1 ||
                  json_as_integer(json_get(strip, "stop"), 0) != 0))
        return unimplemented(stage, strip, err);
    return nothing_left(stage, err);
}

/* We always decode by undoing the pre-tokenizer, so the file's decoder must do just that. */
static bool read_decoder(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    AUTO_FREE Stage stage = stage_of(pipeline, "decoder", "decoders");
    if (spec->bpe.byte_fallback)
        return read_fallback_decoder(&stage, &spec->bpe, err);
    take(&stage, spec->kind == KIND_BPE ? "ByteLevel" : spec->kind == KIND_WORDPIECE ? "WordPiece" : "Metaspace");
    if (spec->unigram.byte_fallback) {
        take(&stage, "ByteFallback");
        take(&stage, "Fuse");
    }
    return nothing_left(&stage, err);
}

bool pipeline_read(const Json *pipeline, TokenizerSpec *spec, Error *err)
{
    return read_model(pipeline, spec, err) && read_added_tokens(json_get(pipeline, "added_tokens"), spec, err) &&
           read_post_processor(pipeline, spec, err) && read_decoder(pipeline, spec, err);
}
