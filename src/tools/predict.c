/* Gives a file's rows back with a model's predictions. The model's task reads and answers them. */
#include <unistd.h>

#include "base/files.h"
#include "formats/records/row_writer.h"
#include "formats/xlsx/xlsx.h"
#include "generate/prompt.h"
#include "tools/tools.h"
#include "train/resolve.h"

enum { MOST_WARNINGS = 5 };

typedef struct {
    AnswerSink sink;
    RowSink *rows;
    Reporter *reporter;
    int64_t count, unanswered;
} Joiner;

/* Takes `value`. A column that the row has already is kept, and the new one is numbered. */
static void add_column(Json *row, const char *name, Json *value)
{
    AUTO_FREE char *unused = string_copy(name);
    for (int number = 2; json_has(row, unused); number++) {
        free(unused);
        unused = string_format("%s_%d", name, number);
    }
    json_set(row, unused, value);
}

static bool join(AnswerSink *sink, const Json *row, const Json *answer, const char *problem, Error *err)
{
    Joiner *self = (Joiner *)sink;
    self->count++;
    if (problem && ++self->unanswered <= MOST_WARNINGS)
        report_warning(self->reporter, "%s", problem);
    if (!row)
        return true;
    AUTO(Json) *joined = json_new_object();
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        json_set(joined, m.key, json_share(m.value));
    if (!answer)
        add_column(joined, "prediction", NULL);
    for (JsonMember m = json_first(answer); m.key; m = json_next(m))
        add_column(joined, m.key, json_share(m.value));
    return self->rows->put(self->rows, joined, err);
}

/* The rest of what a run knows is in its model's generation config. */
static bool inherit_limits(Settings *settings, const char *name, Error *err)
{
    AUTO(Checkpoint) *checkpoint = is_run_or_checkpoint(name) ? checkpoint_find(name, NULL, &(Error){0}) : NULL;
    const char *const keys[] = {"seed", "data.max_seq_len", "data.max_target_len", "data.keep_totals", NULL};
    AUTO(Json) *saved = checkpoint ? settings_subset(state_settings(checkpoint->state), keys) : NULL;
    if (checkpoint && state_fitted_lengths(checkpoint->state).source)
        json_remove(saved, "data.max_seq_len");
    return settings_inherit(settings, saved, err);
}

static bool check_source(const char *path, Error *err)
{
    return is_file(path) || is_sheet_path(path) ||
           (path_exists(path) ? refuse(err, "%s is not a file; name one file of rows", path)
                              : refuse(err, "there is no file %s", path));
}

static bool answer_rows(const LoadedModel *loaded, Settings *settings, const char *name, const char *path,
                        RowSink *rows, Reporter *reporter, Error *err)
{
    if (!prompt_check_tokenizer(loaded->stored, name, err))
        return false;
    const Task *task = task_that_predicts(loaded->stored->model);
    settings_choose_task(settings, task->name);
    Joiner joiner = {{join}, rows, .reporter = reporter};
    if (!inherit_limits(settings, name, err) || !resolve_evaluation_model(settings, name, loaded, err) ||
        !task->predict(loaded, settings, path, &joiner.sink, reporter, err))
        return false;
    if (joiner.unanswered == joiner.count)
        return refuse(err, "no row of %s could be answered", path);
    if (joiner.unanswered > 0)
        report_warning(reporter, "%" PRId64 " of %" PRId64 " rows got no prediction", joiner.unanswered, joiner.count);
    return true;
}

bool predict_rows(Settings *settings, const char *name, const char *path, RowSink *rows, Reporter *reporter, Error *err)
{
    AUTO(LoadedModel) *loaded = check_source(path, err) ? loaded_model_open(settings, name, reporter, err) : NULL;
    return loaded && answer_rows(loaded, settings, name, path, rows, reporter, err);
}

typedef struct {
    RowSink sink;
    Json *rows;
} Collector;

static bool collect(RowSink *sink, const Json *row, Error *err)
{
    (void)err;
    json_push(((Collector *)sink)->rows, json_share(row));
    return true;
}

Json *predict_table(Settings *settings, const char *name, const char *path, Reporter *reporter, Error *err)
{
    AUTO(Json) *rows = json_new_array();
    return predict_rows(settings, name, path, &(Collector){{collect}, rows}.sink, reporter, err) ? TAKE(rows) : NULL;
}

Json *predict_table_with(const LoadedModel *loaded, Settings *settings, const char *name, const char *path,
                         Reporter *reporter, Error *err)
{
    AUTO(Json) *rows = json_new_array();
    Collector collector = {{collect}, rows};
    bool done = check_source(path, err) && answer_rows(loaded, settings, name, path, &collector.sink, reporter, err);
    return done ? TAKE(rows) : NULL;
}

static bool check_destination(const char *out, const char *folder, Error *err)
{
    if (is_folder(out))
        return refuse(err, "out=%s is a folder; name a file", out);
    if (path_size(out) > 0)
        return refuse(err, "out=%s exists; name another file, or delete it first", out);
    return check_local_destination(out, err) && disk_make_path(disk_system(), folder, err) &&
           (access(folder, W_OK) == 0 || refuse_errno(err, "cannot write in %s", folder));
}

static bool is_ascii(const Buffer *text)
{
    for (int64_t i = 0; i < text->count; i++)
        if ((uint8_t)text->items[i] >= 0x80)
            return false;
    return true;
}

bool predict_file(Settings *settings, const char *name, const char *path, Reporter *reporter, int64_t *count,
                  Error *err)
{
    AUTO_FREE char *out = path_with_home(settings->out), *folder = path_parent(out);
    RowFormat format;
    if (!row_format_of(out, &format, err) || !check_destination(out, folder, err))
        return false;
    AUTO(Json) *rows = predict_table(settings, name, path, reporter, err);
    if (!rows)
        return false;
    *count = json_length(rows);
    AUTO_FREE Buffer text = {0}, file = {0};
    rows_write(rows, format, &text);
    if (format != ROWS_JSON_LINES && !is_ascii(&text)) /* Excel reads UTF-8 only after a byte order mark */
        buffer_printf(&file, "\xef\xbb\xbf");
    buffer_append(&file, text.items, text.count);
    return disk_replace(disk_system(), out, file.items, file.count, err) &&
           disk_sync_folder(disk_system(), folder, err);
}
