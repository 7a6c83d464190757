#include "store/checkpoint/score.h"

#include <math.h>

#include "base/words.h"

static bool is_better(const Score *score, double other)
{
    return equal(score->metric, "loss") ? score->value < other : score->value > other;
}

bool score_replaces(const Score *later, const Score *best)
{
    if (!score_exists(later))
        return false;
    if (later->on_test_split || !equal(later->metric, best->metric) || later->examples != best->examples)
        return true;
    return later->value == best->value ? later->loss < best->loss : is_better(later, best->value);
}

bool score_beats_baseline(const Score *score)
{
    return isnan(score->baseline) || is_better(score, score->baseline);
}

char *score_describe(const Score *score)
{
    int decimals = equal(score->metric, "loss") ? 3 : 1;
    Buffer text = {0};
    buffer_printf(&text, "%s %.*f on %" PRId64 " %s example%s", score->metric, decimals, score->value, score->examples,
                  score->on_test_split ? "test" : "validation", score->examples == 1 ? "" : "s");
    if (!isnan(score->baseline))
        buffer_printf(&text, ", against %.*f before training", decimals, score->baseline);
    return text.items;
}

Json *score_to_json(const Score *score)
{
    if (!score_exists(score))
        return NULL;
    Json *json = json_new_object();
    json_set(json, "metric", json_new_string(score->metric));
    json_set(json, "value", json_new_real(score->value));
    json_set(json, "baseline", json_new_real(score->baseline));
    json_set(json, "loss", json_new_real(score->loss));
    json_set(json, "examples", json_new_integer(score->examples));
    json_set(json, "on_test_split", json_new_bool(score->on_test_split));
    return json;
}

Score score_from_json(const Json *json)
{
    Score score = {
        .value = json_as_real(json_get(json, "value"), NAN),
        .baseline = json_as_real(json_get(json, "baseline"), NAN),
        .loss = json_as_real(json_get(json, "loss"), NAN),
        .examples = json_as_integer(json_get(json, "examples"), 0),
        .on_test_split = json_as_bool(json_get(json, "on_test_split"), false),
    };
    snprintf(score.metric, sizeof score.metric, "%s", json_as_string(json_get(json, "metric"), ""));
    return score;
}
