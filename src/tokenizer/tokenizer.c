/* The pipeline that all tokenizers share. As in transformers: match added tokens in the raw text, normalise what lies
 * between them, match the added tokens that are marked `normalized`, and run the model on the rest. */
#include "tokenizer/tokenizer.h"

#include "base/threads.h"
#include "base/words.h"
#include "tokenizer/matcher.h"
#include "tokenizer/trainers/trainer.h"

/* Most commands never write a tokenizer, so its files are made when they are first asked for. */
typedef struct {
    pthread_mutex_t lock;
    TokenizerFiles files;
} LazyFiles;

struct Tokenizer {
    TokenizerSpec *spec;
    const TokenizerModel *model;
    void *model_state;
    Vocabulary vocabulary;
    Ids sentinels;
    bool *special; /* by id; the model never emits these */
    Matcher in_raw_text, in_normalized_text;
    LazyFiles *lazy;
};

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    if (tokenizer->model_state)
        tokenizer->model->close(tokenizer->model_state);
    for (int i = 0; i < tokenizer->lazy->files.count; i++)
        free(tokenizer->lazy->files.items[i].contents.items);
    pthread_mutex_destroy(&tokenizer->lazy->lock);
    free(tokenizer->lazy);
    matcher_free(&tokenizer->in_raw_text);
    matcher_free(&tokenizer->in_normalized_text);
    free(tokenizer->special);
    free(tokenizer->sentinels.items);
    spec_free(tokenizer->spec);
    free(tokenizer);
}

/* ByT5's sentinels are its last bytes, which have no name in transformers. */
static char *byte_sentinel_name(int index)
{
    return string_format("<mask_%d>", index);
}

static void add_byte_sentinels(Tokenizer *tokenizer)
{
    for (int i = 0; i < BYTE_SENTINELS; i++) {
        AUTO_FREE char *name = byte_sentinel_name(i);
        ARRAY_PUSH(&tokenizer->sentinels, FIRST_BYTE_ID + 255 - i);
        matcher_add(&tokenizer->in_raw_text, view_of(name), tokenizer->sentinels.items[i], SPECIAL_TOKEN,
                    AFTER_ADDED_TOKEN);
    }
}

static void add_named_sentinels(Tokenizer *tokenizer)
{
    spec_find_sentinels(tokenizer->spec, &tokenizer->sentinels);
    for (int64_t i = 0; i < tokenizer->sentinels.count; i++) {
        int32_t id = tokenizer->sentinels.items[i];
        StringView name = spec_text(tokenizer->spec, id);
        tokenizer->special[id] = true;
        if (starts_with(name.bytes, METASPACE)) /* in transformers an ordinary piece, which starts a word */
            matcher_add(&tokenizer->in_raw_text, view_of(name.bytes + strlen(METASPACE)), id,
                        (Token){.special = true, .lstrip = true}, INSIDE_WORD);
    }
}

static void add_pattern(Tokenizer *tokenizer, int32_t id)
{
    Token token = tokenizer->spec->tokens.items[id];
    token.special = tokenizer->special[id] |= token.special;
    if (!token.added && !token.special)
        return;
    StringView text = spec_text(tokenizer->spec, id);
    AUTO_FREE Buffer normalized = {0};
    if (token.normalized && tokenizer->model->normalize) {
        tokenizer->model->normalize(tokenizer->spec, text, AT_TEXT_START, &normalized);
        text = view_of_buffer(&normalized);
    }
    matcher_add(token.normalized ? &tokenizer->in_normalized_text : &tokenizer->in_raw_text, text, id, token,
                AFTER_ADDED_TOKEN);
}

