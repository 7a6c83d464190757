#include "tasks/tables/examples.h"

#include <math.h>

#include "base/random.h"
#include "tasks/tables/lesson.h"
#include "tasks/tables/tokenized.h"

struct TableExamples {
    const Source *source;
    const QuestionSet *set;
    TableOptions options;
    TableIndex **indexes; /* by number; NULL for a table that none of its questions is about */
    ARRAY(Lesson) usable;
    QuestionTally tally;

    TableWindow window; /* of the latest example */
    Ids text, labels;
};

TableOptions table_options(const Settings *settings, const TableTraits *traits, int64_t positions)
{
    int64_t length = positions ? min64(settings->data.max_seq_len, positions) : settings->data.max_seq_len;
    TableGoal goal = traits->head ? traits->head->goal : GOAL_CELLS;
    bool truncates = settings->data.long_tables == LONG_TABLES_TRUNCATE || goal == GOAL_MASKED_LM;
    ReadingRules rules = {{length, traits->lineage}, traits->rows, traits->columns, traits->has_links, truncates};
    return (TableOptions){rules, goal, traits->classes};
}

void batch_add_encoding(Batch *batch, const Encoding *encoding, const TableLabels *labels)
{
    batch_add(batch, encoding->ids.items, encoding->ids.count, NULL, 0);
    buffer_append(&batch->token_extras, encoding->tokens.items, encoding->tokens.count * (int64_t)sizeof(TableToken));
    buffer_append(&batch->example_extras, labels ? labels : &(TableLabels){-1, -1, NAN}, sizeof(TableLabels));
}

/* A question that cannot be asked is never held out, so it is the training data's to report. */
static bool is_in_split(const TableExamples *examples, int64_t question)
{
    const Question *asked = &examples->set->questions.items[question];
    if (asked->generated && asked->labels.aggregation != OPERATOR_NONE && examples->options.goal == GOAL_CELLS)
        return false; /* the model could never answer it */
    const Source *source = examples->source, *whole = source->whole ? source->whole : source;
    return (whole->dataset.held_out && whole->dataset.held_out[question]) == (source->whole != NULL);
}

static bool encode_masked(TableExamples *examples, const Question *question, uint64_t key, Error *err)
{
    const TokenizedTable *table = examples->indexes[question->table]->top;
    examples->text.count = 0;
    if (!tokenize_text(table, question->text, &examples->text, err))
        return false;
    table_mask(table, &examples->text, key, &examples->window.encoding, &examples->labels);
    return true;
}

static void tally_lesson(QuestionTally *tally, const Lesson *lesson, const Encoding *encoding)
{
    const Question *question = lesson->question;
    bool is_lookup = question->cells.count > 0 && lesson->labels.aggregation <= OPERATOR_NONE;
    tally->rows_cut += !lesson->fits;
    tally->cells_cut += lesson->fits && lesson->cells_cut;
    tally->lookups_cut += !lesson->fits && is_lookup;
    tally->lookups_read += !lesson->fits && is_lookup && lesson->is_found;
    tally->longest.source = max64(tally->longest.source, max64(lesson->longest, encoding->ids.count));
}

static bool admit(TableExamples *examples, const Question *question, Error *err)
{
    QuestionTally *tally = &examples->tally;
    TableOptions options = examples->options;
    if (question->problem && tally->bad++ == 0)
        refuse(&tally->first_bad, "%s, line %" PRId64 ": %s", question->path, question->line, question->problem);
    if (question->problem)
        return refuse(err, "%s", question->problem);
    Lesson lesson = {question, .labels = question->labels};
    TableIndex *index = examples->indexes[question->table];
    int64_t max_length = options.rules.encoding.max_length;
    if (options.goal == GOAL_MASKED_LM) {
        if (max_length < 3) /* [CLS], a piece to hide, and [SEP] */
            return refuse(err, "no text fits in %" PRId64 " tokens", max_length);
        tally->longest.source = tally->longest.target = max_length;
    } else if (!index) {
        if (!check_labels(question, options.goal, options.classes, err))
            return false;
    } else if (lesson_prepare(&lesson, index, options.goal, options.classes, &examples->window, err)) {
        tally_lesson(tally, &lesson, &examples->window.encoding);
    } else {
        lesson_free(&lesson);
        return false;
    }
    ARRAY_PUSH(&examples->usable, lesson);
    tally->usable++;
    return true;
}

static Json *member_or(Json *object, const char *key, Json *(*make)(void))
{
    return json_has(object, key) ? json_get(object, key) : json_set(object, key, make());
}

static void tell_lines(const char *path, const char *reason, const Json *lines, Strings *sentences)
{
    enum { LINES_IN_A_SENTENCE = 200 };
    for (int64_t from = 0, count = json_length(lines); from < count; from += LINES_IN_A_SENTENCE) {
        Buffer text = {0};
        buffer_printf(&text, "%s, line%s", path, count - from > 1 ? "s" : "");
        for (int64_t i = from; i < min64(from + LINES_IN_A_SENTENCE, count); i++)
            buffer_printf(&text, "%s %" PRId64, i > from ? "," : "", json_as_integer(json_at(lines, i), 0));
        buffer_printf(&text, ": %s", reason);
        ARRAY_PUSH(sentences, text.items);
    }
}

/* `places` is {path: {reason: [line...]}}. */
static void add_place(Json *places, const Question *question, const char *reason)
{
    json_push(member_or(member_or(places, question->path, json_new_object), reason, json_new_array),
              json_new_integer(question->line));
}

