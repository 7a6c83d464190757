/* What carries tensors between the devices of some ranks. Each of them makes the same calls in the same order, and
 * these take effect in order with its back end's. */
#pragma once

#include "backend/backend.h"

/* What goes to one rank, and where what comes from it is put. For the rank itself, it is a copy. */
typedef struct {
    Tensor sent, received;
} SendRecv;

typedef struct Transfer Transfer;

struct Link {
    /* Starts a swap with each rank. The tensors are not to be touched until it is finished, unless it returns NULL.
     * They may have gaps between their rows only if all ranks say `with_gaps`. */
    Transfer *(*start)(Link *self, const SendRecv *peers, bool with_gaps);
    /* Helps transfers along, without waiting. NULL if they need no help. */
    void (*progress)(Link *self);
    void (*finish)(Link *self, Transfer *transfer);
    /* Gives every rank the same sum. Both tensors are F32 with no gaps between their rows, and they may be one. */
    void (*all_reduce)(Link *self, Tensor x, Tensor out);
    /* It may wait for the other ranks to do the same. */
    void (*close)(Link *self);
};

static inline void link_close(Link *link)
{
    link->close(link);
}

/* Names a link while it forms. One rank makes it, and the mesh hands it to the others. */
struct LinkId {
    char bytes[128];
};
