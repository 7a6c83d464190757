#include "data/sources/listing/workbooks.h"

#include "formats/records/records.h"

static void make_table(FoundFile *found)
{
    found->type = FILE_TABLE;
    found->paperwork = NOT_PAPERWORK;
}

void add_found_sheet(FoundFiles *files, const DataFile *book, const char *path)
{
    DataFile sheet = {(char *)path, (char *)data_file_local(book), book->archive ? book->archive : book->path,
                      .size = book->size};
    make_table(found_files_add(files, &sheet, ASKED_BY_NAME));
}

/* Its columns' names, or NULL if it has no row to show them. */
static Json *header_of(const DataFile *book, const char *sheet, const HubSets *context)
{
    RecordOptions options = {.name = sheet, .text_column = context->text_column, .whole_rows = true};
    Error ignored;
    Record record;
    AUTO(RecordReader) *reader = records_open(data_file_local(book), &options, &ignored);
    if (!reader || records_next(reader, &record, &ignored) != RECORD_OK)
        return NULL;
    Json *names = json_new_object();
    for (JsonMember m = json_first(record.fields); m.key; m = json_next(m))
        json_set(names, m.key, NULL);
    return names;
}

/* A legend or a summary must not be trained on with the data. */
static bool check_sheets_alike(const DataFile *book, const Strings *sheets, const HubSets *context, Error *err)
{
    AUTO(Json) *first = header_of(book, sheets->items[0], context);
    for (int64_t i = 1; i < sheets->count; i++) {
        AUTO(Json) *header = header_of(book, sheets->items[i], context);
        if (!json_same(first, header))
            return refuse(err,
                          "the sheets \"%s\" and \"%s\" of %s have different columns; name the one to read, as in %s",
                          sheet_in_name(sheets->items[0]), sheet_in_name(sheets->items[i]), book->path,
                          sheets->items[first ? 0 : i]);
    }
    return true;
}

static bool add_sheets(FileSearch *search, const FoundFile *found, FoundFiles *opened, Error *err)
{
    const DataFile *book = &found->file;
    AUTO_STRINGS sheets = {0};
    if (!book->dataset && is_workbook(data_file_local(book), book->path) &&
        !workbook_sheets(data_file_local(book), book->path, &sheets, err))
        return false;
    if (sheets.count <= 1) {
        make_table(found_files_add(opened, book, found->asked));
        return true;
    }
    for (int64_t i = 0; i < sheets.count; i++)
        add_found_sheet(opened, book, sheets.items[i]);
    if (search->root_length == 0) { /* so that sheets may be named train and test */
        search->root_length = (int64_t)strlen(book->path) + 1;
        search->is_folder = true;
    }
    return search->context->unlike_tables || check_sheets_alike(book, &sheets, search->context, err);
}

static bool is_unopened_workbook(const FoundFile *found)
{
    return found->type == FILE_DOCUMENT && !found->is_absent && !found->left_out && is_workbook_name(found->file.path);
}

/* Beside other data, a workbook is most often its original or its description. */
static const char *reason_to_leave_out(const FoundFile *found, bool has_other_data)
{
    if (found->asked < ASKED_BY_NAME && starts_with(base_name(found->file.path), "~$"))
        return "Excel's lock files";
    return found->asked < ASKED_BY_SUFFIX && has_other_data ? "workbooks beside other data, read only if named" : NULL;
}

bool open_found_workbooks(FileSearch *search, Error *err)
{
    FoundFiles *found = &search->found;
    bool has_workbook = false, has_other_data = false;
    for (int64_t i = 0; i < found->count; i++) {
        has_workbook |= is_unopened_workbook(&found->items[i]);
        has_other_data |= found->items[i].type <= FILE_CODE && found->items[i].paperwork == NOT_PAPERWORK;
    }
    if (!has_workbook)
        return true;
    AUTO_FOUND_FILES opened = {0};
    for (int64_t i = 0; i < found->count; i++) {
        FoundFile *next = &found->items[i];
        if (is_unopened_workbook(next))
            next->left_out = reason_to_leave_out(next, has_other_data && !search->context->unlike_tables);
        if (is_unopened_workbook(next) && !add_sheets(search, next, &opened, err))
            return false;
        if (is_unopened_workbook(next))
            continue;
        ARRAY_PUSH(&opened, *next);
        next->file = (DataFile){0};
    }
    found_files_replace(found, &opened);
    return true;
}
