/* The patterns are sorted, so those that share a prefix lie together and each byte of text narrows one range. */
#include "tokenizer/matcher.h"

void matcher_add(Matcher *matcher, StringView text, int32_t id, Token flags, TextPosition next_position)
{
    if (text.length == 0)
        return;
    ARRAY_PUSH(&matcher->patterns,
               (Pattern){string_format("%.*s", (int)text.length, text.bytes), id, flags, next_position});
    matcher->starts[(uint8_t)text.bytes[0]] = true;
}

static int by_text(const void *a, const void *b)
{
    const Pattern *first = a, *second = b;
    int order = strcmp(first->text, second->text);
    return order ? order : first->id - second->id;
}

void matcher_finish(Matcher *matcher)
{
    if (matcher->patterns.count)
        qsort(matcher->patterns.items, matcher->patterns.count, sizeof(Pattern), by_text);
}

void matcher_free(Matcher *matcher)
{
    for (int64_t i = 0; i < matcher->patterns.count; i++)
        free(matcher->patterns.items[i].text);
    free(matcher->patterns.items);
}

/* The first pattern in [low, high) whose byte at `depth` is at least `byte`. */
static int64_t first_from(const Pattern *patterns, int64_t low, int64_t high, int64_t depth, int byte)
{
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if ((uint8_t)patterns[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_wanted(const Pattern *pattern, int32_t special)
{
    return !pattern->flags.special || special == EVERY_SPECIAL_TOKEN || special == pattern->id;
}

static Match longest_at(const Matcher *matcher, StringView text, int64_t start, int32_t special)
{
    const Pattern *patterns = matcher->patterns.items;
    Match match = {.start = start};
    int64_t low = 0, high = matcher->patterns.count;
    for (int64_t depth = 0; low < high && start + depth < text.length && text.bytes[start + depth]; depth++) {
        uint8_t byte = text.bytes[start + depth];
        low = first_from(patterns, low, high, depth, byte);
        high = first_from(patterns, low, high, depth, byte + 1);
        if (low < high && !patterns[low].text[depth + 1] && is_wanted(&patterns[low], special))
            match = (Match){&patterns[low], start, start + depth + 1};
    }
    return match;
}

static bool touches_word(StringView text, Match match)
{
    return (match.start > 0 && character_is_word(character_before(text, &match.start))) ||
           (match.end < text.length && character_is_word(character_next(text, &match.end)));
}

Match matcher_find(const Matcher *matcher, StringView text, int64_t from, int32_t special)
{
    for (int64_t at = from; at < text.length; at++) {
        if (!matcher->starts[(uint8_t)text.bytes[at]])
            continue;
        Match match = longest_at(matcher, text, at, special);
        if (!match.pattern)
            continue;
        if (match.pattern->flags.single_word && touches_word(text, match)) {
            at = match.end - 1;
            continue;
        }
        if (match.pattern->flags.lstrip)
            match.start = from + spaces_before(view_part(text, from, at), at - from);
        if (match.pattern->flags.rstrip)
            match.end = spaces_after(text, match.end);
        return match;
    }
    return (Match){NULL, text.length, text.length};
}
