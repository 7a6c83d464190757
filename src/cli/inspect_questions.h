/* `pawl inspect` on files of questions about tables. */
#pragma once

#include "cli/cli.h"
#include "data/sources/corpus.h"

bool inspect_questions(const Invocation *call, const char *path, const Corpus *corpus, const InputSpec *input_spec,
                       Error *err);
