/* print_records FILE [--rows] [--no-header] [--column NAME] [--documents lines|paragraphs|files] [--encoding NAME]
 *                    [--target FILE] [--slices N] [--skip-bad] [--count]
 *
 * Prints each record as a line of JSON, or the first fault on standard error. With --slices, the file is cut into N
 * equal slices and each is read by a fresh reader. With --count, only the number of records is printed. */
#include <stdio.h>

#include "base/words.h"
#include "formats/records/records.h"

typedef struct {
    const char *path;
    RecordOptions options;
    int64_t slices, records;
    bool skip_bad, only_count;
} Job;

static bool print_slice(Job *job, int64_t slice, Error *err)
{
    AUTO(RecordReader) *reader = records_open(job->path, &job->options, err);
    if (!reader || !records_skip_to(reader, records_extent(reader) * slice / job->slices, err))
        return false;
    if (slice + 1 < job->slices)
        records_stop_at(reader, records_extent(reader) * (slice + 1) / job->slices);
    Record record;
    RecordStatus status;
    while ((status = records_next(reader, &record, err)) == RECORD_OK || (status == RECORD_BAD && job->skip_bad)) {
        job->records++;
        if (job->only_count)
            continue;
        AUTO(Json) *text = record.text ? json_new_text(record.text, record.length) : NULL;
        AUTO_FREE char *line = json_line(text ? text : record.fields);
        puts(line); /* a bad record is null */
    }
    return status == RECORD_END;
}

int main(int count, char **words)
{
    Job job = {.path = words[1], .slices = 1};
    for (int i = 2; i < count; i++) {
        const char *word = words[i], *before = words[i - 1];
        job.options.whole_rows |= equal(word, "--rows");
        job.options.no_header |= equal(word, "--no-header");
        job.skip_bad |= equal(word, "--skip-bad");
        job.only_count |= equal(word, "--count");
        if (equal(before, "--column"))
            job.options.text_column = word;
        if (equal(before, "--encoding"))
            job.options.encoding = word;
        if (equal(before, "--target"))
            job.options.target_path = word;
        if (equal(before, "--documents"))
            job.options.documents = *word == 'l'   ? DOCUMENTS_LINES
                                    : *word == 'p' ? DOCUMENTS_PARAGRAPHS
                                                   : DOCUMENTS_FILES;
        if (equal(before, "--slices"))
            job.slices = strtoll(word, NULL, 10);
    }
    for (int64_t slice = 0; slice < job.slices; slice++) {
        Error err;
        if (!print_slice(&job, slice, &err)) {
            fprintf(stderr, "%s\n", err.message);
            return err.kind;
        }
    }
    if (job.only_count)
        printf("%" PRId64 "\n", job.records);
    return 0;
}
