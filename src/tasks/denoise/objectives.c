/* data.objective, as in "spans", "spans:3,typos", [spans:3, typos] or {spans: 3, typos: 1}. */
#include "tasks/denoise/objectives.h"

#include <math.h>

#include "base/words.h"
#include "tasks/denoise/spans.h"

static const struct {
    const char *name;
    ObjectiveOpener *open;
    const char *keys[2]; /* that it reads, and not every objective does */
    bool masks_spans;
} kinds[] = {
    {"spans", span_corruption, {"data.mlm_probability", "data.mean_noise_span_length"}, .masks_spans = true},
    {"word_spans", word_spans, {"data.mlm_probability", "data.mean_noise_span_length"}, .masks_spans = true},
    {"prefix_lm", .open = prefix_lm},
    {"typos", typos, .keys = {"data.typo_probability"}},
};
enum { KIND_COUNT = COUNT_OF(kinds) };
static_assert((int)KIND_COUNT <= (int)MOST_OBJECTIVES, "a mixture may hold every kind");

static bool read_weight(const char *name, double weight, double *weights, Error *err)
{
    int kind = 0;
    while (kind < KIND_COUNT && !equal(kinds[kind].name, name))
        kind++;
    if (kind == KIND_COUNT) {
        refuse(err, "there is no objective '%s'; choose from", name);
        for (kind = 0; kind < KIND_COUNT; kind++)
            error_append(err, "%s %s", kind ? "," : "", kinds[kind].name);
        return false;
    }
    if (weights[kind] > 0)
        return refuse(err, "%s is named twice", name);
    weights[kind] = weight;
    return (weight > 0 && isfinite(weight)) || refuse(err, "the weight of %s must be a number above 0", name);
}

static bool read_words(const char *text, double *weights, Error *err)
{
    AUTO_FREE char *copy = string_copy(text);
    char *rest = NULL;
    for (char *word = strtok_r(copy, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        char *colon = strchr(word, ':'), *end = "";
        double weight = colon ? strtod(colon + 1, &end) : 1;
        word += strspn(word, " ");
        word[strcspn(word, colon ? ":" : "")] = '\0';
        if (!read_weight(word, *end ? 0 : weight, weights, err))
            return false;
    }
    return true;
}

static bool read_weights(const Json *value, double *weights, Error *err)
{
    switch (json_kind(value)) {
    case JSON_ARRAY:
        for (int64_t i = 0; i < json_length(value); i++)
            if (!read_weights(json_at(value, i), weights, err))
                return false;
        return true;
    case JSON_OBJECT:
        for (JsonMember m = json_first(value); m.key; m = json_next(m))
            if (!read_weight(m.key, json_as_real(m.value, 0), weights, err))
                return false;
        return true;
    case JSON_STRING:
        return read_words(json_as_string(value, ""), weights, err);
    default:
        return refuse(err, "expected names of objectives, as in spans:3,prefix_lm");
    }
}

static bool is_read(const char *key, const double *weights)
{
    for (int kind = 0; kind < KIND_COUNT; kind++)
        for (size_t k = 0; k < COUNT_OF(kinds->keys) && kinds[kind].keys[k]; k++)
            if (weights[kind] > 0 && equal(kinds[kind].keys[k], key))
                return true;
    return false;
}

/* Gives each kind its weight, or 0. */
static bool choose_kinds(const Settings *settings, double *weights, Error *err)
{
    if (!read_weights(settings->data.objective, weights, err))
        return error_in(err, "data.objective");
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t k = 0; k < COUNT_OF(kinds->keys) && kinds[kind].keys[k]; k++) {
            const char *key = kinds[kind].keys[k];
            if (settings_origin(settings, key) == ORIGIN_TYPED && !is_read(key, weights))
                return refuse(err, "%s has no effect on this data.objective; it belongs to %s", key, kinds[kind].name);
        }
    }
    return true;
}

bool add_denoising_objectives(ObjectiveMix *mix, Objective common, Error *err)
{
    double weights[KIND_COUNT] = {0}, total = 0;
    if (!choose_kinds(common.settings, weights, err))
        return false;
    for (int kind = 0; kind < KIND_COUNT; kind++)
        total += weights[kind];
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (weights[kind] > 0 && !objective_mix_add(mix, common, kinds[kind].open, weights[kind] / total, err))
            return false;
    return mix->count > 0 || refuse(err, "data.objective names no objective");
}

bool objective_sentinels(const Settings *settings, int64_t *count, Error *err)
{
    double weights[KIND_COUNT] = {0};
    if (!choose_kinds(settings, weights, err))
        return false;
    *count = 0;
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (weights[kind] > 0 && kinds[kind].masks_spans)
            *count = span_layout(settings, max64(span_row_length(settings), settings->data.input_length)).spans;
    return true;
}
