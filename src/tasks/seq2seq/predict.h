/* Task.predict for models of text: each row's source is made as in training, and answered as pawl generate would. */
#pragma once

#include "tasks/task.h"

bool seq2seq_predict(const LoadedModel *loaded, const Settings *settings, const char *path, AnswerSink *sink,
                     Reporter *reporter, Error *err);
