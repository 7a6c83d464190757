#include "formats/records/duckdb_values.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

/* A field's name comes from the file, so it is quoted as an SQL identifier. */
static void append_identifier(Buffer *sql, const char *name)
{
    buffer_append(sql, "\"", 1);
    for (; *name; name++)
        buffer_append(sql, *name == '"' ? "\"\"" : name, *name == '"' ? 2 : 1);
    buffer_append(sql, "\" ", 2);
}

/* Appends the nearest type that value_at() can read, and returns whether it differs. */
static bool append_type(const Duck *duck, void *type, Buffer *sql)
{
    static const char *const readable[] = {
        [DUCK_BOOLEAN] = "BOOLEAN", [DUCK_INT8] = "TINYINT",   [DUCK_INT16] = "SMALLINT",   [DUCK_INT32] = "INTEGER",
        [DUCK_INT64] = "BIGINT",    [DUCK_UINT8] = "UTINYINT", [DUCK_UINT16] = "USMALLINT", [DUCK_UINT32] = "UINTEGER",
        [DUCK_UINT64] = "UBIGINT",  [DUCK_FLOAT] = "FLOAT",    [DUCK_DOUBLE] = "DOUBLE",    [DUCK_VARCHAR] = "VARCHAR",
        [DUCK_BLOB] = "BLOB"};
    DuckType id = duck->get_type_id(type);
    bool changed = false;
    if (id == DUCK_LIST) {
        changed = append_type(duck, duck->list_type_child_type(type), sql);
        buffer_printf(sql, "[]");
    } else if (id == DUCK_DECIMAL) { /* the widest, so that every decimal is held in 128 bits */
        buffer_printf(sql, "DECIMAL(38, %d)", duck->decimal_scale(type));
        changed = true;
    } else if (id == DUCK_MAP) {
        buffer_printf(sql, "MAP(VARCHAR, ");
        append_type(duck, duck->map_type_value_type(type), sql);
        buffer_printf(sql, ")");
        changed = true;
    } else if (id == DUCK_STRUCT) {
        for (uint64_t i = 0; i < duck->struct_type_child_count(type); i++) {
            char *name = duck->struct_type_child_name(type, i);
            buffer_printf(sql, i ? ", " : "STRUCT(");
            append_identifier(sql, name);
            changed |= append_type(duck, duck->struct_type_child_type(type, i), sql);
            duck->free(name);
        }
        buffer_printf(sql, ")");
    } else {
        changed = id >= COUNT_OF(readable) || !readable[id];
        buffer_printf(sql, "%s", changed ? "VARCHAR" : readable[id]);
    }
    duck->destroy_logical_type(&type);
    return changed;
}

char *duck_readable_type(const Duck *duck, void *type)
{
    AUTO_FREE Buffer sql = {0};
    return append_type(duck, type, &sql) ? TAKE(sql.items) : NULL;
}

char *duck_version_1_type(const Duck *duck, void *type)
{
    DuckType id = duck->get_type_id(type);
    duck->destroy_logical_type(&type);
    return id <= DUCK_DOUBLE || id == DUCK_BLOB || id == DUCK_LIST || id == DUCK_STRUCT ? NULL : string_copy("VARCHAR");
}

