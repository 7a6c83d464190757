/* A folder is either a data set, whose scripts and notes are not data, or a tree of text and code, whose package.json
 * is not. docs/reference/naming-data.md outlines the rules. */
#include "data/sources/listing/selection.h"

#include "base/files.h"
#include "formats/compression.h"
#include "formats/records/records.h"

enum {
    FEW = 10,         /* files, as many as may come with a data set */
    SMALL = 64 * KIB, /* bytes of them */
    SUFFIXES_SHOWN = 4,
};

const char BESIDE_THE_DATA[] = "beside the data", ALREADY_UNPACKED[] = "already unpacked beside their archive",
           ON_THE_HUB[] = "archives on the hub, which must be downloaded first";
static const char NOT_TEXT[] = "not readable as text";
static const char PAPERWORK[] = "README, licence or the like", UNKNOWN_SUFFIX[] = "of no known format",
                  NO_PAIRS[] = "without pairs", NO_TEXT_COLUMN[] = "without a column of text";

typedef struct {
    int64_t files, bytes;
} FileCount;

static void count_file(FileCount *amount, const FoundFile *found)
{
    amount->files++;
    amount->bytes += found->file.size;
}

/* Of the files still to be read whose types lie in this range. */
static FileCount count_of_types(const FoundFiles *files, FileType first, FileType last)
{
    FileCount amount = {0};
    for (int64_t i = 0; i < files->count; i++)
        if (!files->items[i].left_out && files->items[i].type >= first && files->items[i].type <= last)
            count_file(&amount, &files->items[i]);
    return amount;
}

static bool has_training_split(const FoundFiles *files, FileType last)
{
    for (int64_t i = 0; i < files->count; i++)
        if (!files->items[i].left_out && files->items[i].type <= last && files->items[i].role == ROLE_TRAINING)
            return true;
    return false;
}

/* What can be decided from the file alone. */
static const char *reason_by_itself(const FoundFile *found, bool pairs)
{
    if (is_media_name(found->file.path))
        return NOT_TEXT;
    if (found->is_absent)
        return "links in an archive";
    /* *.txt means README.txt too, but no reader could make sense of dataset_info.json, or find pairs in a licence. */
    Asked enough = found->type == FILE_TABLE || pairs ? ASKED_BY_NAME : ASKED_BY_PREFIX;
    if (found->paperwork != NOT_PAPERWORK && found->asked < enough)
        return PAPERWORK;
    if (found->asked >= ASKED_BY_SUFFIX)
        return NULL;
    if (found->type >= FILE_DOCUMENT)
        return NOT_TEXT;
    if (found->type >= FILE_OTHER_TEXT && found->asked == ASKED_BY_FOLDER)
        return UNKNOWN_SUFFIX;
    bool is_project_file = found->type == FILE_CODE || found->type == FILE_SETTINGS ||
                           (found->type == FILE_PROSE && *suffix_of(found->file.path).text);
    return pairs && is_project_file ? NO_PAIRS : NULL;
}

static RecordStatus first_record(const DataFile *file, const HubSets *context, bool whole_rows)
{
    RecordOptions options = {.name = file->path,
                             .encoding = context->encoding,
                             .text_column = context->text_column,
                             .whole_rows = whole_rows};
    Error ignored;
    AUTO(RecordReader) *reader = records_open(data_file_local(file), &options, &ignored);
    return reader ? records_next(reader, &(Record){0}, &ignored) : RECORD_BROKEN;
}

/* A damaged table is kept, so that the reader reports it; only .json is too varied to tell. */
static bool lacks_text(const DataFile *file, const HubSets *context)
{
    return !file->dataset && has_suffix_among(file->path, ".json .jsonl .ndjson .csv .tsv") &&
           first_record(file, context, false) != RECORD_OK &&
           (has_suffix_among(file->path, ".json") || first_record(file, context, true) == RECORD_OK);
}

static bool is_optional_table(const FoundFile *found)
{
    return !found->left_out && found->type == FILE_TABLE && found->asked < ASKED_BY_SUFFIX && !found->file.target_path;
}

static bool has_settings_name(const FoundFile *found)
{
    const char *name = base_name(found->file.path);
    return word_is_among(name, strlen(name),
                         "package.json package-lock.json composer.json tsconfig.json jsconfig.json config.json "
                         "manifest.json metadata.json tokenizer.json vocab.json");
}

static bool may_be_settings(const FoundFile *found)
{
    return is_optional_table(found) && (has_settings_name(found) || (has_suffix_among(found->file.path, ".json") &&
                                                                     found->file.size <= SMALL && !found->role));
}

static bool is_one_object(const DataFile *file)
{
    Error ignored;
    AUTO(Json) *object = file->dataset ? NULL : json_read_object(data_file_local(file), SMALL, &ignored);
    return object != NULL;
}

