/* Reads all the data as training would, counts it, and shows its first examples as the model would see them. */
#include "base/files.h"
#include "base/machine.h"
#include "base/words.h"
#include "config/table.h"
#include "data/pairs/label_set.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/pieces.h"
#include "data/pipeline/prefetch.h"
#include "data/pipeline/stats.h"
#include "data/sources/entries.h"
#include "data/sources/summary.h"
#include "models/family.h"
#include "store/model/folder.h"
#include "store/model/name.h"
#include "tasks/task.h"
#include "tokenizer/resize.h"
#include "tools/tools.h"
#include "train/resolve.h"

enum { EXAMPLES = 3, SHOWN_BYTES = 240, SHOWN_IDS = 48, SHOWN_OF_PAIR = 8192 };

typedef struct {
    Settings *settings;
    StoredModel *stored;  /* or NULL */
    Tokenizer *tokenizer; /* or NULL */
    ChatTemplate *chat;
    Corpus *corpus;
    ARRAY(const Source *) sources; /* that have files, of all splits */
    InputSpec input_spec;
    Reporter *reporter;
    Error first_bad; /* with its hints, if an index recorded it */
    SourceStats tally;
} Inspection;

static void inspection_free(Inspection *inspection)
{
    source_stats_free(&inspection->tally);
    free(inspection->sources.items);
    RELEASE(corpus_close, inspection->corpus);
    RELEASE(chat_template_free, inspection->chat);
    RELEASE(stored_model_close, inspection->stored);
    RELEASE(tokenizer_free, inspection->tokenizer);
    free(inspection);
}
DEFINE_AUTO(Inspection, inspection_free)

/* The model decides the task and the lengths as it does in training. */
static bool find_tokenizer(Inspection *inspection, Reporter *reporter, Error *err)
{
    Settings *settings = inspection->settings;
    if (settings_given(settings, "model.name")) {
        ModelRequest request = model_request(settings, settings->model.name);
        request.without_weights = true;
        StoredModel *stored = inspection->stored = stored_model_open(&request, reporter, err);
        if (!stored)
            return false;
        if (stored->model->family->input_kind && !settings_given(settings, "task") && !reads_pairs(settings) &&
            !settings_given(settings, "data.text_column"))
            settings_choose_task(settings, task_default_for(stored->model)->name);
        if (!stored->model->family->input_kind) /* a model that does not suit the data can still count its tokens */
            resolve_model_defaults(settings, stored->model, settings->model.name, &(Error){0});
    } else if (settings->model.tokenizer) {
        AUTO_FREE char *path = model_locate(settings->model.tokenizer, false, reporter, err);
        inspection->tokenizer = path ? tokenizer_load(path, err) : NULL;
        if (!inspection->tokenizer)
            return error_in(err, "model.tokenizer");
    }
    return true;
}

static bool specify_inputs(Inspection *inspection, Error *err)
{
    StoredModel *stored = inspection->stored;
    if (stored && !resolve_chat(inspection->settings, stored, inspection->corpus, inspection->reporter, err))
        return false;
    InputSpec *input_spec = &inspection->input_spec;
    *input_spec = input_spec_for_counting(inspection->settings);
    if (!corpus_has_instructions(inspection->corpus, SPLIT_TRAIN))
        input_spec->caps = longest_lengths(inspection->settings, stored ? stored->model : NULL,
                                           lengths_left_open(inspection->settings, NULL));
    input_spec->source_is_prompt =
        stored ? !stored->model->family->has_encoder : has_chat_template(inspection->tokenizer);
    if (stored) {
        inspection->tokenizer = TAKE(stored->tokenizer);
        input_spec->vocabulary = stored->model->vocabulary;
        input_spec->max_positions = stored->model->max_positions;
    }
    input_spec->tokenizer = inspection->tokenizer;
    input_spec->counts_only = !inspection->tokenizer;
    if (!inspection->tokenizer || !reads_pairs(inspection->settings))
        return true;
    input_spec->chat = inspection->chat = chat_template_open(inspection->tokenizer, !input_spec->source_is_prompt, err);
    return inspection->chat;
}

