#include "data/pair_format.h"

#include "base/words.h"
#include "data/glue.h"
#include "data/readers/columns.h"

const char *const pair_format_keys[] = {"source_column", "template", "target_column", "target_template", NULL};

typedef struct {
    const char *name, *column_key, *template_key;
    const char *const *usual_names;
} Side;

/* A name is listed even if it seldom stands alone, so that a source is never guessed without its context. */
static const Side SOURCE = {"source", "source_column", "template",
                            (const char *const[]){"source", "source_text", "src", "input", "inputs", "input_text",
                                                  "prompt", "instruction", "question", "context", "passage", "document",
                                                  "article", "dialogue", "sentence", "text", NULL}};
static const Side TARGET = {"target", "target_column", "target_template",
                            (const char *const[]){"target", "targets", "target_text", "tgt", "output", "outputs",
                                                  "output_text", "completion", "response", "answer", "answers",
                                                  "summary", "highlights", "label", NULL}};

static bool is_given(Wording wording)
{
    return wording.column || wording.template;
}

static const GlueTask *glue_of(Wording source)
{
    return source.template ? glue_task(source.template) : NULL;
}

static Wording wording_in(const Json *entry, const Side *side)
{
    return (Wording){json_as_string(json_get(entry, side->column_key), NULL),
                     json_as_string(json_get(entry, side->template_key), NULL)};
}

bool entry_words_source(const Json *entry)
{
    return is_given(wording_in(entry, &SOURCE));
}

bool entry_words_target(const Json *entry)
{
    return is_given(wording_in(entry, &TARGET)) || glue_of(wording_in(entry, &SOURCE));
}

PairFormat pair_format(const Settings *settings, const Json *entry)
{
    Wording source = {settings->data.source_column, settings->data.template};
    Wording target = {settings->data.target_column, settings->data.target_template};
    return (PairFormat){.source = entry_words_source(entry) ? wording_in(entry, &SOURCE) : source,
                        .target = entry_words_target(entry) ? wording_in(entry, &TARGET) : target};
}

static bool parse_wording(Wording wording, Template *template, Error *err)
{
    if (wording.column)
        template_add_column(template, wording.column);
    return !wording.template || template_parse(wording.template, template, err);
}

static bool check_side(Wording wording, const Side *side, Error *err)
{
    AUTO_TEMPLATE template = {0};
    if (wording.column && wording.template)
        return refuse(err, "%s and %s both make the %s; give only one of them", side->column_key, side->template_key,
                      side->name);
    if (!parse_wording(wording, &template, err))
        return error_in(err, "%s", side->template_key);
    if (side == &TARGET || !wording.template || template.holes.count > 0 || glue_of(wording))
        return true;
    refuse(err, "template \"%.60s\" names no column, as \"summarize: {text}\" does, and is not one of ",
           wording.template);
    error_append_glue_tasks(err);
    return false;
}

bool pair_format_check(const PairFormat *format, Error *err)
{
    return check_side(format->source, &SOURCE, err) && check_side(format->target, &TARGET, err);
}

RecordReader *pair_format_open(const PairFormat *format, const char *path, Error *err)
{
    const GlueTask *glue = glue_of(format->source);
    AUTO_TEMPLATE source = {0};
    if (!parse_wording(glue ? (Wording){.template = glue->hub.source} : format->source, &source, err))
        return NULL;
    RecordOptions options = {.text_column = source.holes.count ? source.holes.items[0].column : NULL,
                             .whole_rows = true,
                             .headless = glue ? glue->headless : NULL};
    return records_open(path, &options, err);
}

bool is_pre_tokenised(const PairFormat *format, const Json *row)
{
    return !is_given(format->source) && !is_given(format->target) && json_has(row, "input_ids");
}

static bool is_candidate(const char *column, const Side *side, const Template *other)
{
    for (int64_t i = 0; i < other->holes.count; i++)
        if (is_column(column, other->holes.items[i].column))
            return false;
    for (const char *const *name = side->usual_names; *name; name++)
        if (is_column(column, *name))
            return true;
    return false;
}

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
    error_append(err, " holds the %s; say so with data.%s or data.%s", side->name, side->column_key,
                 side->template_key);
    return false;
}

static Fill fill_side(const Template *template, const Json *row, const Side *side, Strings *texts, Error *err)
{
    Fill fill = template_fill(template, row, side == &TARGET, texts, err);
    if (fill == FILL_NO_COLUMN)
        error_append(err, "; name the %s's with data.%s or data.%s", side->name, side->column_key, side->template_key);
    if (fill != FILLED || texts->count > 0)
        return fill;
    refuse(err, "the example has no %s: \"%s\" is empty", side->name, template->holes.items[0].column);
    return FILL_BAD_VALUE;
}

static Fill fill_sides(PairFormat format, const Json *row, Answer *text, Error *err)
{
    AUTO_TEMPLATE source = {0}, target = {0};
    AUTO_STRINGS prompts = {0};
    if (!parse_wording(format.source, &source, err) || !parse_wording(format.target, &target, err) ||
        (!is_given(format.source) && !guess_column(row, &SOURCE, &target, &source, err)) ||
        (!is_given(format.target) && !guess_column(row, &TARGET, &source, &target, err)))
        return FILL_NO_COLUMN;
    Fill fill = fill_side(&source, row, &SOURCE, &prompts, err);
    if (fill != FILLED)
        return fill;
    text->prompt = TAKE(prompts.items[0]);
    return fill_side(&target, row, &TARGET, &text->references, err);
}

Fill pair_format_fill(const PairFormat *format, const Json *row, Answer *text, Error *err)
{
    const GlueTask *glue = glue_of(format->source);
    if (!glue)
        return fill_sides(*format, row, text, err);
    GlueTemplates ready = glue_templates(glue, row);
    if (is_given(format->target))
        return fill_sides((PairFormat){.source.template = ready.source, .target = format->target}, row, text, err);
    text->benchmark = glue->name;
    Fill fill =
        fill_sides((PairFormat){.source.template = ready.source, .target.template = ready.target}, row, text, err);
    return fill == FILLED && glue->graded && !glue_round(&text->references.items[0], err) ? FILL_BAD_VALUE : fill;
}