/* package.json or label_map.json, as opposed to a folder that keeps each record in a JSON file of its own. */
static void leave_out_settings(FoundFiles *files, const HubSets *context)
{
    int64_t suspects = 0;
    for (int64_t i = 0; i < files->count; i++)
        suspects += may_be_settings(&files->items[i]);
    int64_t others = count_of_types(files, FILE_TABLE, context->pairs ? FILE_TABLE : FILE_SETTINGS).files - suspects;
    for (int64_t i = 0; i < files->count; i++) {
        FoundFile *found = &files->items[i];
        if (!may_be_settings(found))
            continue;
        bool likely = has_settings_name(found)
                          ? others + suspects > 1
                          : others > 0 && suspects <= max64(FEW, others) && is_one_object(&found->file);
        if (likely && (context->pairs || found->file.dataset || lacks_text(&found->file, context)))
            found->left_out = context->pairs ? NO_PAIRS : NO_TEXT_COLUMN;
    }
}

/* metadata.csv among many books, or the fixtures of a source tree. */
static void leave_out_side_tables(FoundFiles *files, const HubSets *context)
{
    FileCount tables = count_of_types(files, FILE_TABLE, FILE_TABLE),
              text = count_of_types(files, FILE_TEXT, FILE_SETTINGS);
    bool outnumbered = text.files > max64(FEW, 2 * tables.files) && tables.bytes <= max64(text.bytes, SMALL);
    bool has_text = count_of_types(files, FILE_TEXT, FILE_TEXT).files > 0;
    for (int64_t i = 0; i < files->count; i++) {
        FoundFile *found = &files->items[i];
        bool describes_text = has_text && starts_with(base_name(found->file.path), "metadata.");
        if (is_optional_table(found) && (outnumbered || describes_text) && lacks_text(&found->file, context))
            found->left_out = NO_TEXT_COLUMN;
    }
}

static bool is_loose(const FoundFile *found, FileType first, FileType last)
{
    return !found->left_out && found->asked == ASKED_BY_FOLDER && found->role == ROLE_UNNAMED && found->type >= first &&
           found->type <= last;
}

/* Leaves out the files of these types that belong to no split, if they are few or take less than `negligible` bytes. */
static void leave_out_companions(FoundFiles *files, FileType first, FileType last, int64_t few_bytes,
                                 int64_t negligible)
{
    FileCount amount = {0};
    for (int64_t i = 0; i < files->count; i++)
        if (is_loose(&files->items[i], first, last))
            count_file(&amount, &files->items[i]);
    if (amount.bytes >= negligible && (amount.files > FEW || amount.bytes > few_bytes))
        return;
    for (int64_t i = 0; i < files->count; i++)
        if (is_loose(&files->items[i], first, last))
            files->items[i].left_out = BESIDE_THE_DATA;
}

static void select_text(FoundFiles *files, const HubSets *context)
{
    leave_out_side_tables(files, context);
    FileCount data = count_of_types(files, FILE_TABLE, FILE_TEXT);
    bool has_split = has_training_split(files, FILE_TEXT);
    if (has_split || (data.files > 0 && count_of_types(files, FILE_TEXT, FILE_TEXT).files == 0))
        leave_out_companions(files, FILE_PROSE, FILE_CODE, max64(SMALL, data.bytes), has_split ? data.bytes : 0);
    if (has_training_split(files, FILE_TABLE))
        leave_out_companions(files, FILE_TEXT, FILE_TEXT, SMALL, 0);
}

/* Text that shows no sign of pairs is left out beside files that do. Alone it is kept, for the reader to explain. */
static void select_pairs(FoundFiles *files)
{
    AUTO_FREE bool *doubtful = NEW_ARRAY(bool, files->count);
    bool any_pairs = false;
    for (int64_t i = 0; i < files->count; i++) {
        const FoundFile *found = &files->items[i];
        doubtful[i] = !found->left_out && found->type != FILE_TABLE && found->asked < ASKED_BY_SUFFIX &&
                      (found->file.dataset ? !found->role : !found_file_may_hold_pairs(found));
        any_pairs |= !found->left_out && !doubtful[i];
    }
    for (int64_t i = 0; i < files->count && any_pairs; i++)
        if (doubtful[i])
            files->items[i].left_out = NO_PAIRS;
}

/* In a tree of documents, a sub-folder's README.md is one of them. */
static void restore_inner_readmes(FoundFiles *files, int64_t root_length)
{
    if (count_of_types(files, FILE_PROSE, FILE_CODE).files == 0 &&
        count_of_types(files, FILE_TABLE, FILE_TEXT).files > 0)
        return;
    for (int64_t i = 0; i < files->count; i++) {
        FoundFile *found = &files->items[i];
        const char *path = found->file.path, *name = base_name(path);
        if (found->left_out == PAPERWORK && found->type == FILE_PROSE && name > path + root_length &&
            word_is_among(name, strcspn(name, "."), "readme"))
            found->left_out = NULL;
    }
}

