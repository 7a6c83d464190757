/* The trainer's part of a checkpoint: everything besides tensors that the next step, or the model card, depends on. */
#pragma once

#include "data/sources/corpus.h"
#include "train/selection.h"
#include "train/train_step.h"

/* Which of data.max_seq_len and data.max_target_len followed the data. Those are no limit to later inputs. */
typedef struct {
    bool source, target;
} FittedLengths;

typedef struct {
    int64_t step;    /* how many have finished */
    int64_t updates; /* how many the optimizer has made; skipped steps do not count */
    int64_t skipped_in_a_row;
    int64_t data_start_step; /* not 0 if resume_from began the data afresh */
    int64_t grad_acc_asked;  /* optim.grad_acc before it was raised to fit memory */
    bool evaluation_due;     /* at this step, and not yet done */
    double best_loss;        /* held-out; infinite until there is one */
    FittedLengths fitted;
    Selection selection;
    Json *cursor;     /* of the data, after `step` */
    Json *scores;     /* of the evaluation at this step, or NULL */
    Json *provenance; /* see train/model_card.h; NULL until the model is open */
} RunProgress;

void progress_free(RunProgress *progress);

/* Whether the run has reached its length, or stopped early, and has been evaluated there. */
bool progress_is_complete(const RunProgress *progress, const Settings *settings);

/* Before a step, and after it. */
StepSpec progress_next_step(const RunProgress *progress, const Settings *settings);
void progress_count_step(RunProgress *progress, const StepResult *result, Reporter *reporter);

/* The step API has no `corpus`, so its state has no data identity. That is how state_is_step_api() knows it. */
Json *progress_to_state(const RunProgress *progress, const Settings *settings, const Corpus *corpus,
                        const Backend *backend);
RunProgress progress_from_state(const Json *state, int64_t step);

/* The other members of a state. */
const Json *state_settings(const Json *state);
const Json *state_data_identity(const Json *state);
bool state_is_step_api(const Json *state);
FittedLengths state_fitted_lengths(const Json *state);
/* pawl's version, the device and the instruction set, which decide the rounding together with the settings. */
const char *state_arithmetic(const Json *state);
char *describe_arithmetic(const Backend *backend);
