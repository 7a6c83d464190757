#include "data/pipeline/held_out.h"

#include <math.h>

#include "base/checksum.h"
#include "base/random.h"

static const double USUAL_SHARE = 0.1;

enum {
    MOST_PAIRS = 1000, /* by default; an accuracy on so many has a standard error of at most 1.6 points */
    MOST_TEXT = MIB,
    MOST_TEXTS = 50000,
    FEWEST_PASSAGES = 32, /* a document that would be more than one part in so many of the held-out text is split */
    QUICKLY_SCANNED = 1 << 20, /* entries; the result of a longer scan is cached */
};

/* What is held out as a whole: a pair, a document, a passage of a long one, or a group of custom records. */
typedef struct {
    uint64_t hash;
    int64_t first, count; /* its entries, in the first of its copies */
    int64_t weight;       /* towards the default limit: bytes of text, or else examples */
    int64_t copies;
} Unit;

/* Keeps the units that have the `wanted` smallest hashes, in memory for twice as many. */
typedef struct {
    ARRAY(Unit) units;
    int64_t wanted, seen;
    uint64_t largest; /* that can still be among them */
} Candidates;

static int by_hash(const void *first, const void *second)
{
    const Unit *a = first, *b = second;
    return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash)
                              : (a->first > b->first) - (a->first < b->first);
}

static void keep_smallest(Candidates *candidates)
{
    Unit *units = candidates->units.items;
    if (candidates->units.count == 0)
        return;
    qsort(units, candidates->units.count, sizeof *units, by_hash);
    int64_t kept = 1;
    for (int64_t i = 1; i < candidates->units.count; i++) {
        if (units[i].hash == units[kept - 1].hash)
            units[kept - 1].copies += units[i].copies;
        else if (kept < candidates->wanted)
            units[kept++] = units[i];
    }
    candidates->units.count = kept;
    if (kept == candidates->wanted)
        candidates->largest = units[kept - 1].hash;
}

/* `units` is an upper bound for the whole source. Spares are kept, since a unit with many copies may be skipped.
 */
static Candidates candidates_for(HoldOut rule, double units)
{
    double wanted = rule.kind == HOLD_OUT_COUNT   ? fmin(rule.amount, units)
                    : rule.kind == HOLD_OUT_SHARE ? rule.amount * units
                                                  : fmin(USUAL_SHARE * units, MOST_TEXTS);
    return (Candidates){.wanted = (int64_t)fmin(wanted * 1.25 + 64, 1e15), .largest = UINT64_MAX};
}

static void offer(Candidates *candidates, Unit unit)
{
    candidates->seen++;
    unit.copies = 1;
    if (unit.hash > candidates->largest)
        return;
    ARRAY_PUSH(&candidates->units, unit);
    if (candidates->units.count >= 2 * candidates->wanted)
        keep_smallest(candidates);
}

/* Leaves only the chosen units, in the order of their hashes. `scale` leads from what was seen to the whole source. */
static void choose(Candidates *candidates, HoldOut rule, double scale, int64_t most_weight)
{
    keep_smallest(candidates);
    int64_t seen = candidates->seen;
    bool by_default = rule.kind == HOLD_OUT_AUTO, by_count = rule.kind == HOLD_OUT_COUNT;
    double wanted = by_count ? rule.amount : (by_default ? USUAL_SHARE : rule.amount) * (double)seen * scale;
    int64_t goal = by_default && seen < FEWEST_UNITS ? 0 : max64(llround(fmin(wanted, (double)seen)), 1);
    int64_t room = min64(scale > 1 ? seen / 2 : seen - 1, by_count ? seen : 2 * goal);

    int64_t kept = 0, copies = 0, weight = 0;
    for (int64_t i = 0; i < candidates->units.count && (by_count ? kept : copies) < goal; i++) {
        Unit unit = candidates->units.items[i];
        if (copies + unit.copies > room || (by_default && weight >= most_weight))
            continue;
        copies += unit.copies;
        weight += unit.weight;
        candidates->units.items[kept++] = unit;
    }
    candidates->units.count = kept;
}

static bool check_count(const Source *source, int64_t available, const char *what, Error *err)
{
    if (source->hold_out.kind != HOLD_OUT_COUNT || source->hold_out.amount < (double)available)
        return true;
    return refuse(err,
                  "data.valid asks for %.0f of the %" PRId64 " %s in %s%s, which leaves none to train on; "
                  "give a share, such as data.valid=0.1",
                  source->hold_out.amount, available, what, source->streamed ? "the sample of " : "", source->name);
}

static int64_t longest_passage(const Source *source)
{
    HoldOut rule = source->hold_out;
    double bytes = (double)index_totals(source->index).bytes;
    double held_out = fmin((rule.kind == HOLD_OUT_SHARE ? rule.amount : USUAL_SHARE) * bytes, MOST_TEXT);
    return rule.kind == HOLD_OUT_COUNT ? INT64_MAX : (int64_t)(held_out / FEWEST_PASSAGES);
}

