#include "base/words.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

static Phrase scaled(double value, double base, const char *const *units, int unit_count)
{
    int unit = 0;
    for (; value >= base && unit + 1 < unit_count; unit++)
        value /= base;
    Phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.*f%s", unit > 0 && value < 100, value, units[unit]);
    return phrase;
}

Phrase human_bytes(double bytes)
{
    static const char *const units[] = {" bytes", " KiB", " MiB", " GiB", " TiB", " PiB"};
    return scaled(bytes, 1024, units, COUNT_OF(units));
}

Phrase human_count(double count)
{
    static const char *const units[] = {"", "k", "M", "B", "T"};
    return scaled(count, 1000, units, COUNT_OF(units));
}

Phrase human_duration(double seconds)
{
    static const struct {
        double seconds;
        const char *name;
        bool fractions;
    } units[] = {{1, "s", false},       {60, "min", false},        {3600, "hours", true},
                 {86400, "days", true}, {2629800, "months", true}, {31557600, "years", true}};
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds >= 2 * units[unit + 1].seconds)
        unit++;
    double value = seconds / units[unit].seconds;
    Phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", units[unit].fractions && value < 10, value, units[unit].name);
    return phrase;
}

Phrase exact_number(double value)
{
    Phrase phrase;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(phrase.text, sizeof phrase.text, "%.*g", digits, value);
        if (strtod(phrase.text, NULL) == value)
            break;
    }
    return phrase;
}

int edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 64 }; /* more than any name that we suggest */
    int rows = (int)strnlen(a, LONGEST), cols = (int)strnlen(b, LONGEST);
    int cost[LONGEST + 1][LONGEST + 1] = {0};
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= cols; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = min64(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]), min64(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = min64(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][cols];
}

bool matches_any(bool (*test)(const char *, const char *), const char *text, const char *const *words)
{
    while (*words && !test(text, *words))
        words++;
    return *words;
}

int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool word_is_among(const char *word, size_t length, const char *words)
{
    for (size_t n; *words; words += n + (words[n] == ' ')) {
        n = strcspn(words, " ");
        if (n == length && strncasecmp(word, words, length) == 0)
            return true;
    }
    return false;
}