Tokenizer *tokenizer_build(TokenizerSpec *spec, Error *err)
{
    static const TokenizerModel *const models[] = {[KIND_UNIGRAM] = &unigram_model,
                                                   [KIND_BPE] = &bpe_model,
                                                   [KIND_BYTES] = &bytes_model,
                                                   [KIND_WORDPIECE] = &wordpiece_model};
    AUTO(Tokenizer) *tokenizer = NEW(Tokenizer);
    tokenizer->spec = spec;
    tokenizer->model = models[spec->kind];
    tokenizer->special = NEW_ARRAY(bool, spec->tokens.count);
    tokenizer->lazy = NEW(LazyFiles);
    pthread_mutex_init(&tokenizer->lazy->lock, NULL);
    if (spec->kind == KIND_BYTES)
        add_byte_sentinels(tokenizer);
    else
        add_named_sentinels(tokenizer);
    for (int32_t id = 0; id < spec->tokens.count; id++)
        add_pattern(tokenizer, id);
    matcher_finish(&tokenizer->in_raw_text);
    matcher_finish(&tokenizer->in_normalized_text);
    tokenizer->vocabulary = (Vocabulary){
        .size = (int32_t)spec->tokens.count,
        .pad = spec->roles[ROLE_PAD],
        .end = spec->last >= 0 ? spec->last : spec->roles[ROLE_END],
        .begin = spec->first,
        .unknown = spec->roles[ROLE_UNKNOWN],
        .sentinels = tokenizer->sentinels.items,
        .sentinel_count = (int32_t)tokenizer->sentinels.count,
    };
    tokenizer->model_state = tokenizer->model->open(spec, tokenizer->special, err);
    return tokenizer->model_state ? TAKE(tokenizer) : NULL;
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
    AUTO(TokenizerSpec) *spec = (for_encoder ? train_unigram : train_bpe)(documents, pieces, err);
    return spec && spec_append_sentinels(spec, sentinels, err) ? tokenizer_build(TAKE(spec), err) : NULL;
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
    return tokenizer->spec;
}

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer)
{
    return &tokenizer->vocabulary;
}

const char *tokenizer_piece(const Tokenizer *tokenizer, int32_t id, int64_t *length)
{
    StringView text = spec_text(tokenizer->spec, id);
    *length = text.length;
    return text.bytes;
}

int32_t tokenizer_id(const Tokenizer *tokenizer, const char *piece)
{
    return spec_find(tokenizer->spec, piece);
}

Json *tokenizer_special_tokens(const Tokenizer *tokenizer)
{
    const TokenizerSpec *spec = tokenizer->spec;
    Json *tokens = json_new_object();
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (spec->roles[role] >= 0)
            json_set(tokens, role_keys[role], json_new_string(spec_text(spec, spec->roles[role]).bytes));
    const Json *const named[] = {spec->extra_config, json_get(spec->extra_config, NAMED_SPECIALS)};
    for (size_t i = 0; i < COUNT_OF(named); i++)
        for (JsonMember m = json_first(named[i]); m.key; m = json_next(m))
            if (named_token(m).length)
                json_set(tokens, m.key, json_new_string(named_token(m).bytes));
    return tokens;
}

const char *tokenizer_chat_template(const Tokenizer *tokenizer, const char *name)
{
    const Json *templates = json_get(tokenizer->spec->extra_config, CHAT_TEMPLATE);
    if (json_kind(templates) != JSON_ARRAY)
        return equal(name, "default") ? json_as_string(templates, NULL) : NULL;
    for (int64_t i = 0; i < json_length(templates); i++)
        if (equal(json_as_string(json_get(json_at(templates, i), "name"), ""), name))
            return json_as_string(json_get(json_at(templates, i), "template"), NULL);
    return NULL;
}

const TokenizerFile *tokenizer_files(const Tokenizer *tokenizer, int *count)
{
    LazyFiles *lazy = tokenizer->lazy;
    thread_lock(&lazy->lock);
    if (!lazy->files.count)
        spec_write_files(tokenizer->spec, &lazy->files);
    pthread_mutex_unlock(&lazy->lock);
    *count = lazy->files.count;
    return lazy->files.items;
}

typedef struct {
    const Tokenizer *tokenizer;
    int32_t special; /* see matcher_find() */
    Ids *ids;
    Error *err;
} Encoding;

