/* A corpus's training text, for making and trimming vocabularies. */
#pragma once

#include "data/sources/corpus.h"
#include "tokenizer/tokenizer.h"

/* A bounded sample, from all over every file. */
bool corpus_sample(Corpus *corpus, Strings *pieces, Reporter *reporter, Error *err);

/* Calls `visit` on all of it, a piece of a document at a time, until it returns false with `err` set. */
typedef bool TextVisitor(void *context, const char *text, int64_t length, Error *err);
bool corpus_visit(Corpus *corpus, TextVisitor *visit, void *context, Reporter *reporter, Error *err);

/* As the vocab.* keys say. Without vocab.size, the size follows the amount of text. */
Tokenizer *vocabulary_train(Corpus *corpus, const Settings *settings, Reporter *reporter, Error *err);
