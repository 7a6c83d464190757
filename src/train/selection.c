#include "train/selection.h"

#include <math.h>

#include "eval/loss.h"

Score selection_score(const Selection *selection, const Json *record, const char *metric, bool on_test_split)
{
    if (!metric || !json_is_number(json_get(record, metric)))
        metric = "loss";
    Score score = {.value = json_as_real(json_get(record, metric), NAN),
                   .baseline = NAN,
                   .loss = json_as_real(json_get(record, "loss"), NAN),
                   .examples = evaluation_examples(record, metric),
                   .on_test_split = on_test_split};
    if (evaluation_examples(selection->baseline, metric) == score.examples)
        score.baseline = json_as_real(json_get(selection->baseline, metric), NAN);
    if (!isnan(score.value))
        snprintf(score.metric, sizeof score.metric, "%s", metric);
    return score;
}

bool selection_add(Selection *selection, const Score *score)
{
    bool is_best = score_replaces(score, &selection->best);
    if (is_best)
        selection->best = *score;
    selection->since_best = is_best ? 0 : selection->since_best + 1;
    return is_best;
}

Json *selection_to_json(const Selection *selection)
{
    Json *json = json_new_object();
    json_set(json, "first_step", json_new_integer(selection->first_step));
    json_set(json, "baseline", json_clone(selection->baseline));
    json_set(json, "best", score_to_json(&selection->best));
    json_set(json, "since_best", json_new_integer(selection->since_best));
    return json;
}

Selection selection_from_json(const Json *json)
{
    return (Selection){json_as_integer(json_get(json, "first_step"), 0), json_clone(json_get(json, "baseline")),
                       score_from_json(json_get(json, "best")), json_as_integer(json_get(json, "since_best"), 0)};
}
