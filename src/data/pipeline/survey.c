#include "data/pipeline/survey.h"

#include "data/pipeline/indexer.h"

enum {
    /* Bytes that are tokenised before step 1, of all sources together. */
    SURVEYED_WHOLE = 4 * MIB,
    SURVEYED_SAMPLE = MIB,
    COUNTED_WHOLE = 32 * MIB,
    COUNTED_SAMPLE = 8 * MIB,
};

static const double HIGH_SHARE_OF_TARGETS = 0.05;

static bool has_index(const Source *source)
{
    return source->index || source->whole;
}

/* Tokenises the whole source if it is small, and otherwise a sample. The byte limits are for all sources together. */
static bool collect_stats(const Survey *survey, int64_t whole, int64_t sample, SourceStats *stats, Error *err)
{
    ReadOptions reading = *survey->reading;
    const Source *source = reading.source;
    bool is_small =
        source->scale <= 1 && (has_index(source) ? source_amount(source).bytes : 0) <= whole / survey->sources;
    reading.coverage = READS_SAMPLE;
    if (!source_stats_add(&reading, survey->threads, (is_small ? 2 * whole : sample) / survey->sources, stats, err))
        return false;
    stats->complete &= source->scale <= 1;
    return true;
}

/* One missing character may be too rare for the share of unknown tokens to show, and still spoil a whole class. */
static void warn_of_unknown_in_targets(const Survey *survey)
{
    const SourceStats *stats = &survey->stats;
    if (stats->targets_with_unknown > HIGH_SHARE_OF_TARGETS * stats->documents)
        report_warning(survey->reading->reporter,
                       "%.0f%% of the %stargets in %s have characters that the vocabulary lacks, so the model cannot "
                       "write them; pawl inspect shows those as <unk>, and pawl vocab add gives a model more tokens",
                       100.0 * stats->targets_with_unknown / stats->documents,
                       survey->reading->shuffle ? "" : "validation ", survey->reading->source->name);
}

/* Small TFRecords, like everything that is indexed, are checked to their ends before step 1. */
static bool survey_sequences(Survey *survey, bool resumed, Error *err)
{
    enum { CHECKED = 8 * MIB };
    const DataFiles *files = &survey->reading->source->files;
    if (resumed && data_files_are_remote(files)) /* its first shard would be downloaded for an estimate */
        return true;
    bool checks = survey->reading->settings->data.on_error == ON_ERROR_STOP && !resumed;
    int64_t bytes = checks && data_files_size(files) <= CHECKED ? 8 * CHECKED : SURVEYED_SAMPLE;
    if (!source_stats_add(survey->reading, 1, bytes, &survey->stats, err))
        return resumed; /* the loop meets it again */
    if (!checks || survey->stats.bad == 0)
        return true;
    refuse(err, "%s", survey->stats.problems.items[0]);
    advise_on_bad_record(err);
    return false;
}

bool survey_source(Survey *survey, bool resumed, Error *err)
{
    const ReadOptions *reading = survey->reading;
    const Source *source = reading->source;
    const SourceStats *stats = &survey->stats;
    if (reads_sequences(reading) && !survey_sequences(survey, resumed, err))
        return false;
    if (reads_pairs(reading->settings) && !collect_stats(survey, SURVEYED_WHOLE, SURVEYED_SAMPLE, &survey->stats, err))
        return false;
    bool is_validation = !reading->shuffle;
    bool empty = source->index ? index_totals(source->index).entries == 0 && !source->streamed
                               : !source->whole && stats->complete && stats->documents == 0;
    if (empty && is_validation && reads_pairs(reading->settings))
        return refuse(err, "data.valid: %s is empty: it holds no pairs; data.valid=none evaluates nothing",
                      source_place(source));
    if (empty && is_validation)
        report_warning(reading->reporter, "data.valid: %s holds nothing to evaluate", source->name);
    report_cuts(reading, stats->cut_sources, stats->cut_targets, stats->documents, stats->complete);
    warn_of_unknown_in_targets(survey);
    return true;
}

int64_t survey_records(const Survey *survey)
{
    return survey->stats.complete ? survey->stats.documents : source_amount(survey->reading->source).documents;
}

double survey_estimate_tokens(const Survey *survey, int64_t tokens, int64_t bytes)
{
    const Source *source = survey->reading->source;
    double all = has_index(source) ? (double)source_amount(source).bytes
                                   : (double)survey->stats.bytes / fmax(survey->stats.share_read, 1e-12);
    return bytes > 0 ? all * (double)tokens / (double)bytes : all / BYTES_IN_TOKEN;
}

bool survey_count_tokens(const Survey *survey, int64_t *tokens, bool *exact, Error *err)
{
    AUTO_SOURCE_STATS stats = {0};
    if (reads_sequences(survey->reading) ? !source_stats_add(survey->reading, 1, INT64_MAX, &stats, err)
                                         : !collect_stats(survey, COUNTED_WHOLE, COUNTED_SAMPLE, &stats, err))
        return false;
    *exact &= stats.complete;
    *tokens = stats.complete ? stats.tokens : llround(survey_estimate_tokens(survey, stats.tokens, stats.bytes));
    return true;
}
