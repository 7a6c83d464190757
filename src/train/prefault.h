/* Brings in the pages that the first step will write, on the cores that are idle while the weights load. */
#pragma once

#include "train/engine.h"

typedef struct Prefault Prefault;

/* Of the optimizer state, and if every batch fills it, of the step's arena. No contents change, so the caller may write
 * them meanwhile. NULL on a GPU. */
Prefault *prefault_start(const Engine *engine, bool with_arena);

/* Helps with what is left, and frees it. */
void prefault_finish(Prefault *prefault);
DEFINE_AUTO(Prefault, prefault_finish)