static ReadOptions reading_of(const Inspection *inspection, const Source *source)
{
    return (ReadOptions){.settings = inspection->settings,
                         .source = source,
                         .input_spec = inspection->input_spec,
                         .coverage = source->cap > 0 ? READS_SPLIT : READS_EVERYTHING,
                         .wants_answers = true,
                         .reporter = inspection->reporter};
}

static bool name_data(Inspection *inspection, const char *path, Error *err)
{
    Settings *settings = inspection->settings;
    AUTO(Json) *named = NULL;
    AUTO_DATA_ENTRIES entries = {0};
    if (!setting_read(path_exists(path) ? SETTING_TEXT : SETTING_LIST, path, &named, err) ||
        !data_entries_parse(named, NULL, &entries, err))
        return false;
    if (!setting_assign(settings, setting_find("data.train"), named, settings_origin(settings, "data.train"), err))
        return false;
    if (settings_given(settings, "task") || settings_given(settings, "data.text_column"))
        return true;
    AUTO(Json) *preset = model_preset(settings->model.name);
    const char *task = task_detect(settings, &entries, !preset, inspection->reporter);
    if (task)
        settings_choose_task(settings, task);
    return true;
}

static Json *shortened(const char *text, int64_t length, int64_t most)
{
    int kept = (int)(length <= most ? length : character_start(text, most));
    AUTO_FREE char *shown = string_format("%.*s%s", kept, text, kept < length ? "..." : "");
    return json_new_string(shown);
}

static Json *show_ids(const Inspection *inspection, const Ids *ids, int64_t most)
{
    int64_t count = min64(ids->count, most);
    AUTO_FREE Ids shown = {0};
    AUTO_FREE Buffer text = {0};
    for (int64_t i = 0; i < count; i++) {
        if (!inspection->tokenizer)
            buffer_printf(&text, "%s%d", i ? " " : "", ids->items[i]);
        else if (ids->items[i] != IGNORED_LABEL)
            ARRAY_PUSH(&shown, ids->items[i]);
    }
    AUTO_FREE char *decoded =
        inspection->tokenizer ? tokenizer_decode(inspection->tokenizer, shown.items, shown.count, DECODE_ALL) : NULL;
    buffer_printf(&text, "%s%s", decoded ? decoded : "", count < ids->count ? "..." : "");
    return json_new_string(text.items);
}

/* `text` is what the ids were made from, or NULL. */
static Json *show_side(const Inspection *inspection, const Ids *ids, const char *text)
{
    if (text && !inspection->tokenizer)
        return shortened(text, strlen(text), SHOWN_OF_PAIR);
    return show_ids(inspection, ids, text ? SHOWN_OF_PAIR : SHOWN_IDS);
}

static Json *show_text(const Inspection *inspection, const Piece *piece)
{
    AUTO_FREE Ids ids = {0};
    Error ignored; /* the tally has met it */
    if (piece->ids)
        return show_ids(inspection, &(Ids){.items = (int32_t *)piece->ids, .count = piece->length}, SHOWN_IDS);
    if (inspection->tokenizer && tokenizer_encode_part(inspection->tokenizer, piece->text, piece->length,
                                                       corpus_encode_mode(inspection->settings, false), piece->first,
                                                       piece->last, &ids, &ignored))
        return show_ids(inspection, &ids, SHOWN_IDS);
    return shortened(piece->text, piece->length, SHOWN_BYTES);
}

