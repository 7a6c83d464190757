/* The input as a file of records and, since no mutation gets past a checksum, as one record's payload. */
#include "formats/tfrecord.h"
#include "support/record_checks.h"
#include "support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    RecordOptions options = {.gives_ids = true, .whole_batches = (int64_t)size % 4};
    check_records(scratch_file("input.tfrecords", data, (int64_t)size), &options, (int64_t)size / 64 + 1);

    Error err = {0};
    AUTO_FREE Ids ids = {0};
    bool sound = tfrecord_example_ids((const char *)data, (int64_t)size, "text", &ids, &err);
    assert(sound ? ids.count < (int64_t)size : err.kind == ERROR_INPUT);
    return 0;
}