void select_data_files(FoundFiles *sorted, int64_t root_length, const HubSets *context)
{
    for (int64_t i = 0; i < sorted->count; i++)
        if (!sorted->items[i].left_out)
            sorted->items[i].left_out = reason_by_itself(&sorted->items[i], context->pairs);
    found_files_assign_roles(sorted, root_length, FILE_CODE);
    /* Outside a source tree, data files are judged among themselves, so that scripts do not hide their layout. */
    if (count_of_types(sorted, FILE_CODE, FILE_CODE).files <= FEW)
        found_files_assign_roles(sorted, root_length, FILE_TEXT);
    leave_out_settings(sorted, context);
    if (context->pairs) {
        select_pairs(sorted);
    } else {
        select_text(sorted, context);
        restore_inner_readmes(sorted, root_length);
    }
}

bool is_worth_reporting(const FoundFile *found)
{
    return found->left_out &&
           (found->left_out != PAPERWORK || found->paperwork != SURELY_PAPERWORK || found->asked != ASKED_BY_FOLDER);
}

typedef struct {
    const char *reason;
    Phrase suffix;
    int64_t files;
} Group;
typedef ARRAY(Group) Groups;

static int by_kind(const void *first, const void *second)
{
    const Group *a = first, *b = second;
    int order = strcmp(a->reason, b->reason);
    return order ? order : strcmp(a->suffix.text, b->suffix.text);
}

static int by_count(const void *first, const void *second)
{
    const Group *a = first, *b = second;
    return a->files != b->files ? (a->files < b->files) - (a->files > b->files) : by_kind(a, b);
}

/* The files that are left out, or those that are read, by reason and suffix. The largest group comes first. */
static Groups group_files(const FoundFiles *files, bool left_out)
{
    Groups groups = {0};
    ARRAY_RESERVE(&groups, 1);
    for (int64_t i = 0; i < files->count; i++) {
        const FoundFile *found = &files->items[i];
        if (left_out ? is_worth_reporting(found) : !found->left_out)
            ARRAY_PUSH(&groups, (Group){left_out ? found->left_out : "", suffix_of(found->file.path), 1});
    }
    qsort(groups.items, groups.count, sizeof(Group), by_kind);
    int64_t kept = 0;
    for (int64_t i = 0; i < groups.count; i++) {
        if (kept > 0 && by_kind(&groups.items[kept - 1], &groups.items[i]) == 0)
            groups.items[kept - 1].files++;
        else
            groups.items[kept++] = groups.items[i];
    }
    groups.count = kept;
    qsort(groups.items, groups.count, sizeof(Group), by_count);
    return groups;
}

/* "590 .xml (of no known format), 3 .png (not readable as text)" */
static char *describe_left_out(const FoundFiles *files)
{
    AUTO_FREE Groups groups = group_files(files, true);
    Buffer text = {0};
    int64_t rest = 0;
    for (int64_t i = 0; i < groups.count; i++) {
        const Group *group = &groups.items[i];
        if (i >= SUFFIXES_SHOWN)
            rest += group->files;
        else
            buffer_printf(&text, "%s%" PRId64 " %s (%s)", i ? ", " : "", group->files,
                          *group->suffix.text ? group->suffix.text : "with no suffix", group->reason);
    }
    if (rest > 0)
        buffer_printf(&text, " and %" PRId64 " more", rest);
    return text.items;
}

/* Whether so much is lost that the user cannot have meant just the rest. */
static bool is_most_left_out(const FoundFiles *files)
{
    FileCount read = {0}, unread = {0}, unread_text = {0}, binary = {0}, incidental = {0};
    for (int64_t i = 0; i < files->count; i++) {
        const FoundFile *found = &files->items[i];
        const char *name = base_name(found->file.path);
        if (!found->left_out && found->role == ROLE_TRAINING && strcasestr(name, "train"))
            return false; /* the data has named itself */
        if (!found->left_out)
            count_file(&read, found);
        else if (found->asked != ASKED_BY_FOLDER || found->paperwork != NOT_PAPERWORK ||
                 found->left_out == BESIDE_THE_DATA || found->left_out == ALREADY_UNPACKED)
            continue;
        else if (found->type == FILE_MEDIA || found->type == FILE_SETTINGS || found->left_out == NO_PAIRS)
            count_file(&incidental, found);
        else
            count_file(found->type == FILE_BINARY ? &binary : &unread, found);
        if (found->left_out == UNKNOWN_SUFFIX && found->type == FILE_OTHER_TEXT)
            count_file(&unread_text, found);
    }
    if (binary.files >= FEW) /* a few, such as train.bin and meta.pkl, are made from the text */
        unread = (FileCount){unread.files + binary.files, unread.bytes + binary.bytes};
    bool outnumbered = unread.files > read.files && (unread.bytes > read.bytes || unread.files > read.files + FEW);
    bool swamped = incidental.files > FEW * read.files && incidental.bytes >= read.bytes / FEW;
    return outnumbered || swamped || unread_text.bytes > max64(read.bytes, SMALL);
}

