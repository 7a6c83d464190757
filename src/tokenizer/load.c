/* Reads the tokenizer of a transformers folder, in the layouts of its versions 3 to 5.
 *
 * The vocabulary comes from the first of tokenizer.json, spiece.model, vocab.json with merges.txt, and vocab.txt; ByT5
 * has none. The configuration files then add tokens, and say which are special. A lone file is read without them. */
#include "base/files.h"
#include "base/words.h"
#include "tokenizer/models/model.h"
#include "tokenizer/spec.h"
#include "tokenizer/spiece.h"
#include "tokenizer/tokenizer_json.h"

enum { FILE_LIMIT = 128 * MIB };

/* The defaults of one of transformers' tokenizer classes. */
typedef struct {
    const char *class_name, *model_types;
    TokenizerKind kind;
    const char *names[ROLE_COUNT];
} ClassDefaults;

static const ClassDefaults known_classes[] = {
    {"T5Tokenizer", " t5 mt5 umt5 longt5 ", KIND_UNIGRAM, {"<pad>", "</s>"}},
    {"MT5Tokenizer", "", KIND_UNIGRAM, {"<pad>", "</s>"}},
    {"ByT5Tokenizer", "", KIND_BYTES, {0}},
    {"RobertaTokenizer", " roberta ", KIND_BPE, {"<pad>", "</s>", "<unk>", "<s>", "</s>", "<s>", "<mask>"}},
    {"GPT2Tokenizer", " gpt2 gptj ", KIND_BPE, {NULL, "<|endoftext|>", "<|endoftext|>", "<|endoftext|>"}},
    {"BertTokenizer", " bert tapas ", KIND_WORDPIECE, {"[PAD]", NULL, "[UNK]", NULL, "[SEP]", "[CLS]", "[MASK]"}},
};

typedef struct {
    const char *folder;            /* NULL for a lone file */
    Json *config;                  /* tokenizer_config.json, completed from the older files */
    const ClassDefaults *defaults; /* NULL if the class is another, or unnamed */
    TokenizerSpec *spec;
} Loading;

static void loading_free(Loading *loading)
{
    json_free(loading->config);
    RELEASE(spec_free, loading->spec);
}

static const char *class_of(const Json *config)
{
    return json_as_string(json_get(config, "tokenizer_class"), NULL);
}

/* An empty object if there is no such file. */
static Json *read_optional(const char *folder, const char *name, Error *err)
{
    if (!folder || !folder_has(folder, name))
        return json_new_object();
    AUTO_FREE char *path = path_join(folder, name);
    return json_read_object(path, FILE_LIMIT, err);
}

static const ClassDefaults *class_defaults_of(const char *class_name, const char *model_type)
{
    AUTO_FREE char *word = string_format(" %s ", model_type);
    for (size_t i = 0; i < COUNT_OF(known_classes); i++)
        if (class_name ? starts_with(class_name, known_classes[i].class_name)
                       : !!strstr(known_classes[i].model_types, word))
            return &known_classes[i];
    return NULL;
}

static bool read_config(Loading *loading, Error *err)
{
    Json *config = loading->config = read_optional(loading->folder, "tokenizer_config.json", err);
    AUTO(Json) *special = config ? read_optional(loading->folder, "special_tokens_map.json", err) : NULL;
    AUTO(Json) *model = special ? read_optional(loading->folder, "config.json", err) : NULL;
    if (!model)
        return false;
    if (!json_has(config, "added_tokens_decoder"))
        json_update(config, special);
    if (!class_of(config) && class_of(model))
        json_set(config, "tokenizer_class", json_new_string(class_of(model)));
    loading->defaults = class_defaults_of(class_of(config), json_as_string(json_get(model, "model_type"), "none"));
    return true;
}

static bool follows(const Loading *loading, TokenizerKind kind)
{
    return loading->defaults && loading->defaults->kind == kind;
}

