#include "formats/tfrecord.h"

#include <string.h>

#include "base/utf8.h"
#include "formats/crc32c.h"
#include "formats/protobuf.h"

enum { LENGTH_BYTES = 8 };

uint32_t tfrecord_checksum(const void *bytes, int64_t count)
{
    return crc32c_masked(crc32c_extend(0, bytes, count));
}

static void append_checked(Buffer *file, const void *bytes, int64_t count)
{
    buffer_append(file, bytes, count);
    buffer_append(file, &(uint32_t){tfrecord_checksum(bytes, count)}, sizeof(uint32_t));
}

static void tfrecord_append(Buffer *file, const void *payload, int64_t length)
{
    append_checked(file, &length, LENGTH_BYTES);
    append_checked(file, payload, length);
}

bool tfrecord_payload_is_sound(const char *payload, int64_t length)
{
    uint32_t stored;
    memcpy(&stored, payload + length, sizeof stored);
    return stored == tfrecord_checksum(payload, length);
}

int64_t tfrecord_payload_length(const char *header)
{
    uint64_t length;
    memcpy(&length, header, sizeof length);
    return tfrecord_payload_is_sound(header, LENGTH_BYTES) && length <= INT64_MAX / 2 ? (int64_t)length : -1;
}

/* The protocol buffers nest as
 *
 *     Example {1: Features {1: each entry {1: name, 2: Feature {3: Int64List {1: varints, packed or not}}}}} */
enum { FEATURES = 1, ENTRY = 1, ENTRY_NAME = 1, ENTRY_FEATURE = 2, INT64_LIST = 3, VALUES = 1 };

static bool find_list(Message example, const char *name, Message *list)
{
    Message features, entry, key, feature;
    if (!message_first_field(example, FEATURES, &features))
        return false;
    while (message_take_field(&features, ENTRY, &entry))
        if (message_first_field(entry, ENTRY_NAME, &key) && (size_t)(key.end - key.next) == strlen(name) &&
            memcmp(key.next, name, strlen(name)) == 0)
            return message_first_field(entry, ENTRY_FEATURE, &feature) &&
                   message_first_field(feature, INT64_LIST, list);
    return false;
}

bool tfrecord_example_ids(const char *payload, int64_t length, const char *name, Ids *ids, Error *err)
{
    bool damaged = false;
    Message example = {(const uint8_t *)payload, (const uint8_t *)payload + length, &damaged}, list, values;
    bool found = find_list(example, name, &list);
    while (found && message_take_field(&list, VALUES, &values)) {
        ARRAY_RESERVE(ids, values.end - values.next);
        while (message_has_more(&values)) {
            uint64_t id = message_take_varint(&values);
            if (id > INT32_MAX)
                return refuse(err, "%" PRId64 " is not a token id", (int64_t)id);
            ids->items[ids->count++] = (int32_t)id;
        }
    }
    if (damaged)
        return refuse(err, "it is not a tf.train.Example");
    return found || refuse(err, "it has no feature \"%s\" that lists token ids (data.text_column names another)", name);
}

/* The protocol buffers are
 *
 *     Event {1: wall time, 2: step, and one of 3: file version, 5: Summary, 7: SessionLog {1: status}}
 *     Summary {1: each Value {1: tag, 2: a float}} */
enum { WALL_TIME = 1, STEP = 2, FILE_VERSION = 3, SUMMARY = 5, SESSION_LOG = 7 };
enum { STATUS = 1, STATUS_START = 1, VALUE = 1, TAG = 1, SIMPLE_VALUE = 2 };

static void add_event(Buffer *file, double time, int64_t step, uint64_t kind, const void *contents, int64_t length)
{
    AUTO_FREE Buffer event = {0};
    message_put_double(&event, WALL_TIME, time);
    message_put_integer(&event, STEP, step);
    message_put_bytes(&event, kind, contents, length);
    tfrecord_append(file, event.items, event.count);
}

void tfevents_open_file(Buffer *file, double time, int64_t first_step)
{
    static const char version[] = "brain.Event:2";
    AUTO_FREE Buffer session = {0};
    message_put_integer(&session, STATUS, STATUS_START);
    add_event(file, time, 0, FILE_VERSION, version, sizeof version - 1);
    add_event(file, time, first_step, SESSION_LOG, session.items, session.count);
}

void tfevents_add_scalar(Buffer *scalars, const char *tag, float value)
{
    AUTO_FREE char *text = utf8_mended(tag, (int64_t)strlen(tag)); /* or the whole event would not parse */
    AUTO_FREE Buffer scalar = {0};
    message_put_bytes(&scalar, TAG, text, (int64_t)strlen(text));
    message_put_float(&scalar, SIMPLE_VALUE, value);
    message_put_bytes(scalars, VALUE, scalar.items, scalar.count);
}

void tfevents_add_step(Buffer *file, double time, int64_t step, const Buffer *scalars)
{
    add_event(file, time, step, SUMMARY, scalars->items, scalars->count);
}
