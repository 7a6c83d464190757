/* --help, made from the subcommands and the table of settings. */
#pragma once

#include <stdio.h>

#include "cli/cli.h"

void print_overview(FILE *out, const Subcommand *const *subcommands, int count);
void print_help(FILE *out, const Subcommand *subcommand);