static bool read_pipeline_file(Loading *loading, const char *path, Error *err)
{
    AUTO(Json) *pipeline = json_read_object(path, FILE_LIMIT, err);
    TokenizerSpec *spec = loading->spec;
    if (!pipeline)
        return false;
    if (!pipeline_read(pipeline, spec, err))
        return error_in(err, "%s", path);
    /* T5's files approximate SentencePiece's handling of spaces in several ways. transformers 5 replaces them all with
     * this one, the closest. */
    if (follows(loading, KIND_UNIGRAM) && spec->kind == KIND_UNIGRAM && spec->roles[ROLE_UNKNOWN] == 2) {
        UnigramRules *rules = &spec->unigram;
        *rules = (UnigramRules){rules->character_map, .split_at_spaces = true, .byte_fallback = rules->byte_fallback};
    }
    if (!loading->folder || spec->kind != KIND_UNIGRAM || !folder_has(loading->folder, "spiece.model"))
        return true;
    AUTO_FREE char *companion = path_join(loading->folder, "spiece.model");
    return read_file(companion, FILE_LIMIT, &spec->spiece, err);
}

static bool read_spiece_file(Loading *loading, const char *path, Error *err)
{
    TokenizerSpec *spec = loading->spec;
    if (class_of(loading->config) && !follows(loading, KIND_UNIGRAM))
        return refuse(err, "%s: pawl does not implement the class %.80s without a tokenizer.json", path,
                      class_of(loading->config));
    loading->defaults = class_defaults_of("T5Tokenizer", "");
    if (!read_file(path, FILE_LIMIT, &spec->spiece, err))
        return false;
    if (!spiece_read(view_of_buffer(&spec->spiece), spec, err))
        return error_in(err, "%s", path);
    AUTO_FREE Ids inside = {0};
    spec_find_sentinels(spec, &inside);
    int64_t extra = inside.count ? 0 : json_as_integer(json_get(loading->config, "extra_ids"), 100);
    return spec_append_sentinels(spec, extra, err) || error_in(err, "%s", path);
}

static bool read_bpe_files(Loading *loading, Error *err)
{
    AUTO_FREE char *vocabulary_path = path_join(loading->folder, "vocab.json");
    AUTO_FREE char *merges_path = path_join(loading->folder, "merges.txt");
    if (!follows(loading, KIND_BPE))
        return refuse(err,
                      "%s: without a tokenizer.json, the tokenizer_class in tokenizer_config.json must be "
                      "RobertaTokenizer or GPT2Tokenizer, not %.80s",
                      vocabulary_path, class_of(loading->config) ? class_of(loading->config) : "absent");
    AUTO(Json) *vocabulary = json_read_object(vocabulary_path, FILE_LIMIT, err);
    AUTO_FREE Buffer merges = {0};
    if (!vocabulary || !read_file(merges_path, FILE_LIMIT, &merges, err))
        return false;
    loading->spec->kind = KIND_BPE;
    if (!pipeline_read_vocabulary(vocabulary, loading->spec, err))
        return error_in(err, "%s", vocabulary_path);
    return pipeline_read_merges(view_of_buffer(&merges), loading->spec, err) || error_in(err, "%s", merges_path);
}

static bool read_wordpiece_file(Loading *loading, const char *path, Error *err)
{
    const char *class_name = class_of(loading->config);
    if (class_name && !strstr(class_name, "BertTokenizer") && !starts_with(class_name, "TapasTokenizer"))
        return refuse(err, "%s: pawl does not implement the class %.80s without a tokenizer.json", path, class_name);
    if (!json_as_bool(json_get(loading->config, "do_basic_tokenize"), true) ||
        json_length(json_get(loading->config, "never_split")))
        return refuse(err, "%s: pawl does not implement do_basic_tokenize=false or never_split", path);
    AUTO_FREE Buffer text = {0};
    return read_file(path, FILE_LIMIT, &text, err) &&
           (wordpiece_read(view_of_buffer(&text), loading->spec, err) || error_in(err, "%s", path));
}

static bool add_numbered_tokens(Loading *loading, Error *err)
{
    const Json *decoder = json_get(loading->config, "added_tokens_decoder");
    AUTO(Json) *older = read_optional(decoder ? NULL : loading->folder, "added_tokens.json", err);
    if (!older)
        return false;
    AUTO_FREE NumberedTokens tokens = {0};
    for (JsonMember m = json_first(decoder); m.key; m = json_next(m))
        ARRAY_PUSH(&tokens, numbered_token(strtoll(m.key, NULL, 10), m.value));
    for (JsonMember m = json_first(older); m.key; m = json_next(m)) {
        int32_t known = spec_find(loading->spec, m.key);
        if (known < 0 || !loading->spec->tokens.items[known].added)
            ARRAY_PUSH(&tokens, (NumberedToken){json_as_integer(m.value, -1), view_of(m.key), {.normalized = true}});
    }
    return pipeline_add_tokens(&tokens, loading->spec, err) ||
           error_in(err, "%s/%s", loading->folder, decoder ? "tokenizer_config.json" : "added_tokens.json");
}

