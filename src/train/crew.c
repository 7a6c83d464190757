#include "train/crew.h"

#include <string.h>

#include "base/random.h"
#include "store/model/placement.h"

#define SHARE_ARRAY(crew, array)                                                                \
    do {                                                                                        \
        int64_t count_ = (array)->count;                                                        \
        SHARE(crew, count_);                                                                    \
        if (!(crew)->leads) /* the leader's may be borrowed */                                  \
            ARRAY_RESERVE(array, count_ - (array)->count);                                      \
        (array)->count = count_;                                                                \
        (crew)->mesh->broadcast((crew)->mesh, (array)->items, count_ * sizeof *(array)->items); \
    } while (0)

void crew_summon(Crew *crew, Duty duty)
{
    if (crew->leads)
        SHARE(crew, duty);
}

static bool agree(Interrupt *self)
{
    Crew *crew = (Crew *)self;
    crew->agreed_signal = crew->mesh->agree(crew->mesh, crew_signal(crew));
    return crew->agreed_signal != 0;
}

int crew_signal(const Crew *crew)
{
    return crew->signal && *crew->signal ? *crew->signal : crew->agreed_signal;
}

/* Whether every rank has succeeded. If not, the leader gets the error of the first that failed. */
static bool all_succeed(Crew *crew, bool succeeded, Error *err)
{
    Mesh *mesh = crew->mesh;
    int first = (int)mesh->least(mesh, succeeded ? mesh->ranks : mesh->rank);
    if (first > 0 && first == mesh->rank)
        mesh->send(mesh, err, sizeof *err);
    if (first > 0 && first < mesh->ranks && crew->leads) {
        mesh->receive(mesh, first, err, sizeof *err);
        error_prepend(err, "rank %d", first);
    }
    return succeeded && first == mesh->ranks;
}

/* Each rank keeps its own copy of what is not cut, and copies that rounded differently would drift apart. */
static bool check_same_arithmetic(Crew *crew, Error *err)
{
    Mesh *mesh = crew->mesh;
    int64_t own = (int64_t)(random_fold_name(0, crew->backend->instruction_set) >> 1);
    int64_t least = mesh->least(mesh, own), most = -mesh->least(mesh, -own);
    if (least != most && crew->backend->cards > 0)
        return refuse(err, "the ranks' GPUs are not all of one model, with one version of CUDA");
    return least == most ||
           refuse(err, "the ranks' processors have different instruction sets; name one that all have, "
                       "as in mpirun -x PAWL_INSTRUCTION_SET=avx2");
}

