/* A probe reads the file's first row to choose a plan, and a second reader then gives the rows. A later row with a
 * column that the first lacks gets a plan of its own, so the pair that a row makes never depends on what was skipped.
 */
#include "data/pairs/pair_reader.h"

#include "data/pairs/column_guess.h"
#include "data/pairs/first_line.h"
#include "data/pairs/flat_rows.h"
#include "data/pairs/layouts.h"
#include "data/pairs/pair_plan.h"
#include "data/pairs/version_1_pairs.h"

enum {
    MOST_BAD_RECORDS = 1000, /* before any good one; more mean a wrong format */
    LEAST_VOTES = 200,       /* so that one wrong answer cannot decide how all are read */
    SAMPLE_ROWS = 200,       /* by which a guess is judged */
    OTHER_PLANS = 16,
};

struct PairReader {
    char *name, *note;
    PairFormat format;
    Template wrapper;      /* the model's template, if the rows do not fill it themselves */
    RecordOptions options; /* only while it opens */
    RecordReader *records;
    Error unusable; /* why no row can be read, if so */

    bool holds_ids, is_parallel, version_1;
    RecordForm form;
    Json *first; /* the first row, once flat; NULL if there is none */
    PairPlan *plan, *other_plans[OTHER_PLANS];
    int other_plans_made;
    AnswerVotes votes;
    Strings unused;

    Record record; /* only its place is still valid */
    FlatRows rows;
    Answer text;
    Json *conversation;
};

static RecordStatus next_sound_record(RecordReader *records, Record *record)
{
    Error met_again_later;
    RecordStatus status = RECORD_BAD;
    for (int bad = 0; status == RECORD_BAD && bad < MOST_BAD_RECORDS; bad++)
        status = records_next(records, record, &met_again_later);
    return status;
}

static bool keys_have_fasttext_label(const Json *row)
{
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (has_fasttext_label(m.key))
            return true;
    return false;
}

/* Opens a reader at the first row, which is `first->fields` or NULL, and settles whether a table has a header. */
static RecordReader *open_probe(PairReader *reader, const char *path, const NamedColumns *named, Record *first,
                                Error *err)
{
    RecordOptions *options = &reader->options;
    AUTO(RecordReader) *probe = records_open(path, options, err);
    if (!probe)
        return NULL;
    next_sound_record(probe, first);
    int64_t line = first->header_line;
    if (line > 0 && named->has_number && !named->has_name) {
        options->no_header = !line_is_header(path, options, line);
        reader->note = string_format("line %" PRId64 " is read as %s", line,
                                     options->no_header ? "a pair, not as a header" : "a header, not as a pair");
    } else if (line > 0 && keys_have_fasttext_label(first->fields)) {
        options->no_header = true;
        reader->form = FORM_FASTTEXT;
    } else if (line > 0 && reader->format.lacks_targets && !wording_is_given(reader->format.source) &&
               is_lone_sentence(first->fields)) {
        options->no_header = true;
        reader->note = string_format("line %" PRId64 " is read as a row, not as a header", line);
    } else if (!reader->is_parallel) {
        const char *source = named->first_source_name;
        bool is_named_as_row =
            named->joins_values || (source && json_kind(json_get(first->fields, source)) == JSON_STRING);
        reader->form = record_form(first->fields, !is_named_as_row && records_at_end(probe));
    }
    if (reader->form == FORM_FASTTEXT)
        options->documents = DOCUMENTS_LINES;
    else if (!options->no_header)
        return TAKE(probe);
    RecordReader *again = records_open(path, options, err);
    if (again)
        next_sound_record(again, first);
    return again;
}

/* Takes `note`, which may be NULL. */
static void add_note(PairReader *reader, char *note)
{
    AUTO_FREE char *added = note;
    AUTO_FREE char *earlier = added ? reader->note : NULL;
    if (added)
        reader->note = earlier ? string_format("%s; %s", earlier, added) : TAKE(added);
}

/* The probe's next sound row, or NULL at the end. */
static const Json *next_probed_row(const PairReader *reader, RecordReader *probe, FlatRows *rows)
{
    const Json *row;
    while (!(row = flat_rows_next(rows))) {
        Record record;
        Error met_again_later;
        RecordStatus status = records_next(probe, &record, &met_again_later);
        if (status == RECORD_END || status == RECORD_BROKEN ||
            (reader->options.cancelled && atomic_load(reader->options.cancelled)))
            break;
        if (status == RECORD_OK)
            flat_rows_start(rows, reader->form, record.fields);
    }
    return row;
}

