/* A ZIP or tar archive: it is refused, or every member is unpacked inside its cache entry. */
#include "base/files.h"
#include "base/words.h"
#include "data/sources/archive.h"
#include "support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    setenv("HF_ASSETS_CACHE", scratch_path("assets"), true);
    ArchiveRequest request = {.path = scratch_file("input", data, (int64_t)size), .name = "input", .size_limit = MIB};
    AUTO_UNPACKED_ARCHIVE archive = {0};
    Error err = {0};
    bool sound = unpack_archive(&request, &archive, &err);
    assert(sound || (err.kind == ERROR_INPUT && err.message[0]));
    for (int64_t i = 0; sound && i < archive.members.count; i++) {
        const ArchiveMember *member = &archive.members.items[i];
        AUTO_FREE char *parts = string_format("/%s/", member->name);
        assert(!strstr(parts, "/../") && !strstr(parts, "//"));
        assert(i == 0 || strcmp(member[-1].name, member->name) < 0);
        AUTO_FREE char *folder = member->local ? path_parent(member->local) : NULL;
        assert(!folder || (equal(folder, cache_folder(archive.entry)) && path_size(member->local) == member->size));
    }
    return 0;
}
