/* Tensors that are checked against their checksums as they are read, so that knowing a large model to be the right one
 * costs no pass of its own. A checksum is of the values as fp32, and so outlasts a change of container or of shards. */
#pragma once

#include "base/json.h"
#include "formats/tensors/tensors.h"

/* Takes `source` over. When a tensor has been read in order to its end, its checksum is compared with the member of
 * that name in `checksums`, which must outlive the set, or added if there is none. A difference fails the read with
 * "the tensor NAME " and `mismatch_message`. */
TensorSet *checksummed_tensors(TensorSet *source, Json *checksums, const char *mismatch_message);
