/* Checks a GPU's matmuls, attention and norms against the CPU, since users have GPUs, drivers and compilers that pawl
 * was never run on. A mismatch is a refusal that names the GPU. Both functions accept the CPU without doing anything.
 */
#pragma once

#include "backend/backend.h"

/* A few fixed ops, for a device that has just been opened and can still be passed over for the CPU. */
bool self_test_device(Backend *backend, Error *err);

/* Runs a small op like `op`, unless the device has already passed one. Only the shapes, types and attributes are
 * used, and other kinds of op are skipped. */
bool self_test_op(Backend *backend, const Op *op, Error *err);
