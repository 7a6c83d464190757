#include "api/call.h"

#include <math.h>
#include <time.h>

#include "base/words.h"
#include "config/table.h"

enum { TICK_NANOSECONDS = 100 * 1000 * 1000, SECOND_NANOSECONDS = 1000 * 1000 * 1000 };

/* ---- Errors. These run on the caller's thread, where no allocation may be fatal. ---- */

_Static_assert(PAWL_FAILURE == (int)ERROR_FAILURE && PAWL_BAD_INPUT == (int)ERROR_INPUT, "a code is a kind");

struct pawl_error {
    int code;
    const char *message; /* if it was allocated, this follows it */
};

static pawl_error cancelled = {PAWL_CANCELLED, "the call was cancelled"};
static pawl_error no_memory = {PAWL_FAILURE, "out of memory; free some, or raise ulimit -v"};
static pawl_error broken = {PAWL_FAILURE,
                            "out of memory; free some, or raise ulimit -v. A model or trainer must then be "
                            "opened again, and a run continues from its last checkpoint"};

static pawl_error *error_copy(const Error *err)
{
    size_t size = strlen(err->message) + 1;
    pawl_error *error = malloc(sizeof *error + size);
    if (!error)
        return &no_memory;
    *error = (pawl_error){(int)err->kind, memcpy(error + 1, err->message, size)};
    return error;
}

int pawl_error_code(const pawl_error *error)
{
    return error ? error->code : 0;
}

const char *pawl_error_message(const pawl_error *error)
{
    return error ? error->message : "";
}

void pawl_error_free(pawl_error *error)
{
    if (error != &cancelled && error != &no_memory && error != &broken)
        free(error);
}

void pawl_free(void *memory)
{
    free(memory);
}

pawl_error *call_refuse_null(const char *function, const char *names, size_t index)
{
    for (; index > 0; index--)
        names = strchr(names, ',') + strlen(", ");
    Error err;
    refuse(&err, "%s(): %.*s is NULL", function, (int)strcspn(names, ","), names);
    return error_copy(&err);
}

/* ---- A call's two threads ---- */

typedef struct Call {
    Session *session;
    struct Call *outer;
    Work *work;
    const void *arguments;
    Subscriber subscriber;
    bool is_cancellable;

    const pawl_event *event; /* that waits for the listener */
    bool has_ended, succeeded;
    Error error;
    Error shortage; /* of memory or file descriptors, which the work may have taken for something else */
} Call;

static void on_shortage(const Error *err, bool is_fatal)
{
    if (!thread_group)
        return;
    Session *session = (Session *)((char *)thread_group - offsetof(Session, threads));
    thread_lock(&session->lock);
    if (session->call && !session->has_work_to_lose)
        session->call->shortage = *err;
    session->is_broken |= is_fatal;
    pthread_cond_broadcast(&session->changed);
    pthread_mutex_unlock(&session->lock);
    if (is_fatal)
        thread_group_abandon();
}

__attribute__((constructor)) static void watch_for_shortages(void)
{
    error_on_shortage = on_shortage;
}

void session_tell(Session *session, pawl_event event)
{
    thread_lock(&session->lock);
    Call *call = session->call;
    if (call->subscriber.listener && (call->is_cancellable || event.kind <= PAWL_EVALUATION)) {
        call->event = &event;
        pthread_cond_broadcast(&session->changed);
        while (call->event)
            thread_wait(&session->changed, &session->lock, NULL);
    }
    pthread_mutex_unlock(&session->lock);
}

static void *do_work(void *argument)
{
    Call *call = argument;
    Session *session = call->session;
    bool succeeded = call->work(call->arguments, &call->error);
    thread_lock(&session->lock);
    call->succeeded = succeeded;
    call->has_ended = true;
    pthread_cond_broadcast(&session->changed);
    pthread_mutex_unlock(&session->lock);
    return NULL;
}

static struct timespec next_tick(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_nsec += TICK_NANOSECONDS;
    return (struct timespec){now.tv_sec + now.tv_nsec / SECOND_NANOSECONDS, now.tv_nsec % SECOND_NANOSECONDS};
}

/* With the lock held, which it drops meanwhile. */
static void run_listener(Call *call, const pawl_event *event)
{
    Session *session = call->session;
    pthread_mutex_unlock(&session->lock);
    if (call->subscriber.listener(call->subscriber.context, event) != 0)
        session->stop = true;
    pthread_mutex_lock(&session->lock);
}

static void serve_events(Call *call)
{
    Session *session = call->session;
    for (struct timespec tick = next_tick(); !call->has_ended && !session->is_broken; tick = next_tick()) {
        if (call->event) {
            run_listener(call, call->event);
            call->event = NULL;
            pthread_cond_broadcast(&session->changed);
        } else if (pthread_cond_timedwait(&session->changed, &session->lock, &tick) == ETIMEDOUT &&
                   call->is_cancellable && call->subscriber.listener && !call->event) {
            run_listener(call, &(pawl_event){PAWL_TICK, "", .loss = NAN});
        }
    }
}

static bool start_work(Call *call, pthread_t *thread)
{
    thread_group = &call->session->threads;
    bool started = thread_start(thread, do_work, call);
    thread_group = NULL;
    return started || failure(&call->error, "cannot start a thread, for want of memory or at a limit on processes");
}

