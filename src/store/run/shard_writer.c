/* Positions count bytes through all the files, each of which starts at a new block. */
#include "store/run/shard_writer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/checksum.h"
#include "base/machine.h"
#include "base/random.h"
#include "base/threads.h"
#include "base/words.h"
#include "store/run/snapshot.h"

/* In each round every rank fills so many of its blocks, which bounds the buffers and keeps all ranks busy. */
enum { ROUND_BLOCKS = 64, HUGE_PAGE = 2 * MIB };

typedef struct {
    char name[64];
    int64_t start, header_end, end;
} File;

/* A tensor in a file. */
typedef struct {
    int64_t start, end, index;
    bool of_optimizer;
} Entry;

typedef struct {
    int64_t start, end;
    const File *file;
    const Entry *first_entry;
    int writer;
    int slot; /* its number among its writer's blocks */
} Block;

/* Precedes the values that a rank sends: all that it holds of an entry within a block. */
typedef struct {
    int32_t slot, entry;
} Label;

struct ShardWriter {
    Mesh *mesh;
    Grid grid;
    Disk *disk;
    const ShardedTensors *weights, *optimizer;

    /* The layout, which every save of a run shares. A last entry marks the end. */
    ARRAY(File) files;
    ARRAY(Entry) entries;
    ARRAY(Block) own;     /* that this rank writes, by slot */
    ARRAY(Block) touched; /* that it has any part in, by round */
    int64_t rounds;

    char *copy; /* of this rank's blocks from `first_slot` on; kept between saves, since training waits for it */
    int64_t copy_bytes, first_slot;
    Buffer *sent, *received; /* for each rank */

    /* One save. While its thread runs, only `ended` may be touched from outside. */
    Staging *draft;
    Buffer folder;
    DiskFile *open_file;
    uint64_t *checksums; /* for each file */
    bool unwritten, succeeded, has_thread;
    Error error;
    pthread_t thread;
    atomic_bool ended;
};

ShardWriter *shard_writer_new(Mesh *mesh, Grid grid, Disk *disk, const ShardedTensors *weights,
                              const ShardedTensors *optimizer)
{
    ShardWriter *w = NEW(ShardWriter);
    *w = (ShardWriter){mesh,
                       grid,
                       disk,
                       weights,
                       optimizer,
                       .sent = NEW_ARRAY(Buffer, mesh->ranks),
                       .received = NEW_ARRAY(Buffer, mesh->ranks)};
    return w;
}

static void join(ShardWriter *w)
{
    if (w->has_thread)
        thread_join(w->thread);
    w->has_thread = false;
}

static void unmap_copy(void *writer)
{
    ShardWriter *w = writer;
    thread_group_forget(w);
    if (w->copy)
        munmap(w->copy, w->copy_bytes);
}

/* Returns false if the memory cannot be had. */
static bool resize_copy(ShardWriter *w, int64_t bytes)
{
    if (bytes == w->copy_bytes)
        return true;
    unmap_copy(w);
    void *pages =
        bytes > 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    w->copy = pages == MAP_FAILED ? NULL : pages;
    w->copy_bytes = w->copy ? bytes : 0;
    if (w->copy)
        thread_group_hold(unmap_copy, w);
    if (w->copy_bytes >= HUGE_PAGE)
        platform_advise_huge_pages(w->copy, bytes);
    return w->copy_bytes == bytes;
}

void shard_writer_free(ShardWriter *w)
{
    join(w);
    resize_copy(w, 0);
    RELEASE(staging_close, w->draft);
    for (int rank = 0; rank < w->mesh->ranks; rank++) {
        free(w->sent[rank].items);
        free(w->received[rank].items);
    }
    void *arrays[] = {w->sent,      w->received,      w->files.items,  w->entries.items,
                      w->own.items, w->touched.items, w->folder.items, w->checksums};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    free(w);
}

/* The layout */

static const ShardedTensors *tensors_of(const ShardWriter *w, const Entry *entry)
{
    return entry->of_optimizer ? w->optimizer : w->weights;
}

static const Param *param_of(const ShardWriter *w, const Entry *entry)
{
    return &tensors_of(w, entry)->params.items[entry->index];
}

static void list_file(ShardWriter *w, const StagedFile *drafted)
{
    int64_t start = w->files.count > 0 ? round_up(w->files.items[w->files.count - 1].end, w->disk->block_bytes) : 0;
    File file = {.start = start, .header_end = start + drafted->contents.count};
    snprintf(file.name, sizeof file.name, "%s", drafted->name);
    file.end = file.header_end;
    for (int64_t t = 0; t < drafted->tensors.count; t++) {
        Entry entry = {.start = file.end, .of_optimizer = starts_with(file.name, OPTIMIZER_STEM)};
        entry.index = params_find(&tensors_of(w, &entry)->params, drafted->tensors.items[t]);
        assert(entry.index >= 0);
        const Param *param = param_of(w, &entry);
        entry.end = file.end += param->rows * param->cols * (int64_t)sizeof(float);
        ARRAY_PUSH(&w->entries, entry);
    }
    ARRAY_PUSH(&w->files, file);
}

