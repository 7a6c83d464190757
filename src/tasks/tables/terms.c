#include "tasks/tables/terms.h"

#include <pthread.h>

#include "base/random.h"
#include "tokenizer/characters.h"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/* FNV-1a, without ASCII's case or a number's commas. */
static uint64_t hash_of(const char *text, int64_t length)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (int64_t i = 0; i < length; i++)
        if (text[i] != ',')
            hash = (hash ^ (uint8_t)(is_letter(text[i]) ? text[i] | 0x20 : text[i])) * 0x100000001b3U;
    return random_mix(hash);
}

static Term term_of(const char *text, int64_t stem, int64_t length, bool is_number)
{
    uint64_t hash = hash_of(text, stem), ending = stem < length ? hash_of(text + stem, length - stem) : hash >> 32;
    Term term = (uint32_t)hash << 5 | (ending & 15) << 1 | is_number;
    return term ? term : 2;
}

static inline bool ends_in(const char *word, int64_t length, const char *ending)
{
    int64_t start = length - (int64_t)strlen(ending);
    for (int64_t i = start; start >= 0 && i < length; i++)
        if ((word[i] | 0x20) != ending[i - start])
            return false;
    return start >= 0;
}

/* A crude English stemmer. It only has to treat a question and a cell alike. */
static int64_t stem_length(const char *word, int64_t length)
{
    enum { SHORTEST = 3 };
    length -= length > SHORTEST && ends_in(word, length, "s") && !ends_in(word, length, "ss");
    if (length >= SHORTEST + 3 && ends_in(word, length, "ing"))
        length -= 3;
    else if (length >= SHORTEST + 2 && ends_in(word, length, "ed"))
        length -= 2;
    while (length > SHORTEST &&
           (ends_in(word, length, "e") || ends_in(word, length, "i") || ends_in(word, length, "y")))
        length--;
    return length;
}

static bool starts_thousands(const char *text)
{
    return text[0] == ',' && is_digit(text[1]) && is_digit(text[2]) && is_digit(text[3]) && !is_digit(text[4]);
}

/* These two return what follows the term. */
static const char *add_number(const char *text, Terms *terms)
{
    while (text[0] == '0' && is_digit(text[1]))
        text++;
    const char *end = text;
    while (is_digit(*end) || (*end == '.' && is_digit(end[1])) || starts_thousands(end))
        end++;
    ARRAY_PUSH(terms, term_of(text, end - text, end - text, true));
    bool is_ordinal =
        is_letter(end[0]) && is_letter(end[1]) && !is_letter(end[2]) &&
        (ends_in(end, 2, "st") || ends_in(end, 2, "nd") || ends_in(end, 2, "rd") || ends_in(end, 2, "th"));
    return end + (is_ordinal ? 2 : 0);
}

/* Chinese and Japanese have no spaces, so each wide character is a word. It passes over a character that is in none. */
static const char *add_word(const char *text, Terms *terms)
{
    int64_t length = 0;
    for (;;) {
        while (is_letter(text[length]))
            length++;
        if ((uint8_t)text[length] < 0x80)
            break;
        int64_t next = length;
        int32_t character = character_next((StringView){text, length + (int64_t)strnlen(text + length, 4)}, &next);
        bool is_part = character_is_alphanumeric(character) || character_is_mark(character);
        if (!is_part && length == 0)
            return text + next;
        if (!is_part || character_width(character) == 2) {
            length = length ? length : next;
            break;
        }
        length = next;
    }
    ARRAY_PUSH(terms, term_of(text, stem_length(text, length), length, false));
    return text + length;
}

void terms_find(const char *text, Terms *terms)
{
    const char *at = text;
    while (*at && (uint8_t)*at < 0x80)
        at++;
    AUTO_FREE char *folded = *at ? text_folded_bare(text) : NULL;
    for (at = folded ? folded : text; *at;) {
        if (is_digit(*at))
            at = add_number(at, terms);
        else
            at = is_letter(*at) || (uint8_t)*at >= 0x80 ? add_word(at, terms) : at + 1;
    }
}

void terms_find_doers(const char *question, Terms *terms)
{
    const char *who = strcasestr(question, "who "), *verb = who ? who + strlen("who ") : "";
    int64_t length = 0;
    while (is_letter(verb[length]))
        length++;
    if (length == 0)
        return;
    int stem = (int)stem_length(verb, length);
    AUTO_FREE char *doers =
        string_format("%.*ser %.*sor %.*sier %.*s%cer", stem, verb, stem, verb, stem, verb, stem, verb, verb[stem - 1]);
    terms_find(doers, terms);
}

/* With room enough, since a thread that failed to allocate would never leave pthread_once(). */
static Term stop_word_room[64];
static Terms stop_words = {stop_word_room, .capacity = COUNT_OF(stop_word_room)};

static void find_stop_words(void)
{
    terms_find("a an the of in on at to for from by with as and or than that this these those there it its s t "
               "is are was were be been has have had do does did what which who whom whose when where how many much "
               "he she his her they their i me not",
               &stop_words);
}

bool term_is_stop_word(Term term)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_stop_words);
    for (int64_t i = 0; i < stop_words.count; i++)
        if (stop_words.items[i] == term)
            return true;
    return false;
}
