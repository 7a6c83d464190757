/* What every kind of tokenizer does alike. As in transformers, added tokens are cut out of the raw text, what lies
 * between them is normalised, the added tokens that ask for it are cut out of that, and the kind's scheme splits the
 * rest. */
#include "tokenizer/tokenizer.h"

#include <pthread.h>

#include "base/words.h"
#include "tokenizer/matcher.h"
#include "tokenizer/trainers/trainer.h"

/* Most commands never write a tokenizer, so its files are made when they are first asked for. */
typedef struct {
    pthread_mutex_t lock;
    TokenizerFiles files;
} LateFiles;

struct Tokenizer {
    TokenizerSpec *plan;
    const Scheme *scheme;
    void *engine;
    Vocabulary vocabulary;
    Ids sentinels;
    bool *special; /* by id: never the id of a corpus's text */
    Matcher in_raw_text, in_normal_text;
    LateFiles *late;
};

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    if (tokenizer->engine)
        tokenizer->scheme->close(tokenizer->engine);
    for (int i = 0; i < tokenizer->late->files.count; i++)
        free(tokenizer->late->files.items[i].contents.items);
    pthread_mutex_destroy(&tokenizer->late->lock);
    free(tokenizer->late);
    matcher_free(&tokenizer->in_raw_text);
    matcher_free(&tokenizer->in_normal_text);
    free(tokenizer->special);
    free(tokenizer->sentinels.items);
    spec_free(tokenizer->plan);
    free(tokenizer);
}

/* ByT5 masks with its last bytes, which have no name in transformers. */
static char *byte_mask_name(int index)
{
    return string_format("<mask_%d>", index);
}

static void add_byte_masks(Tokenizer *tokenizer)
{
    for (int i = 0; i < BYTE_MASKS; i++) {
        AUTO_FREE char *name = byte_mask_name(i);
        ARRAY_PUSH(&tokenizer->sentinels, FIRST_BYTE_ID + 255 - i);
        matcher_add(&tokenizer->in_raw_text, view_of(name), tokenizer->sentinels.items[i], SPECIAL_TOKEN,
                    PLACE_AFTER_TOKEN);
    }
}

static void add_named_sentinels(Tokenizer *tokenizer)
{
    spec_find_sentinels(tokenizer->plan, &tokenizer->sentinels);
    for (int64_t i = 0; i < tokenizer->sentinels.count; i++) {
        int32_t id = tokenizer->sentinels.items[i];
        StringView name = spec_text(tokenizer->plan, id);
        tokenizer->special[id] = true;
        if (starts_with(name.bytes, WORD_MARK)) /* in transformers an ordinary piece, which starts a word */
            matcher_add(&tokenizer->in_raw_text, view_of(name.bytes + strlen(WORD_MARK)), id,
                        (Token){.special = true, .lstrip = true}, PLACE_INSIDE_WORD);
    }
}

static void add_spellings(Tokenizer *tokenizer, int32_t id)
{
    Token token = tokenizer->plan->tokens.items[id];
    token.special = tokenizer->special[id] |= token.special;
    if (!token.added && !token.special)
        return;
    StringView text = spec_text(tokenizer->plan, id);
    AUTO_FREE Buffer normal = {0};
    if (token.normalized && tokenizer->scheme->normalize) {
        tokenizer->scheme->normalize(tokenizer->plan, text, &normal);
        text = view_of_buffer(&normal);
    }
    matcher_add(token.normalized ? &tokenizer->in_normal_text : &tokenizer->in_raw_text, text, id, token,
                PLACE_AFTER_TOKEN);
}

Tokenizer *tokenizer_build(TokenizerSpec *plan, Error *err)
{
    static const Scheme *const schemes[] = {[KIND_UNIGRAM] = &unigram_scheme,
                                            [KIND_BPE] = &bpe_scheme,
                                            [KIND_BYTES] = &bytes_scheme,
                                            [KIND_WORDPIECE] = &wordpiece_scheme};
    AUTO(Tokenizer) *tokenizer = NEW(Tokenizer);
    tokenizer->plan = plan;
    tokenizer->scheme = schemes[plan->kind];
    tokenizer->special = NEW_ARRAY(bool, plan->tokens.count);
    tokenizer->late = NEW(LateFiles);
    pthread_mutex_init(&tokenizer->late->lock, NULL);
    if (plan->kind == KIND_BYTES)
        add_byte_masks(tokenizer);
    else
        add_named_sentinels(tokenizer);
    for (int32_t id = 0; id < plan->tokens.count; id++)
        add_spellings(tokenizer, id);
    matcher_finish(&tokenizer->in_raw_text);
    matcher_finish(&tokenizer->in_normal_text);
    tokenizer->vocabulary = (Vocabulary){
        .size = (int32_t)plan->tokens.count,
        .pad = plan->roles[ROLE_PAD],
        .end = plan->last >= 0 ? plan->last : plan->roles[ROLE_END],
        .begin = plan->first,
        .unknown = plan->roles[ROLE_UNKNOWN],
        .sentinels = tokenizer->sentinels.items,
        .sentinel_count = (int32_t)tokenizer->sentinels.count,
    };
    tokenizer->engine = tokenizer->scheme->open(plan, tokenizer->special, err);
    return tokenizer->engine ? TAKE(tokenizer) : NULL;
}

