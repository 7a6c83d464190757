#include "data/pairs.h"

void pair_free(Pair *pair)
{
    free(pair->source.items);
    free(pair->target.items);
}

bool is_pair(const Json *row)
{
    return json_has(row, "input_ids");
}

static bool read_ids(const Json *row, const char *key, int64_t vocabulary, bool may_ignore, Ids *ids, Error *err)
{
    const Json *list = json_get(row, key);
    if (json_kind(list) != JSON_ARRAY)
        return refuse(err, "\"%s\" %s", key, list ? "is not a list of token ids" : "is missing");
    ids->count = 0;
    for (int64_t i = 0, count = json_length(list); i < count; i++) {
        const Json *item = json_at(list, i);
        int64_t id = json_as_integer(item, -1);
        if (id >= vocabulary)
            return refuse(err, "\"%s\" holds the id %" PRId64 ", beyond the model's vocabulary of %" PRId64, key, id,
                          vocabulary);
        if (id < 0 && !(may_ignore && id == IGNORED_LABEL)) {
            AUTO_FREE char *spelling = json_line(item);
            return refuse(err, "\"%s\" holds %.40s, which is not a token id", key, spelling);
        }
        ARRAY_PUSH(ids, (int32_t)id);
    }
    return true;
}

/* Examples lie end to end, so padding is dropped rather than masked. */
static bool drop_padding(const Json *mask, Ids *source, Error *err)
{
    if (json_kind(mask) != JSON_ARRAY || json_length(mask) != source->count)
        return refuse(err, "\"attention_mask\" is not a list as long as \"input_ids\"");
    int64_t kept = 0;
    for (int64_t i = 0; i < source->count; i++) {
        const Json *flag = json_at(mask, i);
        if (json_as_real(flag, json_as_bool(flag, true)) != 0)
            source->items[kept++] = source->items[i];
    }
    source->count = kept;
    return true;
}

/* Returns whether that loses anything but ignored labels. */
static bool cut(Ids *ids, int64_t length)
{
    bool lost = false;
    for (; ids->count > length; ids->count--)
        lost |= ids->items[ids->count - 1] != IGNORED_LABEL;
    return lost;
}

bool pair_from_row(const Json *row, ExampleLimits caps, int64_t vocabulary, Pair *pair, Error *err)
{
    const Json *mask = json_get(row, "attention_mask");
    if (!read_ids(row, "input_ids", vocabulary, false, &pair->source, err) ||
        !read_ids(row, "labels", vocabulary, true, &pair->target, err) ||
        (mask && !drop_padding(mask, &pair->source, err)))
        return false;
    pair->source_cut = cut(&pair->source, caps.source);
    pair->target_cut = cut(&pair->target, caps.target);
    if (pair->source.count == 0)
        return refuse(err, "the example has no source: \"input_ids\" is empty");
    for (int64_t i = 0; i < pair->target.count; i++)
        if (pair->target.items[i] != IGNORED_LABEL)
            return true;
    if (pair->target_cut)
        return refuse(err, "the example has no target within data.max_target_len=%" PRId64, caps.target);
    return refuse(err, "the example has no target: \"labels\" is empty or all -100");
}
