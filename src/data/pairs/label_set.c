#include "data/pairs/label_set.h"

#include <strings.h>

#include "base/words.h"
#include "data/pairs/choices.h"
#include "data/pipeline/documents.h"

#define CHOICES "choices"

enum {
    MOST_LABELS = 256, /* CLINC, with 151, is the largest of the usual benchmarks */
    LONGEST_LABEL = 100,
    LEAST_ROWS_PER_LABEL = 5,
    MISSPELLING_RATIO = 4,
};

typedef struct LabelCount {
    char *spelling; /* with its white space, which the model learns too */
    int64_t lead;   /* of that spelling, in Boyer and Moore's majority vote */
    int64_t rows;
    uint64_t first_source;
    bool has_other_source;
} LabelCount;

LabelSet label_set_of(const Json *spelling)
{
    const char *word = json_as_string(spelling, "");
    bool is_list = !equal(word, "auto") && !equal(word, "none") && !equal(word, CHOICES);
    return (LabelSet){is_list ? spelling : NULL, equal(word, CHOICES)};
}

bool labels_are_automatic(const Settings *settings)
{
    return equal(json_as_string(settings->data.labels, ""), "auto");
}

Strings label_set_texts(LabelSet set)
{
    const Json *labels = set.list;
    Strings texts = {0};
    for (int i = 0; set.are_choices && i < MOST_CHOICES; i++)
        ARRAY_PUSH(&texts, string_format("%c", 'A' + i));
    if (json_kind(labels) == JSON_ARRAY) {
        for (int64_t i = 0; i < json_length(labels); i++)
            ARRAY_PUSH(&texts, json_text(json_at(labels, i)));
        return texts;
    }
    AUTO_FREE char *list = string_copy(json_as_string(labels, ""));
    for (char *rest = list, *word; (word = strtok_r(rest, ",", &rest));)
        ARRAY_PUSH(&texts, string_format("%.*s", (int)view_trimmed(word).length, view_trimmed(word).bytes));
    return texts;
}

bool label_set_check(LabelSet labels, Error *err)
{
    if (!labels.list)
        return true;
    AUTO_STRINGS texts = label_set_texts(labels);
    AUTO_STRING_MAP seen = {0};
    for (int64_t i = 0; i < texts.count; i++) {
        StringView label = view_trimmed(texts.items[i]);
        if (label.length == 0)
            return refuse(err, "label %" PRId64 " is empty", i + 1);
        if (string_map_add(&seen, label) != i)
            return refuse(err, "the label \"%.60s\" is there twice", texts.items[i]);
    }
    return texts.count > 1 || refuse(err, "give auto, none, choices, or two or more labels, as in [yes,no]");
}

/* ---- Reading the labels off the data ---- */

void label_tally_free(LabelTally *tally)
{
    for (int64_t i = 0; i < tally->labels.count; i++)
        free(tally->labels.items[i].spelling);
    free(tally->labels.items);
    string_map_free(&tally->texts);
}

static void vote_for_spelling(LabelCount *label, const char *spelling)
{
    if (label->lead == 0) {
        free(label->spelling);
        label->spelling = string_copy(spelling);
    }
    label->lead += equal(label->spelling, spelling) ? 1 : -1;
}

static void count_label(LabelTally *tally, const char *source, const char *target)
{
    uint64_t hash = checksum_of(source, (int64_t)strlen(source));
    int32_t index = string_map_add(&tally->texts, view_trimmed(target));
    if (index == tally->labels.count)
        ARRAY_PUSH(&tally->labels, (LabelCount){.first_source = hash});
    LabelCount *label = &tally->labels.items[index];
    label->rows++;
    label->has_other_source |= hash != label->first_source;
    vote_for_spelling(label, target);
    if (index != tally->last) {
        tally->before_last = tally->last;
        tally->last = index;
    }
    tally->copied +=
        strstr(source, string_map_text(&tally->texts, index).bytes) &&
        (index == tally->before_last || !strstr(source, string_map_text(&tally->texts, tally->before_last).bytes));
}

static bool may_be_choices(const LabelTally *tally)
{
    return tally->explained == 0 && 2 * tally->lettered >= tally->rows;
}

void label_tally_add(LabelTally *tally, const Answer *pair)
{
    const char *target = pair->references.items[0];
    int choices = choices_in_prompt(pair->prompt);
    bool is_letter =
        target[0] >= 'A' && target[0] < 'A' + choices && target[1] == '\0' && !answer_is_of_conversation(pair);
    tally->rows++;
    tally->is_free_text |= answer_is_of_conversation(pair);
    tally->lettered += is_letter;
    tally->explained += choices > 0 && !is_letter;
    for (int64_t i = 0; i < pair->references.count && !tally->is_free_text; i++) {
        count_label(tally, pair->prompt, pair->references.items[i]);
        tally->is_free_text = tally->labels.count > MOST_LABELS || strlen(pair->references.items[i]) > LONGEST_LABEL;
    }
}

