#include "generate/decoding.h"

#include "base/words.h"
#include "config/table.h"
#include "models/family.h"
#include "store/model/generation_config.h"

enum { DEFAULT_NEW_TOKENS = 1024, DEFAULT_TOP_K = 50, MOST_LENGTH = 1 << 20 };

#define PREFIX "generate."

static const char *const SAMPLING_KEYS[] = {"do_sample", "temperature", "top_k", "top_p", "min_p", NULL};
static const char *const BEAM_KEYS[] = {"num_beams", "length_penalty", "early_stopping", NULL};

/* The setting that has the name of transformers' `key`, or NULL. */
static const Setting *setting_for(const char *key)
{
    AUTO_FREE char *name = string_format(PREFIX "%s", key);
    const Setting *setting = setting_find(name);
    return setting && !setting->not_train ? setting : NULL;
}

static const Json *value_of(const Settings *settings, const char *key)
{
    return setting_slot(settings, setting_for(key))->value;
}

static bool asks_for_sampling(const Settings *settings)
{
    if (value_of(settings, "temperature"))
        return settings->generate.temperature > 0;
    return value_of(settings, "top_k") || value_of(settings, "top_p") || value_of(settings, "min_p");
}

static bool are_stop_strings(const Json *value)
{
    if (json_kind(value) != JSON_ARRAY)
        return *json_as_string(value, "") != '\0';
    for (int64_t i = 0; i < json_length(value); i++)
        if (!*json_as_string(json_at(value, i), ""))
            return false;
    return true;
}

bool decoding_check_settings(const Settings *settings, Error *err)
{
    if (settings->generate.stop_strings && !are_stop_strings(settings->generate.stop_strings))
        return refuse(err, "generate.stop_strings must be text, or a list of texts that are not empty; quote numbers");
    if (!label_set_check(label_set_of(settings->data.labels), err))
        return error_in(err, "data.labels");
    return settings->generate.num_beams <= 1 || !asks_for_sampling(settings) ||
           refuse(err,
                  "generate.num_beams=%" PRId64
                  " searches, and generate.temperature, .top_k, .top_p and .min_p sample; "
                  "choose one or the other",
                  settings->generate.num_beams);
}

void decoding_override(const Settings *settings, Json *generation)
{
    bool samples = asks_for_sampling(settings);
    if (samples || settings->generate.num_beams == 1)
        json_remove_all(generation, BEAM_KEYS);
    if (samples && json_as_real(json_get(generation, "temperature"), 1) == 0)
        json_remove(generation, "temperature");
    if (value_of(settings, "max_new_tokens"))
        json_remove(generation, "max_length");
    if (value_of(settings, "min_new_tokens"))
        json_remove(generation, "min_length");

    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        const Json *value = setting_slot(settings, setting)->value;
        if (value && starts_with(setting->key, PREFIX) && !setting->not_train)
            json_set(generation, setting->key + strlen(PREFIX), json_clone(value));
    }
    if (value_of(settings, "early_stopping") && settings->generate.early_stopping != EARLY_STOPPING_NEVER)
        json_set(generation, "early_stopping", json_new_bool(settings->generate.early_stopping == EARLY_STOPPING_TRUE));
    if (settings->generate.stop_strings && json_length(settings->generate.stop_strings) == 0)
        json_remove(generation, "stop_strings");
    if (samples)
        json_set(generation, "do_sample", json_new_bool(true));
    else if (value_of(settings, "temperature") || settings->generate.num_beams > 1)
        json_remove_all(generation, SAMPLING_KEYS);
}

/* Whether pawl decodes by this member of a generation config. If it is also a setting, it is assigned to `parsed`. */
static bool parse_member(Settings *parsed, const char *key, const Json *value)
{
    if (equal(key, "do_sample"))
        return json_kind(value) == JSON_BOOL;
    if (equal(key, "max_length") || equal(key, "min_length"))
        return json_as_integer(value, -1) >= 0;
    if (equal(key, "stop_strings") && !are_stop_strings(value))
        return false;
    return setting_for(key) && setting_assign(parsed, setting_for(key), value, ORIGIN_STORED, &(Error){0});
}

/* The table of settings checks the values. Members that it cannot take go into `ignored`, unless that is NULL. */
static Settings *parse_generation(const Json *generation, Json *ignored)
{
    Settings *parsed = settings_parse(COMMAND_GENERATE, NULL, 0, NULL, &(Error){0});
    for (JsonMember m = json_first(generation); m.key; m = json_next(m))
        if (m.value && !parse_member(parsed, m.key, m.value) && ignored && generation_config_matters(m.key, m.value))
            json_set(ignored, m.key, json_clone(m.value));
    return parsed;
}

static int64_t length_of(const Json *generation, const char *key)
{
    return min64(max64(json_as_integer(json_get(generation, key), 0), 0), MOST_LENGTH);
}

static void resolve_lengths(const Settings *parsed, const Json *generation, Decoding *decoding)
{
    decoding->min_new_tokens = parsed->generate.min_new_tokens;
    if (!value_of(parsed, "min_new_tokens"))
        decoding->min_length = length_of(generation, "min_length");
    decoding->max_new_tokens = parsed->generate.max_new_tokens;
    if (decoding->max_new_tokens == 0)
        decoding->max_new_tokens = decoding->max_length = length_of(generation, "max_length");
    decoding->is_limited = decoding->max_new_tokens > 0;
    if (!decoding->is_limited)
        decoding->max_new_tokens = DEFAULT_NEW_TOKENS + decoding->min_new_tokens + decoding->min_length;
}

