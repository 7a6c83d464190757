/* The members of tables_task that have files to themselves. */
#pragma once

#include "tasks/tables/dataset.h"
#include "tasks/task.h"

bool tables_choose_scorer(Scorer *scorer, const Settings *settings, Error *err);
bool tables_predict(const LoadedModel *loaded, const Settings *settings, const char *path, AnswerSink *sink,
                    Reporter *reporter, Error *err);
bool tables_inspect(const char *path, const Corpus *corpus, const InputSpec *input_spec, Reporter *reporter, Json *json,
                    Buffer *text, Error *err);
