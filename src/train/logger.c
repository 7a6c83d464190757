#include "train/logger.h"

#include <ctype.h>
#include <math.h>

#include "base/machine.h"
#include "base/words.h"
#include "tasks/task.h"
#include "train/model_card.h"
#include "train/optim/schedule.h"

enum { FIRST_STEPS_SHOWN = 3, STEPS_IN_MEAN = 50 };

Logger logger_new(const TrainJob *job)
{
    return (Logger){job, .last_line_at = machine_seconds()};
}

static Json *new_record(const char *split, int64_t step)
{
    Json *record = json_new_object();
    json_set(record, "split", json_new_string(split));
    if (step >= 0)
        json_set(record, "step", json_new_integer(step));
    return record;
}

static Buffer new_line(const char *split, int64_t step, int64_t total_steps)
{
    Buffer line = {0};
    buffer_printf(&line, "[%s] ", split);
    if (step >= 0)
        buffer_printf(&line, "Step %" PRId64 " out of %" PRId64 " | ", step, total_steps);
    return line;
}

static void add_field(Buffer *line, const char *name, double value)
{
    buffer_printf(line, "%s --> %.3f | ", name, value);
}

static void add_count(Buffer *line, const char *name, int64_t count)
{
    buffer_printf(line, "%s --> %" PRId64 " | ", name, count);
}

static Json *microseconds(double seconds)
{
    return json_new_real(round(seconds * 1e6) / 1e6);
}

static bool line_due(const Logger *logger)
{
    const Settings *settings = logger->job->settings;
    int64_t step = logger->job->progress->step, every = settings->logging.every_steps;
    double seconds = settings->logging.every_seconds;
    return logger->steps_taken <= FIRST_STEPS_SHOWN || (every > 0 && step % every == 0) ||
           step == settings->optim.total_steps || step == settings->stop.step ||
           (seconds > 0 && machine_seconds() - logger->last_line_at >= seconds);
}

/* nanoT5's line: means since the last one, and the learning rate of the next step. */
static void announce_steps(Logger *logger, const Json *record, double weights_l2)
{
    const TrainJob *job = logger->job;
    const Settings *settings = job->settings;
    double finite_steps = logger->since_line.finite_steps ? (double)logger->since_line.finite_steps : NAN;
    double lr = scheduled_lr(settings, job->progress->step);

    AUTO_FREE Buffer line = new_line("train", job->progress->step, settings->optim.total_steps);
    add_field(&line, "Loss", logger->since_line.loss / finite_steps);
    if (settings->logging.grad_l2)
        add_field(&line, "Grad_l2", logger->since_line.grad_l2 / finite_steps);
    if (settings->logging.weights_l2)
        add_field(&line, "Weights_l2", weights_l2);
    buffer_printf(&line, lr > 0 && lr < 1e-3 ? "Lr --> %.2e | " : "Lr --> %.3f | ", lr);
    add_field(&line, "Seconds_per_step", logger->since_line.seconds / (double)logger->since_line.steps);
    if (job->hooks->log)
        job->hooks->log(job->hooks, record, line.items);
    memset(&logger->since_line, 0, sizeof logger->since_line);
    logger->last_line_at = machine_seconds();
}

static void show_progress(Logger *logger, double loss, double tokens, double seconds)
{
    const TrainJob *job = logger->job;
    double weight = 1 / (double)min64(logger->steps_taken, STEPS_IN_MEAN);
    logger->seconds_per_step += (seconds - logger->seconds_per_step) * weight;
    logger->tokens_per_step += (tokens - logger->tokens_per_step) * weight;

    int64_t step = job->progress->step, total = job->settings->optim.total_steps;
    AUTO_FREE char *label = string_format("%" PRId64 "/%" PRId64, step, total);
    AUTO_FREE char *detail = string_format("loss %.3f, %s tokens/s, %s left", loss,
                                           human_count(logger->tokens_per_step / logger->seconds_per_step).text,
                                           human_duration(logger->seconds_per_step * (double)(total - step)).text);
    report_progress(job->reporter, (Progress){label, step, total, detail});
}

void logger_step(Logger *logger, const StepResult *result, const Batch *batch, double seconds)
{
    const TrainJob *job = logger->job;
    const Settings *settings = job->settings;
    AUTO(Json) *record = new_record("train", job->progress->step);
    json_set(record, "loss", json_new_real(result->loss));
    if (settings->logging.grad_l2)
        json_set(record, "grad_l2", json_new_real(result->grad_l2));
    if (settings->logging.weights_l2)
        json_set(record, "weights_l2", json_new_real(result->weights_l2));
    json_set(record, "lr", json_new_real(scheduled_lr(settings, job->progress->step - 1)));
    int64_t tokens = batch_tokens(batch);
    json_set(record, "batch_tokens", json_new_integer(tokens));
    json_set(record, "seconds_per_step", microseconds(seconds));
    if (result->skipped)
        json_set(record, "skipped", json_new_bool(true));
    if (job->folder)
        run_folder_log(job->folder, record);
    if (job->hooks->record)
        job->hooks->record(job->hooks, record);

    logger->steps_taken++;
    logger->since_line.steps++;
    logger->since_line.seconds += seconds;
    if (!result->skipped) {
        logger->since_line.finite_steps++;
        logger->since_line.loss += result->loss;
        logger->since_line.grad_l2 += result->grad_l2;
    }
    if (line_due(logger))
        announce_steps(logger, record, result->weights_l2);
    show_progress(logger, result->loss, (double)tokens, seconds);
}

