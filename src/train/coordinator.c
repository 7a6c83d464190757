#include "train/coordinator.h"

#include <string.h>

#include "base/random.h"
#include "store/checkpoint/shard_reader.h"
#include "store/model/placement.h"

int coordinator_signal(const Coordinator *c)
{
    return c->signal && *c->signal ? *c->signal : c->agreed_signal;
}

static bool any_rank_signalled(Interrupt *self)
{
    Coordinator *c = (Coordinator *)self;
    c->agreed_signal = c->mesh->all_reduce_max_delayed(c->mesh, coordinator_signal(c));
    return c->agreed_signal != 0;
}

static void abort_on_fault(FaultWatcher *self, const Error *fault)
{
    Mesh *mesh = ((Coordinator *)((char *)self - offsetof(Coordinator, watcher)))->mesh;
    Error reason = *fault;
    error_prepend(&reason, "rank %d", mesh->rank);
    mesh->abort(mesh, &reason);
}

Coordinator coordinator_new(Engine *engine, Mesh *mesh, Disk *disk, const volatile sig_atomic_t *signal)
{
    *engine = (Engine){.grid = ONE_PROCESS};
    return (Coordinator){{any_rank_signalled}, {abort_on_fault}, mesh ? mesh : mesh_alone(), engine,
                         .signal = signal,     .disk = disk};
}

void coordinator_release(Coordinator *c)
{
    RELEASE(shard_writer_free, c->shard_writer);
    if (c->engine->backend) /* closing a link waits for the other ranks to do the same */
        mesh_finish(c->mesh);
    engine_release(c->engine);
    RELEASE(model_free, c->model);
}

/* Replicated tensors are updated on each rank, and would drift apart if the ranks rounded differently. */
static bool check_same_arithmetic(Mesh *mesh, const Backend *backend, Error *err)
{
    int64_t hash = (int64_t)(random_fold_name(0, backend->instruction_set) >> 1);
    int64_t least = mesh->all_reduce_min(mesh, hash), most = -mesh->all_reduce_min(mesh, -hash);
    if (least != most && backend->gpu_count > 0)
        return refuse(err, "the ranks' GPUs are not all of one model, with one version of CUDA");
    return least == most ||
           refuse(err, "the ranks' processors have different instruction sets; name one that all have, "
                       "as in mpirun -x PAWL_INSTRUCTION_SET=avx2");
}

