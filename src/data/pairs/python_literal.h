/* Lists and dicts that pandas and `datasets` wrote into a CSV cell. */
#pragma once

#include "base/json.h"

/* Reads a string that holds a list or dict, as JSON or as Python or NumPy prints it. Gives NULL for any other value. */
Json *python_literal(const Json *cell);
