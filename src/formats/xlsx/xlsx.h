/* Excel workbooks (ECMA-376). A sheet is read as the CSV that a spreadsheet program would save of it, so titles,
 * headers and empty rows mean what they do in any table. "sales.xlsx/2024" names the sheet 2024 of sales.xlsx. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

/* Whether `name` ends in .xlsx or .xlsm, in any case. */
bool is_workbook_name(const char *name);

/* The "2024" of "sales.xlsx/2024", or NULL if the name has another form. */
const char *sheet_in_name(const char *name);

/* Whether the path has that form, and its workbook is a file. The sheet itself may not exist. */
bool is_sheet_path(const char *path);

/* Whether what is at `path` is to be read as a sheet. Here and below, `name` is what messages call it, and gives the
 * suffix and the sheet; `path` is the workbook's file, with or without the sheet. */
bool is_workbook(const char *path, const char *name);

/* Appends "NAME/SHEET" for each visible sheet with data, in the workbook's order: not a read-me or a few lines of
 * notes. Refuses if all are empty. */
bool workbook_sheets(const char *path, const char *name, Strings *sheets, Error *err);

/* Without a sheet in `name`, the workbook must have only one of those. */
typedef struct SheetReader SheetReader;
SheetReader *sheet_open(const char *path, const char *name, Error *err);
void sheet_close(SheetReader *sheet);
DEFINE_AUTO(SheetReader, sheet_close)

/* Rows end in CR and lines within a cell in LF, so that the text's lines are the sheet's rows. A row stops at its last
 * value. */
enum { SHEET_ROW_END = '\r' };

/* Appends the next rows to `out`, or nothing at the end. On failure, the rows before the fault are still appended. */
bool sheet_block(SheetReader *sheet, Buffer *out, Error *err);

/* Scales `so_far`, a measure of the rows that have been read, up to the whole sheet. */
int64_t sheet_estimate(const SheetReader *sheet, int64_t so_far);
