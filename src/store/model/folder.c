/* A model is put together from three parts, each of which a model.* key may take from elsewhere: weights, a config and
 * a tokenizer. Weights that come with no config have one inferred from their shapes. */
#include "store/model/folder.h"

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/family.h"
#include "store/atomic/manifest.h"
#include "store/checkpoint/tensor_files.h"
#include "store/model/adapter.h"
#include "store/model/generation_config.h"
#include "store/model/notices.h"

enum { MAX_CONFIG = 16 * MIB };

/* One call of stored_model_open(). */
typedef struct {
    const ModelRequest *request;
    Reporter *reporter;
    Error *err;
    ModelFiles named, checkpoint, configured; /* by model.name, model.checkpoint_path and model.config */
    TensorSet *tensors;
    Json *saved;        /* the model.* settings of the foreign run that wrote them */
    const char *origin; /* of the config */
    bool inferred;
    bool lacks_token_ids;     /* the config says nothing of special tokens */
    const Importer *importer; /* of the weights or else the config, if either is another trainer's */
} Opening;

static void opening_free(Opening *o)
{
    model_files_free(&o->named);
    model_files_free(&o->checkpoint);
    model_files_free(&o->configured);
    json_free(o->saved);
    RELEASE(tensors_close, o->tensors);
}

static bool has_config(const ModelFiles *files)
{
    return files->preset || files->config_path;
}

static bool has_separate_weights(const ModelRequest *request)
{
    return request->checkpoint_path && !equal(request->checkpoint_path, request->name);
}

static const ModelFiles *weights_files(const Opening *o)
{
    return has_separate_weights(o->request) ? &o->checkpoint : &o->named;
}

static bool find_all_files(Opening *o)
{
    const ModelRequest *request = o->request;
    Wanted wanted = request->without_weights ? WANT_ARCHITECTURE : request->config ? WANT_WEIGHTS : WANT_MODEL;
    bool apart = has_separate_weights(request);
    o->named.folder = request->is_verified && !request->adapters ? string_copy(request->name) : NULL;
    if (!model_files_find(request->name, apart ? WANT_ARCHITECTURE : wanted, &o->named, o->reporter, o->err))
        return false;
    if (apart && !model_files_find(request->checkpoint_path, wanted, &o->checkpoint, o->reporter, o->err))
        return error_in(o->err, "model.checkpoint_path");
    if (request->checkpoint_path && !request->without_weights && !weights_files(o)->weights_path)
        return refuse(o->err, "model.checkpoint_path: %s holds no weights", request->checkpoint_path);
    if (request->config) {
        if (!model_files_find(request->config, WANT_CONFIG, &o->configured, o->reporter, o->err))
            return error_in(o->err, "model.config");
        if (!has_config(&o->configured))
            return refuse(o->err, "model.config: %s holds no " MODEL_CONFIG, request->config);
    }
    return true;
}

static bool read_saved_settings(Opening *o, const char *folder)
{
    for (const Importer *const *importer = importers; *importer && !o->saved; importer++)
        if ((*importer)->saved_model_settings &&
            !(*importer)->saved_model_settings(folder, &o->saved, o->reporter, o->err))
            return false;
    return true;
}

static bool open_tensors(Opening *o)
{
    const ModelFiles *files = weights_files(o);
    if (files->importer)
        o->importer = files->importer;
    TensorSet *stored =
        (files->importer ? files->importer->open_weights : tensor_file_open)(files->weights_path, o->err);
    o->tensors = stored ? import_unwrapped(stored) : NULL;
    return stored != NULL;
}

static Json *infer_config(Opening *o)
{
    const ModelFiles *files = weights_files(o);
    if (!files->weights_path) {
        refuse(o->err, "%s is not a model: it holds no " MODEL_CONFIG ", " USUAL_WEIGHTS, o->request->name);
        return NULL;
    }
    if (!open_tensors(o))
        return NULL;
    o->inferred = true;
    o->origin = files->weights_path;
    const Json *known = json_get(o->saved, "overwrite");
    Import found = {json_kind(known) == JSON_OBJECT ? known : NULL, o->tensors, o->origin, o->reporter};
    return (files->importer ? files->importer->infer_config : import_inferred_config)(&found, o->err);
}

