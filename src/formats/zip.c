/* The only file that includes libarchive. It has no call for a member's offset, but once it has read a member's header
 * its position in the file is where the data begins. It names the compression only in the format's description.
 * Its gzip filter skips the CRC, so a tar reaches it already decompressed. */
#include "formats/zip.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/compression.h"

typedef struct archive Archive;
DEFINE_AUTO(Archive, archive_read_free)

static const char *reason_of(Archive *archive)
{
    const char *reason = archive_error_string(archive);
    return reason ? reason : "no reason given";
}

static bool damaged(Archive *archive, Error *err)
{
    const char *reason = reason_of(archive); /* some end with a newline */
    return refuse(err, "its ZIP archive is cut short or damaged (%.*s)", (int)strcspn(reason, "\n"), reason);
}

static Archive *open_archive(int descriptor, int64_t block_bytes, Error *err)
{
    AUTO(Archive) *archive = archive_read_new();
    if (!archive || lseek(descriptor, 0, SEEK_SET) != 0) {
        failure_errno(err, "cannot read its ZIP archive");
        return NULL;
    }
    archive_read_support_format_zip_seekable(archive);
    return archive_read_open_fd(archive, descriptor, block_bytes) == ARCHIVE_OK || damaged(archive, err) ? TAKE(archive)
                                                                                                         : NULL;
}

static bool list_members(int descriptor, int64_t file_size, int64_t limit, ZipMembers *members, Error *err)
{
    AUTO(Archive) *archive = open_archive(descriptor, 4 * KIB, err);
    if (!archive)
        return false;
    for (int64_t seen = 0; seen <= limit; seen++) {
        struct archive_entry *entry;
        int status = archive_read_next_header(archive, &entry);
        if (status == ARCHIVE_EOF)
            return true;
        if (status != ARCHIVE_OK || !archive_entry_pathname(entry))
            return damaged(archive, err);
        if (archive_entry_filetype(entry) != AE_IFREG)
            continue;
        ZipMember member = {
            .name = string_copy(archive_entry_pathname(entry)),
            .offset = archive_filter_bytes(archive, 0),
            .size = archive_entry_size(entry),
            .compressed = !strstr(archive_format_name(archive), "(uncompressed)") || archive_entry_is_encrypted(entry),
        };
        ARRAY_PUSH(members, member);
        if (!member.compressed && (member.size < 0 || member.size > file_size - member.offset))
            return refuse(err, "the member %s runs past the end of its ZIP archive", member.name);
    }
    return refuse(err, "its ZIP archive has more than %" PRId64 " members, which is the limit", limit);
}

/* libarchive converts names to the thread's locale, and in "C" loses any that is not ASCII. */
static locale_t utf8_locale(Error *err)
{
    locale_t utf8 = newlocale(LC_CTYPE_MASK, UTF8_LOCALE, (locale_t)0);
    if (!utf8)
        failure_errno(err, "cannot load the locale " UTF8_LOCALE);
    return utf8;
}

bool zip_list(int descriptor, int64_t file_size, int64_t limit, ZipMembers *members, Error *err)
{
    locale_t utf8 = utf8_locale(err);
    if (!utf8)
        return false;
    locale_t before = uselocale(utf8);
    bool listed = list_members(descriptor, file_size, limit, members, err);
    uselocale(before);
    freelocale(utf8);
    return listed;
}

void zip_members_free(ZipMembers *members)
{
    for (int64_t i = 0; i < members->count; i++)
        free(members->items[i].name);
    free(members->items);
}

static bool read_exactly(Archive *archive, void *out, int64_t count)
{
    return count == 0 || archive_read_data(archive, out, count) == count;
}

