/* Parquet through DuckDB. No text of the user's enters a query: columns go by number, and the file by its descriptor,
 * since DuckDB would take a path for a glob, a URL or a list of partition keys. */
#include "formats/parquet.h"

#include <fcntl.h>

#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/duckdb.h"

struct Parquet {
    Duck duck;
    const char *name;
    int descriptor;
    char *alias; /* the name by which DuckDB knows the file */
    void *database, *connection;
    Strings columns;
    ARRAY(DuckType) types;
    int64_t rows, content_bytes;
    bool hides_row_number; /* a column has the name of DuckDB's virtual one */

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

static bool read_schema(Parquet *self, Error *err)
{
    const Duck *duck = &self->duck;
    if (!start_query(self, "*", "read_parquet", "LIMIT 0", err))
        return false;
    for (uint64_t i = 0; i < duck->column_count(&self->result); i++) {
        ARRAY_PUSH(&self->columns, string_copy(duck->column_name(&self->result, i)));
        self->hides_row_number |= strcasecmp(self->columns.items[i], "file_row_number") == 0;
        ARRAY_PUSH(&self->types, duck->column_type(&self->result, i));
    }
    return query_integer(self, "count(*)", "read_parquet", &self->rows, err) &&
           query_integer(self, "coalesce(sum(total_uncompressed_size), 0)::BIGINT", "parquet_metadata",
                         &self->content_bytes, err);
}

Parquet *parquet_open(const char *path, const char *name, Error *err)
{
    Duck duck;
    if (!duck_load(&duck, err)) {
        error_prepend(err, "cannot read %s", name);
        return NULL;
    }
    AUTO(Parquet) *self = NEW(Parquet);
    *self = (Parquet){.duck = duck, .name = name, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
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
    free(self->types.items);
    free(self->alias);
    free(self);
}

const Strings *parquet_columns(const Parquet *self)
{
    return &self->columns;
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
        DuckType type = self->types.items[i];
        bool known = type <= DUCK_DOUBLE || type == DUCK_BLOB || type == DUCK_LIST || type == DUCK_STRUCT;
        if (column < 0 || column == i)
            buffer_printf(&what, "%s#%" PRId64 "%s", what.count ? ", " : "", i + 1, known ? "" : "::VARCHAR");
    }
    /* Unlike OFFSET, this passes over whole row groups without reading them. */
    AUTO_FREE char *which =
        string_format(self->hides_row_number ? "OFFSET %" PRId64 : "WHERE file_row_number >= %" PRId64, first_row);
    return start_query(self, what.items, "read_parquet", first_row > 0 ? which : "", err);
}

/* A vector's values, with what is slow to ask for each of them. */
typedef struct {
    void *vector, *type;
    DuckType id;
    const void *data;
    const uint64_t *valid; /* a bit for each value, or NULL if all are */
} Values;

static Values values_of(const Duck *duck, void *vector)
{
    void *type = duck->vector_get_column_type(vector);
    return (Values){vector, type, duck->get_type_id(type), duck->vector_get_data(vector),
                    duck->vector_get_validity(vector)};
}

static Json *value_at(const Duck *duck, const Values *values, int64_t index);

static Json *list_at(const Duck *duck, const Values *values, int64_t index)
{
    DuckList list = ((const DuckList *)values->data)[index];
    Values items = values_of(duck, duck->list_vector_get_child(values->vector));
    Json *array = json_new_array();
    for (uint64_t i = 0; i < list.length; i++)
        json_push(array, value_at(duck, &items, list.offset + i));
    duck->destroy_logical_type(&items.type);
    return array;
}

static Json *struct_at(const Duck *duck, const Values *values, int64_t index)
{
    Json *object = json_new_object();
    for (uint64_t i = 0; i < duck->struct_type_child_count(values->type); i++) {
        char *name = duck->struct_type_child_name(values->type, i);
        Values member = values_of(duck, duck->struct_vector_get_child(values->vector, i));
        json_set(object, name, value_at(duck, &member, index));
        duck->destroy_logical_type(&member.type);
        duck->free(name);
    }
    return object;
}

static Json *value_at(const Duck *duck, const Values *values, int64_t index)
{
    if (values->valid && !(values->valid[index / 64] >> (index % 64) & 1))
        return NULL;
#define AS(Type) (((const Type *)values->data)[index])
    switch (values->id) {
    case DUCK_BOOLEAN:
        return json_new_bool(AS(uint8_t));
    case DUCK_INT8:
        return json_new_integer(AS(int8_t));
    case DUCK_INT16:
        return json_new_integer(AS(int16_t));
    case DUCK_INT32:
        return json_new_integer(AS(int32_t));
    case DUCK_INT64:
        return json_new_integer(AS(int64_t));
    case DUCK_UINT8:
        return json_new_integer(AS(uint8_t));
    case DUCK_UINT16:
        return json_new_integer(AS(uint16_t));
    case DUCK_UINT32:
        return json_new_integer(AS(uint32_t));
    case DUCK_UINT64:
        return json_new_integer(AS(uint64_t) > INT64_MAX ? INT64_MAX : AS(uint64_t));
    case DUCK_FLOAT:
        return json_new_real(AS(float));
    case DUCK_DOUBLE:
        return json_new_real(AS(double));
    case DUCK_VARCHAR: {
        const DuckString *text = &AS(DuckString);
        return json_new_text(text->length <= DUCK_INLINE_LENGTH ? text->bytes : text->pointer,
                             min64(text->length, INT32_MAX - 1));
    }
    case DUCK_LIST:
        return list_at(duck, values, index);
    case DUCK_STRUCT:
        return struct_at(duck, values, index);
    default:
        return NULL;
    }
}

bool parquet_next(Parquet *self, Json **row, Error *err)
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
        Values values = values_of(duck, duck->data_chunk_get_vector(self->chunk, i));
        if (alone && values.id == DUCK_BLOB) /* some writers do not mark their text as such */
            values.id = DUCK_VARCHAR;
        json_set(*row, self->columns.items[alone ? self->only_column : i], value_at(duck, &values, self->next_row));
        duck->destroy_logical_type(&values.type);
    }
    self->next_row++;
    return true;
}
