#include "tools/report/step_line.h"

#include <math.h>

#include "base/words.h"

/* Moves past white space, and then past `expected` if that follows. */
static inline bool take(char **at, const char *expected)
{
    while (**at == ' ')
        ++*at;
    bool found = starts_with(*at, expected);
    *at += found ? strlen(expected) : 0;
    return found;
}

static bool take_value(char **at, double *value)
{
    const char *start = *at;
    *value = take(at, "null") ? NAN : take(at, "true") ? 1 : strtod(start, at);
    return *at > start;
}

static bool take_field(char **at, StepField *field, char **end_of_name)
{
    if (!take(at, "\""))
        return false;
    field->name = *at;
    *end_of_name = *at += strcspn(*at, "\"\\");
    return take(at, "\"") && take(at, ":") && take_value(at, &field->value);
}

bool step_line_read(char *text, StepLine *line)
{
    char *ends_of_names[MOST_STEP_FIELDS];
    bool is_training = false;
    line->step = line->count = 0;
    for (bool more = take(&text, "{"); more; more = take(&text, ",")) {
        if (take(&text, "\"split\""))
            is_training = take(&text, ":") && take(&text, "\"train\"");
        else if (take(&text, "\"step\""))
            line->step = take(&text, ":") ? strtoll(text, &text, 10) : 0;
        else if (line->count < MOST_STEP_FIELDS &&
                 take_field(&text, &line->fields[line->count], &ends_of_names[line->count]))
            line->count++;
        else
            return false;
    }
    if (!is_training || !take(&text, "}"))
        return false;
    for (int i = 0; i < line->count; i++)
        *ends_of_names[i] = '\0';
    return true;
}

double step_line_value(const StepLine *line, const char *name, double otherwise)
{
    for (int i = 0; i < line->count; i++)
        if (equal(line->fields[i].name, name))
            return line->fields[i].value;
    return otherwise;
}
