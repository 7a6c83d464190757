/* Where the time of a rank's traced steps goes, by layer and by op. */
#pragma once

#include "base/json.h"
#include "graph/trace.h"

/* How often what was traced happens in one step of the real run. */
typedef struct {
    double steps;           /* that were traced */
    int64_t rounds;         /* of micro-batches, for each that was run */
    const Graph *whole;     /* if only the first block of each stack was run: the model with all of them */
    double network_seconds; /* if the other ranks were only imagined */
} Extrapolation;

/* {"seconds_per_step": ..., "layers": [...], "ops": [...], "waits": {...}} */
Json *breakdown_of(const Graph *g, const Events *events, Extrapolation scale);
