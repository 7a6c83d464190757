/* The regular expressions with which pre-tokenizers split text. */
#pragma once

#include "base/error.h"
#include "tokenizer/characters.h"

typedef struct Regex Regex;

/* `pattern` is in the syntax of the tokenizers library, Oniguruma's. What might match differently here is refused. */
Regex *regex_compile(const char *pattern, Error *err);
void regex_free(Regex *regex);

/* Split's "Isolated" behaviour: visits each match in valid UTF-8, and the text between them, until a visit fails. */
typedef bool PartVisitor(void *context, StringView part);
bool regex_split(const Regex *regex, StringView text, PartVisitor *visit, void *context, Error *err);
