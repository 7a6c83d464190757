#include "cli/cli.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/words.h"
#include "cli/terminal.h"
#include "config/table.h"

/* A prompt or a path may hold an equals sign too. It is a setting if what stands before could be one of our keys. */
static bool is_setting(const char *word, bool room_for_operand)
{
    size_t length = strspn(word, "+abcdefghijklmnopqrstuvwxyz0123456789_.");
    if (length == 0 || word[length] != '=')
        return false;
    AUTO_FREE char *key = string_format("%.*s", (int)length, word);
    return !room_for_operand || setting_find(key) || !strchr(word, ' ');
}

Settings *cli_parse(const Subcommand *subcommand, const Invocation *call, const char **operands, int least, int most,
                    Error *err)
{
    AUTO_FREE const char **settings = NEW_ARRAY(const char *, call->count);
    int setting_count = 0, operand_count = 0;
    for (int i = 0; i < most; i++)
        operands[i] = NULL;
    for (int i = 0; i < call->count; i++) {
        if (i < call->count - call->literal_count && is_setting(call->words[i], operand_count < most)) {
            settings[setting_count++] = call->words[i];
        } else if (operand_count < most) {
            operands[operand_count++] = call->words[i];
        } else {
            refuse(err, "'%s' is one word too many (quote text that has spaces); usage: pawl %.*s", call->words[i],
                   (int)strcspn(subcommand->usage, "\n"), subcommand->usage);
            return NULL;
        }
    }
    /* Those who know `pawl train` name a folder with out=. */
    for (int i = 0; i < setting_count && operand_count == least - 1; i++) {
        if (starts_with(settings[i], "out=")) {
            operands[operand_count++] = settings[i] + strlen("out=");
            memmove(&settings[i], &settings[i + 1], (--setting_count - i) * sizeof *settings);
        }
    }
    if (operand_count < least) {
        refuse(err, "usage: pawl %.*s; see pawl %s --help", (int)strcspn(subcommand->usage, "\n"), subcommand->usage,
               subcommand->name);
        return NULL;
    }
    return settings_parse(subcommand->keys, settings, setting_count, call->reporter, err);
}

void cli_result(const Invocation *call, const Json *object, const char *text)
{
    AUTO_FREE char *line = call->json ? json_line(object) : NULL;
    terminal_clear();
    puts(line ? line : text);
    fflush(stdout);
}

void cli_print_piece(struct TextSink *sink, int64_t index, const char *text)
{
    (void)sink, (void)index;
    fputs(text, stdout);
    fflush(stdout);
}

/* Not stdio's buffer, in which lines would wait where poll() cannot see them. */
static struct {
    char bytes[64 * KIB];
    int64_t start, end;
} input;

bool cli_has_more_text(void)
{
    return input.start < input.end || poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

/* With its newline. It is empty at the end of the input. */
static bool read_line(Buffer *line, Error *err)
{
    line->count = 0;
    for (const char *newline = NULL; !newline;) {
        if (input.start == input.end) {
            ssize_t count = read(STDIN_FILENO, input.bytes, sizeof input.bytes);
            if (count == 0 || (count < 0 && errno != EINTR))
                return count == 0 || failure_errno(err, "cannot read standard input");
            input.start = 0;
            input.end = max64(count, 0);
        }
        const char *start = input.bytes + input.start;
        newline = memchr(start, '\n', input.end - input.start);
        int64_t taken = newline ? newline + 1 - start : input.end - input.start;
        buffer_append(line, start, taken);
        input.start += taken;
    }
    return true;
}

bool cli_each_text(const char *operand, TextHandler *handle, void *context, Error *err)
{
    if (operand)
        return handle(context, operand, (int64_t)strlen(operand), err);
    AUTO_FREE Buffer line = {0};
    for (int64_t number = 1; read_line(&line, err); number++) {
        if (line.count == 0)
            return true;
        int64_t length = line.count, start = number == 1 ? byte_order_mark_length(line.items, length) : 0;
        length -= length > start && line.items[length - 1] == '\n';
        length -= length > start && line.items[length - 1] == '\r';
        if (!handle(context, line.items + start, length - start, err))
            return error_in(err, "standard input, line %" PRId64, number);
    }
    return false;
}
