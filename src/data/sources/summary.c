#include "data/sources/summary.h"

#include "base/words.h"
#include "data/pairs/instructions.h"
#include "data/pipeline/held_out.h"

static void add_amount(Amount *sum, Amount amount, int sign)
{
    sum->entries += sign * amount.entries;
    sum->documents += sign * amount.documents;
    sum->bytes += sign * amount.bytes;
}

static bool add_source(DataCounts *counts, Amount *sum, const Source *source)
{
    if (source->instructions) {
        add_amount(sum, source_amount(source), 1);
        return true;
    }
    if (!source->prepared) /* validation files, when nothing is evaluated */
        return true;
    if (!(source->whole ? source->whole : source)->index)
        return false;
    add_amount(sum, source_amount(source), 1);
    add_amount(&counts->copies, source->excluded_amount, 1);
    add_amount(&counts->copies, source->held_out_amount, -1);
    if (sum == &counts->training)
        counts->documents += source_amount(source).documents + source->excluded_amount.documents;
    counts->estimated |= source->scale > 1;
    return true;
}

bool corpus_count(const Corpus *corpus, DataCounts *counts)
{
    *counts = (DataCounts){0};
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
        const Sources *sources = corpus_sources(corpus, split);
        for (int64_t s = 0; s < sources->count; s++)
            if (!add_source(counts, split == SPLIT_TRAIN ? &counts->training : &counts->held_out, &sources->items[s]))
                return false;
    }
    return corpus_sources(corpus, SPLIT_TRAIN)->count > 0;
}

char *describe_counts(const DataCounts *counts, bool pairs)
{
    const Amount *training = &counts->training, *held_out = &counts->held_out;
    Buffer text = {0};
    buffer_printf(&text, "%s", counts->estimated ? "about " : "");
    if (pairs)
        buffer_printf(&text, "%" PRId64 " pair%s to train on", training->documents,
                      training->documents == 1 ? "" : "s");
    else
        buffer_printf(&text, "%" PRId64 " document%s, with %s of text to train on", counts->documents,
                      counts->documents == 1 ? "" : "s", human_bytes((double)training->bytes).text);
    if (held_out->entries > 0 && pairs)
        buffer_printf(&text, " and %" PRId64 " to evaluate on", held_out->documents);
    else if (held_out->entries > 0)
        buffer_printf(&text, " and %s to evaluate on", human_bytes((double)held_out->bytes).text);
    if (counts->copies.entries > 0 && pairs)
        buffer_printf(&text, "; %" PRId64 " more are copies of those, and are left out", counts->copies.documents);
    else if (counts->copies.entries > 0)
        buffer_printf(&text, "; %s more are copies of that, and are left out",
                      human_bytes((double)counts->copies.bytes).text);
    return text.items;
}

/* Data without an index is compared by its files. */
static StreamOverlap overlap_of_files(const Source *source, const Sources *training)
{
    int64_t total = source->dataset.records ? source->dataset.count
                    : source->instructions  ? source->instructions->instances.count
                    : source->index         ? llround((double)index_totals(source->index).entries * source->scale)
                                            : source->files.count;
    int64_t shared = 0;
    AUTO_HASH_SET trained_on = files_of(training);
    for (int64_t i = 0; i < source->files.count; i++)
        shared += has_file(&trained_on, &source->files.items[i]) ? source->files.items[i].size : 0;
    return (StreamOverlap){
        total, (int64_t)ceil((double)total * (double)shared / (double)max64(data_files_size(&source->files), 1))};
}

typedef ARRAY(uint64_t) Hashes;

static bool list_hashes(const Source *source, Hashes *hashes, Error *err)
{
    const Source *whole = source->whole ? source->whole : source;
    AUTO(IndexReader) *reader = index_reader_new(whole->index, 0);
    int64_t count = source->whole ? whole->held_out.count : index_totals(whole->index).entries;
    for (int64_t i = 0; i < count; i++) {
        IndexEntry entry;
        if (!index_entry(reader, source->whole ? whole->held_out.items[i] : i, &entry, err))
            return false;
        ARRAY_PUSH(hashes, entry.hash);
    }
    return true;
}

static bool trains_on_copy(const Sources *training, uint64_t hash)
{
    for (int64_t s = 0; s < training->count; s++)
        if (hash_set_has(&training->items[s].trained_copies, hash))
            return true;
    return false;
}

static bool count_trained_on(const Hashes *hashes, const Sources *training, const Settings *settings, int64_t *count,
                             Error *err)
{
    AUTO_HASH_SET wanted = {0};
    AUTO_HASH_SET found = {0};
    for (int64_t i = 0; i < hashes->count; i++)
        if (!hash_set_has(training->items[0].excluded, hashes->items[i]))
            hash_set_add(&wanted, hashes->items[i]);
    for (int64_t s = 0; s < training->count; s++) {
        const Index *index = training->items[s].index;
        if (index && !count_matches(index, &wanted, settings, &(Amount){0}, &found, err))
            return false;
    }
    for (int64_t i = 0; i < hashes->count; i++)
        *count += hash_set_has(&found, hashes->items[i]) || trains_on_copy(training, hashes->items[i]);
    return true;
}

static bool any_streamed(const Sources *sources)
{
    for (int64_t s = 0; s < sources->count; s++)
        if (sources->items[s].streamed && !sources->items[s].has_instructions)
            return true;
    return false;
}

static int64_t count_held_out(const Source *whole)
{
    int64_t count = whole->held_out.count;
    for (int64_t i = 0; i < whole->dataset.count; i++)
        count += whole->dataset.held_out[i];
    return count;
}

StreamOverlap corpus_overlap(const Corpus *corpus, Corpus *trained_on, InputSpec input_spec)
{
    const Sources *valid = corpus_sources(corpus, SPLIT_VALID), *training = corpus_sources(trained_on, SPLIT_TRAIN);
    bool by_content = !any_streamed(training),
         all_compared = training->count > 0 && !corpus_follows_other_data(trained_on);
    StreamOverlap sum = {0};
    AUTO_FREE Hashes hashes = {0};
    Error ignored;
    for (int64_t s = 0; s < valid->count && training->count > 0; s++) {
        const Source *source = &valid->items[s], *whole = source->whole ? source->whole : source;
        bool is_own_part = source->whole && corpus == trained_on;
        if (is_own_part && !(whole->version_1 && whole->index)) {
            sum.total += count_held_out(whole);
        } else if (is_own_part || (whole->index && by_content && !source->streamed)) {
            all_compared &= list_hashes(source, &hashes, &ignored);
        } else {
            StreamOverlap files = source->whole ? (StreamOverlap){0} : overlap_of_files(source, training);
            sum.total += files.total;
            sum.trained_on += files.trained_on;
            all_compared &= !whole->index && !source->whole;
        }
    }
    sum.total += hashes.count;
    if (hashes.count > 0)
        all_compared &= corpus_prepare(trained_on, SPLIT_TRAIN, input_spec, NULL, &ignored) &&
                        count_trained_on(&hashes, training, corpus_settings(corpus), &sum.trained_on, &ignored);
    return all_compared || sum.trained_on > 0 ? sum : (StreamOverlap){0};
}
