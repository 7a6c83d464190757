/* Cuts documents into pieces of about 2 KiB, so that a long one can be shuffled, sampled and held out in parts.
 *
 * A cut lies just before a line break or a space. The cuts depend on the text alone, not on the fragments in which it
 * arrives nor on the tokenizer, so all models share an index and hold out the same text. Where a token would span a
 * cut, documents.c moves it as it reads. */
#pragma once

#include "data/pipeline/index.h"
#include "formats/records/records.h"

/* {0} is ready. It holds the end of a fragment until it is known where to cut. */
typedef struct {
    Buffer text;
    int64_t stored_at; /* of that text in its file, or -1 */
    bool begins_document;
} Cutter;

/* Adds the pieces of a document, or of the next fragment of one, to the index. */
bool cutter_add(Cutter *cutter, const Record *record, int64_t file, Index *index, Error *err);

/* Adds what is still held, when reading stops within a document or at the end of the file. */
bool cutter_flush(Cutter *cutter, bool ends_document, int64_t file, Index *index, Error *err);

/* Where the character at `offset` of valid UTF-8 begins. */
int64_t character_start(const char *text, int64_t offset);
