/* Text to ids and back, for every kind of tokenizer. A Tokenizer is immutable, so threads may share one. */
#pragma once

#include "base/json.h"

typedef struct Tokenizer Tokenizer;

/* Whether a model folder holds a tokenizer of any kind, even one that we would refuse. */
bool tokenizer_in_folder(const char *folder);

/* From a model folder, or from one spiece.model, vocab.txt or tokenizer.json. */
Tokenizer *tokenizer_load(const char *path, Error *err);
void tokenizer_free(Tokenizer *tokenizer);
DEFINE_AUTO(Tokenizer, tokenizer_free)

/* Trains a vocabulary of `pieces` pieces, with `sentinels` sentinels on top. `for_encoder` gives SentencePiece's
 * Unigram with T5's special ids; otherwise it is byte-level BPE as in GPT-2, which is lossless. The
 * result depends on the documents alone. */
Tokenizer *tokenizer_train(const Strings *documents, int pieces, int sentinels, bool for_encoder, Error *err);
/* The same, but a text that yields fewer pieces is not refused. */
Tokenizer *tokenizer_train_up_to(const Strings *documents, int pieces, int sentinels, bool for_encoder, Error *err);

typedef struct {
    int32_t size;                     /* one more than the largest id */
    int32_t pad, end, begin, unknown; /* -1 where there is none; `begin` only if every text starts with it */
    const int32_t *sentinels;         /* in the order that span corruption uses them */
    int32_t sentinel_count;
} Vocabulary;
const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);

/* As convert_ids_to_tokens(): `*length` bytes of UTF-8. */
const char *tokenizer_piece(const Tokenizer *tokenizer, int32_t id, int64_t *length);

/* As convert_tokens_to_ids(), but -1 if there is no such token. */
int32_t tokenizer_id(const Tokenizer *tokenizer, const char *piece);

/* As special_tokens_map, a new object: {"bos_token": "<s>", ...}, with the model's own roles such as image_token. */
Json *tokenizer_special_tokens(const Tokenizer *tokenizer);

/* The Jinja text of the chat template called `name` ("default", "tool_use"...), or NULL. A lone one is "default". */
const char *tokenizer_chat_template(const Tokenizer *tokenizer, const char *name);
/* A copy whose only chat template is `text`, or that has none if that is NULL. */
Tokenizer *tokenizer_with_chat_template(const Tokenizer *tokenizer, const char *text, Error *err);

/* A copy of a WordPiece vocabulary that has TAPAS's [EMPTY]: where BERT's has [unused0], unless it had one already. */
Tokenizer *tokenizer_for_tables(const Tokenizer *tokenizer, Error *err);

/* A copy that lacks the token with the highest id. */
Tokenizer *tokenizer_without_last(const Tokenizer *tokenizer, Error *err);

enum { TOKENIZER_MAX_TEXT = GIB };

typedef enum {
    ENCODE_CORPUS,    /* </s> or <extra_id_0> in the text is ordinary text */
    ENCODE_LM_CORPUS, /* the same, but the end marker (</s>, <|endoftext|>) is the end token */
    ENCODE_PROMPT,    /* every special token in the text is that token */
} EncodeMode;

/* Appends the ids of UTF-8 text as transformers would feed them to the model: the end token included, and `begin` if
 * there is one. Where transformers adds no end token (GPT-2), a corpus's text still gets it, and a prompt does not.
 * Under ENCODE_LM_CORPUS, a marker that only line breaks follow is that closing end token, and they are dropped. */
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int64_t length, EncodeMode mode, Ids *ids,
                      Error *err);

/* The same for one part of a long document: only the `first` part gets the begin token, and only the `last` is closed.
 * The parts give the ids of the whole if the last holds more than line breaks, and they are cut as follows. */
bool tokenizer_encode_part(const Tokenizer *tokenizer, const char *text, int64_t length, EncodeMode mode, bool first,
                           bool last, Ids *ids, Error *err);

/* Whether a document may be cut between any character that is not white space and one that is. That holds for T5,
 * GPT-2, BERT and ByT5, unless a prefix space is added to a line break. But Llama 3 and Qwen join a line break to the
 * punctuation before it, and Gemma's merges may span a space. */
bool tokenizer_cuts_before_spaces(const Tokenizer *tokenizer);

/* For the others: a place at or shortly before `at`, but not 0, where a cut changes none of the ids around it. If there
 * is none, `at`, which must be the start of a character. */
int64_t tokenizer_find_cut(const Tokenizer *tokenizer, const char *text, int64_t length, int64_t at, EncodeMode mode);

/* As ENCODE_CORPUS with add_special_tokens=False. */
bool tokenizer_encode_bare(const Tokenizer *tokenizer, const char *text, int64_t length, Ids *ids, Error *err);

typedef enum {
    DECODE_PLAIN,     /* without any special token */
    DECODE_SENTINELS, /* with sentinels, but no other special token */
    DECODE_ALL,
} DecodeMode;

/* Valid UTF-8. Ids beyond the vocabulary, which only pad an embedding, decode to nothing. */
char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode);
/* The same for ids that follow some text, so that a first word keeps the space before it. */
char *tokenizer_decode_continuation(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode);

/* As in transformers: removes, in place, the space before . ? ! , and English contractions. */
void clean_up_tokenization_spaces(char *text);

/* Appends the bytes that a token stands for in the middle of a text, which need not be whole characters. A special
 * token has none. */
void tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id, Buffer *bytes);

/* The files that make a model folder's tokenizer, for pawl and for transformers 4 and 5. They hold no dates or paths,
 * and a tokenizer loaded from them gives the same files again. */
typedef struct {
    const char *name;
    Buffer contents;
} TokenizerFile;
const TokenizerFile *tokenizer_files(const Tokenizer *tokenizer, int *count);