/* Reads on until the answers show how they name a choice, which in a sorted file can take long. */
static void collect_votes(PairReader *reader, RecordReader *probe, FlatRows *rows)
{
    const Json *row = reader->first;
    for (int64_t count = 1; row && (!pair_plan_vote(reader->plan, row, &reader->votes) || count < LEAST_VOTES); count++)
        row = next_probed_row(reader, probe, rows);
    if (answers_count_from(&reader->votes) >= 0)
        add_note(reader, string_format("the answers count the choices from %d", answers_count_from(&reader->votes)));
}

static bool check_guess(const PairReader *reader, RecordReader *probe, FlatRows *rows, Error *err)
{
    AUTO(Json) *sampled = json_new_array();
    const Json *row = reader->first;
    for (; row && json_length(sampled) < SAMPLE_ROWS; row = next_probed_row(reader, probe, rows))
        json_push(sampled, json_share(row));
    return pair_plan_check_guess(reader->plan, &(RowSample){sampled, !row, &reader->unused}, err);
}

/* Adds what the file as a whole shows about why its columns are not clear. */
static void advise_on_file(const PairReader *reader, RecordReader *probe, const Record *first, Error *err)
{
    const char *equals = strchr(reader->name, '=');
    int lists_of_rows = 0;
    for (JsonMember m = json_first(reader->first); m.key; m = json_next(m))
        lists_of_rows += json_kind(json_at(m.value, 0)) == JSON_OBJECT && !is_chat(m.value);
    if (first->header_line > 0 && !reader->note && !has_usual_header(reader->first))
        advise_on_numbers(reader->first, err);
    else if (lists_of_rows > 0 && reader->form == FORM_FLAT && records_at_end(probe))
        error_append(err,
                     "; but the whole file is one row, so if a list in it holds the rows, save that list as a file");
    if (equals && strchr(equals, '/'))
        error_append(err,
                     "; a partition folder such as label=a is not read as a column, so save the data unpartitioned");
}

/* Rows fill the model's template if they have its columns, as they must if it has several. Otherwise their source is
 * found as usual, and wrapped as a bare prompt is. `row` is NULL before the file is read. */
static void use_model_template(PairReader *reader, const Json *row)
{
    const Template *template = &reader->wrapper;
    if (template->holes.count == 0 || wording_is_given(reader->format.source))
        return;
    const Hole *hole = template->holes.items;
    AUTO_STRINGS filled = {0};
    if (template_has_only_column(template, hole->column) &&
        (!row || equal(hole->column, PROMPT_COLUMN) || column_number(hole->column) > 0 ||
         template_fill(template, row, false, &filled, &(Error){0}) == FILL_NO_COLUMN))
        return;
    AUTO_FREE char *as_column = string_format("{%s}\n", hole->column);
    if (starts_with(as_column, reader->format.model_template)) /* as data.source_column is remembered */
        reader->format.source.column = hole->column;
    else
        reader->format.source.template = reader->format.model_template;
}

static void wrap_source(PairReader *reader)
{
    if (reader->wrapper.holes.count == 0 || reader->format.source.template)
        return;
    AUTO_FREE char *bare = reader->text.prompt;
    Buffer prompt = {0};
    template_wrap(&reader->wrapper, bare, (int64_t)strlen(bare), &prompt);
    reader->text.prompt = prompt.items;
}

static bool make_plan(PairReader *reader, RecordReader *probe, const Record *first, Error *err)
{
    AUTO_FLAT_ROWS rows = {0};
    flat_rows_start(&rows, reader->form, first->fields);
    const Json *row = reader->first = json_share(flat_rows_next(&rows));
    use_model_template(reader, row);
    if (!(reader->plan = pair_plan_new(&reader->format, row, row, err))) {
        advise_on_file(reader, probe, first, err);
        return false;
    }
    if (!pair_plan_chat(reader->plan) &&
        pair_plan_fill(reader->plan, row, &reader->votes, &reader->text, err) == FILL_NO_COLUMN)
        return false;
    reader->unused = pair_plan_unused_columns(reader->plan);
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (!has_string(&reader->unused, m.key) && !records_check_column(probe, m.key, err))
            return false;
    if (reader->form == FORM_TABLE)
        add_note(reader, string_format("its one JSON object is read as a table of %" PRId64 " rows", rows.rows.count));
    add_note(reader, pair_plan_describe_list(reader->plan, row));
    if (pair_plan_needs_votes(reader->plan))
        collect_votes(reader, probe, &rows);
    return !pair_plan_is_guess(reader->plan) || reader->unused.count == 0 || check_guess(reader, probe, &rows, err);
}

