/* The files that data.train and data.valid name: found, weighted and identified, but not yet read. */
#pragma once

#include "base/settings.h"
#include "data/source.h"
#include "data/tables/examples.h"

typedef struct Corpus Corpus;

typedef enum { SPLIT_TRAIN, SPLIT_VALID } Split;

/* Either key may be unset: `pawl eval` may have only data.valid. `stored` is the corpus_identity() of the run being
 * continued, or NULL: it pins what the first start chose (a hub revision, say). Data that differs from it is refused by
 * key with both values, unless it is the repair of a bad record that `cursor`, the run's stream_cursor(), stopped at.
 * `settings` must outlive the corpus. */
Corpus *corpus_open(const Settings *settings, const Json *stored, const Json *cursor, Reporter *reporter, Error *err);
void corpus_close(Corpus *corpus);
DEFINE_AUTO(Corpus, corpus_close)

/* Whether the settings name any data, to train on or held out. */
bool corpus_is_named(const Settings *settings);

/* Whether data.train names no files but Lingvo's input for measuring speed: one token, over and over. */
bool corpus_is_synthetic(const Corpus *corpus);

/* What a checkpoint keeps in order to recognise the same data under any path. */
Json *corpus_identity(const Corpus *corpus);

/* Unless it is of pairs: whether any source of `split` is text, and not TFRecords. */
bool corpus_has_text(const Corpus *corpus, Split split);

/* For task=tables: what the questions seem meant to teach, and for GOAL_CLASSES how many there are. */
bool corpus_table_goal(Corpus *corpus, TableGoal *goal, int64_t *classes, Error *err);

/* The bounded sample of training documents that a vocabulary is trained on. It depends on the documents alone. */
bool corpus_sample(Corpus *corpus, Strings *documents, Reporter *reporter, Error *err);

/* Calls `visit` on each training document once, in order, until it returns false with `err` set. The text is lent. */
typedef bool DocumentVisitor(void *context, const char *text, int64_t length, Error *err);
bool corpus_visit(Corpus *corpus, DocumentVisitor *visit, void *context, Reporter *reporter, Error *err);

/* The rest is for readers of the corpus. */

/* Refuses a corpus without data.train, saying how to name some. */
bool corpus_has_training_data(const Corpus *corpus, Error *err);

const Settings *corpus_settings(const Corpus *corpus);
bool corpus_is_continued(const Corpus *corpus);
const Sources *corpus_sources(const Corpus *corpus, Split split);

/* Makes the split's sources ready to be read. */
bool corpus_examine(Corpus *corpus, Split split, Reporter *reporter, Error *err);

/* "data.train" or "data.valid". */
const char *split_key(Split split);

/* The file whose bad record has stopped a stream, and which may therefore be repaired. Until training goes on, every
 * cursor carries corpus_stop(), which is NULL if there is none, as its member "stopped_at". */
void corpus_stop_at(Corpus *corpus, Split split, int64_t source, int64_t file);
void corpus_forget_stop(Corpus *corpus);
const Json *corpus_stop(const Corpus *corpus);
