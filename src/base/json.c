/* The only file that includes json-c. Version 0.16 cuts an object's key at a NUL, and saturates integers beyond 64
 * bits. */
#include "base/json.h"

#include <assert.h>
#include <errno.h>
#include <json-c/json.h>
#include <math.h>

#include "base/files.h"
#include "base/shortage.h"
#include "base/utf8.h"
#include "base/words.h"

void json_free(Json *json)
{
    json_object_put(json);
}

#ifdef PAWL_WRAPS_JSON_C
/* Where json-c cannot allocate, it cuts a string short, drops a member or crashes. cmake/json.cmake makes it call
 * these, which never return a failure. */
void *json_c_malloc(size_t size), *json_c_calloc(size_t count, size_t size), *json_c_realloc(void *memory, size_t size);
char *json_c_strdup(const char *text);

void *json_c_malloc(size_t size)
{
    return reallocate(NULL, size, 1);
}

void *json_c_calloc(size_t count, size_t size)
{
    return allocate(count, size);
}

void *json_c_realloc(void *memory, size_t size)
{
    return reallocate(memory, size, 1);
}

char *json_c_strdup(const char *text)
{
    return string_copy(text);
}
#endif

static enum json_tokener_error tokenise(const char *text, int64_t length, int flags, Json **out, int64_t *end)
{
    json_tokener *tokener = required(json_tokener_new_ex(JSON_MAX_DEPTH));
    errno = 0;
    json_tokener_set_flags(tokener, flags);
    *out = json_tokener_parse_ex(tokener, text, (int)length);
    *end = (int64_t)json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue) /* a NUL tells it that no more digits follow */
        *out = json_tokener_parse_ex(tokener, "", 1);
    enum json_tokener_error problem = json_tokener_get_error(tokener);
#ifndef PAWL_WRAPS_JSON_C
    if (errno == ENOMEM)
        out_of_memory();
#endif
    json_tokener_free(tokener);
    return problem;
}

/* A copy that is valid JSON if and only if `text` is, with no byte beyond ASCII and no integer beyond 64 bits. */
static char *sanitized(const char *text, int64_t length)
{
    enum { SAFE_DIGITS = 18 };
    char *plain = NEW_ARRAY(char, length + 1);
    for (int64_t i = 0; i < length; i++)
        plain[i] = (unsigned char)text[i] > 0x7f ? '_' : text[i];
    for (int64_t i = 0, digits; i < length; i += max64(digits, 1)) {
        digits = (int64_t)strspn(plain + i, "0123456789");
        if (digits > SAFE_DIGITS && strspn(plain + i + digits, ".eE") == 0)
            memset(plain + i + SAFE_DIGITS, ' ', digits - SAFE_DIGITS);
    }
    return plain;
}

/* The strict mode of version 0.18 refuses both of those, and the hub's tokenizers have both. So it validates the copy,
 * and the text itself is then read leniently. */
static enum json_tokener_error tokenise_twice(const char *text, int64_t length, Json **out, int64_t *end)
{
    AUTO_FREE char *plain = sanitized(text, length);
    enum json_tokener_error problem = tokenise(plain, length, JSON_TOKENER_STRICT, out, end);
    json_free(TAKE(*out));
    return problem == json_tokener_success && *end == length ? tokenise(text, length, 0, out, end) : problem;
}

/* The UTF-16 unit of the \u escape at `at` in valid JSON, or 0 if there is none. */
static long escaped_unit(const char *at)
{
    return at[0] == '\\' && at[1] == 'u' ? strtol((char[]){at[2], at[3], at[4], at[5], '\0'}, NULL, 16) : 0;
}

/* Version 0.16 takes U+1D800-1DFFF, and that range in higher planes, for surrogates if they are escaped. This gives a
 * copy of valid JSON that has them in UTF-8, or nothing if it has none. */
static Buffer with_false_surrogates_decoded(const char *text, int64_t length)
{
    Buffer copy = {0};
    const char *copied = text, *end = text + length;
    for (const char *at = text; at < end && (at = memchr(at, '\\', end - at)); at += 2) {
        long high = (at[1] == 'u' && (at[2] | 0x20) == 'd') ? escaped_unit(at) : 0;
        if ((high & 0xfc3e) != 0xd836 || (escaped_unit(at + 6) & 0xfc00) != 0xdc00)
            continue;
        long code = 0x10000 + ((high & 0x3ff) << 10) + (escaped_unit(at + 6) & 0x3ff);
        buffer_append(&copy, copied, at - copied);
        buffer_append(
            &copy,
            (uint8_t[]){0xf0 | code >> 18, 0x80 | (code >> 12 & 63), 0x80 | (code >> 6 & 63), 0x80 | (code & 63)}, 4);
        copied = at + 12;
    }
    if (copied > text)
        buffer_append(&copy, copied, end - copied);
    return copy;
}

