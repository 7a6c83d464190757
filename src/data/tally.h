/* Reads and tokenises one whole epoch of a source, to count what it holds. */
#pragma once

#include "data/documents.h"
#include "text/tokenizer.h"

enum { TALLY_PROBLEMS = 5 };
#define HIGH_UNKNOWN_SHARE 0.02

typedef struct {
    int64_t documents, bytes;
    int64_t tokens, unknown; /* of text, if there is a tokenizer; of pairs, sources and targets together */
    int64_t cut_sources, cut_targets;
    int64_t bad;
    Strings problems; /* of the first few bad records */
} Tally;

void tally_free(Tally *tally);
#define AUTO_TALLY __attribute__((cleanup(tally_free))) Tally

/* Adds to `tally`. Bad records are counted, whatever data.on_error says. */
bool tally_source(const Reading *reading, const Tokenizer *tokenizer, int threads, Tally *tally, Error *err);
