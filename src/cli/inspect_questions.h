/* `pawl inspect` on files of questions about tables. */
#pragma once

#include "cli/cli.h"
#include "data/pairs.h"
#include "data/source.h"

bool inspect_questions(const Invocation *call, const char *path, Sources *sources, const Settings *settings,
                       const Intake *intake, Error *err);
