/* Declared tensors on their way to and from a device. */
#pragma once

#include "formats/tensors.h"
#include "graph/device.h"

/* Fills every one of `tensors` from the tensor of the same name and size in `source`, a piece at a time. A 16-bit
 * one must have that type there too. */
bool weights_load(DeviceTensors *tensors, TensorSet *source, Error *err);

/* Reads what those of `tensors` that are not frozen hold at the time of each read. They must outlive it. */
TensorSet *weights_view(const DeviceTensors *tensors);
