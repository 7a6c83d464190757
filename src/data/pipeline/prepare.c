#include "data/pipeline/prepare.h"

#include "data/dataset.h"
#include "data/pairs/instructions.h"
#include "data/pipeline/indexer.h"
#include "data/sources/file_reader.h"

enum {
    /* These are for all of a mixture's sources together. */
    MEMORY_BYTES = 16 * MIB,
    ROUND_BYTES = 64 * MIB,
    OPEN_FILES = 256,
    DOWNLOADS = 32,

    MOST_GROUP_FILES = 32,
    MOST_GROUP_SHARDS = 8,
    PROBED_FILES = 8,
    USUAL_EXPANSION = 4,
    LARGEST_EXPANSION = 1024, /* gzip's */
};

/* Hashing this much takes about as long as building the largest index. */
static const int64_t MOST_HASHED_BYTES = 64000000000;

static double index_limit(const Settings *settings)
{
    return settings->data.index_gb * 1e9;
}

static int64_t group_files(const Source *source, int64_t sources)
{
    if (data_files_are_remote(&source->files))
        return max64(min64(DOWNLOADS / sources, MOST_GROUP_SHARDS), 1);
    return max64(min64(OPEN_FILES / sources, MOST_GROUP_FILES), 4);
}

/* Judges the source by the start of a few of its files. One that cannot be read is met again when it is indexed. */
static bool measure(Source *source, const Settings *settings, Reporter *reporter, Error *err)
{
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    FileReadOptions reading = {settings, source, READ_ROWS, .shards = shards, .reporter = reporter};
    int64_t count = source->files.count, probed = shards ? 1 : min64(count, PROBED_FILES);
    double stored = 0, content = 0;
    source->streaming.can_jump = true;
    for (int64_t i = 0; i < probed; i++) {
        int64_t file = i * count / probed;
        bool obtained;
        AUTO(FileReader) *reader = file_reader_open(&reading, file, &obtained, err);
        if (!obtained)
            return false;
        if (!reader)
            continue;
        stored += (double)source->files.items[file].size;
        content += records_content_bytes(reader->records);
        source->streaming.can_jump &= records_can_jump(reader->records);
    }
    source->streaming.expansion = stored > 0 ? fmax(content / stored, 1) : 1;
    return true;
}

/* Nothing is downloaded for it. */
static double estimate_content(Source *source, const Settings *settings)
{
    double stored = (double)data_files_size(&source->files), limit = index_limit(settings);
    if (data_files_are_remote(&source->files))
        return stored * USUAL_EXPANSION;
    bool matters = stored <= limit && stored * LARGEST_EXPANSION > limit && !source->tokenised &&
                   !source->has_instructions && !task_data(settings)->dataset;
    return matters && measure(source, settings, NULL, &(Error){0}) ? stored * source->streaming.expansion : stored;
}

void sources_choose_streaming(Sources *sources, const Settings *settings, bool in_order)
{
    double content[MAX_SOURCES] = {0};
    int64_t count = min64(sources->count, MAX_SOURCES);
    for (int64_t s = 0; s < count; s++)
        content[s] = estimate_content(&sources->items[s], settings);
    for (int64_t s = 0; s < count; s++) {
        Source *source = &sources->items[s];
        double with_smaller = 0;
        for (int64_t other = 0; other < count; other++)
            with_smaller +=
                content[other] < content[s] || (content[other] == content[s] && other <= s) ? content[other] : 0;
        /* Shards that would all be downloaded at once anyway are as good as local. */
        int64_t downloaded = in_order ? 1 : 2 * group_files(source, count) - 1;
        source->streamed = with_smaller > index_limit(settings) ||
                           (data_files_are_remote(&source->files) && source->files.count > downloaded);
        source->known_by_ends = source->streamed && data_files_size(&source->files) > MOST_HASHED_BYTES;
    }
}

