/* The work of the subcommands eval, predict, plan, profile, convert, inspect and vocab. They print nothing: cli/ does.
 */
#pragma once

#include "store/model/loaded.h"
#include "train/train.h"

/* Logs the held-out loss and scores of the model `name`, and saves its predictions if there is an `out`. A run, or one
 * of its checkpoints, supplies the data settings that were not given. */
bool evaluate_model(Settings *settings, const char *name, const TrainHooks *hooks, Error *err);

/* What eval_only and predict_only do: the same for the weights that training would have started from. */
bool evaluate_instead(Settings *settings, const TrainHooks *hooks, Error *err);

typedef struct RowSink RowSink;
struct RowSink {
    bool (*put)(RowSink *self, const Json *row, Error *err); /* the row is lent */
};

/* The rows of the file `path`, in order, each with the prediction of the model `name`: as they are answered, as one
 * list, or in the new file `out`, which appears whole or not at all. */
bool predict_rows(Settings *settings, const char *name, const char *path, RowSink *rows, Reporter *reporter,
                  Error *err);
Json *predict_table(Settings *settings, const char *name, const char *path, Reporter *reporter, Error *err);
bool predict_file(Settings *settings, const char *name, const char *path, Reporter *reporter, int64_t *count,
                  Error *err);
/* The list, from a model that is loaded already. */
Json *predict_table_with(const LoadedModel *loaded, Settings *settings, const char *name, const char *path,
                         Reporter *reporter, Error *err);

/* What the run would take on the machine that plan.* describes, or else on this one. "fits" is false, with a "problem",
 * if train() would refuse it for memory. Nothing is allocated or written. */
Json *plan_run(Settings *settings, const TrainHooks *hooks, Error *err);

/* Takes a few steps, and returns where their time goes. It writes only OUT/trace.json. */
Json *profile_run(Settings *settings, const TrainHooks *hooks, Error *err);

typedef struct {
    int64_t parameters;
    bool has_tokenizer;
    bool only_adapters;
    const char *dtype;
} ConvertResult;

/* Writes any checkpoint that pawl reads as a transformers folder, or in the format that the settings ask for. */
bool convert_model(const Settings *settings, const char *source, const char *destination, Reporter *reporter,
                   ConvertResult *result, Error *err);
Json *convert_result_json(const ConvertResult *result, const char *destination);

/* Refuses a dtype that no file holds. */
bool check_written_type(const Settings *settings, Error *err);

/* Says what `path` holds, as members of `json` and as `text`. Returns false if it is not sound; `text` is then empty if
 * nothing could be read at all. It takes no lock and changes no file, so a run may be live. */
bool inspect_path(Settings *settings, const char *path, Reporter *reporter, Json *json, Buffer *text, Error *err);
/* The same, for a path that is known to be data. */
bool inspect_data(Settings *settings, const char *path, Reporter *reporter, Json *json, Buffer *text, Error *err);

typedef struct {
    int32_t tokens, sentinels;
    int32_t tokens_before; /* 0 for a new vocabulary */
} VocabResult;

/* Trains a vocabulary on data.train. */
bool vocab_train(Settings *settings, const char *destination, Reporter *reporter, VocabResult *result, Error *err);
/* These write the model `source` with only the pieces that data.train uses, or with the tokens of vocab.add. */
bool vocab_trim(Settings *settings, const char *source, const char *destination, Reporter *reporter,
                VocabResult *result, Error *err);
bool vocab_add(Settings *settings, const char *source, const char *destination, Reporter *reporter, VocabResult *result,
               Error *err);
