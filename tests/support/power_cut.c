#include "support/power_cut.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "support/test.h"

typedef struct Node Node;

typedef struct {
    const char *name;
    Node *node;
} Name;

typedef enum { KEPT, DROPPED, CUT_SHORT, ZEROED } Fate;

typedef struct {
    const DiskEvent *event; /* a write or a truncation */
    Fate fate;
} Edit;

/* A file's, as the edits that make it, since most images are only compared; or a folder's. */
typedef struct {
    ARRAY(Edit) edits;
    ARRAY(Name) names;
} Contents;

typedef struct {
    const DiskEvent *event;
    Node *subject; /* what a name is given to or taken from */
    bool doomed;   /* by a failed sync */
} Change;

struct Node {
    bool is_folder;
    Contents seen, durable;
    ARRAY(Change) unsynced;
};

struct DiskImage {
    ARRAY(Node *) nodes; /* the root first */
    uint64_t key;        /* for chance */
};

static Node *new_node(DiskImage *image, bool is_folder)
{
    Node *node = NEW(Node);
    node->is_folder = is_folder;
    ARRAY_PUSH(&image->nodes, node);
    return node;
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static Name *find_name(const Contents *folder, const char *name, size_t length)
{
    for (int64_t i = 0; i < folder->names.count; i++)
        if (strncmp(folder->names.items[i].name, name, length) == 0 && !folder->names.items[i].name[length])
            return &folder->names.items[i];
    return NULL;
}

/* The node that the first `length` bytes of `path` name, or NULL. */
static Node *look_up(const DiskImage *image, const char *path, size_t length)
{
    Node *node = image->nodes.items[0];
    for (const char *end = path + length; node && path < end; path += strcspn(path, "/") + 1) {
        Name *name = find_name(&node->seen, path, strcspn(path, "/"));
        node = name ? name->node : NULL;
    }
    return node;
}

static void resize(Buffer *bytes, int64_t size)
{
    if (size > bytes->count) {
        ARRAY_RESERVE(bytes, size - bytes->count);
        memset(bytes->items + bytes->count, 0, size - bytes->count);
    }
    bytes->count = size;
}

static void apply_write(Buffer *file, const DiskEvent *write, Fate fate)
{
    int64_t count = fate == KEPT ? write->bytes.count : write->bytes.count / 2;
    resize(file, max64(file->count, write->number + (fate == ZEROED ? write->bytes.count : count)));
    if (count > 0 && file->items)
        memcpy(file->items + write->number, write->bytes.items, count);
}

static Buffer bytes_of(const Contents *file)
{
    Buffer bytes = {0};
    for (int64_t i = 0; i < file->edits.count; i++) {
        const Edit *edit = &file->edits.items[i];
        if (edit->event->kind == EVENT_WRITE)
            apply_write(&bytes, edit->event, edit->fate);
        else
            resize(&bytes, edit->event->number);
    }
    return bytes;
}

static void apply_to_names(Contents *folder, const Change *change)
{
    const DiskEvent *event = change->event;
    const char *name = last_part(event->path);
    if (event->kind == EVENT_RENAME || event->kind == EVENT_REMOVE) {
        Name *old = find_name(folder, name, strlen(name));
        if (old && old->node == change->subject)
            *old = folder->names.items[--folder->names.count];
        if (event->kind == EVENT_REMOVE)
            return;
        name = last_part(event->new_path);
    }
    Name *taken = find_name(folder, name, strlen(name));
    if (taken)
        taken->node = change->subject;
    else
        ARRAY_PUSH(&folder->names, {name, change->subject});
}

static void apply(Contents *contents, const Change *change, Fate fate)
{
    if (fate == DROPPED)
        return;
    if (change->event->kind == EVENT_WRITE || change->event->kind == EVENT_TRUNCATE)
        ARRAY_PUSH(&contents->edits, {change->event, change->doomed ? ZEROED : fate});
    else
        apply_to_names(contents, change);
}

static void change(Node *node, const DiskEvent *event, Node *subject)
{
    assert(node);
    ARRAY_PUSH(&node->unsynced, {event, subject, false});
    apply(&node->seen, &node->unsynced.items[node->unsynced.count - 1], KEPT);
}

static void sync_node(Node *node)
{
    assert(node);
    for (int64_t i = 0; i < node->unsynced.count; i++)
        apply(&node->durable, &node->unsynced.items[i], KEPT);
    node->unsynced.count = 0;
}

/* A cut could bring back the folder of a finished probe, but only as a crash during the probe leaves it. Counting that
 * again at every later operation would multiply the states. */
static void settle_probe(Node *parent)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < parent->unsynced.count; i++) {
        if (starts_with(last_part(parent->unsynced.items[i].event->path), ".probe."))
            apply(&parent->durable, &parent->unsynced.items[i], KEPT);
        else
            parent->unsynced.items[kept++] = parent->unsynced.items[i];
    }
    parent->unsynced.count = kept;
}

static void list_reachable(Node *node, DiskImage *reachable)
{
    for (int64_t i = 0; i < reachable->nodes.count; i++)
        if (reachable->nodes.items[i] == node)
            return;
    ARRAY_PUSH(&reachable->nodes, node);
    for (int64_t i = 0; i < node->durable.names.count; i++)
        list_reachable(node->durable.names.items[i].node, reachable);
    for (int64_t i = 0; i < node->unsynced.count; i++)
        if (node->unsynced.items[i].subject)
            list_reachable(node->unsynced.items[i].subject, reachable);
}

