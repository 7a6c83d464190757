#include "data/pairs/pair_plan.h"

#include "base/words.h"
#include "data/pairs/glue.h"
#include "data/pairs/layouts.h"
#include "data/pairs/python_literal.h"
#include "formats/records/columns.h"

struct PairPlan {
    Strings columns, used;
    LayoutMatch match; /* makes the source, if it has a layout */
    Template source, target;
    ChatColumns chat;
    const GlueTask *glue; /* if it words the target */
    bool source_is_prompt, lacks_targets;
    bool source_is_guess, target_is_guess;
    bool target_is_letter, target_is_answers, is_squad;
    const char *list_column; /* the target's, if it is a plain column and so may hold lists */
    bool joins_lists;        /* as classes, rather than taking each item as a right answer */
    bool parses_lists;       /* that pandas printed, such as "['a', 'b']" */
};

void pair_plan_free(PairPlan *plan)
{
    if (!plan)
        return;
    strings_free(&plan->columns);
    strings_free(&plan->used);
    layout_match_free(&plan->match);
    template_free(&plan->source);
    template_free(&plan->target);
    chat_columns_free(&plan->chat);
    free(plan);
}

static const char *column_at(const Json *row, int64_t number)
{
    JsonMember m = json_first(row);
    for (int64_t i = 1; i < number && m.key; i++)
        m = json_next(m);
    return m.key;
}

/* Gives the holes the row's own spelling of their columns, which is the quickest to look up, and notes those as used.
 */
static void bind_holes(PairPlan *plan, Template *template, const Json *first)
{
    Error reported_when_filled;
    for (int64_t i = 0; i < template->holes.count; i++) {
        Hole *hole = &template->holes.items[i];
        int64_t found = find_column(&plan->columns, hole->column, &reported_when_filled);
        const char *column = found >= 0 ? plan->columns.items[found] : NULL;
        if (!column && column_number(hole->column) > 0)
            column = column_at(first, column_number(hole->column));
        if (column) {
            free(hole->column);
            hole->column = string_copy(column);
        }
        AUTO_FREE char *head = string_format("%.*s", (int)strcspn(hole->column, "."), hole->column);
        if (!column && (found = find_column(&plan->columns, head, &reported_when_filled)) >= 0)
            column = plan->columns.items[found];
        if (column)
            ARRAY_PUSH(&plan->used, string_copy(column));
    }
}

static void use_column(PairPlan *plan, Template *template, const char *column)
{
    template_add_column(template, column);
    ARRAY_PUSH(&plan->used, string_copy(column));
}

static bool parse_named_sides(PairPlan *plan, PairFormat *format, const Json *row, const Json *first, Error *err)
{
    const GlueTask *glue = pair_format_glue(format);
    if (glue) {
        GlueTemplates ready = glue_templates(glue, row);
        format->source.template = ready.source;
        if (!wording_is_given(format->target)) {
            format->target.template = ready.target;
            plan->glue = glue;
        }
    }
    if (!wording_parse(format->source, &plan->source, err) || !wording_parse(format->target, &plan->target, err))
        return false;
    bind_holes(plan, &plan->source, first);
    bind_holes(plan, &plan->target, first);
    return true;
}

/* Multiple-choice files often give the answer twice, as a text and as an index, and either will do. */
static bool choose_target(PairPlan *plan, const ColumnGuess *guess, Error *err)
{
    const Layout *layout = plan->match.layout;
    const char *column = NULL;
    if (layout && layout->targets)
        column = layout->has_choices ? first_column_of(guess->row, layout->targets, guess->used)
                                     : only_column_of(guess, layout->targets);
    if (!column && !(column = guess_target_column(guess, err)))
        return false;
    use_column(plan, &plan->target, column);
    return true;
}

