/* pawl predict */
#include <string.h>

#include "cli/cli.h"
#include "cli/terminal.h"
#include "formats/records/row_writer.h"
#include "tools/tools.h"

static bool print(const char *text, int64_t length, Error *err)
{
    terminal_clear();
    fwrite(text, 1, (size_t)length, stdout);
    return (fflush(stdout) == 0 && !ferror(stdout)) || failure(err, "the rows could not be written to standard output");
}

static bool print_json(RowSink *sink, const Json *row, Error *err)
{
    (void)sink;
    AUTO_FREE char *line = json_line(row);
    return print(line, (int64_t)strlen(line), err) && print("\n", 1, err);
}

static bool print_table(Settings *settings, const char *model, const char *path, Reporter *reporter, Error *err)
{
    AUTO(Json) *rows = predict_table(settings, model, path, reporter, err);
    AUTO_FREE Buffer text = {0};
    rows_write(rows, ROWS_CSV, &text);
    return rows && print(text.items, text.count, err);
}

static bool write_file(const Invocation *call, Settings *settings, const char *model, const char *path, Error *err)
{
    int64_t rows;
    if (!predict_file(settings, model, path, call->reporter, &rows, err))
        return false;
    AUTO(Json) *result = json_new_object();
    json_set(result, "out", json_new_string(settings->out));
    json_set(result, "rows", json_new_integer(rows));
    AUTO_FREE char *text = string_format("wrote %" PRId64 " row%s to %s", rows, rows == 1 ? "" : "s", settings->out);
    cli_result(call, result, text);
    return true;
}

static int run_predict(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&predict_subcommand, call, operands, 2, 2, err);
    if (!settings)
        return err->kind;
    const char *model = operands[0], *path = operands[1];
    bool done = settings->out ? write_file(call, settings, model, path, err)
                : call->json  ? predict_rows(settings, model, path, &(RowSink){print_json}, call->reporter, err)
                              : print_table(settings, model, path, call->reporter, err);
    return done ? 0 : (int)err->kind;
}

const Subcommand predict_subcommand = {
    .name = "predict",
    .usage = "predict MODEL FILE [out=FILE] [key=value...]",
    .summary = "give the rows of FILE back with a prediction column",
    .examples = "pawl predict runs/tuned new.csv out=answered.csv\n"
                "pawl predict google/flan-t5-small new.csv 'data.template=Is this review good? {text}' "
                "data.labels=yes,no --json",
    .keys = COMMAND_PREDICT,
    .run = run_predict,
};
