/* Where a stream stands in one source, and its stored form. */
#pragma once

#include "data/pipeline/documents.h"

typedef struct {
    Position start; /* the window begins after `skip` tokens, or pairs, from here */
    int64_t skip;
    int64_t window;  /* how many came before, in all epochs */
    int64_t index;   /* rows of the window that have been used */
    int64_t rows;    /* the same, of all windows */
    int64_t skipped; /* bad records, each counted once however many epochs meet it */
} Cursor;

Json *cursor_to_json(const Cursor *cursor);
bool cursor_from_json(const Json *json, Cursor *cursor, Error *err);
