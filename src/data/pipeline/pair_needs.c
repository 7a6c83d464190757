#include "data/pipeline/pair_needs.h"

#include "base/utf8.h"
#include "tokenizer/resize.h"

enum {
    /* A token has at least a byte. These are for the tokens that a text does not spell. */
    FRAME_TOKENS = 4,
    TEMPLATE_TOKENS = 512,
    /* After so much, only a pair with more bytes than any before it is tokenized. */
    TOKENIZED_BYTES = 16 * MIB,
    QUOTED_BYTES = 60,
};

/* Below this share, as in an odd symbol, the sources are not worth a change to the tokenizer. */
static const double LOST_SHARE = 0.005;

static void count_characters(const Answer *text, PairCharacters *characters)
{
    StringView source = view_of(text->prompt);
    for (int64_t at = 0; at < source.length;)
        characters->in_sources[max64(character_next(source, &at), 0)]++;
    for (int64_t i = 0; i < text->references.count; i++) {
        StringView target = view_trimmed(text->references.items[i]);
        for (int64_t at = 0; at < target.length;)
            characters->in_targets[max64(character_next(target, &at), 0)] = true;
    }
}

Strings pair_characters_missing(const PairCharacters *characters, const Tokenizer *tokenizer)
{
    AUTO_FREE bool *wanted = NEW_ARRAY(bool, CODE_POINTS);
    int64_t all = 0, lost = 0;
    for (int32_t c = 0; c < CODE_POINTS; c++) {
        wanted[c] = characters->in_sources[c] > 0 && !character_is_space(c);
        all += characters->in_sources[c];
    }
    AUTO_STRINGS of_sources = tokenizer_missing_characters(tokenizer, wanted);
    for (int64_t i = 0; i < of_sources.count; i++)
        lost += characters->in_sources[character_next(view_of(of_sources.items[i]), &(int64_t){0})];
    for (int32_t c = 0; c < CODE_POINTS; c++)
        wanted[c] = characters->in_targets[c] || (wanted[c] && (double)lost > LOST_SHARE * (double)all);
    return tokenizer_missing_characters(tokenizer, wanted);
}

static int64_t doubled_to_fit(int64_t room, int64_t tokens, int64_t most)
{
    while (room < min64(tokens, most))
        room = min64(2 * room, most);
    return room;
}

static void describe_too_long(const Pair *pair, const ReadOptions *reading, int64_t tokens, int64_t most, Error *err)
{
    refuse(err, "%s has a %s", reading->source->name, pair->conversation ? "conversation" : "pair");
    const char *prompt = pair->text.prompt;
    if (prompt) {
        AUTO(Json) *start = json_new_text(prompt, leading_utf8(prompt, (int64_t)strnlen(prompt, QUOTED_BYTES)));
        AUTO_FREE char *quoted = json_line(start);
        error_append(err, ", starting %s,", quoted);
    }
    error_append(err, " that needs %" PRId64 " tokens, and ", tokens);
    if (reading->input_spec.max_positions > 0)
        error_append(err, "the model has %" PRId64 " positions; shorten such rows", reading->input_spec.max_positions);
    else
        error_append(err, "the default limit is %" PRId64 "; raise data.max_seq_len", most);
    error_hint(err, ", or truncate them with ", hint_word("data.max_seq_len=%" PRId64, most));
}

static void make_room(PairNeeds *needs, const Pair *pair, const ReadOptions *reading)
{
    const InputSpec *input_spec = &reading->input_spec;
    int64_t both = pair->whole.source + pair->whole.target, target = pair->whole.target;
    int64_t source = pair->conversation && input_spec->source_is_prompt ? both : pair->whole.source;
    needs->room.source = doubled_to_fit(needs->room.source, source, needs->most.source);
    needs->room.target = doubled_to_fit(needs->room.target, target, needs->most.target);
    if (!needs->keeps_whole)
        return;
    /* A target that the user limits is meant to be cut. */
    target = needs->most.target < needs->most.source ? min64(target, needs->most.target) : target;
    bool shares_positions = input_spec->source_is_prompt && input_spec->max_positions > 0;
    int64_t tokens = max64(source, shares_positions ? pair->whole.source + target - 1 : target);
    if (tokens > needs->most.source)
        describe_too_long(pair, reading, tokens, needs->most.source, &needs->too_long);
}

static bool may_need_room(const PairNeeds *needs, ExampleLimits bytes, const InputSpec *input_spec)
{
    bool fits = bytes.source <= needs->room.source && bytes.target <= needs->room.target &&
                (!input_spec->max_positions || bytes.source + bytes.target <= input_spec->max_positions);
    return !fits && (needs->tokenized_bytes < TOKENIZED_BYTES || bytes.source > needs->longest_bytes.source ||
                     bytes.target > needs->longest_bytes.target);
}

/* A pair that cannot be tokenized is a bad record later. */
static void measure(PairNeeds *needs, const Pair *pair, const char *reference, const ReadOptions *reading)
{
    AUTO_FREE char *turns = pair->conversation ? json_line(pair->conversation) : NULL;
    int64_t frame = turns || wraps_pairs(&reading->input_spec) ? TEMPLATE_TOKENS : FRAME_TOKENS;
    ExampleLimits bytes = {(int64_t)strlen(turns ? turns : pair->text.prompt) + frame,
                           (int64_t)strlen(turns ? turns : reference) + FRAME_TOKENS};
    if (!may_need_room(needs, bytes, &reading->input_spec))
        return;
    needs->tokenized_bytes += pair_bytes(pair);
    needs->longest_bytes = (ExampleLimits){max64(needs->longest_bytes.source, bytes.source),
                                           max64(needs->longest_bytes.target, bytes.target)};
    __attribute__((cleanup(pair_free)))
    Pair encoded = {.text.prompt = string_copy(pair->text.prompt), .conversation = json_clone(pair->conversation)};
    ARRAY_PUSH(&encoded.text.references, string_copy(reference));
    if (pair_from_text(&encoded, &reading->input_spec, 0, &(Error){0}))
        make_room(needs, &encoded, reading);
}

bool pair_needs_add(PairNeeds *needs, const ReadOptions *reading, Error *err)
{
    ReadOptions as_text = *reading;
    as_text.coverage = READS_SAMPLE;
    as_text.input_spec.tokenizer = NULL;
    as_text.input_spec.counts_only = true;
    bool is_training = reading->shuffle;
    as_text.shuffle &= reading->source->cap > 0; /* the order matters only to what a cap keeps */
    AUTO(Documents) *documents = documents_open(&as_text, (Position){0});
    while (needs->too_long.kind == ERROR_NONE) {
        Piece piece;
        DocumentStatus found = documents_next(documents, &piece, err);
        if (found == DOCUMENT_END || found == DOCUMENT_FAILED)
            return found == DOCUMENT_END;
        if (found != DOCUMENT_OK)
            continue;
        const Answer *text = &piece.pair->text;
        if (!text->prompt)
            make_room(needs, piece.pair, reading);
        else if (needs->characters && is_training)
            count_characters(text, needs->characters);
        for (int64_t i = 0; i < text->references.count && reading->input_spec.tokenizer; i++)
            measure(needs, piece.pair, text->references.items[i], reading);
    }
    return true;
}
