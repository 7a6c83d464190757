#include "data/source.h"

#include "data/instructions.h"
#include "data/tables/questions.h"

void data_files_free(DataFiles *files)
{
    for (int64_t i = 0; i < files->count; i++)
        free(files->items[i].path);
    free(files->items);
    *files = (DataFiles){0};
}

void data_files_add(DataFiles *files, const DataFile *file)
{
    DataFile copy = *file;
    copy.path = string_copy(file->path);
    ARRAY_PUSH(files, copy);
}

void data_files_add_all(DataFiles *files, const DataFiles *more)
{
    for (int64_t i = 0; i < more->count; i++)
        data_files_add(files, &more->items[i]);
}

int64_t data_files_size(const DataFiles *files)
{
    int64_t size = 0;
    for (int64_t i = 0; i < files->count; i++)
        size += files->items[i].size;
    return size;
}

bool data_files_are_remote(const DataFiles *files)
{
    for (int64_t i = 0; i < files->count; i++)
        if (files->items[i].dataset)
            return true;
    return false;
}

const char *source_place(const Source *source)
{
    return source->files.count == 1 ? source->files.items[0].path : source->name;
}

void sources_free(Sources *sources)
{
    for (int64_t i = 0; i < sources->count; i++) {
        free(sources->items[i].name);
        data_files_free(&sources->items[i].files);
        if (sources->items[i].instructions)
            instructions_free(sources->items[i].instructions);
        if (sources->items[i].questions)
            question_set_free(sources->items[i].questions);
    }
    free(sources->items);
    *sources = (Sources){0};
}