static bool choose_unnamed_sides(PairPlan *plan, const PairFormat *format, const Json *row, const Json *first,
                                 Error *err)
{
    bool has_source = wording_is_given(format->source);
    for (JsonMember m = json_first(row); m.key && !has_source; m = json_next(m))
        if (is_listed_column(format->model_targets, m.key))
            ARRAY_PUSH(&plan->used, string_copy(m.key));
    if (!has_source) {
        plan->match = layout_match(row, first, &plan->used);
        layout_columns(&plan->match, &plan->used);
    }
    ColumnGuess guess = {.row = row, .first = first, .used = &plan->used, .has_layout = plan->match.layout != NULL};
    guess.model_targets = format->model_targets;
    plan->source_is_guess = !has_source && !guess.has_layout;
    plan->target_is_guess = !wording_is_given(format->target) && !guess.has_layout && !plan->lacks_targets;
    /* Where the model's own column is missing, another among several is as likely a name as its text. */
    guess.wants_own_column = format->model_template && !strstr(format->model_template, "{" PROMPT_COLUMN "}");
    guess.takes_any_name = plan->lacks_targets && (!guess.wants_own_column || json_length(first) == 1);
    /* A target that is not needed may still be there, and is then no part of the source. */
    if (!wording_is_given(format->target) && !choose_target(plan, &guess, err) && !plan->lacks_targets)
        return false;
    if (has_source)
        return true;
    guess.target = &plan->target;
    const char *column;
    if (!guess_source_column(&guess, &column, err))
        return false;
    if (column)
        use_column(plan, &plan->source, column);
    return true;
}

static bool has_chat(const Template *template, const Json *row)
{
    for (int64_t i = 0; i < template->holes.count; i++)
        if (is_chat(json_get(row, template->holes.items[i].column)))
            return true;
    return false;
}

/* Under other names, such as `output`, a printed list may be just the text that the model should write. */
static void plan_lists(PairPlan *plan, const char *column, const Json *first)
{
    const char *text = json_as_string(json_get(first, column), "");
    plan->list_column = column;
    plan->joins_lists = is_one_of(column, CLASS_NAMES);
    plan->parses_lists =
        plan->joins_lists || (is_column(column, "answer") && (starts_with(text, "['") || starts_with(text, "[\"")));
}

static PairPlan *plan_chat(const PairPlan *as_pairs, const PairFormat *format, const Json *row, Error *err)
{
    AUTO(PairPlan) *plan = NEW(PairPlan);
    ChatColumns *chat = &plan->chat;
    plan->columns = member_names(row);
    if (format->source.template || format->target.template) {
        refuse(err,
               "\"%.60s\" holds the turns of a chat, which only the chat template can word; leave out "
               "data.template and data.target_template",
               first_chat_column(row));
        return NULL;
    }
    if (!chat_columns_find(row, format->source.column ? as_pairs->source.holes.items[0].column : NULL,
                           format->target.column ? as_pairs->target.holes.items[0].column : NULL, chat, err))
        return NULL;
    const char *used[] = {chat->prompt, chat->completion, chat->system, chat->tools};
    for (size_t i = 0; i < COUNT_OF(used); i++)
        if (used[i])
            ARRAY_PUSH(&plan->used, string_copy(used[i]));
    return TAKE(plan);
}

/* A column that is named but missing leaves its side's true column unused, which then makes the other side unclear. */
static void blame_missing_column(const Template *template, const Json *row, const Side *side, Error *err)
{
    AUTO_STRINGS texts = {0};
    Error missing;
    if (template->holes.count > 0 && side_fill(template, row, side, &texts, &missing) == FILL_NO_COLUMN)
        *err = missing;
}