static PairReader *new_reader(const char *path, const RecordOptions *options, const PairFormat *format)
{
    PairReader *reader = NEW(PairReader);
    const GlueTask *glue = pair_format_glue(format);
    reader->name = string_copy(options->name ? options->name : path);
    reader->format = *format;
    reader->is_parallel = options->target_path != NULL;
    reader->options = *options;
    reader->options.text_column = NULL;
    reader->options.whole_rows = true;
    reader->options.headless = glue ? glue->headless : NULL;
    if (format->model_template && template_parse(format->model_template, &reader->wrapper, &(Error){0}))
        use_model_template(reader, NULL);
    return reader;
}

static bool probe_file(PairReader *reader, const char *path, const NamedColumns *named, Error *err)
{
    Record first;
    AUTO(RecordReader) *probe = open_probe(reader, path, named, &first, err);
    if (!probe)
        return false;
    reader->holds_ids = is_pre_tokenised(&reader->format, first.fields);
    Error why;
    if (first.fields && !reader->holds_ids && !make_plan(reader, probe, &first, &why)) {
        reader->unusable = why;
        error_prepend(&reader->unusable, "%s, line %" PRId64, reader->name,
                      first.header_line > 0 ? first.header_line : first.line);
    }
    return true;
}

PairReader *pair_reader_open(const char *path, const RecordOptions *options, const PairFormat *format, Error *err)
{
    AUTO(PairReader) *reader = new_reader(path, options, format);
    NamedColumns named = pair_format_columns(&reader->format, options->version_1);
    AUTO_FREE char *source_column = named.first_source_name;
    reader->options.text_column = source_column; /* which makes the header surer to find */
    if (!source_column && reader->wrapper.holes.count > 0 && !equal(reader->wrapper.holes.items->column, PROMPT_COLUMN))
        reader->options.text_column = reader->wrapper.holes.items->column;
    reader->version_1 = options->version_1;
    reader->holds_ids = format->version_1_ids;
    if (!reader->version_1 && !probe_file(reader, path, &named, err))
        return NULL;
    reader->records = records_open(path, &reader->options, err);
    reader->options = (RecordOptions){0};
    return reader->records ? TAKE(reader) : NULL;
}

void pair_reader_close(PairReader *reader)
{
    if (!reader)
        return;
    flat_rows_free(&reader->rows);
    records_close(reader->records);
    json_free(reader->first);
    pair_plan_free(reader->plan);
    for (int i = 0; i < OTHER_PLANS; i++)
        pair_plan_free(reader->other_plans[i]);
    strings_free(&reader->unused);
    template_free(&reader->wrapper);
    answer_free(&reader->text);
    json_free(reader->conversation);
    free(reader->name);
    free(reader->note);
    free(reader);
}

static const PairPlan *plan_for(PairReader *reader, const Json *row, Error *err)
{
    bool has_new_column = !reader->plan;
    if (reader->plan && !pair_plan_fits(reader->plan, row))
        for (JsonMember m = json_first(row); m.key; m = json_next(m))
            has_new_column |= !json_has(reader->first, m.key);
    if (!has_new_column)
        return reader->plan;
    for (int i = 0; i < OTHER_PLANS; i++)
        if (reader->other_plans[i] && pair_plan_fits(reader->other_plans[i], row))
            return reader->other_plans[i];
    PairPlan **slot = &reader->other_plans[reader->other_plans_made];
    reader->other_plans_made = (reader->other_plans_made + 1) % OTHER_PLANS;
    pair_plan_free(*slot);
    return *slot = pair_plan_new(&reader->format, row, reader->first, err);
}

