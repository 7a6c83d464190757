#include "data/pipeline/documents.h"

#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/instructions.h"
#include "data/pipeline/held_out.h"
#include "data/pipeline/rounds.h"
#include "data/pipeline/sequences.h"
#include "data/pipeline/shuffle.h"

enum { SEQUENTIAL_READ = 256 * KIB };

struct Documents {
    ReadOptions reading;
    const Source *whole; /* the source that owns the index */
    Position at;
    int64_t damaged_file;
    Pair pair;
    RawPieces raw; /* for documents_next() */

    Sequences *sequences; /* for TFRecords */
    Rounds *rounds;       /* for a streamed source */

    /* The round, once it has been entered. */
    bool in_round;
    const Index *index; /* NULL for Natural Instructions, whose instances are in memory */
    IndexReader *reader;
    int64_t round_count;
    Permutation order; /* of its blocks */
    int64_t phase;     /* by which the first block of text is shorter */

    /* The entries of block `at.block`, once they have been looked up. */
    bool in_block;
    int64_t first, count;
};

static bool has_blocks_of_text(const Documents *documents)
{
    return documents->reading.shuffle && !reads_pairs(documents->reading.settings);
}

/* A cap keeps the start of the order, unless it has already cut the index short. */
static int64_t cap_of(const Documents *documents)
{
    const Source *source = documents->reading.source;
    return documents->reading.coverage == READS_EVERYTHING || source->capped.entries > 0 ? 0 : source->cap;
}

/* Under a cap the order is the same in every epoch. Version 1 drew other instances of Natural Instructions in each. */
static bool repeats_order(const Documents *documents)
{
    return cap_of(documents) > 0 && !(documents->whole->version_1 && documents->whole->has_instructions);
}

/* How much of the round's index is read. */
static Amount round_amount(const Documents *documents)
{
    IndexTotals totals = index_totals(documents->index);
    Amount capped = documents->reading.source->capped;
    return capped.entries > 0 ? capped : (Amount){totals.entries, totals.documents, totals.bytes};
}

PieceFormat piece_format(const ReadOptions *reading)
{
    return (PieceFormat){reading->input_spec, corpus_encode_mode(reading->settings, reading->source->version_1),
                         reads_pairs(reading->settings), reading->wants_answers ? reading->source->name : NULL};
}

Documents *documents_open(const ReadOptions *reading, Position start)
{
    const Source *source = reading->source;
    Documents *documents = NEW(Documents);
    *documents = (Documents){*reading, source->whole ? source->whole : source, start, .damaged_file = -1};
    if (reads_sequences(reading)) {
        documents->sequences = sequences_new(&documents->reading);
    } else if (source->streamed && !source->whole && !source->has_instructions && !source->head_suffices &&
               reading->coverage != READS_SAMPLE) {
        IndexerOptions options = {reading->settings, source, reading->input_spec,
                                  source->survives_damage ? FAULTS_SURVIVE : FAULTS_SKIP,
                                  .reporter = reading->reporter};
        documents->rounds = rounds_new(&options, (RoundOrder){reading->shuffle, reading->key}, cap_of(documents) > 0);
    }
    return documents;
}

void documents_interrupt(Documents *documents)
{
    if (documents->sequences)
        sequences_cancel(documents->sequences);
    if (documents->rounds)
        rounds_cancel(documents->rounds);
}

static void leave_round(Documents *documents)
{
    RELEASE(index_reader_free, documents->reader);
    documents->in_round = documents->in_block = false;
}

void documents_close(Documents *documents)
{
    leave_round(documents);
    RELEASE(sequences_free, documents->sequences);
    RELEASE(rounds_free, documents->rounds);
    pair_free(&documents->pair);
    raw_pieces_free(&documents->raw);
    free(documents);
}

static bool enter_round(Documents *documents, Error *err)
{
    const ReadOptions *reading = &documents->reading;
    const Position *at = &documents->at;
    documents->index = documents->whole->index;
    documents->round_count = 1;
    if (documents->rounds && !(documents->index = rounds_get(documents->rounds, at->epoch, at->round,
                                                             &documents->round_count, &documents->damaged_file, err)))
        return false;

    uint64_t key = random_fold(random_fold(reading->key, repeats_order(documents) ? 0 : at->epoch), at->round);
    int64_t blocks, read_ahead = 0;
    if (reading->source->has_instructions) {
        blocks = reading->source->instructions->instances.count;
    } else if (reading->source->whole) {
        blocks = documents->whole->held_out.count;
    } else if (has_blocks_of_text(documents)) {
        documents->phase =
            (int64_t)random_below(&(Random){.key = random_fold_name(key, "phase")}, reading->block_bytes);
        blocks = ceil_div(round_amount(documents).bytes + documents->phase, reading->block_bytes);
        read_ahead = reading->block_bytes + 4 * KIB;
    } else {
        blocks = round_amount(documents).entries;
        read_ahead = reading->shuffle ? 0 : SEQUENTIAL_READ;
    }
    documents->order = permutation_new(blocks, key);
    documents->reader = documents->index ? index_reader_new(documents->index, read_ahead) : NULL;
    documents->in_round = true;
    return true;
}

