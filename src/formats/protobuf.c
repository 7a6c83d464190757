#include "formats/protobuf.h"

uint64_t message_take_any_field(Message *message, Message *field)
{
    uint64_t tag = message_take_varint(message), wire = tag & 7;
    uint64_t length = wire == WIRE_DELIMITED ? message_take_varint(message)
                      : wire == WIRE_64_BITS ? 8
                      : wire == WIRE_32_BITS ? 4
                      : wire == WIRE_VARINT  ? 0
                                             : UINT64_MAX;
    *field = *message;
    if (wire == WIRE_VARINT)
        message_take_varint(message);
    *message->damaged |= length > (uint64_t)(message->end - message->next);
    if (!*message->damaged)
        field->end = message->next += length;
    return tag;
}

bool message_take_field(Message *message, uint64_t number, Message *field)
{
    while (message_has_more(message))
        if (message_take_any_field(message, field) >> 3 == number)
            return !*message->damaged;
    return false;
}

bool message_first_field(Message message, uint64_t number, Message *field)
{
    return message_take_field(&message, number, field);
}

uint64_t message_integer(Message message, uint64_t number)
{
    Message field;
    return message_first_field(message, number, &field) ? message_take_varint(&field) : 0;
}

static void put_varint(Buffer *message, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        buffer_append(message, &(uint8_t){value | 128}, 1);
    buffer_append(message, &(uint8_t){value}, 1);
}

void message_put_integer(Buffer *message, uint64_t number, uint64_t value)
{
    put_varint(message, number << 3 | WIRE_VARINT);
    put_varint(message, value);
}

void message_put_float(Buffer *message, uint64_t number, float value)
{
    put_varint(message, number << 3 | WIRE_32_BITS);
    buffer_append(message, &value, sizeof value);
}

void message_put_double(Buffer *message, uint64_t number, double value)
{
    put_varint(message, number << 3 | WIRE_64_BITS);
    buffer_append(message, &value, sizeof value);
}

void message_put_bytes(Buffer *message, uint64_t number, const void *bytes, int64_t count)
{
    put_varint(message, number << 3 | WIRE_DELIMITED);
    put_varint(message, count);
    buffer_append(message, bytes, count);
}
