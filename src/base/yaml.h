/* YAML, read into and written from the same trees as JSON. */
#pragma once

#include "base/json.h"

/* One document. Plain scalars become null, true, false or numbers as in YAML 1.2, so `no` is text. Aliases and merge
 * keys are expanded. */
bool yaml_read_text(const char *text, Json **out, Error *err);

/* A file that holds one mapping, or nothing. Messages name the file and line. */
Json *yaml_read_mapping(const char *path, Error *err);

char *yaml_format(const Json *json);
