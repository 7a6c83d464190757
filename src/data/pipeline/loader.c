#include "data/pipeline/loader.h"

#include "data/pipeline/remote_chunks.h"
#include "data/pipeline/stream_plan.h"
#include "dist/exchange.h"
#include "tokenizer/broadcast.h"

/* A chunk is found during one step, read and tokenised during the next, and used after that. */
enum { STEPS_AHEAD = 3 };

struct DataLoader {
    Mesh *mesh;
    Stream *stream;
    BatchLayout layout;
    RemoteChunks *remote; /* NULL if rank 0 reads whole batches */
    Exchange exchange;
    bool reads_pairs;
    ObjectiveMix objective; /* unless it does */
    bool has_noted_declined;

    /* The copies on ranks other than 0. */
    Settings *settings;
    Tokenizer *tokenizer;
    ChatTemplate *chat;
};

/* A planned span, as rank 0 describes it to its holder and to the ranks that train on it. */
typedef struct {
    uint64_t key;
    int64_t chunk; /* its number, or if rank 0 holds it, the span's place in the plan */
    int32_t example, first, count, source, holder;
} Route;
typedef ARRAY(Route) Routes;

static bool copy_settings(DataLoader *loader, StreamParts *parts)
{
    static const char *const needed[] = {"task", "data.", NULL};
    AUTO(Json) *all = loader->stream ? settings_stored(parts->settings) : NULL;
    AUTO(Json) *subset = settings_subset(all, needed);
    AUTO(Json) *received = mesh_broadcast_json(loader->mesh, subset);
    if (loader->stream)
        return true;
    parts->settings = loader->settings = settings_parse(COMMAND_TRAIN, NULL, 0, NULL, &(Error){0});
    return received && settings_inherit(loader->settings, received, &(Error){0});
}

static bool copy_format(DataLoader *loader, PieceFormat *format)
{
    InputSpec *spec = &format->input_spec;
    BROADCAST(loader->mesh, *format); /* its pointers say only what there is to copy */
    if (spec->tokenizer)
        loader->tokenizer = tokenizer_broadcast(loader->stream ? spec->tokenizer : NULL, loader->mesh);
    if (loader->stream || !spec->tokenizer)
        return true;
    spec->tokenizer = loader->tokenizer;
    if (!spec->tokenizer || !spec->chat)
        return spec->tokenizer;
    return (spec->chat = loader->chat = chat_template_open(spec->tokenizer, !spec->source_is_prompt, &(Error){0}));
}

/* Whether this rank can make examples as the stream does. */
static bool copy_parts(DataLoader *loader, StreamParts *parts)
{
    BROADCAST(loader->mesh, parts->is_synthetic);
    bool has_settings = copy_settings(loader, parts);
    if (!copy_format(loader, &parts->format) || !has_settings)
        return false;
    const Tokenizer *tokenizer = parts->format.input_spec.tokenizer;
    loader->reads_pairs = parts->format.are_pairs;
    if (parts->is_synthetic)
        loader->objective = objective_synthetic(parts->settings, tokenizer);
    return parts->is_synthetic || loader->reads_pairs ||
           objective_mix(parts->settings, tokenizer, &loader->objective, &(Error){0});
}

DataLoader *loader_new(Mesh *mesh, Stream *stream, BatchLayout layout)
{
    DataLoader *loader = NEW(DataLoader);
    *loader = (DataLoader){mesh, stream, layout, .exchange = exchange_new(mesh)};
    StreamParts parts = stream ? stream_parts(stream) : (StreamParts){0};
    if (mesh->ranks == 1 || !mesh_decide(mesh, parts.prefetcher) ||
        !mesh->all_reduce_min(mesh, copy_parts(loader, &parts)))
        return loader;
    ExampleLimits limits = stream ? stream_limits(stream) : (ExampleLimits){0};
    int64_t ahead = STEPS_AHEAD * layout.batch_size * (limits.source + limits.target);
    loader->remote =
        stream ? remote_chunks_lead(mesh, parts.prefetcher, ahead) : remote_chunks_follow(mesh, parts.format);
    return loader;
}

void loader_free(DataLoader *loader)
{
    RELEASE(remote_chunks_free, loader->remote);
    RELEASE(chat_template_free, loader->chat);
    RELEASE(tokenizer_free, loader->tokenizer);
    RELEASE(settings_free, loader->settings);
    exchange_free(&loader->exchange);
    free(loader);
}

/* The ranks of the tensor-parallel group that trains on an example. */
static Range trainers_of(const DataLoader *loader, int64_t examples, int64_t example)
{
    const int *size = loader->layout.grid.size;
    int64_t group = micro_batch_of(examples, loader->layout.micro_batches, example) % size[AXIS_DATA];
    return (Range){group * size[AXIS_TENSOR], size[AXIS_TENSOR]};
}

static bool includes(Range ranks, int rank)
{
    return rank >= ranks.first && rank < ranks.first + ranks.count;
}

static void put_for_all(Exchange *exchange, Range ranks, const void *bytes, int64_t count)
{
    for (int64_t i = 0; i < ranks.count; i++)
        exchange_put(exchange, (int)(ranks.first + i), bytes, count);
}

