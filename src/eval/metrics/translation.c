#include "eval/metrics/translation.h"

#include <math.h>

#include "tokenizer/string_map.h"

enum { BLEU_ORDER = 4, CHRF_ORDER = 6, CHRF_BETA = 2 };

/* Words, each with a space after it, or characters. Consecutive units are one run of bytes, which is their n-gram. */
typedef struct {
    Buffer text;
    ARRAY(int64_t) starts; /* of each unit, and of the end */
} Units;

static void units_free(Units *units)
{
    free(units->text.items);
    free(units->starts.items);
}
#define AUTO_UNITS __attribute__((cleanup(units_free))) Units

static int64_t ngram_count(const Units *units, int n)
{
    return max64(units->starts.count - n, 0);
}

static StringView ngram_at(const Units *units, int n, int64_t i)
{
    return view_part(view_of_buffer(&units->text), units->starts.items[i], units->starts.items[i + n]);
}

/* Python's str.isspace(), which also takes ASCII's four separators. */
static bool is_python_space(int32_t character)
{
    return character_is_space(character) || (character >= 0x1c && character <= 0x1f);
}

static Units split(StringView text, bool into_words)
{
    Units units = {0};
    ARRAY_PUSH(&units.starts, 0);
    for (int64_t at = 0; at < text.length;) {
        int64_t start = at;
        if (is_python_space(character_next(text, &at)))
            continue;
        for (int64_t next = at; into_words && next < text.length && !is_python_space(character_next(text, &next));)
            at = next;
        buffer_append(&units.text, text.bytes + start, at - start);
        buffer_append(&units.text, " ", into_words);
        ARRAY_PUSH(&units.starts, units.text.count);
    }
    return units;
}

/* How many n-grams of `made` are in the references. Each counts at most as often as one reference has it. */
static int64_t clipped_matches(const Units *made, const Units *references, int64_t reference_count, int n)
{
    AUTO_STRING_MAP ngrams = {0};
    AUTO_FREE struct {
        int64_t made, found, most_found;
    } *counts = allocate(ngram_count(made, n) + 1, sizeof *counts);
    for (int64_t i = 0; i < ngram_count(made, n); i++)
        counts[string_map_add(&ngrams, ngram_at(made, n, i))].made++;
    for (int64_t r = 0; r < reference_count; r++) {
        for (int64_t i = 0; i < ngram_count(&references[r], n); i++) {
            int32_t index = string_map_find(&ngrams, ngram_at(&references[r], n, i));
            if (index >= 0)
                counts[index].most_found = max64(counts[index].most_found, ++counts[index].found);
        }
        for (int64_t i = 0; i < ngrams.ends.count; i++)
            counts[i].found = 0;
    }
    int64_t matches = 0;
    for (int64_t i = 0; i < ngrams.ends.count; i++)
        matches += min64(counts[i].made, counts[i].most_found);
    return matches;
}

/* ---- BLEU ---- */

