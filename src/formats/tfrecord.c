#include "formats/tfrecord.h"

#include <pthread.h>
#include <string.h>

enum { LENGTH_BYTES = 8, SLICES = 8 };

/* slices[s][b] is the CRC of the byte b followed by s zero bytes. */
static uint32_t slices[SLICES][256];

static void fill_slices(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 1; bit <= 8 * SLICES; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
            if (bit % 8 == 0)
                slices[bit / 8 - 1][byte] = crc;
        }
    }
}

static uint32_t crc32c(const uint8_t *bytes, int64_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_slices);
    uint32_t crc = UINT32_MAX;
    for (; count >= SLICES; bytes += SLICES, count -= SLICES) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < SLICES; i++)
            crc ^= slices[SLICES - 1 - i][word >> 8 * i & 255];
    }
    for (int64_t i = 0; i < count; i++)
        crc = crc >> 8 ^ slices[0][(crc ^ bytes[i]) & 255];
    return ~crc;
}

uint32_t tfrecord_checksum(const void *bytes, int64_t count)
{
    uint32_t crc = crc32c(bytes, count);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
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
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_DELIMITED = 2, WIRE_32_BITS = 5 };

/* What is left of a message. All that come from one payload share `damaged`. */
typedef struct {
    const uint8_t *next, *end;
    bool *damaged;
} Message;

static bool has_more(const Message *message)
{
    return message->next < message->end && !*message->damaged;
}

static uint64_t take_varint(Message *message)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && message->next < message->end; shift += 7) {
        value |= (uint64_t)(*message->next & 127) << shift;
        if (*message->next++ < 128)
            return value;
    }
    *message->damaged = true;
    return 0;
}

/* Moves past the next field `number`, and gives the bytes of its value. */
static bool take_field(Message *message, uint64_t number, Message *field)
{
    while (has_more(message)) {
        uint64_t tag = take_varint(message), wire = tag & 7;
        uint64_t length = wire == WIRE_DELIMITED ? take_varint(message)
                          : wire == WIRE_64_BITS ? 8
                          : wire == WIRE_32_BITS ? 4
                          : wire == WIRE_VARINT  ? 0
                                                 : UINT64_MAX;
        *field = *message;
        if (wire == WIRE_VARINT)
            take_varint(message);
        *message->damaged |= length > (uint64_t)(message->end - message->next);
        if (*message->damaged)
            return false;
        field->end = message->next += length;
        if (tag >> 3 == number)
            return true;
    }
    return false;
}

static bool first_field(Message message, uint64_t number, Message *field)
{
    return take_field(&message, number, field);
}

static bool find_list(Message example, const char *name, Message *list)
{
    Message features, entry, key, feature;
    if (!first_field(example, FEATURES, &features))
        return false;
    while (take_field(&features, ENTRY, &entry))
        if (first_field(entry, ENTRY_NAME, &key) && (size_t)(key.end - key.next) == strlen(name) &&
            memcmp(key.next, name, strlen(name)) == 0)
            return first_field(entry, ENTRY_FEATURE, &feature) && first_field(feature, INT64_LIST, list);
    return false;
}

bool tfrecord_example_ids(const char *payload, int64_t length, const char *name, Ids *ids, Error *err)
{
    bool damaged = false;
    Message example = {(const uint8_t *)payload, (const uint8_t *)payload + length, &damaged}, list, values;
    bool found = find_list(example, name, &list);
    while (found && take_field(&list, VALUES, &values)) {
        ARRAY_RESERVE(ids, values.end - values.next);
        while (has_more(&values)) {
            uint64_t id = take_varint(&values);
            if (id > INT32_MAX)
                return refuse(err, "%" PRId64 " is not a token id", (int64_t)id);
            ids->items[ids->count++] = (int32_t)id;
        }
    }
    if (damaged)
        return refuse(err, "it is not a tf.train.Example");
    return found || refuse(err, "it has no feature \"%s\" that lists token ids (data.text_column names another)", name);
}
