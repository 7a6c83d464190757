/* A tokenizer as plain data. Every reader and the trainer make one, trimming and growing edit one, and both the working
 * tokenizer and its files are made from nothing else. It holds only what those files can say, so a tokenizer that was
 * saved and loaded again is the same tokenizer. */
#pragma once

#include "base/json.h"
#include "tokenizer/string_map.h"
#include "tokenizer/tokenizer.h"

enum { MAX_TOKENS = 1 << 22, MAX_TOKEN_BYTES = 4096 };

typedef enum { KIND_UNIGRAM, KIND_BPE, KIND_BYTES, KIND_WORDPIECE } TokenizerKind;

/* The flags are those of transformers' AddedToken. */
typedef struct {
    double score;        /* Unigram's log-probability */
    bool added;          /* cut out of the text before the rest is split into pieces */
    bool special;        /* ...but only out of a prompt */
    bool normalized;     /* ...after the text is normalised */
    bool single_word;    /* ...unless it touches a letter or digit */
    bool lstrip, rstrip; /* ...with the white space on that side */
} Token;

#define SPECIAL_TOKEN ((Token){.added = true, .special = true})

typedef enum { ROLE_PAD, ROLE_END, ROLE_UNKNOWN, ROLE_BEGIN, ROLE_SEP, ROLE_CLS, ROLE_MASK, ROLE_COUNT } Role;
/* "pad_token"... */
extern const char *const role_keys[ROLE_COUNT];

/* What stands for a space in Unigram pieces. */
#define WORD_MARK "\xe2\x96\x81"
enum { WORD_MARK_CHARACTER = 0x2581 };

/* Which stretches of text between added tokens get a word mark in front. */
typedef enum { MARK_ALWAYS, MARK_FIRST, MARK_NEVER } MarkScheme;

/* How text becomes marked words, in the order of the fields. */
typedef struct {
    Buffer character_map; /* SentencePiece's precompiled one; may be empty */
    bool strip_end;       /* drop white space at the end */
    bool squeeze_spaces;  /* a run of spaces becomes one */
    bool squeeze_to_mark; /* ...or a word mark, which an added token does not strip */
    bool split_at_spaces; /* any white space parts words, and is then dropped */
    MarkScheme mark;
    bool byte_fallback; /* spell unknown characters with the pieces <0x00> to <0xFF> */
} UnigramRules;

/* What starts a WordPiece token that does not start a word; and TAPAS's token for an empty cell. */
#define WORD_GOES_ON "##"
#define EMPTY_TOKEN "[EMPTY]"
enum { LONGEST_SPELT_WORD = 100 /* characters; WordPiece does not spell a longer one */ };

typedef struct {
    bool lower_case, strip_accents;
    bool part_ideographs; /* each Chinese character is a word */
    bool for_tables;      /* it has EMPTY_TOKEN, and is TapasTokenizer rather than BertTokenizer */
} WordPieceRules;

typedef struct {
    int32_t left, right, result;
} Merge;

typedef struct {
    TokenizerKind kind;
    StringMap texts;     /* by id */
    ARRAY(Token) tokens; /* by id */
    int32_t pieces;      /* this many tokens are the model's own; the rest are only added tokens */
    int32_t roles[ROLE_COUNT];
    int32_t first, last; /* the tokens put around every text; these and the roles are -1 where there is none */
    Json *carried;       /* keys of tokenizer_config.json that mean nothing to us, for transformers */

    UnigramRules unigram;
    Buffer spiece; /* the spiece.model that came with it, to be passed on; may be empty */

    ARRAY(Merge) merges; /* BPE's, most urgent first */
    bool prefix_space;   /* BPE puts a space before a text that has none */

    WordPieceRules wordpiece;
} TokenizerSpec;

TokenizerSpec *spec_new(void);
void spec_free(TokenizerSpec *plan);
DEFINE_AUTO(TokenizerSpec, spec_free)

static inline StringView spec_text(const TokenizerSpec *plan, int32_t id)
{
    return string_map_text(&plan->texts, id);
}

/* The id of `text`, or -1. */
static inline int32_t spec_find(const TokenizerSpec *plan, const char *text)
{
    return string_map_find(&plan->texts, view_of(text));
}

/* Gives the next id to a piece of the model. All pieces come before the first token that is only added. */
bool spec_add_piece(TokenizerSpec *plan, StringView text, Token token, Error *err);

/* Makes `text` an added token with the flags of `token`, giving it the next id if it is new. Returns its id, or -1. */
int32_t spec_add_token(TokenizerSpec *plan, StringView text, Token token, Error *err);

/* Makes `text` a special token, keeping any other flags that it has. Returns its id, or -1. */
int32_t spec_add_special(TokenizerSpec *plan, StringView text, Error *err);

/* Appends the pieces <extra_id_COUNT-1> down to <extra_id_0>, as T5 does. */
bool spec_append_sentinels(TokenizerSpec *plan, int64_t count, Error *err);

/* The ids of <extra_id_0>, <extra_id_1>... as far as they go. mT5 spells them with a word mark in front. */
void spec_find_sentinels(const TokenizerSpec *plan, Ids *sentinels);

/* Takes the spec, even on failure. */
Tokenizer *tokenizer_build(TokenizerSpec *plan, Error *err);
const TokenizerSpec *tokenizer_spec(const Tokenizer *tokenizer);

typedef struct {
    TokenizerFile items[4];
    int count;
} TokenizerFiles;

void spec_write_files(const TokenizerSpec *plan, TokenizerFiles *files);
