/* This is the only file that includes PCRE2. Its \s also takes U+180E, so white space is spelt out. Its \w, \d, \b, \h,
 * anchors, scripts and nested classes differ from Oniguruma's too, and no published pattern that we know needs them. */
#include "tokenizer/regex.h"

#include <ctype.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/words.h"

#define SPACE "\\t-\\r\\x{85}\\p{Z}"

struct Regex {
    pcre2_code *code;
};

/* The length of the element at `at` if both engines read it alike, or else 0. */
static size_t common_element(const char *at, bool in_class)
{
    if (starts_with(at, "\\p{") || starts_with(at, "\\P{")) {
        size_t length = strcspn(at, "}") + 1; /* a general category has one letter or two */
        return at[length - 1] && length <= strlen("\\p{Lu}") && strchr("LMNPSZC", at[3]) ? length : 0;
    }
    if (*at == '\\')
        return at[1] && (strchr("rntf", at[1]) || ispunct((unsigned char)at[1])) ? 2 : 0;
    if (in_class)
        return *at != '[' && !starts_with(at, "&&");
    if (starts_with(at, "(?i:"))
        return 4;
    if (starts_with(at, "(?") || starts_with(at, "(*"))
        return at[1] == '?' && at[2] && strchr(":=!", at[2]) ? 3 : 0;
    return !strchr("^$", *at) && !starts_with(at, "}+") && !starts_with(at, "}?") && !starts_with(at, "{,") &&
           !starts_with(at, "[]") && !starts_with(at, "[^]");
}

static bool translate(const char *pattern, Buffer *out, Error *err)
{
    bool in_class = false;
    for (const char *at = pattern; *at;) {
        if (starts_with(at, "\\s") || (starts_with(at, "\\S") && !in_class)) {
            buffer_printf(out, "%s", in_class ? SPACE : at[1] == 's' ? "[" SPACE "]" : "[^" SPACE "]");
            at += 2;
            continue;
        }
        size_t length = common_element(at, in_class);
        if (length == 0)
            return refuse(err, "pawl does not implement the regular expression %.200s, at byte %td", pattern,
                          at - pattern);
        in_class = *at == '[' || (in_class && *at != ']');
        buffer_append(out, at, (int64_t)length);
        at += length;
    }
    return true;
}

Regex *regex_compile(const char *pattern, Error *err)
{
    AUTO_FREE Buffer translated = {0};
    buffer_append(&translated, "", 0);
    if (!translate(pattern, &translated, err))
        return NULL;
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)translated.items, translated.count, PCRE2_UTF, &problem, &offset, NULL);
    uint32_t matches_nothing = 1;
    if (code)
        pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing) {
        refuse(err, "pawl does not implement the regular expression %.200s, which %s", pattern,
               code ? "can match an empty text" : "PCRE2 cannot compile");
        pcre2_code_free(code);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where that is forbidden, PCRE2 interprets the pattern */
    Regex *regex = NEW(Regex);
    regex->code = code;
    return regex;
}

void regex_free(Regex *regex)
{
    if (regex)
        pcre2_code_free(regex->code);
    free(regex);
}

bool regex_split(const Regex *regex, StringView text, PartVisitor *visit, void *context, Error *err)
{
    pcre2_match_data *match = required(pcre2_match_data_create(1, NULL));
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
    bool ok = true;
    for (int64_t at = 0, start, end; ok && at < text.length; at = end) {
        int status = pcre2_match(regex->code, (PCRE2_SPTR)text.bytes, text.length, at, PCRE2_NO_UTF_CHECK, match, NULL);
        start = status < 0 ? text.length : (int64_t)found[0];
        end = status < 0 ? text.length : (int64_t)found[1];
        if (status < 0 && status != PCRE2_ERROR_NOMATCH)
            ok = failure(err, "PCRE2 could not split a text into words (error %d)", status);
        ok = ok && (start == at || visit(context, view_part(text, at, start))) &&
             (start == end || visit(context, view_part(text, start, end)));
    }
    pcre2_match_data_free(match);
    return ok;
}
