/* What a workbook's sheets share: their list, the table of strings, and the styles' number formats. */
#pragma once

#include "base/json.h"
#include "formats/xlsx/part.h"

typedef struct {
    char *name, *member;
    bool is_hidden;
} SheetEntry;

typedef struct {
    Package package;
    Error problem;
    ARRAY(SheetEntry) sheets; /* without those that only hold a chart */
    bool counts_from_1904;    /* its dates do, as on early Macs, and not from 1900 */
    bool is_uncalculated;     /* its writer asks for formulas to be calculated on opening */
    char *strings_member, *styles_member;

    /* Set by workbook_load_shared(). */
    Buffer strings; /* with a NUL after each */
    ARRAY(int64_t) string_starts;
    Json *custom_formats;        /* by id */
    ARRAY(const char *) formats; /* for each style */
} Workbook;

/* These leave their faults in `problem`. The first takes what is_workbook() does. */
Workbook *workbook_open(const char *path, const char *name);
bool workbook_load_shared(Workbook *book);
void workbook_close(Workbook *book);
DEFINE_AUTO(Workbook, workbook_close)

/* The sheet that `name` names, or else the only one with data; or NULL. */
const SheetEntry *workbook_choose_sheet(Workbook *book, const char *name);

/* Follows the events inside a string, to tell what belongs to it: its runs of rich text, without their phonetic guides.
 */
typedef struct {
    bool in_text, in_phonetic;
} RichText;
void rich_text_event(RichText *text, const char *element, bool starts);

/* Decodes _x000D_ and its like in the text from `start` on, and makes each line break an LF. */
void unescape_text(Buffer *text, int64_t start);
