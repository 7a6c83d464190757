#include "tokenizer/tidy.h"

#include "base/words.h"

static void close_up(char *text, const char *spaced)
{
    char *kept = text;
    while (*text) {
        if (!starts_with(text, spaced)) {
            *kept++ = *text++;
            continue;
        }
        for (const char *end = text + strlen(spaced); text < end; text++)
            if (*text != ' ')
                *kept++ = *text;
    }
    *kept = '\0';
}

void tidy_spaces(char *text)
{
    static const char *const spaced[] = {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"};
    for (size_t i = 0; i < COUNT_OF(spaced); i++)
        close_up(text, spaced[i]);
}
