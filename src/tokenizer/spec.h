/* A tokenizer's definition as plain data, like a parsed tokenizer.json. Loaders and trainers produce a spec, and both
 * the Tokenizer and its saved files are built from it. It holds only what those files can express, so saving and
 * loading changes nothing. */
#pragma once

#include "base/json.h"
#include "tokenizer/string_map.h"
#include "tokenizer/tokenizer.h"

enum { MAX_TOKENS = 1 << 22, MAX_TOKEN_BYTES = 4096 };

typedef enum { KIND_UNIGRAM, KIND_BPE, KIND_BYTES, KIND_WORDPIECE } TokenizerKind;

/* The flags are those of transformers' AddedToken. */
typedef struct {
    double score;        /* Unigram's log-probability */
    bool added;          /* matched in the text before the model runs */
    bool special;        /* ...but only in a prompt */
    bool normalized;     /* ...after the text is normalised */
    bool single_word;    /* ...unless it touches a letter or digit */
    bool lstrip, rstrip; /* ...and takes the white space on that side */
} Token;

#define SPECIAL_TOKEN ((Token){.added = true, .special = true})

typedef enum { ROLE_PAD, ROLE_END, ROLE_UNKNOWN, ROLE_BEGIN, ROLE_SEP, ROLE_CLS, ROLE_MASK, ROLE_COUNT } Role;
/* "pad_token"... */
extern const char *const role_keys[ROLE_COUNT];

/* Keys of tokenizer_config.json. The first is an object of further roles, or in transformers 5 a plain list. The second
 * is one text, or a list of {name, template}. */
#define NAMED_SPECIALS "extra_special_tokens"
#define CHAT_TEMPLATE "chat_template"
#define CHAT_TEMPLATE_FILE "chat_template.jinja"

/* The token's text if this member is a role, such as image_token; else empty. */
StringView named_token(JsonMember member);

/* U+2581, which stands for a space in Unigram pieces. */
#define METASPACE "\xe2\x96\x81"
enum { METASPACE_CHARACTER = 0x2581 };

/* Metaspace's prepend_scheme: which runs of text between added tokens get a metaspace in front. */
typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;

/* Unigram's normalizer and pre-tokenizer, in the order in which they apply. */
typedef struct {
    Buffer character_map;       /* SentencePiece's precompiled one; may be empty */
    bool strip_end;             /* drop white space at the end */
    bool collapse_spaces;       /* a run of spaces becomes one */
    bool collapse_to_metaspace; /* ...or a metaspace, which an added token does not strip */
    bool split_at_spaces;       /* WhitespaceSplit: split at any white space, and drop it */
    PrependScheme prepend_scheme;
    bool byte_fallback; /* encode unknown characters as the pieces <0x00> to <0xFF> */
} UnigramRules;

/* WordPiece's continuing_subword_prefix, and TAPAS's token for an empty cell. */
#define SUBWORD_PREFIX "##"
#define EMPTY_TOKEN "[EMPTY]"
enum { MAX_WORD_CHARACTERS = 100 /* WordPiece's max_input_chars_per_word */ };

typedef struct {
    bool lower_case, strip_accents;
    bool split_chinese_chars; /* each Chinese character is a word */
    bool for_tables;          /* it has EMPTY_TOKEN, and is TapasTokenizer rather than BertTokenizer */
} WordPieceRules;

/* A pre-tokenizer that isolates its matches: Digits, one by one or in runs, or Split. */
enum { MAX_SPLITS = 4, MAX_PATTERN_BYTES = 1024 };
typedef struct {
    enum { SPLIT_EACH_DIGIT, SPLIT_DIGIT_RUNS, SPLIT_REGEX } kind;
    char pattern[MAX_PATTERN_BYTES];
} Split;

/* BPE's stages, in the order in which they apply. {0} is GPT-2's. */
typedef struct {
    /* The normalizers: */
    bool nfc, prepend_metaspace, spaces_to_metaspaces;
    /* The pre-tokenizers, of which the last is ByteLevel or, with byte_fallback, may be Metaspace: */
    Split splits[MAX_SPLITS];
    int split_count;
    bool prefix_space;  /* ByteLevel puts a space before a text that has none */
    bool without_regex; /* ByteLevel does not split as GPT-2 does */
    bool metaspace;
    PrependScheme prepend_scheme;
    /* The model: */
    bool byte_fallback; /* as in SentencePiece, it merges characters, and spells an unknown one as <0x00> to <0xFF> */
    bool ignore_merges; /* a word that is in the vocabulary is that token */
    bool has_unknown;   /* it names an unk_token, which a missing byte would then become */
    /* The decoder: */
    bool strip_first_space;
} BpeRules;

/* Whether vocab.json and merges.txt say it all. */
static inline bool bpe_is_gpt2(const BpeRules *rules)
{
    return !rules->nfc && !rules->split_count && !rules->without_regex && !rules->byte_fallback &&
           !rules->ignore_merges;
}

typedef struct {
    int32_t left, right, result;
} Merge;

typedef struct {
    TokenizerKind kind;
    StringMap texts;     /* by id */
    ARRAY(Token) tokens; /* by id */
    int32_t pieces;      /* the size of the model's vocabulary; later ids are added tokens */
    int32_t roles[ROLE_COUNT];
    int32_t first, last; /* the post-processor's tokens around every text; like the roles, -1 if none */
    Json *extra_config;  /* the keys of tokenizer_config.json that do not follow from the rest */

    UnigramRules unigram;
    Buffer spiece; /* the original spiece.model, which is saved unchanged; may be empty */

    ARRAY(Merge) merges; /* BPE's, by rank */
    BpeRules bpe;

    WordPieceRules wordpiece;
} TokenizerSpec;

TokenizerSpec *spec_new(void);
void spec_free(TokenizerSpec *spec);
DEFINE_AUTO(TokenizerSpec, spec_free)

static inline StringView spec_text(const TokenizerSpec *spec, int32_t id)
{
    return string_map_text(&spec->texts, id);
}

/* The id of `text`, or -1. */
static inline int32_t spec_find(const TokenizerSpec *spec, const char *text)
{
    return string_map_find(&spec->texts, view_of(text));
}

/* Gives the next id to a piece of the model. All pieces come before the first token that is only added. */
bool spec_add_piece(TokenizerSpec *spec, StringView text, Token token, Error *err);

/* Makes `text` an added token with the flags of `token`, giving it the next id if it is new. Returns its id, or -1. */
int32_t spec_add_token(TokenizerSpec *spec, StringView text, Token token, Error *err);

/* Makes `text` a special token, keeping any other flags that it has. Returns its id, or -1. */
int32_t spec_add_special(TokenizerSpec *spec, StringView text, Error *err);

/* Appends the pieces <extra_id_COUNT-1> down to <extra_id_0>, as T5 does. */
bool spec_append_sentinels(TokenizerSpec *spec, int64_t count, Error *err);

/* The ids of <extra_id_0>, <extra_id_1>... as many as exist. mT5's start with a metaspace. */
void spec_find_sentinels(const TokenizerSpec *spec, Ids *sentinels);

/* Takes ownership of the spec, even on failure. */
Tokenizer *tokenizer_build(TokenizerSpec *spec, Error *err);
const TokenizerSpec *tokenizer_spec(const Tokenizer *tokenizer);

typedef struct {
    TokenizerFile items[5];
    int count;
} TokenizerFiles;

void spec_write_files(const TokenizerSpec *spec, TokenizerFiles *files);
