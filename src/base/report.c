#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>

static void deliver(Reporter *reporter, ReportLevel level, const Hint *hint, const char *format, va_list arguments)
{
    if (!reporter || !reporter->message)
        return;
    char text[4096];
    vsnprintf(text, sizeof text, format, arguments);
    if (hint && reporter->hint) {
        reporter->hint(reporter, level, text, hint);
        return;
    }
    AUTO_FREE char *description = hint ? hint_describe(hint) : NULL;
    AUTO_FREE char *message = string_format("%s%s", text, description ? description : "");
    reporter->message(reporter, level, message);
}

void report_note(Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    deliver(reporter, REPORT_NOTE, NULL, format, arguments);
    va_end(arguments);
}

void report_warning(Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    deliver(reporter, REPORT_WARNING, NULL, format, arguments);
    va_end(arguments);
}

void report_hint(Reporter *reporter, ReportLevel level, Hint hint, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    deliver(reporter, level, &hint, format, arguments);
    va_end(arguments);
}

void report_progress(Reporter *reporter, Progress progress)
{
    if (reporter && reporter->progress)
        reporter->progress(reporter, &progress);
}

bool report_goes_on(Reporter *reporter, Error *err)
{
    Interrupt *cancel = interrupt_or_cancel(NULL, reporter);
    return !cancel || !cancel->requested(cancel) || failure(err, "the call was cancelled");
}

Interrupt *interrupt_or_cancel(Interrupt *interrupt, const Reporter *reporter)
{
    return interrupt || !reporter ? interrupt : reporter->cancel;
}