PairPlan *pair_plan_new(const PairFormat *format, const Json *row, const Json *first, Error *err)
{
    AUTO(PairPlan) *plan = NEW(PairPlan);
    PairFormat named = *format; /* with a GLUE task's name replaced by its templates */
    plan->columns = member_names(row);
    plan->source_is_prompt = format->source_is_prompt;
    plan->lacks_targets = format->lacks_targets;
    if (!parse_named_sides(plan, &named, row, first, err))
        return NULL;
    bool is_clear = choose_unnamed_sides(plan, &named, row, first, err);
    if (!is_clear && !plan->lacks_targets)
        blame_missing_column(&plan->target, row, &TARGET_SIDE, err);
    if (!is_clear)
        blame_missing_column(&plan->source, row, &SOURCE_SIDE, err);
    if (!is_clear || has_chat(&plan->source, first) || has_chat(&plan->target, first))
        return first_chat_column(row) ? plan_chat(plan, &named, row, err) : NULL;
    if (!named.target.template && !plan->lacks_targets) {
        const Layout *layout = plan->match.layout;
        const char *target = plan->target.holes.items[0].column;
        plan->target_is_letter = layout && layout->has_choices && is_one_of(target, layout->targets);
        plan->target_is_answers = !plan->target_is_letter && is_column(target, "answers");
        plan->is_squad = is_one_of(target, "answers|answers.text") && first_column_of(row, "context", NULL);
        if (!plan->target_is_letter && !plan->target_is_answers)
            plan_lists(plan, target, first);
    }
    return TAKE(plan);
}

bool pair_plan_fits(const PairPlan *plan, const Json *row)
{
    int64_t i = 0;
    for (JsonMember m = json_first(row); m.key; m = json_next(m), i++)
        if (i == plan->columns.count || !equal(m.key, plan->columns.items[i]))
            return false;
    return i == plan->columns.count;
}

const ChatColumns *pair_plan_chat(const PairPlan *plan)
{
    return plan->chat.prompt ? &plan->chat : NULL;
}

const char *pair_plan_unusual_source(const PairPlan *plan)
{
    const char *column =
        plan->source_is_guess && plan->source.holes.count == 1 ? plan->source.holes.items[0].column : NULL;
    return column && !is_one_of(column, SOURCE_NAMES) ? column : NULL;
}

Strings pair_plan_unusual_targets(const PairPlan *plan)
{
    Strings columns = {0};
    for (int64_t i = 0; i < plan->columns.count; i++) {
        const char *column = plan->columns.items[i];
        if (template_reads_column(&plan->target, column) && !template_reads_column(&plan->source, column) &&
            !is_one_of(column, TARGET_NAMES) && column_number(column) == 0)
            ARRAY_PUSH(&columns, string_copy(column));
    }
    return columns;
}

const char *pair_plan_layout(const PairPlan *plan)
{
    return plan->chat.prompt ? CHAT_LAYOUT : plan->match.layout ? plan->match.layout->name : NULL;
}

bool pair_plan_has_choices(const PairPlan *plan)
{
    return plan->match.choice_columns.count > 0;
}

Strings pair_plan_unused_columns(const PairPlan *plan)
{
    Strings unused = {0};
    for (int64_t i = 0; i < plan->columns.count; i++)
        if (!is_unnamed_column(plan->columns.items[i]) && !has_string(&plan->used, plan->columns.items[i]))
            ARRAY_PUSH(&unused, string_copy(plan->columns.items[i]));
    return unused;
}

bool pair_plan_is_guess(const PairPlan *plan)
{
    return plan->source_is_guess || plan->target_is_guess;
}

bool pair_plan_check_guess(const PairPlan *plan, const RowSample *sample, Error *err)
{
    return (!plan->source_is_guess || check_guessed_source(sample, plan->source.holes.items[0].column, err)) &&
           (!plan->target_is_guess || check_guessed_target(sample, plan->target.holes.items[0].column, err));
}

/* The row's target if that is a list, or else NULL. The caller frees it. */
static Json *target_list(const PairPlan *plan, const Json *row)
{
    const Json *value = plan->list_column ? json_get(row, plan->list_column) : NULL;
    AUTO(Json) *parsed = plan->parses_lists ? python_literal(value) : NULL;
    value = parsed ? parsed : value;
    return json_kind(value) == JSON_ARRAY ? json_share(value) : NULL;
}

