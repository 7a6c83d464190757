#include "models/config.h"

#include <math.h>

#include "base/words.h"

static void reject(ConfigReader *reader, const char *key, const char *expected)
{
    AUTO_FREE char *found = json_line(json_get(reader->config, key));
    if (!reader->failed)
        refuse(reader->err, "%s must be %s, not %.100s", key, expected, found);
    reader->failed = true;
}

int config_integer(ConfigReader *reader, const char *key, int least, int most)
{
    int64_t value = json_as_integer(json_get(reader->config, key), INT64_MIN);
    if (value >= least && value <= most)
        return (int)value;
    AUTO_FREE char *expected = string_format("a whole number from %d to %d", least, most);
    reject(reader, key, expected);
    return least;
}

double config_real(ConfigReader *reader, const char *key, double least, double most)
{
    double value = json_as_real(json_get(reader->config, key), NAN);
    if (value >= least && value <= most)
        return value;
    AUTO_FREE char *expected = string_format("a number from %g to %g", least, most);
    reject(reader, key, expected);
    return least;
}

bool config_bool(ConfigReader *reader, const char *key)
{
    if (json_kind(json_get(reader->config, key)) != JSON_BOOL)
        reject(reader, key, "true or false");
    return json_as_bool(json_get(reader->config, key), false);
}

int config_choice(ConfigReader *reader, const char *key, const char *const *choices)
{
    AUTO_FREE Buffer expected = {0};
    for (int i = 0; choices[i]; i++) {
        if (equal(choices[i], json_as_string(json_get(reader->config, key), "")))
            return i;
        buffer_printf(&expected, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
    reject(reader, key, expected.items);
    return 0;
}

Activation config_activation(ConfigReader *reader, const char *key)
{
    static const char *const names[] = {"relu", "gelu_new", "gelu_pytorch_tanh", "gelu", "silu", "swish", NULL};
    static const Activation functions[] = {ACTIVATION_RELU,     ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH,
                                           ACTIVATION_GELU_ERF, ACTIVATION_SILU,      ACTIVATION_SILU};
    return functions[config_choice(reader, key, names)];
}

void config_require(ConfigReader *reader, const char *key, bool holds, const char *expected)
{
    if (!holds)
        reject(reader, key, expected);
}

void config_ids(ConfigReader *reader, const char *key, int vocabulary, Ids *ids)
{
    const Json *list = json_get(reader->config, key);
    if (json_kind(list) != JSON_ARRAY || json_length(list) == 0) {
        ARRAY_PUSH(ids, config_integer(reader, key, 0, vocabulary - 1));
        return;
    }
    for (int64_t i = 0; i < json_length(list); i++) {
        int64_t id = json_as_integer(json_at(list, i), -1);
        if (id < 0 || id >= vocabulary)
            reject(reader, key, "a list of ids below vocab_size");
        ARRAY_PUSH(ids, (int32_t)id);
    }
}

void config_add_defaults(Json *config, const char *defaults)
{
    AUTO(Json) *parsed = json_literal(defaults);
    for (JsonMember member = json_first(parsed); member.key; member = json_next(member))
        if (!json_get(config, member.key))
            json_set(config, member.key, json_clone(member.value));
}
