/* The first two bytes choose the reader and its options, and the rest is the file. For parallel files, its halves are
 * the source and the target. check_records() also reads it in slices. */
#include <string.h>

#include "support/record_checks.h"
#include "support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"input.txt", "input.json", "input.csv", "input.tsv"};
    static const char *const encodings[] = {NULL, "UTF-16", "WINDOWS-1252", "SHIFT_JIS"};
    if (size < 2 || memmem(data, size, "PAR1", 4)) /* that parser is DuckDB's */
        return 0;
    RecordOptions options = {.whole_rows = data[0] & 4,
                             .documents = (data[0] >> 3) % 4,
                             .encoding = encodings[data[1] % 4],
                             .no_header = data[1] & 4,
                             .version_1 = size % 4 == 0 && !(data[1] & 12),
                             .text_column = data[1] & 4 ? "1" : NULL};
    int64_t length = (int64_t)size - 2;
    if (data[1] & 8) {
        options.target_path = scratch_file("target", data + 2 + length / 2, length - length / 2);
        length /= 2;
    }
    check_records(scratch_file(names[data[0] % 4], data + 2, length), &options, (int64_t)size / 8 + 1);
    return 0;
}
