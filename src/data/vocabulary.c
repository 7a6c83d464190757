#include "data/vocabulary.h"

#include "base/random.h"
#include "base/words.h"
#include "data/pipeline/documents.h"
#include "data/pipeline/indexer.h"

enum { SAMPLE_BYTES = 16 * MIB };

static bool prepare_text(Corpus *corpus, Reporter *reporter, Error *err)
{
    if (reads_pairs(corpus_settings(corpus)))
        return refuse(err, "a vocabulary is made from running text, not from pairs");
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    for (int64_t s = 0; s < sources->count; s++)
        if (sources->items[s].tokenised)
            return refuse(err, "a vocabulary is made from running text, and %s holds token ids",
                          sources->items[s].name);
    return corpus_has_training_data(corpus, err) && corpus_prepare(corpus, SPLIT_TRAIN, (InputSpec){0}, reporter, err);
}

static int64_t indexed_bytes(const Source *source)
{
    return index_totals(source->index).bytes - source->excluded_amount.bytes;
}

/* The most that any source gives: small ones give all that they have, and the large ones share the rest equally. */
static double fair_share(const Sources *sources)
{
    double share = (double)SAMPLE_BYTES / (double)sources->count;
    for (int64_t pass = 0; pass < sources->count; pass++) {
        int64_t left = SAMPLE_BYTES, large = 0;
        for (int64_t s = 0; s < sources->count; s++) {
            bool is_small = (double)indexed_bytes(&sources->items[s]) <= share;
            left -= is_small ? indexed_bytes(&sources->items[s]) : 0;
            large += !is_small;
        }
        if (large == 0)
            break;
        share = (double)left / (double)large;
    }
    return share;
}

static bool add_piece(IndexReader *reader, const IndexEntry *entry, Strings *sample, Error *err)
{
    const char *bytes = index_bytes(reader, entry, err);
    if (!bytes)
        return false;
    char *text = NEW_ARRAY(char, entry->length + 1);
    for (int64_t i = 0; i < entry->length; i++)
        text[i] = (char)(bytes[i] ? bytes[i] : ' ');
    ARRAY_PUSH(sample, text);
    return true;
}

/* Each piece is drawn by chance. A file that chance passes over gives its longest piece, up to `share` bytes more. */
static bool sample_source(const Source *source, double share, Strings *sample, Error *err)
{
    AUTO(IndexReader) *reader = index_reader_new(source->index, 0);
    double chance = share / (double)max64(indexed_bytes(source), 1), spare = share;
    Random random = {.key = random_fold_name(0, "vocabulary")};
    IndexEntry longest = {0};
    bool file_is_sampled = false;
    for (int64_t number = 0, count = index_totals(source->index).entries; number <= count; number++) {
        IndexEntry entry = {0};
        if (number < count && !index_entry(reader, number, &entry, err))
            return false;
        if (number == count || entry.file != longest.file) {
            bool adds = !file_is_sampled && longest.length > 0 && longest.length <= spare;
            if (adds && !add_piece(reader, &longest, sample, err))
                return false;
            spare -= adds ? longest.length : 0;
            longest = (IndexEntry){.file = entry.file};
            file_is_sampled = false;
        }
        if (number == count || hash_set_has(source->excluded, entry.hash))
            continue;
        longest = entry.length > longest.length ? entry : longest;
        if (random_uniform(&random) >= chance)
            continue;
        file_is_sampled = true;
        if (!add_piece(reader, &entry, sample, err))
            return false;
    }
    return true;
}

bool corpus_sample(Corpus *corpus, Strings *pieces, Reporter *reporter, Error *err)
{
    if (!prepare_text(corpus, reporter, err))
        return false;
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    if (sources->count == 0)
        return refuse(err, "data.train=synthetic has no text");
    double share = fair_share(sources);
    for (int64_t s = 0; s < sources->count; s++)
        if (!sample_source(&sources->items[s], share, pieces, err))
            return false;
    return pieces->count > 0 || refuse(err, "data.train: %s holds no documents", sources->items[0].name);
}

static bool visit_source(const ReadOptions *reading, TextVisitor *visit, void *context, Error *err)
{
    AUTO(Documents) *documents = documents_open(reading, (Position){0});
    for (;;) {
        Piece piece;
        DocumentStatus found = documents_next(documents, &piece, err);
        if (found == DOCUMENT_END || found == DOCUMENT_FAILED)
            return found == DOCUMENT_END;
        if (found == DOCUMENT_OK && !visit(context, piece.text, piece.length, err))
            return false;
        if (found == DOCUMENT_BAD && reading->settings->data.on_error == ON_ERROR_STOP) {
            advise_on_bad_record(err);
            return false;
        }
        if (found == DOCUMENT_BAD)
            report_warning(reading->reporter, "skipped bad records (%" PRId64 " so far): %s",
                           documents_position(documents).bad, err->message);
    }
}

bool corpus_visit(Corpus *corpus, TextVisitor *visit, void *context, Reporter *reporter, Error *err)
{
    if (!prepare_text(corpus, reporter, err))
        return false;
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    for (int64_t s = 0; s < sources->count; s++) {
        ReadOptions reading = {corpus_settings(corpus), &sources->items[s], .coverage = READS_EVERYTHING,
                               .reporter = reporter};
        if (!visit_source(&reading, visit, context, err))
            return false;
    }
    return true;
}

/* Small enough that natural text of this size yields it. */
static int default_pieces(int64_t bytes)
{
    return bytes >= 15 * MIB ? 32000 : bytes >= MIB ? 8000 : bytes >= 100 * KIB ? 2000 : 500;
}

Tokenizer *vocabulary_train(Corpus *corpus, const Settings *settings, Reporter *reporter, Error *err)
{
    AUTO_STRINGS sample = {0};
    if (!corpus_sample(corpus, &sample, reporter, err))
        return NULL;
    int64_t bytes = 0;
    for (int64_t i = 0; i < sample.count; i++)
        bytes += (int64_t)strlen(sample.items[i]);
    bool is_given = settings->vocab.size > 0, for_encoder = !task_data(settings)->is_causal;
    int pieces = is_given ? (int)settings->vocab.size : default_pieces(bytes);
    int sentinels = for_encoder ? (int)settings->vocab.sentinels : 0;
    report_note(reporter, "training a vocabulary of %s%d pieces (vocab.size) on %s of text", is_given ? "" : "up to ",
                pieces, human_bytes((double)bytes).text);
    return (is_given ? tokenizer_train : tokenizer_train_up_to)(&sample, pieces, sentinels, for_encoder, err);
}
