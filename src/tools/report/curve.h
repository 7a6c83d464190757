/* One metric of a run against the step, in bounded space. When there are too many points, neighbours merge into bins
 * of 2, 4, 8... steps, each of which keeps its lowest and highest point, so that no spike is lost. */
#pragma once

#include "base/json.h"

typedef struct {
    int64_t step;
    double value;
} Point;

typedef struct {
    int64_t first_step, last_step, points;
    double mean;
    Point lowest, highest;
} Bin;

/* {0} is empty. */
typedef struct {
    ARRAY(Bin) bins;
    int shift; /* a bin covers 2^shift steps */
} Curve;

/* Steps count from 1 and must not go back. */
void curve_add(Curve *curve, Point point);

/* A row for each bin: [step, value], or [first step, last step, mean, lowest step, lowest, highest step, highest]. */
Json *curve_json(const Curve *curve);
