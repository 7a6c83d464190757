/* Porter's stemmer (1980), with the departures of NLTK's default mode, which published ROUGE scores depend on. */
#include "base/words.h"
#include "eval/metrics/rouge.h"

typedef struct {
    char *letters;
    int64_t length;
} Word;

/* Lists of these end with {0}. */
typedef struct {
    const char *from, *to;
} Rewrite;

static const Rewrite IRREGULAR[] = {
    {"skies", "sky"},
    {"sky", "sky"},
    {"dying", "die"},
    {"lying", "lie"},
    {"tying", "tie"},
    {"news", "news"},
    {"howe", "howe"},
    {"innings", "inning"},
    {"inning", "inning"},
    {"outings", "outing"},
    {"outing", "outing"},
    {"cannings", "canning"},
    {"canning", "canning"},
    {"proceed", "proceed"},
    {"exceed", "exceed"},
    {"succeed", "succeed"},
    {0},
};

static const Rewrite PLURALS[] = {{"sses", "ss"}, {"ies", "i"}, {"ss", "ss"}, {"s", ""}, {0}};

static const Rewrite DOUBLE_SUFFIXES[] = {
    {"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"},
    {"anci", "ance"},   {"izer", "ize"},    {"bli", "ble"},
    {"entli", "ent"},   {"eli", "e"},       {"ousli", "ous"},
    {"ization", "ize"}, {"ation", "ate"},   {"ator", "ate"},
    {"alism", "al"},    {"iveness", "ive"}, {"fulness", "ful"},
    {"ousness", "ous"}, {"aliti", "al"},    {"iviti", "ive"},
    {"biliti", "ble"},  {"fulli", "ful"},   {0},
};

static const Rewrite OUTER_SUFFIXES[] = {
    {"icate", "ic"}, {"ative", ""}, {"alize", "al"}, {"iciti", "ic"}, {"ical", "ic"}, {"ful", ""}, {"ness", ""}, {0},
};

static const Rewrite INNER_SUFFIXES[] = {
    {"al", ""},  {"ance", ""},  {"ence", ""}, {"er", ""},  {"ic", ""}, {"able", ""}, {"ible", ""},
    {"ant", ""}, {"ement", ""}, {"ment", ""}, {"ent", ""}, {"ou", ""}, {"ism", ""},  {"ate", ""},
    {"iti", ""}, {"ous", ""},   {"ive", ""},  {"ize", ""}, {0},
};

/* What the rules ask about the letters that a suffix would leave. */
typedef struct {
    int64_t measure; /* how often a consonant follows a vowel */
    bool has_vowel, ends_in_consonant;
    bool ends_short; /* as "hop" and "ow" do, and "hoop" and "snow" do not */
} Stem;

static Stem stem_before(const Word *word, int64_t suffix_length)
{
    Stem stem = {0};
    int64_t length = word->length - suffix_length;
    unsigned vowels = 0; /* a bit for each letter, the last lowest */
    for (int64_t i = 0; i < length; i++) {
        bool vowel = word->letters[i] == 'y' ? stem.ends_in_consonant : strchr("aeiou", word->letters[i]) != NULL;
        stem.measure += !vowel && (vowels & 1);
        stem.has_vowel |= vowel;
        stem.ends_in_consonant = !vowel;
        vowels = (vowels << 1 | vowel) & 7;
    }
    stem.ends_short = vowels == 2 && (length == 2 || !strchr("wxy", word->letters[length - 1]));
    return stem;
}

static bool has_suffix(const Word *word, const char *suffix)
{
    int64_t length = (int64_t)strlen(suffix);
    return word->length >= length && memcmp(word->letters + word->length - length, suffix, length) == 0;
}

static void append_e(Word *word)
{
    word->letters[word->length++] = 'e';
}

/* Only the first suffix that the word has is tried. */
static void rewrite_suffix(Word *word, const Rewrite *rule, int64_t least_measure)
{
    while (rule->from && !has_suffix(word, rule->from))
        rule++;
    if (!rule->from || stem_before(word, (int64_t)strlen(rule->from)).measure < least_measure)
        return;
    word->length -= (int64_t)strlen(rule->from);
    for (const char *letter = rule->to; *letter; letter++)
        word->letters[word->length++] = *letter;
}

static void strip_plural(Word *word)
{
    if (word->length == 4 && has_suffix(word, "ies"))
        word->length--;
    else
        rewrite_suffix(word, PLURALS, 0);
}

/* What "-ed" or "-ing" did to the spelling is undone: "hoping" is "hope", and "hopping" is "hop". */
static void mend_verb(Word *word)
{
    Stem stem = stem_before(word, 0);
    char last = word->letters[word->length - 1];
    if (word->length >= 2 && stem.ends_in_consonant && word->letters[word->length - 2] == last)
        word->length -= !strchr("lsz", last);
    else if (has_suffix(word, "at") || has_suffix(word, "bl") || has_suffix(word, "iz") ||
             (stem.measure == 1 && stem.ends_short))
        append_e(word);
}

static void strip_participle(Word *word)
{
    int64_t ending = has_suffix(word, "ed") ? 2 : has_suffix(word, "ing") ? 3 : 0;
    if (has_suffix(word, "ied")) {
        word->length -= word->length == 4 ? 1 : 2;
    } else if (has_suffix(word, "eed")) {
        word->length -= stem_before(word, 3).measure > 0;
    } else if (ending > 0 && stem_before(word, ending).has_vowel) {
        word->length -= ending;
        mend_verb(word);
    }
}

static void strip_derivations(Word *word)
{
    if (word->length > 2 && has_suffix(word, "y") && stem_before(word, 1).ends_in_consonant)
        word->letters[word->length - 1] = 'i';
    if (has_suffix(word, "alli") && stem_before(word, 4).measure > 0)
        word->length -= 2;
    if (has_suffix(word, "logi"))
        word->length -= stem_before(word, 3).measure > 0;
    else
        rewrite_suffix(word, DOUBLE_SUFFIXES, 1);
    rewrite_suffix(word, OUTER_SUFFIXES, 1);
    if (has_suffix(word, "sion") || has_suffix(word, "tion"))
        word->length -= stem_before(word, 3).measure > 1 ? 3 : 0;
    else
        rewrite_suffix(word, INNER_SUFFIXES, 2);
}

static void tidy_end(Word *word)
{
    Stem stem = stem_before(word, 1);
    if (has_suffix(word, "e") && (stem.measure > 1 || (stem.measure == 1 && !stem.ends_short)))
        word->length--;
    if (has_suffix(word, "ll") && stem_before(word, 1).measure > 1)
        word->length--;
}

void stem_word(char *word)
{
    for (const Rewrite *irregular = IRREGULAR; irregular->from; irregular++) {
        if (equal(word, irregular->from)) {
            memcpy(word, irregular->to, strlen(irregular->to) + 1);
            return;
        }
    }
    Word stem = {word, (int64_t)strlen(word)};
    if (stem.length <= 2)
        return;
    strip_plural(&stem);
    strip_participle(&stem);
    strip_derivations(&stem);
    tidy_end(&stem);
    word[stem.length] = '\0';
}
