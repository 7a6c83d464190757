#include "support/streams.h"

#include <stdio.h>
#include <zlib.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "support/tables.h"

void saved_free(Saved *saved)
{
    json_free(saved->identity);
    json_free(saved->cursor);
}

static Settings *parse(const char *text, Error *err)
{
    AUTO_STRINGS words = {0};
    while (*text) {
        Buffer word = {0};
        for (; *text && *text != ' '; text++)
            if (*text == '@' && (text[-1] == '=' || strchr(",[\"", text[-1])))
                buffer_printf(&word, "%s", scratch_path("%s", ""));
            else
                buffer_append(&word, text, 1);
        if (word.items)
            ARRAY_PUSH(&words, word.items);
        text += *text == ' ';
    }
    return settings_parse(COMMAND_TRAIN, (const char *const *)words.items, words.count, NULL, err);
}

static Tokenizer *byte_tokenizer(void)
{
    const char *config = scratch_text("bytes/tokenizer_config.json", "{\"tokenizer_class\": \"ByT5Tokenizer\"}");
    AUTO_FREE char *folder = path_parent(config);
    Error err;
    Tokenizer *tokenizer = tokenizer_load(folder, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

Flow *flow_try(Opening opening, Error *err, const char *format, ...)
{
    char words[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);

    AUTO(Flow) *flow = NEW(Flow);
    flow->said = transcript_new();
    flow->settings = parse(words, err);
    assert_ok(flow->settings, *err);
    flow->tokenizer = opening.no_tokenizer                  ? NULL
                      : flow->settings->task == TASK_TABLES ? letter_tokenizer()
                                                            : byte_tokenizer();
    flow->corpus = corpus_open(flow->settings, opening.from.identity, opening.from.cursor, &flow->said.reporter, err);
    if (!flow->corpus || opening.no_stream)
        return flow->corpus ? TAKE(flow) : NULL;
    TableTraits traits = {.head = &(TableHead){.goal = opening.goal}, .classes = 2, .rows = 63, .columns = 31};
    StreamOptions options = {.split = opening.split,
                             .tokenizer = flow->tokenizer,
                             .model_vocabulary = TEST_VOCABULARY,
                             .source_is_prompt = opening.source_is_prompt,
                             .max_positions = opening.max_positions,
                             .model_traits = &traits,
                             .cursor = opening.split == SPLIT_TRAIN ? opening.from.cursor : NULL,
                             .threads = opening.threads,
                             .window_divisor = opening.window_divisor};
    flow->stream = stream_open(flow->corpus, &options, &flow->said.reporter, err);
    return flow->stream ? TAKE(flow) : NULL;
}

void flow_close(Flow *flow)
{
    if (flow->stream)
        stream_close(flow->stream);
    if (flow->corpus)
        corpus_close(flow->corpus);
    if (flow->tokenizer)
        tokenizer_free(flow->tokenizer);
    settings_free(flow->settings);
    free(flow);
}

static Json *through_text(Json *json)
{
    AUTO_FREE char *text = json_line(json);
    json_free(json);
    Error err;
    assert_ok(json_parse(text, strlen(text), &json, NULL, &err), err);
    return json;
}

Saved flow_save(const Flow *flow)
{
    return (Saved){through_text(corpus_identity(flow->corpus)),
                   flow->stream ? through_text(stream_cursor(flow->stream)) : NULL};
}

static uint64_t hash_run(const Ids *ids, const Ids *offsets, int64_t example)
{
    const int32_t *at = offsets->items + example;
    return checksum_of(ids->items + at[0], (at[1] - at[0]) * sizeof(int32_t));
}

bool flow_try_hashes(Flow *flow, int64_t examples, int64_t batch_size, Hashes *hashes, Error *err)
{
    AUTO_BATCH batch = {0};
    for (; examples > 0; examples -= batch.examples) {
        if (!stream_next(flow->stream, min64(batch_size, examples), &batch, err))
            return false;
        if (batch.examples == 0)
            break;
        for (int64_t e = 0; e < batch.examples; e++)
            ARRAY_PUSH(hashes, random_fold(hash_run(&batch.source, &batch.source_offsets, e),
                                           hash_run(&batch.target, &batch.target_offsets, e)));
    }
    return true;
}

Hashes flow_hashes(Flow *flow, int64_t examples, int64_t batch_size)
{
    Hashes hashes = {0};
    Error err;
    assert_ok(flow_try_hashes(flow, examples, batch_size, &hashes, &err), err);
    return hashes;
}

void assert_same_hashes(const uint64_t *actual, const uint64_t *expected, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (actual[i] != expected[i])
            test_abandon("example %" PRId64 " of %" PRId64 " differs", i, count);
}

static bool is_sentinel(int32_t id)
{
    return id >= 128 + TEST_BYTE_OFFSET;
}

static void append_token(Buffer *text, int32_t id)
{
    char letter = id == TEST_END ? '|' : id - TEST_BYTE_OFFSET;
    buffer_append(text, &letter, 1);
}

static char *restore_row(const Batch *batch, int64_t example)
{
    Buffer text = {0};
    int64_t t = batch->target_offsets.items[example], target_end = batch->target_offsets.items[example + 1] - 1;
    for (int64_t s = batch->source_offsets.items[example]; s < batch->source_offsets.items[example + 1] - 1; s++) {
        int32_t id = batch->source.items[s];
        if (!is_sentinel(id)) {
            append_token(&text, id);
            continue;
        }
        assert_int_equal(batch->target.items[t], id);
        for (t++; t < target_end && !is_sentinel(batch->target.items[t]); t++)
            append_token(&text, batch->target.items[t]);
    }
    assert_int_equal(t, target_end);
    return text.items;
}

Strings flow_rows(Flow *flow, int64_t examples)
{
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, examples, &batch, &err), err);
    Strings rows = {0};
    for (int64_t e = 0; e < batch.examples; e++)
        ARRAY_PUSH(&rows, restore_row(&batch, e));
    return rows;
}

