#include "generate/ranking.h"

#include <math.h>

#include "data/pairs/choices.h"
#include "models/family.h"

bool labels_encode(const Decoding *decoding, const Model *model, Labels *labels, Error *err)
{
    *labels = (Labels){label_set_texts(decoding->labels), .are_choices = decoding->labels.are_choices};
    if (labels->texts.count > 0 && !check_tokenizer_fits(decoding->tokenizer, model->vocabulary, err))
        return false;
    AUTO(ChatTemplate) *chat = NULL;
    if (labels->texts.count > 0 && decoding->chats &&
        !(chat = chat_template_open(decoding->tokenizer, model->family->has_encoder, err)))
        return false;
    InputSpec input_spec = {decoding->tokenizer, .source_is_prompt = !model->family->has_encoder, .chat = chat};
    for (int64_t i = 0; i < labels->texts.count; i++) {
        ARRAY_PUSH(&labels->ids, (Ids){0});
        Ids *ids = &labels->ids.items[i];
        if (!pair_encode_target(labels->texts.items[i], &input_spec, ids, err))
            return false;
        /* No letter begins another, and a model that was not trained on choices would not stop after one. */
        ids->count -= labels->are_choices && tokenizer_vocabulary(decoding->tokenizer)->end >= 0;
        if (ids->count == 0 || (model->max_positions && ids->count > model->max_positions))
            return refuse(err, "the model cannot write the label \"%.60s\", of %" PRId64 " tokens",
                          labels->texts.items[i], ids->count);
    }
    return true;
}

void labels_free(Labels *labels)
{
    strings_free(&labels->texts);
    for (int64_t i = 0; i < labels->ids.count; i++)
        free(labels->ids.items[i].items);
    free(labels->ids.items);
}

Ranking ranking_new(const Labels *labels, const char *prompt)
{
    int64_t count = labels->are_choices ? choices_in_prompt(prompt ? prompt : "") : labels->ids.count;
    if (count == 0)
        return (Ranking){0};
    Ranking ranking = {labels, count, NEW_ARRAY(double, count), .scored = NEW_ARRAY(int64_t, count)};
    for (int64_t i = 0; i < count; i++)
        ranking.longest = max64(ranking.longest, labels->ids.items[i].count);
    return ranking;
}

void ranking_free(Ranking *ranking)
{
    free(ranking->log_likelihoods);
    free(ranking->scored);
}

bool ranking_advance(Ranking *ranking, Logits logits, Ids *sequence, int64_t prefix_length)
{
    const int32_t *path = sequence->items + prefix_length;
    int64_t depth = sequence->count - prefix_length, deepest = -1;
    for (int64_t i = 0; i < ranking->count; i++) {
        const Ids *label = &ranking->labels->ids.items[i];
        int64_t *scored = &ranking->scored[i];
        if (*scored == depth && depth < label->count && memcmp(label->items, path, depth * sizeof *path) == 0)
            ranking->log_likelihoods[i] += (double)logits.values[label->items[(*scored)++]] - logits.lse;
        if (*scored < label->count && (deepest < 0 || *scored > ranking->scored[deepest]))
            deepest = i;
    }
    if (deepest < 0)
        return false;
    sequence->count = prefix_length;
    ids_append(sequence, ranking->labels->ids.items[deepest].items, ranking->scored[deepest]);
    return true;
}

int64_t ranking_best(const Ranking *ranking)
{
    int64_t best = 0;
    for (int64_t i = 1; i < ranking->count; i++)
        if (ranking->log_likelihoods[i] > ranking->log_likelihoods[best])
            best = i;
    return best;
}

/* With as many digits as fp32 logits justify. */
static void set_figure(Json *figures, const Ranking *ranking, int64_t label, double value)
{
    AUTO_FREE char *spelling = string_format("%.7g", value);
    json_set(figures, ranking->labels->texts.items[label], isfinite(value) ? json_new_spelt(value, spelling) : NULL);
}

Json *ranking_probabilities(const Ranking *ranking)
{
    double highest = ranking->log_likelihoods[ranking_best(ranking)], sum = 0;
    for (int64_t i = 0; i < ranking->count; i++)
        sum += exp(ranking->log_likelihoods[i] - highest);
    Json *probabilities = json_new_object();
    for (int64_t i = 0; i < ranking->count; i++)
        set_figure(probabilities, ranking, i, exp(ranking->log_likelihoods[i] - highest) / sum);
    return probabilities;
}

Json *ranking_log_likelihoods(const Ranking *ranking)
{
    Json *sums = json_new_object();
    for (int64_t i = 0; i < ranking->count; i++)
        set_figure(sums, ranking, i, ranking->log_likelihoods[i]);
    return sums;
}
