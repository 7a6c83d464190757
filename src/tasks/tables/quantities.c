/* Numerals, number words and dates are sought separately, and whatever lies inside a longer find is then dropped. */
#include "tasks/tables/quantities.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/answers.h"
#include "tokenizer/characters.h"

#define DIGITS "0123456789"

enum { FIRST_YEAR = 1700, LAST_TAPAS_YEAR = 2016, LAST_YEAR = 2099, UNSTATED_YEAR = 1900 };

typedef struct {
    int64_t start, end;
    Quantity quantity;
} Find;
typedef ARRAY(Find) Finds;

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_alphanumeric(char c)
{
    return is_digit(c) || (c >= 'a' && c <= 'z') || c == 'X';
}

/* All that matters of a character: its lower case if that is ASCII, its digit, or X for any other letter. */
static char outline_of(int32_t character)
{
    if (character_is_space(character) || (character >= 0x1c && character <= 0x1f))
        return ' ';
    character = character_lower(character);
    if (character < 0x80)
        return (char)character;
    if (character_digit(character) >= 0)
        return (char)('0' + character_digit(character));
    return character_is_alphanumeric(character) ? 'X' : '?';
}

static Buffer outline(const char *text)
{
    StringView span = view_of(text);
    Buffer out = {.items = NEW_ARRAY(char, span.length + 1), .capacity = span.length + 1};
    for (int64_t at = 0; at < span.length;) {
        char c = outline_of(character_next(span, &at));
        if (c != ' ' || (out.count > 0 && out.items[out.count - 1] != ' '))
            out.items[out.count++] = c;
    }
    return out;
}

static void add_number(Finds *finds, int64_t start, int64_t end, double number)
{
    if (number != INFINITY)
        ARRAY_PUSH(finds, (Find){start, end, {.number = number, .fields = IS_NUMBER}});
}

static double value_of(const char *numeral, int64_t length)
{
    AUTO_FREE char *plain = NEW_ARRAY(char, length + 1);
    for (int64_t i = 0, kept = 0; i < length; i++)
        if (numeral[i] != ',')
            plain[kept++] = numeral[i];
    return strtod(plain, NULL);
}

/* Of ".5", "12", "1,234." or "1,234.5" at the start of `text`, or 0. */
static int64_t numeral_length(const char *text)
{
    const char *at = text + strspn(text, DIGITS);
    if (at == text && !(text[0] == '.' && is_digit(text[1])))
        return 0;
    while (at[0] == ',' && is_digit(at[1]) && is_digit(at[2]) && is_digit(at[3]))
        at += 4;
    return at - text + (*at == '.' ? 1 + strspn(at + 1, DIGITS) : 0);
}

/* A sign counts only at the start or after a space, so that 3-1 is 3 and 1. */
static void find_numerals(const char *text, Finds *finds)
{
    for (int64_t at = 0; text[at];) {
        int64_t sign = (text[at] == '-' || text[at] == '+') && (at == 0 || text[at - 1] == ' ');
        int64_t length = numeral_length(text + at + sign);
        if (length > 0)
            add_number(finds, at, at + sign + length, value_of(text + at, sign + length));
        at += max64(sign + length, 1);
    }
}

static int index_of(const char *word, int64_t length, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        if (words[i][0] == word[0] && strncmp(words[i], word, length) == 0 && !words[i][length])
            return i;
    return -1;
}

/* "21st", "1e5", "seven", "third". */
static void find_word(const char *text, int64_t start, int64_t end, Lineage lineage, Finds *finds)
{
    static const char *const suffixes[] = {"st", "nd", "rd", "th"};
    static const char *const names[] = {"zero",   "one",    "two",   "three",    "four",   "five",   "six",
                                        "seven",  "eight",  "nine",  "ten",      "eleven", "twelve", "zeroth",
                                        "first",  "second", "third", "fourth",   "fifth",  "sixth",  "seventh",
                                        "eighth", "ninth",  "tenth", "eleventh", "twelfth"};
    enum { CARDINALS = 13, FIFTH = CARDINALS + 5 };
    const char *word = text + start;
    int64_t length = end - start, numeral = strspn(word, DIGITS);
    if (numeral > 0) {
        if (word[numeral] == 'e' && is_digit(word[numeral + 1]))
            numeral += 1 + strspn(word + numeral + 1, DIGITS);
        if (numeral == length || index_of(word + numeral, length - numeral, suffixes, COUNT_OF(suffixes)) >= 0)
            add_number(finds, start, end, value_of(word, numeral));
        return;
    }
    int name = index_of(word, length, names, COUNT_OF(names));
    if (lineage == LINEAGE_ORIGINAL && length == 4 && starts_with(word, "fith")) /* as it spells the word */
        name = FIFTH;
    else if (lineage == LINEAGE_ORIGINAL && name == FIFTH)
        name = -1;
    if (name >= 0)
        add_number(finds, start, end, name % CARDINALS);
}

