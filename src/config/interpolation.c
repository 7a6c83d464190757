/* OmegaConf's interpolations: ${optim.base_lr}, ${.sibling}, ${oc.env:NAME,default} and the escape \${. A value that is
 * one interpolation keeps its type, and any other is text. Other resolvers are Python functions, and are refused. */
#include "base/words.h"
#include "base/yaml.h"
#include "config/hydra.h"
#include "config/table.h"

enum { MOST_DEPTH = 48, MOST_WORK = 64 * MIB, NODE_WORK = 32 };

static bool resolve(Scope *scope, const char *key, const Json *value, int depth, Json **out, Error *err);

static bool find(const Json *tree, const char *key, const Json **found)
{
    AUTO_FREE char *parts = string_copy(key);
    for (char *rest = parts, *name; (name = strtok_r(rest, ".[]", &rest));) {
        char *end;
        int64_t index = strtoll(name, &end, 10);
        bool is_item = json_kind(tree) == JSON_ARRAY && !*end && index >= 0 && index < json_length(tree);
        if (!is_item && !json_has(tree, name))
            return false;
        tree = is_item ? json_at(tree, index) : json_get(tree, name);
    }
    *found = tree;
    return true;
}

static bool read_variable(const char *key, const char *arguments, Json **out, Error *err)
{
    arguments += strspn(arguments, " ");
    AUTO_FREE char *name = string_format("%.*s", (int)strcspn(arguments, ", "), arguments);
    const char *value = getenv(name), *comma = strchr(arguments, ',');
    if (!value && !comma)
        return refuse(err, "%s needs the environment variable %s", key, name);
    AUTO(Json) *fallback = NULL;
    if (!value && !yaml_read_text(comma + 1, &fallback, err))
        return error_in(err, "%s", key);
    AUTO_FREE char *text = value ? string_copy(value) : fallback ? setting_spell(fallback) : NULL;
    *out = text ? json_new_string(text) : NULL;
    return true;
}

/* `inside` is what stands between the braces. */
static bool evaluate(Scope *scope, const char *key, const char *inside, int depth, Json **out, Error *err)
{
    if (starts_with(inside, "oc.env:") && !strchr(inside, '{'))
        return read_variable(key, inside + strlen("oc.env:"), out, err);
    if (!*inside || strpbrk(inside, ":{"))
        return refuse(err,
                      "%s holds an interpolation that pawl does not read; only ${KEY} and ${oc.env:NAME} are, and "
                      "\\${ is plain text",
                      key);
    size_t dots = strspn(inside, ".");
    int parent = dots > 0 ? (int)strlen(key) : 0;
    for (size_t i = 0; i < dots; i++)
        while (parent > 0 && key[--parent] != '.')
            continue;
    AUTO_FREE char *target = string_format("%.*s%s%s", parent, key, parent > 0 ? "." : "", inside + dots);
    const Json *value;
    if (!find(scope->values, target, &value))
        return refuse(err, "%s refers to ${%s}, which neither the file nor the command line sets; \\${ is plain text",
                      key, inside);
    json_set(scope->referenced, target, NULL);
    return resolve(scope, target, value, depth + 1, out, err);
}

/* As Python's str(). */
static void append_value(Buffer *text, const Json *value)
{
    AUTO_FREE char *spelt = setting_spell(value);
    if (json_kind(value) == JSON_NULL || json_kind(value) == JSON_BOOL)
        buffer_printf(text, "%s", !value ? "None" : json_as_bool(value, false) ? "True" : "False");
    else
        buffer_printf(text, "%s%s", spelt, json_kind(value) == JSON_REAL && !strpbrk(spelt, ".e") ? ".0" : "");
}

/* How many backslashes stand just before `mark`. */
static int64_t backslashes_before(const char *mark, const char *start)
{
    int64_t count = 0;
    while (mark - count > start && mark[-count - 1] == '\\')
        count++;
    return count;
}

static bool resolve_text(Scope *scope, const char *key, const char *whole, int depth, Json **out, Error *err)
{
    AUTO_FREE Buffer text = {0};
    const char *at = whole;
    for (const char *mark; (mark = strstr(at, "${"));) {
        int64_t backslashes = backslashes_before(mark, at);
        buffer_append(&text, at, mark - at - (backslashes + 1) / 2);
        if (backslashes % 2) {
            buffer_append(&text, "${", 2);
            at = mark + 2;
            continue;
        }
        const char *end = strchr(mark, '}');
        if (!end)
            return refuse(err, "%s has a ${ that is never closed; \\${ is plain text", key);
        AUTO_FREE char *inside = string_format("%.*s", (int)(end - mark - 2), mark + 2);
        AUTO(Json) *value = NULL;
        if (!evaluate(scope, key, inside, depth, &value, err))
            return false;
        at = end + 1;
        if (mark == whole && !*at) {
            *out = TAKE(value);
            return true;
        }
        append_value(&text, value);
    }
    buffer_printf(&text, "%s", at);
    *out = json_new_string(text.items);
    return true;
}

static bool resolve(Scope *scope, const char *key, const Json *value, int depth, Json **out, Error *err)
{
    scope->work += NODE_WORK + json_length(value);
    if (depth > MOST_DEPTH || scope->work > MOST_WORK)
        return refuse(err, "%s refers to itself, or expands too far", key);
    const char *text = json_as_string(value, "");
    if (scope->is_literal(key) || (json_kind(value) < JSON_ARRAY && !strstr(text, "${") && !equal(text, "???"))) {
        *out = json_clone(value);
        return true;
    }
    if (equal(text, "???"))
        return refuse(err, "%s is ???, so it must be given on the command line", key);
    if (json_kind(value) == JSON_STRING)
        return resolve_text(scope, key, text, depth, out, err);

    AUTO(Json) *copy = json_kind(value) == JSON_ARRAY ? json_new_array() : json_new_object();
    JsonMember member = json_first(value);
    for (int64_t i = 0; i < json_length(value); i++, member = json_next(member)) {
        AUTO_FREE char *inner = member.key ? string_format("%s%s%s", key, *key ? "." : "", member.key)
                                           : string_format("%s.%" PRId64, key, i);
        Json *item = NULL;
        if (!resolve(scope, inner, member.key ? member.value : json_at(value, i), depth + 1, &item, err))
            return false;
        member.key ? json_set(copy, member.key, item) : json_push(copy, item);
    }
    *out = TAKE(copy);
    return true;
}

bool interpolate(Scope *scope, const char *key, const Json *value, Json **out, Error *err)
{
    return resolve(scope, key, value, 0, out, err);
}

Json *interpolation_escaped(const Json *value)
{
    if (json_kind(value) == JSON_STRING) {
        AUTO_FREE Buffer text = {0};
        const char *at = json_as_string(value, "");
        for (const char *mark; (mark = strstr(at, "${")); at = mark + 2) {
            int backslashes = (int)backslashes_before(mark, at);
            buffer_printf(&text, "%.*s%.*s\\${", (int)(mark - at), at, backslashes, mark - backslashes);
        }
        buffer_printf(&text, "%s", at);
        return json_new_string(text.items);
    }
    Json *copy = json_kind(value) == JSON_ARRAY ? json_new_array() : json_clone(value);
    for (int64_t i = 0; json_kind(value) == JSON_ARRAY && i < json_length(value); i++)
        json_push(copy, interpolation_escaped(json_at(value, i)));
    for (JsonMember member = json_first(value); member.key; member = json_next(member))
        json_set(copy, member.key, interpolation_escaped(member.value));
    return copy;
}
