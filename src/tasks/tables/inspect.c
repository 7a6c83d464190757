/* What `pawl inspect` shows of questions about tables. */
#include <math.h>

#include "tasks/tables/generated/splits.h"
#include "tasks/tables/hooks.h"

enum { EXAMPLES = 3 };

static const char *const GOALS[] = {[GOAL_CELLS] = "cells",
                                    [GOAL_WEAK] = "cells and numbers",
                                    [GOAL_OPERATORS] = "cells and operators",
                                    [GOAL_CLASSES] = "classes"};

static Json *show_question(const QuestionSet *set, const Question *question)
{
    const Table *table = set->tables.items[question->table];
    Json *example = json_new_object();
    json_set(example, "question", json_new_string(question->text));
    json_set(example, "table", json_new_string(table->path));
    json_set(example, "rows", json_new_integer(table->rows));
    Json *header = json_set(example, "header", json_new_array());
    for (int64_t column = 0; column < table->columns; column++)
        json_push(header, json_new_string(table_cell(table, HEADER_ROW, column)));
    Json *cells = json_set(example, "cells", json_new_array());
    for (int64_t i = 0; i < question->cells.count; i++)
        json_push(cells,
                  json_new_string(table_cell(table, question->cells.items[i].row, question->cells.items[i].column)));
    if (!isnan(question->labels.number))
        json_set(example, "number", json_new_real(question->labels.number));
    return example;
}

static void add_examples(const QuestionSet *set, Json *examples)
{
    for (int64_t i = 0; i < set->questions.count && json_length(examples) < EXAMPLES; i++)
        if (!set->questions.items[i].problem)
            json_push(examples, show_question(set, &set->questions.items[i]));
}

static void add_tally(QuestionTally *sum, const QuestionTally *tally)
{
    if (sum->bad == 0)
        sum->first_bad = tally->first_bad;
    sum->questions += tally->questions;
    sum->generated += tally->generated;
    sum->tables += tally->tables;
    sum->usable += tally->usable;
    sum->rows_cut += tally->rows_cut;
    sum->cells_cut += tally->cells_cut;
    sum->lookups_cut += tally->lookups_cut;
    sum->lookups_read += tally->lookups_read;
    sum->bad += tally->bad;
    for (int64_t i = 0; i < tally->left_out.count; i++)
        ARRAY_PUSH(&sum->left_out, string_copy(tally->left_out.items[i]));
}

static bool is_sound(const QuestionTally *tally)
{
    return tally->bad == 0 && tally->questions > 0;
}

static void add_members(const QuestionTally *tally, bool tokenised, Json *examples, Json *json)
{
    json_set(json, "kind", json_new_string("data"));
    json_set(json, "task", json_new_string("tables"));
    json_set(json, "questions", json_new_integer(tally->questions));
    json_set(json, "generated", json_new_integer(tally->generated));
    json_set(json, "tables", json_new_integer(tally->tables));
    json_set(json, "usable", json_new_integer(tally->usable));
    json_set(json, "cut_rows", tokenised ? json_new_integer(tally->rows_cut) : NULL);
    json_set(json, "cut_cells", tokenised ? json_new_integer(tally->cells_cut) : NULL);
    json_set(json, "cut_lookups", tokenised ? json_new_integer(tally->lookups_cut) : NULL);
    json_set(json, "cut_lookups_read", tokenised ? json_new_integer(tally->lookups_read) : NULL);
    json_set(json, "examples", examples);
    json_set(json, "bad_records", json_new_integer(tally->bad));
    Json *problems = json_set(json, "problems", json_new_array());
    for (int64_t i = 0; i < tally->left_out.count; i++)
        json_push(problems, json_new_string(tally->left_out.items[i]));
    json_set(json, "sound", json_new_bool(is_sound(tally)));
}