static Json *read_config(Opening *o, const ModelFiles *files)
{
    o->origin = files->config_path ? files->config_path : o->request->config ? o->request->config : o->request->name;
    AUTO(Json) *config =
        files->preset ? json_clone(files->preset) : json_read_object(files->config_path, MAX_CONFIG, o->err);
    if ((o->importer = FIND_IMPORTER(is_config, config))) {
        AUTO(Json) *theirs = config;
        config = o->importer->translate_config(theirs, o->origin, o->err);
        o->lacks_token_ids = o->importer->config_lacks_token_ids;
    }
    if (!config)
        return NULL;
    /* A model of another kind is refused for that, before its tensors can be for anything else. */
    AUTO(Json) *complete = model_complete_config(config, o->origin, o->err);
    const Importer *of_weights = weights_files(o)->importer;
    bool tensors_matter = !o->request->without_weights || (of_weights && of_weights->config_needs_weights);
    if (!complete || (tensors_matter && weights_files(o)->weights_path && !open_tensors(o)))
        return NULL;
    json_update(config, json_get(o->saved, "overwrite"));
    Import found = {config, o->tensors, o->origin, o->reporter};
    Json *imported = import_config(&found, o->err);
    for (const Importer *const *importer = importers; *importer && imported; importer++)
        if ((*importer)->complete_config && (*importer)->complete_config(&found, imported))
            model_family_of(imported, o->origin, o->err)->complete(imported);
    if (imported && files->folder && !o->request->config)
        generation_config_read_ids(files->folder, config, imported, o->reporter);
    return imported;
}

static Json *use_base_config(Opening *o)
{
    o->origin = "the config that the adapters were trained with";
    bool wants_tensors = !o->request->without_weights && weights_files(o)->weights_path;
    return !wants_tensors || open_tensors(o) ? json_clone(o->request->base_config) : NULL;
}

/* The complete config that was stored, with the tensors opened if they are needed. */
static Json *find_config(Opening *o)
{
    if (o->request->base_config && !o->request->config)
        return use_base_config(o);
    const ModelFiles *source = has_config(&o->named) ? &o->named : &o->checkpoint;
    if (!has_config(source) && weights_files(o)->weights_path && !read_saved_settings(o, weights_files(o)->folder))
        return NULL;
    if (o->request->config)
        return read_config(o, &o->configured);
    return has_config(source) ? read_config(o, source) : infer_config(o);
}

static const char *nearest_key(const Json *config, const char *key)
{
    const char *nearest = json_first(config).key;
    for (JsonMember member = json_first(config); member.key; member = json_next(member))
        if (edit_distance(key, member.key) < edit_distance(key, nearest))
            nearest = member.key;
    return nearest;
}

/* Gives `config` the run's dropout, and returns the rates that this turns off. */
static Json *swap_dropout(Json *config, const ModelRequest *request)
{
    Json *unused = json_new_object();
    for (const char *const *key = model_family_of(config, request->name, &(Error){0})->dropout_keys; *key; key++) {
        double rate = json_as_real(json_get(request->dropout, *key), 0);
        if (rate == 0)
            json_set(unused, *key, json_clone(json_get(config, *key)));
        json_set(config, *key, json_new_real(rate));
    }
    return unused;
}

static bool check_changes(const Json *config, const ModelRequest *request, Error *err)
{
    for (JsonMember change = json_first(request->overwrite); change.key; change = json_next(change))
        if (!json_has(config, change.key))
            return refuse(err,
                          "model.overwrite.%s: the config has no such key; the nearest is %s, and model.add_config "
                          "adds new ones",
                          change.key, nearest_key(config, change.key));
    for (JsonMember added = json_first(request->add_config); added.key; added = json_next(added))
        if (json_has(config, added.key) && !json_same(json_get(config, added.key), added.value))
            return refuse(err,
                          "model.add_config.%s: the config already has this key; change it with model.overwrite.%s",
                          added.key, added.key);
    return true;
}

