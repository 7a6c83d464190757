/* Reads all of the data the way training would, counts it, and shows its first examples as the model would see them.
 * A tokenizer's files would pass for data, so they are told apart here. */
#include "cli/inspect_data.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/settings_value.h"
#include "base/words.h"
#include "data/entries.h"
#include "data/listing.h"
#include "data/tally.h"
#include "store/model_folder.h"
#include "store/model_name.h"

enum { EXAMPLES = 3, SHOWN_BYTES = 240, SHOWN_IDS = 48 };

typedef struct {
    Settings *settings;
    Tokenizer *tokenizer; /* or NULL */
    HubSets hub;
    Source source;
    int64_t files, held_out_files, stored_bytes; /* of all files, read or not */
    Reading reading;
    Tally tally;
} Inspection;

static void inspection_free(Inspection *inspection)
{
    tally_free(&inspection->tally);
    data_files_free(&inspection->source.files);
    hub_sets_free(&inspection->hub);
    if (inspection->tokenizer)
        tokenizer_free(inspection->tokenizer);
    if (inspection->settings)
        settings_free(inspection->settings);
    free(inspection);
}
DEFINE_AUTO(Inspection, inspection_free)

static bool find_tokenizer(Inspection *inspection, Reporter *reporter, Error *err)
{
    const Settings *settings = inspection->settings;
    inspection->reading.vocabulary = INT32_MAX;
    if (settings_given(settings, "model.name")) {
        ModelRequest request = model_request(settings, settings->model.name);
        request.without_weights = true;
        AUTO(StoredModel) *stored = stored_model_open(&request, reporter, err);
        if (!stored)
            return false;
        inspection->tokenizer = TAKE(stored->tokenizer);
        inspection->reading.vocabulary = stored->model->vocabulary;
    } else if (settings->model.tokenizer) {
        AUTO_FREE char *path = model_locate(settings->model.tokenizer, false, reporter, err);
        inspection->tokenizer = path ? tokenizer_load(path, err) : NULL;
        if (!inspection->tokenizer)
            return error_in(err, "model.tokenizer");
    }
    return true;
}

/* Of a hub data set only one shard is read. */
static bool find_files(Inspection *inspection, const char *path, Error *err)
{
    AUTO(Json) *value = NULL;
    AUTO_DATA_ENTRIES entries = {0};
    if (!setting_read(path_exists(path) ? SETTING_TEXT : SETTING_LIST, path, &value, err) ||
        !data_entries_parse(value, &entries, err))
        return false;
    DataFiles *chosen = &inspection->source.files;
    for (int64_t e = 0; e < entries.count; e++) {
        AUTO_LISTING listing = {0};
        if (!listing_find(entries.items[e].path, &inspection->hub, &listing, err))
            return false;
        for (NameKind kind = NAMED_PLAINLY; kind < NAME_KINDS; kind++) {
            const DataFiles *files = &listing.files[kind];
            inspection->files += files->count;
            inspection->held_out_files += kind == NAMED_PLAINLY ? 0 : files->count;
            inspection->stored_bytes += data_files_size(files);
            for (int64_t i = 0; i < files->count; i++)
                if (!files->items[i].dataset || chosen->count == 0)
                    data_files_add(chosen, &files->items[i]);
        }
    }
    return true;
}

/* Pre-tokenised pairs are recognised by their first row, unless the settings say what is meant. */
static void choose_task(Inspection *inspection)
{
    Settings *settings = inspection->settings;
    if (!settings_given(settings, "task") && !settings_given(settings, "data.text_column") &&
        documents_start_with_pair(&inspection->reading))
        settings_choose(settings, "task", json_new_string("ft"));
}

