#include "store/atomic/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"

#define SEAL "  \"checksum\": \"%016" PRIx64 "\"\n}\n"
enum { SEAL_BYTES = 35, READ_BLOCK = 256 * KIB };
static const int64_t MAX_MANIFEST = 256 * MIB;

Json *manifest_new_checksum(uint64_t checksum)
{
    AUTO_FREE char *digits = string_format("%016" PRIx64, checksum);
    return json_new_string(digits);
}

bool manifest_write(Staging *staging, const Json *facts, Error *err)
{
    AUTO(Json) *manifest = json_new_object();
    json_set(manifest, "format_version", json_new_integer(MANIFEST_VERSION));
    json_update(manifest, facts);
    Json *listed = json_set(manifest, "files", json_new_object());
    int64_t count;
    const StagedFile *files = staging_files(staging, &count);
    for (int64_t i = 0; i < count; i++) {
        Json *file = json_set(listed, files[i].name, json_new_object());
        json_set(file, "bytes", json_new_integer(files[i].size));
        json_set(file, "xxh3", manifest_new_checksum(files[i].checksum));
        if (files[i].size > files[i].block_bytes)
            json_set(file, "block_bytes", json_new_integer(files[i].block_bytes));
    }

    AUTO_FREE char *object = json_indented(manifest);
    assert(ends_with(object, "\n}"));
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, "%.*s,\n", (int)strlen(object) - 2, object);
    buffer_printf(&text, SEAL, checksum_of(text.items, text.count));
    return staging_add_file(staging, MANIFEST_NAME, text.items, text.count, err);
}

static bool is_sealed(const char *text, int64_t length)
{
    if (length < SEAL_BYTES)
        return false;
    AUTO_FREE char *seal = string_format(SEAL, checksum_of(text, length - SEAL_BYTES));
    return memcmp(text + length - SEAL_BYTES, seal, SEAL_BYTES) == 0;
}

/* Files are opened and copied by these names. */
static bool lists_plain_names(const Json *manifest)
{
    const Json *files = json_get(manifest, "files");
    for (JsonMember file = json_first(files); file.key; file = json_next(file))
        if (strchr(file.key, '/') || equal(file.key, MANIFEST_NAME))
            return false;
    return json_kind(files) == JSON_OBJECT;
}

Soundness manifest_parse(const char *text, int64_t length, const char *path, Json **manifest, Error *err)
{
    AUTO(Json) *parsed = NULL;
    *manifest = NULL;
    json_parse(text, length, &parsed, NULL, err);
    int64_t version = json_as_integer(json_get(parsed, "format_version"), 0);
    /* The version comes first, because a newer format may be checksummed in another way. */
    if (version > MANIFEST_VERSION) {
        refuse(err, "%s has format version %" PRId64 ", and this pawl reads only up to %d; use a newer pawl%s", path,
               version, MANIFEST_VERSION,
               is_sealed(text, length) ? "" : " (or, if no newer one wrote it, it is damaged: move its folder away)");
        return UNREADABLE;
    }
    if (!is_sealed(text, length)) {
        refuse(err, "%s does not match its checksum", path);
        return DAMAGED;
    }
    if (version < 1 || json_as_integer(json_get(parsed, "step"), -1) < 0 || !lists_plain_names(parsed)) {
        refuse(err, "%s is not a manifest that pawl wrote", path);
        return DAMAGED;
    }
    *manifest = TAKE(parsed);
    return SOUND;
}

/* A missing file or a bad sector is damage. A lack of permission, memory or descriptors says nothing of the file. */
static Soundness unreadable(const char *path, Error *err)
{
    if (errno == ENOENT || errno == ENOTDIR) {
        refuse(err, "%s is missing", path);
        return DAMAGED;
    }
    bool damage = errno == EIO || errno == EBADMSG || errno == EUCLEAN || errno == EISDIR;
    refuse_errno(err, "cannot read %s", path);
    return damage ? DAMAGED : UNREADABLE;
}

