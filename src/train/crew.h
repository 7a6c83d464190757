/* The ranks that train together, as one of them sees it.
 *
 * The leader alone reads data and files, keeps the run folder, decides and speaks. The others hold their shares of the
 * model, and wait in crew_follow(). Each function here summons them to run that same function beside the leader, with
 * its arguments; with one process, that is nothing. */
#pragma once

#include <signal.h>

#include "dist/mesh.h"
#include "eval/loss.h"
#include "models/weights.h"
#include "train/stepper.h"

typedef struct {
    Interrupt agreement; /* whether a signal has reached any rank */
    Relay relay;
    FaultWatcher watcher;
    Mesh *mesh;
    bool leads;
    const volatile sig_atomic_t *signal; /* may be NULL */
    int agreed_signal;

    Backend *backend;
    Link *links[AXES]; /* NULL along an axis of one rank */
    Stepper *stepper;
    Evaluator *evaluator;             /* or NULL */
    DeviceTensors *weights, *moments; /* this rank's shares */
    DeviceBlock *arena;
    Trace trace;

    /* A follower's own. */
    Model *model;
    Batch batch;
    double idle_since;
} Crew;

/* `mesh` and `signal` are borrowed. */
Crew crew_new(Mesh *mesh, const volatile sig_atomic_t *signal);
void crew_release(Crew *crew);

/* For every rank but the leader. Returns the status that it is dismissed with. */
int crew_follow(Mesh *mesh, const volatile sig_atomic_t *signal);
void crew_dismiss(Mesh *mesh, int status);

/* Opens each rank's back end. */
bool crew_open(Crew *crew, Settings *settings, Reporter *reporter, Error *err);

/* The memory that the rank with the least may take. */
int64_t crew_room(Crew *crew);

/* Once the leader has its stepper and any evaluator: gives the others theirs, and all their memory. The leader's arena
 * has at least `arena_bytes`. */
bool crew_equip(Crew *crew, const Settings *settings, int64_t arena_bytes, Error *err);

/* As stepper_measure() and stepper_run(). */
void crew_measure(Crew *crew);
bool crew_step(Crew *crew, Batch *batch, StepOrder order, StepResult *result);

/* The signal that has reached this rank, or that it knows to have reached another; or 0. */
int crew_signal(const Crew *crew);

/* crew_tensors.c. Tensors pass through the leader a piece at a time, and are never gathered. */
typedef enum { THE_WEIGHTS, THE_MOMENTS } Holding;

void crew_initialise(Crew *crew, uint64_t seed);
bool crew_load(Crew *crew, Holding holding, TensorSet *source, Error *err);
void crew_clear_moments(Crew *crew);
/* Of the whole tensors that train, as they are at the time of each read. */
TensorSet *crew_view(Crew *crew, Holding holding);

/* crew_trace.c */
void crew_start_trace(Crew *crew);
/* Returns every rank's events in the JSON that Perfetto reads. The leader's own stay in its trace. */
Buffer crew_end_trace(Crew *crew);

/* The rest is for those files. */
typedef enum {
    DUTY_OPEN,
    DUTY_ROOM,
    DUTY_EQUIP,
    DUTY_MEASURE,
    DUTY_STEP,
    DUTY_EVALUATE,
    DUTY_INITIALISE,
    DUTY_CLEAR_MOMENTS,
    DUTY_PUT,
    DUTY_GET,
    DUTY_START_TRACE,
    DUTY_END_TRACE,
    DUTY_UNLINK,
    DUTY_LEAVE,
} Duty;

void crew_summon(Crew *crew, Duty duty);
void crew_put(Crew *crew, Holding holding, TensorPiece piece, float *values);
void crew_get(Crew *crew, Holding holding, TensorPiece piece, float *values);

/* Gives every rank the leader's value of a variable that holds no pointers. */
#define SHARE(crew, variable) (crew)->mesh->broadcast((crew)->mesh, &(variable), sizeof(variable))