static int64_t word_length(const char *text)
{
    int64_t length = 0;
    while (is_alphanumeric(text[length]))
        length++;
    return length;
}

/* From 1, or 0. */
static int month_named(const char *word, int64_t length, bool abbreviated)
{
    static const char *const months[] = {"january", "february", "march",     "april",   "may",      "june",
                                         "july",    "august",   "september", "october", "november", "december"};
    for (int m = 0; abbreviated && length == 3 && m < 12; m++)
        if (strncmp(months[m], word, 3) == 0)
            return m + 1;
    return index_of(word, length, months, COUNT_OF(months)) + 1;
}

/* Reads one of a form's capital letters, and returns its length in the text, or 0. */
static int64_t read_field(char field, const char *text, Quantity *date)
{
    static const char *const weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                           "friday", "saturday", "sunday"};
    if (field == 'W')
        return index_of(text, word_length(text), weekdays, COUNT_OF(weekdays)) >= 0 ? word_length(text) : 0;
    if (field == 'N' || field == 'F') {
        date->month = (int16_t)month_named(text, word_length(text), field == 'N');
        date->fields |= HAS_MONTH;
        return date->month ? word_length(text) : 0;
    }
    int64_t digits = strspn(text, DIGITS);
    if (field == 'T') {
        int year = (int)strtol(digits == 2 ? text : "", NULL, 10);
        date->year = (int16_t)(year + (year < 50 ? 2000 : 1900));
        date->fields |= HAS_YEAR;
        return digits == 2 ? digits : 0;
    }
    if (field == 'Y' ? digits != 4 : digits > 2)
        return 0;
    *(field == 'Y' ? &date->year : field == 'M' ? &date->month : &date->day) = (int16_t)strtol(text, NULL, 10);
    date->fields |= field == 'Y' ? HAS_YEAR : field == 'M' ? HAS_MONTH : HAS_DAY;
    return digits;
}

static bool date_exists(Quantity date)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool leap = date.year % 4 == 0 && (date.year % 100 != 0 || date.year % 400 == 0);
    return date.year >= FIRST_YEAR && date.year <= LAST_YEAR && date.month >= 1 && date.month <= 12 && date.day >= 1 &&
           date.day <= days[date.month - 1] + (leap && date.month == 2);
}

/* The length of a date in this form at the start of `text`, or 0. */
static int64_t read_date(const char *form, const char *text, Quantity *date)
{
    *date = (Quantity){.year = UNSTATED_YEAR, .month = 1, .day = 1};
    int64_t at = 0;
    for (; *form; form++) {
        int64_t length = *form >= 'A' && *form <= 'Z' ? read_field(*form, text + at, date) : *form == text[at];
        if (length == 0)
            return 0;
        at += length;
    }
    return !is_alphanumeric(text[at]) && date_exists(*date) ? at : 0;
}

/* Takes the first form that fits if `only_one`. */
static void find_forms(const char *const *forms, bool only_one, int last_year, const char *text, int64_t start,
                       Finds *finds)
{
    for (; *forms; forms++) {
        Quantity date;
        int64_t length = read_date(*forms, text + start, &date);
        if (length == 0 || date.year > last_year)
            continue;
        ARRAY_PUSH(finds, (Find){start, start + length, date});
        if (only_one)
            return;
    }
}