/* `name` is a token's text, or an object that also has its flags. Returns its id, or -1. */
static int32_t add_special(TokenizerSpec *spec, const Json *name, Error *err)
{
    if (json_kind(name) != JSON_OBJECT)
        return spec_add_special(spec, view_of_json(name), err);
    NumberedToken token = numbered_token(-1, name);
    int32_t id = string_map_find(&spec->texts, token.text);
    if ((id < 0 || !spec->tokens.items[id].added) && spec_add_token(spec, token.text, token.flags, err) < 0)
        return -1;
    return spec_add_special(spec, token.text, err);
}

/* The default token for a role that the configuration does not set, or NULL. */
static const char *usual_name(const Loading *loading, Role role)
{
    static const char *const customary[ROLE_COUNT][2] = {{"<pad>"}, {"</s>", "<|endoftext|>"}, {"<unk>"}};
    const TokenizerSpec *spec = loading->spec;
    int32_t known =
        role == ROLE_END && spec->roles[role] < 0 && spec->kind != KIND_WORDPIECE ? spec->last : spec->roles[role];
    if (known >= 0)
        return spec_text(spec, known).bytes;
    if (follows(loading, spec->kind))
        return loading->defaults->names[role];
    for (int i = 0; i < 2 && customary[role][i]; i++) {
        int32_t id = spec_find(spec, customary[role][i]);
        if (id >= 0 && spec->tokens.items[id].special)
            return customary[role][i];
    }
    return NULL;
}

/* Like transformers, this appends a token that the vocabulary lacks: SentencePiece's defaults have no padding. */
static bool assign_role(Loading *loading, Role role, Error *err)
{
    TokenizerSpec *spec = loading->spec;
    const Json *given = json_get(loading->config, role_keys[role]);
    bool fixed = role == ROLE_UNKNOWN && spec->kind == KIND_UNIGRAM;
    const char *usual = usual_name(loading, role);
    AUTO(Json) *name = given && !fixed ? json_clone(given) : usual ? json_new_string(usual) : NULL;
    return !name || (spec->roles[role] = add_special(spec, name, err)) >= 0 || error_in(err, "%s", role_keys[role]);
}

static bool add_listed_specials(Loading *loading, Error *err)
{
    static const char *const keys[] = {"additional_special_tokens", NAMED_SPECIALS};
    int64_t listed = 0;
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        const Json *list = json_get(loading->config, keys[k]);
        for (int64_t i = 0; json_kind(list) == JSON_ARRAY && i < json_length(list); i++, listed++)
            if (add_special(loading->spec, json_at(list, i), err) < 0)
                return error_in(err, "%s", keys[k]);
    }
    if (loading->spec->kind != KIND_BYTES || listed)
        return true;
    for (int64_t i = 0; i < json_as_integer(json_get(loading->config, "extra_ids"), 125); i++) {
        AUTO_FREE char *name = string_format("<extra_id_%" PRId64 ">", i);
        if (spec_add_special(loading->spec, view_of(name), err) < 0)
            return false;
    }
    return true;
}

static void apply_wordpiece_config(TokenizerSpec *spec, const Json *config)
{
    WordPieceRules *rules = &spec->wordpiece;
    if (json_get(config, "do_lower_case"))
        rules->lower_case = rules->strip_accents = json_as_bool(json_get(config, "do_lower_case"), true);
    rules->strip_accents = json_as_bool(json_get(config, "strip_accents"), rules->strip_accents);
    rules->split_chinese_chars = json_as_bool(json_get(config, "tokenize_chinese_chars"), rules->split_chinese_chars);
    int32_t empty = spec_find(spec, EMPTY_TOKEN);
    rules->for_tables = empty >= 0;
    if (rules->for_tables)
        spec->tokens.items[empty] = SPECIAL_TOKEN;
}

