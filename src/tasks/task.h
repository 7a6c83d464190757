/* A task is what a model is trained to do: `task=pt`, `ft`, `lm` or `tables`. Each is one folder that defines a Task,
 * and tasks/task.c lists them. Nothing outside that folder asks which task is running.
 *
 * A task only proposes values. train/ decides whether a proposal or the user's own value is used. */
#pragma once

#include "base/random.h"
#include "data/pipeline/stream.h"
#include "data/sources/entries.h"
#include "eval/scorer.h"
#include "store/model/loaded.h"

/* What an example's source and target are to the person who reads it. */
typedef enum {
    EXAMPLE_SOURCE_AND_TARGET,
    EXAMPLE_ONE_TEXT,    /* the source is only its first token */
    EXAMPLE_SOURCE_ONLY, /* the labels are not text */
} ExampleForm;

/* Tuned defaults for fine-tuning. The functions are called in this order, each once the one before it is decided. */
typedef struct {
    const char *defaults; /* JSON, as in {"optim.grad_clip": 1}, or NULL */
    bool keeps_dropout;   /* of the model's config; otherwise there is none */
    bool never_overfits;  /* so the last step is the best, and only it is evaluated */
    int64_t (*batch_size)(const Model *model, int64_t examples);
    int64_t (*epochs)(const Model *model, int64_t steps_per_epoch);
    int64_t (*warmup_steps)(const Model *model, int64_t total_steps);
    double (*learning_rate)(const Settings *settings, const StoredModel *stored); /* 0 leaves the usual one */
} TaskRecipe;

/* Takes each row of a file with the columns to add to it, "prediction" first, or with a `problem` that says why
 * they are null or missing. `row` is NULL if it could not be read. All are lent. */
typedef struct AnswerSink AnswerSink;
struct AnswerSink {
    bool (*put)(AnswerSink *self, const Json *row, const Json *answer, const char *problem, Error *err);
};

/* Only `name`, `data` and `limits` are required. */
typedef struct {
    const char *name; /* as in task=NAME */
    TaskData data;    /* what it reads, and how that becomes examples */

    bool fine_tunes;           /* it starts from stored weights and their tokenizer, and a batch ends with its epoch */
    bool usually_from_scratch; /* so stored weights are kept only if the user says so */
    bool needs_tokenizer;      /* whatever the data is */
    bool reports_perplexity;
    ExampleForm form;
    const char *source_length_key, *target_length_key; /* the settings that shorten an example, for hints */
    const char *suggested_model;                       /* for hints, if it is not the usual T5 or GPT-2 */

    /* Whether this is the task for `model` when the user names none. */
    bool (*is_default_for)(const Model *model);
    /* Before a new run opens its model: the changes to its config that give it the right heads, or NULL for none.
     * `corpus` may be NULL. */
    bool (*choose_heads)(const Settings *settings, const ModelRequest *request, Corpus *corpus, Reporter *reporter,
                         Json **changes, Error *err);
    /* Refuses a model that cannot learn the task. `name` is for messages. */
    bool (*check_model)(const Model *model, const char *name, Error *err);
    /* Adds to `defaults`, as in {"data.input_length": 1024}. */
    void (*model_defaults)(const Model *model, const char *name, Json *defaults);
    /* For a new run, or NULL to keep the defaults of config/table.c. `corpus` may be NULL. */
    const TaskRecipe *(*recipe)(const Settings *settings, const Corpus *corpus);
    /* inspect_data(), for data that is neither text nor pairs. */
    bool (*inspect)(const char *path, const Corpus *corpus, const InputSpec *input_spec, Reporter *reporter, Json *json,
                    Buffer *text, Error *err);

    /* The default of vocab.sentinels, at least `least`. Without this hook the task uses no sentinels. */
    bool (*count_sentinels)(const Settings *settings, int64_t least, int64_t *count, Error *err);
    /* Grows the tokenizer and the embedding, if they have fewer than `count`. */
    bool (*add_sentinels)(StoredModel *stored, const ModelRequest *request, int64_t count, bool is_frozen,
                          Reporter *reporter, Error *err);

    /* The longest example that the settings allow, without reading any data. */
    ExampleLimits (*limits)(const Settings *settings, const Model *model);
    /* Adds one example of that size to a synthetic batch. The default is a random source and a random target. */
    void (*add_synthetic)(const Model *model, ExampleLimits limits, Random *random, Batch *batch);

    /* Sets the type of a scorer that has held-out data, or leaves it off. The default generates and scores text if
     * eval.metrics names metrics. */
    bool (*choose_scorer)(Scorer *scorer, const Settings *settings, Error *err);
    /* pawl predict: answers the rows of a file without targets, in order. */
    bool (*predict)(const LoadedModel *loaded, const Settings *settings, const char *path, AnswerSink *sink,
                    Reporter *reporter, Error *err);
} Task;

extern const Task denoise_task, seq2seq_task, lm_task, tables_task;
/* Indexed by TaskId, and ended by NULL. */
extern const Task *const all_tasks[];

const Task *task_of(const Settings *settings);

/* The task for `model` when the user names none. */
const Task *task_default_for(const Model *model);
/* The task whose `predict` suits it. */
const Task *task_that_predicts(const Model *model);

/* The name of the task that the data calls for, or NULL for plain text. Text beside a label is pairs only to a
 * `pretrained` model: one that starts from scratch is more likely to be pre-trained on it. */
const char *task_detect(const Settings *settings, const DataEntries *entries, bool pretrained, Reporter *reporter);

/* Whether a pretrained model should be fine-tuned, or scored, on the data that the settings name. */
bool task_data_is_pairs(const Settings *settings, Reporter *reporter);

/* The columns of that data's first row. */
Strings task_data_columns(const Settings *settings);

/* If the data is pairs whose columns' names do not settle the two sides, but their values do, sets the keys for them.
 */
void task_choose_columns(Settings *settings, Reporter *reporter);

bool task_check_model(const Settings *settings, const Model *model, const char *name, Error *err);

/* Refuses examples for which a decoder-only model has too few positions. */
bool task_check_positions(const Settings *settings, const Model *model, const char *name, Error *err);

/* The defaults that the model and the task propose, as in {"data.input_length": 1024}. */
Json *task_model_defaults(const Settings *settings, const Model *model, const char *name);

/* Random examples of the full size, for `pawl plan` and `pawl profile`. */
Batch task_synthetic_batch(const Settings *settings, const Model *model, ExampleLimits limits, int64_t examples);
/* For `add_synthetic`. None of the ids ends a document. The caller frees them. */
int32_t *synthetic_ids(const Model *model, int64_t count, Random *random);

/* How the task reads one split for this model. */
StreamOptions stream_options(const Settings *settings, const StoredModel *stored, Split split);

/* From eval.metrics and generate.*. `held_out` may be NULL. */
bool task_open_scorer(Scorer *scorer, const Settings *settings, const StoredModel *stored, Stream *held_out,
                      Error *err);
