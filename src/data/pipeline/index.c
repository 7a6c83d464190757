/* An index is written once, from front to back:
 *
 *     | copied bytes, with a page of 256 entries after every 256th | a Page for each | notes, as JSON | Trailer |
 *
 * Only the Page table stays in memory, which costs 0.1 bytes per entry. The file is synced and then renamed, and
 * every part has a checksum, so a crash or a damaged cache cannot change what is trained on. */
#include "data/pipeline/index.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/shortage.h"
#include "base/words.h"
#include "remote/draft.h"

#define SEALED_NAME "index"

enum { PAGE_ENTRIES = 256, WRITE_BYTES = MIB, MOST_KEPT_BYTES = 64 * MIB };

typedef struct {
    int64_t offset;
    int64_t position; /* bytes of all the entries before it */
    uint64_t checksum;
} Page;

typedef struct {
    IndexTotals totals;
    int64_t table_offset, notes_length;
    uint64_t checksum; /* of all from the table up to here */
} Trailer;

struct Index {
    const DataFiles *files;
    uint64_t key;
    IndexTotals totals;
    ARRAY(Page) pages;
    Json *notes;

    CacheEntry *folder; /* NULL in memory */
    char *path;
    int descriptor;
    int64_t written; /* to the file */
    Buffer tail;     /* what follows that: in memory, everything */

    /* Until it is sealed. */
    DiskFile *draft;
    ARRAY(IndexEntry) page;
    int64_t page_position;
};

static Index *index_new(const DataFiles *files, uint64_t key, const CacheEntry *folder)
{
    Index *index = NEW(Index);
    *index =
        (Index){files, key, .path = folder ? path_join(cache_folder(folder), SEALED_NAME) : NULL, .descriptor = -1};
    return index;
}

Index *index_create(const DataFiles *files, uint64_t key, CacheEntry **folder, Error *err)
{
    AUTO(Index) *index = index_new(files, key, *folder);
    if (*folder) {
        AUTO_FREE char *draft = draft_claim(index->path, false);
        index->draft = disk_open(disk_system(), draft, err);
        if (!index->draft) {
            cache_write_failed(err);
            return NULL;
        }
    }
    index->folder = TAKE(*folder);
    return TAKE(index);
}

void index_free(Index *index)
{
    if (index->draft)
        unlink(index->draft->path);
    RELEASE(disk_close, index->draft);
    auto_close(&index->descriptor);
    RELEASE(cache_release, index->folder);
    json_free(index->notes);
    free(index->pages.items);
    free(index->page.items);
    free(index->tail.items);
    free(index->path);
    free(index);
}

int64_t index_stored_bytes(const Index *index)
{
    return index->written + index->tail.count;
}

static bool write_tail(Index *index, Error *err)
{
    if (!disk_write(index->draft, index->written, index->tail.items, index->tail.count, err))
        return cache_write_failed(err);
    index->written += index->tail.count;
    index->tail.count = 0;
    return true;
}

static void end_page(Index *index)
{
    int64_t bytes = index->page.count * (int64_t)sizeof(IndexEntry);
    ARRAY_PUSH(&index->pages,
               (Page){index_stored_bytes(index), index->page_position, checksum_of(index->page.items, bytes)});
    buffer_append(&index->tail, index->page.items, bytes);
    index->page.count = 0;
    index->page_position = index->totals.bytes;
}

bool index_add(Index *index, const char *bytes, int64_t length, int64_t file, int64_t stored_at, unsigned flags,
               Error *err)
{
    bool in_place = stored_at >= 0;
    ARRAY_PUSH(&index->page, (IndexEntry){checksum_of(bytes, length), in_place ? stored_at : index_stored_bytes(index),
                                          length, file, flags | (in_place ? ENTRY_IN_PLACE : 0)});
    if (!in_place)
        buffer_append(&index->tail, bytes, length);
    index->totals.entries++;
    index->totals.documents += (flags & ENTRY_LAST) != 0;
    index->totals.id_pairs += (flags & ENTRY_IDS) != 0;
    index->totals.bytes += length;
    if (index->page.count == PAGE_ENTRIES)
        end_page(index);
    return !index->draft || index->tail.count < WRITE_BYTES || write_tail(index, err);
}

