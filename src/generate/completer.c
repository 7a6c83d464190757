#include "generate/completer.h"

#include "generate/prompt.h"

enum { DEFAULT_BATCH_SIZE = 16 };

struct Completer {
    Listener listener;
    const StoredModel *stored;
    TextSink *sink;
    Reporter *reporter;
    Decoding decoding;
    PromptTemplate template;
    PromptFormat format;
    int64_t batch_size;
    Generator *generator;
    CutNotes noted;

    Batch queue;
    int64_t first;   /* the index of its first prompt */
    int64_t done;    /* its answers that the sink has */
    size_t streamed; /* bytes of the next one */
};

static Json *answer_json(const char *text, const Ids *ids, const char *finish_reason)
{
    Json *answer = json_new_object();
    json_set(answer, "text", json_new_string(text));
    Json *list = json_set(answer, "ids", json_new_array());
    for (int64_t i = 0; i < ids->count; i++)
        json_push(list, json_new_integer(ids->items[i]));
    json_set(answer, "finish_reason", json_new_string(finish_reason));
    return answer;
}

static void stream(Completer *self, const char *text_so_far)
{
    size_t length = strlen(text_so_far);
    if (self->sink->piece && length > self->streamed)
        self->sink->piece(self->sink, self->first + self->done, text_so_far + self->streamed);
    self->streamed = length;
}

static void deliver_next(Completer *self, const Generation *generation)
{
    int64_t e = self->done;
    AUTO_FREE char *text = prompt_answer(self->stored, &self->decoding, &self->queue, generation, e);
    AUTO(Json) *answer = answer_json(text, &generation->answers.items[e],
                                     generation->reasons.items[e] == FINISH_STOP ? "stop" : "length");
    if (generation_label(generation, e)) {
        json_set(answer, "probabilities", ranking_probabilities(&generation->rankings.items[e]));
        json_set(answer, "log_likelihoods", ranking_log_likelihoods(&generation->rankings.items[e]));
    }
    stream(self, text);
    self->sink->answer(self->sink, answer);
    self->done++;
    self->streamed = 0;
}

static void deliver_news(Listener *listener, const Generation *generation)
{
    Completer *self = (Completer *)listener;
    while (self->done < generation->complete)
        deliver_next(self, generation);
    if (!self->sink->piece || self->done == generation->answers.count)
        return;
    const Ids *ids = &generation->answers.items[self->done];
    if (ids->count == 0 || !answer_ends_character(self->stored->tokenizer, ids))
        return;
    const int32_t *prompt = self->queue.source_offsets.items + self->done;
    AUTO_FREE char *text = prompt_answer_text(self->stored, self->decoding.chats ? 0 : prompt[1] - prompt[0], ids);
    stream(self, text);
}

Completer *completer_open(const LoadedModel *loaded, const Settings *settings, TextSink *sink, Reporter *reporter,
                          Error *err)
{
    const StoredModel *stored = loaded->stored;
    AUTO(Completer) *self = NEW(Completer);
    *self = (Completer){{deliver_news}, stored, sink, reporter, .format = settings->generate.input};
    if (!decoding_resolve(settings, stored, &self->decoding, err) ||
        !prompt_template_open(settings, stored, reporter, &self->template, err))
        return NULL;
    decoding_warn_of_ignored(stored, reporter);
    if (settings_origin(settings, "seed") == ORIGIN_TYPED && self->decoding.sampling.temperature == 0)
        report_note(reporter, "seed matters only to sampling, which generate.temperature=1 turns on");
    self->batch_size = settings_given(settings, "optim.batch_size") ? settings->optim.batch_size : DEFAULT_BATCH_SIZE;
    self->generator =
        generator_new((GeneratorSetup){stored->model, loaded->weights, self->decoding, .listener = &self->listener,
                                       .reporter = reporter, .batch_size = self->batch_size});
    return TAKE(self);
}

void completer_close(Completer *self)
{
    RELEASE(generator_free, self->generator);
    prompt_template_free(&self->template);
    batch_free(&self->queue);
    free(self);
}

bool completer_add(Completer *self, const char *text, int64_t length, Error *err)
{
    return (self->format == PROMPTS_LINES ? prompt_from_text : prompt_from_json)(&self->template, text, length,
                                                                                 &self->queue, err);
}

bool completer_has_room(const Completer *self)
{
    return self->queue.examples < self->batch_size * BATCHES_PER_RUN && self->queue.source.count < MOST_PROMPT_TOKENS;
}

bool completer_run(Completer *self, Error *err)
{
    AUTO_GENERATION generation = {0};
    self->done = 0;
    bool ran = generator_run(self->generator, &self->queue, self->first, NULL, &generation, err);
    self->first += self->queue.examples;
    batch_clear(&self->queue);
    generation_note_cut(&generation, self->stored->model, &self->noted, self->reporter);
    return ran;
}

void completer_skip(Completer *self, const Error *why)
{
    AUTO(Json) *answer = answer_json("", &(Ids){0}, "error");
    json_set(answer, "error", json_new_string(why->message));
    self->sink->answer(self->sink, answer);
    self->first++;
}