Tokenizer *tokenizer_train_up_to(const Strings *documents, int pieces, int sentinels, bool for_encoder, Error *err)
{
    if ((int64_t)pieces + sentinels > MAX_TOKENS) {
        refuse(err, "vocab.size and vocab.sentinels may come to at most %d", MAX_TOKENS);
        return NULL;
    }
    for (int64_t i = 0; i < documents->count; i++) {
        if (!characters_valid(view_of(documents->items[i]))) {
            refuse(err, "document %" PRId64 " is not UTF-8", i + 1);
            return NULL;
        }
    }
    AUTO(TokenizerSpec) *plan = (for_encoder ? train_unigram : train_bpe)(documents, pieces, err);
    return plan && spec_append_sentinels(plan, sentinels, err) ? tokenizer_build(TAKE(plan), err) : NULL;
}

Tokenizer *tokenizer_train(const Strings *documents, int pieces, int sentinels, bool for_encoder, Error *err)
{
    AUTO(Tokenizer) *tokenizer = tokenizer_train_up_to(documents, pieces, sentinels, for_encoder, err);
    int found = tokenizer ? tokenizer->vocabulary.size - sentinels : 0;
    if (!tokenizer || found == pieces)
        return TAKE(tokenizer);
    refuse(err, "this text yields at most %d pieces, not %d: set vocab.size=%d or less, or give more text", found,
           pieces, found);
    return NULL;
}

const TokenizerSpec *tokenizer_spec(const Tokenizer *tokenizer)
{
    return tokenizer->plan;
}

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer)
{
    return &tokenizer->vocabulary;
}

const char *tokenizer_piece(const Tokenizer *tokenizer, int32_t id, int64_t *length)
{
    StringView text = spec_text(tokenizer->plan, id);
    *length = text.length;
    return text.bytes;
}

int32_t tokenizer_id(const Tokenizer *tokenizer, const char *piece)
{
    return spec_find(tokenizer->plan, piece);
}

const TokenizerFile *tokenizer_files(const Tokenizer *tokenizer, int *count)
{
    LateFiles *late = tokenizer->late;
    pthread_mutex_lock(&late->lock);
    if (!late->files.count)
        spec_write_files(tokenizer->plan, &late->files);
    pthread_mutex_unlock(&late->lock);
    *count = late->files.count;
    return late->files.items;
}

typedef struct {
    const Tokenizer *tokenizer;
    int32_t special; /* see matcher_find() */
    Ids *ids;
    Error *err;
} Encoding;

typedef bool Stage(const Encoding *encoding, StringView text, Place place);

/* Emits the tokens that `matcher` finds, and hands the text between them to `next`. */
static bool cut_out(const Encoding *encoding, const Matcher *matcher, StringView text, Place place, Stage *next)
{
    for (int64_t at = 0; at < text.length;) {
        Match match = matcher_find(matcher, text, at, encoding->special);
        if (match.start > at && !next(encoding, view_part(text, at, match.start), place))
            return false;
        if (match.spelling) {
            ARRAY_PUSH(encoding->ids, match.spelling->id);
            place = match.spelling->then;
        }
        at = match.end;
    }
    return true;
}

static bool split_into_pieces(const Encoding *encoding, StringView text, Place place)
{
    const Tokenizer *tokenizer = encoding->tokenizer;
    return tokenizer->scheme->encode(tokenizer->engine, text, place, encoding->ids, encoding->err);
}

static bool normalize_and_split(const Encoding *encoding, StringView text, Place place)
{
    const Tokenizer *tokenizer = encoding->tokenizer;
    AUTO_FREE Buffer normal = {0};
    if (tokenizer->scheme->normalize) {
        tokenizer->scheme->normalize(tokenizer->plan, text, &normal);
        text = view_of_buffer(&normal);
    }
    return cut_out(encoding, &tokenizer->in_normal_text, text, place, split_into_pieces);
}

static bool encode_text(const Encoding *encoding, StringView text)
{
    if (text.length > TOKENIZER_MAX_TEXT)
        return refuse(encoding->err, "one text may be at most %s long", human_bytes(TOKENIZER_MAX_TEXT).text);
    if (!characters_valid(text))
        return refuse(encoding->err, "the text is not UTF-8");
    return cut_out(encoding, &encoding->tokenizer->in_raw_text, text, PLACE_START, normalize_and_split);
}