static void describe(const char *path, const QuestionTally *tally, const TableOptions *options, bool tokenised,
                     const Json *examples, Buffer *text)
{
    buffer_printf(text, "%s: questions about tables\n  questions  %" PRId64 "\n  tables     %" PRId64 "\n", path,
                  tally->questions, tally->tables);
    if (tally->generated > 0)
        buffer_printf(text, "  generated  %" PRId64 " of the questions, by templates\n", tally->generated);
    buffer_printf(text, "  usable     %" PRId64 ", to learn %s\n", tally->usable, GOALS[options->goal]);
    if (tokenised)
        buffer_printf(text, "  cut        %" PRId64 " by rows and %" PRId64 " by words, to %" PRId64 " tokens\n",
                      tally->rows_cut, tally->cells_cut, options->rules.encoding.max_length);
    else
        buffer_printf(text, "  cut        add model.tokenizer= or model.name= to see what fits\n");
    if (tally->lookups_cut > 0)
        buffer_printf(text,
                      "  selected   the answer's cells, for %" PRId64 " of the %" PRId64
                      " lookups among those cut by rows\n",
                      tally->lookups_read, tally->lookups_cut);
    for (int64_t i = 0; i < json_length(examples); i++) {
        AUTO_FREE char *quoted = json_line(json_at(examples, i));
        buffer_printf(text, "  example    %s\n", quoted);
    }
    for (int64_t i = 0; i < tally->left_out.count; i++)
        buffer_printf(text, "  not used   %s\n", tally->left_out.items[i]);
    buffer_printf(text, "  %s", is_sound(tally) ? "sound" : "not sound");
}

static void tally_release(QuestionTally *tally)
{
    strings_free(&tally->left_out);
}

static bool write_generated(const Corpus *corpus, Json *json, Buffer *text, Error *err)
{
    const Settings *settings = corpus_settings(corpus);
    int64_t count;
    if (!write_generated_questions(corpus_sources(corpus, SPLIT_TRAIN), settings, &count, err))
        return false;
    json_set(json, "generated", json_new_integer(count));
    json_set(json, "out", json_new_string(settings->out));
    buffer_printf(text, "Wrote %" PRId64 " generated questions to %s", count, settings->out);
    return true;
}

bool tables_inspect(const char *path, const Corpus *corpus, const InputSpec *input_spec, Reporter *reporter, Json *json,
                    Buffer *text, Error *err)
{
    const Settings *settings = corpus_settings(corpus);
    if (settings->out)
        return write_generated(corpus, json, text, err);
    TableTraits usual = {.lineage = LINEAGE_PAWL, .rows = 63, .columns = 31};
    TableOptions options = table_options(settings, &usual, input_spec->max_positions);
    options.goal = corpus_table_goal(corpus, &options.classes);
    __attribute__((cleanup(tally_release))) QuestionTally tally = {0};
    AUTO(Json) *shown = json_new_array();
    for (Split split = SPLIT_TRAIN; split < SPLITS; split++) {
        const Sources *sources = corpus_sources(corpus, split);
        for (int64_t s = 0; s < sources->count && !sources->items[s].whole; s++) {
            Source all = {.dataset.records = sources->items[s].dataset.records}; /* with nothing held out */
            AUTO(TableExamples) *examples = table_examples_new(&all, input_spec->tokenizer, options, err);
            if (!examples)
                return false;
            const QuestionTally *of_source = table_examples_tally(examples);
            for (int64_t i = 0; i < of_source->doubts.count; i++)
                report_warning(reporter, "%s", of_source->doubts.items[i]);
            add_tally(&tally, of_source);
            add_examples(source_questions(&all), shown);
        }
    }
    describe(path, &tally, &options, input_spec->tokenizer, shown, text);
    add_members(&tally, input_spec->tokenizer, TAKE(shown), json);
    if (tally.bad > 0)
        return refuse(err, "%" PRId64 " bad record%s: %s", tally.bad, tally.bad == 1 ? "" : "s, the first being",
                      tally.first_bad.message);
    return tally.questions > 0 || refuse(err, "%s is empty: it holds no questions", path);
}