bool uses_chat_template(const Settings *settings, const StoredModel *stored)
{
    return has_chat_template(stored->tokenizer) &&
           !(settings->generate.template && equal(settings->generate.template, "none"));
}

/* A template that cannot be opened is refused where prompts are made. */
static void resolve_end_of_turn(const Settings *settings, const StoredModel *stored, Decoding *decoding)
{
    AUTO(ChatTemplate) *chat =
        uses_chat_template(settings, stored)
            ? chat_template_open(stored->tokenizer, stored->model->family->has_encoder, &(Error){0})
            : NULL;
    decoding->chats = chat != NULL;
    decoding->end_of_turn = chat ? chat_end_of_turn(chat) : -1;
}

bool decoding_resolve(const Settings *settings, const StoredModel *stored, Decoding *decoding, Error *err)
{
    if (!decoding_check_settings(settings, err))
        return false;
    AUTO(Json) *generation = json_clone(stored->generation);
    decoding_override(settings, generation);
    AUTO(Settings) *parsed = parse_generation(generation, NULL);
    const Json *labels =
        labels_are_automatic(settings) ? json_get(stored->generation, LABELS_KEY) : settings->data.labels;
    *decoding = (Decoding){
        .beams = (int)max64(parsed->generate.num_beams, 1),
        .length_penalty = json_as_real(value_of(parsed, "length_penalty"), 1),
        .early_stopping = value_of(parsed, "early_stopping") ? parsed->generate.early_stopping : EARLY_STOPPING_FALSE,
        .sampling = {.top_k = json_as_integer(value_of(parsed, "top_k"), DEFAULT_TOP_K),
                     .top_p = json_as_real(value_of(parsed, "top_p"), 1),
                     .min_p = parsed->generate.min_p,
                     .seed = settings->seed},
        .repetition_penalty = parsed->generate.repetition_penalty == 1 ? 0 : parsed->generate.repetition_penalty,
        .no_repeat_ngram_size = parsed->generate.no_repeat_ngram_size,
        .labels = label_set_of(stored->tokenizer ? labels : NULL),
        .tokenizer = stored->tokenizer,
    };
    if (!label_set_check(decoding->labels, err))
        return error_in(err, GENERATION_CONFIG "'s " LABELS_KEY);
    resolve_lengths(parsed, generation, decoding);
    resolve_end_of_turn(settings, stored, decoding);
    if (decoding->beams == 1 && json_as_bool(json_get(generation, "do_sample"), false))
        decoding->sampling.temperature = json_as_real(value_of(parsed, "temperature"), 1);
    if (parsed->generate.stop_strings)
        decoding->stop_strings = settings->generate.stop_strings ? settings->generate.stop_strings
                                                                 : json_get(stored->generation, "stop_strings");
    for (const char *const *key = BEAM_KEYS + 1; *key && decoding->beams == 1; key++)
        if (setting_slot(settings, setting_for(*key))->origin == ORIGIN_TYPED)
            return refuse(err, PREFIX "%s has no effect unless generate.num_beams is above 1", *key);
    return true;
}

static void note_labels(const Json *labels, Reporter *reporter)
{
    AUTO_FREE char *list = json_line(labels);
    bool are_shown = strlen(list) <= 80;
    if (label_set_of(labels).are_choices)
        report_note(reporter, "a prediction is the likeliest of its row's choices; data.labels=none generates text");
    else
        report_note(reporter,
                    "a prediction is the likeliest of %" PRId64 " labels%s%s; data.labels=none generates text",
                    json_length(labels), are_shown ? ", " : "", are_shown ? list : "");
}

bool decoding_remember_labels(StoredModel *stored, const Corpus *corpus, Reporter *reporter, Error *err)
{
    Json *labels;
    if (!label_set_of_corpus(corpus, &labels, err))
        return false;
    json_remove(stored->generation, LABELS_KEY);
    if (labels)
        note_labels(json_set(stored->generation, LABELS_KEY, labels), reporter);
    return true;
}

void decoding_make_room(StoredModel *stored, int64_t longest, int64_t room)
{
    AUTO(Settings) *parsed = parse_generation(stored->generation, NULL);
    Decoding decoding = {0};
    resolve_lengths(parsed, stored->generation, &decoding);
    if (longest <= decoding.max_new_tokens)
        return;
    json_remove(stored->generation, "max_length");
    json_set(stored->generation, "max_new_tokens", json_new_integer(room));
}

void decoding_warn_of_ignored(const StoredModel *stored, Reporter *reporter)
{
    AUTO(Json) *ignored = json_new_object();
    AUTO(Settings) *parsed = parse_generation(stored->generation, ignored);
    if (parsed->generate.num_beams > 1 && json_as_bool(json_get(stored->generation, "do_sample"), false))
        report_warning(reporter, "the model's generation config has do_sample with num_beams, and beams do not sample");
    for (JsonMember m = json_first(ignored); m.key; m = json_next(m)) {
        AUTO_FREE char *spelt = json_line(m.value);
        report_warning(reporter, "pawl cannot decode with %.80s=%.80s, which the model's generation config asks for",
                       m.key, spelt);
    }
}
