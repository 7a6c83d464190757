/* An input that starts with a brace is a task of Natural Instructions. Any other is a line
 * "SUFFIX;TEMPLATE;TARGET_TEMPLATE", in which the templates may be left out, and then a file of pairs. */
#include <string.h>

#include "data/pairs/instructions.h"
#include "data/pairs/pair_reader.h"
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
    InputSpec input_spec = input_spec_for_counting(settings);
    for (int64_t i = 0; all && i < all->instances.count; i++) {
        Pair pair = {0};
        if (!instance_pair(&all->instances.items[i], settings, &input_spec, i, &pair, &err) ||
            !pair.text.references.count)
            abort();
        pair_free(&pair);
    }
}

static void read_pairs(const char *text, int64_t size)
{
    const char *stop = memchr(text, '\n', size);
    if (!stop)
        return;
    AUTO_FREE char *line = strndup(text, stop - text);
    char *rest = line;
    AUTO_FREE char *name = string_format("pairs.%.8s", strsep(&rest, ";"));
    const char *source = strsep(&rest, ";");
    PairFormat format = {
        .source.template = source && *source ? source : NULL, .target.template = rest, .source_is_prompt = size % 2};
    Error err;
    if (!pair_format_check(&format, &err))
        return;
    const char *path = scratch_file("pairs", stop + 1, text + size - stop - 1);
    RecordOptions options = {.name = name, .version_1 = size % 4 == 0};
    file_holds_pairs(path, &options);
    AUTO(PairReader) *reader = pair_reader_open(path, &options, &format, &err);
    for (RecordStatus status = RECORD_OK; reader && status != RECORD_END && status != RECORD_BROKEN;) {
        PairRecord pair;
        status = pair_reader_next(reader, &pair, &err);
        if (status == RECORD_OK && !pair.ids && !pair.conversation &&
            !(*pair.text->prompt && pair.text->references.count))
            abort();
        if ((status == RECORD_BAD || status == RECORD_BROKEN) && !strstr(err.message, name))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0 && data[0] == '{')
        read_task((const char *)data, (int64_t)size);
    else if (size > 0)
        read_pairs((const char *)data, (int64_t)size);
    return 0;
}
