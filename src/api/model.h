/* A model that was opened by itself, or a trainer's. */
#pragma once

#include "api/call.h"
#include "train/step_api/step_api.h"

struct pawl_model {
    Audience audience;
    Settings *settings;
    LoadedModel *loaded;
    StepApi *step_api; /* or NULL. If there is one, `loaded` is a part of it */
    char *name, *config;
};

/* With no weights yet. */
pawl_model *model_handle_new(pawl_listener *listener, void *context);
/* Once it has them. */
void model_handle_name(pawl_model *model, const char *name);
void model_handle_free(pawl_model *model);
DEFINE_AUTO(pawl_model, model_handle_free)
