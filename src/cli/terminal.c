#include "cli/terminal.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/words.h"

static bool bar_shown;
static double bar_drawn_at;
static Strings typed_words;

void terminal_clear(void)
{
    if (bar_shown)
        fputs("\r\033[K", stderr);
    bar_shown = false;
}

static void print_message(Reporter *self, ReportLevel level, const char *text)
{
    (void)self;
    terminal_clear();
    fprintf(stderr, "pawl: %s%s\n", level == REPORT_WARNING ? "warning: " : "", text);
}

/* Appends `word`, quoted if a POSIX shell would otherwise change it. */
static void append_shell_word(Buffer *command, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    const char *quote = *word && word[strspn(word, plain)] == '\0' ? "" : "'";
    buffer_printf(command, "%s%s", command->count ? " " : "", quote);
    for (; *word; word++)
        buffer_append(command, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buffer_printf(command, "%s", quote);
}

/* Whether the hint sets or removes the key of `word`, or a group that holds it. */
static bool is_replaced(const char *word, const Hint *hint)
{
    word += strspn(word, "+");
    for (const char *change = NULL; (change = hint_next(hint, change));) {
        size_t length = strcspn(change, "=");
        if (strncmp(word, change, length) == 0 && (word[length] == '=' || word[length] == '.'))
            return true;
    }
    return false;
}

static char *shell_command(const Hint *hint)
{
    Buffer command = {0};
    if (hint->ranks)
        buffer_printf(&command, "mpirun -np %d --bind-to none", hint->ranks);
    if (hint->kind != HINT_WORDS)
        append_shell_word(&command, "pawl");
    if (hint->kind == HINT_RERUN) {
        append_shell_word(&command, "train");
        for (int64_t i = 0; i < typed_words.count; i++)
            if (!is_replaced(typed_words.items[i], hint))
                append_shell_word(&command, typed_words.items[i]);
    }
    for (const char *word = NULL; (word = hint_next(hint, word));)
        if (hint->kind != HINT_RERUN || strchr(word, '='))
            append_shell_word(&command, word);
    return command.items;
}

static void print_hint(Reporter *self, ReportLevel level, const char *text, const Hint *hint)
{
    AUTO_FREE char *command = shell_command(hint), *message = string_format("%s%s", text, command);
    print_message(self, level, message);
}

void terminal_print_error(const Error *err)
{
    AUTO_FREE Buffer text = {0};
    int done = 0, length = (int)strlen(err->message);
    for (const ErrorHint *h = err->hints; h < err->hints + err->hint_count && h->end <= length; h++) {
        AUTO_FREE char *command = shell_command(&h->hint);
        buffer_printf(&text, "%.*s%s", h->start - done, err->message + done, command);
        done = h->end;
    }
    buffer_printf(&text, "%s", err->message + done);
    fprintf(stderr, "pawl: error: %s\n", text.items);
}

static int terminal_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

static void draw_bar(Reporter *self, const Progress *progress)
{
    (void)self;
    static const char cells[] = "####################";
    enum { CELLS = sizeof cells - 1 };
    if (progress->total > 0 && progress->done >= progress->total) {
        terminal_clear();
        return;
    }
    if (bar_shown && machine_seconds() - bar_drawn_at < 0.1)
        return;

    char line[512];
    const char *detail = progress->detail ? progress->detail : "";
    double share = progress->total > 0 ? (double)progress->done / (double)progress->total : 0;
    if (progress->total > 0)
        snprintf(line, sizeof line, "%s [%-*.*s] %3d%%  %s", progress->label, CELLS, (int)(share * CELLS), cells,
                 (int)(share * 100), detail);
    else
        snprintf(line, sizeof line, "%s  %s", progress->label, detail);
    fprintf(stderr, "\r%.*s\033[K", terminal_width() - 1, line);
    bar_shown = true;
    bar_drawn_at = machine_seconds();
}

Reporter *terminal_reporter(const char *const *words, int count)
{
    static Reporter reporter = {.message = print_message, .hint = print_hint};
    reporter.progress = isatty(STDERR_FILENO) ? draw_bar : NULL;
    for (int i = 0; i < count; i++)
        ARRAY_PUSH(&typed_words, string_copy(words[i]));
    return &reporter;
}
