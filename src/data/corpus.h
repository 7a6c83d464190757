/* The files that data.train and data.valid name: found, weighted and identified, but not yet read. */
#pragma once

#include "base/settings.h"

typedef struct Corpus Corpus;

typedef enum { SPLIT_TRAIN, SPLIT_VALID } Split;

/* Either key may be unset: `pawl eval` may have only data.valid. `stored` is the corpus_identity() of the run being
 * continued, or NULL: it pins what the first start chose (a hub revision, say). Data that differs from it is refused by
 * key with both values, unless it is the repair of a bad record that `cursor`, the run's stream_cursor(), stopped at.
 * `settings` must outlive the corpus. */
Corpus *corpus_open(const Settings *settings, const Json *stored, const Json *cursor, Reporter *reporter, Error *err);
void corpus_close(Corpus *corpus);
DEFINE_AUTO(Corpus, corpus_close)

/* What a checkpoint keeps in order to recognise the same data under any path. */
Json *corpus_identity(const Corpus *corpus);

/* The bounded sample of training documents that a vocabulary is trained on. It depends on the documents alone. */
bool corpus_sample(Corpus *corpus, Strings *documents, Reporter *reporter, Error *err);