bool json_parse(const char *text, int64_t length, Json **out, int64_t *error_offset, Error *err)
{
    *out = NULL;
    if (error_offset)
        *error_offset = 0;
    if (length >= INT32_MAX)
        return refuse(err, "one JSON value may not be larger than 2 GiB");
    int64_t end;
    enum json_tokener_error problem = tokenise(text, length, JSON_TOKENER_STRICT, out, &end);
    if (problem == json_tokener_error_parse_string || problem == json_tokener_error_parse_number)
        problem = tokenise_twice(text, length, out, &end);
    bool is_valid = problem == json_tokener_success && end == length;
    AUTO_FREE Buffer decoded = is_valid ? with_false_surrogates_decoded(text, length) : (Buffer){0};
    if (is_valid && decoded.count == 0)
        return true;
    json_free(TAKE(*out));
    if (is_valid)
        return json_parse(decoded.items, decoded.count, out, NULL, err);
    if (error_offset)
        *error_offset = min64(end, length);
    if (problem == json_tokener_error_depth)
        return refuse(err, "JSON nested more than %d levels deep", JSON_MAX_DEPTH);
    return refuse(err, "broken JSON (%s)",
                  problem == json_tokener_success ? "unexpected character" : json_tokener_error_desc(problem));
}

/* A copy of valid JSON in which the integers that json-c cannot give back are strings, or nothing if there is none. */
static Buffer with_odd_integers_quoted(const char *text, int64_t length)
{
    enum { SAFE_LENGTH = 18 };
    Buffer copy = {0};
    int64_t copied = 0;
    for (int64_t at = 0, end; at < length; at = max64(end, at + 1)) {
        end = at;
        if (text[at] == '"') {
            for (end++; end < length && text[end] != '"'; end++)
                end += text[end] == '\\';
            end++;
            continue;
        }
        while (end < length && text[end] && strchr("0123456789+-.eE", text[end]))
            end++;
        if (end - at > SAFE_LENGTH || (end - at == 2 && memcmp(text + at, "-0", 2) == 0)) {
            buffer_append(&copy, text + copied, at - copied);
            buffer_printf(&copy, "\"%.*s\"", (int)(end - at), text + at);
            copied = end;
        }
    }
    if (copied > 0)
        buffer_append(&copy, text + copied, length - copied);
    return copy;
}

static bool may_have_odd_integer(const Json *json)
{
    int64_t value = json_as_integer(json, 1);
    bool found = value == 0 || value == INT64_MAX || value == INT64_MIN;
    for (int64_t i = 0; !found && json_kind(json) == JSON_ARRAY && i < json_length(json); i++)
        found = may_have_odd_integer(json_at(json, i));
    for (JsonMember m = json_first(json); !found && m.key; m = json_next(m))
        found = may_have_odd_integer(m.value);
    return found;
}

static void copy_spellings(Json *json, const Json *quoted)
{
    if (json_kind(json) == JSON_INTEGER && json_kind(quoted) == JSON_STRING)
        json_object_set_serializer(json, json_object_userdata_to_json_string, string_copy(json_as_string(quoted, "")),
                                   json_object_free_userdata);
    for (int64_t i = 0; json_kind(json) == JSON_ARRAY && i < json_length(json); i++)
        copy_spellings(json_at(json, i), json_at(quoted, i));
    for (JsonMember m = json_first(json); m.key; m = json_next(m))
        copy_spellings(m.value, json_get(quoted, m.key));
}

void json_keep_spelling(Json *json, const char *text, int64_t length)
{
    if (!may_have_odd_integer(json))
        return;
    AUTO_FREE Buffer copy = with_odd_integers_quoted(text, length);
    AUTO(Json) *quoted = NULL;
    if (copy.count > 0 && json_parse(copy.items, copy.count, &quoted, NULL, &(Error){0}))
        copy_spellings(json, quoted);
}

Json *json_literal(const char *text)
{
    Json *json;
    bool is_valid = json_parse(text, (int64_t)strlen(text), &json, NULL, &(Error){0});
    assert(is_valid);
    return json;
}