/* Returns the routes that this rank has a part in. */
static Routes scatter_routes(DataLoader *loader, const BatchPlan *plan)
{
    Exchange *exchange = &loader->exchange;
    for (int64_t i = 0; i < plan->spans.count; i++) {
        const PlannedSpan *planned = &plan->spans.items[i];
        Span span = planned->span;
        Route route = {planned->key,
                       span.chunk->holder > 0 ? span.chunk->number : i,
                       (int32_t)planned->example,
                       span.first,
                       span.count,
                       span.source,
                       span.chunk->holder};
        Range trainers = trainers_of(loader, plan->examples, route.example);
        put_for_all(exchange, trainers, &route, sizeof route);
        if (!includes(trainers, route.holder))
            EXCHANGE_PUT(exchange, route.holder, route);
    }
    exchange_run(exchange);
    Routes routes = {0};
    for (Route route; exchange_has_more(exchange, 0);) {
        EXCHANGE_TAKE(exchange, 0, route);
        ARRAY_PUSH(&routes, route);
    }
    return routes;
}

static void exchange_tokens(DataLoader *loader, const BatchPlan *plan, const Routes *routes)
{
    for (int64_t i = 0; i < routes->count; i++) {
        Route route = routes->items[i];
        if (route.holder != loader->mesh->rank)
            continue;
        const Chunk *chunk = route.holder == 0 ? plan->spans.items[route.chunk].span.chunk
                                               : remote_chunks_find(loader->remote, route.chunk);
        put_for_all(&loader->exchange, trainers_of(loader, plan->examples, route.example),
                    chunk->tokens.items + route.first, route.count * (int64_t)sizeof(int32_t));
    }
    exchange_run(&loader->exchange);
}

static void make_examples(DataLoader *loader, int64_t examples, const Routes *routes, Batch *batch)
{
    AUTO_FREE Ids tokens = {0};
    for (int64_t example = 0, next = 0; example < examples; example++) {
        bool is_own = includes(trainers_of(loader, examples, example), loader->mesh->rank);
        Route route = {0};
        for (tokens.count = 0; next < routes->count && routes->items[next].example == example; next++) {
            route = routes->items[next];
            if (!is_own)
                continue;
            ARRAY_RESERVE(&tokens, route.count);
            exchange_take(&loader->exchange, route.holder, tokens.items + tokens.count,
                          route.count * (int64_t)sizeof(int32_t));
            tokens.count += route.count;
        }
        if (is_own)
            batch_add_row(batch, loader->reads_pairs ? NULL : &loader->objective, &tokens, route.source, route.key);
        else
            batch_add(batch, NULL, 0, NULL, 0);
    }
}

static void count_elsewhere(const DataLoader *loader, Batch *batch)
{
    int64_t tokens = batch_tokens(batch), labels = count_labels(batch);
    bool speaks_for_group = grid_at(loader->layout.grid, loader->mesh->rank).index[AXIS_TENSOR] == 0;
    uint64_t totals[] = {speaks_for_group ? tokens : 0, speaks_for_group ? labels : 0};
    loader->mesh->all_reduce_sum(loader->mesh, totals, COUNT_OF(totals));
    batch->tokens_elsewhere = (int64_t)totals[0] - tokens;
    batch->labels_elsewhere = (int64_t)totals[1] - labels;
}

/* On rank 0, while the others serve. */
static bool plan_batch(DataLoader *loader, BatchPlan *plan, Error *err)
{
    remote_chunks_exchange(loader->remote);
    if (!stream_plan(loader->stream, loader->layout.batch_size, plan, err))
        return false;
    StreamParts parts = stream_parts(loader->stream);
    const Source *declined = prefetcher_declined_source(parts.prefetcher);
    if (declined && !loader->has_noted_declined)
        report_note(parts.reporter,
                    "some ranks cannot read %s or its index, so rank 0 reads for them all; put the data and pawl's "
                    "cache on a shared file system to avoid that",
                    declined->name);
    loader->has_noted_declined |= declined != NULL;
    return true;
}

bool loader_next(DataLoader *loader, Batch *batch, Error *err)
{
    Mesh *mesh = loader->mesh;
    if (!loader->remote || !RANK0_DECIDES(mesh, batch->examples == 0)) {
        if (!RANK0_DECIDES(mesh,
                           batch->examples > 0 || stream_next(loader->stream, loader->layout.batch_size, batch, err)))
            return false;
        batch_broadcast(batch, mesh);
        return true;
    }
    __attribute__((cleanup(batch_plan_free))) BatchPlan plan = {0};
    bool is_planned = loader->stream && plan_batch(loader, &plan, err);
    remote_chunks_serve(loader->remote);
    if (!mesh_decide(mesh, is_planned))
        return false;
    BROADCAST(mesh, plan.examples);
    AUTO_FREE Routes routes = scatter_routes(loader, &plan);
    exchange_tokens(loader, &plan, &routes);
    batch_clear(batch);
    make_examples(loader, plan.examples, &routes, batch);
    count_elsewhere(loader, batch);
    return true;
}
