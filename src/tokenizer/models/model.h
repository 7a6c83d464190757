/* What one kind of vocabulary does with the text between added tokens. A new kind is one more Scheme. */
#pragma once

#include "tokenizer/spec.h"

/* Where a stretch of text stands. */
typedef enum { PLACE_START, PLACE_AFTER_TOKEN, PLACE_INSIDE_WORD } Place;

typedef struct {
    /* Checks the spec, which outlives the engine. No id in `hidden` may ever come out of encode(). */
    void *(*open)(const TokenizerSpec *plan, const bool *hidden, Error *err);
    void (*close)(void *engine);
    /* Appends the normal form of `text`. NULL if that is the text itself. */
    void (*normalize)(const TokenizerSpec *plan, StringView text, Buffer *normal);
    /* Appends the ids of normalised text, which is not empty. */
    bool (*encode)(const void *engine, StringView text, Place place, Ids *ids, Error *err);
    /* Appends the bytes that a token stands for; they need not be whole characters. */
    void (*spell)(const void *engine, int32_t id, bool first, Buffer *bytes);
} Scheme;

extern const Scheme unigram_scheme, bpe_scheme, bytes_scheme, wordpiece_scheme;

/* Appends normalised text with a word mark in the place of each space, as Unigram pieces spell it. */
void unigram_mark_words(const UnigramRules *rules, StringView text, Place place, Buffer *marked);

/* Fills an empty spec with ByT5's tokens: pad, end, unknown, and then the bytes. */
enum { FIRST_BYTE_ID = 3, BYTE_MASKS = 100 };
void bytes_spec(TokenizerSpec *plan);

/* The character that stands for `byte` in the tokens of byte-level BPE. */
int32_t bpe_character(uint8_t byte);

/* Calls `visit` on each word of valid UTF-8, as the BPE `engine` cuts it. No token reaches across words. */
typedef void WordVisitor(void *context, StringView word);
bool bpe_split(const void *engine, StringView text, WordVisitor *visit, void *context, Error *err);

/* Fills an empty spec with the lines of vocab.txt, and uncased BERT's rules. */
bool wordpiece_read(StringView text, TokenizerSpec *plan, Error *err);
