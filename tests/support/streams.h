/* Opens a corpus and a stream as the trainer does, on a byte tokenizer, so that tests can read the examples as text. */
#pragma once

#include "data/pipeline/documents.h"
#include "data/pipeline/stream.h"
#include "models/tables.h"
#include "support/test.h"

enum { TEST_VOCABULARY = 384, TEST_END = 1, TEST_BYTE_OFFSET = 3 };

/* What a checkpoint keeps. */
typedef struct {
    Json *identity, *cursor;
} Saved;
void saved_free(Saved *saved);
#define AUTO_SAVED __attribute__((cleanup(saved_free))) Saved

typedef struct {
    Split split;
    int threads;
    int64_t window_divisor;
    Saved from;
    bool no_tokenizer, no_stream, source_is_prompt;
    int64_t max_positions;
    TableGoal goal; /* for task=tables, which is read with letter_tokenizer() */
} Opening;

typedef struct {
    Settings *settings;
    Tokenizer *tokenizer;
    Corpus *corpus;
    Stream *stream;
    Transcript said;
} Flow;

/* The format makes the key=value words, parted by spaces; "@" stands for the scratch folder and a slash. */
PRINTF_LIKE(3) Flow *flow_try(Opening opening, Error *err, const char *format, ...);
#define flow_open(opening, ...)                                \
    ({                                                         \
        Error error_;                                          \
        Flow *flow_ = flow_try(opening, &error_, __VA_ARGS__); \
        assert_ok(flow_, error_);                              \
        flow_;                                                 \
    })
void flow_close(Flow *flow);
DEFINE_AUTO(Flow, flow_close)

/* Passed through JSON text, as a checkpoint would. */
Saved flow_save(const Flow *flow);

/* Appends a hash of each of the next `examples` examples, taken `batch_size` at a time. */
typedef ARRAY(uint64_t) Hashes;
bool flow_try_hashes(Flow *flow, int64_t examples, int64_t batch_size, Hashes *hashes, Error *err);
Hashes flow_hashes(Flow *flow, int64_t examples, int64_t batch_size);
void assert_same_hashes(const uint64_t *actual, const uint64_t *expected, int64_t count);

/* The next `examples` rows of ASCII text, or as many as there are, with their spans put back and '|' for each end. */
Strings flow_rows(Flow *flow, int64_t examples);

/* Reads the first source of an open flow's split as its stream does, short of tokenising. */
Documents *flow_documents(const Flow *flow, Split split, int64_t row_length);

/* The pieces of the next epoch, with '|' after the last of each document; or each pair's source. */
Strings epoch_of(Documents *documents);

void sort_strings(Strings *strings);

/* Documents of seeded lengths up to `longest`, each starting with its number and made of `letter` and its successors.
 */
Strings random_documents(uint64_t seed, int64_t count, int64_t longest, char letter);

/* Writes documents [from, to), each through the printf format `layout`, gzipped if the name ends in .gz. */
const char *write_documents(const char *name, const Strings *documents, int64_t from, int64_t to, const char *layout);
#define AS_LINE "%s\n"
#define AS_JSON "{\"text\": \"%s\"}\n"