static bool enter_block(Documents *documents, Error *err)
{
    const ReadOptions *reading = &documents->reading;
    const Position *at = &documents->at;
    int64_t block = reading->shuffle ? permutation_at(&documents->order, at->block) : at->block;
    documents->first = reading->source->whole ? documents->whole->held_out.items[block] : block;
    documents->count = 1;
    if (has_blocks_of_text(documents) && !reading->source->whole) {
        int64_t start = block * reading->block_bytes - documents->phase, end;
        if (!index_find(documents->reader, start + reading->block_bytes, &end, err) ||
            !index_find(documents->reader, start, &documents->first, err))
            return false;
        documents->count = min64(end, round_amount(documents).entries) - documents->first;
    }
    /* The next round is prefetched only after a quarter of this one, since a short run would never need it, and never
     * with a reporter, which only this thread may use. */
    bool is_last = at->round + 1 >= documents->round_count;
    if (documents->rounds && !reading->reporter && 4 * at->block >= documents->order.count &&
        (reading->shuffle || !is_last))
        rounds_prefetch(documents->rounds, at->epoch + is_last, is_last ? 0 : at->round + 1);
    return documents->in_block = true;
}

static DocumentStatus end_epoch(Documents *documents)
{
    leave_round(documents);
    if (documents->sequences)
        sequences_close_file(documents->sequences);
    documents->at = (Position){.epoch = documents->at.epoch + 1};
    return DOCUMENT_END;
}

static bool can_tokenise(const ReadOptions *reading, Error *err)
{
    const InputSpec *input_spec = &reading->input_spec;
    if (input_spec->tokenizer)
        return check_tokenizer_fits(input_spec->tokenizer, input_spec->vocabulary, err);
    return input_spec->counts_only ||
           refuse(err, "%s holds text, and the model has no tokenizer; name one with model.tokenizer=",
                  reading->source->name);
}

/* Seeds a pair's random choices, such as its reference, differently in each epoch. */
static uint64_t pair_key(const Documents *documents)
{
    uint64_t key = random_fold_name(documents->reading.key, "pairs");
    int64_t number = documents->at.documents;
    if (documents->reading.source->whole && documents->whole->version_1) /* it counted the training pairs too */
        number = (number + 1) * V1_HELD_OUT_EVERY - 1;
    return random_fold(random_fold(key, documents->at.epoch), number);
}

static DocumentStatus take_instance(Documents *documents, int64_t number, Piece *piece, Error *err)
{
    const ReadOptions *reading = &documents->reading;
    const Instance *instance = &reading->source->instructions->instances.items[number];
    if (!can_tokenise(reading, err))
        return DOCUMENT_FAILED;
    pair_clear(&documents->pair);
    if (!instance_pair(instance, reading->settings, &reading->input_spec, pair_key(documents), &documents->pair, err)) {
        error_prepend(err, "%s", instance->instruction->path);
        documents->at.bad++;
        return DOCUMENT_BAD;
    }
    *piece = piece_of_pair(&documents->pair, reading->wants_answers);
    documents->at.documents++;
    return DOCUMENT_OK;
}

/* Adds the bytes of entry `number` if there is one, it is of the same file as `entry`, and it lacks the flag `edge`. */
static bool add_neighbour(Documents *documents, const IndexEntry *entry, int64_t number, unsigned edge, RawPieces *raw,
                          uint32_t *length, Error *err)
{
    if (number < 0 || number >= index_totals(documents->index).entries)
        return true;
    IndexEntry neighbour;
    if (!index_entry(documents->reader, number, &neighbour, err))
        return false;
    if (neighbour.flags & edge || neighbour.file != entry->file)
        return true;
    *length = neighbour.length;
    return raw_pieces_add_bytes(raw, documents->reader, &neighbour, err);
}

static bool take_entry(Documents *documents, int64_t number, const IndexEntry *entry, RawPieces *raw, Error *err)
{
    const ReadOptions *reading = &documents->reading;
    const Tokenizer *tokenizer = reading->input_spec.tokenizer;
    RawPiece piece = {.length = entry->length, .flags = entry->flags};
    bool is_pair = reads_pairs(reading->settings);
    if (is_pair && !(entry->flags & ENTRY_IDS) && !can_tokenise(reading, err))
        return false;
    piece.key = is_pair ? pair_key(documents) : 0;
    bool tokens_span_cuts = !is_pair && tokenizer && !tokenizer_cuts_before_spaces(tokenizer);
    if ((tokens_span_cuts && !(entry->flags & ENTRY_FIRST) &&
         !add_neighbour(documents, entry, number - 1, ENTRY_LAST, raw, &piece.before, err)) ||
        !raw_pieces_add_bytes(raw, documents->reader, entry, err) ||
        (tokens_span_cuts && !(entry->flags & ENTRY_LAST) &&
         !add_neighbour(documents, entry, number + 1, ENTRY_FIRST, raw, &piece.after, err)))
        return false;
    ARRAY_PUSH(&raw->pieces, piece);
    documents->at.documents += (entry->flags & ENTRY_LAST) != 0;
    return true;
}

