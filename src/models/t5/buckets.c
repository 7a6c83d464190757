#include <math.h>

#include "models/t5/t5.h"

int t5_bucket(int distance, bool causal, int buckets, int max_distance)
{
    /* An encoder gives each direction half of the buckets. Half of those are exact, and the rest grow geometrically. */
    int count = causal ? buckets : buckets / 2, exact = count / 2;
    int first = !causal && distance > 0 ? count : 0;
    int n = causal ? (int)max64(-distance, 0) : abs(distance);
    if (n < exact)
        return first + n;
    /* Some distances lie exactly on an edge, so this rounds where PyTorch does: each operation once, to float. */
    float logarithm = (float)log((double)((float)n / (float)exact));
    float steps = logarithm / (float)log((double)max_distance / exact) * (float)(count - exact);
    return first + (int)min64(exact + (int64_t)steps, count - 1);
}
