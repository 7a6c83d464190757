#include "compat/foreign_run.h"

#include "base/bucket.h"
#include "base/files.h"
#include "base/words.h"
#include "compat/mtj/run.h"
#include "compat/mtj/shards.h"
#include "compat/mtj/steps.h"
#include "compat/nanot5/run.h"

bool foreign_run_check(const Settings *settings, Error *err)
{
    const char *folder = settings->resume_from;
    if (is_bucket_path(folder))
        return refuse_bucket_path(folder, ".", err);
    if (!is_folder(folder))
        return refuse(err, "there is no folder %s", folder);
    if (!mtj_is_run_or_step(folder) || (settings->model.config && settings_given(settings, "optim.bias_copies")))
        return true;
    AUTO_FREE char *resume = string_format("resume_from=%s", folder);
    refuse(err, "%s was written by mesh-transformer-jax, which keeps no settings there", folder);
    error_hint(err,
               ", so name the run's config first: ", HINT(HINT_SUBCOMMAND, "train", "CONFIG.json", resume, "out=NEW"));
    return false;
}

void foreign_run_offer(const Settings *settings, Reporter *reporter)
{
    const char *name = settings->model.name;
    Error ignored;
    AUTO_FREE char *folder = mtj_is_run_or_step(name) ? mtj_find_step(name, NULL, &ignored) : NULL;
    AUTO(MtjShards) *shards = folder ? mtj_shards_open(folder, &ignored) : NULL;
    Hint hint =
        HINT(HINT_SUBCOMMAND, "train", settings->model.config ? settings->model.config : "CONFIG.json", "out=NEW");
    hint_add(&hint, "resume_from=%s", name);
    if (shards && shards->full)
        report_hint(
            reporter, REPORT_NOTE, hint,
            "this fine-tunes, from step 0 with a fresh optimizer. To continue the run that wrote %s instead: ", folder);
}

ForeignRun *foreign_run_open(const Settings *settings, const Model *model, Reporter *reporter, Error *err)
{
    AUTO(ForeignRun) *run = NEW(ForeignRun);
    bool read = mtj_is_run_or_step(settings->resume_from)
                    ? mtj_run_read(run, settings, err)
                    : nanot5_run_read(run, settings->resume_from, model, reporter, err);
    return read ? TAKE(run) : NULL;
}

void foreign_run_close(ForeignRun *run)
{
    if (run->optimizer)
        tensors_close(run->optimizer);
    json_free(run->used_files);
    free(run);
}

/* By their last parts, since the files have usually been copied out of a bucket. */
static bool same_name(const char *a, const char *b)
{
    AUTO_FREE char *name_a = path_name(a), *name_b = path_name(b);
    return equal(name_a, name_b);
}

/* Why the run's place cannot be found in `sources`, or NULL. */
static const char *why_place_is_lost(const ForeignRun *run, const Sources *sources)
{
    if (!run->used_files)
        return "no meta.json tells the step's place in it";
    if (sources->count != 1 || !sources->items[0].tokenised)
        return "it is not one list of TFRecords, as the run's was";
    const DataFiles *files = &sources->items[0].files;
    for (int64_t i = 0; i < json_length(run->used_files); i++)
        if (i + 1 >= files->count || !same_name(json_as_string(json_at(run->used_files, i), ""), files->items[i].path))
            return "it does not begin with the files that the run had used";
    return NULL;
}

void foreign_run_place_data(const ForeignRun *run, const Corpus *corpus, Stream *stream, Reporter *reporter)
{
    if (!run->keeps_place)
        return;
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    const char *why = why_place_is_lost(run, sources);
    if (why) {
        report_note(reporter, "the data starts from its beginning, because %s", why);
        return;
    }
    int64_t file = json_length(run->used_files);
    report_note(reporter, "the data goes on after record %" PRId64 " of %s", run->used_records,
                sources->items[0].files.items[file].path);
    stream_skip_to(stream, file, run->used_records);
}