/* Those of an index that was built before step 1 were dealt with then. */
static bool has_bad_records_to_report(Documents *documents, Error *err)
{
    int64_t bad = documents->rounds && !documents->at.entered ? index_totals(documents->index).bad : 0;
    documents->at.entered = 1;
    documents->at.bad += bad;
    if (bad > 0)
        documents->damaged_file = index_problem(documents->index, documents->whole, 0, err);
    return bad > 0;
}

static bool is_excluded(const Documents *documents, int64_t number, const IndexEntry *entry)
{
    const Source *source = documents->reading.source;
    return source->excluded && documents->reading.coverage != READS_EVERYTHING &&
           hash_set_has(source->excluded, entry->hash) &&
           (!excludes_by_position(source) || holds_out_entry(source, number));
}

DocumentStatus documents_next_raw(Documents *documents, RawPieces *raw, Piece *piece, Error *err)
{
    Position *at = &documents->at;
    documents->damaged_file = -1;
    while (cap_of(documents) == 0 || at->documents < cap_of(documents)) {
        if (documents->sequences) {
            DocumentStatus found = sequences_next(documents->sequences, at, piece, &documents->damaged_file, err);
            return found == DOCUMENT_END ? end_epoch(documents) : found;
        }
        if (!documents->in_round && !enter_round(documents, err))
            return DOCUMENT_FAILED;
        if (raw->defers_reading && documents->reader)
            index_reader_keep_pages(documents->reader);
        if (has_bad_records_to_report(documents, err))
            return DOCUMENT_BAD;
        if (at->block >= documents->order.count) {
            if (at->round + 1 >= documents->round_count)
                break;
            leave_round(documents);
            at->round++;
            at->entered = at->block = at->entry = 0;
            continue;
        }
        if (!documents->in_block && !enter_block(documents, err))
            return DOCUMENT_FAILED;

        bool is_empty = at->entry >= documents->count;
        int64_t number = documents->first + at->entry++;
        if (at->entry >= documents->count) {
            at->block++;
            at->entry = 0;
            documents->in_block = false;
        }
        if (is_empty)
            continue;
        if (!documents->index)
            return take_instance(documents, number, piece, err);
        IndexEntry entry;
        if (!index_entry(documents->reader, number, &entry, err))
            return DOCUMENT_FAILED;
        if (is_excluded(documents, number, &entry))
            continue;
        *piece = (Piece){.bytes = entry.length};
        return take_entry(documents, number, &entry, raw, err) ? DOCUMENT_OK : DOCUMENT_FAILED;
    }
    return end_epoch(documents);
}

DocumentStatus documents_next(Documents *documents, Piece *piece, Error *err)
{
    RawPieces *raw = &documents->raw;
    raw->pieces.count = raw->bytes.count = 0;
    DocumentStatus found = documents_next_raw(documents, raw, piece, err);
    PieceFormat format = piece_format(&documents->reading);
    if (raw->pieces.count > 0 &&
        !raw_piece_decode(raw->pieces.items, raw->bytes.items, &format, &documents->pair, piece, err))
        return DOCUMENT_FAILED;
    return found;
}

Position documents_position(const Documents *documents)
{
    return documents->at;
}

int64_t documents_damaged_file(const Documents *documents)
{
    return documents->damaged_file;
}

double documents_share_read(const Documents *documents)
{
    const Position *at = &documents->at;
    if (documents->sequences)
        return sequences_share_read(documents->sequences, at);
    double within = (double)at->block / (double)max64(documents->order.count, 1);
    return ((double)at->round + within) / (double)max64(documents->round_count, 1);
}

void report_cuts(const ReadOptions *reading, int64_t sources, int64_t targets, int64_t pairs, bool all)
{
    if (sources + targets == 0)
        return;
    const InputSpec *input_spec = &reading->input_spec;
    const Index *index = (reading->source->whole ? reading->source->whole : reading->source)->index;
    bool has_chats =
        input_spec->source_is_prompt && index && index_layout(index) && equal(index_layout(index), CHAT_LAYOUT);
    AUTO_FREE char *positions = string_format(", or to the model's %" PRId64 " positions", input_spec->max_positions);
    report_warning(reading->reporter,
                   "of the %s%" PRId64 " %s%s in %s, %" PRId64 " are cut to data.max_seq_len=%" PRId64 " and %" PRId64
                   " to data.max_target_len=%" PRId64 "%s",
                   all ? "" : "first ", pairs, reading->wants_answers ? "validation " : "",
                   has_chats ? CHAT_LAYOUT : "pairs", reading->source->name, sources, input_spec->caps.source, targets,
                   input_spec->caps.target, positions_may_cut(input_spec) ? positions : "");
}