static void tell_places(const Json *places, Strings *sentences)
{
    for (JsonMember file = json_first(places); file.key; file = json_next(file))
        for (JsonMember reason = json_first(file.value); reason.key; reason = json_next(reason))
            tell_lines(file.key, reason.key, reason.value, sentences);
}

static void admit_all(TableExamples *examples)
{
    const QuestionSet *set = examples->set;
    AUTO(Json) *left_out = json_new_object();
    AUTO(Json) *doubts = json_new_object();
    for (int64_t i = 0; i < set->questions.count; i++) {
        const Question *question = &set->questions.items[i];
        if (!is_in_split(examples, i))
            continue;
        examples->tally.questions++;
        examples->tally.generated += question->generated != NULL;
        Error reason;
        if (!admit(examples, question, &reason) && !question->generated)
            add_place(left_out, question, reason.message);
        else if (question->is_misplaced)
            add_place(doubts, question,
                      "the answer's text is in other cells than its coordinates, which are used; "
                      "they count from 0, below the header");
    }
    tell_places(left_out, &examples->tally.left_out);
    tell_places(doubts, &examples->tally.doubts);
}

TableExamples *table_examples_new(const Source *source, const Tokenizer *tokenizer, TableOptions options, Error *err)
{
    const QuestionSet *set = source_questions(source);
    AUTO(TableExamples) *examples = NEW(TableExamples);
    *examples =
        (TableExamples){source, set, options, NEW_ARRAY(TableIndex *, set->tables.count), .tally.longest = {1, 1}};
    AUTO_FREE bool *is_used = NEW_ARRAY(bool, set->tables.count + 1);
    for (int64_t i = 0; i < set->questions.count; i++)
        if (!set->questions.items[i].problem && is_in_split(examples, i))
            is_used[set->questions.items[i].table] = true;
    AUTO_HASH_SET paths = {0}; /* which excerpts share with their tables */
    for (int64_t t = 0; t < set->tables.count; t++) {
        if (!is_used[t])
            continue;
        hash_set_add(&paths, random_fold_name(0, set->tables.items[t]->path));
        examples->tally.tables = paths.count;
        if (tokenizer && !(examples->indexes[t] = table_index_new(set->tables.items[t], tokenizer, options.rules, err)))
            return NULL;
    }
    admit_all(examples);
    return TAKE(examples);
}

void table_examples_free(TableExamples *examples)
{
    for (int64_t t = 0; t < examples->set->tables.count; t++)
        RELEASE(table_index_free, examples->indexes[t]);
    free(examples->indexes);
    for (int64_t i = 0; i < examples->usable.count; i++)
        lesson_free(&examples->usable.items[i]);
    free(examples->usable.items);
    strings_free(&examples->tally.left_out);
    strings_free(&examples->tally.doubts);
    table_window_free(&examples->window);
    free(examples->text.items);
    free(examples->labels.items);
    free(examples);
}

const QuestionTally *table_examples_tally(const TableExamples *examples)
{
    return &examples->tally;
}

void table_examples_report(const TableExamples *examples, const char *key, bool is_scored, Reporter *reporter)
{
    const QuestionTally *tally = &examples->tally;
    if (tally->questions == 0)
        return;
    report_note(reporter, "%s: %" PRId64 " of %" PRId64 " question%s used, on %" PRId64 " table%s", key, tally->usable,
                tally->questions, tally->questions == 1 ? "" : "s", tally->tables, tally->tables == 1 ? "" : "s");
    if (tally->generated > 0)
        report_note(reporter, "%s: %" PRId64 " of the questions are generated from the tables by templates", key,
                    tally->generated);
    for (int64_t i = 0; i < tally->left_out.count; i++)
        report_warning(reporter, "not used: %s", tally->left_out.items[i]);
    for (int64_t i = 0; i < tally->doubts.count; i++)
        report_warning(reporter, "%s", tally->doubts.items[i]);
    if (is_scored && tally->usable + tally->bad < tally->questions)
        report_note(reporter,
                    "%s: the loss and accuracy are those of the questions used; the other scores also count "
                    "any other that can be asked and has an answer",
                    key);
    const ReadingRules *rules = &examples->options.rules;
    if (tally->rows_cut + tally->cells_cut > 0)
        report_note(reporter,
                    "%s: to fit in %" PRId64 " tokens, the table %s in %" PRId64
                    " of those, and loses the last words of long cells in %" PRId64 " more",
                    key, rules->encoding.max_length, rules->truncates ? "loses its last rows" : "is read in windows",
                    tally->rows_cut, tally->cells_cut);
}

void table_examples_list(const TableExamples *examples, AskedQuestions *asked)
{
    const QuestionSet *set = examples->set;
    for (int64_t i = 0; i < set->questions.count; i++) {
        const Question *question = &set->questions.items[i];
        if (!question->problem && is_in_split(examples, i))
            ARRAY_PUSH(asked, (AskedQuestion){question, set->tables.items[question->table],
                                              examples->indexes[question->table]});
    }
}

bool table_examples_add(TableExamples *examples, int64_t number, uint64_t key, Batch *batch, Error *err)
{
    const Lesson *lesson = &examples->usable.items[number];
    if (examples->options.goal == GOAL_MASKED_LM
            ? !encode_masked(examples, lesson->question, key, err)
            : !lesson_encode(lesson, examples->indexes[lesson->question->table], key, &examples->window, err))
        return false;
    batch_add_encoding(batch, &examples->window.encoding, &lesson->labels);
    ids_append(&batch->target, examples->labels.items, examples->labels.count); /* none, except in masked LM */
    batch->target_offsets.items[batch->examples] = (int32_t)batch->target.count;
    return true;
}