static void size_rounds(Source *source, const Preparation *how)
{
    enum { SMALLEST_ROUND = 16 * KIB };
    double limit = index_limit(how->settings);
    Streaming *streaming = &source->streaming;
    /* The next round is built while one is in use. */
    streaming->largest_round =
        (int64_t)fmax((limit > 0 ? fmin(limit, 8.0 * GIB) : 8.0 * GIB) / 2 / (double)how->sources, SMALLEST_ROUND);
    streaming->round_bytes = min64(max64(ROUND_BYTES / how->sources, 8 * MIB), streaming->largest_round);
    streaming->group_files = group_files(source, how->sources);
}

/* Under a cap, version 1 read the start of a source. */
static bool cap_is_within_head(const Source *source)
{
    return source->version_1 && source->cap > 0 &&
           source->cap <= V1_HELD_OUT_AMONG - V1_HELD_OUT_AMONG / V1_HELD_OUT_EVERY;
}

/* Whether the index is of the first documents, as version 1 numbered them, and not of a sample. */
static bool indexes_head(const Source *source)
{
    return source->streamed && (source->hold_out.kind == HOLD_OUT_EVERY_50TH || cap_is_within_head(source));
}

static FileSlices first_slices(const Source *source, bool in_order)
{
    int64_t rounds;
    if (!source->streamed || indexes_head(source))
        return slices_of_everything(source);
    return in_order ? slices_of_round(source, (RoundOrder){0}, 0, 0, &rounds) : slices_of_sample(source);
}

static bool build_index(Source *source, const Preparation *how, Error *err)
{
    const Settings *settings = how->settings;
    size_rounds(source, how);
    source->memory_bytes = MEMORY_BYTES / how->sources;
    if (source->streamed && source->streaming.expansion == 0 && !measure(source, settings, how->reporter, err))
        return false;
    bool stops = settings->data.on_error == ON_ERROR_STOP && !how->must_go_on;
    bool is_head = indexes_head(source);
    IndexerOptions options = {settings,
                              source,
                              how->input_spec,
                              source->survives_damage ? FAULTS_SURVIVE
                              : stops                 ? FAULTS_STOP
                                                      : FAULTS_SKIP,
                              .most_documents = is_head ? V1_HELD_OUT_AMONG : 0,
                              .reporter = how->reporter};
    AUTO(Indexer) *indexer = indexer_new(&options);
    AUTO_FREE FileSlices slices = first_slices(source, how->in_order);
    int64_t damaged_file;
    if (!(source->index = indexer_run(indexer, &slices, &damaged_file, err)))
        return false;

    IndexTotals totals = index_totals(source->index);
    double read = is_head ? (double)totals.bytes / source->streaming.expansion : slices_stored_bytes(source, &slices);
    bool has_all = is_head && totals.documents < V1_HELD_OUT_AMONG;
    source->head_suffices = has_all || (is_head && cap_is_within_head(source));
    source->scale = source->streamed && !has_all ? fmax((double)data_files_size(&source->files) / fmax(read, 1), 1) : 1;
    source->tokenised = totals.id_pairs > 0;
    if (index_stored_bytes(source->index) > max64(cache_limit(settings), 2 * source->memory_bytes))
        report_warning(
            how->reporter,
            "the index of %s takes %s, which is more than data.cache_gb keeps, so every start builds it again",
            source->name, human_bytes((double)index_stored_bytes(source->index)).text);
    return true;
}

bool source_prepare(Source *source, const Preparation *how, Error *err)
{
    if (source->prepared)
        return true;
    source->scale = 1;
    source->dataset.type = task_data(how->settings)->dataset;
    if (source->dataset.type)
        return source->prepared = source->dataset.type->load(source, how->settings, err);
    if (source->has_instructions) {
        source->instructions = instructions_load(&source->files, how->settings, how->in_order, how->reporter, err);
        return source->prepared = source->instructions != NULL;
    }
    return source->prepared = source->tokenised || build_index(source, how, err);
}
