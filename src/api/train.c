/* A whole run. */
#include "api/call.h"
#include "tools/tools.h"

pawl_error *pawl_train(const char *const *settings, pawl_listener *listener, void *context, int *complete)
{
    BEGIN_CALL;
    Audience audience;
    audience_begin(&audience, listener, context);
    AUTO(Settings) *parsed = call_settings(COMMAND_TRAIN, settings, &audience.reporter, &err);
    audience.settings = parsed;
    TrainOutcome outcome = {.complete = true};
    bool ran = parsed && (parsed->eval_only || parsed->predict_only ? evaluate_instead(parsed, &audience.hooks, &err)
                                                                    : train(parsed, &audience.hooks, &outcome, &err));
    if (complete)
        *complete = ran && outcome.complete;
    return call_result(ran, &err);
}
