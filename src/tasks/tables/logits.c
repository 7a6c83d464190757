#include "tasks/tables/logits.h"

#include "graph/compile.h"

TableReader *table_reader_new(Backend *backend, const Model *model, int64_t examples, int64_t tokens)
{
    TableReader *reader = NEW(TableReader);
    Graph *g = graph_new();
    *reader =
        (TableReader){model, .inputs = inputs_through_model(g, model, examples, (ExampleLimits){tokens, 1}, false),
                      .capacity = examples};
    HeadLogits logits = reader->inputs.logits;
    Value wanted[] = {logits.tokens, logits.operators, logits.classes};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (present(wanted[i]))
            graph_keep(g, wanted[i]);
    reader->program = graph_compile(g, backend, (CompileOptions){0});
    return reader;
}

void table_reader_free(TableReader *reader)
{
    program_free(reader->program);
    free(reader);
}

void table_logits_free(TableLogits *logits)
{
    free(logits->tokens.items);
    free(logits->operators.items);
    free(logits->classes.items);
}

static void append_rows(Program *program, Value value, int64_t rows, LogitList *all)
{
    if (!present(value))
        return;
    int64_t count = rows * shape_of(program_graph(program), value).cols;
    ARRAY_RESERVE(all, count);
    program_read(program, value, all->items + all->count);
    all->count += count;
}

bool table_reader_run(TableReader *reader, const Batch *batch, Interrupt *interrupt, TableLogits *logits)
{
    Program *program = reader->program;
    HeadLogits made = reader->inputs.logits;
    logits->tokens.count = logits->operators.count = logits->classes.count = 0;
    for (int64_t first = 0; first < batch->examples; first += reader->capacity) {
        int64_t count = min64(reader->capacity, batch->examples - first);
        inputs_write(program, &reader->inputs, reader->model, (Slice){batch, first, .count = count});
        if (!program_run(program, 0, interrupt))
            return false;
        const int32_t *offsets = batch->source_offsets.items + first;
        append_rows(program, made.tokens, offsets[count] - offsets[0], &logits->tokens);
        append_rows(program, made.operators, count, &logits->operators);
        append_rows(program, made.classes, count, &logits->classes);
    }
    return program_check(program, &(Error){0});
}
