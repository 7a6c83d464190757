#include "cli/terminal.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/machine.h"

static bool bar_shown;
static double bar_drawn_at;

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

Reporter *terminal_reporter(void)
{
    static Reporter reporter;
    reporter = (Reporter){.message = print_message, .progress = isatty(STDERR_FILENO) ? draw_bar : NULL};
    return &reporter;
}
