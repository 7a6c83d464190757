#include "support/run_digest.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "formats/protobuf.h"
#include "formats/tfrecord.h"
#include "store/checkpoint/checkpoint.h"
#include "support/test.h"

static void remove_timings(Json *object)
{
    for (JsonMember member = json_first(object), next; member.key; member = next) {
        next = json_next(member);
        if (strstr(member.key, "second"))
            json_remove(object, member.key);
        else
            remove_timings(member.value);
    }
}

static void add_json(Buffer *digest, const char *text, int64_t length)
{
    AUTO(Json) *json = NULL;
    if (!json_parse(text, length, &json, NULL, &(Error){0}) || json_kind(json) != JSON_OBJECT) {
        buffer_printf(digest, "  %" PRId64 " torn bytes\n", length);
        return;
    }
    remove_timings(json);
    json_remove(json, "log"); /* a manifest's, which follows the digits of the timings */
    json_remove(json, "checksum");
    AUTO_FREE char *line = json_line(json);
    buffer_printf(digest, "  %s\n", line);
}

static void add_file(Buffer *digest, const char *path, DigestScope scope)
{
    AUTO_FREE Buffer file = {0};
    Error err;
    assert_ok(read_file(path, GIB, &file, &err), err);
    if (scope != DIGEST_BYTES && ends_with(path, MANIFEST_NAME)) {
        add_json(digest, file.items, file.count);
    } else if (scope != DIGEST_BYTES && ends_with(path, RUN_LOG)) {
        for (const char *line = file.items, *end = line + file.count; line < end;) {
            const char *newline = memchr(line, '\n', end - line);
            add_json(digest, line, newline ? newline - line : 0);
            line = newline ? newline + 1 : end;
        }
    } else {
        buffer_printf(digest, "  %016" PRIx64 "\n", checksum_of(file.items, file.count));
    }
}

/* See formats/tfevents.c for the fields. */
static void add_scalars(Buffer *digest, Message event)
{
    Message summary, scalar, tag, value;
    if (!message_first_field(event, 5, &summary))
        return;
    buffer_printf(digest, "  %" PRIu64, message_integer(event, 2));
    while (message_take_field(&summary, 1, &scalar) && message_first_field(scalar, 1, &tag) &&
           message_first_field(scalar, 2, &value)) {
        AUTO_FREE char *name = string_format("%.*s", (int)(tag.end - tag.next), tag.next);
        if (!strstr(name, "second"))
            buffer_printf(digest, " %s %" PRIx64, name, checksum_of(value.next, value.end - value.next));
    }
    buffer_printf(digest, "\n");
}

/* The steps of all files as one series, since how they are divided among files depends on the restarts. */
static void add_events(Buffer *digest, const char *folder)
{
    AUTO_STRINGS names = {0};
    Error err;
    assert_ok(list_folder(folder, &names, &err), err);
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        AUTO_FREE Buffer file = {0};
        assert_ok(read_file(path, GIB, &file, &err), err);
        for (int64_t at = 0, length; at < file.count; at += TFRECORD_HEADER + length + TFRECORD_FOOTER) {
            int64_t room = file.count - at - TFRECORD_HEADER - TFRECORD_FOOTER;
            length = room < 0 ? -1 : tfrecord_payload_length(file.items + at);
            if (length < 0 || length > room || !tfrecord_payload_is_sound(file.items + at + TFRECORD_HEADER, length)) {
                buffer_printf(digest, "  a torn event\n");
                break;
            }
            const uint8_t *payload = (const uint8_t *)file.items + at + TFRECORD_HEADER;
            add_scalars(digest, (Message){payload, payload + length, &(bool){false}});
        }
    }
}

static void add_folder(Buffer *digest, const char *folder, size_t root_length, DigestScope scope)
{
    AUTO_STRINGS names = {0};
    list_folder(folder, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++) {
        if (scope == DIGEST_RESULT && (equal(names.items[i], RUN_CHECKPOINTS) || staging_is_leftover(names.items[i])))
            continue;
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        buffer_printf(digest, "%s\n", path + root_length);
        if (scope != DIGEST_BYTES && equal(names.items[i], RUN_EVENTS))
            add_events(digest, path);
        else if (is_folder(path))
            add_folder(digest, path, root_length, scope);
        else
            add_file(digest, path, scope);
    }
}

char *run_digest(const char *folder, DigestScope scope)
{
    Buffer digest = {0};
    buffer_append(&digest, "", 0);
    add_folder(&digest, folder, strlen(folder), scope);
    AUTO_CHECKPOINT_LIST list = {0};
    if (scope == DIGEST_RESULT && list_checkpoints(folder, &list, &(Error){0}) && list.count > 0)
        add_folder(&digest, list.items[0].folder, strlen(folder), scope);
    return digest.items;
}