static Fate fate_of(int64_t cut, bool is_name, int64_t index, uint64_t key)
{
    switch (cut) {
    case CUT_LOSES_ALL:
        return DROPPED;
    case CUT_KEEPS_NAMES:
        return is_name ? KEPT : DROPPED;
    case CUT_KEEPS_DATA:
        return is_name ? DROPPED : KEPT;
    case CUT_TEARS:
        return is_name ? KEPT : index % 2 ? CUT_SHORT : ZEROED;
    default:
        if (cut < CUT_SINGLES)
            return random_fold(random_fold(key, cut), index) % (is_name ? 2 : 4);
        bool singled_out = (cut - CUT_SINGLES) / 2 == index, is_lost = (cut - CUT_SINGLES) % 2 == 0;
        return singled_out == is_lost ? DROPPED : KEPT;
    }
}

static void copy_contents(Contents *to, const Contents *from)
{
    to->edits.count = to->names.count = 0;
    for (int64_t i = 0; i < from->edits.count; i++)
        ARRAY_PUSH(&to->edits, from->edits.items[i]);
    for (int64_t i = 0; i < from->names.count; i++)
        ARRAY_PUSH(&to->names, from->names.items[i]);
}

static void cut_power(DiskImage *image, int64_t cut)
{
    AUTO_FREE DiskImage reachable = {0};
    list_reachable(image->nodes.items[0], &reachable);
    for (int64_t n = 0, index = 0; n < reachable.nodes.count; n++) {
        Node *node = reachable.nodes.items[n];
        for (int64_t i = 0; i < node->unsynced.count; i++)
            apply(&node->durable, &node->unsynced.items[i], fate_of(cut, node->is_folder, index++, image->key));
        node->unsynced.count = 0;
        copy_contents(&node->seen, &node->durable);
    }
}

static void play(DiskImage *image, const DiskEvent *event)
{
    if (event->kind == EVENT_NOTE)
        return;
    Node *node = look_up(image, event->path, strlen(event->path));
    Node *parent = look_up(image, event->path, last_part(event->path) - event->path);
    image->key++;
    switch (event->kind) {
    case EVENT_OPEN:
    case EVENT_MAKE_FOLDER:
        if (!node)
            change(parent, event, new_node(image, event->kind == EVENT_MAKE_FOLDER));
        break;
    case EVENT_WRITE:
    case EVENT_TRUNCATE:
        change(node, event, NULL);
        break;
    case EVENT_RENAME:
        assert(parent == look_up(image, event->new_path, last_part(event->new_path) - event->new_path));
        /* fall through */
    case EVENT_REMOVE:
        change(parent, event, node);
        if (event->kind == EVENT_REMOVE && starts_with(last_part(event->path), ".probe."))
            settle_probe(parent);
        break;
    case EVENT_SYNC:
    case EVENT_SYNC_FOLDER:
        sync_node(node);
        break;
    case EVENT_FAILED_SYNC:
        for (int64_t i = 0; node && i < node->unsynced.count; i++)
            node->unsynced.items[i].doomed = true;
        break;
    default:
        cut_power(image, event->number);
    }
}

DiskImage *disk_image_after(const History *history)
{
    DiskImage *image = NEW(DiskImage);
    new_node(image, true);
    for (int64_t i = 0; i < history->count; i++)
        play(image, &history->items[i]);
    return image;
}

void disk_image_free(DiskImage *image)
{
    for (int64_t i = 0; i < image->nodes.count; i++) {
        Node *node = image->nodes.items[i];
        free(node->seen.edits.items);
        free(node->seen.names.items);
        free(node->durable.edits.items);
        free(node->durable.names.items);
        free(node->unsynced.items);
        free(node);
    }
    free(image->nodes.items);
    free(image);
}

int64_t disk_image_cuts(const DiskImage *image)
{
    AUTO_FREE DiskImage reachable = {0};
    list_reachable(image->nodes.items[0], &reachable);
    int64_t changes = 0;
    for (int64_t i = 0; i < reachable.nodes.count; i++)
        changes += reachable.nodes.items[i]->unsynced.count;
    return CUT_SINGLES + 2 * changes;
}

static uint64_t file_checksum(const Contents *file)
{
    const Edit *first = file->edits.items;
    if (file->edits.count == 1 && first->fate == KEPT && first->event->kind == EVENT_WRITE && first->event->number == 0)
        return first->event->checksum;
    AUTO_FREE Buffer bytes = bytes_of(file);
    return checksum_of(bytes.items, bytes.count);
}

static uint64_t node_checksum(const Node *node, const char *unread, const char *idle)
{
    uint64_t sum = node->is_folder ? 1 : file_checksum(&node->seen);
    for (int64_t i = 0; i < node->seen.names.count; i++) {
        Name name = node->seen.names.items[i];
        if (idle && starts_with(name.name, idle) && file_checksum(&name.node->seen) == checksum_of("", 0))
            continue;
        bool skipped = unread && ends_with(name.name, unread);
        sum += random_fold_name(skipped ? name.node->seen.names.count > 0 : node_checksum(name.node, unread, idle),
                                name.name);
    }
    return sum;
}

uint64_t disk_image_checksum(const DiskImage *image, const char *unread, const char *idle)
{
    return node_checksum(image->nodes.items[0], unread, idle);
}

static void write_node(const Node *node, const char *path)
{
    if (!node->is_folder) {
        AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
        AUTO_FREE Buffer bytes = bytes_of(&node->seen);
        if (bytes.count > 0)
            assert_int_equal(write(file, bytes.items, bytes.count), bytes.count);
        return;
    }
    assert_int_equal(mkdir(path, 0777), 0);
    for (int64_t i = 0; i < node->seen.names.count; i++) {
        AUTO_FREE char *inner = path_join(path, node->seen.names.items[i].name);
        write_node(node->seen.names.items[i].node, inner);
    }
}

void disk_image_write(const DiskImage *image, const char *root)
{
    remove_tree(root);
    write_node(image->nodes.items[0], root);
}
