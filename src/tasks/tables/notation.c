#include "tasks/tables/notation.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/answers.h"
#include "tokenizer/characters.h"

#define DIGITS "0123456789"

bool cell_is_missing(const char *cell)
{
    StringView text = view_of(cell);
    for (int64_t at = 0; at < text.length;)
        if (character_is_alphanumeric(character_next(text, &at)))
            return word_is_among(cell, text.length, "n/a #n/a nan null #div/0! #value! #ref! #name? #num! #null!");
    return true;
}

static double number_in(const char *cell, char point)
{
    enum { MINUS_SIGN = 0x2212 };
    if (!strpbrk(cell, DIGITS))
        return NAN;
    AUTO_FREE Buffer bare = {0};
    StringView text = view_of(cell);
    buffer_append(&bare, "", 0);
    for (int64_t at = 0; at < text.length;) {
        int32_t character = character_next(text, &at);
        if (character_is_space(character))
            buffer_append(&bare, " ", bare.count > 0 && bare.items[bare.count - 1] != '-');
        else if (character != '%' && !character_is_currency(character))
            character_append(&bare, character == MINUS_SIGN ? '-' : character);
    }
    if (bare.items[0] != '(' || bare.items[bare.count - 1] != ')')
        return number_with_point(bare.items, point);
    bare.items[bare.count - 1] = '\0';
    return -fabs(number_with_point(bare.items + 1, point));
}

double cell_number(const char *cell, Notation notation)
{
    enum { EXACT_DIGITS = 15 };
    size_t digits = strspn(cell, DIGITS);
    if (digits > 0 && digits <= EXACT_DIGITS && !cell[digits])
        return (double)strtoll(cell, NULL, 10);
    double number = number_in(cell, notation.decimal_comma ? ',' : '.');
    return isnan(number) && strpbrk(cell, ",.") ? number_in(cell, notation.decimal_comma ? '.' : ',') : number;
}

/* 1 if the cell starts as 31/12 does, -1 if as 12/31, and otherwise 0. */
static int day_first_vote(const char *cell)
{
    size_t digits = strspn(cell, DIGITS);
    if (digits < 1 || digits > 2 || (cell[digits] != '/' && cell[digits] != '-'))
        return 0;
    return (strtol(cell, NULL, 10) > 12) - (strtol(cell + digits + 1, NULL, 10) > 12);
}

Notation column_notation(const Table *table, int64_t column)
{
    enum { SAMPLE = 4096 };
    int64_t comma_lead = 0, day_lead = 0;
    for (int64_t row = 0; row < table->rows; row += ceil_div(table->rows, SAMPLE)) {
        const char *cell = table_cell(table, row, column);
        if (strpbrk(cell, ",."))
            comma_lead += !isnan(number_in(cell, ',')) - !isnan(number_in(cell, '.'));
        day_lead += day_first_vote(cell);
    }
    return (Notation){comma_lead > 0, day_lead > 0};
}
