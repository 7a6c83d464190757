/*     _rels/.rels                  leads to the workbook's part, which is usually
 *     xl/workbook.xml              the sheets' names, each with the id of a relationship in
 *     xl/_rels/workbook.xml.rels   which leads to each sheet's part, and to
 *     xl/sharedStrings.xml         text, which cells give by number, and
 *     xl/styles.xml                number formats, by the number of a cell's style. */
#include "formats/xlsx/workbook.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/xlsx/number_format.h"
#include "formats/xlsx/xlsx.h"

enum { MOST_SHEETS = 1024, MOST_RELATIONSHIPS = 8 * MOST_SHEETS, MOST_STYLES = 1 << 17, SHEETS_SHOWN = 8 };

static bool ends_as_workbook(const char *name, size_t length)
{
    return length > 5 && word_is_among(name + length - 5, 5, ".xlsx .xlsm");
}

bool is_workbook_name(const char *name)
{
    return ends_as_workbook(name, strlen(name));
}

const char *sheet_in_name(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash && slash[1] && ends_as_workbook(name, slash - name) && !is_workbook_name(name) ? slash + 1 : NULL;
}

bool is_sheet_path(const char *path)
{
    AUTO_FREE char *parent = sheet_in_name(path) ? path_parent(path) : NULL;
    return parent && is_file(parent);
}

static char *file_of(const char *path)
{
    return is_sheet_path(path) ? path_parent(path) : string_copy(path);
}

