/* Between one update and the next, a driven run runs programs of many shapes. So the sums of its gradients lie outside
 * them all, beside the optimizer's state, as NAME.grad. */
#pragma once

#include "graph/params.h"

static inline Param gradient_total_of(const Param *param)
{
    return param_state(param, "grad", false);
}
