/* pawl(1) */
#include <string.h>

#include "cli/manual.h"
#include "pawl.h"

/* As a line that roff takes for text, and whose dashes and quotes can be pasted into a shell. */
static void print_text(FILE *out, const char *text, size_t length)
{
    static const char special[] = "\\-'`^~";
    static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ha", "\\(ti"};
    fputs("\\&", out);
    for (size_t i = 0; i < length; i++) {
        const char *found = strchr(special, text[i]);
        if (found)
            fputs(escapes[found - special], out);
        else
            fputc(text[i], out);
    }
    fputc('\n', out);
}

static void print_entry(FILE *out, const char *head, const char *body)
{
    fputs(".TP\n.B\n", out);
    print_text(out, head, strlen(head));
    print_text(out, body, strlen(body));
}

/* Each on a line of its own, and indented where it wraps. */
static void print_commands(FILE *out, const char *prefix, const char *lines)
{
    for (const char *line = lines; *line; line = next_line(line)) {
        fprintf(out, ".RS 4\n.ti -4\n%s", prefix);
        print_text(out, line, strcspn(line, "\n"));
        fputs(".RE\n", out);
    }
}

static void print_subcommand(FILE *out, const Subcommand *subcommand)
{
    fprintf(out, ".SS pawl %s\n", subcommand->name);
    print_text(out, subcommand->summary, strlen(subcommand->summary));
    fputs(".PP\n", out);
    print_commands(out, "pawl ", subcommand->usage);
    fputs(".PP\nExamples:\n.PP\n", out);
    print_commands(out, "", subcommand->examples);
}

void print_man_page(FILE *out, const Subcommand *const *subcommands, int count)
{
    fprintf(
        out,
        ".TH PAWL 1 \"\" \"pawl %s\"\n.nh\n.ad l\n"
        ".SH NAME\npawl \\- a transformer trainer that never loses a step\n"
        ".SH SYNOPSIS\n.B pawl\n.I COMMAND\n[\\fB\\-\\-json\\fR] [\\fIOPERAND\\fR...] [\\fIkey\\fR=\\fIvalue\\fR...]\n"
        ".SH DESCRIPTION\npawl pre\\-trains, fine\\-tunes, scores and runs transformers.\n"
        "Stop a run in any way and give the same command again: it ends on the same bytes as an unbroken run.\n"
        "Results go to standard output, and messages to standard error.\n"
        ".SH OPTIONS\n",
        pawl_version());
    print_entry(out, "--json", "print each result as one JSON object a line");
    print_entry(out, "--help", "list the commands, or a command's settings");
    print_entry(out, "--version", "print the version, and what this build and this machine offer");
    print_entry(out, "--print man|bash|settings", "print this page, the completion for bash, or a table of settings");
    fputs(".SH COMMANDS\n", out);
    for (int i = 0; i < count; i++)
        print_subcommand(out, subcommands[i]);

    fputs(".SH SETTINGS\nEach is shown with its default, and last with the commands that take it.\n"
          "plan and profile take all the settings of train.\n",
          out);
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        AUTO_FREE char *head = setting_head(setting), *meaning = setting_meaning(setting);
        AUTO_FREE char *takers = commands_taking(setting, subcommands, count);
        AUTO_FREE char *body = string_format("%s (%s)", meaning, takers);
        print_entry(out, head, body);
    }

    fputs(".SH EXIT STATUS\n", out);
    print_entry(out, "0", "done, already complete, or stopped as asked");
    print_entry(out, "1", "a failure");
    print_entry(out, "2", "bad usage or input");
    print_entry(out, "128 + n", "stopped by signal n, after saving");
    fputs(".SH FILES\nBelow the prefix that pawl is installed in:\n", out);
    print_entry(out, "share/doc/pawl/", "the manual, and examples of the C library");
    print_entry(out, "share/pawl/recipes/", "settings files for published recipes");
}
