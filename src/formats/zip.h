/* Where the members of a ZIP archive lie, so that uncompressed ones can be read in place. */
#pragma once

#include "base/error.h"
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
