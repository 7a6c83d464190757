#include "formats/tensors/sorted_table.h"

#include <snappy-c.h>
#include <string.h>

#include "formats/crc32c.h"

enum { FOOTER = 48, TRAILER = 5, BLOCK_PLAIN = 0, BLOCK_SNAPPY = 1, LARGEST_BLOCK = 16 * MIB, LONGEST_KEY = 4096 };
static const uint64_t MAGIC = 0xdb4775248b80fb57;

typedef struct {
    const Buffer *file;
    uint64_t data_end; /* of the last data block; each is read once */
    TableVisitor *visit;
    void *context;
} Walk;

static bool damaged_at(uint64_t offset, const char *how, Error *err)
{
    return refuse(err, "it is damaged: the block at byte %" PRIu64 " %s", offset, how);
}

static bool read_block(const Buffer *file, uint64_t offset, uint64_t size, Buffer *block, Error *err)
{
    uint64_t end = file->count - FOOTER;
    if (offset > end || size > end - offset || end - offset - size < TRAILER)
        return damaged_at(offset, "lies beyond the end", err);
    const char *bytes = file->items + offset;
    uint32_t stored;
    memcpy(&stored, bytes + size + 1, sizeof stored);
    if (stored != crc32c_masked(crc32c_extend(0, bytes, (int64_t)size + 1)))
        return damaged_at(offset, "does not match its checksum", err);
    if (bytes[size] == BLOCK_PLAIN) {
        buffer_append(block, bytes, (int64_t)size);
        return true;
    }
    size_t length;
    if (bytes[size] != BLOCK_SNAPPY || snappy_uncompressed_length(bytes, size, &length) != SNAPPY_OK ||
        length > LARGEST_BLOCK)
        return damaged_at(offset, "cannot be unpacked", err);
    ARRAY_RESERVE(block, (int64_t)length + 1);
    block->count = (int64_t)length;
    return snappy_uncompress(bytes, size, block->items, &length) == SNAPPY_OK ||
           damaged_at(offset, "cannot be unpacked", err);
}

static bool take_entry(Message *entries, Buffer *key, Message *value)
{
    uint64_t shared = message_take_varint(entries);
    uint64_t added = message_take_varint(entries);
    uint64_t length = message_take_varint(entries);
    uint64_t left = entries->end - entries->next;
    if (*entries->damaged || shared > (uint64_t)key->count || added > left || length > left - added ||
        shared + added > LONGEST_KEY)
        return false;
    key->count = (int64_t)shared;
    buffer_append(key, entries->next, (int64_t)added);
    *value = (Message){entries->next + added, entries->next + added + length, entries->damaged};
    entries->next = value->end;
    return true;
}

static bool visit_block(const Buffer *file, uint64_t offset, uint64_t size, TableVisitor *visit, void *context,
                        Error *err)
{
    AUTO_FREE Buffer block = {0}, key = {0};
    if (!read_block(file, offset, size, &block, err))
        return false;
    uint32_t restarts = 0;
    if (block.count >= 4)
        memcpy(&restarts, block.items + block.count - 4, sizeof restarts);
    int64_t length = block.count - 4 * ((int64_t)restarts + 1);
    bool damaged = length < 0;
    const uint8_t *start = (const uint8_t *)block.items;
    for (Message entries = {start, start + max64(length, 0), &damaged}, value; message_has_more(&entries);) {
        if (!take_entry(&entries, &key, &value))
            damaged = true;
        else if (!visit(context, &key, value, err))
            return false;
    }
    return !damaged || damaged_at(offset, "holds an entry that cannot be read", err);
}

static bool visit_data_block(void *context, const Buffer *key, Message handle, Error *err)
{
    (void)key;
    Walk *walk = context;
    uint64_t offset = message_take_varint(&handle);
    uint64_t size = message_take_varint(&handle);
    if (offset < walk->data_end)
        return damaged_at(offset, "is out of order", err);
    walk->data_end = offset + size + TRAILER;
    return visit_block(walk->file, offset, size, walk->visit, walk->context, err);
}

bool sorted_table_visit(const Buffer *contents, TableVisitor *visit, void *context, Error *err)
{
    if (contents->count < FOOTER || memcmp(contents->items + contents->count - sizeof MAGIC, &MAGIC, sizeof MAGIC) != 0)
        return refuse(err, "it is cut short, or is not the index of a TensorFlow checkpoint");
    bool damaged = false;
    const uint8_t *end = (const uint8_t *)contents->items + contents->count;
    Message footer = {end - FOOTER, end - sizeof MAGIC, &damaged};
    uint64_t handles[4]; /* the meta-index, which TensorFlow leaves empty, and the index */
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        handles[i] = message_take_varint(&footer);
    return visit_block(contents, handles[2], handles[3], visit_data_block, &(Walk){contents, 0, visit, context}, err);
}
