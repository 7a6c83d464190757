/* The only file that includes libyaml, which gives events and leaves the types of scalars to us. */
#include "base/yaml.h"

#include <errno.h>
#include <yaml.h>

#include "base/files.h"
#include "base/words.h"

static Json *plain_scalar(const char *text)
{
    if (!*text || equal(text, "~") || strcasecmp(text, "null") == 0)
        return NULL;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return json_new_bool(strcasecmp(text, "true") == 0);
    if (text[strspn(text, "0123456789+-.eE")] == '\0') {
        char *end;
        errno = 0;
        int64_t integer = strtoll(text, &end, 10);
        if (*end == '\0' && errno == 0)
            return json_new_integer(integer);
        errno = 0;
        double real = strtod(text, &end);
        if (*end == '\0' && errno == 0)
            return json_new_real(real);
    }
    return json_new_string(text);
}

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    size_t line;
    Json *anchors;     /* by name */
    int64_t room_left; /* for the copies that aliases make, which could otherwise grow exponentially */
} Reader;

enum { MOST_DEPTH = JSON_MAX_DEPTH / 2, ALIAS_ROOM = 4 * MIB, NODE_BYTES = 32 };

static bool advance(Reader *reader, Error *err)
{
    yaml_event_delete(&reader->event);
    bool parsed = yaml_parser_parse(&reader->parser, &reader->event);
    reader->line = (parsed ? reader->event.start_mark.line : reader->parser.problem_mark.line) + 1;
    if (reader->parser.error == YAML_MEMORY_ERROR)
        out_of_memory();
    if (reader->parser.error == YAML_READER_ERROR)
        return refuse(err, "this is not UTF-8 text (%s)", reader->parser.problem);
    return parsed || refuse(err, "broken YAML (%s)", reader->parser.problem);
}

static bool read_node(Reader *reader, int depth, Json **out, Error *err);

/* `<<: *a` or `<<: [*a, *b]`. The mapping's own keys win, and then those of the earlier source. */
static bool merge_into(Json *mapping, const Json *sources, Error *err)
{
    bool is_list = json_kind(sources) == JSON_ARRAY;
    for (int64_t i = 0; i < (is_list ? json_length(sources) : 1); i++) {
        const Json *source = is_list ? json_at(sources, i) : sources;
        if (json_kind(source) != JSON_OBJECT)
            return refuse(err, "the merge key << takes a mapping, or a list of mappings");
        for (JsonMember member = json_first(source); member.key; member = json_next(member))
            if (!json_has(mapping, member.key))
                json_set(mapping, member.key, json_clone(member.value));
    }
    return true;
}

static bool read_entry(Reader *reader, int depth, Json *container, Error *err)
{
    AUTO_FREE char *key = NULL;
    if (json_kind(container) == JSON_OBJECT) {
        if (reader->event.type != YAML_SCALAR_EVENT)
            return refuse(err, "a key must be plain text");
        key = string_copy((const char *)reader->event.data.scalar.value);
        if (json_has(container, key))
            return refuse(err, "the key %s appears twice", key);
        if (!advance(reader, err))
            return false;
    }
    AUTO(Json) *value = NULL;
    if (!read_node(reader, depth + 1, &value, err))
        return false;
    key ? json_set(container, key, TAKE(value)) : json_push(container, TAKE(value));
    return true;
}

static bool read_entries(Reader *reader, int depth, Json *container, Error *err)
{
    if (depth >= MOST_DEPTH)
        return refuse(err, "YAML nested more than %d levels deep", MOST_DEPTH);
    while (advance(reader, err)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT || reader->event.type == YAML_SEQUENCE_END_EVENT) {
            if (!json_has(container, "<<"))
                return true;
            AUTO(Json) *sources = json_share(json_get(container, "<<"));
            json_remove(container, "<<");
            return merge_into(container, sources, err);
        }
        if (!read_entry(reader, depth, container, err))
            break;
    }
    return false;
}

/* Whether a copy of `node` at this depth stays within the limits. */
static bool take_room(Reader *reader, const Json *node, int depth)
{
    reader->room_left -= NODE_BYTES + json_length(node);
    bool fits = reader->room_left >= 0 && depth <= MOST_DEPTH;
    for (int64_t i = 0; fits && json_kind(node) == JSON_ARRAY && i < json_length(node); i++)
        fits = take_room(reader, json_at(node, i), depth + 1);
    for (JsonMember member = json_first(node); fits && member.key; member = json_next(member)) {
        reader->room_left -= (int64_t)strlen(member.key);
        fits = take_room(reader, member.value, depth + 1);
    }
    return fits;
}

static bool read_alias(Reader *reader, int depth, Json **out, Error *err)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    if (!json_has(reader->anchors, name))
        return refuse(err, "the alias *%s follows no complete anchor &%s; quote it if it is text", name, name);
    if (!take_room(reader, json_get(reader->anchors, name), depth))
        return refuse(err, "aliases expand to more than %s, or %d levels", human_bytes(ALIAS_ROOM).text, MOST_DEPTH);
    *out = json_clone(json_get(reader->anchors, name));
    return true;
}

