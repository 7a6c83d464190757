#include "cli/help.h"

#include <string.h>

#include "base/settings_table.h"

static void print_lines(FILE *out, const char *prefix, const char *text)
{
    while (*text) {
        int length = (int)strcspn(text, "\n");
        fprintf(out, "%s%.*s\n", prefix, length, text);
        text += length + (text[length] == '\n');
    }
}

void print_overview(FILE *out, const Subcommand *const *subcommands, int count)
{
    fputs("pawl: a transformer trainer that never loses a step\n\nUsage: pawl COMMAND [--json] ...\n\n", out);
    for (int i = 0; i < count; i++)
        fprintf(out, "  %-9s %s\n", subcommands[i]->name, subcommands[i]->summary);
    fputs("\nExamples:\n", out);
    for (int i = 0; i < count; i++)
        fprintf(out, "  %.*s\n", (int)strcspn(subcommands[i]->examples, "\n"), subcommands[i]->examples);
    fputs("\n`pawl COMMAND --help` lists a command's settings. Results go to standard output (--json: one object a\n"
          "line), and messages to standard error. Exit status: 0 done or stopped as asked; 1 failure; 2 bad usage or\n"
          "input; 128 + n after saving on signal n.\n",
          out);
}

static void print_setting(FILE *out, const Setting *setting)
{
    AUTO_FREE char *head = string_format("%s=%s", setting->key, setting->fallback ? setting->fallback : "");
    fprintf(out, "  %-32s %s", head, setting->help);
    if (setting->choices)
        fprintf(out, " (%s)", setting->choices);
    if (setting->ft_fallback)
        fprintf(out, " [ft: %s]", setting->ft_fallback);
    if (setting->lm_fallback)
        fprintf(out, " [lm: %s]", setting->lm_fallback);
    if (setting->tables_fallback)
        fprintf(out, " [tables: %s]", setting->tables_fallback);
    if (setting->tasks)
        fprintf(out, " [%s only]", setting->tasks);
    fputc('\n', out);
}

void print_help(FILE *out, const Subcommand *subcommand)
{
    fprintf(out, "pawl %s: %s\n\nUsage:\n", subcommand->name, subcommand->summary);
    print_lines(out, "  pawl ", subcommand->usage);
    fputs("\nExamples:\n", out);
    print_lines(out, "  ", subcommand->examples);
    fputs("\nSettings, with their defaults:\n", out);
    for (int i = 0; i < settings_count; i++)
        if (setting_applies(&settings_table[i], subcommand->keys))
            print_setting(out, &settings_table[i]);
}
