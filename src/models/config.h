/* Reading a config's members, for any family. The first problem is kept and later calls do nothing, so the caller
 * checks once. */
#pragma once

#include "base/json.h"

typedef struct {
    const Json *config;
    Error *err;
    bool failed;
} ConfigReader;

int config_integer(ConfigReader *reader, const char *key, int least, int most);
double config_real(ConfigReader *reader, const char *key, double least, double most);
bool config_bool(ConfigReader *reader, const char *key);
/* The index of the member among `choices`, which end with NULL. */
int config_choice(ConfigReader *reader, const char *key, const char *const *choices);
/* One id below `vocabulary`, or a list of them. */
void config_ids(ConfigReader *reader, const char *key, int vocabulary, Ids *ids);

/* Adds the members of `defaults`, a JSON object, that `config` lacks or holds as null. */
void config_add_defaults(Json *config, const char *defaults);
