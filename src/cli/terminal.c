#include "cli/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/words.h"
#include "cli/signals.h"

static const char EXPORTED_WIDTH[] = "PAWL_TERMINAL_WIDTH";

static bool bar_shown;
static double bar_drawn_at;
static Strings typed_words;

static void wait_for_room(int descriptor)
{
    enum { PATIENCE_MILLISECONDS = 1000 };
    if (!signals_are_deferred())
        return;
    struct pollfd output = {.fd = descriptor, .events = POLLOUT};
    for (bool was_stopping = false; poll(&output, 1, PATIENCE_MILLISECONDS) <= 0; was_stopping = signals_received()) {
        if (was_stopping) {
            AUTO_CLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
            dup2(nowhere, descriptor);
            return;
        }
    }
}

void terminal_clear(void)
{
    wait_for_room(STDOUT_FILENO);
    wait_for_room(STDERR_FILENO);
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

/* 0 if standard error does not lead to a terminal. */
static int terminal_width(void)
{
    struct winsize size;
    const char *exported = getenv(EXPORTED_WIDTH);
    if (!isatty(STDERR_FILENO))
        return exported ? (int)strtol(exported, NULL, 10) : 0;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void terminal_export_width(void)
{
    AUTO_FREE char *width = string_format("%d", terminal_width());
    setenv(EXPORTED_WIDTH, width, true);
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
    wait_for_room(STDERR_FILENO); /* Ctrl-S holds a terminal up */
    fprintf(stderr, "\r%.*s\033[K", terminal_width() - 1, line);
    bar_shown = true;
    bar_drawn_at = machine_seconds();
}

Reporter *terminal_reporter(const char *const *words, int count)
{
    static Reporter reporter = {.message = print_message, .hint = print_hint};
    reporter.progress = terminal_width() > 0 ? draw_bar : NULL;
    for (int i = 0; i < count; i++)
        ARRAY_PUSH(&typed_words, string_copy(words[i]));
    return &reporter;
}
