/* A WordPiece vocabulary in which each letter and digit is a piece, so that tests of tables can count tokens. */
#pragma once

#include "support/test.h"
#include "tokenizer/tokenizer.h"

enum { LETTER_CLS = 3, LETTER_SEP, LETTER_MASK };

Tokenizer *letter_tokenizer(void);
