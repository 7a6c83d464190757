/* --help, made from the subcommands and the table of settings. */
#pragma once

#include <stdio.h>

#include "cli/cli.h"
#include "config/table.h"

void print_overview(FILE *out, const Subcommand *const *subcommands, int count);
void print_help(FILE *out, const Subcommand *subcommand);

/* --version: what this build has in it, and what it finds on this machine. */
bool print_version(FILE *out, Error *err);

/* The parts that cli/manual.h shares. */
const char *next_line(const char *text);
char *setting_head(const Setting *setting); /* "key=default" */
char *setting_meaning(const Setting *setting);
/* Without plan and profile, if train takes it. */
char *commands_taking(const Setting *setting, const Subcommand *const *subcommands, int count);