/* Converting needs none, so it is no error if the hub cannot be reached. */
static char *fetch_hinted_tokenizer(const Opening *o, const char *name)
{
    Error problem;
    char *path = model_locate(name, false, o->reporter, &problem);
    if (!path)
        report_warning(o->reporter, "going on without the tokenizer: %s", problem.message);
    return path;
}

static bool find_tokenizer(const Opening *o, const Json *config, StoredModel *stored)
{
    const char *const nearby[] = {o->request->adapters, o->named.folder, o->checkpoint.folder, o->configured.folder};
    AUTO_FREE char *path = NULL;
    if (o->request->tokenizer && !(path = model_locate(o->request->tokenizer, false, o->reporter, o->err)))
        return error_in(o->err, "model.tokenizer");
    for (size_t i = 0; i < COUNT_OF(nearby) && !path; i++)
        if (nearby[i] && tokenizer_in_folder(nearby[i]))
            path = string_copy(nearby[i]);
    const char *hint = json_as_string(json_get(o->saved, "name"), NULL);
    const char *usual = o->importer && o->importer->default_tokenizer ? o->importer->default_tokenizer(config) : NULL;
    if (!path && usual)
        path = fetch_hinted_tokenizer(o, hint = usual);
    if (!path && hint)
        stored->tokenizer_hint = string_copy(hint);
    return !path || (stored->tokenizer = tokenizer_load(path, o->err));
}

static void fit_key(Json *config, const ModelRequest *request, const char *key, int64_t value)
{
    if (value >= 0 && json_has(config, key) && !json_has(request->overwrite, key))
        json_set(config, key, json_new_integer(value));
}

static void fit_special_ids(Json *config, const ModelRequest *request, const Tokenizer *tokenizer)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    fit_key(config, request, "pad_token_id", vocabulary->pad);
    fit_key(config, request, "decoder_start_token_id", vocabulary->pad);
    fit_key(config, request, "bos_token_id", vocabulary->begin >= 0 ? vocabulary->begin : vocabulary->end);
    fit_key(config, request, "eos_token_id", vocabulary->end);
}

static void fit_embedding(Json *config, const ModelRequest *request, const Tokenizer *tokenizer)
{
    fit_key(config, request, "vocab_size", round_up(tokenizer_vocabulary(tokenizer)->size, EMBEDDING_MULTIPLE));
}

/* Makes `config` the stored model's. */
static bool build_model(StoredModel *stored, const Json *config, const ModelRequest *request, const char *origin,
                        Error *err)
{
    AUTO_FREE char *changed =
        string_format("%s%s", origin, json_length(request->overwrite) ? " with model.overwrite" : "");
    AUTO(Model) *model = model_new(config, request->head_init, changed, err);
    if (!model)
        return false;
    if (stored->tokenizer && model->family->adapt_tokenizer) {
        AUTO(Tokenizer) *given = stored->tokenizer;
        if (!(stored->tokenizer = model->family->adapt_tokenizer(given, err)))
            return error_in(err, "the tokenizer of %s", request->name);
    }
    const char *surplus = model->family->surplus_token;
    if (stored->tokenizer && surplus && tokenizer_id(stored->tokenizer, surplus) == model->vocabulary) {
        AUTO(Tokenizer) *given = stored->tokenizer;
        if (!(stored->tokenizer = tokenizer_without_last(given, err)))
            return error_in(err, "the tokenizer of %s", request->name);
    }
    int32_t ids = stored->tokenizer ? tokenizer_vocabulary(stored->tokenizer)->size : 0;
    if (ids > model->vocabulary && !request->adapters) /* which may bring a larger embedding */
        return refuse(err, "the tokenizer has %" PRId32 " ids, but vocab_size is only %" PRId64 " in %s", ids,
                      model->vocabulary, changed);
    if (stored->model) {
        model->unused_dropout = TAKE(stored->model->unused_dropout);
        model_free(stored->model);
    }
    stored->model = TAKE(model);
    return true;
}

