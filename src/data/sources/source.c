#include "data/sources/source.h"

#include <sys/stat.h>

#include "base/random.h"
#include "data/dataset.h"
#include "data/pairs/instructions.h"
#include "data/pipeline/index.h"

const char *source_place(const Source *source)
{
    return source->files.count == 1 ? source->files.items[0].path : source->name;
}

Amount source_amount(const Source *source)
{
    if (source->whole)
        return source->whole->held_out_amount;
    if (source->instructions) {
        int64_t count = min64(source->instructions->instances.count, source->cap > 0 ? source->cap : INT64_MAX);
        return (Amount){count, count, 0};
    }
    IndexTotals all = index_totals(source->index);
    const Amount *out = &source->excluded_amount;
    Amount amount = {llround((double)all.entries * source->scale) - out->entries,
                     llround((double)all.documents * source->scale) - out->documents,
                     llround((double)all.bytes * source->scale) - out->bytes};
    if (source->scale > 1) /* a sample of long documents may hold the end of none */
        amount.documents = max64(amount.documents, source->files.count);
    if (source->cap == 0 || source->cap >= amount.documents)
        return amount;
    double share = (double)source->cap / (double)amount.documents;
    return (Amount){llround((double)amount.entries * share), source->cap, llround((double)amount.bytes * share)};
}

void sources_free(Sources *sources)
{
    for (int64_t i = 0; i < sources->count; i++) {
        Source *source = &sources->items[i];
        RELEASE(index_free, source->index);
        RELEASE(instructions_free, source->instructions);
        if (source->dataset.records)
            source->dataset.type->unload(source->dataset.records);
        data_files_free(&source->files);
        hash_set_free(&source->trained_copies);
        free(source->held_out.items);
        free(source->dataset.held_out);
        free(source->name);
    }
    free(sources->items);
    *sources = (Sources){0};
}

static uint64_t key_of(const DataFile *file)
{
    struct stat status;
    if (file->dataset || stat(data_file_local(file), &status) != 0)
        return random_fold_name(0, file->path);
    return random_fold_name(random_fold(status.st_dev, status.st_ino),
                            data_file_sheet(file) ? data_file_sheet(file) : "");
}

HashSet files_of(const Sources *sources)
{
    HashSet files = {0};
    for (int64_t s = 0; s < sources->count; s++)
        for (int64_t i = 0; i < sources->items[s].files.count; i++)
            hash_set_add(&files, key_of(&sources->items[s].files.items[i]));
    return files;
}

bool has_file(const HashSet *files, const DataFile *file)
{
    return files->count > 0 && hash_set_has(files, key_of(file));
}
