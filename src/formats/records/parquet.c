/* Parquet through DuckDB. Columns go by number in a query, and the file by its descriptor,
 * since DuckDB would take a path for a glob, a URL or a list of partition keys. */
#include "formats/records/parquet.h"

#include <fcntl.h>

#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/records/duckdb_values.h"

struct Parquet {
    Duck duck;
    const char *name;
    int descriptor;
    char *alias; /* the name by which DuckDB knows the file */
    void *database, *connection;
    Strings columns;
    Strings casts;   /* for each column, the type to read it as, or NULL */
    int64_t *digits; /* for each column, the precision of its widest decimal */
    int64_t rows, content_bytes;
    bool hides_row_number; /* a column has the name of DuckDB's virtual one */
    bool version_1;

    /* The query under way. */
    int64_t only_column;
    void *statement, *chunk;
    DuckResult result;
    int64_t chunk_rows, next_row;
};

static bool unreadable(const Parquet *self, const char *problem, Error *err)
{
    problem = problem ? problem : "no reason given";
    int length = strcspn(problem, "\n");
    const char *alias = memmem(problem, length, self->alias, strlen(self->alias));
    AUTO_FREE Buffer reason = {0};
    buffer_append(&reason, problem, alias ? alias - problem : length);
    if (alias) {
        const char *rest = alias + strlen(self->alias);
        buffer_printf(&reason, "%s%.*s", self->name, (int)(problem + length - rest), rest);
    }
    return refuse(err, "%s is cut short, damaged or not Parquet (%s)", self->name, reason.items);
}

static void end_query(Parquet *self)
{
    self->duck.destroy_data_chunk(&self->chunk);
    self->duck.destroy_result(&self->result);
    self->duck.destroy_prepare(&self->statement);
    self->chunk_rows = self->next_row = 0;
}

static bool start_query(Parquet *self, const char *what, const char *function, const char *which, Error *err)
{
    const Duck *duck = &self->duck;
    end_query(self);
    AUTO_FREE char *query = string_format("SELECT %s FROM %s('%s') %s", what, function, self->alias, which);
    if (duck->prepare(self->connection, query, &self->statement) != 0)
        return unreadable(self, duck->prepare_error(self->statement), err);
    return duck->execute_prepared_streaming(self->statement, &self->result) == 0 ||
           unreadable(self, duck->result_error(&self->result), err);
}

/* Leaves no rows at the end. */
static bool fetch_chunk(Parquet *self, Error *err)
{
    const Duck *duck = &self->duck;
    duck->destroy_data_chunk(&self->chunk);
    self->chunk = duck->fetch_chunk(self->result);
    self->chunk_rows = self->chunk ? duck->data_chunk_get_size(self->chunk) : 0;
    self->next_row = 0;
    const char *problem = self->chunk ? NULL : duck->result_error(&self->result);
    return !problem || unreadable(self, problem, err);
}

static bool start_database(Parquet *self, Error *err)
{
    static const char *const options[][2] = {
        {"threads", "1"},
        {"preserve_insertion_order", "true"},
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"enable_external_file_cache", "false"}, /* it would keep all that has been read */
        {"temp_directory", ""},
    };
    const Duck *duck = &self->duck;
    void *config = NULL;
    char *problem = NULL;
    bool started = duck->create_config(&config) == 0;
    for (size_t i = 0; started && i < COUNT_OF(options); i++)
        started = duck->set_config(config, options[i][0], options[i][1]) == 0;
    started = started && duck->open_ext(NULL, &self->database, config, &problem) == 0 &&
              duck->connect(self->database, &self->connection) == 0;
    if (!started)
        failure(err, "DuckDB, which must be version 1.3 or later, did not start: %s", problem ? problem : "bad option");
    duck->free(problem);
    duck->destroy_config(&config);
    return started;
}

static bool query_integer(Parquet *self, const char *what, const char *function, int64_t *answer, Error *err)
{
    const Duck *duck = &self->duck;
    if (!start_query(self, what, function, "", err) || !fetch_chunk(self, err))
        return false;
    if (self->chunk_rows != 1)
        return unreadable(self, "its rows cannot be counted", err);
    *answer = *(const int64_t *)duck->vector_get_data(duck->data_chunk_get_vector(self->chunk, 0));
    return true;
}

/* DuckDB renames columns whose names differ only in case. The schema lists the root, then every field depth first. */
static bool read_fields(Parquet *self, Error *err)
{
    const Duck *duck = &self->duck;
    self->digits = NEW_ARRAY(int64_t, self->columns.count + 1);
    if (self->version_1) /* it went by DuckDB's names, and checked no decimals */
        return true;
    if (!start_query(self, "name, num_children, \"precision\"", "parquet_schema", "OFFSET 1", err))
        return false;
    for (int64_t column = 0, nested = 0; fetch_chunk(self, err);) {
        if (self->chunk_rows == 0)
            return true;
        for (int64_t row = 0; row < self->chunk_rows; row++) {
            AUTO(Json) *name = duck_value(duck, duck->data_chunk_get_vector(self->chunk, 0), row, false);
            AUTO(Json) *children = duck_value(duck, duck->data_chunk_get_vector(self->chunk, 1), row, false);
            AUTO(Json) *digits = duck_value(duck, duck->data_chunk_get_vector(self->chunk, 2), row, false);
            if (nested == 0 && column < self->columns.count) {
                free(self->columns.items[column]);
                self->columns.items[column++] = string_copy(json_as_string(name, ""));
            }
            if (column > 0)
                self->digits[column - 1] = max64(self->digits[column - 1], json_as_integer(digits, 0));
            nested += json_as_integer(children, 0) - (nested > 0);
        }
    }
    return false;
}

