/* print_listing NAME [--pairs]
 *
 * Prints the files that NAME stands for as one JSON object, or the refusal on standard error. */
#include <stdio.h>

#include "base/words.h"
#include "data/sources/listing/listing.h"

static void print_message(Reporter *self, ReportLevel level, const char *text)
{
    (void)self, (void)level;
    fprintf(stderr, "%s\n", text);
}

static void print_progress(Reporter *self, const Progress *progress)
{
    (void)self;
    if (progress->done == progress->total)
        fprintf(stderr, "%s\n", progress->label);
}

static Json *describe(const DataFiles *files)
{
    Json *locals = json_new_object();
    for (int64_t i = 0; i < files->count; i++)
        json_set(locals, files->items[i].path, json_new_string(data_file_local(&files->items[i])));
    return locals;
}

int main(int count, char **words)
{
    Reporter reporter = {.message = print_message, .progress = print_progress};
    AUTO_HUB_SETS context = {
        .pairs = equal(words[count - 1], "--pairs"), .cache_limit = 10 * GIB, .reporter = &reporter};
    AUTO_LISTING listing = {0};
    Error err;
    if (!listing_find(words[1], &context, &listing, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return (int)err.kind;
    }
    AUTO(Json) *result = json_new_object();
    json_set(result, "train", describe(&listing.files[NAMED_PLAINLY]));
    json_set(result, "validation", describe(&listing.files[NAMED_VALIDATION]));
    json_set(result, "test", describe(&listing.files[NAMED_TEST]));
    json_set(result, "left_out", describe(&listing.left_out));
    AUTO_FREE char *line = json_line(result);
    puts(line);
    return 0;
}