/* A scheduler may show each rank only its own card, so counting them would not tell. */
static bool check_own_cards(Crew *crew, Error *err)
{
    Mesh *mesh = crew->mesh;
    if (crew->backend->cards == 0)
        return true;
    if (!crew->leads) {
        mesh->send(mesh, &crew->backend->serial, sizeof crew->backend->serial);
        return true;
    }
    AUTO_FREE uint64_t *serials = NEW_ARRAY(uint64_t, mesh->ranks);
    serials[0] = crew->backend->serial;
    for (int rank = 1; rank < mesh->ranks; rank++)
        mesh->receive(mesh, rank, &serials[rank], sizeof *serials);
    for (int rank = 1; rank < mesh->ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (serials[other] == serials[rank])
                return refuse(err, "ranks %d and %d would share a GPU; start one rank for each, or give device=cpu",
                              other, rank);
    return true;
}

static void abandon(FaultWatcher *self, const Error *fault)
{
    Mesh *mesh = ((Crew *)((char *)self - offsetof(Crew, watcher)))->mesh;
    mesh->abandon(mesh, fault);
}

/* A follower has no settings. */
bool crew_open(Crew *crew, Settings *settings, Reporter *reporter, Error *err)
{
    Mesh *mesh = crew->mesh;
    struct {
        Device device;
        int64_t threads;
        bool tf32;
    } chosen = {0};
    if (settings) {
        chosen.threads = settings->threads;
        crew->backend = placement_choose(settings, mesh, reporter, err);
        if (!crew->backend || !placement_settle_precision(settings, crew->backend, reporter, err))
            return false;
        chosen.device = settings->device;
        chosen.tf32 = crew->backend->tf32;
    }
    crew_summon(crew, DUTY_OPEN);
    SHARE(crew, chosen);
    if (chosen.threads == 0 && mesh->leaves_cores_idle)
        report_warning(reporter,
                       "mpirun has pinned the ranks to some of this host's cores; --bind-to none uses them all");
    if (!settings)
        crew->backend = placement_backend(chosen.device, chosen.threads, mesh, err);
    if (!all_succeed(crew, crew->backend, err))
        return false;
    crew->backend->tf32 = chosen.tf32;
    crew->backend->watcher = mesh->ranks > 1 ? &crew->watcher : NULL;
    return check_same_arithmetic(crew, err) && check_own_cards(crew, err);
}

int64_t crew_room(Crew *crew)
{
    crew_summon(crew, DUTY_ROOM);
    return crew->mesh->least(crew->mesh, placement_room(crew->backend));
}

static void share_model(Crew *crew)
{
    Model blank = {0}, model = crew->leads ? *crew->stepper->model : blank;
    AUTO_FREE Buffer config = {0};
    AUTO_FREE char *text = json_line(model.config);
    buffer_append(&config, text, (int64_t)strlen(text) + 1);
    SHARE_ARRAY(crew, &config);
    SHARE_ARRAY(crew, &model.params);
    SHARE_ARRAY(crew, &model.lora.targets);
    SHARE(crew, model.lora.rank);
    SHARE(crew, model.lora.alpha);
    SHARE(crew, model.lora.dropout);
    if (crew->leads)
        return;
    AUTO(Json) *parsed = NULL;
    Error err;
    json_parse(config.items, config.count - 1, &parsed, NULL, &err);
    crew->model = model_new(parsed, HEAD_INIT_SCALED, "the leader's config", &err);
    assert(crew->model);
    free(crew->model->params.items);
    crew->model->params = model.params;
    crew->model->lora = model.lora;
}

static void share_programs(Crew *crew, const Settings *settings)
{
    struct {
        __typeof__((Settings){0}.optim) optim;
        Precision precision;
        StepShape step;
        ExampleLimits held_out_limits;
        int64_t held_out_capacity;
    } plan = {0};
    if (settings) {
        plan.optim = settings->optim;
        plan.precision = settings->precision;
        plan.step = crew->stepper->shape;
    }
    if (crew->evaluator) {
        plan.held_out_limits = crew->evaluator->limits;
        plan.held_out_capacity = crew->evaluator->capacity;
    }
    share_model(crew);
    SHARE(crew, plan);
    Sharding *sharding = &plan.step.sharding;
    sharding->grid = grid_at(sharding->grid, crew->mesh->rank);
    for (Axis axis = 0; axis < AXES; axis++)
        if (sharding->grid.size[axis] > 1)
            crew->links[axis] = crew->mesh->link(crew->mesh, sharding->grid, axis, crew->backend);
    if (crew->leads)
        return;
    crew->stepper = stepper_new(crew->backend, crew->model,
                                &(Settings){.precision = plan.precision, .optim = plan.optim}, plan.step);
    if (plan.held_out_capacity > 0)
        crew->evaluator = evaluator_new(crew->backend, crew->model, *sharding, plan.held_out_limits,
                                        plan.held_out_capacity, INT64_MAX);
}

static bool allocate_shares(Crew *crew, int64_t arena_bytes, Error *err)
{
    Program *step = crew->stepper->program, *evaluation = crew->evaluator ? crew->evaluator->program : NULL;
    const Graph *g = program_graph(step);
    AUTO_FREE Params weights = params_held(&g->params, g->grid), moments = params_held(&g->state, g->grid);
    arena_bytes =
        max64(arena_bytes, max64(program_arena_bytes(step), evaluation ? program_arena_bytes(evaluation) : 0));
    program_attach(step, crew->links, &crew->trace);
    if (evaluation) {
        program_attach(evaluation, crew->links, NULL);
        crew->evaluator->relay = &crew->relay;
    }
    return (crew->weights = device_tensors_new(crew->backend, &weights, "the weights", err)) &&
           (crew->moments = device_tensors_new(crew->backend, &moments, "the optimizer's state", err)) &&
           (crew->arena = device_block_new(crew->backend, arena_bytes, "activations and gradients", err)) &&
           program_place(step, crew->arena, crew->weights, crew->moments, err) &&
           (!evaluation || program_place(evaluation, crew->arena, crew->weights, NULL, err));
}

bool crew_equip(Crew *crew, const Settings *settings, int64_t arena_bytes, Error *err)
{
    crew_summon(crew, DUTY_EQUIP);
    share_programs(crew, settings);
    return all_succeed(crew, allocate_shares(crew, arena_bytes, err), err);
}

void crew_measure(Crew *crew)
{
    crew_summon(crew, DUTY_MEASURE);
    stepper_measure(crew->stepper);
}

/* All of it, though each rank reads a part: a batch is small beside a layer's gradient. */
static void share_batch(Crew *crew, Batch *batch)
{
    SHARE(crew, batch->examples);
    Ids *lists[] = {&batch->source, &batch->source_offsets, &batch->target, &batch->target_offsets};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        SHARE_ARRAY(crew, lists[i]);
    SHARE_ARRAY(crew, &batch->table_tokens);
    SHARE_ARRAY(crew, &batch->table_labels);
}

bool crew_step(Crew *crew, Batch *batch, StepOrder order, StepResult *result)
{
    crew_summon(crew, DUTY_STEP);
    if (!crew->leads)
        trace_add(&crew->trace, (Event){EVENT_DATA, .start = crew->idle_since});
    double start = trace_now(&crew->trace);
    SHARE(crew, order);
    share_batch(crew, batch);
    bool done = stepper_run(crew->stepper, batch, order, &crew->agreement, result);
    trace_add(&crew->trace, (Event){EVENT_STEP, .start = start});
    crew->idle_since = trace_now(&crew->trace);
    return done;
}

static void pass_on(Relay *self, Batch *batch)
{
    Crew *crew = (Crew *)((char *)self - offsetof(Crew, relay));
    crew_summon(crew, DUTY_EVALUATE);
    share_batch(crew, batch);
}

Crew crew_new(Mesh *mesh, const volatile sig_atomic_t *signal)
{
    return (Crew){{agree}, {pass_on}, {abandon}, mesh, .leads = mesh->rank == 0, .signal = signal};
}

static void close_links(Crew *crew)
{
    if (crew->links[AXIS_DATA] || crew->links[AXIS_TENSOR])
        crew_summon(crew, DUTY_UNLINK);
    for (Axis axis = 0; axis < AXES; axis++)
        RELEASE(link_close, crew->links[axis]);
}

void crew_release(Crew *crew)
{
    close_links(crew);
    RELEASE(evaluator_free, crew->evaluator);
    RELEASE(stepper_free, crew->stepper);
    RELEASE(device_block_free, crew->arena);
    RELEASE(device_tensors_free, crew->moments);
    RELEASE(device_tensors_free, crew->weights);
    RELEASE(backend_close, crew->backend);
    RELEASE(model_free, crew->model);
    free(crew->trace.events.items);
    batch_free(&crew->batch);
}

/* The arguments that matter come from the leader, who also reports any error. */
static void do_duty(Crew *crew, Duty duty, float *values)
{
    Error err;
    switch (duty) {
    case DUTY_OPEN:
        crew_open(crew, NULL, NULL, &err);
        break;
    case DUTY_ROOM:
        crew_room(crew);
        break;
    case DUTY_EQUIP:
        crew_equip(crew, NULL, 0, &err);
        break;
    case DUTY_MEASURE:
        crew_measure(crew);
        break;
    case DUTY_STEP:
        crew_step(crew, &crew->batch, (StepOrder){0}, &(StepResult){0});
        break;
    case DUTY_EVALUATE:
        share_batch(crew, &crew->batch);
        evaluator_measure(crew->evaluator, &crew->batch, &crew->agreement);
        break;
    case DUTY_INITIALISE:
        crew_initialise(crew, 0);
        break;
    case DUTY_CLEAR_MOMENTS:
        crew_clear_moments(crew);
        break;
    case DUTY_PUT:
    case DUTY_GET:
        (duty == DUTY_PUT ? crew_put : crew_get)(crew, THE_WEIGHTS, (TensorPiece){0}, values);
        break;
    case DUTY_START_TRACE:
        crew_start_trace(crew);
        break;
    case DUTY_END_TRACE:
        free(crew_end_trace(crew).items);
        break;
    case DUTY_UNLINK:
        close_links(crew);
        break;
    case DUTY_LEAVE:
        break;
    }
}

int crew_follow(Mesh *mesh, const volatile sig_atomic_t *signal)
{
    __attribute__((cleanup(crew_release))) Crew crew = crew_new(mesh, signal);
    assert(!crew.leads);
    AUTO_FREE float *values = NEW_ARRAY(float, TENSOR_PIECE);
    for (Duty duty = DUTY_OPEN; duty != DUTY_LEAVE;) {
        SHARE(&crew, duty);
        do_duty(&crew, duty, values);
    }
    int status = 0;
    SHARE(&crew, status);
    return status;
}

void crew_dismiss(Mesh *mesh, int status)
{
    Crew crew = crew_new(mesh, NULL);
    crew_summon(&crew, DUTY_LEAVE);
    SHARE(&crew, status);
}
