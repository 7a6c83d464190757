#include "data/pairs/pair_format.h"

#include "base/words.h"

const char *const pair_format_keys[] = {"source_column", "template", "target_column", "target_template", NULL};

const Side SOURCE_SIDE = {"source", "source_column", "template"},
           TARGET_SIDE = {"target", "target_column", "target_template"};

bool wording_is_given(Wording wording)
{
    return wording.column || wording.template;
}

static const GlueTask *glue_of(Wording source)
{
    return source.template ? glue_task(source.template) : NULL;
}

const GlueTask *pair_format_glue(const PairFormat *format)
{
    return glue_of(format->source);
}

static Wording wording_in(const Json *entry, const Side *side)
{
    return (Wording){json_as_string(json_get(entry, side->column_key), NULL),
                     json_as_string(json_get(entry, side->template_key), NULL)};
}

bool entry_words_source(const Json *entry)
{
    return wording_is_given(wording_in(entry, &SOURCE_SIDE));
}

bool entry_words_target(const Json *entry)
{
    return wording_is_given(wording_in(entry, &TARGET_SIDE)) || glue_of(wording_in(entry, &SOURCE_SIDE));
}

PairFormat pair_format(const Settings *settings, const Json *entry)
{
    Wording source = {settings->data.source_column, settings->data.template};
    Wording target = {settings->data.target_column, settings->data.target_template};
    source = entry_words_source(entry) ? wording_in(entry, &SOURCE_SIDE) : source;
    target = entry_words_target(entry) ? wording_in(entry, &TARGET_SIDE) : target;
    const char *of_model = settings->generate.template;
    of_model = of_model && !source.template && !equal(of_model, "none") ? of_model : NULL;
    bool is_bare = !source.template && !of_model;
    return (PairFormat){source, target,
                        .ends_with_newline = settings->data.source_newline && (is_bare || glue_of(source)),
                        .model_template = of_model};
}

bool wording_parse(Wording wording, Template *template, Error *err)
{
    if (wording.column)
        template_add_column(template, wording.column);
    return !wording.template || template_parse(wording.template, template, err);
}

Fill side_fill(const Template *template, const Json *row, const Side *side, Strings *texts, Error *err)
{
    Fill fill = template_fill(template, row, side == &TARGET_SIDE, texts, err);
    if (fill == FILL_NO_COLUMN)
        error_append(err, "; name the %s's with data.%s or data.%s", side->name, side->column_key, side->template_key);
    if (fill != FILLED || texts->count > 0)
        return fill;
    refuse(err, "the example has no %s: \"%s\" is empty", side->name, template->holes.items[0].column);
    return FILL_BAD_VALUE;
}

static bool check_side(Wording wording, const Side *side, Error *err)
{
    AUTO_TEMPLATE template = {0};
    if (wording.column && wording.template)
        return refuse(err, "%s and %s both make the %s; give only one of them", side->column_key, side->template_key,
                      side->name);
    if (!wording_parse(wording, &template, err))
        return error_in(err, "%s", side->template_key);
    if (side == &TARGET_SIDE || !wording.template || template.holes.count > 0 || glue_of(wording))
        return true;
    refuse(err, "template \"%.60s\" names no column, as \"summarize: {text}\" does, and is not one of ",
           wording.template);
    error_append_glue_tasks(err);
    return false;
}

bool pair_format_check(const PairFormat *format, Error *err)
{
    return check_side(format->source, &SOURCE_SIDE, err) && check_side(format->target, &TARGET_SIDE, err);
}

NamedColumns pair_format_columns(const PairFormat *format, bool numbers_are_names)
{
    const GlueTask *glue = glue_of(format->source);
    const Wording sides[] = {glue ? (Wording){.template = glue->hub.source} : format->source, format->target};
    NamedColumns named = {0};
    for (size_t side = 0; side < COUNT_OF(sides); side++) {
        AUTO_TEMPLATE template = {0};
        Error checked_before;
        wording_parse(sides[side], &template, &checked_before);
        for (int64_t i = 0; i < template.holes.count; i++) {
            const char *column = template.holes.items[i].column;
            bool is_number = !numbers_are_names && column_number(column) > 0;
            named.has_number |= is_number;
            named.has_name |= !is_number;
            named.joins_values |= ends_with(column, ".*");
            if (side == 0 && !is_number && !named.first_source_name)
                named.first_source_name = string_copy(column);
        }
    }
    return named;
}

bool is_pre_tokenised(const PairFormat *format, const Json *row)
{
    return !wording_is_given(format->source) && !wording_is_given(format->target) && json_has(row, "input_ids");
}