/* The owner of an element drawn at random, so that little is sent and the shares are even. Rank 0 has the header. It
 * also writes the end, or an NFS client might keep a smaller size in its cache, and pruning would see damage. */
static int choose_writer(const ShardWriter *w, const Block *block)
{
    if (block->start < block->file->header_end || block->end == block->file->end)
        return 0;
    int64_t position = block->start + (int64_t)(random_mix(block->start) % w->disk->block_bytes);
    const Entry *entry = block->first_entry;
    while (entry->end <= position)
        entry++;
    Grid any = grid_at(w->grid, (int)(block->start / w->disk->block_bytes % w->mesh->ranks));
    return grid_rank(param_owner(param_of(w, entry), any, (position - entry->start) / (int64_t)sizeof(float)));
}

/* The elements of an entry that lie in a block. */
static Range elements_in(const Block *block, const Entry *entry)
{
    int64_t first = max64(block->start, entry->start), end = min64(block->end, entry->end);
    return (Range){(first - entry->start) / (int64_t)sizeof(float), (end - first) / (int64_t)sizeof(float)};
}

/* What `rank` supplies of them. Of replicated elements, the writer's own copy is used, or else that of a rank in its
 * row or column of the grid. */
static Overlap part_of(const ShardWriter *w, int rank, const Block *block, const Entry *entry)
{
    Grid grid = grid_at(w->grid, rank);
    return param_is_same_copy(param_of(w, entry), grid, grid_at(grid, block->writer))
               ? param_overlap(param_of(w, entry), grid, elements_in(block, entry))
               : (Overlap){0};
}

static void add_block(ShardWriter *w, Block block)
{
    bool is_touched = block.writer == w->mesh->rank;
    if (is_touched)
        ARRAY_PUSH(&w->own, block);
    for (const Entry *entry = block.first_entry; entry->start < block.end && !is_touched; entry++) {
        AUTO_FREE Overlap part = part_of(w, w->mesh->rank, &block, entry);
        is_touched = part.runs.count > 0;
    }
    if (is_touched)
        ARRAY_PUSH(&w->touched, block);
    w->rounds = max64(w->rounds, block.slot / ROUND_BLOCKS + 1);
}

static int by_round(const void *left, const void *right)
{
    const Block *a = left, *b = right;
    int rounds_apart = a->slot / ROUND_BLOCKS - b->slot / ROUND_BLOCKS;
    return rounds_apart ? rounds_apart : (a->start > b->start) - (a->start < b->start);
}

static void lay_out(ShardWriter *w)
{
    int64_t count = 0;
    const StagedFile *drafted = w->draft ? staging_files(w->draft, &count) : NULL;
    for (int64_t f = 0; f < count; f++)
        if (drafted[f].tensors.count > 0)
            list_file(w, &drafted[f]);
    ARRAY_PUSH(&w->entries, {.start = INT64_MAX, .end = INT64_MAX});
    BROADCAST_ARRAY(w->mesh, &w->files);
    BROADCAST_ARRAY(w->mesh, &w->entries);
    w->checksums = NEW_ARRAY(uint64_t, w->files.count);
    AUTO_FREE int *slots = NEW_ARRAY(int, w->mesh->ranks);
    const Entry *entry = w->entries.items;
    for (int64_t f = 0; f < w->files.count; f++) {
        const File *file = &w->files.items[f];
        for (int64_t start = file->start; start < file->end; start += w->disk->block_bytes) {
            while (entry->end <= start)
                entry++;
            Block block = {start, min64(start + w->disk->block_bytes, file->end), file, .first_entry = entry};
            block.writer = choose_writer(w, &block);
            block.slot = slots[block.writer]++;
            add_block(w, block);
        }
    }
    if (w->touched.count > 0)
        qsort(w->touched.items, w->touched.count, sizeof(Block), by_round);
}

/* Blocks are drawn in proportion to what a rank owns. The first of a tensor-parallel group has the largest parts. */
int64_t shard_writer_largest_share(const Params *tensors, Grid grid)
{
    double largest = 0;
    for (int rank = 0; rank < grid_ranks(grid); rank += grid.size[AXIS_TENSOR]) {
        double elements = 0;
        for (const Param *param = tensors->items; param < tensors->items + tensors->count; param++) {
            ParamShard shard = param_shard(param, grid_at(grid, rank));
            elements +=
                (double)(shard.owned.count * shard.cols) / (param->tp == TP_REPLICATED ? grid.size[AXIS_TENSOR] : 1);
        }
        largest = fmax(largest, elements);
    }
    int64_t total = params_elements(tensors) * (int64_t)sizeof(float), files = total / SHARD_BYTES + 2;
    return min64((int64_t)largest * (int64_t)sizeof(float) + 2 * files * disk_system()->block_bytes, total);
}