char *pair_plan_describe_list(const PairPlan *plan, const Json *row)
{
    AUTO(Json) *list = target_list(plan, row);
    const char *column = plan->list_column;
    if (!list)
        return NULL;
    if (plan->joins_lists)
        return string_format("the items of each list in \"%s\" are joined with spaces into one target", column);
    bool is_printed = list != json_get(row, column);
    return string_format("each list in \"%s\" is read as several right answers, of which an epoch draws one; "
                         "'data.target_template={%s%s}' makes the whole list the target",
                         column, column, is_printed ? "" : ".*");
}

static Fill fill_target(const PairPlan *plan, const Json *row, Strings *targets, Error *err)
{
    AUTO(Json) *list = target_list(plan, row);
    if (!list)
        return side_fill(&plan->target, row, &TARGET_SIDE, targets, err);
    AUTO_FREE Buffer joined = {0};
    if (plan->joins_lists && !append_value(&joined, plan->list_column, list, " ", err))
        return FILL_BAD_VALUE;
    AUTO(Json) *cell = json_new_object();
    json_set(cell, plan->list_column, plan->joins_lists ? json_new_text(joined.items, joined.count) : TAKE(list));
    return side_fill(&plan->target, cell, &TARGET_SIDE, targets, err);
}

bool pair_plan_needs_votes(const PairPlan *plan)
{
    return plan->target_is_letter;
}

bool pair_plan_vote(const PairPlan *plan, const Json *row, AnswerVotes *votes)
{
    AUTO_CHOICES choices = {0};
    AUTO_STRINGS answers = {0};
    Error reported_when_filled;
    return choices_read(row, &plan->match.choice_columns, &choices, &reported_when_filled) &&
           side_fill(&plan->target, row, &TARGET_SIDE, &answers, &reported_when_filled) == FILLED &&
           answer_vote(votes, &choices, answers.items[0]);
}

static Fill fill_source(const PairPlan *plan, const Json *row, Choices *choices, char **prompt, Error *err)
{
    if (!plan->match.layout) {
        AUTO_STRINGS prompts = {0};
        Fill fill = side_fill(&plan->source, row, &SOURCE_SIDE, &prompts, err);
        if (fill == FILLED)
            *prompt = TAKE(prompts.items[0]);
        return fill;
    }
    AUTO_FREE Buffer source = {0};
    if (!layout_source(&plan->match, row, &source, err) ||
        !choices_read(row, &plan->match.choice_columns, choices, err))
        return FILL_BAD_VALUE;
    choices_append(choices, &source);
    *prompt = TAKE(source.items);
    if (plan->source_is_prompt)
        end_prompt(prompt);
    return FILLED;
}

Fill pair_plan_fill(const PairPlan *plan, const Json *row, const AnswerVotes *votes, Answer *text, Error *err)
{
    AUTO_CHOICES choices = {0};
    Strings *targets = &text->references;
    const char *column = plan->target.holes.count ? plan->target.holes.items[0].column : NULL;
    Fill fill = fill_source(plan, row, &choices, &text->prompt, err);
    if (plan->lacks_targets)
        return fill;
    if (fill == FILLED && plan->target_is_answers && !squad_answers(json_get(row, column), targets, err))
        return FILL_BAD_VALUE;
    if (fill == FILLED && targets->count == 0)
        fill = fill_target(plan, row, targets, err);
    for (int64_t i = 0; fill == FILLED && plan->target_is_letter && i < targets->count; i++)
        fill = answer_to_letter(votes, &choices, column, &targets->items[i], err);
    if (plan->is_squad)
        text->benchmark = "squad";
    if (fill != FILLED || !plan->glue)
        return fill;
    text->benchmark = plan->glue->name;
    return !plan->glue->graded || glue_round(&targets->items[0], err) ? FILLED : FILL_BAD_VALUE;
}
