/* The table of importers, and the calls through which config/ and train/ reach it. */
#include "base/files.h"
#include "base/words.h"
#include "compat/foreign_run.h"
#include "config/table.h"

extern const Importer mtj_importer, nanot5_importer, tapas_tf_importer;

const Importer *const importers[] = {&mtj_importer, &nanot5_importer, &tapas_tf_importer, NULL};

bool foreign_settings_file(Json *file, const char *path, Json **settings, Error *err)
{
    const Importer *importer = FIND_IMPORTER(is_config, file);
    return !importer || !importer->settings || (*settings = importer->settings(file, path, err));
}

Json *foreign_task_settings(const char *task)
{
    Json *settings = NULL;
    for (const Importer *const *importer = importers; *importer && !settings; importer++)
        settings = (*importer)->task_settings ? (*importer)->task_settings(task) : NULL;
    return settings;
}

Json *foreign_config_group(const char *group, const char *option)
{
    Json *settings = NULL;
    for (const Importer *const *importer = importers; *importer && !settings; importer++)
        settings = (*importer)->config_group ? (*importer)->config_group(group, option) : NULL;
    return settings;
}

bool foreign_run_check(const Settings *settings, Error *err)
{
    const char *folder = settings->resume_from;
    if (is_bucket_path(folder))
        return refuse_bucket_path(folder, ".", err);
    if (!is_folder(folder))
        return refuse(err, "there is no folder %s", folder);
    const Importer *importer = FIND_IMPORTER(recognises, folder);
    return !importer || !importer->check_resume || importer->check_resume(settings, err);
}

void foreign_run_offer(const Settings *settings, Reporter *reporter)
{
    const Importer *importer = FIND_IMPORTER(recognises, settings->model.name);
    if (importer && importer->offer_resume)
        importer->offer_resume(settings, reporter);
}

ForeignRun *foreign_run_open(const Settings *settings, const Model *model, Reporter *reporter, Error *err)
{
    const Importer *importer = FIND_IMPORTER(recognises, settings->resume_from);
    if (!importer || !importer->read_run) {
        refuse(err,
               "%s is neither a run of pawl's nor a nanoT5 checkpoint folder with an optimizer.bin, so it cannot be "
               "continued; model.name= starts a new run from its weights",
               settings->resume_from);
        return NULL;
    }
    AUTO(ForeignRun) *run = NEW(ForeignRun);
    return importer->read_run(run, settings, model, reporter, err) ? TAKE(run) : NULL;
}

void foreign_run_close(ForeignRun *run)
{
    RELEASE(tensors_close, run->optimizer);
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
