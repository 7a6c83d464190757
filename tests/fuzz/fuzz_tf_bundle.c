/* The input is one block of an index. Around it go the checksums and the footer, which a fuzzer would never get right;
 * it is also tried as a whole index. */
#include "formats/crc32c.h"
#include "formats/tensors/tf_bundle.h"
#include "support/tensor_sets.h"

static void put_varint(Buffer *out, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        ARRAY_PUSH(out, (char)(value | 128));
    ARRAY_PUSH(out, (char)value);
}

/* `bytes` end with the block's type. */
static void put_block(Buffer *out, const void *bytes, int64_t count)
{
    uint32_t checksum = crc32c_masked(crc32c_extend(0, bytes, count));
    buffer_append(out, bytes, count);
    buffer_append(out, &checksum, sizeof checksum);
}

static void put_table(Buffer *out, const uint8_t *block, int64_t size)
{
    static const char no_restarts_and_plain[5] = {0}, padding[40] = {0};
    const uint64_t magic = 0xdb4775248b80fb57;
    AUTO_FREE Buffer index = {0};
    put_block(out, block, size);
    buffer_append(&index, "\0\0?\0", 4); /* an empty key, the value's length, and the block's offset */
    put_varint(&index, size - 1);
    index.items[2] = (char)(index.count - 3);
    buffer_append(&index, no_restarts_and_plain, sizeof no_restarts_and_plain);
    put_block(out, index.items, index.count);
    int64_t footer = out->count;
    buffer_append(out, padding, 2);
    put_varint(out, size + 4);
    put_varint(out, index.count - 1);
    buffer_append(out, padding, footer + (int64_t)sizeof padding - out->count);
    buffer_append(out, &magic, sizeof magic);
}

static void try_index(const void *bytes, int64_t size)
{
    Error err = {0};
    AUTO(TensorSet) *tensors = tf_bundle_open(scratch_file("model.ckpt.index", bytes, size), &err);
    for (int i = 0; tensors && i < tensors->count; i++) {
        AUTO_FREE float *values = NEW_ARRAY(float, tensor_elements(&tensors->infos[i]) + 1);
        if (!tensors->read(tensors, i, 0, tensor_elements(&tensors->infos[i]), values, &err))
            check_opened_or_refused(NULL, &err);
    }
    if (!tensors)
        check_opened_or_refused(NULL, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char zeros[1 << 16];
    scratch_file("model.ckpt.data-00000-of-00001", zeros, sizeof zeros);
    try_index(data, (int64_t)size);
    if (size > 0) {
        AUTO_FREE Buffer table = {0};
        put_table(&table, data, (int64_t)size);
        try_index(table.items, table.count);
    }
    return 0;
}