static Json *show_ids(const Inspection *inspection, const Ids *ids)
{
    int64_t count = min64(ids->count, SHOWN_IDS);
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

static Json *show_text(const Inspection *inspection, const Piece *piece)
{
    AUTO_FREE Ids ids = {0};
    Error ignored; /* the tally has met it */
    if (inspection->tokenizer &&
        tokenizer_encode(inspection->tokenizer, piece->text, piece->length, ENCODE_CORPUS, &ids, &ignored))
        return show_ids(inspection, &ids);
    int length = character_start(piece->text, min64(piece->length, SHOWN_BYTES));
    AUTO_FREE char *text = string_format("%.*s%s", length, piece->text, length < piece->length ? "..." : "");
    return json_new_string(text);
}

static Json *first_examples(const Inspection *inspection)
{
    Json *examples = json_new_array();
    AUTO(Documents) *documents = documents_open(&inspection->reading, (Position){0});
    while (json_length(examples) < min64(EXAMPLES, inspection->tally.documents)) {
        Piece piece;
        Error ignored;
        Found found = documents_next(documents, &piece, &ignored);
        if (found == FOUND_END || found == FOUND_FAILURE)
            break;
        if (found != FOUND_PIECE || !piece.first)
            continue;
        Json *example = json_push(examples, json_new_object());
        if (piece.pair) {
            json_set(example, "source", show_ids(inspection, &piece.pair->source));
            json_set(example, "target", show_ids(inspection, &piece.pair->target));
        } else {
            json_set(example, "text", show_text(inspection, &piece));
        }
    }
    return examples;
}

static bool has_pairs(const Inspection *inspection)
{
    return inspection->settings->task == TASK_FT;
}

static double unknown_share(const Tally *tally)
{
    return (double)tally->unknown / max64(tally->tokens, 1);
}

static Json *as_json(const Inspection *inspection, const char *path)
{
    const Tally *tally = &inspection->tally;
    bool pairs = has_pairs(inspection), tokenised = inspection->tokenizer && !pairs;
    Json *json = json_new_object();
    json_set(json, "path", json_new_string(path));
    json_set(json, "kind", json_new_string("data"));
    json_set(json, "task", json_new_string(pairs ? "ft" : "pt"));
    json_set(json, "files", json_new_integer(inspection->files));
    json_set(json, "files_read", json_new_integer(inspection->source.files.count));
    json_set(json, "held_out_files", json_new_integer(inspection->held_out_files));
    json_set(json, "stored_bytes", json_new_integer(inspection->stored_bytes));
    json_set(json, "documents", json_new_integer(tally->documents));
    json_set(json, "bytes", pairs ? NULL : json_new_integer(tally->bytes));
    json_set(json, "tokens", tokenised || pairs ? json_new_integer(tally->tokens) : NULL);
    json_set(json, "unknown_share", tokenised ? json_new_real(unknown_share(tally)) : NULL);
    if (pairs) {
        json_set(json, "cut_sources", json_new_integer(tally->cut_sources));
        json_set(json, "cut_targets", json_new_integer(tally->cut_targets));
    }
    json_set(json, "examples", first_examples(inspection));
    json_set(json, "bad_records", json_new_integer(tally->bad));
    Json *problems = json_set(json, "problems", json_new_array());
    for (int64_t i = 0; i < tally->problems.count; i++)
        json_push(problems, json_new_string(tally->problems.items[i]));
    json_set(json, "sound", json_new_bool(tally->bad == 0 && tally->documents > 0));
    return json;
}

static void describe_counts(const Inspection *inspection, Buffer *text)
{
    const Tally *tally = &inspection->tally;
    const Settings *settings = inspection->settings;
    if (has_pairs(inspection)) {
        buffer_printf(text, "  pairs      %" PRId64 "\n  tokens     %" PRId64 "\n", tally->documents, tally->tokens);
        buffer_printf(text,
                      "  cut        %" PRId64 " to data.max_seq_len=%" PRId64 ", %" PRId64
                      " to data.max_target_len=%" PRId64 "\n",
                      tally->cut_sources, settings->data.max_seq_len, tally->cut_targets,
                      settings->data.max_target_len);
        return;
    }
    buffer_printf(text, "  documents  %" PRId64 "\n  text       %" PRId64 " bytes\n", tally->documents, tally->bytes);
    if (!inspection->tokenizer) {
        buffer_printf(text, "  tokens     add model.tokenizer= or model.name= to count them, and the unknown ones\n");
        return;
    }
    buffer_printf(text, "  tokens     %" PRId64 " (%.2f bytes each)\n", tally->tokens,
                  (double)tally->bytes / max64(tally->tokens, 1));
    buffer_printf(text, "  unknown    %.2f%%%s\n", 100 * unknown_share(tally),
                  unknown_share(tally) > HIGH_UNKNOWN_SHARE ? ", which is high: this vocabulary loses text" : "");
}

static char *as_text(const Inspection *inspection, const char *path, const Json *json)
{
    Buffer text = {0};
    buffer_printf(&text, "%s: %s in %" PRId64 " file%s, %s", path,
                  has_pairs(inspection) ? "pre-tokenised pairs" : "text", inspection->files,
                  inspection->files == 1 ? "" : "s", human_bytes(inspection->stored_bytes).text);
    if (inspection->held_out_files > 0)
        buffer_printf(&text, "; %" PRId64 " named validation or test", inspection->held_out_files);
    if (inspection->source.files.count < inspection->files)
        buffer_printf(&text, "; the figures are of %" PRId64, inspection->source.files.count);
    buffer_printf(&text, "\n");
    describe_counts(inspection, &text);
    const Json *examples = json_get(json, "examples");
    for (int64_t i = 0; i < json_length(examples); i++)
        for (JsonMember part = json_first(json_at(examples, i)); part.key; part = json_next(part)) {
            AUTO_FREE char *quoted = json_line(part.value); /* which keeps control characters from the terminal */
            buffer_printf(&text, "  %-10s %s\n", has_pairs(inspection) ? part.key : "example", quoted);
        }
    for (int64_t i = 0; i < inspection->tally.problems.count; i++)
        buffer_printf(&text, "  bad        %s\n", inspection->tally.problems.items[i]);
    buffer_printf(&text, "  %s", json_as_bool(json_get(json, "sound"), false) ? "sound" : "not sound");
    return text.items;
}

static bool inspect(Inspection *inspection, const Invocation *call, const char *path, Error *err)
{
    const Settings *settings = inspection->settings;
    const Tally *tally = &inspection->tally;
    inspection->hub.reporter = call->reporter;
    inspection->reading = (Reading){.settings = settings, .source = &inspection->source, .reporter = call->reporter};
    if (!find_files(inspection, path, err) || !find_tokenizer(inspection, call->reporter, err))
        return false;
    choose_task(inspection);
    int threads = settings->threads > 0 ? settings->threads : machine_cores();
    if (!tally_source(&inspection->reading, inspection->tokenizer, threads, &inspection->tally, err))
        return false;

    AUTO(Json) *json = as_json(inspection, path);
    AUTO_FREE char *text = as_text(inspection, path, json);
    cli_result(call, json, text);
    if (tally->bad > 0)
        return refuse(err, "%" PRId64 " bad record%s: %s", tally->bad, tally->bad == 1 ? "" : "s, the first being",
                      tally->problems.items[0]);
    return tally->documents > 0 || refuse(err, "%s is empty: it holds no documents", path);
}

/* A corpus often has a spiece.model beside it, so a folder counts only by its configuration. */
static bool is_tokenizer(const char *path)
{
    AUTO_FREE char *name = path_name(path);
    return is_file(path) ? equal(name, "tokenizer.json") || ends_with(name, ".model")
                         : folder_has(path, "tokenizer_config.json");
}

static bool inspect_tokenizer(const Invocation *call, const char *path, Error *err)
{
    AUTO(Tokenizer) *tokenizer = tokenizer_load(path, err);
    if (!tokenizer)
        return false;
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    AUTO(Json) *json = json_new_object();
    json_set(json, "path", json_new_string(path));
    json_set(json, "kind", json_new_string("tokenizer"));
    json_set(json, "tokenizer_size", json_new_integer(vocabulary->size));
    json_set(json, "sentinels", json_new_integer(vocabulary->sentinel_count));
    json_set(json, "sound", json_new_bool(true));
    AUTO_FREE char *text = string_format("%s: a tokenizer of %d tokens, with %d sentinels\n  sound", path,
                                         vocabulary->size, vocabulary->sentinel_count);
    cli_result(call, json, text);
    return true;
}

int inspect_data(const Invocation *call, const char *path, Error *err)
{
    AUTO(Inspection) *inspection = NEW(Inspection);
    const char *operand;
    inspection->settings = cli_parse(&inspect_subcommand, call, &operand, 1, 1, err);
    if (!inspection->settings)
        return (int)err->kind;
    bool sound = is_tokenizer(path) ? inspect_tokenizer(call, path, err) : inspect(inspection, call, path, err);
    return sound ? 0 : (int)err->kind;
}
