#include "eval/scorer.h"

#include "base/machine.h"
#include "base/words.h"
#include "config/table.h"
#include "data/pairs/label_set.h"
#include "eval/metrics/labels.h"
#include "generate/prompt.h"
#include "store/model/placement.h"

enum { ROWS_TO_PROBE = 64 };

bool check_no_generation_keys(const Settings *settings, const char *reason, Error *err)
{
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        if (starts_with(setting->key, "generate.") && settings_origin(settings, setting->key) == ORIGIN_TYPED)
            return refuse(err, "%s has no effect, because %s", setting->key, reason);
    return true;
}

static bool fit_generation(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err)
{
    int64_t longest = stream_limits(scorer->held_out).source, room = placement_room(backend);
    int64_t needed =
        generator_least_bytes(backend, scorer->split.sharding, scorer->stored->model, scorer->decoding, longest);
    if (needed > *arena_bytes && held + needed > room)
        return refuse(err,
                      "generating for eval.metrics does not fit in memory: it needs %s, and %s is free; lower "
                      "generate.max_new_tokens or generate.num_beams, or give eval.metrics=none",
                      human_bytes(held + needed).text, human_bytes(room).text);
    *arena_bytes = max64(*arena_bytes, needed);
    return true;
}

/* Of a conversation's target, the first reply. */
static Ids example_ids(const Ids *ids, const Ids *offsets, int64_t e)
{
    Ids kept = {0};
    for (int32_t i = offsets->items[e]; i < offsets->items[e + 1] && ids->items[i] >= IGNORED_LABEL; i++)
        if (ids->items[i] != IGNORED_LABEL)
            ARRAY_PUSH(&kept, ids->items[i]);
    return kept;
}

static bool is_sentinel(const Vocabulary *vocabulary, int32_t id)
{
    for (int32_t i = 0; i < vocabulary->sentinel_count; i++)
        if (vocabulary->sentinels[i] == id)
            return true;
    return false;
}

/* A space stands for the sentinels: any model soon gets them right, and spelt out they would count as words. */
static char *text_of_spans(const Tokenizer *tokenizer, const Ids *ids)
{
    Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t start = 0, end; start < ids->count; start = end + 1) {
        for (end = start; end < ids->count && !is_sentinel(tokenizer_vocabulary(tokenizer), ids->items[end]);)
            end++;
        AUTO_FREE char *span = tokenizer_decode(tokenizer, ids->items + start, end - start, DECODE_PLAIN);
        buffer_printf(&text, text.count > 0 && *span ? " %s" : "%s", span);
    }
    return text.items;
}

/* An example that came without an answer is scored against its own target. */
static Prediction prediction_of(const Scorer *scorer, const Batch *batch, int64_t e, const Generation *generation)
{
    const Tokenizer *tokenizer = scorer->stored->tokenizer;
    const Ids *made = &generation->answers.items[e];
    Json *probabilities =
        generation_label(generation, e) ? ranking_probabilities(&generation->rankings.items[e]) : NULL;
    AUTO_FREE Ids target = example_ids(&batch->target, &batch->target_offsets, e);
    if (batch->answers.count == batch->examples) {
        const Answer *answer = &batch->answers.items[e];
        bool drops_sentinels =
            answer->benchmark && equal(answer->benchmark, "natural-instructions"); /* as nanoT5 does */
        return (Prediction){answer_copy(answer),
                            drops_sentinels ? tokenizer_decode(tokenizer, made->items, made->count, DECODE_PLAIN)
                                            : prompt_answer(scorer->stored, &scorer->decoding, batch, generation, e),
                            tokenizer_decode(tokenizer, target.items, target.count, DECODE_PLAIN), probabilities};
    }
    AUTO_FREE Ids source = example_ids(&batch->source, &batch->source_offsets, e);
    Answer answer = {.prompt = tokenizer_decode(tokenizer, source.items, source.count, DECODE_SENTINELS)};
    ARRAY_PUSH(&answer.references, text_of_spans(tokenizer, &target));
    return (Prediction){answer, text_of_spans(tokenizer, made), text_of_spans(tokenizer, &target), probabilities};
}

static void append_prediction(Buffer *lines, const Prediction *prediction)
{
    const Answer *answer = &prediction->answer;
    AUTO(Json) *record = json_new_object();
    if (answer->task)
        json_set(record, "task", json_new_string(answer->task));
    json_set(record, "prediction", json_new_string(prediction->text));
    if (prediction->probabilities)
        json_set(record, "probabilities", json_share(prediction->probabilities));
    Json *references = json_set(record, "references", json_new_array());
    for (int64_t i = 0; i < answer->references.count; i++)
        json_push(references, json_new_string(answer->references.items[i]));
    json_set(record, "source", json_new_string(answer->prompt));
    AUTO_FREE char *line = json_line(record);
    buffer_printf(lines, "%s\n", line);
}

