/* An input that starts with a brace is a task of Natural Instructions. Any other is a template's line, then a row. */
#include <string.h>

#include "data/instructions.h"
#include "data/pair_format.h"
#include "support/test.h"

static void read_task(const char *text, int64_t size)
{
    Error err;
    static Settings *settings;
    if (!settings)
        settings = settings_parse(COMMAND_TRAIN, (const char *[]){"task=ft", "data.tk_instruct=true"}, 2, NULL, &err);
    AUTO_DATA_FILES files = {0};
    data_files_add(&files, &(DataFile){.path = (char *)scratch_file("task.json", text, size)});
    AUTO(Instructions) *all = instructions_load(&files, settings, size % 2, NULL, &err);
    if (!all && !strstr(err.message, "task.json, line "))
        abort();
    Intake intake = intake_for_counting(settings);
    for (int64_t i = 0; all && i < all->instances.count; i++) {
        Pair pair = {0};
        if (!instance_pair(&all->instances.items[i], settings, &intake, i, &pair, &err) || !pair.text.references.count)
            abort();
        pair_free(&pair);
    }
}

static void fill_template(const char *text, int64_t size)
{
    const char *stop = memchr(text, '\n', size);
    if (!stop)
        return;
    AUTO_FREE char *template = strndup(text, stop - text);
    PairFormat format = {.source.template = size % 3 == 1 ? NULL : template,
                         .target.template = size % 3 ? template : NULL};
    AUTO(Json) *row = NULL;
    Error err;
    if (!pair_format_check(&format, &err) || !json_parse(stop + 1, text + size - stop - 1, &row, NULL, &err) ||
        json_kind(row) != JSON_OBJECT)
        return;
    Answer answer = {0};
    if (pair_format_fill(&format, row, &answer, &err) == FILLED && !(answer.prompt && answer.references.count))
        abort();
    answer_free(&answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0 && data[0] == '{')
        read_task((const char *)data, (int64_t)size);
    else if (size > 0)
        fill_template((const char *)data, (int64_t)size);
    return 0;
}
