#include "data/sources/data_file.h"

void data_file_free(DataFile *file)
{
    free(file->path);
    free(file->local);
    free(file->archive);
    free(file->target_path);
    free(file->target_local);
}

void data_files_free(DataFiles *files)
{
    for (int64_t i = 0; i < files->count; i++)
        data_file_free(&files->items[i]);
    free(files->items);
    *files = (DataFiles){0};
}

DataFile data_file_copy(const DataFile *file)
{
    DataFile copy = *file;
    copy.path = string_copy(file->path);
    copy.local = string_copy_or_null(file->local);
    copy.archive = string_copy_or_null(file->archive);
    copy.target_path = string_copy_or_null(file->target_path);
    copy.target_local = string_copy_or_null(file->target_local);
    return copy;
}

void data_files_add(DataFiles *files, const DataFile *file)
{
    ARRAY_PUSH(files, data_file_copy(file));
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