/* Some web exports put CSV in a file named .xlsx. */
bool is_workbook(const char *path, const char *name)
{
    if (!is_workbook_name(name) && !sheet_in_name(name))
        return false;
    AUTO_CLOSE int descriptor = is_file(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    char magic[4];
    return is_sheet_path(path) ||
           (descriptor >= 0 && read(descriptor, magic, 4) == 4 && memcmp(magic, "PK\x03\x04", 4) == 0);
}

void workbook_close(Workbook *book)
{
    for (int64_t i = 0; i < book->sheets.count; i++) {
        free(book->sheets.items[i].name);
        free(book->sheets.items[i].member);
    }
    free(book->sheets.items);
    free(book->strings_member);
    free(book->styles_member);
    free(book->strings.items);
    free(book->string_starts.items);
    json_free(book->custom_formats);
    free(book->formats.items);
    package_close(&book->package);
    free(book);
}

static bool is_true(const char *attribute)
{
    return attribute && (equal(attribute, "1") || equal(attribute, "true"));
}

static bool has_room(Workbook *book, int64_t count, int64_t most, const char *what)
{
    return count < most ||
           refuse(&book->problem, "%s has more than %" PRId64 " %s, the limit", book->package.name, most, what);
}

/* ---- The list of sheets ---- */

typedef struct {
    Workbook *book;
    char *folder; /* of the part whose relationships these are, with its slash */
    Json *sheets; /* members by id */
    char *main_member;
} Relationships;

static void relationships_free(Relationships *found)
{
    free(found->folder);
    json_free(found->sheets);
    free(found->main_member);
}

static void read_relationship(void *context, const char *element, const char **attributes)
{
    Relationships *found = context;
    const char *id = xml_attribute(attributes, "Id"), *type = xml_attribute(attributes, "Type");
    const char *target = xml_attribute(attributes, "Target");
    if (!equal(element, "Relationship") || !id || !type || !target)
        return;
    AUTO_FREE char *member = *target == '/' ? string_copy(target + 1) : string_format("%s%s", found->folder, target);
    Workbook *book = found->book;
    if (ends_with(type, "/officeDocument") && !found->main_member)
        found->main_member = TAKE(member);
    else if (ends_with(type, "/sharedStrings") && !book->strings_member)
        book->strings_member = TAKE(member);
    else if (ends_with(type, "/styles") && !book->styles_member)
        book->styles_member = TAKE(member);
    else if (ends_with(type, "/worksheet") && has_room(book, json_length(found->sheets), MOST_RELATIONSHIPS, "parts"))
        json_set(found->sheets, id, json_new_string(member));
}

static void read_workbook_element(void *context, const char *element, const char **attributes)
{
    Relationships *found = context;
    Workbook *book = found->book;
    book->counts_from_1904 |= equal(element, "workbookPr") && is_true(xml_attribute(attributes, "date1904"));
    book->is_uncalculated |= equal(element, "calcPr") && is_true(xml_attribute(attributes, "fullCalcOnLoad"));
    const char *name = xml_attribute(attributes, "name"), *id = xml_attribute(attributes, "id");
    const char *member = id ? json_as_string(json_get(found->sheets, id), NULL) : NULL;
    if (!equal(element, "sheet") || !name || !member || !has_room(book, book->sheets.count, MOST_SHEETS, "sheets"))
        return;
    const char *state = xml_attribute(attributes, "state");
    SheetEntry entry = {string_format("%s", *name ? name : "_"), string_copy(member),
                        state && !equal(state, "visible")};
    for (char *c = entry.name; *c; c++) /* Excel allows neither, and the name becomes part of a path */
        if (*c == '/' || (uint8_t)*c < ' ')
            *c = '_';
    ARRAY_PUSH(&book->sheets, entry);
}

static bool list_sheets(Workbook *book)
{
    __attribute__((cleanup(relationships_free))) Relationships found = {book, string_copy(""), json_new_object(), NULL};
    const XmlHandlers relationships = {.start = read_relationship};
    if (!part_parse(&book->package, "_rels/.rels", relationships, &found, &book->problem))
        return false;
    if (!found.main_member || !ends_with(found.main_member, ".xml"))
        return refuse(&book->problem, "%s is not an .xlsx workbook; save it as one, or as CSV", book->package.name);
    const char *slash = strrchr(found.main_member, '/'), *base = slash ? slash + 1 : found.main_member;
    free(found.folder);
    found.folder = string_format("%.*s", (int)(base - found.main_member), found.main_member);
    AUTO_FREE char *member = string_format("%s_rels/%s.rels", found.folder, base);
    return part_parse(&book->package, member, relationships, &found, &book->problem) &&
           part_parse(&book->package, found.main_member, (XmlHandlers){.start = read_workbook_element}, &found,
                      &book->problem);
}

Workbook *workbook_open(const char *path, const char *name)
{
    AUTO_FREE char *file = file_of(path), *book_name = sheet_in_name(name) ? path_parent(name) : string_copy(name);
    Workbook *book = NEW(Workbook);
    book->package = package_open(file, book_name);
    list_sheets(book);
    return book;
}

/* From the least likely to be the data to the most. */
typedef enum { SHEET_EMPTY, SHEET_README, SHEET_FEW_LINES, SHEET_TABLE } SheetContents;

typedef struct {
    int rows, in_row; /* that have values */
    bool cell_has_value, is_wide;
} Glance;

static void glance_at(void *context, const char *element)
{
    Glance *glance = context;
    glance->cell_has_value |= equal(element, "v") || equal(element, "is") || equal(element, "f");
    if (equal(element, "c") && glance->cell_has_value) {
        glance->rows += glance->in_row++ == 0;
        glance->is_wide |= glance->in_row > 1;
        glance->cell_has_value = false;
    }
    glance->in_row = equal(element, "row") ? 0 : glance->in_row;
}

static SheetContents contents_of(Workbook *book, const SheetEntry *entry)
{
    enum { FEW_LINES = 20 };
    Glance glance = {0};
    AUTO(Part) *part =
        part_open(&book->package, entry->member, (XmlHandlers){.end = glance_at}, &glance, &book->problem);
    while (part && !glance.is_wide && glance.rows <= FEW_LINES && part_parse_block(part))
        continue;
    bool is_readme = strcasecmp(entry->name, "readme") == 0 || strcasecmp(entry->name, "read me") == 0;
    bool is_split = word_is_among(entry->name, strlen(entry->name), "train validation valid dev test");
    return glance.rows == 0                                        ? SHEET_EMPTY
           : is_readme                                             ? SHEET_README
           : glance.is_wide || glance.rows > FEW_LINES || is_split ? SHEET_TABLE
                                                                   : SHEET_FEW_LINES;
}

/* A cover or a note counts only if there is nothing better. */
static bool find_sheets_with_data(Workbook *book, Ids *found)
{
    SheetContents best = SHEET_README;
    for (int32_t i = 0; i < book->sheets.count && book->problem.kind == ERROR_NONE; i++) {
        SheetContents contents =
            book->sheets.items[i].is_hidden ? SHEET_EMPTY : contents_of(book, &book->sheets.items[i]);
        if (contents < best)
            continue;
        found->count = contents > best ? 0 : found->count;
        best = contents;
        ARRAY_PUSH(found, i);
    }
    return book->problem.kind == ERROR_NONE &&
           (found->count > 0 ||
            refuse(&book->problem, "%s is empty: no visible sheet has a value", book->package.name));
}

bool workbook_sheets(const char *path, const char *name, Strings *sheets, Error *err)
{
    AUTO(Workbook) *book = workbook_open(path, name);
    AUTO_FREE Ids found = {0};
    if (!find_sheets_with_data(book, &found)) {
        *err = book->problem;
        return false;
    }
    for (int64_t i = 0; i < found.count; i++)
        ARRAY_PUSH(sheets, path_join(book->package.name, book->sheets.items[found.items[i]].name));
    return true;
}

static void append_sheet_names(Workbook *book, const Ids *which)
{
    for (int64_t i = 0; i < min64(which->count, SHEETS_SHOWN); i++)
        error_append(&book->problem, "%s\"%.100s\"", i ? ", " : "", book->sheets.items[which->items[i]].name);
    if (which->count > SHEETS_SHOWN)
        error_append(&book->problem, " and %" PRId64 " more", which->count - SHEETS_SHOWN);
}

const SheetEntry *workbook_choose_sheet(Workbook *book, const char *name)
{
    const char *wanted = sheet_in_name(name);
    for (int64_t i = 0; wanted && i < book->sheets.count && book->problem.kind == ERROR_NONE; i++)
        if (strcasecmp(book->sheets.items[i].name, wanted) == 0) /* as Excel compares them */
            return &book->sheets.items[i];
    AUTO_FREE Ids found = {0};
    if (!find_sheets_with_data(book, &found))
        return NULL;
    if (!wanted && found.count == 1)
        return &book->sheets.items[found.items[0]];
    if (wanted)
        refuse(&book->problem, "%s has no sheet \"%s\", only ", book->package.name, wanted);
    else
        refuse(&book->problem, "%s has the sheets ", name);
    append_sheet_names(book, &found);
    if (!wanted)
        error_append(&book->problem, "; name one, as in %s/%.100s", name, book->sheets.items[found.items[0]].name);
    return NULL;
}

/* ---- Strings ---- */

void rich_text_event(RichText *text, const char *element, bool starts)
{
    if (equal(element, "rPh"))
        text->in_phonetic = starts;
    text->in_text = starts && !text->in_phonetic && equal(element, "t");
}

/* Writers escape only control characters, and the underscore of what would look like an escape. */
void unescape_text(Buffer *text, int64_t start)
{
    char *out = text->items + start;
    if (!strpbrk(out, "_\r"))
        return;
    bool after_return = false;
    for (const char *in = out; *in; in++) {
        char c = *in;
        if (starts_with(in, "_x00") && in[4] >= '0' && in[4] <= '7' && in[5] &&
            strchr("0123456789abcdefABCDEF", in[5]) && in[6] == '_') {
            c = (char)strtol(in + 2, NULL, 16);
            in += 6;
        }
        if (c && !(c == '\n' && after_return))
            *out++ = (char)(c == '\r' ? '\n' : c);
        after_return = c == '\r';
    }
    *out = '\0';
    text->count = out - text->items;
}

typedef struct {
    Workbook *book;
    RichText text;
    int64_t start;       /* of the string being read */
    bool in_cell_styles; /* other lists have <xf> too */
    bool in_formats;
} Loading;

static void start_in_strings(void *context, const char *element, const char **attributes)
{
    (void)attributes;
    rich_text_event(&((Loading *)context)->text, element, true);
}

static void end_in_strings(void *context, const char *element)
{
    Loading *loading = context;
    Workbook *book = loading->book;
    rich_text_event(&loading->text, element, false);
    if (!equal(element, "si"))
        return;
    unescape_text(&book->strings, loading->start);
    buffer_append(&book->strings, "", 1);
    ARRAY_PUSH(&book->string_starts, loading->start);
    loading->start = book->strings.count;
}

static void text_in_strings(void *context, const char *text, int length)
{
    Loading *loading = context;
    if (loading->text.in_text)
        buffer_append(&loading->book->strings, text, length);
}

/* ---- Styles ---- */

static void start_in_styles(void *context, const char *element, const char **attributes)
{
    Loading *loading = context;
    Workbook *book = loading->book;
    loading->in_cell_styles |= equal(element, "cellXfs");
    loading->in_formats |= equal(element, "numFmts");
    const char *id = xml_attribute(attributes, "numFmtId"), *code = xml_attribute(attributes, "formatCode");
    id = id ? id : "0";
    if (loading->in_formats && code && strlen(code) <= LONGEST_NUMBER_FORMAT && !json_has(book->custom_formats, id) &&
        has_room(book, json_length(book->custom_formats), MOST_STYLES, "number formats"))
        json_set(book->custom_formats, id, json_new_string(code));
    if (loading->in_cell_styles && equal(element, "xf") && has_room(book, book->formats.count, MOST_STYLES, "styles"))
        ARRAY_PUSH(&book->formats,
                   json_as_string(json_get(book->custom_formats, id), builtin_number_format(strtol(id, NULL, 10))));
}

static void end_in_styles(void *context, const char *element)
{
    Loading *loading = context;
    loading->in_cell_styles &= !equal(element, "cellXfs");
    loading->in_formats &= !equal(element, "numFmts");
}

bool workbook_load_shared(Workbook *book)
{
    Loading loading = {.book = book};
    const XmlHandlers strings = {start_in_strings, end_in_strings, text_in_strings};
    const XmlHandlers styles = {start_in_styles, end_in_styles, NULL};
    book->custom_formats = json_new_object();
    buffer_append(&book->strings, "", 0);
    return (!book->strings_member ||
            part_parse(&book->package, book->strings_member, strings, &loading, &book->problem)) &&
           (!book->styles_member || part_parse(&book->package, book->styles_member, styles, &loading, &book->problem));
}
