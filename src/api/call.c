#include "api/call.h"

#include <math.h>

#include "base/words.h"
#include "config/table.h"

_Static_assert(PAWL_FAILURE == (int)ERROR_FAILURE && PAWL_BAD_INPUT == (int)ERROR_INPUT, "a code is a kind");

struct pawl_error {
    Error error;
};

pawl_error *call_result(bool succeeded, const Error *err)
{
    if (succeeded)
        return NULL;
    pawl_error *error = NEW(pawl_error);
    error->error = *err;
    return error;
}

int pawl_error_code(const pawl_error *error)
{
    return error ? (int)error->error.kind : 0;
}

const char *pawl_error_message(const pawl_error *error)
{
    return error ? error->error.message : "";
}

void pawl_error_free(pawl_error *error)
{
    free(error);
}

void pawl_free(void *memory)
{
    free(memory);
}

bool call_require(const char *function, const char *names, const void *const *arguments, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = strcspn(names, ",");
        if (!arguments[i])
            return refuse(err, "%s(): %.*s is NULL", function, (int)length, names);
        names += length + strspn(names + length, ", ");
    }
    return true;
}

static void tell(Audience *audience, pawl_event event)
{
    locale_t ours = uselocale(LC_GLOBAL_LOCALE);
    if (audience->listener && audience->listener(audience->context, &event) != 0)
        audience->stop = true;
    uselocale(ours);
}

static void tell_message(Reporter *self, ReportLevel level, const char *text)
{
    tell((Audience *)self, (pawl_event){level == REPORT_NOTE ? PAWL_NOTE : PAWL_WARNING, text, .loss = NAN});
}

static void tell_progress(Reporter *self, const Progress *progress)
{
    AUTO_FREE char *text = string_format("%s%s%s", progress->label, progress->detail ? ": " : "",
                                         progress->detail ? progress->detail : "");
    tell((Audience *)self, (pawl_event){PAWL_PROGRESS, text, progress->done, progress->total, NAN});
}

static void tell_record(const TrainHooks *hooks, const Json *record)
{
    Audience *audience = (Audience *)hooks->reporter;
    AUTO_FREE char *line = json_line(record);
    int kind = equal(json_as_string(json_get(record, "split"), ""), "train") ? PAWL_STEP : PAWL_EVALUATION;
    int64_t total = json_has(record, "step") ? audience->settings->optim.total_steps : 0;
    tell(audience, (pawl_event){kind, line, json_as_integer(json_get(record, "step"), 0), total,
                                json_as_real(json_get(record, "loss"), NAN)});
}

void audience_begin(Audience *audience, pawl_listener *listener, void *context)
{
    *audience = (Audience){{.message = tell_message, .progress = tell_progress},
                           {.reporter = &audience->reporter, .signal = &audience->stop, .record = tell_record},
                           listener,
                           .context = context};
}

Settings *call_settings(Command command, const char *const *words, Reporter *reporter, Error *err)
{
    int count = 0;
    while (words && words[count])
        count++;
    return settings_parse(command, words, count, reporter, err);
}

static bool is_taken(const char *key, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (starts_with(key, *prefixes + (**prefixes == '-')))
            return **prefixes != '-';
    return false;
}

bool call_check_keys(const char *function, const Settings *settings, const char *const *prefixes, Error *err)
{
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        if (settings_given(settings, setting->key) && !is_taken(setting->key, prefixes))
            return refuse(err, "%s has no effect on %s()", setting->key, function);
    return true;
}
