#include "formats/records/characters.h"

#include <string.h>

int64_t leading_space(const char *text, int64_t length)
{
    int64_t count = 0;
    while (count < length && (text[count] == ' ' || (text[count] >= '\t' && text[count] <= '\r')))
        count++;
    return count;
}

int64_t count_byte(const char *text, int64_t length, char byte)
{
    int64_t count = 0;
    for (const char *at = text; (at = memchr(at, byte, text + length - at)); at++)
        count++;
    return count;
}