static bool publish(Index *index, Error *err)
{
    Trailer trailer = {index->totals, .table_offset = index_stored_bytes(index)};
    AUTO_FREE char *notes = json_line(index->notes);
    trailer.notes_length = (int64_t)strlen(notes);
    int64_t start = index->tail.count;
    if (index->pages.count > 0)
        buffer_append(&index->tail, index->pages.items, index->pages.count * (int64_t)sizeof(Page));
    buffer_append(&index->tail, notes, trailer.notes_length);
    buffer_append(&index->tail, &trailer, offsetof(Trailer, checksum));
    trailer.checksum = checksum_of(index->tail.items + start, index->tail.count - start);
    buffer_append(&index->tail, &trailer.checksum, sizeof trailer.checksum);
    if (!write_tail(index, err))
        return false;
    if (!disk_sync(index->draft, err) || !disk_rename(disk_system(), index->draft->path, index->path, err))
        return cache_write_failed(err);
    disk_close(TAKE(index->draft));
    free(index->tail.items);
    index->tail = (Buffer){0};
    assert(index->path); /* only an index with a folder has one */
    index->descriptor = open(index->path, O_RDONLY | O_CLOEXEC);
    cache_unlock(index->folder);
    return index->descriptor >= 0 || failure_errno(err, "cannot open %s", index->path);
}

bool index_seal(Index *index, int64_t bad, const Json *notes, Error *err)
{
    if (index->page.count > 0)
        end_page(index);
    index->totals.bad = bad;
    index->notes = json_clone(notes);
    return !index->draft || publish(index, err);
}

static bool read_table(Index *index)
{
    Error ignored; /* whatever is wrong, the index is built again */
    Trailer trailer;
    int64_t size = index->written = path_size(index->path), trailer_at = size - (int64_t)sizeof trailer;
    if (trailer_at < 0 || !read_at(index->descriptor, index->path, trailer_at, &trailer, sizeof trailer, &ignored) ||
        trailer.totals.entries < 0 || trailer.totals.entries > size || trailer.notes_length < 0 ||
        trailer.notes_length > size)
        return false;
    int64_t pages = ceil_div(trailer.totals.entries, PAGE_ENTRIES), table_bytes = pages * (int64_t)sizeof(Page);
    int64_t checked = table_bytes + trailer.notes_length + (int64_t)offsetof(Trailer, checksum);
    if (trailer.table_offset != trailer_at - trailer.notes_length - table_bytes || trailer.table_offset < 0)
        return false;
    AUTO_FREE char *bytes = NEW_ARRAY(char, checked);
    if (!read_at(index->descriptor, index->path, trailer.table_offset, bytes, checked, &ignored) ||
        checksum_of(bytes, checked) != trailer.checksum)
        return false;
    index->totals = trailer.totals;
    ARRAY_RESERVE(&index->pages, pages + 1);
    memcpy(index->pages.items, bytes, table_bytes);
    index->pages.count = pages;
    return json_parse(bytes + table_bytes, trailer.notes_length, &index->notes, NULL, &ignored);
}

Index *index_load(const DataFiles *files, uint64_t key, CacheEntry **folder)
{
    AUTO(Index) *index = index_new(files, key, *folder);
    assert(index->path); /* only an index with a folder has one */
    index->descriptor = open_optional(index->path, O_RDONLY, 0);
    if (index->descriptor < 0 || !read_table(index))
        return NULL;
    index->folder = TAKE(*folder);
    cache_unlock(index->folder);
    return TAKE(index);
}

uint64_t index_key(const Index *index)
{
    return index->key;
}

IndexTotals index_totals(const Index *index)
{
    return index->totals;
}

const Json *index_notes(const Index *index)
{
    return index->notes;
}

enum { OWN_STORAGE = -1, NOTHING = -2 };

struct IndexReader {
    const Index *index;
    int64_t read_ahead;

    int64_t page_number;
    IndexEntry page[PAGE_ENTRIES];
    IndexEntry **kept; /* for each page, a copy or NULL; see index_reader_keep_pages() */
    int64_t kept_bytes;

    /* The latest read: from a data file, by its number, or from OWN_STORAGE. */
    Buffer bytes;
    int64_t bytes_file, bytes_offset;

    int64_t open_file;
    int descriptor;
};

IndexReader *index_reader_new(const Index *index, int64_t read_ahead)
{
    IndexReader *reader = NEW(IndexReader);
    reader->index = index;
    reader->read_ahead = read_ahead;
    reader->page_number = reader->bytes_file = reader->open_file = NOTHING;
    reader->descriptor = -1;
    return reader;
}

void index_reader_keep_pages(IndexReader *reader)
{
    if (!reader->kept && reader->index->path)
        reader->kept = NEW_ARRAY(IndexEntry *, reader->index->pages.count);
}

void index_reader_free(IndexReader *reader)
{
    for (int64_t i = 0; reader->kept && i < reader->index->pages.count; i++)
        free(reader->kept[i]);
    free(reader->kept);
    auto_close(&reader->descriptor);
    free(reader->bytes.items);
    free(reader);
}

static bool discard_as_damaged(const Index *index, Error *err)
{
    assert(index->path);
    unlink(index->path);
    return failure(err, "the cached index %s was damaged, and has been deleted; the next start builds it again",
                   index->path);
}

static int64_t entries_in_page(const Index *index, int64_t page)
{
    return min64(PAGE_ENTRIES, index->totals.entries - page * PAGE_ENTRIES);
}

