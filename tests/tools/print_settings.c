/* Reads lines of JSON, each a list of `pawl train`'s words, and answers each with the settings that they give, as
 * {"optim.name": ...}, or with the refusal. */
#include <stdio.h>

#include "config/table.h"

static Json *answer(const Json *list)
{
    AUTO_FREE const char **words = NEW_ARRAY(const char *, json_length(list));
    for (int64_t i = 0; i < json_length(list); i++)
        words[i] = json_as_string(json_at(list, i), "");
    Error err;
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, words, (int)json_length(list), NULL, &err);
    if (!settings)
        return json_new_string(err.message);
    Json *given = json_new_object();
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        if (settings_given(settings, setting->key))
            json_set(given, setting->key, json_clone(setting_slot(settings, setting)->value));
    return given;
}

int main(void)
{
    AUTO_JSON_LINES lines = json_lines_open("/dev/stdin");
    while (json_lines_next(&lines)) {
        AUTO(Json) *settings = answer(json_lines_parse(&lines));
        AUTO_FREE char *line = json_line(settings);
        puts(line);
    }
    return 0;
}
