/* Sends a tokenizer to the other ranks, which may have no file of it. */
#pragma once

#include "dist/mesh.h"
#include "tokenizer/tokenizer.h"

/* Collective; only rank 0 has a `tokenizer`, and it gets NULL. The others get a copy that encodes alike, but is not fit
 * to be saved; or NULL if it cannot be built. */
Tokenizer *tokenizer_broadcast(const Tokenizer *tokenizer, Mesh *mesh);
