/* An all-to-all of values that hold no pointers. Each rank puts values for any ranks, itself included; all call
 * exchange_run(); and each takes what it was sent, in the order in which it was put. */
#pragma once

#include "dist/mesh.h"

typedef struct {
    Mesh *mesh;
    Buffer *sent, *received; /* for each rank */
    int64_t *taken;          /* of `received` */
} Exchange;

Exchange exchange_new(Mesh *mesh);
void exchange_free(Exchange *exchange);

void exchange_put(Exchange *exchange, int to, const void *bytes, int64_t count);
/* Collective. It discards what has not been taken. */
void exchange_run(Exchange *exchange);
bool exchange_has_more(const Exchange *exchange, int from);
void exchange_take(Exchange *exchange, int from, void *bytes, int64_t count);

#define EXCHANGE_PUT(exchange, to, variable) exchange_put(exchange, to, &(variable), sizeof(variable))
#define EXCHANGE_TAKE(exchange, from, variable) exchange_take(exchange, from, &(variable), sizeof(variable))

/* Of an ARRAY, which must be empty where it is taken. */
#define EXCHANGE_PUT_ARRAY(exchange, to, array)                                              \
    do {                                                                                     \
        EXCHANGE_PUT(exchange, to, (array)->count);                                          \
        exchange_put(exchange, to, (array)->items, (array)->count * sizeof *(array)->items); \
    } while (0)
#define EXCHANGE_TAKE_ARRAY(exchange, from, array)                                              \
    do {                                                                                        \
        EXCHANGE_TAKE(exchange, from, (array)->count);                                          \
        ARRAY_RESERVE(array, 0);                                                                \
        exchange_take(exchange, from, (array)->items, (array)->count * sizeof *(array)->items); \
    } while (0)
