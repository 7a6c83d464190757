#include "tasks/tables/logits.h"

#include "eval/heads.h"

TableReader *table_reader_new(Backend *backend, const Model *model, const Sharding *sharding, int64_t tokens)
{
    TableReader *reader = NEW(TableReader);
    reader->model = model;
    reader->program = heads_compile(backend, model, sharding, tokens, &reader->inputs);
    return reader;
}

void table_reader_free(TableReader *reader)
{
    program_free(reader->program);
    free(reader->tokens.items);
    free(reader->operators.items);
    free(reader->classes.items);
    free(reader);
}

static void read_rows(Program *program, Value value, int64_t rows, LogitList *logits)
{
    if (!present(value))
        return;
    int64_t count = rows * shape_of(program_graph(program), value).cols;
    logits->count = 0;
    ARRAY_RESERVE(logits, count);
    program_read(program, value, logits->items);
    logits->count = count;
}

bool table_reader_run(TableReader *reader, const Batch *batch, Interrupt *interrupt)
{
    Program *program = reader->program;
    HeadLogits made = reader->inputs.logits;
    inputs_write(program, &reader->inputs, reader->model, (Slice){batch, .count = 1});
    if (!program_run(program, 0, interrupt))
        return false;
    read_rows(program, made.tokens, batch->source.count, &reader->tokens);
    read_rows(program, made.operators, 1, &reader->operators);
    read_rows(program, made.classes, 1, &reader->classes);
    return program_check(program, &(Error){0});
}
