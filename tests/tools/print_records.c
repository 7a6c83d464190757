/* print_records FILE [--rows] [--column NAME] [--from N]
 *
 * Prints each record as a line of JSON, or the first fault on standard error. With --from, a second reader seeks to the
 * place that a first one reached after N records. */
#include <stdio.h>

#include "base/words.h"
#include "data/records.h"

static bool print_records(const char *path, const RecordOptions *options, int64_t from, Error *err)
{
    AUTO(RecordReader) *scout = records_open(path, options, err);
    if (!scout || !records_seek(scout, (RecordPlace){.records = from, .offset = -1}, err))
        return false;
    AUTO(RecordReader) *reader = records_open(path, options, err);
    if (!reader || !records_seek(reader, records_place(scout), err))
        return false;
    Record record;
    RecordStatus status;
    while ((status = records_next(reader, &record, err)) == RECORD_OK) {
        AUTO(Json) *text = record.text ? json_new_text(record.text, record.length) : NULL;
        AUTO_FREE char *line = json_line(text ? text : record.fields);
        puts(line);
    }
    return status == RECORD_END;
}

int main(int count, char **words)
{
    RecordOptions options = {0};
    int64_t from = 0;
    for (int i = 2; i < count; i++) {
        options.whole_rows |= equal(words[i], "--rows");
        if (equal(words[i - 1], "--column"))
            options.text_column = words[i];
        if (equal(words[i - 1], "--from"))
            from = strtoll(words[i], NULL, 10);
    }
    Error err;
    if (print_records(words[1], &options, from, &err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return err.kind;
}
