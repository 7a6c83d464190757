/* ZIP archives: where their members lie, so that uncompressed ones can be read in place; reading one; and writing.
 * Also the members of a ZIP or tar archive one after another, since libarchive reads both. */
#pragma once

#include "base/files.h"
#include "base/memory.h"

typedef struct {
    char *name;
    int64_t offset, size; /* within the file, if the member is not compressed */
    bool compressed;
} ZipMember;

typedef ARRAY(ZipMember) ZipMembers;
void zip_members_free(ZipMembers *members);
#define AUTO_ZIP_MEMBERS __attribute__((cleanup(zip_members_free))) ZipMembers

/* Appends the archive's files, and refuses more than `limit` of them. Messages do not name the archive. */
bool zip_list(int descriptor, int64_t file_size, int64_t limit, ZipMembers *members, Error *err);

/* The `count` bytes with which the member `name` ends, after its first `skip`. All are checked against its CRC. */
bool zip_read(int descriptor, const char *name, int64_t skip, void *out, int64_t count, Error *err);

/* Reads a ZIP or tar archive from start to end, checking every checksum. A tar may be compressed as
 * formats/compression.h allows. Messages call the archive `name`; both strings must outlive the reader. */
typedef struct MemberReader MemberReader;
MemberReader *members_open(const char *path, const char *name, Error *err);
void members_close(MemberReader *reader);
DEFINE_AUTO(MemberReader, members_close)

typedef struct {
    const char *name; /* as stored in the archive, valid until the next member; NULL after the last */
    int64_t size;     /* as the archive claims */
    bool is_link;     /* or anything else that has no contents of its own */
} MemberHeader;

/* Moves to the next member that is not a folder. */
bool members_next(MemberReader *reader, MemberHeader *header, Error *err);

/* Reads more of the current member. Returns how many bytes, 0 at its end, or -1. */
int64_t members_read(MemberReader *reader, void *out, int64_t capacity, Error *err);

/* The fraction of the stored file that has been read, from 0 to 1. */
double members_share_read(const MemberReader *reader);

/* Writes uncompressed members without dates, as ZIP64 where their sizes need it. */
typedef struct ZipWriter ZipWriter;
ZipWriter *zip_writer_new(ByteSink sink);
void zip_writer_free(ZipWriter *zip);
DEFINE_AUTO(ZipWriter, zip_writer_free)

bool zip_begin_member(ZipWriter *zip, const char *name, int64_t size, Error *err);
bool zip_write(ZipWriter *zip, const void *bytes, int64_t count, Error *err);
bool zip_finish(ZipWriter *zip, Error *err);