Soundness manifest_read(const char *folder, Json **manifest, Error *err)
{
    AUTO_FREE char *path = path_join(folder, MANIFEST_NAME);
    AUTO_FREE Buffer text = {0};
    *manifest = NULL;
    errno = 0;
    if (!read_file(path, MAX_MANIFEST, &text, err))
        return errno ? unreadable(path, err) : DAMAGED;
    return manifest_parse(text.items, text.count, path, manifest, err);
}

static Soundness check_size(const char *path, const Json *listed, Error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return unreadable(path, err);
    int64_t expected = json_as_integer(json_get(listed, "bytes"), -1);
    if (S_ISREG(status.st_mode) && status.st_size == expected)
        return SOUND;
    refuse(err, "%s has %" PRId64 " bytes instead of %" PRId64, path, (int64_t)status.st_size, expected);
    return DAMAGED;
}

int64_t manifest_block_bytes(const Json *listed)
{
    return max64(json_as_integer(json_get(listed, "block_bytes"), INT64_MAX), 1);
}

/* Also writes what it reads to `copy`, unless that is NULL. */
static Soundness check_contents(const char *path, const Json *listed, Staging *copy, Error *err)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return unreadable(path, err);
    AUTO(Checksum) *checksum = checksum_new_in_blocks(manifest_block_bytes(listed));
    AUTO_FREE char *block = reallocate(NULL, READ_BLOCK, 1);
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(file, block, READ_BLOCK))) != 0;) {
        if (count < 0)
            return unreadable(path, err);
        checksum_add(checksum, block, count);
        if (copy && !staging_write(copy, block, count, err))
            return UNREADABLE;
    }
    AUTO(Json) *found = manifest_new_checksum(checksum_value(checksum));
    if (json_same(found, json_get(listed, "xxh3")))
        return SOUND;
    refuse(err, "%s does not match its checksum", path);
    return DAMAGED;
}

static Soundness check_file(const char *folder, JsonMember file, CheckLevel level, Error *err)
{
    AUTO_FREE char *path = path_join(folder, file.key);
    Soundness soundness = check_size(path, file.value, err);
    return soundness == SOUND && level == CHECK_CONTENTS ? check_contents(path, file.value, NULL, err) : soundness;
}

Soundness manifest_check(const char *folder, const Json *manifest, CheckLevel level, Error *err)
{
    Soundness verdict = SOUND;
    for (JsonMember file = json_first(json_get(manifest, "files")); file.key; file = json_next(file)) {
        Error problem;
        Soundness soundness = check_file(folder, file, level, &problem);
        if (soundness == SOUND)
            continue;
        if (verdict == SOUND)
            *err = problem;
        else
            error_append(err, "; %s", problem.message);
        verdict = verdict == DAMAGED ? DAMAGED : soundness;
    }
    return verdict;
}

bool manifest_copy_file(const char *folder, const Json *manifest, const char *name, Staging *staging, Error *err)
{
    AUTO_FREE char *path = path_join(folder, name);
    const Json *listed = json_get(json_get(manifest, "files"), name);
    return staging_begin_file_in_blocks(staging, name, manifest_block_bytes(listed), err) &&
           check_contents(path, listed, staging, err) == SOUND && staging_end_file(staging, err);
}

char *manifest_find_unlisted(const char *folder, const Json *manifest)
{
    AUTO_STRINGS names = {0};
    list_folder(folder, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++)
        if (!equal(names.items[i], MANIFEST_NAME) && !json_has(json_get(manifest, "files"), names.items[i]))
            return string_copy(names.items[i]);
    return NULL;
}

int64_t manifest_total_bytes(const Json *manifest)
{
    uint64_t total = 0;
    for (JsonMember file = json_first(json_get(manifest, "files")); file.key; file = json_next(file))
        total += json_as_integer(json_get(file.value, "bytes"), 0);
    return (int64_t)total;
}

Soundness manifest_verify(const char *folder, Json **manifest, Error *err)
{
    Soundness soundness = manifest_read(folder, manifest, err);
    if (soundness == SOUND)
        soundness = manifest_check(folder, *manifest, CHECK_CONTENTS, err);
    if (soundness != SOUND)
        json_free(TAKE(*manifest));
    return soundness;
}
