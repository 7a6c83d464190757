/* A vocabulary for a corpus, as the vocab.* keys describe it. */
#pragma once

#include "data/sources/corpus.h"
#include "tokenizer/tokenizer.h"

/* Chooses vocab.size if that is not set. */
Tokenizer *vocabulary_train(Corpus *corpus, Settings *settings, Reporter *reporter, Error *err);
