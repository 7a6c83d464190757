/* An input is a whole workbook, or else the inside of one: a number format, the shared strings and a sheet, with form
 * feeds between them. Those are zipped here, since a mutated archive seldom passes its CRC. */
#include <math.h>

#include "base/words.h"
#include "formats/xlsx/number_format.h"
#include "formats/zip.h"
#include "support/record_checks.h"
#include "support/test.h"
#include "tasks/tables/table.h"

#define RELATIONSHIP(type, target) "<Relationship Id='" type "' Type='/" type "' Target='" target "'/>"

static bool append_bytes(void *buffer, const void *bytes, int64_t count, Error *err)
{
    (void)err;
    buffer_append(buffer, bytes, count);
    return true;
}

static void zip_parts(const char *format, const char *strings, const char *sheet, Buffer *file)
{
    AUTO_FREE char *styles = string_format("<s><numFmts><numFmt numFmtId='164' formatCode='%s'/></numFmts><cellXfs>"
                                           "<xf/><xf numFmtId='164'/><xf numFmtId='22'/></cellXfs></s>",
                                           format);
    const char *parts[][2] = {
        {"_rels/.rels", RELATIONSHIP("officeDocument", "w.xml")},
        {"_rels/w.xml.rels", "<r>" RELATIONSHIP("worksheet", "sheet") RELATIONSHIP("styles", "styles")
                                 RELATIONSHIP("sharedStrings", "strings") "</r>"},
        {"w.xml", "<sheet name='a' id='worksheet'/>"},
        {"styles", styles},
        {"strings", strings},
        {"sheet", sheet},
    };
    AUTO(ZipWriter) *zip = zip_writer_new((ByteSink){append_bytes, file});
    Error err;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        int64_t size = (int64_t)strlen(parts[i][1]);
        if (!zip_begin_member(zip, parts[i][0], size, &err) || !zip_write(zip, parts[i][1], size, &err))
            abort();
    }
    zip_finish(zip, &err);
}

static void try_format(const char *format)
{
    static const double values[] = {0, 0.999999, -1234.5, 60, 2958465.99999999, 1e-300, -1.7e308, 5e-324};
    AUTO_FREE Buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        format_number(&text, values[i], format, i % 2);
    assert((int64_t)strlen(text.items) == text.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE Buffer input = {0}, zipped = {0};
    buffer_append(&input, data, (int64_t)size);
    char *rest = input.items;
    if (!starts_with(rest, "PK")) {
        const char *format = strsep(&rest, "\f"), *strings = strsep(&rest, "\f");
        try_format(format);
        if (!rest)
            return 0;
        zip_parts(format, strings, rest, &zipped);
    }
    const Buffer *file = zipped.count ? &zipped : &input;
    const char *path = scratch_file("input.xlsx", file->items, file->count);
    check_records(path, &(RecordOptions){.whole_rows = true}, 3);
    Error err = {0};
    AUTO(Table) *table = table_read(path, (TableReading){0}, &err);
    assert(table || (err.kind == ERROR_INPUT && err.message[0]));
    return 0;
}
