/* The data that data.train and data.valid name: found, identified, and on first use indexed and split. */
#pragma once

#include "config/settings.h"
#include "data/pairs/pairs.h"
#include "data/sources/splits.h"

typedef struct Corpus Corpus;

/* Either key may be unset: `pawl eval` may have only data.valid. `stored` is the corpus_identity() of the run being
 * continued, or NULL: it pins what the first start chose (a hub revision, say). Data that differs from it is refused by
 * key with both values, unless it is the repair of a bad record that `cursor`, the run's stream_cursor(), stopped at.
 * `settings` must outlive the corpus. */
Corpus *corpus_open(const Settings *settings, const Json *stored, const Json *cursor, Reporter *reporter, Error *err);

/* For pawl inspect: the same sources as for training, and the unused files too. Faults are counted, not refused. */
Corpus *corpus_open_to_inspect(const Settings *settings, Reporter *reporter, Error *err);

/* The data of a corpus that is not continued, to be indexed anew. What has been said about it is not said again. */
Corpus *corpus_reopen(const Corpus *corpus, Error *err);

void corpus_close(Corpus *corpus);
DEFINE_AUTO(Corpus, corpus_close)

/* Whether the settings name any data, to train on or held out. */
bool corpus_is_named(const Settings *settings);

/* Whether data.train names no files but Lingvo's input for measuring speed: one token, over and over. */
bool corpus_is_synthetic(const Corpus *corpus);

/* What a checkpoint keeps in order to recognise the same data under any path. */
Json *corpus_identity(const Corpus *corpus);

/* Records, in the identity too, that the run's earlier steps trained on other data or on another split of this. */
void corpus_follow_other_data(Corpus *corpus);
bool corpus_follows_other_data(const Corpus *corpus);

/* For a task that reads text: whether any source of `split` is text, and not TFRecords. */
bool corpus_has_text(const Corpus *corpus, Split split);

/* Whether any source of `split` is tasks of Natural Instructions. */
bool corpus_has_instructions(const Corpus *corpus, Split split);

/* Whether any source begins with a conversation. */
bool corpus_has_conversations(const Corpus *corpus, Reporter *reporter);

/* Whether any validation file is named as a test split, or is one of Natural Instructions' test tasks. */
bool corpus_validates_on_test_split(const Corpus *corpus);

/* The rest is for readers of the corpus. */

/* Refuses a corpus without data.train, saying how to name some. */
bool corpus_has_training_data(const Corpus *corpus, Error *err);

const Settings *corpus_settings(const Corpus *corpus);
bool corpus_is_continued(const Corpus *corpus);
const Sources *corpus_sources(const Corpus *corpus, Split split);
FileCounts corpus_files(const Corpus *corpus);

/* Indexes the split's sources, and holds out what is to be. Only the first call for a split does anything. */
bool corpus_prepare(Corpus *corpus, Split split, InputSpec input_spec, Reporter *reporter, Error *err);

/* Refuses a file that has changed or gone since the corpus was opened. Each call looks at a few more of them. */
bool corpus_check_files(Corpus *corpus, Error *err);

/* The file whose bad record has stopped a stream, and which may therefore be repaired. Until training goes on, every
 * cursor carries corpus_stop(), which is NULL if there is none, as its member "stopped_at". */
void corpus_stop_at(Corpus *corpus, Split split, int64_t source, int64_t file);
void corpus_forget_stop(Corpus *corpus);
const Json *corpus_stop(const Corpus *corpus);
