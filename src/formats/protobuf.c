#include "formats/protobuf.h"

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_DELIMITED = 2, WIRE_32_BITS = 5 };

bool message_take_field(Message *message, uint64_t number, Message *field)
{
    while (message_has_more(message)) {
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
        if (*message->damaged)
            return false;
        field->end = message->next += length;
        if (tag >> 3 == number)
            return true;
    }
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
