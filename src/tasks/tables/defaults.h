/* What task=tables settles from the checkpoint and the questions, so that the user need not. */
#pragma once

#include "store/model/folder.h"
#include "tasks/tables/dataset.h"

/* The members that give the requested model the heads of model.head; or else, unless it has heads of its own that can
 * learn from the questions, those that the questions call for. `*changes` stays NULL if it needs none. Without a
 * `corpus`, any heads will do. */
bool tables_choose_head(const Settings *settings, const ModelRequest *request, Corpus *corpus, Reporter *reporter,
                        Json **changes, Error *err);

/* Task.inspect. */
bool tables_inspect(const char *path, const Corpus *corpus, const InputSpec *input_spec, Reporter *reporter, Json *json,
                    Buffer *text, Error *err);
