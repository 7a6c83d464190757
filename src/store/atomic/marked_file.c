#include "store/atomic/marked_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/shortage.h"

enum { TAIL_BYTES = 256 };

struct MarkedFile {
    DiskFile *on_disk;
    int reader;      /* which still works if the folder is renamed */
    int64_t synced;  /* bytes of the file */
    Buffer pending;  /* what follows them, kept because a failed sync loses it */
    int64_t written; /* bytes of `pending` */
};

/* 0 if the file is too short. */
static uint64_t tail_checksum(int file, int64_t end)
{
    char tail[TAIL_BYTES];
    int64_t count = min64(end, TAIL_BYTES);
    return count > 0 && read_at(file, "", end - count, tail, count, &(Error){0}) ? checksum_of(tail, count) : 0;
}

bool file_mark_is_valid(const char *path, FileMark mark)
{
    AUTO_CLOSE int file = open_optional(path, O_RDONLY, 0);
    return mark.bytes == 0 || (mark.tail != 0 && tail_checksum(file, mark.bytes) == mark.tail);
}

MarkedFile *marked_file_open(Disk *disk, const char *path, int64_t length, Error *err)
{
    AUTO(DiskFile) *on_disk = disk_open(disk, path, err);
    if (!on_disk || (lseek(on_disk->descriptor, 0, SEEK_END) > length && !disk_truncate(on_disk, length, err)))
        return NULL;
    MarkedFile *file = NEW(MarkedFile);
    *file = (MarkedFile){TAKE(on_disk), open_optional(path, O_RDONLY, 0), .synced = length};
    return file;
}

static bool write_pending(MarkedFile *file, Error *err)
{
    int64_t offset = file->synced + file->written, count = file->pending.count - file->written;
    if (count > 0 && !disk_write(file->on_disk, offset, file->pending.items + file->written, count, err)) {
        disk_truncate(file->on_disk, offset, &(Error){0}); /* so that no reader meets half a record */
        return false;
    }
    file->written += count;
    return true;
}

void marked_file_close(MarkedFile *file)
{
    write_pending(file, &(Error){0});
    disk_close(file->on_disk);
    auto_close(&file->reader);
    free(file->pending.items);
    free(file);
}

void marked_file_append(MarkedFile *file, const void *bytes, int64_t count)
{
    buffer_append(&file->pending, bytes, count);
    write_pending(file, &(Error){0});
}

bool marked_file_mark(MarkedFile *file, FileMark *mark, Error *err)
{
    if (!write_pending(file, err))
        return false;
    mark->bytes = file->synced + file->written;
    mark->tail = tail_checksum(file->reader, mark->bytes);
    return true;
}

bool marked_file_sync(MarkedFile *file, Error *err)
{
    return disk_sync(file->on_disk, err);
}

void marked_file_after_sync(MarkedFile *file, FileMark mark, bool synced)
{
    int64_t count = mark.bytes - file->synced;
    if (!synced) {
        file->written = 0;
    } else if (count > 0) {
        file->synced += count;
        file->written -= count;
        file->pending.count -= count;
        memmove(file->pending.items, file->pending.items + count, file->pending.count);
    }
}
