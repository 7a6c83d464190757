/* What a settings file means to Hydra and OmegaConf: its defaults list, and ${...}. */
#pragma once

#include "base/json.h"

/* Merges `file`, which was read from `path`, with the files that its defaults list names. `words` are the command
 * line's; those that choose among a config group's files (task=ft, +group=option, ~group) are removed. */
Json *hydra_compose(const Json *file, const char *path, Strings *words, Error *err);

/* OmegaConf.merge(): puts `value` at the dotted `key` of `tree`. Mappings merge, and any other value replaces. */
void hydra_merge(Json *tree, const char *key, const Json *value);

typedef struct {
    Json *values;                        /* the composed file, with the command line merged in */
    Json *referenced;                    /* a set of the keys that an interpolation has read */
    bool (*is_literal)(const char *key); /* whether a key's text is left alone */
    int64_t work;                        /* bounded, since references can multiply */
} Scope;

/* A copy of `value`, which is at `key`, with every ${...} resolved. */
bool interpolate(Scope *scope, const char *key, const Json *value, Json **out, Error *err);

/* The opposite: a copy that interpolate() turns into `value`. */
Json *interpolation_escaped(const Json *value);
