/* A WordPiece vocabulary in which each letter and digit is a piece, so that tests of tables can count tokens. */
#pragma once

#include "support/test.h"
#include "tokenizer/tokenizer.h"

enum { LETTER_MASK = 5 };

Tokenizer *letter_tokenizer(void);
