#include "tasks/seq2seq/predict.h"

#include "base/utf8.h"
#include "base/words.h"
#include "data/pairs/pair_reader.h"
#include "generate/prompt.h"
#include "generate/prompt_template.h"
#include "store/model/generation_config.h"

enum { ROWS_AT_ONCE = USUAL_RUN_PROMPTS };

static PairReader *open_sources(const Settings *settings, const StoredModel *stored, const char *path, Error *err)
{
    PairFormat format = pair_format(settings, NULL);
    format.source_is_prompt = !stored->model->family->has_encoder && !uses_chat_template(settings, stored);
    format.lacks_targets = true;
    format.model_targets = json_get(stored->generation, TARGETS_KEY);
    RecordOptions options = {
        .encoding = settings->data.encoding, .documents = DOCUMENTS_LINES, .keeps_blank_rows = true};
    return pair_format_check(&format, err) ? pair_reader_open(path, &options, &format, err) : NULL;
}

/* A row that gives no source comes back without a prediction. One that cannot even be read could not come back. */
static RecordStatus next_row(PairReader *reader, const Settings *settings, PairRecord *pair, Error *err)
{
    RecordStatus status = pair_reader_next(reader, pair, err);
    if (status != RECORD_BAD || pair->row || settings->data.on_error == ON_ERROR_SKIP)
        return status;
    error_append(err, "; data.on_error=skip leaves such rows out");
    return RECORD_BROKEN;
}

/* Reads the whole file once, so that a fault at its end does not waste the work before it. */
static bool count_rows(const Settings *settings, const StoredModel *stored, const char *path, Reporter *reporter,
                       int64_t *rows, Error *err)
{
    AUTO(PairReader) *reader = open_sources(settings, stored, path, err);
    PairRecord pair;
    bool has_source = false;
    for (RecordStatus status; reader && (status = next_row(reader, settings, &pair, err)) != RECORD_END; ++*rows) {
        if (status == RECORD_BROKEN)
            return false;
        if (pair.ids)
            return refuse(err, "%s holds token ids, and only text can be answered", path);
        if (pair.conversation && !uses_chat_template(settings, stored))
            return refuse(err, "%s holds conversations, which need a chat template", path);
        has_source |= pair.conversation != NULL;
        if (pair.text && !has_source) {
            const char *prompt = pair.text->prompt;
            AUTO(Json) *start = json_new_text(prompt, leading_utf8(prompt, (int64_t)strnlen(prompt, 200)));
            AUTO_FREE char *quoted = json_line(start);
            report_note(reporter, "the model reads line %" PRId64 " as %s", pair.line, quoted);
            has_source = true;
        }
    }
    if (reader && pair_reader_note(reader))
        report_note(reporter, "%s: %s", path, pair_reader_note(reader));
    return has_source || (*rows == 0 && reader && refuse(err, "%s has no rows", path));
}

typedef struct {
    const StoredModel *stored;
    const Decoding *decoding;
    const PromptTemplate *prompting;
    InputSpec input_spec;
    Generator *generator;
    AnswerSink *sink;
    Reporter *reporter;

    Json *rows[ROWS_AT_ONCE];     /* that wait; NULL if one could not be read */
    char *problems[ROWS_AT_ONCE]; /* NULL for those in `prompts` */
    int64_t waiting;
    Batch prompts;

    int64_t answered, truncated;
    CutNotes noted;
} Predictor;

static void predictor_free(Predictor *self)
{
    for (int i = 0; i < ROWS_AT_ONCE; i++) {
        json_free(self->rows[i]);
        free(self->problems[i]);
    }
    batch_free(&self->prompts);
    generator_free(self->generator);
}

/* With a stand-in for its target, a source gets the very tokens that it would have in training. */
static bool add_prompt(Predictor *self, const char *prompt, Error *err)
{
    __attribute__((cleanup(pair_free))) Pair pair = {.text.prompt = string_copy(prompt)};
    ARRAY_PUSH(&pair.text.references, string_copy("a"));
    if (!pair_from_text(&pair, &self->input_spec, 0, err) ||
        !prompt_add(self->stored, &pair.source, prompt, &self->prompts, err))
        return false;
    self->truncated += pair.source_cut;
    return true;
}

static Json *answer_of(const Predictor *self, const Generation *generation, int64_t e)
{
    Json *answer = json_new_object();
    AUTO_FREE char *text = prompt_answer(self->stored, self->decoding, &self->prompts, generation, e);
    json_set(answer, "prediction", json_new_string(text));
    if (generation_label(generation, e)) {
        Json *probabilities = ranking_probabilities(&generation->rankings.items[e]);
        json_set(answer, "probability", json_share(json_get(probabilities, text)));
        json_set(answer, "probabilities", probabilities);
    }
    return answer;
}

