/* The models of tokenizer.json (Unigram, BPE, WordPiece) and ByT5's bytes, each with its normalizer, pre-tokenizer and
 * decoder. A model sees only the text between added tokens. */
#pragma once

#include "tokenizer/regex.h"
#include "tokenizer/spec.h"

/* What precedes a run of text. */
typedef enum { AT_TEXT_START, AFTER_ADDED_TOKEN, INSIDE_WORD } TextPosition;

typedef struct {
    /* Checks the spec, and returns the model's state, which the spec outlives. encode() never emits a `suppressed` id.
     */
    void *(*open)(const TokenizerSpec *spec, const bool *suppressed, Error *err);
    void (*close)(void *state);
    /* Appends the normalised `text`. NULL if the model has no normalizer. */
    void (*normalize)(const TokenizerSpec *spec, StringView text, TextPosition position, Buffer *normalized);
    /* Appends the ids of normalised text, which is not empty. */
    bool (*encode)(const void *state, StringView text, TextPosition position, Ids *ids, Error *err);
    /* Appends the bytes that a token stands for; they need not be whole characters. */
    void (*decode_token)(const void *state, int32_t id, bool first, Buffer *bytes);
} TokenizerModel;

/* Appends the ids of a run of text in which special tokens are ordinary text. */
bool tokenizer_encode_between(const Tokenizer *tokenizer, StringView text, TextPosition position, Ids *ids, Error *err);

extern const TokenizerModel unigram_model, bpe_model, bytes_model, wordpiece_model;

/* The Metaspace pre-tokenizer: appends normalised text with a metaspace for each space. */
void unigram_pre_tokenize(const UnigramRules *rules, StringView text, TextPosition position, Buffer *marked);

/* Fills an empty spec with ByT5's tokens: pad, end, unknown, and then the bytes. */
enum { FIRST_BYTE_ID = 3, BYTE_SENTINELS = 100 };
void bytes_spec(TokenizerSpec *spec);

/* The character that stands for `byte` in the tokens of byte-level BPE. */
int32_t bpe_character(uint8_t byte);

/* BPE's pre-tokenizers: calls `visit` on each word of valid UTF-8. No token spans two words. */
bool bpe_pre_tokenize(const void *state, StringView text, PartVisitor *visit, void *context, Error *err);

/* Fills an empty spec with the lines of vocab.txt, and uncased BERT's rules. */
bool wordpiece_read(StringView text, TokenizerSpec *spec, Error *err);

/* Stops SentencePiece's character map from replacing `key`, which is not empty. */
void character_map_remove(Buffer *stored, StringView key);