/* Reads the node that starts at the current event, and stops on its last. */
static bool read_node(Reader *reader, int depth, Json **out, Error *err)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth, out, err);
    bool is_scalar = event->type == YAML_SCALAR_EVENT, is_mapping = event->type == YAML_MAPPING_START_EVENT;
    const yaml_char_t *name = is_scalar    ? event->data.scalar.anchor
                              : is_mapping ? event->data.mapping_start.anchor
                                           : event->data.sequence_start.anchor;
    AUTO_FREE char *anchor = name ? string_copy((const char *)name) : NULL;
    if (is_scalar) {
        const char *text = (const char *)event->data.scalar.value;
        *out = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE ? plain_scalar(text) : json_new_string(text);
    } else {
        *out = is_mapping ? json_new_object() : json_new_array();
        if (!read_entries(reader, depth, *out, err))
            return false;
    }
    if (anchor)
        json_set(reader->anchors, anchor, json_share(*out));
    return true;
}

static bool read_stream(Reader *reader, Json **out, Error *err)
{
    for (int documents = 0; advance(reader, err);) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (documents++ > 0)
            return refuse(err, "a second YAML document starts here");
        if (!advance(reader, err) || !read_node(reader, 0, out, err))
            break;
    }
    return false;
}

static bool read_document(const char *text, size_t length, Json **out, size_t *line, Error *err)
{
    AUTO(Json) *anchors = json_new_object();
    Reader reader = {.anchors = anchors, .room_left = ALIAS_ROOM};
    if (!yaml_parser_initialize(&reader.parser))
        out_of_memory();
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, length);
    AUTO(Json) *document = NULL;
    bool read = read_stream(&reader, &document, err);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    *line = reader.line;
    *out = read ? TAKE(document) : NULL;
    return read;
}

bool yaml_read_text(const char *text, Json **out, Error *err)
{
    size_t line;
    return read_document(text, strlen(text), out, &line, err);
}

Json *yaml_read_mapping(const char *path, Error *err)
{
    AUTO_FREE Buffer file = {0};
    AUTO(Json) *document = NULL;
    size_t line;
    if (!read_file(path, 16 * MIB, &file, err))
        return NULL;
    if (!read_document(file.items, file.count, &document, &line, err)) {
        error_prepend(err, "%s, line %zu", path, line);
        return NULL;
    }
    if (document && json_kind(document) != JSON_OBJECT) {
        refuse(err, "%s should hold lines of `key: value`", path);
        return NULL;
    }
    return document ? TAKE(document) : json_new_object();
}

static void emit(yaml_emitter_t *emitter, yaml_event_t *event)
{
    yaml_emitter_emit(emitter, event);
    if (emitter->error == YAML_MEMORY_ERROR)
        out_of_memory();
}

static void emit_scalar(yaml_emitter_t *emitter, const char *text, bool is_string)
{
    /* Quoted if any reader, YAML 1.1's included, could take it for something else. */
    static const char *const old_booleans[] = {"yes", "no", "on", "off"};
    AUTO(Json) *reading = plain_scalar(text);
    bool quoted = is_string && (json_kind(reading) != JSON_STRING || (*text >= '0' && *text <= '9'));
    for (size_t i = 0; i < COUNT_OF(old_booleans); i++)
        quoted |= strcasecmp(text, old_booleans[i]) == 0;

    yaml_event_t event;
    yaml_scalar_style_t style = quoted ? YAML_SINGLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE;
    errno = 0;
    if (yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, -1, 1, 1, style))
        emit(emitter, &event);
    else if (errno == ENOMEM)
        out_of_memory();
    else /* a file name need not be UTF-8, but YAML must */
        emit_scalar(emitter, "null", false);
}

static void emit_node(yaml_emitter_t *emitter, const Json *json)
{
    yaml_event_t event;
    if (json_kind(json) == JSON_OBJECT) {
        yaml_mapping_start_event_initialize(&event, NULL, NULL, 1, YAML_ANY_MAPPING_STYLE);
        emit(emitter, &event);
        for (JsonMember member = json_first(json); member.key; member = json_next(member)) {
            emit_scalar(emitter, member.key, true);
            emit_node(emitter, member.value);
        }
        yaml_mapping_end_event_initialize(&event);
        emit(emitter, &event);
    } else if (json_kind(json) == JSON_ARRAY) {
        yaml_sequence_start_event_initialize(&event, NULL, NULL, 1, YAML_ANY_SEQUENCE_STYLE);
        emit(emitter, &event);
        for (int64_t i = 0; i < json_length(json); i++)
            emit_node(emitter, json_at(json, i));
        yaml_sequence_end_event_initialize(&event);
        emit(emitter, &event);
    } else {
        AUTO_FREE char *literal = json_line(json);
        emit_scalar(emitter, json_as_string(json, literal), json_kind(json) == JSON_STRING);
    }
}

static int append_output(void *buffer, unsigned char *bytes, size_t count)
{
    buffer_append(buffer, bytes, (int64_t)count);
    return 1;
}

char *yaml_format(const Json *json)
{
    Buffer text = {0};
    yaml_emitter_t emitter;
    if (!yaml_emitter_initialize(&emitter))
        out_of_memory();
    yaml_emitter_set_output(&emitter, append_output, &text);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);

    yaml_event_t event;
    yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING);
    emit(&emitter, &event);
    yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1);
    emit(&emitter, &event);
    emit_node(&emitter, json);
    yaml_document_end_event_initialize(&event, 1);
    emit(&emitter, &event);
    yaml_emitter_delete(&emitter);
    return text.items;
}
