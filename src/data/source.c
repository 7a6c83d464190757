#include "data/source.h"

#include "data/instructions.h"
#include "data/tables/questions.h"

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