/* The fewest digits that read back as the same float or double, laid out as Python prints them. NaN is pandas' null. */
static Json *real_value(double value, bool single)
{
    if (!isfinite(value))
        return isnan(value) ? NULL : json_new_string(value > 0 ? "inf" : "-inf");
    char text[40];
    int decimals = 0;
    for (;; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    double shortest = strtod(text, NULL);
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", (int)max64(decimals - exponent, 1), shortest);
    return json_new_spelt(shortest, text);
}

/* DuckDB's own text has no zero before the point where all of a decimal's digits come after it. */
static Json *decimal_value(DuckInt128 scaled, int scale)
{
    __uint128_t rest = (__uint128_t)(uint64_t)scaled.upper << 64 | scaled.lower;
    rest = scaled.upper < 0 ? -rest : rest;
    char text[48] = {0}, *at = text + sizeof text - 1;
    for (int digits = 0; rest > 0 || digits <= scale; digits++, rest /= 10) {
        if (digits == scale && scale > 0)
            *--at = '.';
        *--at = (char)('0' + rest % 10);
    }
    if (scaled.upper < 0)
        *--at = '-';
    return json_new_string(at);
}

static Json *text_value(const DuckString *string, bool escape)
{
    enum { LONGEST = INT32_MAX / 4 }; /* far beyond the limit for a record, even when escaped */
    const char *at = string->length <= DUCK_INLINE_LENGTH ? string->bytes : string->pointer;
    const char *end = at + min64(string->length, LONGEST);
    if (!escape)
        return json_new_text(at, end - at);
    AUTO_FREE Buffer text = {0};
    for (;; at++) {
        int64_t sound = leading_utf8(at, end - at);
        buffer_append(&text, at, sound);
        if ((at += sound) == end)
            return json_new_text(text.items, text.count);
        static const char digits[] = "0123456789abcdef";
        buffer_append(&text, (char[]){'\\', 'x', digits[(uint8_t)*at >> 4], digits[*at & 15]}, 4);
    }
}

/* A vector's values, with what is slow to ask for each of them. */
typedef struct {
    void *vector, *type;
    DuckType id;
    const void *data;
    const uint64_t *valid; /* a bit for each value, or NULL if all are */
    bool version_1;
} Values;

static Values values_of(const Duck *duck, void *vector, bool version_1)
{
    void *type = duck->vector_get_column_type(vector);
    return (Values){
        vector,   type, duck->get_type_id(type), duck->vector_get_data(vector), duck->vector_get_validity(vector),
        version_1};
}

static Json *value_at(const Duck *duck, const Values *values, int64_t index);

static Json *list_at(const Duck *duck, const Values *values, int64_t index)
{
    DuckList list = ((const DuckList *)values->data)[index];
    Values items = values_of(duck, duck->list_vector_get_child(values->vector), values->version_1);
    Json *array = json_new_array();
    for (uint64_t i = 0; i < list.length; i++)
        json_push(array, value_at(duck, &items, list.offset + i));
    duck->destroy_logical_type(&items.type);
    return array;
}

/* DuckDB holds a map as a list of {key, value}. */
static Json *map_at(const Duck *duck, const Values *values, int64_t index)
{
    AUTO(Json) *entries = list_at(duck, values, index);
    Json *object = json_new_object();
    for (int64_t i = 0; i < json_length(entries); i++) {
        JsonMember key = json_first(json_at(entries, i));
        json_set(object, json_as_string(key.value, ""), json_clone(json_next(key).value));
    }
    return object;
}

static Json *struct_at(const Duck *duck, const Values *values, int64_t index)
{
    Json *object = json_new_object();
    for (uint64_t i = 0; i < duck->struct_type_child_count(values->type); i++) {
        char *name = duck->struct_type_child_name(values->type, i);
        Values member = values_of(duck, duck->struct_vector_get_child(values->vector, i), values->version_1);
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
    if (values->version_1 && (values->id == DUCK_BLOB || values->id == DUCK_DECIMAL || values->id == DUCK_MAP))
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
        return json_new_unsigned(AS(uint64_t));
    case DUCK_FLOAT:
        return values->version_1 ? json_new_real(AS(float)) : real_value(AS(float), true);
    case DUCK_DOUBLE:
        return values->version_1 ? json_new_real(AS(double)) : real_value(AS(double), false);
    case DUCK_VARCHAR:
    case DUCK_BLOB:
        return text_value(&AS(DuckString), values->id == DUCK_BLOB);
    case DUCK_DECIMAL:
        return decimal_value(AS(DuckInt128), duck->decimal_scale(values->type));
    case DUCK_MAP:
        return map_at(duck, values, index);
    case DUCK_LIST:
        return list_at(duck, values, index);
    case DUCK_STRUCT:
        return struct_at(duck, values, index);
    default:
        return NULL;
    }
}

Json *duck_value(const Duck *duck, void *vector, int64_t index, bool raw_bytes)
{
    Values values = values_of(duck, vector, false);
    if (raw_bytes && values.id == DUCK_BLOB)
        values.id = DUCK_VARCHAR;
    Json *value = value_at(duck, &values, index);
    duck->destroy_logical_type(&values.type);
    return value;
}

Json *duck_version_1_value(const Duck *duck, void *vector, int64_t index)
{
    Values values = values_of(duck, vector, true);
    Json *value = value_at(duck, &values, index);
    duck->destroy_logical_type(&values.type);
    return value;
}
