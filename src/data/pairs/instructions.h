/* The instances of Super-NaturalInstructions that a run uses. They are few enough to be held in memory, and so to be
 * shuffled across all tasks. */
#pragma once

#include "config/settings.h"
#include "data/pairs/pairs.h"
#include "data/sources/source.h"

typedef struct {
    char *name, *path;
    Json *parts; /* the file's object, without its instances */
} Instruction;

typedef struct {
    const Instruction *instruction;
    Json *parts;  /* "input" and "output" */
    int64_t rank; /* among those taken from its task */
} Instance;

struct Instructions {
    ARRAY(Instruction) tasks;
    ARRAY(Instance) instances; /* tasks take turns, so that any first so many cover them all */
};

/* Checks the task files, and takes data.max_num_instances_per_task from each: those that the seed draws, or for a
 * `test` the first, and at most the benchmark's 100. */
Instructions *instructions_load(const DataFiles *files, const Settings *settings, bool test, Reporter *reporter,
                                Error *err);
void instructions_free(Instructions *instructions);
DEFINE_AUTO(Instructions, instructions_free)

/* Whether one of an instance's outputs is more than white space. */
bool is_answer(const Json *output);

/* instruction_prompt.c: fills an empty pair. `key` draws the layout and the reference. */
bool instance_pair(const Instance *instance, const Settings *settings, const InputSpec *input_spec, uint64_t key,
                   Pair *pair, Error *err);