/* A known class decides the special tokens around a text, and overrides tokenizer.json's add_prefix_space. */
static void apply_class_defaults(Loading *loading)
{
    TokenizerSpec *spec = loading->spec;
    /* These were trained with a begin token, which transformers 4 adds even where tokenizer.json does not. */
    const char *name = class_of(loading->config) ? class_of(loading->config) : "";
    if ((strstr(name, "LlamaTokenizer") || starts_with(name, "GemmaTokenizer")) && spec->first < 0 &&
        json_as_bool(json_get(loading->config, "add_bos_token"), false))
        spec->first = spec->roles[ROLE_BEGIN];
    if (!follows(loading, spec->kind))
        return;
    if (spec->kind == KIND_UNIGRAM)
        spec->last = spec->roles[ROLE_END];
    if (spec->kind == KIND_WORDPIECE)
        apply_wordpiece_config(spec, loading->config);
    if (spec->kind == KIND_BPE && bpe_is_gpt2(&spec->bpe)) { /* under that class, transformers 5 drops other stages */
        spec->bpe.prefix_space = json_as_bool(json_get(loading->config, "add_prefix_space"), false);
        json_set(spec->extra_config, "tokenizer_class", json_new_string(loading->defaults->class_name));
    }
    if (loading->defaults->names[ROLE_CLS]) {
        spec->first = spec->roles[ROLE_CLS];
        spec->last = spec->roles[ROLE_SEP];
    } else if (spec->kind == KIND_BPE && !folder_has(loading->folder, "tokenizer.json")) { /* which would decide */
        if (json_as_bool(json_get(loading->config, "add_bos_token"), false))
            spec->first = spec->roles[ROLE_BEGIN];
        if (json_as_bool(json_get(loading->config, "add_eos_token"), false))
            spec->last = spec->roles[ROLE_END];
    }
}

/* Every key is kept, but for those that are written anew from the spec and those that describe the old folder. */
static void keep_extra_config(Loading *loading)
{
    static const char rewritten[] =
        "tokenizer_class added_tokens_decoder additional_special_tokens extra_ids add_prefix_space add_bos_token "
        "add_eos_token do_lower_case strip_accents tokenize_chinese_chars pad_token eos_token unk_token bos_token "
        "sep_token cls_token mask_token name_or_path auto_map backend from_slow is_local local_files_only "
        "fast_tokenizer_files model_specific_special_tokens";
    for (JsonMember m = json_first(loading->config); m.key; m = json_next(m)) {
        bool is_listed = equal(m.key, NAMED_SPECIALS) && json_kind(m.value) != JSON_OBJECT;
        bool is_unlimited = json_as_real(m.value, 0) >= 1e9; /* transformers writes 1e30 */
        if (m.value && !is_listed && !is_unlimited && !ends_with(m.key, "_file") &&
            !word_is_among(m.key, strlen(m.key), rewritten))
            json_set(loading->spec->extra_config, m.key, json_clone(m.value));
    }
}

/* A model may have roles of its own, such as image_token. */
static bool add_named_specials(TokenizerSpec *spec, const Json *names, Error *err)
{
    for (JsonMember m = json_first(names); m.key; m = json_next(m))
        if (named_token(m).length && add_special(spec, m.value, err) < 0)
            return error_in(err, "%.80s", m.key);
    return true;
}

/* Appends {name, template} if there is such a file. */
static bool read_chat_template(const char *folder, const char *file, const char *name, Json *templates, Error *err)
{
    AUTO_FREE char *path = path_join(folder, file);
    AUTO_FREE Buffer text = {0};
    if (!is_file(path))
        return true;
    if (!read_file(path, FILE_LIMIT, &text, err))
        return false;
    if (!characters_valid(view_of_buffer(&text)))
        return refuse(err, "%s is not UTF-8 text", path);
    Json *template = json_push(templates, json_new_object());
    json_set(template, "name", json_new_string(name));
    json_set(template, "template", json_new_text(text.count ? text.items : "", text.count));
    return true;
}

