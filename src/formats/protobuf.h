/* Protocol buffers. They are read in place: damage sets a flag and ends the reading, so the caller checks once. */
#pragma once

#include "base/memory.h"

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_DELIMITED = 2, WIRE_32_BITS = 5 };

/* The unread part of a message. All that come from the same bytes share `damaged`. */
typedef struct {
    const uint8_t *next, *end;
    bool *damaged;
} Message;

static inline bool message_has_more(const Message *message)
{
    return message->next < message->end && !*message->damaged;
}

static inline uint64_t message_take_varint(Message *message)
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

/* Moves past one field, gives the bytes of its value, and returns its tag: number << 3 | wire type. */
uint64_t message_take_any_field(Message *message, Message *field);
/* The same for the next field `number`, if there is one. */
bool message_take_field(Message *message, uint64_t number, Message *field);
bool message_first_field(Message message, uint64_t number, Message *field);

/* A varint field, which is 0 if it is absent. */
uint64_t message_integer(Message message, uint64_t number);

/* These append the field `number` to a message that is being written. */
void message_put_integer(Buffer *message, uint64_t number, uint64_t value);
void message_put_float(Buffer *message, uint64_t number, float value);
void message_put_double(Buffer *message, uint64_t number, double value);
void message_put_bytes(Buffer *message, uint64_t number, const void *bytes, int64_t count);