/* `text` without the end marker that closes it, if one does, and without the line breaks after that marker. */
static StringView without_closing_marker(const Tokenizer *tokenizer, StringView text)
{
    int32_t id = tokenizer->vocabulary.end;
    StringView marker = spec_text(tokenizer->plan, id);
    int64_t end = text.length;
    while (end > 0 && (text.bytes[end - 1] == '\n' || text.bytes[end - 1] == '\r'))
        end--;
    if (end < marker.length || !view_has_at(text, end - marker.length, marker.bytes))
        return text;
    end -= marker.length;
    return view_part(text, 0, tokenizer->plan->tokens.items[id].lstrip ? spaces_before(text, end) : end);
}

bool tokenizer_encode_part(const Tokenizer *tokenizer, const char *text, int64_t length, EncodeMode mode, bool first,
                           bool last, Ids *ids, Error *err)
{
    int32_t closing = mode == ENCODE_PROMPT ? tokenizer->plan->last : tokenizer->vocabulary.end;
    bool with_marker = mode == ENCODE_LM_CORPUS && closing >= 0;
    int32_t special = mode == ENCODE_PROMPT ? EVERY_SPECIAL_TOKEN : with_marker ? closing : NO_SPECIAL_TOKEN;
    StringView body = {text, length};
    if (with_marker && last)
        body = without_closing_marker(tokenizer, body);
    int64_t before = ids->count;
    if (first && tokenizer->plan->first >= 0)
        ARRAY_PUSH(ids, tokenizer->plan->first);
    if (!encode_text(&(Encoding){tokenizer, special, ids, err}, body)) {
        ids->count = before;
        return false;
    }
    if (last && closing >= 0)
        ARRAY_PUSH(ids, closing);
    return true;
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int64_t length, EncodeMode mode, Ids *ids,
                      Error *err)
{
    return tokenizer_encode_part(tokenizer, text, length, mode, true, true, ids, err);
}

bool tokenizer_encode_bare(const Tokenizer *tokenizer, const char *text, int64_t length, Ids *ids, Error *err)
{
    return tokenizer_encode_part(tokenizer, text, length, ENCODE_CORPUS, false, false, ids, err);
}

static bool is_shown(const Tokenizer *tokenizer, int32_t id, DecodeMode mode)
{
    if (id < 0 || id >= tokenizer->vocabulary.size)
        return false;
    if (!tokenizer->special[id] || mode == DECODE_ALL)
        return true;
    for (int64_t i = 0; i < tokenizer->sentinels.count; i++)
        if (tokenizer->sentinels.items[i] == id)
            return mode == DECODE_SENTINELS;
    return false;
}

void tokenizer_spell(const Tokenizer *tokenizer, int32_t id, Buffer *bytes)
{
    if (is_shown(tokenizer, id, DECODE_PLAIN))
        tokenizer->scheme->spell(tokenizer->engine, id, false, bytes);
}

/* For ByT5, a byte that is part of no character is a mask, or else is dropped. */
static void append_with_masks(Buffer *text, StringView bytes, DecodeMode mode)
{
    for (int64_t at = 0; at < bytes.length;) {
        int index = 255 - (uint8_t)bytes.bytes[at];
        int32_t character = character_next(bytes, &at);
        if (character != NOT_A_CHARACTER) {
            character_append(text, character);
        } else if (mode != DECODE_PLAIN && index < BYTE_MASKS) {
            AUTO_FREE char *name = byte_mask_name(index);
            buffer_printf(text, "%s", name);
        }
    }
}

static char *decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode, bool begins_text)
{
    AUTO_FREE Buffer bytes = {0};
    for (int64_t i = 0, shown = 0; i < count; i++)
        if (is_shown(tokenizer, ids[i], mode))
            tokenizer->scheme->spell(tokenizer->engine, ids[i], shown++ == 0 && begins_text, &bytes);
    Buffer text = {0};
    buffer_append(&text, "", 0);
    if (tokenizer->plan->kind == KIND_BYTES)
        append_with_masks(&text, view_of_buffer(&bytes), mode);
    else
        append_as_text(&text, view_of_buffer(&bytes));
    int64_t kept = 0; /* a NUL would end the string early */
    for (int64_t i = 0; i < text.count; i++)
        if (text.items[i])
            text.items[kept++] = text.items[i];
    text.items[kept] = '\0';
    return text.items;
}

char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode)
{
    return decode(tokenizer, ids, count, mode, true);
}

char *tokenizer_decode_continuation(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode)
{
    return decode(tokenizer, ids, count, mode, false);
}

static void close_up(char *text, const char *spaced)
{
    char *kept = text;
    while (*text) {
        if (!starts_with(text, spaced)) {
            *kept++ = *text++;
            continue;
        }
        for (const char *end = text + strlen(spaced); text < end; text++)
            if (*text != ' ')
                *kept++ = *text;
    }
    *kept = '\0';
}

void tidy_spaces(char *text)
{
    static const char *const spaced[] = {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"};
    for (size_t i = 0; i < COUNT_OF(spaced); i++)
        close_up(text, spaced[i]);
}
