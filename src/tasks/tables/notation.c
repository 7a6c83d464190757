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

static bool starts_as_date(const char *cell)
{
    size_t digits = strspn(cell, DIGITS);
    return digits >= 1 && digits <= 2 && (cell[digits] == '/' || cell[digits] == '-');
}

/* 1 if the cell starts as 31/12 does, -1 if as 12/31, and otherwise 0. */
static int day_first_vote(const char *cell)
{
    if (!starts_as_date(cell))
        return 0;
    return (strtol(cell, NULL, 10) > 12) - (strtol(cell + strspn(cell, DIGITS) + 1, NULL, 10) > 12);
}

/* How many more cells speak for a decimal comma, and for the day coming first, than against. */
typedef struct {
    int64_t comma, day;
    bool has_unclear_number, has_unclear_date;
    bool has_padded, has_whole; /* such as 1.200, and 850 */
} Votes;

static void count_votes(Votes *votes, const Table *table, int64_t column, int64_t sample)
{
    for (int64_t row = 0; row < table->rows; row += ceil_div(table->rows, sample)) {
        const char *cell = table_cell(table, row, column), *mark = strpbrk(cell, ",.");
        bool by_comma = mark && !isnan(number_in(cell, ',')), by_point = mark && !isnan(number_in(cell, '.'));
        votes->comma += by_comma - by_point;
        votes->has_unclear_number |= by_comma && by_point;
        votes->has_padded |= by_comma && by_point && *mark == '.' && mark[strspn(mark + 1, DIGITS)] == '0';
        votes->has_whole |= !mark && *cell > '0' && *cell <= '9' && !cell[strspn(cell, DIGITS)];
        votes->day += day_first_vote(cell);
        votes->has_unclear_date |= starts_as_date(cell);
    }
}

Notation column_notation(const Table *table, int64_t column)
{
    enum { SAMPLE = 4096, OTHER_COLUMNS = 32, SAMPLE_OF_OTHERS = 64 };
    Votes own = {0}, all = {0};
    count_votes(&own, table, column, SAMPLE);
    bool comma_is_open = own.comma == 0 && own.has_unclear_number, day_is_open = own.day == 0 && own.has_unclear_date;
    for (int64_t c = 0; (comma_is_open || day_is_open) && c < min64(table->columns, OTHER_COLUMNS); c++)
        count_votes(&all, table, c, SAMPLE_OF_OTHERS);
    /* Where decimals are padded with zeros, as 1.200 would be, 850 is written 850.000. */
    bool groups_by_points = all.comma > 0 || (all.comma == 0 && own.has_padded && own.has_whole);
    bool puts_day_first = all.day > 0 || (all.day == 0 && all.comma > 0);
    return (Notation){comma_is_open ? groups_by_points : own.comma > 0, day_is_open ? puts_day_first : own.day > 0};
}
