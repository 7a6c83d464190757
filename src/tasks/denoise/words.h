/* The words of a row of tokens, for the objectives that work on words. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Where the word that begins at row[start] ends. White space belongs to the word after it, and the end of a document
 * is a word of its own. `text` becomes its bytes. */
int64_t word_end(const Tokenizer *tokenizer, const int32_t *row, int64_t length, int64_t start, Buffer *text);
