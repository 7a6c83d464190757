#include "tokenizer/base64.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(StringView bytes, Buffer *text)
{
    for (int64_t at = 0; at < bytes.length; at += 3) {
        int64_t count = min64(3, bytes.length - at);
        uint32_t bits = 0;
        for (int i = 0; i < count; i++)
            bits |= (uint32_t)(uint8_t)bytes.bytes[at + i] << (16 - 8 * i);
        for (int i = 0; i < 4; i++)
            buffer_append(text, i <= count ? &digits[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

bool base64_decode(const char *text, Buffer *bytes)
{
    uint32_t bits = 0;
    for (int held = 0; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        held += 6;
        if (held >= 8) {
            held -= 8;
            char byte = (char)(bits >> held);
            buffer_append(bytes, &byte, 1);
        }
    }
    return true;
}
