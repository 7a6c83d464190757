/* The only file that includes libarchive. It has no call for a member's offset, but once it has read a member's header
 * its position in the file is where the data begins. It names the compression only in the format's description. */
#include "formats/zip.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

typedef struct archive Archive;
DEFINE_AUTO(Archive, archive_read_free)

static bool damaged(Archive *archive, Error *err)
{
    const char *reason = archive_error_string(archive);
    return refuse(err, "its ZIP archive is cut short or damaged (%s)", reason ? reason : "no reason given");
}

static bool list_members(int descriptor, int64_t file_size, int64_t limit, ZipMembers *members, Error *err)
{
    AUTO(Archive) *archive = archive_read_new();
    if (!archive || lseek(descriptor, 0, SEEK_SET) != 0)
        return failure_errno(err, "cannot read its ZIP archive");
    archive_read_support_format_zip_seekable(archive);
    if (archive_read_open_fd(archive, descriptor, 4 * KIB) != ARCHIVE_OK)
        return damaged(archive, err);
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

bool zip_list(int descriptor, int64_t file_size, int64_t limit, ZipMembers *members, Error *err)
{
    /* libarchive converts names to the thread's locale, and in "C" loses any that is not ASCII. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!utf8)
        return failure_errno(err, "cannot load the locale C.UTF-8");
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
