/* The trainer's hooks for a command line: log lines are results. */
#pragma once

#include "cli/cli.h"
#include "train/train.h"

typedef struct {
    TrainHooks hooks;
    const Invocation *call;
} LoggingHooks;

static inline void print_log_line(const TrainHooks *self, const Json *record, const char *line)
{
    cli_result(((const LoggingHooks *)self)->call, record, line);
}

static inline LoggingHooks logging_hooks(const Invocation *call)
{
    return (LoggingHooks){{.reporter = call->reporter, .mesh = call->mesh, .log = print_log_line}, call};
}
