/* The decoding strategy: pawl's GenerationConfig. generate.* and data.labels override the model's own. */
#pragma once

#include "config/settings.h"
#include "data/pairs/label_set.h"
#include "store/model/stored_model.h"

typedef struct {
    double temperature; /* 0 is greedy, and then the other fields are unused */
    int64_t top_k;      /* 0 is no limit */
    double top_p, min_p;
    uint64_t seed;
} Sampling;

typedef struct {
    int64_t max_new_tokens, min_new_tokens;
    int64_t max_length, min_length; /* these count a decoder-only model's prompt, or the start token; 0 is no limit */
    bool is_limited;                /* by a setting or by the model, and not just by the default cap */
    int beams;
    double length_penalty;
    EarlyStopping early_stopping;
    Sampling sampling;
    double repetition_penalty; /* 0 is none */
    int64_t no_repeat_ngram_size;
    const Json *stop_strings;   /* a string, a list of them, or NULL */
    LabelSet labels;            /* are ranked, in place of all the above */
    const Tokenizer *tokenizer; /* for those two */
    bool chats;                 /* an answer is a reply in the tokenizer's chat template */
    int32_t end_of_turn;        /* which then ends it too; or -1 */
} Decoding;

/* What can be refused before the model is loaded. */
bool decoding_check_settings(const Settings *settings, Error *err);

/* Whether prompts go through the model's chat template. */
bool uses_chat_template(const Settings *settings, const StoredModel *stored);

/* The result borrows from `settings` and `stored`. */
bool decoding_resolve(const Settings *settings, const StoredModel *stored, Decoding *decoding, Error *err);

/* Names what the model's generation config asks for and pawl does not do. */
void decoding_warn_of_ignored(const StoredModel *stored, Reporter *reporter);

/* Stores in the model's generation config the labels of the prepared training pairs, or removes those that it had. */
bool decoding_remember_labels(StoredModel *stored, const Corpus *corpus, Reporter *reporter, Error *err);

/* If the model's limit would cut the `longest` target that it learns, its generation config gets `room` instead. */
void decoding_make_room(StoredModel *stored, int64_t longest, int64_t room);

/* Writes the generate.* keys that are set into a generation config, as transformers spells them. */
void decoding_override(const Settings *settings, Json *generation);
