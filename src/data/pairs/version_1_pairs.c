#include "data/pairs/version_1_pairs.h"

#include <math.h>

#include "base/words.h"
#include "formats/records/columns.h"

static const char *const USUAL_SOURCES[] = {"source",  "source_text", "src",      "input",   "inputs",  "input_text",
                                            "prompt",  "instruction", "question", "context", "passage", "document",
                                            "article", "dialogue",    "sentence", "text",    NULL};
static const char *const USUAL_TARGETS[] = {"target",  "targets",     "target_text", "tgt",      "output",
                                            "outputs", "output_text", "completion",  "response", "answer",
                                            "answers", "summary",     "highlights",  "label",    NULL};

/* A copy in which numbers are printed from their values, so that 1.50 is 1.5 and 1e3 is 1000.0. */
static Json *with_numbers_printed(const Json *value)
{
    JsonType kind = json_kind(value);
    if (kind == JSON_INTEGER)
        return json_new_integer(json_as_integer(value, 0));
    if (kind == JSON_REAL) {
        double number = json_as_real(value, 0);
        AUTO_FREE char *text =
            number == floor(number) ? string_format("%.1f", number) : string_copy(exact_number(number).text);
        return isfinite(number) ? json_new_spelt(number, text) : NULL;
    }
    if (kind != JSON_ARRAY && kind != JSON_OBJECT)
        return json_share(value);
    Json *copy = kind == JSON_ARRAY ? json_new_array() : json_new_object();
    for (int64_t i = 0; kind == JSON_ARRAY && i < json_length(value); i++)
        json_push(copy, with_numbers_printed(json_at(value, i)));
    for (JsonMember m = json_first(value); m.key; m = json_next(m))
        json_set(copy, m.key, with_numbers_printed(m.value));
    return copy;
}

static bool is_candidate(const char *column, const Side *side, const Template *other)
{
    for (int64_t i = 0; i < other->holes.count; i++)
        if (is_column(column, other->holes.items[i].column))
            return false;
    for (const char *const *name = side == &SOURCE_SIDE ? USUAL_SOURCES : USUAL_TARGETS; *name; name++)
        if (is_column(column, *name))
            return true;
    return false;
}

/* The row must have exactly one column with a usual name that the other side does not use. */
static bool guess_column(const Json *row, const Side *side, const Template *other, Template *template, Error *err)
{
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (is_candidate(m.key, side, other))
            template_add_column(template, m.key);
    if (template->holes.count == 1)
        return true;
    AUTO_STRINGS names = member_names(row);
    refuse(err, "it is not clear which of the columns ");
    error_append_columns(err, &names);
    error_append(err, " holds the %s", side->name);
    return false;
}

static Fill fill_sides(Wording source_wording, Wording target_wording, const Json *row, Answer *text, Error *err)
{
    AUTO_TEMPLATE source = {0}, target = {0};
    AUTO_STRINGS prompts = {0};
    if (!wording_parse(source_wording, &source, err) || !wording_parse(target_wording, &target, err) ||
        (!wording_is_given(source_wording) && !guess_column(row, &SOURCE_SIDE, &target, &source, err)) ||
        (!wording_is_given(target_wording) && !guess_column(row, &TARGET_SIDE, &source, &target, err)))
        return FILL_NO_COLUMN;
    Fill fill = side_fill(&source, row, &SOURCE_SIDE, &prompts, err);
    if (fill != FILLED)
        return fill;
    text->prompt = TAKE(prompts.items[0]);
    return side_fill(&target, row, &TARGET_SIDE, &text->references, err);
}

Fill version_1_fill(const PairFormat *format, const Json *row, Answer *text, Error *err)
{
    AUTO(Json) *printed = with_numbers_printed(row);
    const GlueTask *glue = pair_format_glue(format);
    if (!glue)
        return fill_sides(format->source, format->target, printed, text, err);
    GlueTemplates ready = glue_templates(glue, printed);
    Wording source = {.template = ready.source};
    if (wording_is_given(format->target))
        return fill_sides(source, format->target, printed, text, err);
    text->benchmark = glue->name;
    Fill fill = fill_sides(source, (Wording){.template = ready.target}, printed, text, err);
    return fill == FILLED && glue->graded && !glue_round(&text->references.items[0], err) ? FILL_BAD_VALUE : fill;
}