static void find_dates(const char *text, int64_t start, Lineage lineage, Notation notation, Finds *finds)
{
    /* Year, Month and Day are digits, and T is a year in Two. A month's Name is Full or has three letters. W is a
     * weekday. */
    static const char *const from_digit[] = {"Y", "Ys", "Y-M", "Y-M-D", "M-D-Y", "D.M.Y", "D N", "D N Y", NULL};
    static const char *const from_letter[] = {"F", "N Y", "N D", "N D, Y", "W, N D", NULL};
    static const char *const month_first[] = {"M/D/Y", "D/M/Y", "M-D-Y", "D-M-Y", "M/D/T", "D/M/T", "M-D-T", NULL};
    static const char *const day_first[] = {"D/M/Y", "M/D/Y", "D-M-Y", "M-D-Y", "D/M/T", "M/D/T", "D-M-T", NULL};
    static const char *const others[] = {"Y-M-D",     "Y/M/D", "D.M.Y", "D-N-Y", "D-N-T",
                                         "W, N D, Y", "N D Y", "N-T",   NULL};
    int64_t before = finds->count;
    if (lineage == LINEAGE_PAWL) {
        find_forms(notation.day_first ? day_first : month_first, true, LAST_YEAR, text, start, finds);
        find_forms(others, true, LAST_YEAR, text, start, finds);
    }
    if (finds->count == before)
        find_forms(is_digit(text[start]) ? from_digit : from_letter, false,
                   lineage == LINEAGE_PAWL ? LAST_YEAR : LAST_TAPAS_YEAR, text, start, finds);
}

/* Rewrites 1.234,5 as 1,234.5. Where both readings are possible, `notation` decides. */
static void anglicise_numerals(char *text, Notation notation)
{
    for (size_t length; (text = strpbrk(text, DIGITS)); text += length) {
        for (length = strspn(text, DIGITS ".,"); !is_digit(text[length - 1]);)
            length--;
        if (length == strspn(text, DIGITS))
            continue;
        AUTO_FREE char *numeral = string_format("%.*s", (int)length, text);
        if (isnan(number_with_point(numeral, ',')) ||
            (!notation.decimal_comma && !isnan(number_with_point(numeral, '.'))))
            continue;
        for (size_t i = 0; i < length; i++)
            text[i] = (char)(text[i] == ',' ? '.' : text[i] == '.' ? ',' : text[i]);
    }
}

/* By start, with the longest first, and numbers before dates. */
static int by_place(const void *a, const void *b)
{
    const Find *first = a, *second = b;
    if (first->start != second->start)
        return first->start < second->start ? -1 : 1;
    if (first->end != second->end)
        return first->end > second->end ? -1 : 1;
    return second->quantity.fields - first->quantity.fields;
}

void quantities_find(const char *text, Lineage lineage, Notation notation, Quantities *found)
{
    bool may_be_year = strspn(text, DIGITS) == 4 && !text[4];
    double whole = lineage == LINEAGE_PAWL && !may_be_year ? cell_number(text, notation) : NAN;
    if (!isnan(whole)) {
        ARRAY_PUSH(found, (Quantity){.number = whole, .fields = IS_NUMBER});
        return;
    }
    AUTO_FREE Buffer plain = outline(text);
    if (lineage == LINEAGE_PAWL)
        anglicise_numerals(plain.items, notation);
    AUTO_FREE Finds finds = {0};
    find_numerals(plain.items, &finds);
    for (int64_t at = 0; at < plain.count; at++) {
        int64_t length = word_length(plain.items + at);
        if (length == 0)
            continue;
        find_word(plain.items, at, at + length, lineage, &finds);
        find_dates(plain.items, at, lineage, notation, &finds);
        at += length;
    }
    if (finds.count > 1)
        qsort(finds.items, finds.count, sizeof *finds.items, by_place);
    Find last = {0};
    for (int64_t i = 0; i < finds.count; i++) {
        Find find = finds.items[i];
        bool is_other_reading =
            find.start == last.start && find.end == last.end && find.quantity.fields != last.quantity.fields;
        if (find.end <= last.end && !is_other_reading)
            continue;
        if (lineage == LINEAGE_ORIGINAL)
            find.quantity.number = (float)find.quantity.number;
        ARRAY_PUSH(found, find.quantity);
        last = find;
    }
}