/* A conversation has further sources and targets by turns, which go into "later". */
static void show_pair(const Inspection *inspection, const Pair *pair, const Answer *text, Json *example)
{
    json_set(example, "source", show_side(inspection, &pair->source, text ? text->prompt : NULL));
    const Ids *target = &pair->target;
    AUTO_FREE Ids part = {0};
    Json *turn = example;
    for (int64_t at = 0; at == 0 || at < target->count; part.count = 0) {
        for (; at < target->count && target->items[at] < IGNORED_LABEL; at++)
            ARRAY_PUSH(&part, unlearnt(target->items[at]));
        if (part.count > 0) {
            Json *later = turn == example ? json_set(example, "later", json_new_array()) : json_get(example, "later");
            turn = json_push(later, json_new_object());
            json_set(turn, "source", show_ids(inspection, &part, text ? SHOWN_OF_PAIR : SHOWN_IDS));
        }
        for (part.count = 0; at < target->count && target->items[at] >= IGNORED_LABEL; at++)
            ARRAY_PUSH(&part, target->items[at]);
        json_set(turn, "target", show_side(inspection, &part, text ? text->references.items[0] : NULL));
        at = max64(at, 1);
    }
}

static void add_examples(const Inspection *inspection, const ReadOptions *reading, int64_t count, Json *examples)
{
    AUTO(Documents) *documents = documents_open(reading, (Position){0});
    while (count > 0) {
        Piece piece;
        Error ignored;
        DocumentStatus found = documents_next(documents, &piece, &ignored);
        if (found == DOCUMENT_END || found == DOCUMENT_FAILED)
            break;
        if (found != DOCUMENT_OK || !piece.first)
            continue;
        count--;
        Json *example = json_push(examples, json_new_object());
        if (piece.pair)
            show_pair(inspection, piece.pair, piece.answer, example);
        else
            json_set(example, "text", show_text(inspection, &piece));
    }
}

static Json *first_examples(const Inspection *inspection)
{
    Json *examples = json_new_array();
    const Sources *train = corpus_sources(inspection->corpus, SPLIT_TRAIN);
    int64_t each = min64(ceil_div(EXAMPLES, train->count), inspection->tally.documents);
    for (int64_t s = 0; s < train->count; s++) {
        ReadOptions reading = reading_of(inspection, &train->items[s]);
        add_examples(inspection, &reading, each, examples);
    }
    return examples;
}

static bool is_pre_tokenised_data(const Inspection *inspection)
{
    bool all = true;
    for (int64_t s = 0; s < inspection->sources.count; s++)
        all &= inspection->sources.items[s]->tokenised;
    return all;
}

static double unknown_share(const SourceStats *tally)
{
    return (double)tally->unknown / max64(tally->tokens, 1);
}

static int64_t files_read(const Inspection *inspection)
{
    int64_t count = 0;
    for (int64_t s = 0; s < inspection->sources.count; s++)
        count += inspection->sources.items[s]->files.count;
    return count;
}

static Json *amount_as_json(Amount amount, bool pairs)
{
    Json *json = json_new_object();
    json_set(json, "documents", json_new_integer(amount.documents));
    if (!pairs)
        json_set(json, "bytes", json_new_integer(amount.bytes));
    return json;
}

/* What a run would make of the data. */
static void add_split(const Inspection *inspection, Json *json)
{
    DataCounts counts;
    bool known = corpus_count(inspection->corpus, &counts), pairs = reads_pairs(inspection->settings);
    json_set(json, "streamed", json_new_bool(known && counts.estimated));
    json_set(json, "training", known ? amount_as_json(counts.training, pairs) : NULL);
    json_set(json, "held_out", known ? amount_as_json(counts.held_out, pairs) : NULL);
    json_set(json, "held_out_copies", known ? amount_as_json(counts.copies, pairs) : NULL);
}