static RecordStatus make_pair(PairReader *reader, const Json *row, Error *err)
{
    answer_free(&reader->text);
    const PairPlan *plan = plan_for(reader, row, err);
    const ChatColumns *chat = plan ? pair_plan_chat(plan) : NULL;
    RELEASE(json_free, reader->conversation);
    if (chat && (reader->conversation = chat_from_row(chat, row, err)))
        return RECORD_OK;
    Fill fill = plan && !chat ? pair_plan_fill(plan, row, &reader->votes, &reader->text, err) : FILL_NO_COLUMN;
    if (fill == FILLED) {
        bool is_layout = reader->is_parallel || reader->form == FORM_FASTTEXT;
        const PairFormat *format = &reader->format;
        wrap_source(reader);
        if (format->source_is_prompt && (format->ends_with_newline || (is_layout && !wording_is_given(format->source))))
            end_prompt(&reader->text.prompt);
        return RECORD_OK;
    }
    if (reader->rows.rows.count > 1)
        error_prepend(err, "%s, %s, %s %" PRId64, reader->name, record_where(&reader->record).text,
                      reader->form == FORM_SQUAD ? "question" : "row", reader->rows.given);
    else
        error_prepend(err, "%s, %s", reader->name, record_where(&reader->record).text);
    return fill == FILL_AMBIGUOUS ? RECORD_BROKEN : RECORD_BAD;
}

/* If a header lacks a column, the whole file does. */
static RecordStatus make_version_1_pair(PairReader *reader, const Json *row, Error *err)
{
    answer_free(&reader->text);
    Fill fill = version_1_fill(&reader->format, row, &reader->text, err);
    if (fill == FILLED)
        return RECORD_OK;
    error_prepend(err, "%s, %s", reader->name, record_where(&reader->record).text);
    return fill == FILL_NO_COLUMN && reader->record.header_line > 0 ? RECORD_BROKEN : RECORD_BAD;
}

RecordStatus pair_reader_next(PairReader *reader, PairRecord *pair, Error *err)
{
    *pair = (PairRecord){0};
    if (reader->unusable.kind != ERROR_NONE) {
        *err = reader->unusable;
        return RECORD_BROKEN;
    }
    const Json *row;
    while (!(row = flat_rows_next(&reader->rows))) {
        RecordStatus status = records_next(reader->records, &reader->record, err);
        pair->line = reader->record.line;
        if (status != RECORD_OK)
            return status;
        flat_rows_start(&reader->rows, reader->holds_ids ? FORM_FLAT : reader->form, reader->record.fields);
    }
    pair->line = reader->record.line;
    pair->row = row;
    if (reader->holds_ids) {
        pair->ids = row;
        return RECORD_OK;
    }
    RecordStatus status = reader->version_1 ? make_version_1_pair(reader, row, err) : make_pair(reader, row, err);
    pair->conversation = reader->conversation;
    pair->text = status == RECORD_OK && !pair->conversation ? &reader->text : NULL;
    return status;
}

RecordReader *pair_reader_records(PairReader *reader)
{
    return reader->records;
}

const char *pair_reader_layout(const PairReader *reader)
{
    if (!reader->plan || wording_is_given(reader->format.source))
        return NULL;
    if (reader->is_parallel)
        return "parallel files";
    return reader->form == FORM_FASTTEXT ? "fastText" : pair_plan_layout(reader->plan);
}

bool pair_reader_has_choices(const PairReader *reader)
{
    return reader->plan && pair_plan_has_choices(reader->plan);
}

const Strings *pair_reader_unused_columns(const PairReader *reader)
{
    return &reader->unused;
}

const char *pair_reader_unusual_source(const PairReader *reader)
{
    return reader->plan ? pair_plan_unusual_source(reader->plan) : NULL;
}

Strings pair_reader_unusual_targets(const PairReader *reader)
{
    return reader->plan ? pair_plan_unusual_targets(reader->plan) : (Strings){0};
}

const char *pair_reader_note(const PairReader *reader)
{
    return reader->note;
}

/* A file that is pairs of an unclear kind counts too, so that its refusal gives the advice for pairs. */
bool file_holds_pairs(const char *path, const RecordOptions *options)
{
    AUTO(PairReader) *reader = new_reader(path, options, &(PairFormat){0});
    Record first;
    Error met_again_later;
    AUTO(RecordReader) *probe = open_probe(reader, path, &(NamedColumns){0}, &first, &met_again_later);
    if (!probe || !first.fields)
        return reader->is_parallel;
    return reader->form != FORM_FLAT || is_pre_tokenised(&reader->format, first.fields) ||
           columns_suggest_pairs(first.fields) || (first.header_line > 0 && may_be_pairs_without_header(first.fields));
}
