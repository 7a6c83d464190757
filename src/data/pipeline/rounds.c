#include "data/pipeline/rounds.h"

#include "base/threads.h"

typedef struct {
    int64_t epoch, number, count;
    Index *index;
} Round;

struct Rounds {
    const Source *source;
    RoundOrder order;
    bool same_every_epoch;
    Indexer *indexer; /* the background thread's while that runs */
    Round current, next;
    pthread_t thread;
    bool prefetching;
};

Rounds *rounds_new(const IndexerOptions *options, RoundOrder order, bool same_every_epoch)
{
    IndexerOptions kept_open = *options;
    kept_open.keeps_files_open = true;
    Rounds *rounds = NEW(Rounds);
    *rounds = (Rounds){options->source, order, same_every_epoch, .indexer = indexer_new(&kept_open)};
    return rounds;
}

static void wait_for_prefetch(Rounds *rounds)
{
    if (rounds->prefetching)
        thread_join(rounds->thread);
    rounds->prefetching = false;
}

void rounds_cancel(Rounds *rounds)
{
    indexer_cancel(rounds->indexer);
}

void rounds_free(Rounds *rounds)
{
    rounds_cancel(rounds);
    wait_for_prefetch(rounds);
    indexer_free(rounds->indexer);
    RELEASE(index_free, rounds->current.index);
    RELEASE(index_free, rounds->next.index);
    free(rounds);
}

static void build(Rounds *rounds, Round *round, int64_t *damaged_file, Error *err)
{
    AUTO_FREE FileSlices slices = slices_of_round(
        rounds->source, rounds->order, rounds->same_every_epoch ? 0 : round->epoch, round->number, &round->count);
    round->index = indexer_run(rounds->indexer, &slices, damaged_file, err);
}

static void *build_next(void *context)
{
    Rounds *rounds = context;
    int64_t damaged_file;
    Error met_again_later;
    build(rounds, &rounds->next, &damaged_file, &met_again_later);
    return NULL;
}

void rounds_prefetch(Rounds *rounds, int64_t epoch, int64_t round)
{
    if (rounds->prefetching)
        return;
    rounds->next = (Round){.epoch = epoch, .number = round};
    rounds->prefetching = thread_start(&rounds->thread, build_next, rounds);
}

const Index *rounds_get(Rounds *rounds, int64_t epoch, int64_t round, int64_t *count, int64_t *damaged_file, Error *err)
{
    wait_for_prefetch(rounds);
    RELEASE(index_free, rounds->current.index);
    if (rounds->next.epoch != epoch || rounds->next.number != round)
        RELEASE(index_free, rounds->next.index);
    rounds->current = (Round){epoch, round, rounds->next.count, TAKE(rounds->next.index)};
    if (!rounds->current.index)
        build(rounds, &rounds->current, damaged_file, err);
    *count = rounds->current.count;
    return rounds->current.index;
}
