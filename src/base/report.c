#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>

static void deliver(Reporter *reporter, ReportLevel level, const char *format, va_list arguments)
{
    if (!reporter || !reporter->message)
        return;
    char text[4096];
    vsnprintf(text, sizeof text, format, arguments);
    reporter->message(reporter, level, text);
}

void report_note(Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    deliver(reporter, REPORT_NOTE, format, arguments);
    va_end(arguments);
}

void report_warning(Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    deliver(reporter, REPORT_WARNING, format, arguments);
    va_end(arguments);
}

void report_progress(Reporter *reporter, Progress progress)
{
    if (reporter && reporter->progress)
        reporter->progress(reporter, &progress);
}