static bool read_page(IndexReader *reader, int64_t number, Error *err)
{
    if (number == reader->page_number)
        return true;
    const Index *index = reader->index;
    const Page *page = &index->pages.items[number];
    int64_t bytes = entries_in_page(index, number) * (int64_t)sizeof(IndexEntry);
    reader->page_number = NOTHING;
    IndexEntry **kept = reader->kept ? &reader->kept[number] : NULL;
    if (!index->path)
        memcpy(reader->page, index->tail.items + page->offset, bytes);
    else if (kept && *kept)
        memcpy(reader->page, *kept, bytes);
    else if (!read_at(index->descriptor, index->path, page->offset, reader->page, bytes, err) ||
             checksum_of(reader->page, bytes) != page->checksum)
        return discard_as_damaged(index, err);
    if (kept && !*kept && reader->kept_bytes < MOST_KEPT_BYTES) {
        *kept = memcpy(reallocate(NULL, bytes, 1), reader->page, bytes);
        reader->kept_bytes += bytes;
    }
    reader->page_number = number;
    return true;
}

bool index_entry(IndexReader *reader, int64_t number, IndexEntry *entry, Error *err)
{
    assert(number >= 0 && number < reader->index->totals.entries);
    if (!read_page(reader, number / PAGE_ENTRIES, err))
        return false;
    *entry = reader->page[number % PAGE_ENTRIES];
    return true;
}

bool index_find(IndexReader *reader, int64_t position, int64_t *number, Error *err)
{
    const Index *index = reader->index;
    *number = position <= 0 ? 0 : index->totals.entries;
    if (position <= 0 || position >= index->totals.bytes)
        return true;
    int64_t low = 0, high = index->pages.count; /* page `low` starts before the position, and `high` does not */
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(index->pages.items[middle].position < position ? &low : &high) = middle;
    }
    if (!read_page(reader, low, err))
        return false;
    int64_t taken = 0, count = entries_in_page(index, low);
    for (int64_t at = index->pages.items[low].position; at < position && taken < count; taken++)
        at += reader->page[taken].length;
    *number = low * PAGE_ENTRIES + taken;
    return true;
}

static bool open_data_file(IndexReader *reader, int64_t number, Error *err)
{
    if (number == reader->open_file)
        return true;
    const DataFile *file = &reader->index->files->items[number];
    auto_close(&reader->descriptor);
    reader->descriptor = open(data_file_local(file), O_RDONLY | O_CLOEXEC);
    reader->open_file = reader->descriptor >= 0 ? number : NOTHING;
    return reader->descriptor >= 0 || failure_errno(err, "cannot open %s", file->path);
}

/* False if the file is too short or unreadable. */
static bool read_around(IndexReader *reader, int64_t file, const IndexEntry *entry)
{
    const Index *index = reader->index;
    int64_t size = file == OWN_STORAGE ? index->written : index->files->items[file].size;
    int64_t count = max64(entry->length, min64(reader->read_ahead, size - entry->offset));
    reader->bytes.count = 0;
    ARRAY_RESERVE(&reader->bytes, count);
    if (!read_at(file == OWN_STORAGE ? index->descriptor : reader->descriptor, "", entry->offset, reader->bytes.items,
                 count, &(Error){0}))
        return false;
    reader->bytes.count = count;
    reader->bytes_file = file;
    reader->bytes_offset = entry->offset;
    return true;
}

const char *index_bytes_path(const IndexReader *reader, const IndexEntry *entry)
{
    const Index *index = reader->index;
    return entry->flags & ENTRY_IN_PLACE ? data_file_local(&index->files->items[entry->file]) : index->path;
}

const char *index_bytes(IndexReader *reader, const IndexEntry *entry, Error *err)
{
    const Index *index = reader->index;
    int64_t file = entry->flags & ENTRY_IN_PLACE ? (int64_t)entry->file : OWN_STORAGE;
    if (file == OWN_STORAGE && !index->path)
        return index->tail.items + entry->offset;
    if (file != OWN_STORAGE && !open_data_file(reader, file, err))
        return NULL;
    bool at_hand = file == reader->bytes_file && entry->offset >= reader->bytes_offset &&
                   entry->offset + entry->length <= reader->bytes_offset + reader->bytes.count;
    if (at_hand || read_around(reader, file, entry)) {
        const char *bytes = reader->bytes.items + (entry->offset - reader->bytes_offset);
        if (checksum_of(bytes, entry->length) == entry->hash)
            return bytes;
    }
    reader->bytes_file = reader->open_file = NOTHING; /* so that a restored file is read afresh */
    if (file == OWN_STORAGE)
        discard_as_damaged(index, err);
    else
        refuse(err, "%s has changed since the run first read it; put the original back",
               index->files->items[file].path);
    return NULL;
}