/* Templates in files of their own replace those of tokenizer_config.json, and are kept in its form. */
static bool keep_chat_templates(Loading *loading, Error *err)
{
    if (!loading->folder)
        return true;
    AUTO(Json) *templates = json_new_array();
    if (!read_chat_template(loading->folder, CHAT_TEMPLATE_FILE, "default", templates, err))
        return false;
    int64_t defaults = json_length(templates);
    AUTO_FREE char *others = path_join(loading->folder, "additional_chat_templates");
    AUTO_STRINGS files = {0};
    if (is_folder(others) && !list_folder(others, &files, err))
        return false;
    for (int64_t i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (!ends_with(file, ".jinja"))
            continue;
        AUTO_FREE char *name = string_format("%.*s", (int)(strlen(file) - strlen(".jinja")), file);
        if (!read_chat_template(others, file, name, templates, err))
            return false;
    }
    const Json *kept = json_length(templates) > defaults ? templates : json_get(json_at(templates, 0), "template");
    if (kept)
        json_set(loading->spec->extra_config, CHAT_TEMPLATE, json_clone(kept));
    return true;
}

static bool apply_config(Loading *loading, const char *origin, Error *err)
{
    if (loading->spec->kind == KIND_WORDPIECE)
        loading->defaults = class_defaults_of("BertTokenizer", "");
    if (!add_numbered_tokens(loading, err))
        return false;
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (!assign_role(loading, role, err))
            return error_in(err, "%s", origin);
    TokenizerSpec *spec = loading->spec;
    keep_extra_config(loading);
    if (!add_listed_specials(loading, err) || !add_named_specials(spec, spec->extra_config, err) ||
        !add_named_specials(spec, json_get(spec->extra_config, NAMED_SPECIALS), err))
        return error_in(err, "%s", origin);
    apply_class_defaults(loading);
    return keep_chat_templates(loading, err);
}

static bool read_folder(Loading *loading, Error *err)
{
    const char *folder = loading->folder;
    AUTO_FREE char *pipeline = path_join(folder, "tokenizer.json"), *spiece = path_join(folder, "spiece.model");
    if (follows(loading, KIND_BYTES)) {
        bytes_spec(loading->spec);
        return true;
    }
    if (folder_has(folder, "tokenizer.json"))
        return read_pipeline_file(loading, pipeline, err);
    if (folder_has(folder, "spiece.model"))
        return read_spiece_file(loading, spiece, err);
    if (folder_has(folder, "vocab.json"))
        return read_bpe_files(loading, err);
    AUTO_FREE char *words = path_join(folder, "vocab.txt");
    if (is_file(words))
        return read_wordpiece_file(loading, words, err);
    return refuse(err, "%s holds no tokenizer.json, spiece.model, vocab.txt, or vocab.json with merges.txt", folder);
}

bool tokenizer_in_folder(const char *folder)
{
    static const char *const names[] = {"tokenizer.json", "spiece.model",    "vocab.json",
                                        "vocab.txt",      "tokenizer.model", "sentencepiece.bpe.model"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (folder_has(folder, names[i]))
            return true;
    __attribute__((cleanup(loading_free))) Loading loading = {.folder = folder};
    Error unreadable;
    if (!read_config(&loading, &unreadable))
        return folder_has(folder, "tokenizer_config.json");
    return follows(&loading, KIND_BYTES);
}

Tokenizer *tokenizer_load(const char *path, Error *err)
{
    AUTO_FREE char *name = path_name(path), *parent = path_parent(path);
    bool needs_neighbours = is_file(path) && (equal(name, "vocab.json") || equal(name, "tokenizer_config.json"));
    needs_neighbours |= is_file(path) && equal(name, "vocab.txt");
    const char *folder = is_folder(path) ? path : needs_neighbours ? parent : NULL;
    __attribute__((cleanup(loading_free))) Loading loading = {.folder = folder, .spec = spec_new()};
    if (!read_config(&loading, err))
        return NULL;
    bool read = folder                      ? read_folder(&loading, err)
                : strcasestr(name, ".json") ? read_pipeline_file(&loading, path, err)
                : ends_with(name, ".txt")   ? read_wordpiece_file(&loading, path, err)
                                            : read_spiece_file(&loading, path, err);
    if (!read || !apply_config(&loading, path, err))
        return NULL;
    Tokenizer *tokenizer = tokenizer_build(TAKE(loading.spec), err);
    if (!tokenizer)
        error_prepend(err, "%s", path);
    return tokenizer;
}
