/* How the library speaks. It never prints: it hands messages and progress to the caller's Reporter, on the thread that
 * called it. A NULL Reporter, or a NULL callback, discards them. */
#pragma once

#include "base/error.h"

typedef enum { REPORT_NOTE, REPORT_WARNING } ReportLevel;

typedef struct {
    const char *label;
    int64_t done, total; /* total is 0 when unknown; done == total ends the bar */
    const char *detail;  /* "12.3k tokens/s, 4 min left", or NULL */
} Progress;

/* Long work asks this often, and gives up once it says yes. */
typedef struct Interrupt Interrupt;
struct Interrupt {
    bool (*requested)(Interrupt *self);
};

typedef struct Reporter Reporter;
struct Reporter {
    void (*message)(Reporter *self, ReportLevel level, const char *text);
    void (*progress)(Reporter *self, const Progress *progress);
    /* A message that ends with a hint. If this is NULL, `message` gets the text and the hint's description. */
    void (*hint)(Reporter *self, ReportLevel level, const char *text, const Hint *hint);
    Interrupt *cancel; /* or NULL. It is for work that has nothing to save, which then fails */
};

PRINTF_LIKE(2) void report_note(Reporter *reporter, const char *format, ...);
PRINTF_LIKE(2) void report_warning(Reporter *reporter, const char *format, ...);
/* The formatted text, followed by the hint. */
PRINTF_LIKE(4) void report_hint(Reporter *reporter, ReportLevel level, Hint hint, const char *format, ...);
void report_progress(Reporter *reporter, Progress progress);

/* Fails once the caller has cancelled. */
bool report_goes_on(Reporter *reporter, Error *err);
/* `interrupt`, or if that is NULL the reporter's, if it has one. */
Interrupt *interrupt_or_cancel(Interrupt *interrupt, const Reporter *reporter);
