/* docs/reference/settings.md */
#include <string.h>

#include "cli/manual.h"

static void print_cell(FILE *out, const char *text)
{
    fputc(' ', out);
    for (; *text; text++)
        fprintf(out, "%s%c", strchr("|<*[\\", *text) ? "\\" : "", *text);
    fputs(" |", out);
}

static const char *on_restart(const Setting *setting)
{
    static const char *const words[] = {
        [ROLE_RECIPE] = "fixed", [ROLE_PLACEMENT] = "may change", [ROLE_INVOCATION] = "not kept"};
    return setting->not_train ? "" : words[setting->role];
}

/* Of the key's part before its dot; 0 if it has none. */
static int group_length(const Setting *setting)
{
    const char *dot = strchr(setting->key, '.');
    return dot ? (int)(dot - setting->key) : 0;
}

static bool opens_group(const Setting *setting)
{
    int length = group_length(setting);
    return setting == settings_table || length != group_length(setting - 1) ||
           strncmp(setting->key, setting[-1].key, length) != 0;
}

void print_settings_reference(FILE *out, const Subcommand *const *subcommands, int count)
{
    fputs(
        "# Settings\n\n"
        "<!-- `make docs` writes this page from src/config/table.c. -->\n\n"
        "Each key is shown with its default. Brackets give other tasks' defaults, and the tasks that use the key. "
        "`plan` and `profile`\ntake all the keys of `train`. The last column says whether the key may change when you "
        "[resume a run](../guides/resuming.md).\n",
        out);
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        int length = group_length(setting);
        if (opens_group(setting))
            fprintf(out, "\n## %.*s%s\n\n| Key | Meaning | Commands | On resume |\n|---|---|---|---|\n", length,
                    setting->key, length ? "" : "General");
        AUTO_FREE char *head = setting_head(setting), *meaning = setting_meaning(setting);
        AUTO_FREE char *takers = commands_taking(setting, subcommands, count);
        fprintf(out, "| `%s` |", head);
        print_cell(out, meaning);
        print_cell(out, takers);
        print_cell(out, on_restart(setting));
        fputc('\n', out);
    }
}