bool zip_read(int descriptor, const char *name, int64_t skip, void *out, int64_t count, Error *err)
{
    AUTO(Archive) *archive = open_archive(descriptor, 64 * KIB, err);
    if (!archive)
        return false;
    const char *found = NULL;
    for (struct archive_entry *entry; !found || strcmp(found, name) != 0; found = archive_entry_pathname(entry))
        if (archive_read_next_header(archive, &entry) != ARCHIVE_OK)
            return damaged(archive, err);
    AUTO_FREE char *skipped = NEW_ARRAY(char, skip + 1);
    /* The read that meets the end is the one that checks the CRC. */
    return (read_exactly(archive, skipped, skip) && read_exactly(archive, out, count) &&
            archive_read_data(archive, skipped, 1) == 0) ||
           damaged(archive, err);
}

struct MemberReader {
    Archive *archive;
    const char *path, *name;
    locale_t utf8;
    int descriptor;
    int64_t size;

    Unpacker *tar; /* NULL for a ZIP */
    Buffer block;
    int64_t tar_bytes;
    Error problem; /* the unpacker's */
};

static la_ssize_t read_tar_block(Archive *archive, void *context, const void **bytes)
{
    (void)archive;
    MemberReader *reader = context;
    reader->block.count = 0;
    if (reader->problem.kind != ERROR_NONE || !unpack_block(reader->tar, &reader->block, &reader->problem))
        return -1;
    reader->tar_bytes += reader->block.count;
    *bytes = reader->block.items;
    return reader->block.count;
}

static bool unreadable(const MemberReader *reader, Error *err)
{
    const char *reason = reason_of(reader->archive);
    if (reader->problem.kind != ERROR_NONE) {
        *err = reader->problem;
        return false;
    }
    if (starts_with(reason, "Unsupported ZIP compression"))
        return refuse(err, "%s is compressed by a method that pawl cannot read; unpack it first", reader->name);
    refuse(err, "%s is cut short or damaged, or is not a ZIP or tar archive", reader->name);
    if (archive_error_string(reader->archive))
        error_append(err, " (%.*s)", (int)strcspn(reason, "\n"), reason);
    return false;
}

static bool start_members(MemberReader *reader, Error *err)
{
    reader->descriptor = open(reader->path, O_RDONLY | O_CLOEXEC);
    if (reader->descriptor < 0)
        return refuse_errno(err, "cannot open %s", reader->name);
    reader->size = path_size(reader->path);
    reader->utf8 = utf8_locale(err);
    reader->archive = archive_read_new();
    if (!reader->archive)
        out_of_memory();
    if (!reader->utf8)
        return false;
    char magic[4];
    if (pread(reader->descriptor, magic, 4, 0) == 4 && memcmp(magic, "PK", 2) == 0 && magic[2] < ' ') {
        /* The streaming reader would not notice a missing end. */
        archive_read_support_format_zip_seekable(reader->archive);
        return archive_read_open_fd(reader->archive, reader->descriptor, 64 * KIB) == ARCHIVE_OK ||
               unreadable(reader, err);
    }
    reader->tar = unpack_open(reader->path, reader->name, &reader->problem);
    archive_read_support_format_tar(reader->archive);
    archive_read_set_format_option(reader->archive, "tar", "read_concatenated_archives", "1");
    return (reader->tar && archive_read_open(reader->archive, reader, NULL, read_tar_block, NULL) == ARCHIVE_OK) ||
           unreadable(reader, err);
}

MemberReader *members_open(const char *path, const char *name, Error *err)
{
    AUTO(MemberReader) *reader = NEW(MemberReader);
    reader->path = path;
    reader->name = name;
    return start_members(reader, err) ? TAKE(reader) : NULL;
}

void members_close(MemberReader *reader)
{
    archive_read_free(reader->archive);
    unpack_close(reader->tar);
    if (reader->utf8)
        freelocale(reader->utf8);
    auto_close(&reader->descriptor);
    free(reader->block.items);
    free(reader);
}

/* libarchive accepts a tar that stops between two members, without the block of zeros that ends a whole one. */
static bool check_end(const MemberReader *reader, Error *err)
{
    if (reader->problem.kind != ERROR_NONE)
        return unreadable(reader, err);
    return !reader->tar || reader->tar_bytes > archive_read_header_position(reader->archive) ||
           refuse(err, "%s is cut short: it stops without a tar archive's end marker", reader->name);
}