static Json *empty_answer(const Decoding *decoding)
{
    bool ranks = decoding->labels.list || decoding->labels.are_choices;
    return json_literal(ranks ? "{\"prediction\": null, \"probability\": null, \"probabilities\": null}"
                              : "{\"prediction\": null}");
}

static bool answer_waiting(Predictor *self, Error *err)
{
    AUTO_GENERATION generation = {0};
    if (!generator_run(self->generator, &self->prompts, self->answered, NULL, &generation, err))
        return false;
    generation_note_cut(&generation, self->stored->model, &self->noted, self->reporter);
    for (int64_t i = 0, e = 0; i < self->waiting; i++) {
        AUTO(Json) *row = TAKE(self->rows[i]);
        AUTO_FREE char *problem = TAKE(self->problems[i]);
        AUTO(Json) *answer = problem ? empty_answer(self->decoding) : answer_of(self, &generation, e++);
        if (!self->sink->put(self->sink, row, answer, problem, err))
            return false;
    }
    self->answered += self->prompts.examples;
    self->waiting = 0;
    batch_clear(&self->prompts);
    return true;
}

static bool answer_all(Predictor *self, PairReader *reader, const Settings *settings, const char *path, Error *err)
{
    PairRecord pair;
    for (RecordStatus status; (status = next_row(reader, settings, &pair, err)) != RECORD_END;) {
        if (status == RECORD_BROKEN)
            return false;
        bool is_added = pair.text ? add_prompt(self, pair.text->prompt, err)
                                  : pair.conversation && prompt_from_conversation(self->prompting, pair.conversation,
                                                                                  &self->prompts, err);
        if (!is_added && status == RECORD_OK)
            error_prepend(err, "%s, line %" PRId64, path, pair.line);
        self->problems[self->waiting] = is_added ? NULL : string_copy(err->message);
        self->rows[self->waiting++] = json_share(pair.row);
        if (self->waiting == ROWS_AT_ONCE && !answer_waiting(self, err))
            return false;
    }
    return answer_waiting(self, err);
}

bool seq2seq_predict(const LoadedModel *loaded, const Settings *settings, const char *path, AnswerSink *sink,
                     Reporter *reporter, Error *err)
{
    const StoredModel *stored = loaded->stored;
    const Model *model = stored->model;
    Decoding decoding;
    AUTO_PROMPT_TEMPLATE prompting = {0};
    int64_t total = 0;
    if (!check_tokenizer_fits(stored->tokenizer, model->vocabulary, err) ||
        !prompt_template_open(settings, stored, reporter, &prompting, err) ||
        !decoding_resolve(settings, stored, &decoding, err) ||
        !count_rows(settings, stored, path, reporter, &total, err))
        return false;
    AUTO(PairReader) *reader = open_sources(settings, stored, path, err);
    if (!reader)
        return false;
    if (labels_are_automatic(settings) && pair_reader_has_choices(reader))
        decoding.labels = (LabelSet){.are_choices = true};
    decoding_warn_of_ignored(stored, reporter);

    ExampleLimits limits = seq2seq_task.limits(settings, model);
    if (settings_origin(settings, "data.max_seq_len") == ORIGIN_DEFAULT) /* nobody has asked for truncation */
        limits.source = INT32_MAX;
    __attribute__((cleanup(predictor_free))) Predictor self = {
        stored,
        &decoding,
        &prompting,
        {stored->tokenizer, model->vocabulary, !model->family->has_encoder, .caps = {limits.source, INT32_MAX},
         .chat = prompting.chat},
        generator_new((GeneratorSetup){model, loaded->weights, decoding, .reporter = reporter,
                                       .progress = {"predicting", .total = total}}),
        sink,
        .reporter = reporter,
    };
    report_progress(reporter, (Progress){"predicting", 0, total, NULL});
    if (!answer_all(&self, reader, settings, path, err))
        return false;
    report_progress(reporter, (Progress){"predicting", total, total, NULL});
    if (self.truncated > 0)
        report_warning(reporter, "%" PRId64 " of %" PRId64 " inputs were truncated to %" PRId64 " tokens%s",
                       self.truncated, total, limits.source,
                       limits.source == settings->data.max_seq_len ? " (data.max_seq_len)" : "");
    return true;
}