/* Generation would then never stop where training taught it to. */
static void warn_of_eos_mismatch(const StoredModel *stored, Reporter *reporter)
{
    int32_t end = stored->tokenizer ? tokenizer_vocabulary(stored->tokenizer)->end : -1;
    if (end >= 0 && !stored->model->family->input_kind && !model_ends_at(stored->model, end))
        report_warning(reporter,
                       "the tokenizer ends a text with the id %" PRId32
                       ", which is not the config's eos_token_id; is it this model's tokenizer?",
                       end);
}

static bool take_weights(Opening *o, StoredModel *stored)
{
    bool only_config = !o->tensors && o->request->config && equal(o->request->name, o->request->config);
    if (o->request->without_weights || weights_files(o)->preset || only_config)
        return true;
    if (!o->tensors) {
        report_warning(o->reporter, "%s holds no weights that pawl reads (" USUAL_WEIGHTS ")", o->request->name);
        return true;
    }
    const Importer *importer = weights_files(o)->importer;
    Import found = {stored->model->config, o->tensors, weights_files(o)->weights_path, o->reporter};
    stored->weights = import_weights(stored->model, &found, o->err);
    if (stored->weights)
        tensor_view_own(stored->weights, TAKE(o->tensors));
    return stored->weights && (!importer || importer->check_weights(&found, o->origin, o->err));
}

/* Adapters that pawl trained do not follow their base's file: what they kept of it is in their own. */
static Json *find_generation_config(const Opening *o, const Model *model)
{
    const ModelRequest *request = o->request;
    if (!model->family->forward)
        return json_new_object();
    if (request->adapters && (request->base_config || folder_has(request->adapters, GENERATION_CONFIG)))
        return generation_config_read(request->adapters, NULL);
    return generation_config_read(o->named.folder ? o->named.folder : o->checkpoint.folder, model->config);
}

/* They belong to the weights. Those in a folder without a config may lie among any project's files. */
static Json *find_notices(const Opening *o, const StoredModel *stored)
{
    const ModelRequest *request = o->request;
    const ModelFiles *files = weights_files(o);
    Json *notices = notices_read(stored->weights && files->config_path ? files->folder : NULL, o->reporter);
    const char *name = has_separate_weights(request) ? request->checkpoint_path : request->name;
    if (stored->weights && model_source(name) == SOURCE_HUB)
        notices_set_base(notices, name);
    if (request->adapters) {
        AUTO(Json) *of_base = notices;
        notices = notices_read(request->adapters, o->reporter);
        notices_add_base(notices, of_base);
    }
    if (request->for_training || (request->adapters && request->merged))
        notices_derive(notices);
    return notices;
}

static StoredModel *open_with_adapters(const char *folder, ModelRequest request, Reporter *reporter, Error *err)
{
    AUTO(AdapterInfo) *info = adapter_read(folder, err);
    if (!info)
        return NULL;
    AUTO_FREE char *name = request.base ? string_copy(request.base) : adapter_locate_base(folder, info, err);
    if (!name)
        return NULL;
    if (request.checkpoint_path && equal(request.checkpoint_path, request.name))
        request.checkpoint_path = NULL;
    request.name = name;
    request.adapters = folder;
    request.base_config = info->base_config;
    AUTO(StoredModel) *base = stored_model_open(&request, reporter, err);
    if (base && request.without_weights)
        return TAKE(base);
    if (base && base->weights) {
        base->adapter = TAKE(info);
        return adapter_attach(base, folder, name, request.merged, err) ? TAKE(base) : NULL;
    }
    if (base)
        refuse(err, "%s has no weights", name);
    error_prepend(err, "the base model of the adapters in %s (lora.base= names another)", folder);
    return NULL;
}

