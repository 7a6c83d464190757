#include "data/pipeline/raw_pieces.h"

#include <fcntl.h>
#include <string.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"

enum { LARGEST_GAP = 8 * KIB }; /* that is read rather than skipped; a page of the index is smaller */

void raw_pieces_free(RawPieces *raw)
{
    free(raw->pieces.items);
    free(raw->bytes.items);
    free(raw->reads.items);
    free(raw->paths.items);
    *raw = (RawPieces){0};
}

bool raw_pieces_add_bytes(RawPieces *raw, IndexReader *reader, const IndexEntry *entry, Error *err)
{
    const char *path = raw->defers_reading ? index_bytes_path(reader, entry) : NULL;
    if (!path) {
        const char *bytes = index_bytes(reader, entry, err);
        buffer_append(&raw->bytes, bytes, bytes ? entry->length : 0);
        return bytes;
    }
    int64_t name = raw->reads.count > 0 ? (int64_t)raw->reads.items[raw->reads.count - 1].path : -1;
    if (name < 0 || !equal(raw->paths.items + name, path)) {
        name = raw->paths.count;
        buffer_append(&raw->paths, path, (int64_t)strlen(path) + 1);
    }
    ARRAY_PUSH(&raw->reads,
               (DeferredRead){entry->offset, entry->hash, entry->length, (uint32_t)name, (uint32_t)raw->bytes.count});
    return true;
}

/* Reads into `block` from the offset of read `first`, as far as the following ones lie close by. Returns how many it
 * covers, or 0. */
static int64_t read_block(const RawPieces *raw, int64_t first, int descriptor, Buffer *block)
{
    const DeferredRead *reads = raw->reads.items + first;
    int64_t count = 0, start = reads->offset, end = start;
    for (; first + count < raw->reads.count && reads[count].path == reads->path && reads[count].offset >= start &&
           reads[count].offset <= end + LARGEST_GAP;
         count++)
        end = max64(end, reads[count].offset + reads[count].length);
    ARRAY_RESERVE(block, end - start);
    return read_at(descriptor, "", start, block->items, end - start, &(Error){0}) ? count : 0;
}

bool raw_pieces_read(RawPieces *raw)
{
    AUTO_FREE Buffer all = {0}, block = {0};
    AUTO_CLOSE int descriptor = -1;
    ARRAY_RESERVE(&raw->bytes, 0);
    int64_t copied = 0;
    for (int64_t i = 0, left = 0, start = 0; i < raw->reads.count; i++, left--) {
        const DeferredRead *read = &raw->reads.items[i];
        if (i == 0 || read->path != read[-1].path) {
            auto_close(&descriptor);
            descriptor = open(raw->paths.items + read->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        }
        if (left == 0) {
            start = read->offset;
            left = read_block(raw, i, descriptor, &block);
        }
        if (left == 0 || checksum_of(block.items + (read->offset - start), read->length) != read->hash)
            return false;
        buffer_append(&all, raw->bytes.items + copied, read->place - copied);
        buffer_append(&all, block.items + (read->offset - start), read->length);
        copied = read->place;
    }
    buffer_append(&all, raw->bytes.items + copied, raw->bytes.count - copied);
    free(raw->bytes.items);
    raw->bytes = all;
    all.items = NULL;
    return true;
}

/* Moves the ends of a piece back to where no token spans them. A cut's new place depends only on the two entries that
 * meet there, so they agree on it in whatever order they are read. */
static Piece piece_of_text(const RawPiece *raw, const char *bytes, const PieceFormat *format)
{
    const Tokenizer *tokenizer = format->input_spec.tokenizer;
    int64_t start = 0, end = (int64_t)raw->before + raw->length;
    if (raw->before > 0)
        start = tokenizer_find_cut(tokenizer, bytes, end, raw->before, format->mode);
    if (raw->after > 0)
        end = raw->before + tokenizer_find_cut(tokenizer, bytes + raw->before, (int64_t)raw->length + raw->after,
                                               raw->length, format->mode);
    return (Piece){bytes + start, .length = end - start, .first = raw->flags & ENTRY_FIRST,
                   .last = raw->flags & ENTRY_LAST, .bytes = raw->length};
}

Piece piece_of_pair(const Pair *pair, bool wants_answer)
{
    return (Piece){.first = true,
                   .last = true,
                   .pair = pair,
                   .answer = wants_answer && pair->text.prompt ? &pair->text : NULL,
                   .bytes = pair_bytes(pair)};
}

bool raw_piece_decode(const RawPiece *raw, const char *bytes, const PieceFormat *format, Pair *pair, Piece *piece,
                      Error *err)
{
    if (!format->are_pairs) {
        *piece = piece_of_text(raw, bytes, format);
        return true;
    }
    if (raw->flags & ENTRY_IDS) {
        pair_unpack_ids(bytes, raw->length, pair);
    } else {
        pair_unpack_text(bytes, raw->length, pair);
        pair->text.task = format->task ? string_copy(format->task) : NULL;
        if (!pair_from_text(pair, &format->input_spec, raw->key, err))
            return false;
    }
    *piece = piece_of_pair(pair, format->task);
    return true;
}