/* Whether the label differs only in case from one that is much more common. */
static bool is_misspelling(const LabelTally *tally, int32_t index)
{
    for (int32_t i = 0; i < tally->labels.count; i++)
        if (tally->labels.items[i].rows >= MISSPELLING_RATIO * tally->labels.items[index].rows &&
            views_equal_ignoring_case(string_map_text(&tally->texts, i), string_map_text(&tally->texts, index)))
            return true;
    return false;
}

/* Labels are a closed set: a new row should not bring a new one. By Good and Turing's estimate, the chance that it does
 * is the share of rows whose target no other source has. Targets that are copied out of their sources are not a closed
 * set either, however few of them the data happens to have. */
static bool are_labels(const LabelTally *tally)
{
    int64_t count = 0, lone_labels = 0, lone_rows = 0;
    for (int32_t i = 0; i < tally->labels.count; i++) {
        const LabelCount *label = &tally->labels.items[i];
        if (is_misspelling(tally, i))
            continue;
        count++;
        lone_labels += !label->has_other_source;
        lone_rows += label->has_other_source ? 0 : label->rows;
    }
    return !tally->is_free_text && count > 1 && tally->rows >= LEAST_ROWS_PER_LABEL * count &&
           20 * lone_rows <= tally->rows && 2 * lone_labels <= count && 10 * tally->copied <= 9 * tally->rows;
}

Json *label_tally_decide(const LabelTally *tally)
{
    if (tally->lettered > 0 && may_be_choices(tally))
        return json_new_string(CHOICES);
    if (!are_labels(tally))
        return NULL;
    AUTO_FREE const char **spellings = NEW_ARRAY(const char *, tally->labels.count);
    int64_t count = 0;
    for (int32_t i = 0; i < tally->labels.count; i++)
        if (!is_misspelling(tally, i))
            spellings[count++] = tally->labels.items[i].spelling;
    qsort(spellings, count, sizeof *spellings, compare_strings);
    Json *labels = json_new_array();
    for (int64_t i = 0; i < count; i++)
        json_push(labels, json_new_string(spellings[i]));
    return labels;
}

static bool check_is_named(const StringMap *named, const Source *source, const Answer *pair, Error *err)
{
    for (int64_t i = 0; i < pair->references.count; i++)
        if (string_map_find(named, view_trimmed(pair->references.items[i])) < 0)
            return refuse(err, "%s has the target \"%.60s\", which is not one of data.labels", source->name,
                          pair->references.items[i]);
    return true;
}

/* In the order of the files, and without what is held out. It stops once the targets have proved to be free text. */
static bool tally_source(const Settings *settings, const Source *source, const StringMap *named, LabelTally *tally,
                         Error *err)
{
    ReadOptions reading = {settings, source, input_spec_for_counting(settings), READS_SAMPLE, .wants_answers = true};
    AUTO(Documents) *documents = documents_open(&reading, (Position){0});
    Piece piece;
    while (!tally->is_free_text || may_be_choices(tally)) {
        DocumentStatus status = documents_next(documents, &piece, err);
        if (status == DOCUMENT_END || status == DOCUMENT_FAILED)
            return status == DOCUMENT_END;
        if (status != DOCUMENT_OK || !piece.answer)
            continue;
        if (named->ends.count == 0)
            label_tally_add(tally, piece.answer);
        else if (!check_is_named(named, source, piece.answer, err))
            return false;
    }
    return true;
}

bool label_set_of_corpus(const Corpus *corpus, Json **labels, Error *err)
{
    const Settings *settings = corpus_settings(corpus);
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    LabelSet given = label_set_of(settings->data.labels);
    *labels = reads_pairs(settings) && given.are_choices ? json_new_string(CHOICES) : NULL;
    if (!reads_pairs(settings) || (!given.list && !labels_are_automatic(settings)))
        return true;
    if (!label_set_check(given, err))
        return error_in(err, "data.labels");
    AUTO_STRINGS texts = label_set_texts(given);
    AUTO_STRING_MAP named = {0};
    AUTO(Json) *list = json_new_array();
    for (int64_t i = 0; i < texts.count; i++) {
        string_map_add(&named, view_trimmed(texts.items[i]));
        json_push(list, json_new_string(texts.items[i]));
    }
    AUTO_LABEL_TALLY tally = {0};
    bool is_text = true;
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        if (source->has_instructions || source->tokenised)
            is_text = false;
        else if (!tally_source(settings, source, &named, &tally, err))
            return false;
    }
    *labels = texts.count > 0 ? TAKE(list) : is_text ? label_tally_decide(&tally) : NULL;
    return true;
}
