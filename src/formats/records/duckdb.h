/* The part of DuckDB's C API that reading Parquet needs. Debian has no Parquet library, so this one is loaded at run
 * time, and declared here so that the build does not need it either. */
#pragma once

#include "base/error.h"

typedef struct {
    uint64_t unused[3];
    void *internal[3];
} DuckResult;

enum { DUCK_INLINE_LENGTH = 12 };
typedef union {
    struct {
        uint32_t length;
        char bytes[DUCK_INLINE_LENGTH];
    };
    struct {
        uint64_t length_and_prefix;
        const char *pointer; /* for anything longer */
    };
} DuckString;

typedef struct {
    uint64_t offset, length;
} DuckList;

typedef struct {
    uint64_t lower;
    int64_t upper;
} DuckInt128;

typedef enum {
    DUCK_BOOLEAN = 1,
    DUCK_INT8,
    DUCK_INT16,
    DUCK_INT32,
    DUCK_INT64,
    DUCK_UINT8,
    DUCK_UINT16,
    DUCK_UINT32,
    DUCK_UINT64,
    DUCK_FLOAT,
    DUCK_DOUBLE,
    DUCK_VARCHAR = 17,
    DUCK_BLOB = 18,
    DUCK_DECIMAL = 19,
    DUCK_LIST = 24,
    DUCK_STRUCT = 25,
    DUCK_MAP = 26,
} DuckType;

/* Each is duckdb_NAME. Every handle is a pointer, and an int result is 0 on success. */
#define DUCK_FUNCTIONS(F)                                                               \
    F(const char *, library_version, (void))                                            \
    F(int, create_config, (void **config))                                              \
    F(int, set_config, (void *config, const char *name, const char *value))             \
    F(void, destroy_config, (void **config))                                            \
    F(int, open_ext, (const char *path, void **database, void *config, char **problem)) \
    F(void, close, (void **database))                                                   \
    F(int, connect, (void *database, void **connection))                                \
    F(void, disconnect, (void **connection))                                            \
    F(int, prepare, (void *connection, const char *query, void **statement))            \
    F(const char *, prepare_error, (void *statement))                                   \
    F(void, destroy_prepare, (void **statement))                                        \
    F(int, execute_prepared_streaming, (void *statement, DuckResult *result))           \
    F(const char *, result_error, (DuckResult * result))                                \
    F(void, destroy_result, (DuckResult * result))                                      \
    F(uint64_t, column_count, (DuckResult * result))                                    \
    F(const char *, column_name, (DuckResult * result, uint64_t column))                \
    F(void *, column_logical_type, (DuckResult * result, uint64_t column))              \
    F(void *, fetch_chunk, (DuckResult result))                                         \
    F(void, destroy_data_chunk, (void **chunk))                                         \
    F(uint64_t, data_chunk_get_size, (void *chunk))                                     \
    F(void *, data_chunk_get_vector, (void *chunk, uint64_t column))                    \
    F(void *, vector_get_data, (void *vector))                                          \
    F(uint64_t *, vector_get_validity, (void *vector))                                  \
    F(void *, vector_get_column_type, (void *vector))                                   \
    F(void *, list_vector_get_child, (void *vector))                                    \
    F(void *, struct_vector_get_child, (void *vector, uint64_t index))                  \
    F(DuckType, get_type_id, (void *type))                                              \
    F(uint64_t, struct_type_child_count, (void *type))                                  \
    F(char *, struct_type_child_name, (void *type, uint64_t index))                     \
    F(void *, struct_type_child_type, (void *type, uint64_t index))                     \
    F(void *, list_type_child_type, (void *type))                                       \
    F(void *, map_type_value_type, (void *type))                                        \
    F(uint8_t, decimal_scale, (void *type))                                             \
    F(void, destroy_logical_type, (void **type))                                        \
    F(void, free, (void *memory))

typedef struct {
#define DUCK_MEMBER(Result, name, parameters) Result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    DUCK_FUNCTIONS(DUCK_MEMBER)
} Duck;

/* The library stays loaded until the program ends. */
bool duck_load(Duck *duck, Error *err);
