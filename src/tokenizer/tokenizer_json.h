/* tokenizer.json, the pipeline of Hugging Face's tokenizers library, and the files that hold parts of it. */
#pragma once

#include "tokenizer/spec.h"

/* Fills an empty spec. A stage that we do not implement is refused by name. */
bool pipeline_read(const Json *pipeline, TokenizerSpec *spec, Error *err);

/* vocab.json's object of tokens and ids, as the model's pieces; and then the text of merges.txt. */
bool pipeline_read_vocabulary(const Json *vocabulary, TokenizerSpec *spec, Error *err);
bool pipeline_read_merges(StringView text, TokenizerSpec *spec, Error *err);

/* An added token that a file gives an id. */
typedef struct {
    int64_t id;
    StringView text;
    Token flags;
} NumberedToken;
typedef ARRAY(NumberedToken) NumberedTokens;

/* From an object that holds an AddedToken's fields. */
NumberedToken numbered_token(int64_t id, const Json *fields);
/* In any order; they must agree with the vocabulary or continue it. */
bool pipeline_add_tokens(NumberedTokens *tokens, TokenizerSpec *spec, Error *err);

/* A JSON string's bytes; empty for any other value. */
static inline StringView view_of_json(const Json *string)
{
    return json_kind(string) == JSON_STRING ? (StringView){json_as_string(string, ""), json_length(string)}
                                            : view_of("");
}