/* Copying */

static char *copy_of(const ShardWriter *w, const Block *block)
{
    return w->copy + (block->slot - w->first_slot) * w->disk->block_bytes;
}

/* Where the first of an entry's elements in the block is. */
static float *values_in(const ShardWriter *w, const Block *block, const Entry *entry)
{
    return (float *)(copy_of(w, block) + max64(entry->start - block->start, 0));
}

/* Neighbouring downloads are joined, since each waits for a GPU. */
typedef struct {
    const Entry *entry;
    Range held;
    float *to;
} Download;

static void download(const ShardWriter *w, Download *pending, Download next)
{
    if (next.entry && next.entry == pending->entry && next.to == pending->to + pending->held.count &&
        next.held.first == pending->held.first + pending->held.count) {
        pending->held.count += next.held.count;
        return;
    }
    if (pending->entry)
        weights_get(tensors_of(w, pending->entry)->local, (TensorPiece){pending->entry->index, pending->held},
                    pending->to);
    *pending = next;
}

static void copy_or_send(ShardWriter *w, const Block *block, const Entry *entry, Download *pending)
{
    AUTO_FREE Overlap part = part_of(w, w->mesh->rank, block, entry);
    if (block->writer == w->mesh->rank && part.runs.count == 1) {
        download(w, pending, (Download){entry, part.held, values_in(w, block, entry) + part.runs.items[0].first});
    } else if (part.runs.count > 0) {
        Buffer *message = &w->sent[block->writer];
        buffer_append(message, &(Label){block->slot, (int32_t)(entry - w->entries.items)}, sizeof(Label));
        ARRAY_RESERVE(message, part.held.count * (int64_t)sizeof(float));
        weights_get(tensors_of(w, entry)->local, (TensorPiece){entry->index, part.held},
                    (float *)(message->items + message->count));
        message->count += part.held.count * (int64_t)sizeof(float);
    }
}

static void unpack(ShardWriter *w, int sender, const Buffer *message)
{
    for (int64_t at = 0; at < message->count;) {
        Label label = *(const Label *)(message->items + at);
        at += sizeof label;
        const Block *block = &w->own.items[label.slot];
        const Entry *entry = &w->entries.items[label.entry];
        AUTO_FREE Overlap part = part_of(w, sender, block, entry);
        for (int64_t r = 0; r < part.runs.count; r++) {
            Range run = part.runs.items[r];
            memcpy(values_in(w, block, entry) + run.first, message->items + at, run.count * sizeof(float));
            at += run.count * (int64_t)sizeof(float);
        }
    }
}

static const StagedFile *drafted_as(const ShardWriter *w, const File *file)
{
    const StagedFile *drafted = staging_files(w->draft, &(int64_t){0});
    while (!equal(drafted->name, file->name))
        drafted++;
    return drafted;
}

/* Collective. `*next` is the first of the touched blocks that earlier rounds have left. */
static void copy_round(ShardWriter *w, int64_t round, int64_t *next)
{
    Mesh *mesh = w->mesh;
    Download pending = {0};
    for (; *next < w->touched.count && w->touched.items[*next].slot / ROUND_BLOCKS == round; ++*next) {
        const Block *block = &w->touched.items[*next];
        const File *file = block->file;
        if (mesh->rank == 0 && block->start < file->header_end)
            memcpy(copy_of(w, block), drafted_as(w, file)->contents.items + (block->start - file->start),
                   min64(file->header_end, block->end) - block->start);
        for (const Entry *entry = block->first_entry; entry->start < block->end; entry++)
            copy_or_send(w, block, entry, &pending);
    }
    download(w, &pending, (Download){0});
    if (mesh->ranks > 1)
        mesh->all_to_all(mesh, w->sent, w->received);
    for (int rank = 0; rank < mesh->ranks; rank++) {
        unpack(w, rank, rank == mesh->rank ? &w->sent[rank] : &w->received[rank]);
        w->sent[rank].count = 0;
    }
    w->succeeded = w->succeeded && backend_check(w->weights->local->block->backend, &w->error);
}

/* Writing */

