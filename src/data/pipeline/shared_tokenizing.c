#include "data/pipeline/shared_tokenizing.h"

#include "base/threads.h"
#include "tokenizer/broadcast.h"

/* A chunk is read during one step, lent for the next, and used after that. */
enum { STEPS_AHEAD = 3 };

struct SharedTokenizing {
    Mesh *mesh;
    Buffer *sent, *received; /* for each rank */

    /* On rank 0. */
    Prefetcher *prefetcher;
    bool has_lent;

    /* On the others. */
    Tokenizer *tokenizer;
    EncodeMode mode;
    pthread_t thread;
    bool is_working;
};

SharedTokenizing *shared_tokenizing_new(Mesh *mesh, Stream *stream, int64_t batch_size)
{
    Prefetcher *prefetcher = stream ? stream_text_prefetcher(stream) : NULL;
    if (mesh->ranks == 1 || !mesh_decide(mesh, prefetcher))
        return NULL;
    SharedTokenizing *shared = NEW(SharedTokenizing);
    *shared = (SharedTokenizing){mesh, NEW_ARRAY(Buffer, mesh->ranks), NEW_ARRAY(Buffer, mesh->ranks),
                                 .prefetcher = prefetcher};
    shared->tokenizer = tokenizer_broadcast(prefetcher ? prefetcher_tokenizer(prefetcher, &shared->mode) : NULL, mesh);
    BROADCAST(mesh, shared->mode);
    if (prefetcher) {
        ExampleLimits limits = stream_limits(stream);
        prefetcher_share(prefetcher, mesh->ranks, STEPS_AHEAD * batch_size * (limits.source + limits.target));
    }
    return shared;
}

static void *tokenise_share(void *context)
{
    SharedTokenizing *shared = context;
    tokenise_lent(shared->tokenizer, shared->mode, &shared->received[0], &shared->sent[0]);
    return NULL;
}

static void finish_share(SharedTokenizing *shared)
{
    if (shared->is_working)
        pthread_join(shared->thread, NULL);
    shared->is_working = false;
}

void shared_tokenizing_free(SharedTokenizing *shared)
{
    finish_share(shared);
    for (int rank = 0; rank < shared->mesh->ranks; rank++) {
        free(shared->sent[rank].items);
        free(shared->received[rank].items);
    }
    RELEASE(tokenizer_free, shared->tokenizer);
    free(shared->sent);
    free(shared->received);
    free(shared);
}

void shared_tokenizing_exchange(SharedTokenizing *shared)
{
    Mesh *mesh = shared->mesh;
    bool lends = shared->prefetcher && prefetcher_lend(shared->prefetcher, shared->sent);
    if (!mesh_decide(mesh, lends || shared->has_lent))
        return;
    shared->has_lent = lends;
    finish_share(shared);
    mesh->all_to_all(mesh, shared->sent, shared->received);
    for (int rank = 0; rank < mesh->ranks; rank++) {
        shared->sent[rank].count = 0;
        if (shared->prefetcher)
            prefetcher_take_back(shared->prefetcher, &shared->received[rank]);
    }
    if (shared->tokenizer && shared->received[0].count > 0)
        shared->is_working = thread_start(&shared->thread, tokenise_share, shared);
}
