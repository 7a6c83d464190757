/* A vocabulary for a corpus, as the vocab.* keys describe it. */
#pragma once

#include "data/sources/corpus.h"
#include "tokenizer/tokenizer.h"

/* Without vocab.size, the size follows the amount of text. */
Tokenizer *vocabulary_train(Corpus *corpus, const Settings *settings, Reporter *reporter, Error *err);