static void add_columns(const Inspection *inspection, Json *json)
{
    const Index *index = inspection->sources.items[0]->index;
    json_set(json, "layout", index && index_layout(index) ? json_new_string(index_layout(index)) : NULL);
    Json *unused = json_set(json, "unused_columns", json_new_array());
    for (JsonMember column = json_first(index ? index_unused_columns(index) : NULL); column.key;
         column = json_next(column))
        json_push(unused, json_new_string(column.key));
    Json *labels;
    if (label_set_of_corpus(inspection->corpus, &labels, &(Error){0}) && labels)
        json_set(json, "labels", labels);
}

static void add_members(const Inspection *inspection, Json *json)
{
    const SourceStats *tally = &inspection->tally;
    bool pairs = reads_pairs(inspection->settings), ids = is_pre_tokenised_data(inspection),
         tokenised = inspection->tokenizer && !ids;
    json_set(json, "kind", json_new_string("data"));
    json_set(json, "task", json_new_string(settings_text(inspection->settings, "task")));
    FileCounts found = corpus_files(inspection->corpus);
    json_set(json, "files", json_new_integer(found.files));
    json_set(json, "files_read", json_new_integer(files_read(inspection)));
    json_set(json, "held_out_files", json_new_integer(found.held_out_files));
    json_set(json, "left_out_files", json_new_integer(found.left_out_files));
    json_set(json, "stored_bytes", json_new_integer(found.stored_bytes));
    json_set(json, "documents", json_new_integer(tally->documents));
    json_set(json, "bytes", ids ? NULL : json_new_integer(tally->bytes));
    json_set(json, "tokens", tokenised || ids ? json_new_integer(tally->tokens) : NULL);
    json_set(json, "unknown_share", tokenised ? json_new_real(unknown_share(tally)) : NULL);
    if (pairs) {
        json_set(json, "learnt_tokens", tokenised || ids ? json_new_integer(tally->labels) : NULL);
        json_set(json, "cut_sources", tokenised || ids ? json_new_integer(tally->cut_sources) : NULL);
        json_set(json, "cut_targets", tokenised || ids ? json_new_integer(tally->cut_targets) : NULL);
    }
    add_split(inspection, json);
    if (pairs)
        add_columns(inspection, json);
    json_set(json, "examples", first_examples(inspection));
    json_set(json, "bad_records", json_new_integer(tally->bad));
    Json *problems = json_set(json, "problems", json_new_array());
    for (int64_t i = 0; i < tally->problems.count; i++)
        json_push(problems, json_new_string(tally->problems.items[i]));
    json_set(json, "sound", json_new_bool(tally->bad == 0 && tally->documents > 0));
}

static void describe_cuts(const Inspection *inspection, Buffer *text)
{
    const InputSpec *input_spec = &inspection->input_spec;
    buffer_printf(text, "  learnt     %" PRId64 " tokens, those of the targets\n", inspection->tally.labels);
    if (inspection->tally.cut_sources + inspection->tally.cut_targets == 0)
        return;
    if (!settings_given(inspection->settings, "data.max_seq_len") &&
        !settings_given(inspection->settings, "data.max_target_len") &&
        !corpus_has_instructions(inspection->corpus, SPLIT_TRAIN)) {
        buffer_printf(text,
                      "  too long   %" PRId64 " sources and %" PRId64 " targets, for a limit of %" PRId64
                      " tokens; a run needs data.max_seq_len to truncate them\n",
                      inspection->tally.cut_sources, inspection->tally.cut_targets, input_spec->caps.source);
        return;
    }
    buffer_printf(
        text, "  cut        %" PRId64 " to data.max_seq_len=%" PRId64 ", %" PRId64 " to data.max_target_len=%" PRId64,
        inspection->tally.cut_sources, input_spec->caps.source, inspection->tally.cut_targets, input_spec->caps.target);
    if (positions_may_cut(input_spec))
        buffer_printf(text, ", or to the model's %" PRId64 " positions", input_spec->max_positions);
    buffer_printf(text, "\n");
}

