#include "cli/help.h"

#include <string.h>

const char *next_line(const char *text)
{
    text += strcspn(text, "\n");
    return text + (*text == '\n');
}

static void print_lines(FILE *out, const char *prefix, const char *lines)
{
    for (const char *line = lines; *line; line = next_line(line))
        fprintf(out, "%s%.*s\n", prefix, (int)strcspn(line, "\n"), line);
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

char *setting_head(const Setting *setting)
{
    return string_format("%s=%s", setting->key, setting->default_value ? setting->default_value : "");
}

char *setting_meaning(const Setting *setting)
{
    Buffer text = {0};
    buffer_printf(&text, "%s", setting->help);
    if (setting->choices)
        buffer_printf(&text, " (%s)", setting->choices);
    if (setting->ft_default)
        buffer_printf(&text, " [ft: %s]", setting->ft_default);
    if (setting->lm_default)
        buffer_printf(&text, " [lm: %s]", setting->lm_default);
    if (setting->tables_default)
        buffer_printf(&text, " [tables: %s]", setting->tables_default);
    if (setting->tasks)
        buffer_printf(&text, " [%s only]", setting->tasks);
    return text.items;
}

char *commands_taking(const Setting *setting, const Subcommand *const *subcommands, int count)
{
    Buffer names = {0};
    unsigned implied = setting->not_train ? 0 : COMMAND_PLAN | COMMAND_PROFILE;
    for (int i = 0; i < count; i++)
        if (setting_applies(setting, subcommands[i]->keys) && !(subcommands[i]->keys & implied))
            buffer_printf(&names, "%s%s", names.count ? ", " : "", subcommands[i]->name);
    return names.items;
}

static void print_setting(FILE *out, const Setting *setting)
{
    AUTO_FREE char *head = setting_head(setting), *meaning = setting_meaning(setting);
    fprintf(out, "  %-32s %s\n", head, meaning);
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
