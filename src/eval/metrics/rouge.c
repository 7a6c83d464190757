#include "eval/metrics/rouge.h"

#include "base/words.h"
#include "tokenizer/string_map.h"

enum { LONGEST_UNSTEMMED = 3 };

/* Python's str.lower(), except that the two small sigmas become one, wherever they stand. */
static Buffer lower_case(const char *text)
{
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, FINAL_SIGMA = 0x3c2, SIGMA = 0x3c3 };
    Buffer lower = {0};
    buffer_append(&lower, "", 0);
    StringView span = view_of(text);
    for (int64_t at = 0; at < span.length;) {
        int32_t character = character_next(span, &at);
        character_append(&lower, character == FINAL_SIGMA ? SIGMA : character_lower(character));
        if (character == DOTTED_CAPITAL_I)
            character_append(&lower, DOT_ABOVE);
    }
    return lower;
}

/* Words */

typedef enum { BETWEEN_WORDS, IN_WORD, OWN_WORD, ON_PREVIOUS } Role;

static Role ascii_role(int32_t character)
{
    return (character >= 'a' && character <= 'z') || (character >= '0' && character <= '9') ? IN_WORD : BETWEEN_WORDS;
}

static Role unicode_role(int32_t character)
{
    static const struct {
        int32_t first, last;
    } unspaced[] = {
        {0x0e00, 0x0eff},   /* Thai, Lao */
        {0x1000, 0x109f},   /* Myanmar */
        {0x1780, 0x17ff},   /* Khmer */
        {0x1950, 0x19df},   /* Tai Le, New Tai Lue */
        {0x1a20, 0x1aaf},   /* Tai Tham */
        {0x1b00, 0x1b7f},   /* Balinese */
        {0x3000, 0xa48f},   /* kana, Bopomofo, Han, Yi */
        {0xa980, 0xa9df},   /* Javanese */
        {0xf900, 0xfaff},   /* more Han */
        {0x20000, 0x3ffff}, /* and the rest of it */
    };
    if (character < 0x80)
        return ascii_role(character);
    if (!character_is_word(character))
        return BETWEEN_WORDS;
    if (character_is_mark(character))
        return ON_PREVIOUS;
    for (size_t i = 0; i < COUNT_OF(unspaced); i++)
        if (character >= unspaced[i].first && character <= unspaced[i].last)
            return OWN_WORD;
    return IN_WORD;
}

static int32_t number_word(StringMap *word_ids, StringView spelling)
{
    AUTO_FREE Buffer word = {0};
    buffer_append(&word, spelling.bytes, spelling.length);
    bool is_ascii = true;
    for (int64_t i = 0; i < word.count; i++)
        is_ascii &= (uint8_t)word.items[i] < 0x80;
    if (is_ascii && word.count > LONGEST_UNSTEMMED)
        stem_word(word.items);
    return string_map_add(word_ids, view_of(word.items));
}

static Ids split_words(StringMap *word_ids, StringView text, Role (*role_of)(int32_t))
{
    Ids words = {0};
    for (int64_t end = 0; end < text.length;) {
        int64_t start = end;
        Role first = role_of(character_next(text, &end));
        if (first == BETWEEN_WORDS || first == ON_PREVIOUS)
            continue;
        for (int64_t next = end; next < text.length; end = next) {
            Role role = role_of(character_next(text, &next));
            if (role != ON_PREVIOUS && (role != IN_WORD || first != IN_WORD))
                break;
        }
        ARRAY_PUSH(&words, number_word(word_ids, view_part(text, start, end)));
    }
    return words;
}

static Ids ascii_words(StringMap *word_ids, const char *text)
{
    AUTO_FREE Buffer lower = lower_case(text);
    return split_words(word_ids, view_of_buffer(&lower), ascii_role);
}

static Ids unicode_words(StringMap *word_ids, const char *text)
{
    AUTO_FREE char *folded = text_folded(text);
    return split_words(word_ids, view_of(folded), unicode_role);
}

/* ROUGE */

typedef Ids Splitter(StringMap *word_ids, const char *text);
typedef double Comparison(const Ids *text, const Ids *reference);

static double f_measure(int64_t common, int64_t in_text, int64_t in_reference)
{
    return common > 0 ? 2.0 * (double)common / (double)(in_text + in_reference) : 0;
}

