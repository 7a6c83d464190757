/* A source and a target as ids, cut to what the model takes. They come from text, from conversations, or from rows of
 * {"input_ids": [...], "labels": [...]} with an optional attention_mask. */
#pragma once

#include "config/settings.h"
#include "data/batch.h"
#include "tokenizer/chat_template.h"

/* What a model accepts as an example. */
typedef struct {
    const Tokenizer *tokenizer; /* or NULL */
    int64_t vocabulary;         /* ids must be below it */
    bool source_is_prompt;      /* it has no encoder */
    int64_t max_positions;      /* in that case its positions, or 0 for any number */
    ExampleLimits caps;
    bool counts_only;         /* of a text pair, just enough is tokenised to know that it is sound */
    const ChatTemplate *chat; /* for conversations, and for pairs if it is the tokenizer's own; NULL without one */
} InputSpec;

/* Whether a plain pair becomes one exchange. */
static inline bool wraps_pairs(const InputSpec *input_spec)
{
    return input_spec->chat && has_chat_template(input_spec->tokenizer);
}

/* For reading pairs without a model. */
InputSpec input_spec_for_counting(const Settings *settings);

static inline bool positions_may_cut(const InputSpec *input_spec)
{
    return input_spec->source_is_prompt && input_spec->max_positions > 0 &&
           input_spec->caps.source + input_spec->caps.target - 1 > input_spec->max_positions;
}

/* Refuses a tokenizer that has ids beyond `vocabulary`. */
bool check_tokenizer_fits(const Tokenizer *tokenizer, int64_t vocabulary, Error *err);

/* Replaces `ids` with the list under `key`. With `may_ignore` it may hold IGNORED_LABEL. */
bool row_token_ids(const Json *row, const char *key, int64_t vocabulary, bool may_ignore, Ids *ids, Error *err);

/* How many of the ids stand for text that was lost. */
int64_t count_unknown(const Ids *ids, const Vocabulary *vocabulary);

typedef struct {
    Ids source, target;
    ExampleLimits whole; /* their lengths before any cut */
    bool source_cut, target_cut;
    bool varies;     /* its lengths may be others in the next epoch */
    int64_t unknown; /* tokens */
    bool target_has_unknown;
    Answer text;        /* has no prompt if the pair was pre-tokenised */
    Json *conversation; /* if it is one; `text` is then only for scoring */
} Pair;

void pair_clear(Pair *pair);
void pair_free(Pair *pair);

/* Makes the ids of pair->text anew. The target is the reference that `key` draws. A message does not say where. */
bool pair_from_text(Pair *pair, const InputSpec *input_spec, uint64_t key, Error *err);

/* Replaces `ids` with those of a whole target. */
bool pair_encode_target(const char *text, const InputSpec *input_spec, Ids *ids, Error *err);

/* A pair as an index stores it. Packing appends to `packed`, and refuses a pair that the model cannot take, in a
 * message that does not say where it is; `scratch` is overwritten. Unpacked text has yet to go through
 * pair_from_text(). */
bool pair_pack_text(const Answer *text, const InputSpec *input_spec, Pair *scratch, Buffer *packed, Error *err);
bool pair_pack_ids(const Json *row, const InputSpec *input_spec, Pair *scratch, Buffer *packed, Error *err);
/* A model with an encoder gets a pair for each reply, and any other one for them all. This packs the pair that follows
 * message `*done`, which starts at 0, and moves past it. It packs nothing after the last. */
bool pair_pack_conversation(const Json *conversation, const InputSpec *input_spec, int64_t *done, Buffer *packed,
                            Error *err);
void pair_unpack_text(const char *bytes, int64_t count, Pair *pair);
void pair_unpack_ids(const char *bytes, int64_t count, Pair *pair);

/* Its size as it was read, the same in any format. */
int64_t pair_bytes(const Pair *pair);