static void describe_tally(const Inspection *inspection, Buffer *text)
{
    const SourceStats *tally = &inspection->tally;
    buffer_printf(text, "  %-10s %" PRId64 "\n", reads_pairs(inspection->settings) ? "pairs" : "documents",
                  tally->documents);
    if (is_pre_tokenised_data(inspection)) {
        buffer_printf(text, "  tokens     %" PRId64 "\n", tally->tokens);
        if (reads_pairs(inspection->settings))
            describe_cuts(inspection, text);
        return;
    }
    buffer_printf(text, "  text       %" PRId64 " bytes\n", tally->bytes);
    if (!inspection->tokenizer) {
        buffer_printf(text, "  tokens     add model.tokenizer= or model.name= to count them, and the unknown ones\n");
        return;
    }
    buffer_printf(text, "  tokens     %" PRId64 " (%.2f bytes each)\n", tally->tokens,
                  (double)tally->bytes / max64(tally->tokens, 1));
    bool is_mended = reads_pairs(inspection->settings) && tokenizer_is_lossy(inspection->tokenizer);
    const char *remark = is_mended ? ", which is high: a new run adds the missing characters (vocab.add_missing)"
                                   : ", which is high: this vocabulary loses text";
    buffer_printf(text, "  unknown    %.2f%%%s\n", 100 * unknown_share(tally),
                  unknown_share(tally) > HIGH_UNKNOWN_SHARE ? remark : "");
    if (reads_pairs(inspection->settings))
        describe_cuts(inspection, text);
}

static void describe_example(const Json *example, const char *mark, Buffer *text)
{
    for (JsonMember part = json_first(example); part.key; part = json_next(part)) {
        AUTO_FREE char *quoted = json_line(part.value); /* which keeps control characters from the terminal */
        if (json_kind(part.value) == JSON_STRING)
            buffer_printf(text, "  %s%-*s %s\n", mark, 10 - (int)strlen(mark),
                          equal(part.key, "text") ? "example" : part.key, quoted);
        for (int64_t i = 0; json_at(part.value, i); i++)
            describe_example(json_at(part.value, i), "+ ", text);
    }
}

static void describe(const Inspection *inspection, const char *path, const Json *json, Buffer *text)
{
    FileCounts found = corpus_files(inspection->corpus);
    buffer_printf(text, "%s: %s%s in %" PRId64 " file%s, %s", path,
                  is_pre_tokenised_data(inspection) ? "pre-tokenised " : "",
                  reads_pairs(inspection->settings) ? "pairs" : "text", found.files, found.files == 1 ? "" : "s",
                  human_bytes(found.stored_bytes).text);
    if (found.held_out_files > 0)
        buffer_printf(text, "; %" PRId64 " named validation or test", found.held_out_files);
    if (files_read(inspection) < found.files)
        buffer_printf(text, "; the figures are of %" PRId64, files_read(inspection));
    buffer_printf(text, "\n");
    if (inspection->tally.documents > 0)
        describe_tally(inspection, text);
    DataCounts counts;
    AUTO_FREE char *split =
        corpus_count(inspection->corpus, &counts) ? describe_counts(&counts, reads_pairs(inspection->settings)) : NULL;
    if (split && inspection->tally.documents > 0)
        buffer_printf(text, "  in a run   %s\n", split);
    AUTO_FREE char *labels = json_line(json_get(json, "labels"));
    if (json_has(json, "labels"))
        buffer_printf(text, "  labels     %s\n", labels);
    const Json *examples = json_get(json, "examples");
    for (int64_t i = 0; i < json_length(examples); i++)
        describe_example(json_at(examples, i), "", text);
    for (int64_t i = 0; i < inspection->tally.problems.count; i++)
        buffer_printf(text, "  bad        %s\n", inspection->tally.problems.items[i]);
    buffer_printf(text, "  %s", json_as_bool(json_get(json, "sound"), false) ? "sound" : "not sound");
}