static double common_grams(const Ids *text, const Ids *reference, int n)
{
    AUTO_STRING_MAP grams = {0};
    AUTO_FREE int64_t *unmatched = NEW_ARRAY(int64_t, text->count + 1);
    int64_t bytes = n * (int64_t)sizeof *text->items, common = 0;
    for (int64_t i = 0; i + n <= text->count; i++)
        unmatched[string_map_add(&grams, (StringView){(const char *)(text->items + i), bytes})]++;
    for (int64_t i = 0; i + n <= reference->count; i++) {
        int32_t gram = string_map_find(&grams, (StringView){(const char *)(reference->items + i), bytes});
        common += gram >= 0 && unmatched[gram]-- > 0;
    }
    return f_measure(common, text->count - n + 1, reference->count - n + 1);
}

static double common_words(const Ids *text, const Ids *reference)
{
    return common_grams(text, reference, 1);
}

static double common_pairs(const Ids *text, const Ids *reference)
{
    return common_grams(text, reference, 2);
}

static double common_subsequence(const Ids *text, const Ids *reference)
{
    /* longest[j] is the longest subsequence common to the reference so far and the text's first j words. */
    AUTO_FREE int64_t *longest = NEW_ARRAY(int64_t, text->count + 1);
    for (int64_t i = 0; i < reference->count; i++) {
        for (int64_t j = 1, diagonal = 0; j <= text->count; j++) {
            int64_t above = longest[j];
            longest[j] = reference->items[i] == text->items[j - 1] ? diagonal + 1 : max64(above, longest[j - 1]);
            diagonal = above;
        }
    }
    return f_measure(longest[text->count], text->count, reference->count);
}

static double rouge(const char *text, const char *reference, Splitter *split, Comparison *compare)
{
    AUTO_STRING_MAP word_ids = {0};
    AUTO_FREE Ids made = split(&word_ids, text), wanted = split(&word_ids, reference);
    return compare(&made, &wanted);
}

double rouge_1(const char *text, const char *reference)
{
    return rouge(text, reference, ascii_words, common_words);
}

double rouge_2(const char *text, const char *reference)
{
    return rouge(text, reference, ascii_words, common_pairs);
}

double rouge_l(const char *text, const char *reference)
{
    return rouge(text, reference, ascii_words, common_subsequence);
}

double unicode_rouge_1(const char *text, const char *reference)
{
    return rouge(text, reference, unicode_words, common_words);
}

double unicode_rouge_2(const char *text, const char *reference)
{
    return rouge(text, reference, unicode_words, common_pairs);
}

double unicode_rouge_l(const char *text, const char *reference)
{
    return rouge(text, reference, unicode_words, common_subsequence);
}

/* Exact match */

static char *bare_words(const char *text)
{
    AUTO_FREE Buffer lower = lower_case(text);
    Buffer bare = {0};
    buffer_append(&bare, "", 0);
    bool after_space = false;
    for (int64_t at = 0; at < lower.count;) {
        int32_t character = character_next(view_of_buffer(&lower), &at);
        bool is_punctuation = character > ' ' && character <= '~' && ascii_role(character) == BETWEEN_WORDS;
        if (character_is_space(character)) {
            after_space = bare.count > 0;
        } else if (!is_punctuation) {
            buffer_append(&bare, " ", after_space);
            character_append(&bare, character);
            after_space = false;
        }
    }
    return bare.items;
}

double exact_match(const char *text, const char *reference)
{
    StringView made = view_trimmed(text), wanted = view_trimmed(reference);
    return made.length == wanted.length && memcmp(made.bytes, wanted.bytes, made.length) == 0;
}

double normalized_exact_match(const char *text, const char *reference)
{
    AUTO_FREE char *made = bare_words(text), *wanted = bare_words(reference);
    return equal(made, wanted);
}

static char *without_articles(const char *text)
{
    AUTO_FREE char *bare = bare_words(text);
    StringView view = view_of(bare);
    for (int64_t at = 0; at < view.length;) {
        int64_t start = at, end = at;
        while (at < view.length && character_is_alphanumeric(character_next(view, &at)))
            end = at;
        if (word_is_among(bare + start, end - start, "a an the"))
            memset(bare + start, ' ', end - start);
    }
    return bare_words(bare);
}

double squad_exact_match(const char *text, const char *reference)
{
    AUTO_FREE char *made = without_articles(text), *wanted = without_articles(reference);
    return equal(made, wanted);
}
