/* Standard error: messages, and on a terminal one line of progress that they never tear. */
#pragma once

#include "base/report.h"

Reporter *terminal_reporter(void);

/* Wipes the progress line, before anything else is printed. */
void terminal_clear(void);