/* A glob for just the files that are read, or NULL where their suffixes cannot say that. */
static char *glob_for_the_read(const FoundFiles *files, const char *name)
{
    AUTO_STRINGS endings = {0};
    AUTO_FREE Buffer list = {0};
    for (int64_t i = 0; i < files->count; i++) {
        const FoundFile *found = &files->items[i];
        if (found->left_out)
            continue;
        const char *own = base_name(found->file.path);
        const char *ending = own + unpacked_name_length(own) - strlen(suffix_of(own).text); /* ".TXT.gz" */
        if (*ending != '.' || endings.count > FEW || (found->file.archive && !equal(found->file.archive, name)))
            return NULL;
        bool known = false;
        for (int64_t e = 0; e < endings.count; e++)
            known |= equal(endings.items[e], ending);
        if (!known) {
            buffer_printf(&list, "%s%s", endings.count ? "," : "", ending + 1);
            ARRAY_PUSH(&endings, string_copy(ending));
        }
    }
    AUTO_FREE char *pattern =
        endings.count ? string_format(endings.count > 1 ? "**/*.{%s}" : "**/*.%s", list.items) : NULL;
    return pattern ? path_join(name, pattern) : NULL;
}

/* Whether a glob for everything in the folder would read more. */
static bool has_more_text(const FoundFiles *files, bool pairs)
{
    for (int64_t i = 0; i < files->count; i++) {
        const FoundFile *found = &files->items[i];
        if (found->left_out == UNKNOWN_SUFFIX ? !pairs || found_file_may_hold_pairs(found)
                                              : found->left_out == BESIDE_THE_DATA)
            return true;
    }
    return false;
}

/* train.src, or a language code as in train.en. */
static bool may_be_parallel(const FoundFiles *files)
{
    for (int64_t i = 0; i < files->count; i++) {
        const char *path = files->items[i].file.path;
        if (files->items[i].left_out == UNKNOWN_SUFFIX &&
            (has_suffix_among(path, ".src .source") || strlen(suffix_of(path).text) == strlen(".en")))
            return true;
    }
    return false;
}

bool report_left_out(const FoundFiles *files, const char *name, bool is_folder, const HubSets *context, Error *err)
{
    int64_t read = count_of_types(files, FILE_TABLE, FILE_ARCHIVE).files, left_out = 0;
    for (int64_t i = 0; i < files->count; i++)
        left_out += is_worth_reporting(&files->items[i]);
    if (left_out == 0)
        return read > 0 || refuse(err, "%s holds no text, JSON, CSV, TSV or Parquet file", name);

    AUTO_FREE char *counts = describe_left_out(files);
    AUTO_FREE char *all = is_folder && has_more_text(files, context->pairs) ? path_join(name, "**") : NULL;
    if (read > 0 && !is_most_left_out(files)) {
        AUTO_FREE char *note = string_format("%" PRId64 " of the %" PRId64 " files of %s %s left out: %s", left_out,
                                             read + left_out, name, left_out == 1 ? "is" : "are", counts);
        if (all)
            report_hint(context->reporter, REPORT_NOTE, HINT(HINT_WORDS, all), "%s; to read every text file, write ",
                        note);
        else
            report_note(context->reporter, "%s", note);
        return true;
    }
    if (read == 0)
        refuse(err, "%s holds no text, JSON, CSV, TSV or Parquet file to read, only %s", name, counts);
    else
        refuse(err, "most of %s would be left out (%" PRId64 " of its %" PRId64 " files would be read): %s", name, read,
               read + left_out, counts);
    if (!context->pairs && may_be_parallel(files))
        error_append(err, "; to read parallel files as pairs, add task=ft");
    if (all)
        error_hint(err, "; to read every text file, write ", HINT(HINT_WORDS, all));
    AUTO_FREE char *only = read > 0 && is_folder ? glob_for_the_read(files, name) : NULL;
    if (read > 0 && !all && !only)
        only = path_join(name, "**");
    if (only)
        error_hint(err, "; to go on without the rest, write ", HINT(HINT_WORDS, only));
    if (read == 0 && !all && context->pairs)
        error_hint(err, "; name parallel files with the source first, as in ", hint_word("train.{question,answer}"));
    return false;
}