/* As when the model was trained on words for classes that this file gives by number. */
static void warn_of_other_labels(const Predictions *predictions, Reporter *reporter)
{
    int64_t strangers = 0;
    const char *example = NULL;
    for (int64_t i = 0; i < predictions->count; i++) {
        const Prediction *prediction = &predictions->items[i];
        const char *reference = prediction->answer.references.items[0];
        if (prediction->probabilities && !label_meant(prediction, reference)) {
            strangers++;
            example = reference;
        }
    }
    if (strangers > 0)
        report_warning(reporter,
                       "%" PRId64 " of %" PRId64 " targets, such as \"%.60s\", are not among the model's labels, so it "
                       "cannot get them right",
                       strangers, predictions->count, example);
}

static bool generate_and_score(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena,
                               Interrupt *interrupt, Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds();
    Progress progress = {"generating", .total = result->examples};
    report_progress(reporter, progress);
    AUTO(Generator) *generator =
        generator_new((GeneratorSetup){scorer->stored->model, weights, scorer->decoding, .shared_arena = arena,
                                       .reporter = reporter, .split = scorer->split, .progress = progress});
    AUTO_PREDICTIONS predictions = {0};
    AUTO_BATCH batch = {0};
    stream_rewind(scorer->held_out);
    while (predictions.count < scorer->most_examples) {
        int64_t wanted = min64(USUAL_RUN_PROMPTS, scorer->most_examples - predictions.count);
        if (!stream_next(scorer->held_out, wanted, &batch, err))
            return false;
        if (batch.examples == 0)
            break;
        AUTO_GENERATION generation = {0};
        if (!generator_run(generator, &batch, predictions.count, interrupt, &generation, err))
            return false;
        result->interrupted = generation.interrupted;
        if (result->interrupted)
            return true;
        for (int64_t e = 0; e < batch.examples; e++)
            ARRAY_PUSH(&predictions, prediction_of(scorer, &batch, e, &generation));
    }
    for (int64_t i = 0; i < predictions.count; i++)
        append_prediction(&result->predictions, &predictions.items[i]);
    warn_of_other_labels(&predictions, reporter);
    result->scores = metrics_score(&predictions, scorer->metrics, reporter);
    result->metric = metrics_main(result->scores, scorer->metrics);
    result->examples = predictions.count;
    result->seconds += machine_seconds() - started;
    return true;
}

/* Choices are ranked whatever the model was trained on. The first rows tell. */
static bool has_choices(Stream *held_out)
{
    AUTO_BATCH first = {0};
    AUTO_LABEL_TALLY tally = {0};
    stream_rewind(held_out);
    if (!stream_next(held_out, ROWS_TO_PROBE, &first, &(Error){0}))
        return false;
    for (int64_t e = 0; e < first.answers.count; e++)
        label_tally_add(&tally, &first.answers.items[e]);
    AUTO(Json) *labels = label_tally_decide(&tally);
    return label_set_of(labels).are_choices;
}

bool scorer_use_generation(Scorer *scorer, const Settings *settings, bool by_default, int64_t least_tokens, Error *err)
{
    static const ScorerType generation = {.fit_arena = fit_generation, generate_and_score};
    if (scorer->metrics.named && !scorer->stored->tokenizer)
        return refuse(err, "eval.metrics scores text, and the model has no tokenizer; name one with model.tokenizer=");
    if (!scorer->metrics.named && !by_default)
        return check_no_generation_keys(settings, "no text is scored; name metrics, as in eval.metrics=rougeL", err);
    scorer->type = &generation;
    if (!decoding_resolve(settings, scorer->stored, &scorer->decoding, err))
        return false;
    Decoding *decoding = &scorer->decoding;
    decoding->chats &= reads_pairs(settings);
    bool has_own_pairs = reads_pairs(settings) && !settings->data.data_dir && !settings->data.task_dir;
    if (!has_own_pairs)
        decoding->labels = (LabelSet){0};
    else if (labels_are_automatic(settings) && scorer->stored->tokenizer && has_choices(scorer->held_out))
        decoding->labels = (LabelSet){.are_choices = true};
    /* In training, a model that has yet to learn to stop would take too long, and pawl eval of a run's own data repeats
     * that evaluation. On other data it scores what pawl generate gives. */
    bool names_data = settings_given(settings, "data.valid") || settings_given(settings, "data.train");
    bool is_as_used = settings->command == COMMAND_EVAL && names_data && has_own_pairs &&
                      settings_origin(settings, "data.max_target_len") != ORIGIN_TYPED;
    if (settings->generate.max_new_tokens > 0 || is_as_used)
        return true;
    int64_t limit = max64(least_tokens, stream_limits(scorer->held_out).target);
    /* On Natural Instructions, nanoT5 overrides the model's limit. */
    bool keeps_own = decoding->is_limited && !settings->data.data_dir;
    decoding->max_new_tokens = keeps_own ? min64(limit, decoding->max_new_tokens) : limit;
    decoding->max_length = keeps_own ? decoding->max_length : 0;
    return true;
}

bool scorer_fit_arena(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err)
{
    return !scorer_is_on(scorer) || scorer->type->fit_arena(scorer, backend, held, arena_bytes, err);
}

bool scorer_run(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena, Interrupt *interrupt,
                Reporter *reporter, Evaluation *result, Error *err)
{
    return scorer->type->run(scorer, weights, arena, interrupt, reporter, result, err);
}
