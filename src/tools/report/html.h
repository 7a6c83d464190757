/* HTML escaping. All text from users' files enters the page through these. */
#pragma once

#include "base/json.h"

/* Appends `text` between two pieces of markup. It is safe between tags and in a quoted attribute. */
void html_wrap(Buffer *page, const char *before, const char *text, const char *after);

/* A string as it stands, null as a dash, and anything else as JSON; shortened in the middle if it is very long. */
void html_value(Buffer *page, const Json *value);

/* Appends JSON that cannot end the script element that holds it. */
void html_data(Buffer *page, const Json *data);

/* A run's name, after a dot of the colour of its curves. */
void html_run_name(Buffer *page, int64_t index, const char *name);