StoredModel *stored_model_open(const ModelRequest *request, Reporter *reporter, Error *err)
{
    __attribute__((cleanup(opening_free))) Opening o = {.request = request, .reporter = reporter, .err = err};
    if (!find_all_files(&o))
        return NULL;
    if (o.named.folder && !request->adapters && is_adapter_folder(o.named.folder)) {
        if (!o.named.weights_path)
            return open_with_adapters(o.named.folder, *request, reporter, err);
        report_warning(reporter, "%s is taken as it is, without the adapters beside it", o.named.weights_path);
    }
    if (request->base && !request->adapters) {
        refuse(err, "lora.base has no effect, since %s is not a folder of adapters", request->name);
        return NULL;
    }
    AUTO(StoredModel) *stored = NEW(StoredModel);
    AUTO(Json) *config = find_config(&o);
    if (!config || !check_changes(config, request, err))
        return NULL;
    AUTO(Json) *unused_dropout = request->for_training ? swap_dropout(config, request) : NULL;
    json_update(config, request->heads);
    json_update(config, request->overwrite);
    json_update(config, request->add_config);
    if (!request->without_tokenizer && !find_tokenizer(&o, config, stored))
        return NULL;
    /* Stored weights were trained with their own config's special ids. */
    bool config_is_generic = o.inferred || (request->config ? o.configured.preset : o.named.preset);
    bool refits_ids =
        stored->tokenizer && (config_is_generic || o.lacks_token_ids || (request->tokenizer && !o.tensors));
    if (refits_ids)
        fit_special_ids(config, request, stored->tokenizer);
    if (stored->tokenizer && config_is_generic && !o.tensors)
        fit_embedding(config, request, stored->tokenizer);
    if (!build_model(stored, config, request, o.origin, err) || !take_weights(&o, stored))
        return NULL;
    warn_of_eos_mismatch(stored, reporter);
    stored->model->unused_dropout = TAKE(unused_dropout);
    stored->generation = find_generation_config(&o, stored->model);
    if (refits_ids)
        generation_config_forget_ids(stored->generation);
    /* A model that is trained must then generate from the token that it was taught to start from. */
    if (request->for_training)
        json_remove(stored->generation, START_KEY);
    generation_config_fit_ids(stored->generation, stored->model, request->overwrite);
    stored->notices = find_notices(&o, stored);
    stored->folder = string_copy_or_null(weights_files(&o)->folder);
    return TAKE(stored);
}

bool stored_model_adopt(StoredModel *stored, const ModelRequest *request, Tokenizer *tokenizer, Error *err)
{
    assert(!stored->weights);
    RELEASE(tokenizer_free, stored->tokenizer);
    stored->tokenizer = tokenizer;
    generation_config_forget_ids(stored->generation);
    AUTO(Json) *config = json_clone(stored->model->config);
    fit_special_ids(config, request, tokenizer);
    fit_embedding(config, request, tokenizer);
    return build_model(stored, config, request, request->name, err);
}

bool is_model_folder(const char *path)
{
    AUTO_STRINGS names = {0};
    list_folder(path, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++)
        if (equal(names.items[i], MANIFEST_NAME) || starts_with(names.items[i], "pytorch_model") ||
            (starts_with(names.items[i], "model") && strstr(names.items[i], ".safetensors")))
            return true;
    AUTO_FREE char *config_path = path_join(path, MODEL_CONFIG);
    AUTO(Json) *config = json_read_object(config_path, MIB, &(Error){0});
    return json_has(config, "model_type") || is_adapter_folder(path);
}

/* nanoT5's files spell "none" as an empty string. */
static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

ModelRequest model_request(const Settings *settings, const char *name)
{
    ModelRequest request = {
        .name = name,
        .config = unless_empty(settings->model.config),
        .tokenizer = unless_empty(settings->model.tokenizer),
        .checkpoint_path = unless_empty(settings->model.checkpoint_path),
        .overwrite = settings->model.overwrite,
        .add_config = settings->model.add_config,
        .head_init = settings->model.head_init,
        .base = settings->lora.base,
    };
    /* A checkpoint tells its own shape better than the default preset does. */
    if (request.checkpoint_path && name == settings->model.name && !settings_given(settings, "model.name"))
        request.name = request.checkpoint_path;
    return request;
}
