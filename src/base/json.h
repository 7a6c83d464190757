/* JSON values: the one tree type for settings, configs, manifests and records.
 *
 * A NULL Json * is JSON's null, and also what a missing member gives, so look-ups can be chained. Objects keep their
 * members in the order of insertion. Containers own their items, and getters return borrowed pointers. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

typedef struct json_object Json;
typedef enum { JSON_NULL, JSON_BOOL, JSON_INTEGER, JSON_REAL, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonType;

enum { JSON_MAX_DEPTH = 64 };

void json_free(Json *json);
DEFINE_AUTO(Json, json_free)

/* Parses exactly one value. On failure the message says what is wrong but not where: that is the byte `*error_offset`,
 * if it is asked for. */
bool json_parse(const char *text, int64_t length, Json **out, int64_t *error_offset, Error *err);

/* json_line() gives a parsed number as it was written, except for -0 and integers beyond 64 bits. This makes it do so
 * for those too, given the `text` from which `json` was parsed. */
void json_keep_spelling(Json *json, const char *text, int64_t length);

/* For a literal in the program, which must be valid. */
Json *json_literal(const char *text);

/* A file of at most `limit` bytes that holds one object. Messages name the file and line. */
Json *json_read_object(const char *path, int64_t limit, Error *err);

/* On one line, or indented. Neither ends with a newline. */
char *json_line(const Json *json);
char *json_indented(const Json *json);

/* A copy of a string, or else json_line(). */
char *json_text(const Json *json);

JsonType json_kind(const Json *json);
bool json_is_number(const Json *json);
bool json_same(const Json *a, const Json *b);
Json *json_clone(const Json *json);
/* Another reference to the same value, which must then not change. Both belong to one thread. */
Json *json_share(const Json *json);

/* The value, or `otherwise` if it has another type. An integer is also a real. */
bool json_as_bool(const Json *json, bool otherwise);
int64_t json_as_integer(const Json *json, int64_t otherwise);
double json_as_real(const Json *json, double otherwise);
const char *json_as_string(const Json *json, const char *otherwise);

/* Bytes of a string, items of an array, members of an object; else 0. */
int64_t json_length(const Json *json);
Json *json_at(const Json *array, int64_t index);
Json *json_get(const Json *object, const char *key);
bool json_has(const Json *object, const char *key);

/* The items of a list, for which any other value counts as a list of one. */
int64_t json_item_count(const Json *json);
const Json *json_item(const Json *json, int64_t index);

/*     for (JsonMember m = json_first(object); m.key; m = json_next(m)) */
typedef struct {
    const char *key;
    Json *value;
    const void *entry;
} JsonMember;
JsonMember json_first(const Json *object);
JsonMember json_next(JsonMember member);

Json *json_new_object(void);
Json *json_new_array(void);
Json *json_new_bool(bool value);
Json *json_new_integer(int64_t value);
Json *json_new_unsigned(uint64_t value);
Json *json_new_real(double value);                        /* null if not finite, which JSON cannot express */
Json *json_new_spelt(double value, const char *spelling); /* a real that json_line() gives as `spelling` */
Json *json_new_string(const char *text);
Json *json_new_text(const char *bytes, int64_t length);

/* These return `value`, now owned by the container. */
Json *json_set(Json *object, const char *key, Json *value);
Json *json_push(Json *array, Json *value);
void json_remove(Json *object, const char *key);

/* `keys` end with NULL. */
void json_remove_all(Json *object, const char *const *keys);

/* Sets a copy of each of `members`, as Python's dict.update() does. */
void json_update(Json *object, const Json *members);

/* Reads a file in which pawl writes one JSON value a line, perhaps while it is being written. Users' data is read by
 * formats/records instead. */
typedef struct {
    char *text;     /* the current line */
    int64_t length; /* of that, with its newline */
    int64_t number; /* of that line, from 1 */
    int64_t offset; /* of its end */
    FILE *file;     /* NULL, with errno set, if it cannot be opened; it then has no lines */
    size_t capacity;
    Json *value;
} JsonLines;

JsonLines json_lines_open(const char *path);
void json_lines_close(JsonLines *lines);
#define AUTO_JSON_LINES __attribute__((cleanup(json_lines_close))) JsonLines

/* Moves to the next whole line, if there is one. */
bool json_lines_next(JsonLines *lines);

/* Parses the current line, which may end in a comma as an array's item does. NULL if it is not JSON. The value is valid
 * until the next call. */
const Json *json_lines_parse(JsonLines *lines);