Json *json_read_object(const char *path, int64_t limit, Error *err)
{
    AUTO_FREE Buffer file = {0};
    if (!read_file(path, limit, &file, err))
        return NULL;
    const char *text = file.items + byte_order_mark_length(file.items, file.count);
    AUTO(Json) *json = NULL;
    int64_t offset;
    if (!json_parse(text, file.items + file.count - text, &json, &offset, err)) {
        int64_t line = 1;
        for (int64_t i = 0; i < offset; i++)
            line += text[i] == '\n';
        error_prepend(err, "%s, line %" PRId64, path, line);
        return NULL;
    }
    if (json_kind(json) != JSON_OBJECT) {
        refuse(err, "%s should hold a JSON object, {...}", path);
        return NULL;
    }
    return TAKE(json);
}

static char *formatted(const Json *json, int flags)
{
    /* json-c keeps the text inside the value, so a copy is what makes this safe for concurrent readers. */
    AUTO(Json) *copy = json_clone(json);
    return string_copy(required((char *)json_object_to_json_string_ext(copy, flags | JSON_C_TO_STRING_NOSLASHESCAPE)));
}

char *json_line(const Json *json)
{
    JsonType kind = json_kind(json);
    if (kind != JSON_ARRAY && kind != JSON_OBJECT)
        return formatted(json, JSON_C_TO_STRING_PLAIN);
    /* Python's spacing, which json-c does not offer. */
    Buffer line = {0};
    buffer_printf(&line, kind == JSON_ARRAY ? "[" : "{");
    JsonMember member = json_first(json);
    AUTO_FREE char *value = NULL;
    for (int64_t i = 0; i < json_length(json); i++, member = json_next(member)) {
        buffer_append(&line, ", ", i ? 2 : 0);
        if (member.key) {
            AUTO(Json) *key = json_new_string(member.key);
            AUTO_FREE char *quoted = json_line(key);
            buffer_printf(&line, "%s: ", quoted);
        }
        if (i == 0 || member.key || json_at(json, i) != json_at(json, i - 1)) { /* a shared item is written once */
            free(value);
            value = json_line(member.key ? member.value : json_at(json, i));
        }
        buffer_append(&line, value, (int64_t)strlen(value));
    }
    buffer_printf(&line, kind == JSON_ARRAY ? "]" : "}");
    return line.items;
}

char *json_indented(const Json *json)
{
    return formatted(json, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED);
}

char *json_text(const Json *json)
{
    return json_kind(json) == JSON_STRING ? string_copy(json_as_string(json, "")) : json_line(json);
}

JsonType json_kind(const Json *json)
{
    static const JsonType kinds[] = {
        [json_type_null] = JSON_NULL,     [json_type_boolean] = JSON_BOOL,  [json_type_int] = JSON_INTEGER,
        [json_type_double] = JSON_REAL,   [json_type_string] = JSON_STRING, [json_type_array] = JSON_ARRAY,
        [json_type_object] = JSON_OBJECT,
    };
    return kinds[json_object_get_type(json)];
}

bool json_is_number(const Json *json)
{
    return json_kind(json) == JSON_INTEGER || json_kind(json) == JSON_REAL;
}

bool json_same(const Json *a, const Json *b)
{
    if (json_is_number(a) && json_is_number(b) && json_kind(a) != json_kind(b))
        return json_as_real(a, 0) == json_as_real(b, 0);
    return json_object_equal((Json *)a, (Json *)b);
}

Json *json_clone(const Json *json)
{
    Json *copy = NULL;
    if (json && json_object_deep_copy((Json *)json, &copy, NULL) != 0)
        out_of_memory();
    return copy;
}

Json *json_share(const Json *json)
{
    return json_object_get((Json *)json);
}

bool json_as_bool(const Json *json, bool otherwise)
{
    return json_kind(json) == JSON_BOOL ? json_object_get_boolean(json) : otherwise;
}

int64_t json_as_integer(const Json *json, int64_t otherwise)
{
    return json_kind(json) == JSON_INTEGER ? json_object_get_int64(json) : otherwise;
}

double json_as_real(const Json *json, double otherwise)
{
    return json_is_number(json) ? json_object_get_double(json) : otherwise;
}

const char *json_as_string(const Json *json, const char *otherwise)
{
    return json_kind(json) == JSON_STRING ? json_object_get_string((Json *)json) : otherwise;
}