/* As nanoT5 spells a name: "Rougel". */
static void add_score(Buffer *line, const char *key, const Json *value)
{
    AUTO_FREE char *name = string_copy(key);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(letter == name ? toupper(*letter) : tolower(*letter));
    if (json_kind(value) == JSON_REAL)
        add_field(line, name, json_as_real(value, 0));
    else if (json_kind(value) == JSON_INTEGER)
        add_count(line, name, json_as_integer(value, 0));
    else if (!value)
        buffer_printf(line, "%s --> undefined | ", name);
}

/* `first` may be NULL. */
static void add_scores(Buffer *line, const Json *scores, const char *first)
{
    if (first)
        add_score(line, first, json_get(scores, first));
    for (JsonMember score = json_first(scores); score.key; score = json_next(score))
        if (!first || !equal(score.key, first))
            add_score(line, score.key, score.value);
}

static void add_task_lines(Buffer *text, const Json *tasks)
{
    int width = 0;
    for (JsonMember task = json_first(tasks); task.key; task = json_next(task))
        width = (int)max64(width, (int64_t)strlen(task.key));
    for (JsonMember task = json_first(tasks); task.key; task = json_next(task)) {
        buffer_printf(text, "\n  %-*s | ", width, task.key);
        add_scores(text, task.value, NULL);
    }
}

Json *announce_evaluation(const TrainHooks *hooks, const Settings *settings, const Evaluation *evaluation, int64_t step)
{
    Json *record = new_record("eval", step);
    AUTO_FREE Buffer line = new_line("eval", step, settings->optim.total_steps);
    add_scores(&line, evaluation->scores, evaluation->metric);
    if (!settings->predict_only && evaluation->tokens > 0) { /* questions may be scored that cannot be learned from */
        json_set(record, "loss", json_new_real(evaluation->loss));
        json_set(record, "accuracy", json_new_real(evaluation->accuracy));
        add_field(&line, "Loss", evaluation->loss);
        add_field(&line, reads_pairs(settings) ? "Token_accuracy" : "Accuracy", evaluation->accuracy);
        evaluation_set_examples(record, "loss", evaluation->loss_examples, evaluation->examples);
        evaluation_set_examples(record, "accuracy", evaluation->loss_examples, evaluation->examples);
    }
    if (task_of(settings)->reports_perplexity) {
        json_set(record, "perplexity", json_new_real(exp(evaluation->loss)));
        add_field(&line, "Perplexity", exp(evaluation->loss));
    }
    if (task_of(settings)->reports_perplexity && evaluation->bytes > 0) {
        double bits_per_byte = evaluation->loss * (double)evaluation->tokens / M_LN2 / (double)evaluation->bytes;
        json_set(record, "bits_per_byte", json_new_real(bits_per_byte));
        add_field(&line, "Bits_per_byte", bits_per_byte);
    }
    json_set(record, "examples", json_new_integer(evaluation->examples));
    StreamOverlap overlap = evaluation->overlap;
    if (overlap.total > 0)
        json_set(record, "trained_on", json_new_integer(overlap.trained_on));
    if (overlap.trained_on > 0)
        json_set(record, "compared", json_new_integer(overlap.total));
    if (!settings->predict_only)
        json_set(record, "tokens", json_new_integer(evaluation->tokens));
    json_set(record, "seconds", microseconds(evaluation->seconds));
    for (JsonMember score = json_first(evaluation->scores); score.key; score = json_next(score))
        json_set(record, score.key, json_clone(score.value));

    add_field(&line, "Time", evaluation->seconds);
    add_count(&line, "Examples", evaluation->examples);
    if (json_has(record, "loss_examples"))
        add_count(&line, "Loss_examples", evaluation->loss_examples);
    if (overlap.trained_on > 0)
        add_count(&line, "Trained_on", overlap.trained_on);
    const Json *tasks = json_get(evaluation->scores, "tasks");
    if (json_length(tasks) > 1)
        add_task_lines(&line, tasks);
    if (hooks->log)
        hooks->log(hooks, record, line.items);
    if (hooks->record)
        hooks->record(hooks, record);
    return record;
}

void warn_of_overlap(Reporter *reporter, StreamOverlap overlap)
{
    if (overlap.trained_on > 0)
        report_warning(reporter,
                       "the training data also has %" PRId64 " of the %" PRId64
                       " validation records, so the scores may be better than on new data",
                       overlap.trained_on, overlap.total);
}

void logger_evaluation(Logger *logger, Evaluation *evaluation)
{
    const TrainJob *job = logger->job;
    evaluation->overlap = stream_overlap(job->data.held_out);
    if (logger->evaluations++ == 0)
        warn_of_overlap(job->reporter, evaluation->overlap);
    int64_t step = job->progress->step;
    Error problem; /* not worth ending a run for */
    if (evaluation->scores && !run_folder_keep_predictions(job->folder, step, &evaluation->predictions, &problem))
        report_warning(job->reporter, "the predictions of step %" PRId64 " are not saved: %s", step, problem.message);
    AUTO(Json) *record = announce_evaluation(job->hooks, job->settings, evaluation, step);
    run_folder_log(job->folder, record);
    json_free(job->progress->scores);
    job->progress->scores = card_scores(record);
}
