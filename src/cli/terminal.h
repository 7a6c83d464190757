/* Standard error: messages, and on a terminal one line of progress that they never tear. */
#pragma once

#include "base/error.h"
#include "base/report.h"

/* `words` are what the user typed after the subcommand. Hints that change the command start from them. */
Reporter *terminal_reporter(const char *const *words, int count);

/* Prints the message, with each hint as a command that can be pasted into a shell. */
void terminal_print_error(const Error *err);

/* Wipes the progress line, before anything else is printed. */
void terminal_clear(void);