static bool next_member(MemberReader *reader, MemberHeader *header, Error *err)
{
    struct archive_entry *entry;
    do {
        int status = archive_read_next_header(reader->archive, &entry);
        if (status == ARCHIVE_EOF)
            return check_end(reader, err);
        /* A name that is not UTF-8 gives a warning, and is kept as bytes. */
        bool odd_name = status == ARCHIVE_WARN && strstr(reason_of(reader->archive), "converted");
        if ((status != ARCHIVE_OK && !odd_name) || !archive_entry_pathname(entry))
            return unreadable(reader, err);
    } while (archive_entry_filetype(entry) == AE_IFDIR);
    if (archive_entry_is_encrypted(entry))
        return refuse(err, "%s is encrypted; unpack it with its password first", reader->name);
    *header = (MemberHeader){archive_entry_pathname(entry), max64(archive_entry_size(entry), 0),
                             archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry)};
    return true;
}

bool members_next(MemberReader *reader, MemberHeader *header, Error *err)
{
    *header = (MemberHeader){0};
    locale_t before = uselocale(reader->utf8);
    bool sound = next_member(reader, header, err);
    uselocale(before);
    return sound;
}

int64_t members_read(MemberReader *reader, void *out, int64_t capacity, Error *err)
{
    int64_t count = archive_read_data(reader->archive, out, capacity);
    return count >= 0 || unreadable(reader, err) ? count : -1;
}

double members_share_read(const MemberReader *reader)
{
    int64_t done = reader->tar ? reader->tar_bytes : archive_filter_bytes(reader->archive, 0);
    int64_t total = reader->tar ? unpack_estimate(reader->tar, done) : reader->size;
    return (double)done / (double)max64(total, done + 1);
}

struct ZipWriter {
    Archive *archive;
    ByteSink sink;
    Error problem; /* the sink's */
};

/* libarchive is never told of a failure, after which it would leak its directory. */
static la_ssize_t write_to_sink(Archive *archive, void *writer, const void *bytes, size_t count)
{
    (void)archive;
    ZipWriter *zip = writer;
    if (zip->problem.kind == ERROR_NONE)
        zip->sink.write(zip->sink.context, bytes, (int64_t)count, &zip->problem);
    return (la_ssize_t)count;
}

ZipWriter *zip_writer_new(ByteSink sink)
{
    ZipWriter *zip = NEW(ZipWriter);
    *zip = (ZipWriter){archive_write_new(), .sink = sink};
    if (!zip->archive || archive_write_set_format_zip(zip->archive) != ARCHIVE_OK ||
        archive_write_zip_set_compression_store(zip->archive) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(zip->archive, 0) != ARCHIVE_OK ||
        archive_write_open(zip->archive, zip, NULL, write_to_sink, NULL) != ARCHIVE_OK)
        out_of_memory();
    return zip;
}

void zip_writer_free(ZipWriter *zip)
{
    archive_write_free(zip->archive);
    free(zip);
}

static bool check_written(const ZipWriter *zip, bool accepted, Error *err)
{
    if (zip->problem.kind == ERROR_NONE)
        return accepted || failure(err, "cannot write a ZIP archive (%s)", reason_of(zip->archive));
    *err = zip->problem;
    return false;
}

bool zip_begin_member(ZipWriter *zip, const char *name, int64_t size, Error *err)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, size);
    int status = archive_write_header(zip->archive, entry);
    archive_entry_free(entry);
    return check_written(zip, status == ARCHIVE_OK, err);
}

bool zip_write(ZipWriter *zip, const void *bytes, int64_t count, Error *err)
{
    for (int64_t done = 0, written; done < count; done += written) { /* one call takes under 2 GiB */
        written = archive_write_data(zip->archive, (const char *)bytes + done, count - done);
        if (!check_written(zip, written > 0, err))
            return false;
    }
    return true;
}

bool zip_finish(ZipWriter *zip, Error *err)
{
    return check_written(zip, archive_write_close(zip->archive) == ARCHIVE_OK, err);
}
