#include "cli/cli.h"

#include <stdio.h>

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
            refuse(err, "'%s' is one word too many (quote text that has spaces); see pawl %s --help", call->words[i],
                   subcommand->name);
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

bool cli_each_text(const char *operand, TextHandler *handle, void *context, Error *err)
{
    if (operand)
        return handle(context, operand, (int64_t)strlen(operand), err);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (int64_t number = 1, length; (length = getline(&line, &capacity, stdin)) >= 0; number++) {
        int64_t start = number == 1 ? byte_order_mark_length(line, length) : 0;
        length -= length > start && line[length - 1] == '\n';
        length -= length > start && line[length - 1] == '\r';
        if (!handle(context, line + start, length - start, err))
            return error_in(err, "standard input, line %" PRId64, number);
    }
    return !ferror(stdin) || failure_errno(err, "cannot read standard input");
}