/* It compares serial numbers, since a scheduler may show each rank only its own GPU. */
static bool check_distinct_gpus(Mesh *mesh, const Backend *backend, Error *err)
{
    if (backend->gpu_count == 0)
        return true;
    if (mesh->rank > 0) {
        mesh->send(mesh, &backend->serial, sizeof backend->serial);
        return true;
    }
    AUTO_FREE uint64_t *serials = NEW_ARRAY(uint64_t, mesh->ranks);
    serials[0] = backend->serial;
    for (int rank = 1; rank < mesh->ranks; rank++)
        mesh->receive(mesh, rank, &serials[rank], sizeof *serials);
    for (int rank = 1; rank < mesh->ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (serials[other] == serials[rank])
                return refuse(err, "ranks %d and %d would share a GPU; start one rank for each, or give device=cpu",
                              other, rank);
    return true;
}

bool coordinator_open(Coordinator *c, Backend *backend, int64_t threads, Reporter *reporter, Error *err)
{
    Mesh *mesh = c->mesh;
    struct {
        Device device;
        int64_t threads;
        bool tf32;
    } choice = {backend && backend->gpu_count > 0 ? DEVICE_GPU : DEVICE_CPU, threads, backend && backend->tf32};
    shards_finish_verifying(mesh);
    if (!mesh_proceed(mesh))
        return false;
    BROADCAST(mesh, choice);
    if (choice.threads == 0 && mesh->leaves_cores_idle)
        report_warning(reporter,
                       "mpirun has pinned the ranks to some of this host's cores; --bind-to none uses them all");
    if (mesh->rank > 0)
        backend = placement_backend(choice.device, choice.threads, mesh, err);
    c->engine->backend = backend;
    if (!mesh_all_succeed(mesh, backend, err) || !backend)
        return false;
    backend->tf32 = choice.tf32;
    backend->watcher = mesh->ranks > 1 ? &c->watcher : NULL;
    c->others_room = mesh->all_reduce_min(mesh, mesh->rank > 0 ? placement_room(backend) : INT64_MAX);
    return check_same_arithmetic(mesh, backend, err) && check_distinct_gpus(mesh, backend, err);
}

int64_t coordinator_room(const Coordinator *c)
{
    return min64(placement_room(c->engine->backend), c->others_room);
}

static void broadcast_model(Coordinator *c)
{
    Mesh *mesh = c->mesh;
    Model blank = {0}, model = mesh->rank == 0 ? *c->engine->train_step->model : blank;
    AUTO(Json) *config = mesh_broadcast_json(mesh, model.config);
    BROADCAST_ARRAY(mesh, &model.params);
    BROADCAST_ARRAY(mesh, &model.lora.targets);
    BROADCAST(mesh, model.lora.rank);
    BROADCAST(mesh, model.lora.alpha);
    BROADCAST(mesh, model.lora.dropout);
    BROADCAST(mesh, model.lora.rank_stabilized);
    if (mesh->rank == 0)
        return;
    c->model = model_new(config, HEAD_INIT_SCALED, "rank 0's config", &(Error){0});
    assert(c->model);
    free(c->model->params.items);
    c->model->params = model.params;
    c->model->lora = model.lora;
}

static void broadcast_programs(Coordinator *c, const Settings *settings)
{
    Engine *engine = c->engine;
    struct {
        __typeof__((Settings){0}.optim) optim;
        Precision precision;
        StepShape step;
        ExampleLimits eval_limits;
        int64_t eval_capacity;
    } plan = {0};
    if (c->mesh->rank == 0) {
        plan.optim = settings->optim;
        plan.precision = settings->precision;
        plan.step = engine->train_step->shape;
        plan.eval_limits = engine->evaluator ? engine->evaluator->limits : plan.eval_limits;
        plan.eval_capacity = engine->evaluator ? engine->evaluator->capacity : 0;
    }
    broadcast_model(c);
    BROADCAST(c->mesh, plan);
    engine->grid = plan.step.sharding.grid = grid_at(plan.step.sharding.grid, c->mesh->rank);
    if (c->mesh->rank == 0)
        return;
    engine->train_step = train_step_new(engine->backend, c->model,
                                        &(Settings){.precision = plan.precision, .optim = plan.optim}, plan.step);
    if (plan.eval_capacity > 0)
        engine->evaluator = evaluator_new(engine->backend, c->model, plan.step.sharding, plan.eval_limits,
                                          plan.eval_capacity, INT64_MAX);
}

SplitWeights coordinator_split_weights(const Coordinator *c)
{
    const Sharding *sharding = &c->engine->train_step->shape.sharding;
    bool is_split = sharding->of_weights || sharding->grid.size[AXIS_TENSOR] > 1;
    return is_split ? (SplitWeights){c->mesh, sharding, c->engine->links} : (SplitWeights){0};
}

bool coordinator_allocate(Coordinator *c, const Settings *settings, int64_t arena_bytes, Error *err)
{
    Engine *engine = c->engine;
    broadcast_programs(c, settings);
    if (coordinator_split_weights(c).mesh) /* then all ranks generate */
        BROADCAST(c->mesh, arena_bytes);
    for (Axis axis = 0; axis < AXES; axis++)
        if (engine->grid.size[axis] > 1)
            engine->links[axis] = mesh_link(c->mesh, engine->grid, axis, engine->backend);
    return mesh_all_succeed(c->mesh, engine_allocate(engine, arena_bytes, err), err);
}

DataLoader *coordinator_loader(const Coordinator *c, Stream *stream)
{
    StepShape shape = c->engine->train_step->shape;
    return loader_new(c->mesh, stream, (BatchLayout){shape.sharding.grid, shape.batch_size, shape.micro_batches});
}

bool coordinator_step(Coordinator *c, const Batch *batch, StepSpec spec, StepResult *result)
{
    Trace *trace = &c->engine->trace;
    if (c->mesh->rank > 0)
        trace_add(trace, (Event){EVENT_DATA, .start = c->idle_since});
    double start = trace_now(trace);
    BROADCAST(c->mesh, spec);
    mesh_set_in_step(c->mesh, true);
    bool done = train_step_run(c->engine->train_step, batch, spec, &c->any_rank_signalled, result);
    mesh_set_in_step(c->mesh, false);
    trace_add(trace, (Event){EVENT_STEP, .start = start});
    c->idle_since = trace_now(trace);
    return done;
}

bool coordinator_load(Coordinator *c, ShardedTensors *tensors, TensorSet *source, Error *err)
{
    AUTO_FREE bool *loaded = NEW_ARRAY(bool, tensors->params.count);
    if (!shards_load(c->mesh, c->engine->grid, tensors, source, loaded, err))
        return false;
    AUTO_FREE float *values = NEW_ARRAY(float, TENSOR_PIECE);
    for (TensorPiece piece = {0}; weights_next_piece(&tensors->params, &piece);) {
        if (loaded[piece.index])
            continue;
        if (!RANK0_DECIDES(c->mesh, weights_read_piece(&tensors->params, piece, source, values, err)))
            return false;
        c->mesh->broadcast(c->mesh, values, piece.elements.count * (int64_t)sizeof *values);
        engine_write_piece(c->engine, tensors, piece, values);
    }
    return true;
}

/* What rank 0 may ask of the ranks that wait in coordinator_serve(). */
typedef enum { REQUEST_PIECE, REQUEST_START_WRITING, REQUEST_POLL_WRITING } SaveRequest;

static void ask(Coordinator *c, SaveRequest request)
{
    mesh_proceed(c->mesh);
    BROADCAST(c->mesh, request);
}

typedef struct {
    bool of_optimizer;
    TensorPiece piece;
} PieceRequest;

/* Of the elements that several ranks hold, the first of them contributes its copy. */
static Overlap contribution(const Param *param, Grid grid, Range elements)
{
    return param_is_same_copy(param, grid, grid_at(grid, 0)) ? param_overlap(param, grid, elements) : (Overlap){0};
}

/* Each rank sends its part of the piece, and rank 0 puts them together in `values`, which only it has. */
static void gather_piece(Coordinator *c, PieceRequest request, float *values)
{
    Mesh *mesh = c->mesh;
    BROADCAST(mesh, request);
    const ShardedTensors *tensors = request.of_optimizer ? &c->engine->optimizer : &c->engine->weights;
    const Param *param = &tensors->params.items[request.piece.index];
    AUTO_FREE float *part = reallocate(NULL, request.piece.elements.count, sizeof *part);
    AUTO_FREE Overlap local = contribution(param, c->engine->grid, request.piece.elements);
    weights_get(tensors->local, (TensorPiece){request.piece.index, local.held}, part);
    if (!values) {
        mesh->send(mesh, part, local.held.count * (int64_t)sizeof *part);
        return;
    }
    for (int rank = 0; rank < mesh->ranks; rank++) {
        AUTO_FREE Overlap theirs = contribution(param, grid_at(c->engine->grid, rank), request.piece.elements);
        if (rank > 0)
            mesh->receive(mesh, rank, part, theirs.held.count * (int64_t)sizeof *part);
        for (int64_t r = 0, at = 0; r < theirs.runs.count; at += theirs.runs.items[r++].count)
            memcpy(values + theirs.runs.items[r].first, part + at, theirs.runs.items[r].count * sizeof *part);
    }
}

static void read_piece(Coordinator *c, const ShardedTensors *tensors, TensorPiece piece, float *values)
{
    AUTO_FREE Overlap local = param_overlap(&tensors->params.items[piece.index], c->engine->grid, piece.elements);
    if (local.held.count == piece.elements.count) {
        weights_get(tensors->local, (TensorPiece){piece.index, local.held}, values);
        return;
    }
    ask(c, REQUEST_PIECE);
    gather_piece(c, (PieceRequest){tensors == &c->engine->optimizer, piece}, values);
}

static void read_weights(void *c, TensorPiece piece, float *values)
{
    read_piece(c, &((Coordinator *)c)->engine->weights, piece, values);
}

static void read_optimizer(void *c, TensorPiece piece, float *values)
{
    read_piece(c, &((Coordinator *)c)->engine->optimizer, piece, values);
}

TensorSet *coordinator_view(Coordinator *c, const ShardedTensors *tensors)
{
    PieceHandler *read = tensors == &c->engine->weights ? read_weights : read_optimizer;
    return weights_view(&tensors->params, c->engine->backend, read, c);
}

static bool start_writing(Coordinator *c, Staging *draft, const Staging *staging, bool in_background)
{
    Engine *engine = c->engine;
    if (!c->shard_writer)
        c->shard_writer = shard_writer_new(c->mesh, engine->grid, c->disk, &engine->weights, &engine->optimizer);
    return shard_writer_start(c->shard_writer, draft, staging, in_background);
}

bool coordinator_start_writing(Coordinator *c, Staging *draft, const Staging *staging, bool in_background)
{
    ask(c, REQUEST_START_WRITING);
    return start_writing(c, draft, staging, in_background);
}

bool coordinator_poll_writing(Coordinator *c, bool wait)
{
    ask(c, REQUEST_POLL_WRITING);
    return shard_writer_poll(c->shard_writer, wait);
}

void coordinator_serve(Coordinator *c)
{
    for (SaveRequest request = REQUEST_PIECE; mesh_decide(c->mesh, false);) {
        BROADCAST(c->mesh, request);
        if (request == REQUEST_PIECE)
            gather_piece(c, (PieceRequest){0}, NULL);
        else if (request == REQUEST_START_WRITING)
            start_writing(c, NULL, NULL, false);
        else
            shard_writer_poll(c->shard_writer, false);
    }
}