static void count_bad_records(const Source *source, SourceStats *tally, Error *first)
{
    int64_t bad = source->index && !source->streamed ? index_totals(source->index).bad : 0;
    tally->bad += bad;
    for (int64_t i = 0; i < bad && tally->problems.count < STATS_PROBLEMS; i++) {
        Error problem;
        index_problem(source->index, source, i, &problem);
        if (first->kind == ERROR_NONE)
            *first = problem;
        ARRAY_PUSH(&tally->problems, string_copy(problem.message));
    }
}

static bool read_split(Inspection *inspection, Split split, Error *err)
{
    const Settings *settings = inspection->settings;
    int threads = settings->threads > 0 ? (int)settings->threads : machine_cores();
    const Sources *sources = corpus_sources(inspection->corpus, split);
    if (!corpus_prepare(inspection->corpus, split, inspection->input_spec, inspection->reporter, err))
        return false;
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        ReadOptions reading = reading_of(inspection, source);
        if (source->whole)
            continue;
        ARRAY_PUSH(&inspection->sources, source);
        count_bad_records(source, &inspection->tally, split == SPLIT_UNUSED ? &(Error){0} : &inspection->first_bad);
        if (!source_stats_add(&reading, threads, INT64_MAX, &inspection->tally, err))
            return false;
    }
    return true;
}

/* A run never opens the unused files, so a fault in them, such as a test set without labels, is only noted. */
static bool read_sources(Inspection *inspection, Error *err)
{
    if (!read_split(inspection, SPLIT_TRAIN, err) || !read_split(inspection, SPLIT_VALID, err))
        return false;
    SourceStats *tally = &inspection->tally;
    int64_t bad = tally->bad;
    Strings problems = tally->problems;
    tally->problems = (Strings){0};
    bool is_read = read_split(inspection, SPLIT_UNUSED, err);
    AUTO_STRINGS harmless = tally->problems;
    tally->problems = problems;
    tally->bad = bad;
    if (!is_read && err->kind != ERROR_INPUT)
        return false;
    if (!is_read || harmless.count > 0)
        report_note(inspection->reporter, "training does not read this file, so its fault does no harm: %s",
                    is_read ? harmless.items[0] : err->message);
    return true;
}

bool inspect_data(Settings *settings, const char *path, Reporter *reporter, Json *json, Buffer *text, Error *err)
{
    AUTO(Inspection) *inspection = NEW(Inspection);
    inspection->settings = settings;
    const SourceStats *tally = &inspection->tally;
    inspection->reporter = reporter;
    if (!name_data(inspection, path, err) || !find_tokenizer(inspection, reporter, err) ||
        !settings_check_task(settings, err))
        return false;
    task_choose_columns(settings, reporter);
    if (!(inspection->corpus = corpus_open_to_inspect(inspection->settings, reporter, err)) ||
        !specify_inputs(inspection, err))
        return false;
    if (corpus_is_synthetic(inspection->corpus))
        return refuse(err, "synthetic data has no files to inspect");
    if (task_of(settings)->inspect)
        return task_of(settings)->inspect(path, inspection->corpus, &inspection->input_spec, reporter, json, text, err);
    if (settings->out)
        return refuse(err, "pawl inspect writes only questions that it generates from tables, under task=tables");
    if (!read_sources(inspection, err))
        return false;

    add_members(inspection, json);
    describe(inspection, path, json, text);
    if (tally->bad > 0) {
        *err = inspection->first_bad;
        if (!equal(err->message, tally->problems.items[0]))
            refuse(err, "%s", tally->problems.items[0]);
        if (tally->bad > 1 || tally->documents > 0) /* otherwise it is most likely the whole file, or its settings */
            error_prepend(err, "%" PRId64 " bad record%s", tally->bad, tally->bad == 1 ? "" : "s, the first being");
        return false;
    }
    return tally->documents > 0 ||
           refuse(err, "%s is empty: it holds no %s", path, reads_pairs(inspection->settings) ? "pairs" : "documents");
}
