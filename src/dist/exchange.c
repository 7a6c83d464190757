#include "dist/exchange.h"

#include <string.h>

Exchange exchange_new(Mesh *mesh)
{
    return (Exchange){mesh, NEW_ARRAY(Buffer, mesh->ranks), NEW_ARRAY(Buffer, mesh->ranks),
                      NEW_ARRAY(int64_t, mesh->ranks)};
}

void exchange_free(Exchange *exchange)
{
    for (int rank = 0; rank < exchange->mesh->ranks; rank++) {
        free(exchange->sent[rank].items);
        free(exchange->received[rank].items);
    }
    free(exchange->sent);
    free(exchange->received);
    free(exchange->taken);
}

void exchange_put(Exchange *exchange, int to, const void *bytes, int64_t count)
{
    buffer_append(&exchange->sent[to], bytes, count);
}

void exchange_run(Exchange *exchange)
{
    Mesh *mesh = exchange->mesh;
    mesh->all_to_all(mesh, exchange->sent, exchange->received);
    Buffer to_self = exchange->sent[mesh->rank];
    exchange->sent[mesh->rank] = exchange->received[mesh->rank];
    exchange->received[mesh->rank] = to_self;
    for (int rank = 0; rank < mesh->ranks; rank++)
        exchange->sent[rank].count = exchange->taken[rank] = 0;
}

bool exchange_has_more(const Exchange *exchange, int from)
{
    return exchange->taken[from] < exchange->received[from].count;
}

void exchange_take(Exchange *exchange, int from, void *bytes, int64_t count)
{
    assert(exchange->taken[from] + count <= exchange->received[from].count);
    if (count > 0)
        memcpy(bytes, exchange->received[from].items + exchange->taken[from], count);
    exchange->taken[from] += count;
}