/* With ICU, DuckDB would print times in the machine's own zone. Without it there is no such setting, and they are UTC.
 */
static void use_utc(Parquet *self)
{
    if (self->duck.prepare(self->connection, "SET TimeZone = 'UTC'", &self->statement) == 0)
        self->duck.execute_prepared_streaming(self->statement, &self->result);
}

static bool read_schema(Parquet *self, Error *err)
{
    const Duck *duck = &self->duck;
    use_utc(self);
    if (!start_query(self, "*", "read_parquet", "LIMIT 0", err))
        return false;
    for (uint64_t i = 0; i < duck->column_count(&self->result); i++) {
        ARRAY_PUSH(&self->columns, string_copy(duck->column_name(&self->result, i)));
        self->hides_row_number |= strcasecmp(self->columns.items[i], "file_row_number") == 0;
        void *type = duck->column_logical_type(&self->result, i);
        ARRAY_PUSH(&self->casts, self->version_1 ? duck_version_1_type(duck, type) : duck_readable_type(duck, type));
    }
    return read_fields(self, err) && query_integer(self, "count(*)", "read_parquet", &self->rows, err) &&
           query_integer(self, "coalesce(sum(total_uncompressed_size), 0)::BIGINT", "parquet_metadata",
                         &self->content_bytes, err);
}

Parquet *parquet_open(const char *path, const char *name, bool version_1, Error *err)
{
    Duck duck;
    if (!duck_load(&duck, err)) {
        error_prepend(err, "cannot read %s", name);
        return NULL;
    }
    AUTO(Parquet) *self = NEW(Parquet);
    *self =
        (Parquet){.duck = duck, .name = name, .descriptor = open(path, O_RDONLY | O_CLOEXEC), .version_1 = version_1};
    if (self->descriptor < 0) {
        refuse_errno(err, "cannot open %s", name);
        return NULL;
    }
    self->alias = platform_descriptor_path(self->descriptor);
    return start_database(self, err) && read_schema(self, err) ? TAKE(self) : NULL;
}

void parquet_close(Parquet *self)
{
    if (!self)
        return;
    end_query(self);
    self->duck.disconnect(&self->connection);
    self->duck.close(&self->database);
    auto_close(&self->descriptor);
    strings_free(&self->columns);
    strings_free(&self->casts);
    free(self->digits);
    free(self->alias);
    free(self);
}

const Strings *parquet_columns(const Parquet *self)
{
    return &self->columns;
}

bool parquet_check_column(const Parquet *self, int64_t column, Error *err)
{
    enum { MOST_DIGITS = 38 }; /* DuckDB turns wider decimals into doubles, and wrong ones */
    return self->digits[column] <= MOST_DIGITS ||
           refuse(err,
                  "\"%.60s\" holds decimals of %" PRId64
                  " digits, and pawl reads at most %d; save the column as strings",
                  self->columns.items[column], self->digits[column], MOST_DIGITS);
}

int64_t parquet_row_count(const Parquet *self)
{
    return self->rows;
}

double parquet_content_bytes(const Parquet *self)
{
    return (double)self->content_bytes;
}

bool parquet_start(Parquet *self, int64_t column, int64_t first_row, Error *err)
{
    self->only_column = column;
    AUTO_FREE Buffer what = {0};
    for (int64_t i = 0; i < self->columns.count; i++) {
        const char *cast = self->casts.items[i];
        if (column < 0 || column == i)
            buffer_printf(&what, "%s#%" PRId64 "%s%s", what.count ? ", " : "", i + 1, cast ? "::" : "",
                          cast ? cast : "");
    }
    /* Unlike OFFSET, this passes over whole row groups without reading them. */
    AUTO_FREE char *which =
        string_format(self->hides_row_number ? "OFFSET %" PRId64 : "WHERE file_row_number >= %" PRId64, first_row);
    return start_query(self, what.items, "read_parquet", first_row > 0 ? which : "", err);
}

bool parquet_next(Parquet *self, const Strings *keys, Json **row, Error *err)
{
    const Duck *duck = &self->duck;
    *row = NULL;
    if (self->next_row == self->chunk_rows && !fetch_chunk(self, err))
        return false;
    if (self->chunk_rows == 0)
        return true;
    *row = json_new_object();
    bool alone = self->only_column >= 0;
    for (int64_t i = 0; i < (alone ? 1 : self->columns.count); i++) {
        void *vector = duck->data_chunk_get_vector(self->chunk, i);
        json_set(*row, keys->items[alone ? self->only_column : i],
                 self->version_1 && !alone ? duck_version_1_value(duck, vector, self->next_row)
                                           : duck_value(duck, vector, self->next_row, alone));
    }
    self->next_row++;
    return true;
}