int64_t json_length(const Json *json)
{
    switch (json_kind(json)) {
    case JSON_STRING:
        return json_object_get_string_len(json);
    case JSON_ARRAY:
        return (int64_t)json_object_array_length(json);
    case JSON_OBJECT:
        return json_object_object_length(json);
    default:
        return 0;
    }
}

Json *json_at(const Json *array, int64_t index)
{
    return json_kind(array) == JSON_ARRAY && index >= 0 ? json_object_array_get_idx(array, index) : NULL;
}

int64_t json_item_count(const Json *json)
{
    return json_kind(json) == JSON_ARRAY ? json_length(json) : 1;
}

const Json *json_item(const Json *json, int64_t index)
{
    return json_kind(json) == JSON_ARRAY ? json_at(json, index) : json;
}

Json *json_get(const Json *object, const char *key)
{
    return json_object_object_get(object, key);
}

bool json_has(const Json *object, const char *key)
{
    return json_object_object_get_ex(object, key, NULL);
}

static JsonMember member_of(const struct lh_entry *entry)
{
    return entry ? (JsonMember){entry->k, (Json *)entry->v, entry} : (JsonMember){0};
}

JsonMember json_first(const Json *object)
{
    return member_of(json_kind(object) == JSON_OBJECT ? json_object_get_object(object)->head : NULL);
}

JsonMember json_next(JsonMember member)
{
    return member_of(member.entry ? ((const struct lh_entry *)member.entry)->next : NULL);
}

Json *json_new_object(void)
{
    return required(json_object_new_object());
}

Json *json_new_array(void)
{
    return required(json_object_new_array());
}

Json *json_new_bool(bool value)
{
    return required(json_object_new_boolean(value));
}

Json *json_new_integer(int64_t value)
{
    return required(json_object_new_int64(value));
}

Json *json_new_unsigned(uint64_t value)
{
    return required(json_object_new_uint64(value));
}

Json *json_new_spelt(double value, const char *spelling)
{
    return required(json_object_new_double_s(value, spelling));
}

Json *json_new_real(double value)
{
    if (!isfinite(value))
        return NULL;
    /* With a point, so that Python reads a float, and so does YAML 1.1, for which 1e-05 is a string. */
    Phrase digits = exact_number(value);
    int whole = (int)strcspn(digits.text, ".e");
    AUTO_FREE char *text =
        string_format("%.*s%s%s", whole, digits.text, digits.text[whole] == '.' ? "" : ".0", digits.text + whole);
    return required(json_object_new_double_s(value, text));
}

Json *json_new_string(const char *text)
{
    return required(json_object_new_string(text));
}

Json *json_new_text(const char *bytes, int64_t length)
{
    assert(length < INT32_MAX);
    return required(json_object_new_string_len(bytes, (int)length));
}

Json *json_set(Json *object, const char *key, Json *value)
{
    if (json_object_object_add(object, key, value) != 0)
        out_of_memory();
    return value;
}

Json *json_push(Json *array, Json *value)
{
    if (json_object_array_add(array, value) != 0)
        out_of_memory();
    return value;
}

void json_remove(Json *object, const char *key)
{
    json_object_object_del(object, key);
}

void json_remove_all(Json *object, const char *const *keys)
{
    for (; *keys; keys++)
        json_remove(object, *keys);
}

void json_update(Json *object, const Json *members)
{
    for (JsonMember m = json_first(members); m.key; m = json_next(m))
        json_set(object, m.key, json_clone(m.value));
}

JsonLines json_lines_open(const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        shortage_note(path);
    return (JsonLines){.file = file};
}

void json_lines_close(JsonLines *lines)
{
    if (lines->file)
        fclose(lines->file);
    json_free(lines->value);
    free(lines->text);
}

bool json_lines_next(JsonLines *lines)
{
    lines->length = lines->file ? getline(&lines->text, &lines->capacity, lines->file) : 0;
    if (lines->length < 0 && !feof(lines->file) && errno == ENOMEM)
        out_of_memory();
    if (lines->length <= 0 || lines->text[lines->length - 1] != '\n')
        return false;
    lines->number++;
    lines->offset += lines->length;
    return true;
}

const Json *json_lines_parse(JsonLines *lines)
{
    Error ignored;
    bool has_comma = lines->length > 1 && lines->text[lines->length - 2] == ',';
    json_free(lines->value);
    json_parse(lines->text, has_comma ? lines->length - 2 : lines->length, &lines->value, NULL, &ignored);
    return lines->value;
}
