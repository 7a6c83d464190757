/* A model that was opened by itself, or a trainer's. */
#pragma once

#include "api/call.h"
#include "generate/chat.h"
#include "train/step_api/step_api.h"

/* Hands answers to a call's listener as they grow, and collects them. */
typedef struct {
    TextSink sink;
    Session *session;
    Json *answers;
    int64_t total;
} Streamer;

struct pawl_model {
    Session *session;
    Settings *settings;
    LoadedModel *loaded;
    StepApi *step_api; /* or NULL. If there is one, `loaded` is a part of it */
    char *name, *config;
    int64_t completions, replies; /* calls without a seed, each of which samples anew */

    /* Of the last pawl_chat(), for its KV cache. */
    Chat *chat;
    Settings *chat_settings;
    Streamer chat_streamer;
};

typedef struct {
    pawl_model *model;
    const char *name;
    const char *const *settings;
    bool is_cancellable; /* then the subscriber is this call's, and not the handle's */
    bool is_tuned;       /* see step_api_open() */
} Opening;

/* Makes a handle for `load` to fill in. That is given an Opening. */
pawl_error *model_handle_open(Work *load, Opening opening, Subscriber subscriber, pawl_model **model);
/* Once it has weights. */
void model_handle_name(pawl_model *model, const char *name);
void model_handle_close(pawl_model *model);