Documents *flow_documents(const Flow *flow, Split split, int64_t row_length)
{
    ReadOptions reading = {flow->settings,
                           corpus_sources(flow->corpus, split)->items,
                           input_spec_for_counting(flow->settings),
                           .shuffle = split == SPLIT_TRAIN,
                           .key = random_fold(random_fold_name(flow->settings->seed, "data"), 0),
                           .block_bytes = max64(32 * row_length, 4 * KIB),
                           .wants_answers = true};
    return documents_open(&reading, (Position){0});
}

Strings epoch_of(Documents *documents)
{
    Strings pieces = {0};
    Piece piece;
    Error err;
    for (DocumentStatus found; (found = documents_next(documents, &piece, &err)) != DOCUMENT_END;) {
        assert_ok(found != DOCUMENT_FAILED, err);
        if (found == DOCUMENT_OK)
            ARRAY_PUSH(&pieces, piece.pair
                                    ? string_copy(piece.answer->prompt)
                                    : string_format("%.*s%s", (int)piece.length, piece.text, piece.last ? "|" : ""));
    }
    return pieces;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void sort_strings(Strings *strings)
{
    if (strings->count > 0)
        qsort(strings->items, strings->count, sizeof(char *), by_text);
}

Strings random_documents(uint64_t seed, int64_t count, int64_t longest, char letter)
{
    Random random = {.key = seed};
    Strings documents = {0};
    for (int64_t i = 0; i < count; i++) {
        Buffer text = {0};
        buffer_printf(&text, "%" PRId64 "%c", i + 1, letter);
        for (int64_t length = random_below(&random, longest); text.count < length;) {
            char next = letter + random_below(&random, 8);
            bool space = random_below(&random, 6) == 0;
            buffer_append(&text, " ", space);
            buffer_append(&text, &next, 1);
        }
        ARRAY_PUSH(&documents, text.items);
    }
    return documents;
}

const char *write_documents(const char *name, const Strings *documents, int64_t from, int64_t to, const char *layout)
{
    AUTO_FREE Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t i = from; i < to; i++)
        buffer_printf(&text, layout, documents->items[i]);
    const char *path = scratch_file(name, text.items, text.count);
    if (ends_with(name, ".gz")) {
        gzFile file = gzopen(path, "wb1");
        assert_int_equal(gzwrite(file, text.items, text.count), text.count);
        assert_int_equal(gzclose(file), Z_OK);
    }
    return path;
}