static bool choose_units(const Source *source, bool pairs, IndexReader *reader, Candidates *chosen, Error *err)
{
    IndexTotals totals = index_totals(source->index);
    int64_t longest = longest_passage(source);
    *chosen = candidates_for(source->hold_out, (double)totals.entries * source->scale);
    Unit unit = {0};
    for (int64_t number = 0; number < totals.entries; number++) {
        IndexEntry entry;
        if (!index_entry(reader, number, &entry, err))
            return false;
        if (pairs && entry.flags & ENTRY_FIRST && unit.count > 0) { /* the pairs of one conversation stay together */
            offer(chosen, unit);
            unit = (Unit){.first = number};
        }
        unit.hash = random_fold(unit.hash, entry.hash);
        unit.count++;
        unit.weight += pairs ? 1 : entry.length;
        if ((!pairs && (entry.flags & ENTRY_LAST || unit.weight >= longest)) || number + 1 == totals.entries) {
            offer(chosen, unit);
            unit = (Unit){.first = number + 1};
        }
    }
    choose(chosen, source->hold_out, source->scale, pairs ? MOST_PAIRS : MOST_TEXT);
    return true;
}

static bool choose_every_50th(const Source *source, IndexReader *reader, Candidates *chosen, Error *err)
{
    int64_t entries = index_totals(source->index).entries;
    for (int64_t number = 0, documents = 0; number < entries && documents < V1_HELD_OUT_AMONG; number++) {
        IndexEntry entry;
        if (!index_entry(reader, number, &entry, err))
            return false;
        if ((documents + 1) % V1_HELD_OUT_EVERY == 0)
            ARRAY_PUSH(&chosen->units, (Unit){.first = number, .count = 1});
        documents += (entry.flags & ENTRY_LAST) != 0;
    }
    return true;
}

/* The result of scanning an index: an amount, and then any number of words. */
typedef struct {
    Amount amount;
    uint64_t words[];
} Scan;

static int64_t scan_words(const Buffer *scan)
{
    return (scan->count - (int64_t)sizeof(Scan)) / (int64_t)sizeof(uint64_t);
}

/* The cache key of a scan, or NULL if the index is too small to be worth caching. */
static char *scan_key(const Index *index, const char *purpose, uint64_t argument)
{
    if (index_totals(index).entries <= QUICKLY_SCANNED)
        return NULL;
    return string_format("%016" PRIx64 "-%s-%016" PRIx64, index_key(index), purpose, argument);
}

static void count_entry(Buffer *scan, const IndexEntry *entry)
{
    Amount *amount = &((Scan *)scan->items)->amount;
    amount->entries++;
    amount->documents += (entry->flags & ENTRY_LAST) != 0;
    amount->bytes += entry->length;
}

/* Its words are the number and the hash of each held-out entry. */
static bool scan_for_held_out(const Source *source, bool pairs, Buffer *scan, Error *err)
{
    AUTO(IndexReader) *reader = index_reader_new(source->index, 0);
    AUTO_FREE Candidates chosen = {0};
    if (source->hold_out.kind == HOLD_OUT_EVERY_50TH ? !choose_every_50th(source, reader, &chosen, err)
                                                     : !choose_units(source, pairs, reader, &chosen, err))
        return false;
    buffer_append(scan, &(Amount){0}, sizeof(Amount));
    for (int64_t u = 0; u < chosen.units.count; u++) {
        Unit unit = chosen.units.items[u];
        for (int64_t number = unit.first; number < unit.first + unit.count; number++) {
            IndexEntry entry;
            if (!index_entry(reader, number, &entry, err))
                return false;
            count_entry(scan, &entry);
            buffer_append(scan, (uint64_t[]){number, entry.hash}, 2 * sizeof(uint64_t));
        }
    }
    return true;
}

bool hold_out_entries(Source *source, const Settings *settings, HashSet *excluded, Error *err)
{
    HoldOut rule = source->hold_out;
    bool pairs = reads_pairs(settings);
    if (rule.kind == HOLD_OUT_NONE || (rule.kind == HOLD_OUT_AUTO && source->tokenised))
        return true;
    if (!check_count(source, index_totals(source->index).documents, pairs ? "pairs" : "documents", err))
        return false;
    AUTO_FREE char *key = scan_key(source->index, "held-out",
                                   checksum_of((double[]){rule.kind, rule.amount, source->scale}, 3 * sizeof(double)));
    AUTO_FREE Buffer bytes = {0};
    if (!key || !cache_read(INDEX_CACHE_AREA, key, &bytes)) {
        if (!scan_for_held_out(source, pairs, &bytes, err))
            return false;
        if (key)
            cache_write(INDEX_CACHE_AREA, key, bytes.items, bytes.count, cache_limit(settings));
    }
    const Scan *scan = (const Scan *)bytes.items;
    source->held_out_amount = scan->amount;
    for (int64_t i = 0; i < scan_words(&bytes); i += 2) {
        ARRAY_PUSH(&source->held_out, (int64_t)scan->words[i]);
        hash_set_add(excluded, scan->words[i + 1]);
    }
    bool was_asked = rule.kind == HOLD_OUT_SHARE || rule.kind == HOLD_OUT_COUNT;
    return source->held_out.count > 0 || !was_asked || index_totals(source->index).entries == 0 ||
           refuse(err, "%s is too short or too repetitive to hold a part out; name other files with data.valid",
                  source->name);
}

