#include "formats/records/columns.h"

#include "base/words.h"
#include "formats/records/characters.h"

bool is_column(const char *name, const char *wanted)
{
    name += leading_space(name, strlen(name));
    size_t length = strlen(wanted);
    return strncasecmp(name, wanted, length) == 0 && is_blank(name + length, strlen(name + length));
}

/* Names come from the file, so only the printable start of each is shown. */
void error_append_columns(Error *err, const Strings *names)
{
    enum { MOST_NAMES = 24, LONGEST_NAME = 60 };
    for (int64_t i = 0; i < min64(names->count, MOST_NAMES); i++) {
        const char *name = names->items[i];
        int length = 0;
        while (length < LONGEST_NAME && (uint8_t)name[length] >= ' ')
            length++;
        length = leading_utf8(name, length);
        error_append(err, "%s\"%.*s%s\"", i ? ", " : "", length, name, name[length] ? "..." : "");
    }
    if (names->count > MOST_NAMES)
        error_append(err, " and %" PRId64 " more", names->count - MOST_NAMES);
}

int64_t find_column(const Strings *names, const char *wanted, Error *err)
{
    int64_t matches = 0, found = -1;
    for (int exact = 1; exact >= 0 && matches == 0; exact--) {
        for (int64_t i = 0; i < names->count; i++) {
            if (exact ? equal(names->items[i], wanted) : is_column(names->items[i], wanted)) {
                found = i;
                matches++;
            }
        }
    }
    if (matches == 1)
        return found;
    refuse(err, "there is %s column \"%s\" among ", matches ? "more than one" : "no", wanted);
    error_append_columns(err, names);
    return -1;
}

Strings distinct_names(const Strings *names, int64_t count)
{
    AUTO(Json) *shared = json_new_object();
    for (int64_t i = 0; i < count; i++)
        json_set(shared, names->items[i], json_new_bool(json_has(shared, names->items[i])));
    Strings keys = {0};
    for (int64_t i = 0; i < count; i++)
        ARRAY_PUSH(&keys, json_as_bool(json_get(shared, names->items[i]), false)
                              ? string_format("%s (column %" PRId64 ")", names->items[i], i + 1)
                              : string_copy(names->items[i]));
    return keys;
}

Strings member_names(const Json *row)
{
    Strings names = {0};
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        ARRAY_PUSH(&names, string_copy(m.key));
    return names;
}

bool find_member(const Json *row, const char *wanted, const Json **value, Error *err)
{
    *value = json_get(row, wanted);
    if (json_has(row, wanted))
        return true;
    AUTO_STRINGS names = member_names(row);
    int64_t found = find_column(&names, wanted, err);
    *value = found >= 0 ? json_get(row, names.items[found]) : NULL;
    return found >= 0;
}

const char *kind_name(const Json *value)
{
    static const char *const names[] = {
        [JSON_NULL] = "null",     [JSON_STRING] = "text",  [JSON_BOOL] = "true or false", [JSON_INTEGER] = "a number",
        [JSON_REAL] = "a number", [JSON_ARRAY] = "a list", [JSON_OBJECT] = "an object"};
    return names[json_kind(value)];
}
