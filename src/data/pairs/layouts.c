#include "data/pairs/layouts.h"

#include "base/words.h"
#include "data/pairs/python_literal.h"
#include "formats/records/characters.h"

#define SYSTEM "system|system_prompt|system_message"
#define CONTEXT "context|passage|article|story|paragraph|document|contexts|passages|documents"
#define INPUT "input|inputs|input_text"
#define REPLY "output|response|completion|answer"
#define GRADE "label|labels|gold_label|is_duplicate|score"

/* The first that fits is taken. */
static const Layout layouts[] = {
    {"multiple choice",
     {{.names = SYSTEM},
      {.names = "instruction"},
      {.names = CONTEXT "|premise"},
      {.names = "question|question_stem|query|instruction|prompt|sentence|goal|ctx|startphrase|" INPUT "|text|" CONTEXT,
       .need = PART_REQUIRED},
      {.names = INPUT}},
     .separator = "\n",
     .targets = ANSWER_KEY_NAMES "|answer|label|target|output",
     .has_choices = true},
    {"Alpaca",
     {{.names = SYSTEM},
      {.names = "history"},
      {.names = "instruction", .need = PART_MAY_BE_BLANK},
      {.names = CONTEXT},
      {.names = INPUT},
      {.names = "question|query"}},
     .separator = "\n\n",
     .targets = REPLY},
    {"OpenOrca",
     {{.names = SYSTEM, .need = PART_MAY_BE_BLANK},
      {.names = "history"},
      {.names = CONTEXT},
      {.names = "question|prompt|query|user|" INPUT, .need = PART_REQUIRED}},
     .separator = "\n\n",
     .targets = REPLY "|assistant"},
    {"simpletransformers",
     {{.names = "prefix", .need = PART_MAY_BE_BLANK},
      {.names = "input_text|input|source_text|source|text", .need = PART_REQUIRED}},
     .separator = ": "},
    {"SQuAD",
     {{"question|query", PART_REQUIRED, "question: "}, {CONTEXT, PART_MAY_BE_BLANK, "context: "}},
     .separator = " ",
     .targets = "answers|answer"},
    {"sentence pair",
     {{"premise", PART_REQUIRED, "premise: "}, {"hypothesis", PART_REQUIRED, "hypothesis: "}},
     .separator = " ",
     .targets = GRADE},
    {"sentence pair",
     {{"sentence1|text_a", PART_REQUIRED, "sentence1: "}, {"sentence2|text_b", PART_REQUIRED, "sentence2: "}},
     .separator = " ",
     .targets = GRADE},
    {"sentence pair",
     {{"question1", PART_REQUIRED, "question1: "}, {"question2", PART_REQUIRED, "question2: "}},
     .separator = " ",
     .targets = GRADE},
    {"sentence pair",
     {{"question", PART_REQUIRED, "question: "}, {"sentence", PART_REQUIRED, "sentence: "}},
     .separator = " ",
     .targets = GRADE},
};

void layout_match_free(LayoutMatch *match)
{
    for (int i = 0; i < MOST_PARTS; i++)
        free(match->columns[i]);
    strings_free(&match->choice_columns);
    *match = (LayoutMatch){0};
}

void layout_columns(const LayoutMatch *match, Strings *columns)
{
    for (int i = 0; i < MOST_PARTS; i++)
        if (match->columns[i])
            ARRAY_PUSH(columns, string_copy(match->columns[i]));
    for (int64_t i = 0; i < match->choice_columns.count; i++)
        ARRAY_PUSH(columns, string_copy(match->choice_columns.items[i]));
}

/* The parts that the layout is known by choose their columns before the optional ones do. */
static bool find_parts(LayoutMatch *match, const Json *row, const Strings *already_taken)
{
    AUTO_STRINGS taken = {0};
    for (int64_t i = 0; i < already_taken->count; i++)
        ARRAY_PUSH(&taken, string_copy(already_taken->items[i]));
    for (int optional = 0; optional <= 1; optional++)
        for (int i = 0; i < MOST_PARTS; i++) {
            const LayoutPart *part = &match->layout->parts[i];
            if (!part->names || (part->need == PART_OPTIONAL) != optional)
                continue;
            const char *column = first_column_of(row, part->names, &taken);
            if (!column && !optional)
                return false;
            if (column) {
                match->columns[i] = string_copy(column);
                ARRAY_PUSH(&taken, string_copy(column));
            }
        }
    return true;
}

LayoutMatch layout_match(const Json *row, const Json *first, const Strings *taken)
{
    for (const Layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++) {
        LayoutMatch match = {.layout = layout};
        if (layout->has_choices)
            match.choice_columns = choice_columns(row, first);
        bool fits = !layout->has_choices || match.choice_columns.count > 0;
        for (int64_t i = 0; i < match.choice_columns.count; i++)
            fits &= !has_string(taken, match.choice_columns.items[i]);
        if (fits && find_parts(&match, row, taken))
            return match;
        layout_match_free(&match);
    }
    return (LayoutMatch){0};
}

bool layout_source(const LayoutMatch *match, const Json *row, Buffer *source, Error *err)
{
    const Layout *layout = match->layout;
    const char *main_column = NULL;
    AUTO_FREE Buffer text = {0};
    for (int i = 0; i < MOST_PARTS; i++) {
        const LayoutPart *part = &layout->parts[i];
        const char *column = match->columns[i];
        text.count = 0;
        if (!column)
            continue;
        if (!append_value(&text, column, json_get(row, column), layout->separator, err))
            return false;
        main_column = part->need == PART_OPTIONAL ? main_column : column;
        if (!is_blank(text.items, text.count))
            buffer_printf(source, "%s%s%s", source->count ? layout->separator : "", part->label ? part->label : "",
                          text.items);
        else if (part->need == PART_REQUIRED)
            return refuse(err, "the example has no source: \"%s\" is empty", column);
    }
    return source->count > 0 || refuse(err, "the example has no source: \"%s\" is empty", main_column);
}

void end_prompt(char **source)
{
    if (ends_with(*source, "\n"))
        return;
    AUTO_FREE char *bare = *source;
    *source = string_format("%s\n", bare);
}

bool squad_answers(const Json *answers, Strings *texts, Error *err)
{
    AUTO(Json) *parsed = python_literal(answers);
    answers = parsed ? parsed : answers;
    bool is_original = json_has(json_at(answers, 0), "text");
    bool is_printed_list = parsed && json_kind(json_at(parsed, 0)) == JSON_STRING;
    const Json *list = is_original || is_printed_list ? answers : json_get(answers, "text");
    if (json_kind(list) != JSON_ARRAY)
        return true;
    for (int64_t i = 0; i < json_length(list); i++) {
        const Json *answer = is_original ? json_get(json_at(list, i), "text") : json_at(list, i);
        AUTO_FREE Buffer text = {0};
        if (!append_value(&text, "answers", answer, " ", err))
            return false;
        if (!is_blank(text.items, text.count))
            ARRAY_PUSH(texts, TAKE(text.items));
    }
    if (json_length(list) == 0)
        ARRAY_PUSH(texts, string_copy("unanswerable"));
    return texts->count > 0 || refuse(err, "the example has no target: its answers are empty");
}