static bool write_block(ShardWriter *w, const Block *block, Error *err)
{
    for (const Entry *entry = block->first_entry; entry->start < block->end; entry++)
        if (!check_finite(param_of(w, entry)->name, values_in(w, block, entry), elements_in(block, entry).count, err))
            return false;
    AUTO_FREE char *path = w->open_file ? NULL : path_join(w->folder.items, block->file->name);
    if (path && !(w->open_file = disk_open(w->disk, path, err)))
        return false;
    int64_t offset = block->start - block->file->start, count = block->end - block->start;
    w->checksums[block->file - w->files.items] +=
        checksum_of_block(copy_of(w, block), count, offset / w->disk->block_bytes);
    return disk_write(w->open_file, offset, copy_of(w, block), count, err);
}

static void write_slots(ShardWriter *w, int64_t first, int64_t end)
{
    for (int64_t slot = first; slot < min64(end, w->own.count); slot++) {
        const Block *block = &w->own.items[slot];
        w->succeeded = w->succeeded && write_block(w, block, &w->error);
        if (w->open_file && (slot + 1 == w->own.count || block[1].file != block->file)) {
            w->succeeded = w->succeeded && disk_sync(w->open_file, &w->error);
            disk_close(TAKE(w->open_file));
        }
    }
}

static void *write_copy(void *writer)
{
    ShardWriter *w = writer;
    write_slots(w, 0, w->own.count);
    if (w->copy)
        madvise(w->copy, w->copy_bytes, MADV_FREE); /* the kernel may have the pages back if it runs short */
    w->unwritten = false;
    atomic_store(&w->ended, true);
    return NULL;
}

/* The margin of 50% keeps a copy from pushing the machine into swapping. */
static bool reserve_whole_copy(ShardWriter *w)
{
    int64_t bytes = w->own.count * w->disk->block_bytes;
    return machine_available_memory(w->mesh->host_ranks) >= bytes / 2 * 3 && resize_copy(w, bytes);
}

bool shard_writer_start(ShardWriter *w, Staging *draft, const Staging *staging, bool in_background)
{
    Mesh *mesh = w->mesh;
    RELEASE(staging_close, w->draft);
    w->draft = draft;
    if (w->entries.count == 0)
        lay_out(w);
    w->folder.count = 0;
    AUTO_FREE char *folder = staging ? realpath(staging_folder(staging), NULL) : NULL;
    buffer_append(&w->folder, folder ? folder : "", folder ? (int64_t)strlen(folder) + 1 : 1);
    BROADCAST_ARRAY(mesh, &w->folder);
    BROADCAST(mesh, in_background);
    w->unwritten = in_background && mesh->all_reduce_min(mesh, reserve_whole_copy(w));
    if (!mesh->all_reduce_min(mesh, is_folder(w->folder.items) &&
                                        (w->unwritten || resize_copy(w, ROUND_BLOCKS * w->disk->block_bytes))))
        return false;

    memset(w->checksums, 0, w->files.count * sizeof *w->checksums);
    w->succeeded = true;
    for (int64_t round = 0, next = 0; round < w->rounds; round++) {
        w->first_slot = w->unwritten ? 0 : round * ROUND_BLOCKS;
        copy_round(w, round, &next);
        if (!w->unwritten)
            write_slots(w, w->first_slot, w->first_slot + ROUND_BLOCKS);
    }
    /* One process has no other to wait for, so the thread that commits can do the writing too. */
    bool needs_thread = w->unwritten && mesh->ranks > 1;
    atomic_store(&w->ended, !needs_thread);
    if (needs_thread && !(w->has_thread = thread_start(&w->thread, write_copy, w)))
        write_copy(w);
    return true;
}

bool shard_writer_poll(ShardWriter *w, bool wait)
{
    Mesh *mesh = w->mesh;
    if (mesh->ranks == 1)
        return true;
    BROADCAST(mesh, wait);
    if (!wait && !mesh->all_reduce_min(mesh, atomic_load(&w->ended)))
        return false;
    join(w);
    mesh->all_reduce_sum(mesh, w->checksums, (int)w->files.count);
    w->succeeded = mesh_all_succeed(mesh, w->succeeded, &w->error);
    return true;
}

bool shard_writer_stage(ShardWriter *w, Staging *staging, Error *err)
{
    if (w->unwritten)
        write_copy(w);
    if (!w->succeeded) {
        *err = w->error;
        return false;
    }
    int64_t count;
    const StagedFile *drafted = staging_files(w->draft, &count);
    for (int64_t d = 0, f = 0; d < count; d++) {
        if (drafted[d].tensors.count > 0) {
            staging_adopt_file(staging, drafted[d].name, w->files.items[f].end - w->files.items[f].start,
                               w->checksums[f]);
            f++;
        } else if (!staging_add_file(staging, drafted[d].name, drafted[d].contents.items, drafted[d].contents.count,
                                     err)) {
            return false;
        }
    }
    return true;
}
