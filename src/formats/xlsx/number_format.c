/* A format has up to three sections for numbers: "positive;negative;zero", or as conditions such as [>=1000] choose.
 * The chosen one is split into tokens, and is a date if any of those is a letter of one. ECMA-376, 18.8.31. */
#include "formats/xlsx/number_format.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "base/words.h"

enum {
    DIGITS_KEPT = 15, /* by a spreadsheet, which so hides the rounding of 0.1 + 0.2 */
    DAY = 86400,
    DAYS_1900_TO_1970 = 25569,
    DAYS_1900_TO_1904 = 1462,
    LEAP_DAY_1900 = 60, /* which Lotus 1-2-3 took to exist, and Excel after it */
    LAST_DAY = 2958465, /* of 9999 */
};

const char *builtin_number_format(int64_t id)
{
    static const char *const formats[] = {
        [1] = "0",
        "0.00",
        "#,##0",
        "#,##0.00",
        "$#,##0;($#,##0)",
        "$#,##0;($#,##0)",
        "$#,##0.00;($#,##0.00)",
        "$#,##0.00;($#,##0.00)",
        "0%",
        "0.00%",
        "0.00E+00",
        "# ?/?",
        "# ?\?/?\?",
        "yyyy-mm-dd",
        "d-mmm-yy",
        "d-mmm",
        "mmm-yy",
        "h:mm AM/PM",
        "h:mm:ss AM/PM",
        "h:mm",
        "h:mm:ss",
        "yyyy-mm-dd hh:mm",
        [32] = "h:mm",
        "h:mm:ss",
        [37] = "#,##0;(#,##0)",
        "#,##0;(#,##0)",
        "#,##0.00;(#,##0.00)",
        "#,##0.00;(#,##0.00)",
        "#,##0;(#,##0)",
        "$#,##0;$(#,##0)",
        "#,##0.00;(#,##0.00)",
        "$#,##0.00;$(#,##0.00)",
        "mm:ss",
        "[h]:mm:ss",
        "mm:ss.0",
        "##0.0E+0",
    };
    if (id >= 0 && id < (int64_t)COUNT_OF(formats) && formats[id])
        return formats[id];
    return (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? "yyyy-mm-dd" : "General"; /* East Asian dates */
}

/* ---- Tokens ---- */

enum { LITERAL = '"', GENERAL = 'G', EXPONENT = 'E', MERIDIEM = 'A', MINUTE = 'n' };

typedef struct {
    char kind;       /* one of those, one of 0 # ? . , % / or a date's letter in lower case */
    bool is_elapsed; /* as [h], which goes on beyond a day */
    int length;
    const char *text;
} Token;

typedef struct {
    Token tokens[LONGEST_NUMBER_FORMAT + 1]; /* ended by one of kind 0 */
    int count;
    const char *condition; /* as in ">=1000]", or NULL */
    bool is_date;
} Section;

static void add_token(Section *section, char kind, const char *text, size_t length)
{
    if (section->count < LONGEST_NUMBER_FORMAT)
        section->tokens[section->count++] = (Token){kind, false, (int)length, text};
    section->is_date |= kind == MERIDIEM || strchr("ymdhs", kind);
}

/* [Red], [>=1000], [h] or [$€-407]. `inside` has `length` bytes. */
static void read_brackets(Section *section, const char *inside, size_t length)
{
    char letter = (char)tolower((uint8_t)*inside);
    if (*inside == '$') {
        add_token(section, LITERAL, inside + 1, strcspn(inside + 1, "-]"));
    } else if (*inside && strchr("<>=", *inside)) {
        section->condition = inside;
    } else if (length > 0 && strchr("hms", letter) && strspn(inside, "hmsHMS") == length) {
        add_token(section, letter, inside, length);
        section->tokens[section->count - 1].is_elapsed = true;
    }
}

/* Of the character at `text`, which may be the final NUL. */
static size_t character_length(const char *text)
{
    size_t length = *text != '\0';
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length++;
    return length;
}

/* Returns the length of what it has read. */
static size_t read_token(Section *section, const char *at)
{
    char letter = (char)tolower((uint8_t)*at);
    size_t length;
    if (*at == '"' || *at == '[') {
        length = strcspn(at + 1, *at == '"' ? "\"" : "]");
        if (*at == '"')
            add_token(section, LITERAL, at + 1, length);
        else
            read_brackets(section, at + 1, length);
        return 1 + length + (at[1 + length] != '\0');
    }
    if (strchr("\\_*", *at)) { /* the other two only pad */
        length = character_length(at + 1);
        add_token(section, LITERAL, at + 1, *at == '\\' ? length : 0);
        return 1 + length;
    }
    if (*at == '@' || strncasecmp(at, "General", 7) == 0)
        add_token(section, GENERAL, at, length = *at == '@' ? 1 : 7);
    else if (strncasecmp(at, "AM/PM", 5) == 0 || strncasecmp(at, "A/P", 3) == 0)
        add_token(section, MERIDIEM, at, length = at[1] == '/' ? 3 : 5);
    else if (letter == 'e' && (at[1] == '+' || at[1] == '-'))
        add_token(section, EXPONENT, at, length = 2);
    else if (strchr("ymdhs", letter))
        add_token(section, letter, at, length = strspn(at, (char[]){letter, (char)toupper(letter), '\0'}));
    else
        add_token(section, (char)(strchr("0#?.,%/", *at) ? *at : LITERAL), at, length = character_length(at));
    return length;
}

/* Returns the start of the next section, or NULL. */
static const char *read_section(Section *section, const char *at)
{
    section->count = 0;
    section->condition = NULL;
    section->is_date = false;
    while (*at && *at != ';')
        at += read_token(section, at);
    section->tokens[section->count] = (Token){0};
    return *at ? at + 1 : NULL;
}

static bool meets(double value, const char *condition)
{
    size_t signs = strspn(condition, "<>=");
    double bound = strtod(condition + signs, NULL);
    return memchr(condition, value < bound ? '<' : value > bound ? '>' : '=', signs);
}

/* Returns whether the section has its own way to show that the value is negative. */
static bool choose_section(Section *section, const char *format, double value)
{
    const char *second = read_section(section, format);
    if (!second || *second == '@')
        return false;
    const char *first_condition = section->condition;
    if (first_condition ? meets(value, first_condition) : value > 0)
        return false;
    const char *third = read_section(section, second);
    bool has_third = third && *third != '@';
    if (section->condition ? meets(value, section->condition) : value < 0 || (first_condition && !has_third))
        return section->condition ? !meets(0, section->condition) : !first_condition;
    read_section(section, has_third ? third : first_condition ? "General" : format);
    return false;
}

static bool is_placeholder(const Token *token)
{
    return token->kind == '0' || token->kind == '#' || token->kind == '?';
}

static void append_token(Buffer *text, const Token *token)
{
    buffer_append(text, token->text, token->length);
}

/* ---- Numbers ---- */

/* The digits of `value` x 10^shift, rounded half up to `decimals` places. The last `decimals` of them are the fraction,
 * and the whole part has no leading zero. */
static char *rounded_digits(double value, int shift, int decimals)
{
    char scientific[32];
    snprintf(scientific, sizeof scientific, "%.*e", DIGITS_KEPT - 1, value);
    int exponent = (int)strtol(strchr(scientific, 'e') + 1, NULL, 10);
    int kept = value == 0 ? -1 : exponent + 1 + shift + decimals;
    scientific[1] = scientific[0];
    const char *significant = scientific + 1;
    int64_t leading = 0;
    for (int i = 0; i < min64(kept, DIGITS_KEPT); i++)
        leading = 10 * leading + significant[i] - '0';
    leading += kept >= 0 && kept < DIGITS_KEPT && significant[kept] >= '5';
    int zeros = (int)max64(kept - DIGITS_KEPT, 0);
    return string_format("%.*" PRId64 "%.*d", (int)max64(decimals - zeros, 0), leading, zeros, 0);
}

static void append_general(Buffer *text, double value)
{
    if (value >= 1e-4 || value < 1e-9) {
        buffer_printf(text, "%.*G", DIGITS_KEPT, value);
        return;
    }
    buffer_printf(text, "%.*f", DIGITS_KEPT - 1 - (int)floor(log10(value)), value);
    while (text->items[text->count - 1] == '0')
        text->items[--text->count] = '\0';
}

static int count_placeholders(const Token *from, const Token *to)
{
    int count = 0;
    for (; from < to; from++)
        count += is_placeholder(from);
    return count;
}

/* Fills the placeholders from the right with `count` digits. The first takes all that are left over. */
static void append_whole(Buffer *text, const Token *from, const Token *to, const char *digits, int count, bool groups)
{
    int place = count_placeholders(from, to), next = count; /* of the digit, counting from the right and from 1 */
    for (const Token *token = from; token < to; token++) {
        if (!is_placeholder(token)) {
            if (token->kind != ',')
                append_token(text, token);
            continue;
        }
        for (next = place > next && token->kind == '0' ? place : next; next >= place; next--) {
            buffer_append(text, next > count ? "0" : digits + count - next, 1);
            buffer_append(text, ",", groups && next > 1 && next % 3 == 1);
        }
        place--;
    }
    if (count_placeholders(from, to) == 0 && to->kind == '.')
        buffer_append(text, digits, count);
}

static void append_decimals(Buffer *text, const Token *from, const Token *to, const char *digits)
{
    for (const Token *token = from; token < to; token++) {
        if (is_placeholder(token)) {
            buffer_append(text, digits, token->kind == '0' || digits[strspn(digits, "0")]);
            digits++;
        } else if (token->kind == '.') {
            buffer_append(text, ".", token[1].kind == '0' || digits[strspn(digits, "0")]);
        } else if (token->kind != ',') {
            append_token(text, token);
        }
    }
}

static const Token *find_token(const Token *from, char kind)
{
    while (from->kind && from->kind != kind)
        from++;
    return from;
}

/* Returns whether any digit is not 0. */
static bool append_decimal_number(Buffer *text, const Section *section, double value)
{
    const Token *first = section->tokens, *last = first + section->count, *end = find_token(first, EXPONENT);
    const Token *point = find_token(first, '.') < end ? find_token(first, '.') : end;
    int shift = 0, decimals = count_placeholders(point, end), wholes = count_placeholders(first, point);
    bool groups = false;
    for (const Token *token = first; token < end; token++) {
        bool is_mark = token->kind == ',' && count_placeholders(first, token) > 0;
        bool is_inner = is_mark && count_placeholders(token, point) > 0;
        groups |= is_inner;
        shift += token->kind == '%' ? 2 : is_mark && !is_inner ? -3 : 0; /* "0,," is in millions */
    }
    int exponent = 0;
    if (end < last && value > 0) { /* in "##0.0E+0" it is a multiple of three */
        int step = (int)max64(wholes, 1);
        exponent = step * (int)floor(floor(log10(value)) / step);
        AUTO_FREE char *tried = rounded_digits(value, -exponent, decimals);
        exponent += (int)strlen(tried) - decimals > step ? step : 0;
    }
    AUTO_FREE char *digits = rounded_digits(value, shift - exponent, decimals);
    int count = (int)strlen(digits) - decimals;
    append_whole(text, first, point, digits, count, groups);
    append_decimals(text, point, end, digits + count);
    if (end < last) {
        AUTO_FREE char *power = string_format("%d", abs(exponent));
        buffer_printf(text, "%c%s", end->text[0], exponent < 0 ? "-" : end->text[1] == '+' ? "+" : "");
        append_whole(text, end + 1, last, power, (int)strlen(power), false);
    }
    return digits[strspn(digits, "0")] != '\0';
}

/* "# ?/?" takes the nearest fraction with one digit below, and "# ?/8" eighths. */
static void append_fraction(Buffer *text, const Section *section, const Token *slash, double value)
{
    enum { MOST_DIGITS = 4 };
    const Token *numerator = slash, *rest = slash + 1;
    while (numerator > section->tokens && is_placeholder(numerator - 1))
        numerator--;
    int64_t fixed = strtol(slash->text + 1, NULL, 10), most = 1;
    for (int i = 0; is_placeholder(rest) || (rest->kind && isdigit((uint8_t)*rest->text)); rest++)
        most *= i++ < MOST_DIGITS ? 10 : 1;
    double whole = count_placeholders(section->tokens, numerator) > 0 ? floor(value) : 0, part = value - whole;
    double below = fixed > 0 ? (double)fixed : 1;
    for (int64_t tried = 2; fixed <= 0 && tried < most; tried++)
        if (fabs(part - round(part * (double)tried) / (double)tried) < fabs(part - round(part * below) / below) - 1e-12)
            below = (double)tried;
    double above = round(part * below);
    bool is_whole = count_placeholders(section->tokens, numerator) > 0 && (above == 0 || above == below);
    whole += is_whole && above > 0;
    AUTO_FREE char *digits = string_format("%.0f", whole);
    AUTO_FREE Buffer start = {0};
    buffer_append(&start, "", 0);
    append_whole(&start, section->tokens, numerator, digits, whole > 0 || is_whole ? (int)strlen(digits) : 0, false);
    buffer_printf(text, "%s", start.items + strspn(start.items, " "));
    if (!is_whole)
        buffer_printf(text, "%.0f/%.0f", above, below);
    for (; rest->kind; rest++)
        append_token(text, rest);
}

/* Returns whether a negative value still needs its sign. */
static bool append_number(Buffer *text, const Section *section, double value)
{
    const Token *first = section->tokens, *slash = find_token(first, '/');
    if (find_token(first, GENERAL)->kind) {
        for (const Token *token = first; token->kind; token++)
            if (token->kind == GENERAL)
                append_general(text, value);
            else
                append_token(text, token);
    } else if (slash->kind && slash > first && is_placeholder(slash - 1) && value < 1e15 &&
               (slash[1].kind == '?' || slash[1].kind == '#' || (slash->text[1] >= '1' && slash->text[1] <= '9'))) {
        append_fraction(text, section, slash, value);
    } else {
        return append_decimal_number(text, section, value);
    }
    return true;
}

/* ---- Dates and times ---- */

static void append_name(Buffer *text, const char *name, int letters)
{
    buffer_append(text, name, letters == 3 ? 3 : letters == 5 ? 1 : (int64_t)strlen(name));
}

/* An m is minutes after hours or before seconds. */
static void find_minutes(Section *section)
{
    Token *previous = NULL;
    for (Token *token = section->tokens; token->kind; token++) {
        if (!strchr("ymdhs", token->kind))
            continue;
        if (token->kind == 'm' && token->length <= 2 && (token->is_elapsed || (previous && previous->kind == 'h')))
            token->kind = MINUTE;
        if (token->kind == 's' && previous && previous->kind == 'm' && previous->length <= 2)
            previous->kind = MINUTE;
        previous = token;
    }
}

static struct tm calendar_of(int64_t days, bool from_1904)
{
    bool is_phantom = !from_1904 && days == LEAP_DAY_1900;
    days += from_1904 ? DAYS_1900_TO_1904 : days < LEAP_DAY_1900;
    struct tm date;
    gmtime_r(&(time_t){(days - DAYS_1900_TO_1970) * DAY}, &date);
    date.tm_mday += is_phantom;
    return date;
}

static void append_date(Buffer *text, Section *section, double value, bool from_1904)
{
    static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                         "July",    "August",   "September", "October", "November", "December"};
    static const char *const days[] = {"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
    find_minutes(section);
    const Token *last = section->tokens + section->count;
    int decimals = (int)min64(count_placeholders(find_token(section->tokens, 's'), last), 3);
    int64_t per_second = (int64_t)pow(10, decimals), ticks = llround(value * DAY * (double)per_second);
    int64_t seconds = ticks / per_second, hour = seconds / 3600 % 24;
    struct tm date = calendar_of(seconds / DAY, from_1904);
    bool has_meridiem = find_token(section->tokens, MERIDIEM)->kind;
    for (const Token *token = section->tokens; token < last; token++) {
        int width = token->length > 1 ? 2 : 1;
        if (token->kind == 'y')
            buffer_printf(text, "%02d", (1900 + date.tm_year) % (token->length > 2 ? 10000 : 100));
        else if ((token->kind == 'm' || token->kind == 'd') && token->length > 2)
            append_name(text, token->kind == 'm' ? months[date.tm_mon] : days[date.tm_wday], token->length);
        else if (token->kind == 'm' || token->kind == 'd')
            buffer_printf(text, "%0*d", width, token->kind == 'm' ? date.tm_mon + 1 : date.tm_mday);
        else if (token->kind == 'h')
            buffer_printf(text, "%0*" PRId64, width,
                          token->is_elapsed ? seconds / 3600
                          : has_meridiem    ? (hour + 11) % 12 + 1
                                            : hour);
        else if (token->kind == MINUTE || token->kind == 's')
            buffer_printf(text, "%0*" PRId64, width,
                          seconds / (token->kind == MINUTE ? 60 : 1) % (token->is_elapsed ? INT64_MAX : 60));
        else if (token->kind == MERIDIEM)
            buffer_printf(text, "%.*s", token->length / 2, hour < 12 ? "AM" : "PM");
        else if (token->kind == '0' && per_second > 1)
            buffer_printf(text, "%d", (int)(ticks / (per_second /= 10) % 10));
        else
            append_token(text, token);
    }
}

double iso_date_serial(const char *text, bool from_1904)
{
    struct tm date = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
    if (!rest && !(rest = strptime(text, "%Y-%m-%d", &date)))
        return NAN;
    double days = ((double)timegm(&date) + (*rest == '.' ? strtod(rest, NULL) : 0)) / DAY + DAYS_1900_TO_1970;
    return from_1904 ? days - DAYS_1900_TO_1904 : days - (days < LEAP_DAY_1900 + 1);
}

static void append_trimmed(Buffer *text, const char *start)
{
    start += strspn(start, " ");
    int64_t length = (int64_t)strlen(start);
    while (length > 0 && start[length - 1] == ' ')
        length--;
    buffer_append(text, start, length);
}

void format_number(Buffer *text, double value, const char *format, bool from_1904)
{
    if (starts_with(format, "[$-F800]") || starts_with(format, "[$-x-sysdate]")) /* the reader's own long date */
        format = "yyyy-mm-dd";
    Section section;
    bool needs_sign = !choose_section(&section, *format ? format : "General", value) && value < 0;
    AUTO_FREE Buffer shown = {0};
    buffer_append(&shown, "", 0);
    bool is_duration = false;
    for (const Token *token = section.tokens; token->kind; token++)
        is_duration |= token->is_elapsed;
    if (!section.is_date)
        needs_sign &= append_number(&shown, &section, fabs(value));
    else if (fabs(value) < LAST_DAY + 1 && (value >= 0 || is_duration))
        append_date(&shown, &section, fabs(value), from_1904);
    else
        append_general(&shown, fabs(value)); /* where Excel shows ##### */
    buffer_append(text, "-", needs_sign);
    append_trimmed(text, shown.items);
}
