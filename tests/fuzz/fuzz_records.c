/* The first byte chooses the reader and its options; the rest is the file. */
#include <string.h>

#include "support/record_checks.h"
#include "support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"input.txt", "input.json", "input.csv", "input.tsv"};
    if (size == 0 || memmem(data, size, "PAR1", 4)) /* that parser is DuckDB's */
        return 0;
    RecordOptions options = {.whole_rows = data[0] & 4, .documents = (data[0] >> 3) % 3};
    check_records(scratch_file(names[data[0] % 4], data + 1, (int64_t)size - 1), &options, (int64_t)size / 8 + 1);
    return 0;
}
