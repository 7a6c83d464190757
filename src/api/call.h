/* How a call from a user's program runs.
 *
 * Its work is done on a thread of its own, in the C locale and with signals blocked. The caller's thread only waits,
 * and runs the listener. That is what makes a failed allocation an error instead of an abort: the handle's threads are
 * abandoned, as base/threads.h explains, and the caller's thread releases what they held, and returns. */
#pragma once

#include "base/threads.h"
#include "pawl.h"
#include "train/train.h"

typedef struct {
    pawl_listener *listener;
    void *context;
} Subscriber;

/* What the threads of one handle share, or those of a call that has none. */
typedef struct Session {
    Reporter reporter;
    TrainHooks hooks;
    Interrupt cancel;
    Subscriber subscriber;
    const Settings *settings; /* of the run, for its length */
    Json *last_record;        /* of the log */
    char *result;             /* see call_result() */
    bool stopped_early;       /* its run is not complete */
    volatile sig_atomic_t stop;

    ThreadGroup threads;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct Call *call; /* the innermost, since a listener may call too */
    bool has_work_to_lose;
    bool is_broken; /* its threads are abandoned, so nothing may be used or freed */
} Session;

/* NULL if there is no memory, which call_run() then reports. */
Session *session_new(pawl_listener *listener, void *context);
void session_free(Session *session);

/* Sends an event to the listener, and waits until it has returned. */
void session_tell(Session *session, pawl_event event);

typedef bool Work(const void *arguments, Error *err);

/* Returns NULL if `work` succeeds. A call that can be cancelled has a subscriber of its own; any other gives NULL. */
pawl_error *call_run(Session *session, const Subscriber *cancellable, Work *work, const void *arguments);

/* The same for work that ends with `return call_result(session, json)`, which fails if that is NULL and frees it. */
pawl_error *call_for_json(Session *session, const Subscriber *cancellable, Work *work, const void *arguments,
                          char **json);
bool call_result(Session *session, Json *json);

/* `REQUIRE(a, b)` returns an error from the function if one of those arguments is NULL. */
#define REQUIRE(...)                                                 \
    do {                                                             \
        const void *given_[] = {__VA_ARGS__};                        \
        for (size_t i_ = 0; i_ < COUNT_OF(given_); i_++)             \
            if (!given_[i_])                                         \
                return call_refuse_null(__func__, #__VA_ARGS__, i_); \
    } while (0)
pawl_error *call_refuse_null(const char *function, const char *names, size_t index);

/* `words` end with NULL, or are NULL. `keys` end with NULL, or are NULL for all of the command's. Otherwise a given key
 * must start with one of them. The first that matches decides, and one that begins with "-" refuses. */
Settings *call_settings(const char *function, Command command, const char *const *words, const char *const *keys,
                        Session *session, Error *err);
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