/* Its words are the distinct hashes that were found. */
static bool scan_for_matches(const Index *index, const HashSet *set, Buffer *scan, Error *err)
{
    AUTO(IndexReader) *reader = index_reader_new(index, 0);
    AUTO_HASH_SET found = {0};
    buffer_append(scan, &(Amount){0}, sizeof(Amount));
    for (int64_t number = 0, entries = set->count > 0 ? index_totals(index).entries : 0; number < entries; number++) {
        IndexEntry entry;
        if (!index_entry(reader, number, &entry, err))
            return false;
        if (!hash_set_has(set, entry.hash))
            continue;
        count_entry(scan, &entry);
        if (!hash_set_has(&found, entry.hash))
            buffer_append(scan, &entry.hash, sizeof entry.hash);
        hash_set_add(&found, entry.hash);
    }
    return true;
}

bool count_matches(const Index *index, const HashSet *set, const Settings *settings, Amount *matches, HashSet *found,
                   Error *err)
{
    AUTO_FREE char *key = scan_key(index, "matches", set->digest);
    AUTO_FREE Buffer bytes = {0};
    if (!key || !cache_read(INDEX_CACHE_AREA, key, &bytes)) {
        if (!scan_for_matches(index, set, &bytes, err))
            return false;
        if (key)
            cache_write(INDEX_CACHE_AREA, key, bytes.items, bytes.count, cache_limit(settings));
    }
    const Scan *scan = (const Scan *)bytes.items;
    *matches = scan->amount;
    for (int64_t i = 0; found && i < scan_words(&bytes); i++)
        hash_set_add(found, scan->words[i]);
    return true;
}

static int by_number(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

bool holds_out_entry(const Source *source, int64_t number)
{
    return source->held_out.count > 0 &&
           bsearch(&number, source->held_out.items, source->held_out.count, sizeof number, by_number);
}

bool exclude_by_position(Source *source, Error *err)
{
    bool has_copies = source->excluded_amount.entries > source->held_out.count;
    source->excluded_amount = source->held_out_amount;
    if (!has_copies && source->cap == 0)
        return true;
    AUTO(IndexReader) *reader = index_reader_new(source->index, 0);
    Amount read = {0};
    int64_t entries = index_totals(source->index).entries, trained = 0;
    for (; read.entries < entries && (source->cap == 0 || trained < source->cap); read.entries++) {
        IndexEntry entry;
        if (!index_entry(reader, read.entries, &entry, err))
            return false;
        bool is_last = entry.flags & ENTRY_LAST, matches = hash_set_has(source->excluded, entry.hash);
        read.documents += is_last;
        read.bytes += entry.length;
        if (matches && holds_out_entry(source, read.entries))
            continue;
        trained += is_last;
        if (matches)
            hash_set_add(&source->trained_copies, entry.hash);
    }
    if (source->cap > 0)
        source->capped = read;
    return true;
}

bool hold_out_groups(Source *source, const uint64_t *groups, const char *plural, Error *err)
{
    int64_t count = source->dataset.count;
    AUTO_HASH_SET offered = {0};
    AUTO_FREE Candidates candidates = candidates_for(source->hold_out, (double)count);
    for (int64_t i = 0; i < count; i++) {
        if (groups[i] && !hash_set_has(&offered, groups[i])) {
            offer(&candidates, (Unit){.hash = random_mix(groups[i]), .first = i, .weight = 1});
            hash_set_add(&offered, groups[i]);
        }
    }
    if (!check_count(source, offered.count, plural, err))
        return false;
    choose(&candidates, source->hold_out, 1, ceil_div(MOST_PAIRS * offered.count, max64(count, 1)));

    AUTO_HASH_SET chosen = {0};
    for (int64_t u = 0; u < candidates.units.count; u++)
        hash_set_add(&chosen, groups[candidates.units.items[u].first]);
    source->dataset.held_out = NEW_ARRAY(bool, count + 1);
    for (int64_t i = 0; i < count; i++)
        source->dataset.held_out[i] = groups[i] && hash_set_has(&chosen, groups[i]);
    return true;
}