typedef bool Stage(const Encoding *encoding, StringView text, TextPosition position);

/* Emits the tokens that `matcher` finds, and hands the text between them to `next`. */
static bool split_on_added_tokens(const Encoding *encoding, const Matcher *matcher, StringView text,
                                  TextPosition position, Stage *next)
{
    for (int64_t at = 0; at < text.length;) {
        Match match = matcher_find(matcher, text, at, encoding->special);
        if (match.start > at && !next(encoding, view_part(text, at, match.start), position))
            return false;
        if (match.pattern) {
            ARRAY_PUSH(encoding->ids, match.pattern->id);
            position = match.pattern->next_position;
        }
        at = match.end;
    }
    return true;
}

static bool split_into_pieces(const Encoding *encoding, StringView text, TextPosition position)
{
    const Tokenizer *tokenizer = encoding->tokenizer;
    return tokenizer->model->encode(tokenizer->model_state, text, position, encoding->ids, encoding->err);
}

static bool normalize_and_split(const Encoding *encoding, StringView text, TextPosition position)
{
    const Tokenizer *tokenizer = encoding->tokenizer;
    AUTO_FREE Buffer normalized = {0};
    if (tokenizer->model->normalize) {
        tokenizer->model->normalize(tokenizer->spec, text, position, &normalized);
        text = view_of_buffer(&normalized);
    }
    return split_on_added_tokens(encoding, &tokenizer->in_normalized_text, text, position, split_into_pieces);
}

static bool encode_text(const Encoding *encoding, StringView text, TextPosition position)
{
    if (text.length > TOKENIZER_MAX_TEXT)
        return refuse(encoding->err, "one text may be at most %s long", human_bytes(TOKENIZER_MAX_TEXT).text);
    if (!characters_valid(text))
        return refuse(encoding->err, "the text is not UTF-8");
    return split_on_added_tokens(encoding, &encoding->tokenizer->in_raw_text, text, position, normalize_and_split);
}

bool tokenizer_encode_between(const Tokenizer *tokenizer, StringView text, TextPosition position, Ids *ids, Error *err)
{
    return encode_text(&(Encoding){tokenizer, NO_SPECIAL_TOKEN, ids, err}, text, position);
}

/* `text` without the end marker that closes it, if one does, and without the line breaks after that marker. */
static StringView without_closing_marker(const Tokenizer *tokenizer, StringView text)
{
    int32_t id = tokenizer->vocabulary.end;
    StringView marker = spec_text(tokenizer->spec, id);
    int64_t end = text.length;
    while (end > 0 && (text.bytes[end - 1] == '\n' || text.bytes[end - 1] == '\r'))
        end--;
    if (end < marker.length || !view_has_at(text, end - marker.length, marker.bytes))
        return text;
    end -= marker.length;
    return view_part(text, 0, tokenizer->spec->tokens.items[id].lstrip ? spaces_before(text, end) : end);
}

