/* Reading a config's members, for any family. The first problem is kept and later calls do nothing, so the caller
 * checks once. */
#pragma once

#include "backend/backend.h"
#include "base/json.h"

enum { MOST_WIDTH = 1 << 20, MOST_HEADS = 1 << 10, MOST_LAYERS = 512, MOST_ROWS = 1 << 24, MOST_DISTANCE = 1 << 20 };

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
/* By transformers' name for it. */
Activation config_activation(ConfigReader *reader, const char *key);
/* Unless `holds`, refuses the member as not what is `expected`. */
void config_require(ConfigReader *reader, const char *key, bool holds, const char *expected);
/* One id below `vocabulary`, or a list of them. */
void config_ids(ConfigReader *reader, const char *key, int vocabulary, Ids *ids);

/* Adds the members of `defaults`, a JSON object, that `config` lacks or holds as null. */
void config_add_defaults(Json *config, const char *defaults);
