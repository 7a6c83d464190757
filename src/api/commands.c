/* Whole commands, which need no handle. */
#include "api/call.h"
#include "base/words.h"
#include "store/checkpoint/layout.h"
#include "tools/report/page.h"
#include "tools/tools.h"

typedef struct {
    Settings *settings;
    char **operands;
    int count;
    Session *session;
} Request;

static Json *run_train(const Request *request, Error *err)
{
    Settings *settings = request->settings;
    Session *session = request->session;
    if (settings->eval_only || settings->predict_only)
        return evaluate_instead(settings, &session->hooks, err) ? json_share(session->last_record) : NULL;
    TrainOutcome outcome;
    if (!train(settings, &session->hooks, &outcome, err))
        return NULL;
    session->stopped_early = !outcome.complete;
    return train_outcome_json(settings, &outcome);
}

static Json *run_status(const Request *request, Error *err)
{
    const char *run = request->operands[0];
    if (!is_run_folder(run)) {
        refuse(err, "%s is not a run", run);
        return NULL;
    }
    settings_choose(request->settings, "out", json_new_string(run));
    TrainOutcome outcome = train_outcome_of(run);
    return train_outcome_json(request->settings, &outcome);
}

static Json *run_eval(const Request *request, Error *err)
{
    const Session *session = request->session;
    bool ran = evaluate_model(request->settings, request->operands[0], &session->hooks, err);
    return ran ? json_share(session->last_record) : NULL;
}

static Json *run_convert(const Request *request, Error *err)
{
    ConvertResult result;
    bool ran = convert_model(request->settings, request->operands[0], request->operands[1], &request->session->reporter,
                             &result, err);
    return ran ? convert_result_json(&result, request->operands[1]) : NULL;
}

static Json *run_inspect(const Request *request, Error *err)
{
    AUTO(Json) *json = json_new_object();
    AUTO_FREE Buffer text = {0};
    bool sound = inspect_path(request->settings, request->operands[0], &request->session->reporter, json, &text, err);
    return sound ? TAKE(json) : NULL;
}

static Json *run_plan(const Request *request, Error *err)
{
    return plan_run(request->settings, &request->session->hooks, err);
}

static Json *run_report(const Request *request, Error *err)
{
    const char *const *runs = (const char *const *)request->operands, *out = request->settings->out;
    Reporter *reporter = &request->session->reporter;
    AUTO_FREE char *text =
        out ? report_write(runs, request->count, out, reporter, err) : report_page(runs, request->count, reporter, err);
    Json *json = text ? json_new_object() : NULL;
    if (text)
        json_set(json, out ? "page" : "html", json_new_string(text));
    return json;
}

typedef struct {
    const char *name;
    Command keys;
    int operands;
    Json *(*run)(const Request *request, Error *err);
    bool takes_more;
} Runner;

static const Runner runners[] = {
    {"train", COMMAND_TRAIN, 0, .run = run_train},
    {"status", COMMAND_REPORT, 1, .run = run_status},
    {"eval", COMMAND_EVAL, 1, .run = run_eval},
    {"convert", COMMAND_CONVERT, 2, .run = run_convert},
    {"inspect", COMMAND_INSPECT, 1, .run = run_inspect},
    {"plan", COMMAND_PLAN, 0, .run = run_plan},
    {"report", COMMAND_REPORT, 1, .run = run_report, .takes_more = true},
};

typedef struct {
    Session *session;
    const char *command;
    const char *const *operands, *const *settings;
} Arguments;

static bool run(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    Session *session = given->session;
    const Runner *runner = runners;
    while (runner < runners + COUNT_OF(runners) && !equal(runner->name, given->command))
        runner++;
    if (runner == runners + COUNT_OF(runners))
        return refuse(err, "%.60s is not a command that pawl_run() knows in pawl %s", given->command, pawl_version());
    AUTO_STRINGS operands = {0};
    while (given->operands && given->operands[operands.count])
        ARRAY_PUSH(&operands, string_copy(given->operands[operands.count]));
    if (operands.count < runner->operands || (operands.count > runner->operands && !runner->takes_more))
        return refuse(err, "%s takes %d operand%s, not %" PRId64, runner->name, runner->operands,
                      runner->operands == 1 ? "" : "s", operands.count);
    AUTO(Settings) *settings = call_settings("pawl_run", runner->keys, given->settings, NULL, session, err);
    session->settings = settings;
    Request request = {settings, operands.items, (int)operands.count, session};
    return settings && call_result(session, runner->run(&request, err));
}

pawl_error *pawl_run(const char *command, const char *const *operands, const char *const *settings,
                     pawl_listener *listener, void *context, char **json)
{
    REQUIRE(command, json);
    Session *session = session_new(NULL, NULL);
    pawl_error *error = call_for_json(session, &(Subscriber){listener, context}, run,
                                      &(Arguments){session, command, operands, settings}, json);
    session_free(session);
    return error;
}

pawl_error *pawl_train(const char *const *settings, pawl_listener *listener, void *context, int *complete)
{
    Session *session = session_new(listener, context);
    AUTO_FREE char *json = NULL;
    pawl_error *error = call_for_json(session, NULL, run, &(Arguments){session, "train", .settings = settings}, &json);
    if (complete)
        *complete = !error && !session->stopped_early;
    session_free(session);
    return error;
}