static pawl_error *outcome_of(Call *call)
{
    if (call->succeeded && !call->shortage.kind)
        return NULL;
    if (!call->succeeded && !report_goes_on(&call->session->reporter, &(Error){0}))
        return &cancelled;
    bool is_explained = !call->succeeded && call->error.kind == ERROR_FAILURE;
    return error_copy(call->shortage.kind && !is_explained ? &call->shortage : &call->error);
}

pawl_error *call_run(Session *session, const Subscriber *cancellable, Work *work, const void *arguments)
{
    Call *call = session ? malloc(sizeof *call) : NULL;
    if (!call)
        return &no_memory;
    pthread_mutex_lock(&session->lock);
    *call = (Call){session,
                   session->call,
                   work,
                   arguments,
                   cancellable ? *cancellable : session->subscriber,
                   .is_cancellable = cancellable != NULL};
    session->call = call;
    bool was_stopped = session->stop;
    session->stop = was_stopped && !cancellable;
    pthread_t thread;
    bool started = !session->is_broken && start_work(call, &thread);
    if (started)
        serve_events(call);
    bool is_broken = session->is_broken;
    pthread_mutex_unlock(&session->lock);
    if (is_broken) {
        thread_group_reclaim(&session->threads);
        return &broken;
    }

    if (started)
        pthread_join(thread, NULL);
    pawl_error *error = outcome_of(call);
    session->stop = cancellable ? was_stopped : session->stop;
    session->call = call->outer;
    free(call);
    return error;
}

bool call_result(Session *session, Json *json)
{
    session->result = json ? json_line(json) : NULL;
    json_free(json);
    return session->result != NULL;
}

pawl_error *call_for_json(Session *session, const Subscriber *cancellable, Work *work, const void *arguments,
                          char **json)
{
    pawl_error *error = call_run(session, cancellable, work, arguments);
    *json = error ? NULL : TAKE(session->result);
    if (error && session && !session->is_broken)
        free(TAKE(session->result));
    return error;
}

/* ---- The library's messages, progress and log, as events ---- */

static void tell_message(Reporter *self, ReportLevel level, const char *text)
{
    session_tell((Session *)self, (pawl_event){level == REPORT_NOTE ? PAWL_NOTE : PAWL_WARNING, text, .loss = NAN});
}

static void tell_progress(Reporter *self, const Progress *progress)
{
    AUTO_FREE char *text = string_format("%s%s%s", progress->label, progress->detail ? ": " : "",
                                         progress->detail ? progress->detail : "");
    session_tell((Session *)self, (pawl_event){PAWL_PROGRESS, text, progress->done, progress->total, NAN});
}

static void tell_line(const TrainHooks *hooks, const Json *record, const char *line)
{
    (void)record;
    session_tell((Session *)hooks->reporter, (pawl_event){PAWL_LOG, line, .loss = NAN});
}

static void tell_record(const TrainHooks *hooks, const Json *record)
{
    Session *session = (Session *)hooks->reporter;
    json_free(session->last_record);
    session->last_record = json_share(record);
    AUTO_FREE char *line = json_line(record);
    int kind = equal(json_as_string(json_get(record, "split"), ""), "train") ? PAWL_STEP : PAWL_EVALUATION;
    int64_t total = json_has(record, "step") ? session->settings->optim.total_steps : 0;
    session_tell(session, (pawl_event){kind, line, json_as_integer(json_get(record, "step"), 0), total,
                                       json_as_real(json_get(record, "loss"), NAN)});
}

/* From here on, `stop` is the training loop's signal, which saves first. */
static void note_start(const TrainHooks *hooks)
{
    ((Session *)hooks->reporter)->has_work_to_lose = true;
    hooks->reporter->cancel = NULL;
}

static bool is_cancelled(Interrupt *cancel)
{
    const Session *session = (const Session *)((char *)cancel - offsetof(Session, cancel));
    return session->stop && session->call->is_cancellable;
}

Session *session_new(pawl_listener *listener, void *context)
{
    Session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (Session){
        {.message = tell_message, .progress = tell_progress, .cancel = &session->cancel},
        {.reporter = &session->reporter, .signal = &session->stop, note_start, tell_line, tell_record},
        {is_cancelled},
        {listener, context},
        .threads = THREAD_GROUP_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    return session;
}

void session_free(Session *session)
{
    if (!session)
        return;
    thread_group_reclaim(&session->threads); /* in case there was no memory for the call that closes a handle */
    if (session->is_broken)
        return;
    json_free(session->last_record);
    pthread_cond_destroy(&session->changed);
    pthread_mutex_destroy(&session->lock);
    free(session);
}

/* ---- Settings ---- */

static bool is_taken(const char *key, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (starts_with(key, *prefixes + (**prefixes == '-')))
            return **prefixes != '-';
    return false;
}

Settings *call_settings(const char *function, Command command, const char *const *words, const char *const *keys,
                        Session *session, Error *err)
{
    int count = 0;
    while (words && words[count])
        count++;
    AUTO(Settings) *settings = settings_parse(command, words, count, &session->reporter, err);
    for (const Setting *setting = settings_table; settings && keys && setting < settings_table + settings_count;
         setting++) {
        if (settings_given(settings, setting->key) && !is_taken(setting->key, keys)) {
            refuse(err, "%s has no effect on %s()", setting->key, function);
            return NULL;
        }
    }
    return TAKE(settings);
}
