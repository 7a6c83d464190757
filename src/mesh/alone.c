#include <string.h>

#include "base/memory.h"
#include "mesh/mesh.h"

typedef struct {
    Mesh mesh;
    Grid grid;
} Alone;

static char *row_at(Tensor tensor, int64_t row)
{
    return (char *)tensor.data + row * tensor.stride * dtype_size(tensor.type);
}

void tensor_copy(Tensor from, Tensor to)
{
    for (int64_t row = 0; row < from.rows && from.data != to.data; row++)
        memcpy(row_at(to, row), row_at(from, row), from.cols * dtype_size(from.type));
}

static void arrange(Mesh *self, Grid grid)
{
    ((Alone *)self)->grid = grid;
}

static void broadcast(Mesh *self, void *bytes, int64_t count)
{
    (void)self, (void)bytes, (void)count;
}

static void receive(Mesh *self, int rank, void *bytes, int64_t count)
{
    (void)self, (void)rank;
    memset(bytes, 0, count);
}

static int64_t least(Mesh *self, int64_t value)
{
    (void)self;
    return value;
}

static int agree(Mesh *self, int flag)
{
    (void)self;
    return flag;
}

static Transfer *start(Mesh *self, Axis axis, const Swap *swaps)
{
    tensor_copy(swaps->sent, swaps->received);
    for (int peer = 1; peer < ((Alone *)self)->grid.size[axis]; peer++) {
        Tensor received = swaps[peer].received;
        for (int64_t row = 0; row < received.rows; row++)
            receive(self, peer, row_at(received, row), received.cols * dtype_size(received.type));
    }
    return NULL;
}

static void sum(Mesh *self, Axis axis, Tensor x, Tensor out)
{
    (void)self, (void)axis;
    tensor_copy(x, out);
}

static void close_alone(Mesh *self)
{
    free(self);
}

/* It has no leader to send to, and no transfer to finish. */
Mesh *mesh_alone(void)
{
    Alone *alone = NEW(Alone);
    alone->grid = ONE_PROCESS;
    alone->mesh = (Mesh){.ranks = 1,
                         .host_ranks = 1,
                         .core_sharers = 1,
                         .arrange = arrange,
                         .broadcast = broadcast,
                         .receive = receive,
                         .least = least,
                         .agree = agree,
                         .start = start,
                         .sum = sum,
                         .close = close_alone};
    return &alone->mesh;
}