bool tokenizer_encode_part(const Tokenizer *tokenizer, const char *text, int64_t length, EncodeMode mode, bool first,
                           bool last, Ids *ids, Error *err)
{
    int32_t closing = mode == ENCODE_PROMPT ? tokenizer->spec->last : tokenizer->vocabulary.end;
    bool with_marker = mode == ENCODE_LM_CORPUS && closing >= 0;
    int32_t special = mode == ENCODE_PROMPT ? EVERY_SPECIAL_TOKEN : with_marker ? closing : NO_SPECIAL_TOKEN;
    StringView body = {text, length};
    if (with_marker && last)
        body = without_closing_marker(tokenizer, body);
    int64_t before = ids->count;
    if (first && tokenizer->spec->first >= 0)
        ARRAY_PUSH(ids, tokenizer->spec->first);
    /* BPE keeps white space as it is, so a metaspace before a later part would add a space to the document. */
    TextPosition position = first || tokenizer->spec->kind != KIND_BPE ? AT_TEXT_START : INSIDE_WORD;
    if (!encode_text(&(Encoding){tokenizer, special, ids, err}, body, position)) {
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

bool tokenizer_cuts_before_spaces(const Tokenizer *tokenizer)
{
    return tokenizer->spec->kind != KIND_BPE || bpe_is_gpt2(&tokenizer->spec->bpe);
}

/* Patterns, merges and added tokens may be anything, so a cut is tried out on the text around it. */
static bool cut_keeps_ids(const Tokenizer *tokenizer, StringView text, int64_t at, EncodeMode mode)
{
    enum { CONTEXT_BYTES = 48 };
    int64_t start = at, end = at;
    while (start > max64(at - CONTEXT_BYTES, 0))
        character_before(text, &start);
    while (end < min64(at + CONTEXT_BYTES, text.length))
        character_next(text, &end);
    AUTO_FREE Ids whole = {0}, parts = {0};
    Error ignored; /* it is met again when the text is encoded */
    return tokenizer_encode_part(tokenizer, text.bytes + start, end - start, mode, false, false, &whole, &ignored) &&
           tokenizer_encode_part(tokenizer, text.bytes + start, at - start, mode, false, false, &parts, &ignored) &&
           tokenizer_encode_part(tokenizer, text.bytes + at, end - at, mode, false, false, &parts, &ignored) &&
           whole.count == parts.count &&
           (whole.count == 0 || memcmp(whole.items, parts.items, whole.count * sizeof *whole.items) == 0);
}

static bool is_end_of_word(StringView text, int64_t at)
{
    return character_is_alphanumeric(character_before(text, &(int64_t){at})) &&
           !character_is_word(character_next(text, &at));
}

/* The ends of words come first. Elsewhere a run of digits or white space may reach beyond the text that is tried. */
int64_t tokenizer_find_cut(const Tokenizer *tokenizer, const char *text, int64_t length, int64_t at, EncodeMode mode)
{
    enum { REACH_BYTES = 256 };
    StringView all = {text, length};
    for (int anywhere = 0; anywhere < 2; anywhere++)
        for (int64_t cut = at; cut > max64(at - REACH_BYTES, 0); character_before(all, &cut))
            if ((anywhere || is_end_of_word(all, cut)) && cut_keeps_ids(tokenizer, all, cut, mode))
                return cut;
    return at;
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

void tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id, Buffer *bytes)
{
    if (is_shown(tokenizer, id, DECODE_PLAIN))
        tokenizer->model->decode_token(tokenizer->model_state, id, false, bytes);
}

/* For ByT5, a byte that is part of no character is a sentinel, or else is dropped. */
static void append_with_masks(Buffer *text, StringView bytes, DecodeMode mode)
{
    for (int64_t at = 0; at < bytes.length;) {
        int index = 255 - (uint8_t)bytes.bytes[at];
        int32_t character = character_next(bytes, &at);
        if (character != NOT_A_CHARACTER) {
            character_append(text, character);
        } else if (mode != DECODE_PLAIN && index < BYTE_SENTINELS) {
            AUTO_FREE char *name = byte_sentinel_name(index);
            buffer_printf(text, "%s", name);
        }
    }
}

static char *decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, DecodeMode mode, bool begins_text)
{
    AUTO_FREE Buffer bytes = {0};
    for (int64_t i = 0, shown = 0; i < count; i++)
        if (is_shown(tokenizer, ids[i], mode))
            tokenizer->model->decode_token(tokenizer->model_state, ids[i], shown++ == 0 && begins_text, &bytes);
    Buffer text = {0};
    buffer_append(&text, "", 0);
    if (tokenizer->spec->kind == KIND_BYTES)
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

static void remove_spaces_in(char *text, const char *spaced)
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

void clean_up_tokenization_spaces(char *text)
{
    static const char *const spaced[] = {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"};
    for (size_t i = 0; i < COUNT_OF(spaced); i++)
        remove_spaces_in(text, spaced[i]);
}
