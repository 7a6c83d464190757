/* A communicator among the devices of some ranks, like a process group. Every rank makes the same calls in the same
 * order, and they take effect in order with its back end's ops. */
#pragma once

#include "backend/backend.h"

/* What is sent to one peer, and where what it sends is received. For the rank itself, this is a copy. */
typedef struct {
    Tensor sent, received;
} SendRecv;

typedef struct Transfer Transfer;

struct Link {
    /* Starts a send and a receive with each rank. Unless it returns NULL, the tensors must not be touched before
     * finish(). Their rows may be strided only if all ranks say `with_gaps`. */
    Transfer *(*start)(Link *self, const SendRecv *peers, bool with_gaps);
    /* Makes progress on open transfers, without waiting. NULL if they progress by themselves. */
    void (*progress)(Link *self);
    void (*finish)(Link *self, Transfer *transfer);
    /* Gives every rank the same sum. Both tensors are contiguous F32, and may be the same. */
    void (*all_reduce)(Link *self, Tensor x, Tensor out);
    /* It may wait for the other ranks to do the same. */
    void (*close)(Link *self);
};

static inline void link_close(Link *link)
{
    link->close(link);
}

/* Identifies a link while it forms, as an ncclUniqueId does. One rank creates it, and MPI broadcasts it. */
struct LinkId {
    char bytes[128];
};