static void replace_all(Buffer *text, const char *old, const char *new)
{
    AUTO_FREE Buffer before = *text;
    *text = (Buffer){0};
    const char *rest = before.items;
    for (const char *found; (found = strstr(rest, old)); rest = found + strlen(old)) {
        buffer_append(text, rest, found - rest);
        buffer_printf(text, "%s", new);
    }
    buffer_printf(text, "%s", rest);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* mteval's four substitutions. Like a regular expression's, the matches of each do not overlap. */
typedef enum { SYMBOL, STOP_AFTER_NON_DIGIT, STOP_BEFORE_NON_DIGIT, DASH_AFTER_DIGIT, SPACING_RULES } SpacingRule;

static void put_spaces(Buffer *text, SpacingRule rule)
{
    AUTO_FREE Buffer before = *text;
    *text = (Buffer){0};
    for (const char *c = before.items; *c; c++) {
        if (rule == SYMBOL && strchr("!\"#$%&()*+/:;<=>?@[\\]^_`{|}~", *c)) {
            buffer_printf(text, " %c ", *c);
        } else if ((rule == STOP_AFTER_NON_DIGIT && !is_digit(*c) && (c[1] == '.' || c[1] == ',')) ||
                   (rule == DASH_AFTER_DIGIT && is_digit(*c) && c[1] == '-')) {
            buffer_printf(text, "%c %c ", c[0], c[1]);
            c++;
        } else if (rule == STOP_BEFORE_NON_DIGIT && (*c == '.' || *c == ',') && c[1] && !is_digit(c[1])) {
            buffer_printf(text, " %c %c", c[0], c[1]);
            c++;
        } else {
            buffer_append(text, c, 1);
        }
    }
}

static Units tokenize_13a(const char *line)
{
    static const char *const replacements[][2] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                                  {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
    int64_t end = (int64_t)strlen(line);
    for (int64_t at = end; at > 0 && is_python_space(character_before((StringView){line, end}, &at));)
        end = at;
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, " %.*s ", (int)end, line);
    for (size_t i = 0; i < COUNT_OF(replacements); i++)
        replace_all(&text, replacements[i][0], replacements[i][1]);
    for (SpacingRule rule = SYMBOL; rule < SPACING_RULES; rule++)
        put_spaces(&text, rule);
    return split(view_of_buffer(&text), true);
}

typedef struct {
    double made[BLEU_ORDER], matches[BLEU_ORDER];
    double reference_length;
} BleuCounts;

static void count_for_bleu(const Prediction *prediction, BleuCounts *counts)
{
    const Strings *texts = &prediction->answer.references;
    AUTO_UNITS made = tokenize_13a(prediction->text);
    AUTO_FREE Units *references = NEW_ARRAY(Units, texts->count);
    int64_t length = ngram_count(&made, 1), closest = INT32_MAX;
    for (int64_t r = 0; r < texts->count; r++) {
        references[r] = tokenize_13a(texts->items[r]);
        int64_t other = ngram_count(&references[r], 1), nearer = llabs(closest - length) - llabs(other - length);
        if (nearer > 0 || (nearer == 0 && other < closest))
            closest = other;
    }
    counts->reference_length += (double)closest;
    for (int n = 1; n <= BLEU_ORDER; n++) {
        counts->made[n - 1] += (double)ngram_count(&made, n);
        counts->matches[n - 1] += (double)clipped_matches(&made, references, texts->count, n);
    }
    for (int64_t r = 0; r < texts->count; r++)
        units_free(&references[r]);
}

double corpus_bleu(const Predictions *task)
{
    BleuCounts counts = {0};
    for (int64_t i = 0; i < task->count; i++)
        count_for_bleu(&task->items[i], &counts);
    if (counts.matches[0] == 0 || counts.made[BLEU_ORDER - 1] == 0)
        return 0;
    double log_precision = 0, smoothed = 1;
    for (int n = 0; n < BLEU_ORDER; n++) {
        if (counts.matches[n] == 0)
            counts.matches[n] = smoothed /= 2;
        log_precision += log(counts.matches[n] / counts.made[n]) / BLEU_ORDER;
    }
    double log_brevity_penalty = fmin(1 - counts.reference_length / counts.made[0], 0);
    return exp(log_brevity_penalty + log_precision);
}

/* ---- chrF ---- */

typedef struct {
    double made, wanted, matches;
} OrderCounts;

/* Precision and recall are averaged over the orders that both sides are long enough for. */
static double chrf_of(const OrderCounts *orders)
{
    double precision = 0, recall = 0, used = 0, weight = CHRF_BETA * CHRF_BETA;
    for (const OrderCounts *order = orders; order < orders + CHRF_ORDER; order++)
        if (order->made > 0 && order->wanted > 0) {
            precision += order->matches / order->made;
            recall += order->matches / order->wanted;
            used++;
        }
    if (precision == 0)
        return 0;
    precision /= used;
    recall /= used;
    return (1 + weight) * precision * recall / (weight * precision + recall);
}

static void count_for_chrf(const Prediction *prediction, OrderCounts *totals)
{
    AUTO_UNITS made = split(view_of(prediction->text), false);
    OrderCounts best[CHRF_ORDER] = {0}, orders[CHRF_ORDER];
    for (int64_t r = 0; r < prediction->answer.references.count; r++) {
        AUTO_UNITS wanted = split(view_of(prediction->answer.references.items[r]), false);
        for (int n = 1; n <= CHRF_ORDER; n++)
            orders[n - 1] = ngram_count(&wanted, n) == 0
                                ? (OrderCounts){0}
                                : (OrderCounts){(double)ngram_count(&made, n), (double)ngram_count(&wanted, n),
                                                (double)clipped_matches(&made, &wanted, 1, n)};
        if (r == 0 || chrf_of(orders) > chrf_of(best))
            memcpy(best, orders, sizeof best);
    }
    for (int n = 0; n < CHRF_ORDER; n++) {
        totals[n].made += best[n].made;
        totals[n].wanted += best[n].wanted;
        totals[n].matches += best[n].matches;
    }
}

double corpus_chrf(const Predictions *task)
{
    OrderCounts totals[CHRF_ORDER] = {0};
    for (int64_t i = 0; i < task->count; i++)
        count_for_chrf(&task->items[i], totals);
    return chrf_of(totals);
}
