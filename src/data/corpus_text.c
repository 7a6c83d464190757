/* The training documents as text, for making and trimming vocabularies. */
#include "data/corpus.h"
#include "data/documents.h"

enum { SAMPLE_BYTES = 16 * MIB };

static bool has_text(const Corpus *corpus, Error *err)
{
    if (corpus_settings(corpus)->task == TASK_FT)
        return refuse(err, "a vocabulary is made from running text, not from pairs");
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    for (int64_t s = 0; s < sources->count; s++)
        if (sources->items[s].tokenised)
            return refuse(err, "a vocabulary is made from running text, and %s holds token ids",
                          sources->items[s].name);
    return corpus_has_training_data(corpus, err);
}

static Documents *open_source(const Corpus *corpus, int64_t index, Reporter *reporter)
{
    Reading reading = {.settings = corpus_settings(corpus),
                       .source = &corpus_sources(corpus, SPLIT_TRAIN)->items[index],
                       .reporter = reporter};
    return documents_open(&reading, (Position){0});
}

/* The next piece, which has no text at the end of the source. */
static bool next_text(const Corpus *corpus, Documents *documents, Piece *piece, int64_t *skipped, Error *err)
{
    for (;;) {
        Error problem;
        *piece = (Piece){0};
        Found found = documents_next(documents, piece, &problem);
        if (found == FOUND_PIECE || found == FOUND_END)
            return true;
        bool stops = found == FOUND_BAD && corpus_settings(corpus)->data.on_error == ON_ERROR_STOP;
        if (stops)
            advise_on_bad_record(&problem);
        if (stops || found == FOUND_FAILURE) {
            *err = problem;
            return false;
        }
        *skipped += found == FOUND_BAD;
    }
}

static void note_skipped(int64_t skipped, Reporter *reporter)
{
    if (skipped > 0)
        report_warning(reporter, "skipped %" PRId64 " bad record%s while reading data.train for the vocabulary",
                       skipped, skipped == 1 ? "" : "s");
}

static char *as_string(const Piece *piece)
{
    char *text = NEW_ARRAY(char, piece->length + 1);
    for (int64_t i = 0; i < piece->length; i++)
        text[i] = piece->text[i] ? piece->text[i] : ' ';
    return text;
}

typedef struct {
    Documents *documents; /* NULL once it has ended */
    int64_t given;
} Giver;

/* Whichever source has given least gives next, so small sources give all they have and large ones share the rest. */
static bool fill_sample(const Corpus *corpus, Giver *givers, int64_t count, Strings *sample, Reporter *reporter,
                        Error *err)
{
    int64_t skipped = 0;
    for (int64_t total = 0; total < SAMPLE_BYTES;) {
        Giver *giver = NULL;
        for (int64_t s = 0; s < count; s++)
            if (givers[s].documents && (!giver || givers[s].given < giver->given))
                giver = &givers[s];
        if (!giver)
            break;
        Piece piece;
        if (!next_text(corpus, giver->documents, &piece, &skipped, err))
            return false;
        if (piece.text)
            ARRAY_PUSH(sample, as_string(&piece));
        else
            documents_close(TAKE(giver->documents));
        giver->given += piece.length;
        total += piece.length;
    }
    note_skipped(skipped, reporter);
    return sample->count > 0 ||
           refuse(err, "data.train: %s holds no documents", corpus_sources(corpus, SPLIT_TRAIN)->items[0].name);
}

bool corpus_sample(Corpus *corpus, Strings *documents, Reporter *reporter, Error *err)
{
    if (!has_text(corpus, err))
        return false;
    int64_t count = corpus_sources(corpus, SPLIT_TRAIN)->count;
    AUTO_FREE Giver *givers = NEW_ARRAY(Giver, count);
    for (int64_t s = 0; s < count; s++)
        givers[s].documents = open_source(corpus, s, reporter);
    bool filled = fill_sample(corpus, givers, count, documents, reporter, err);
    for (int64_t s = 0; s < count; s++)
        if (givers[s].documents)
            documents_close(givers[s].documents);
    return filled;
}

bool corpus_visit(Corpus *corpus, DocumentVisitor *visit, void *context, Reporter *reporter, Error *err)
{
    if (!has_text(corpus, err))
        return false;
    int64_t skipped = 0;
    for (int64_t s = 0; s < corpus_sources(corpus, SPLIT_TRAIN)->count; s++) {
        AUTO(Documents) *documents = open_source(corpus, s, reporter);
        Piece piece;
        do {
            if (!next_text(corpus, documents, &piece, &skipped, err) ||
                (piece.first && !visit(context, piece.text, piece.length + piece.remaining, err)))
                return false;
        } while (piece.text);
    }
    note_skipped(skipped, reporter);
    return true;
}
