/* The spellings are sorted, so those that share a prefix lie together and each byte of text narrows one range. */
#include "tokenizer/matcher.h"

void matcher_add(Matcher *matcher, StringView text, int32_t id, Token flags, Place then)
{
    if (text.length == 0)
        return;
    ARRAY_PUSH(&matcher->spellings, (Spelling){string_format("%.*s", (int)text.length, text.bytes), id, flags, then});
    matcher->starts[(uint8_t)text.bytes[0]] = true;
}

static int by_text(const void *a, const void *b)
{
    const Spelling *first = a, *second = b;
    int order = strcmp(first->text, second->text);
    return order ? order : first->id - second->id;
}

void matcher_finish(Matcher *matcher)
{
    if (matcher->spellings.count)
        qsort(matcher->spellings.items, matcher->spellings.count, sizeof(Spelling), by_text);
}

void matcher_free(Matcher *matcher)
{
    for (int64_t i = 0; i < matcher->spellings.count; i++)
        free(matcher->spellings.items[i].text);
    free(matcher->spellings.items);
}

/* The first spelling in [low, high) whose byte at `depth` is at least `byte`. */
static int64_t first_from(const Spelling *spellings, int64_t low, int64_t high, int64_t depth, int byte)
{
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if ((uint8_t)spellings[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_wanted(const Spelling *spelling, int32_t special)
{
    return !spelling->flags.special || special == EVERY_SPECIAL_TOKEN || special == spelling->id;
}

static Match longest_at(const Matcher *matcher, StringView text, int64_t start, int32_t special)
{
    const Spelling *spellings = matcher->spellings.items;
    Match match = {.start = start};
    int64_t low = 0, high = matcher->spellings.count;
    for (int64_t depth = 0; low < high && start + depth < text.length && text.bytes[start + depth]; depth++) {
        uint8_t byte = text.bytes[start + depth];
        low = first_from(spellings, low, high, depth, byte);
        high = first_from(spellings, low, high, depth, byte + 1);
        if (low < high && !spellings[low].text[depth + 1] && is_wanted(&spellings[low], special))
            match = (Match){&spellings[low], start, start + depth + 1};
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
        if (!match.spelling)
            continue;
        if (match.spelling->flags.single_word && touches_word(text, match)) {
            at = match.end - 1;
            continue;
        }
        if (match.spelling->flags.lstrip)
            match.start = from + spaces_before(view_part(text, from, at), at - from);
        if (match.spelling->flags.rstrip)
            match.end = spaces_after(text, match.end);
        return match;
    }
    return (Match){NULL, text.length, text.length};
}
