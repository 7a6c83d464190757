/* What another trainer's checkpoint holds besides its weights, so that resume_from can continue it. */
#pragma once

#include "data/pipeline/stream.h"
#include "store/model/importer.h"

struct ForeignRun {
    int64_t step;               /* finished */
    int64_t updates;            /* that the optimizer's state has seen, in earlier runs too */
    int64_t schedule_shift;     /* how far its schedule is ahead of `step` */
    const char *optimizer_name; /* "adafactor", or "adam" for any of ours */
    TensorSet *optimizer;       /* under the names of train/optim/optimizer.h */

    bool keeps_place;     /* the trainer saves its place in the data */
    Json *used_files;     /* the paths of those that it has finished in this epoch, or NULL if that is unknown */
    int64_t used_records; /* of the next file */
};

/* Refuses a resume_from that is no folder here, or that the settings say too little about. */
bool foreign_run_check(const Settings *settings, Error *err);

/* If model.name starts a new run from a checkpoint that resume_from could have continued, says so. */
void foreign_run_offer(const Settings *settings, Reporter *reporter);

/* Reads the run in resume_from. `model` is what stored_model_open() made of it. */
ForeignRun *foreign_run_open(const Settings *settings, const Model *model, Reporter *reporter, Error *err);
void foreign_run_close(ForeignRun *run);
DEFINE_AUTO(ForeignRun, foreign_run_close)

/* Moves a fresh training stream to where the run stood, or says why it cannot. */
void foreign_run_place_data(const ForeignRun *run, const Corpus *corpus, Stream *stream, Reporter *reporter);
