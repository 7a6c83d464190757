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

/* Blocks are exchanged in rounds of so many for each rank, which bounds the buffers. */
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
    int32_t file, first_entry, writer;
    int32_t slot;    /* how many earlier blocks this rank writes */
    bool is_foreign; /* the first save found that this rank has nothing to add to it */
} Block;

/* Precedes the values that a rank sends: all that it holds of an entry within a block. */
typedef struct {
    int32_t block, entry;
} Label;

struct ShardWriter {
    Mesh *mesh;
    Grid grid;
    Disk *disk;
    const ShardedTensors *weights, *optimizer;

    /* The layout, which every save of a run shares. A last block, and a last entry, mark the end. */
    ARRAY(File) files;
    ARRAY(Entry) entries;
    ARRAY(Block) blocks;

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
        pthread_join(w->thread, NULL);
    w->has_thread = false;
}

/* Returns false if the memory cannot be had. */
static bool resize_copy(ShardWriter *w, int64_t bytes)
{
    if (bytes == w->copy_bytes)
        return true;
    if (w->copy)
        munmap(w->copy, w->copy_bytes);
    void *pages =
        bytes > 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    w->copy = pages == MAP_FAILED ? NULL : pages;
    w->copy_bytes = w->copy ? bytes : 0;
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
    void *arrays[] = {w->sent,         w->received,     w->files.items, w->entries.items,
                      w->blocks.items, w->folder.items, w->checksums};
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

/* The holder of an element drawn at random, so that little is sent and the shares are even. Rank 0 has the header. It
 * also writes the end, or an NFS client might keep a smaller size in its cache, and pruning would see damage. */
static int choose_writer(const ShardWriter *w, const File *file, const Entry *entry, int64_t start)
{
    int64_t block_bytes = w->disk->block_bytes;
    if (start < file->header_end || start + block_bytes >= file->end)
        return 0;
    int64_t position = start + (int64_t)(random_mix(start) % block_bytes);
    while (entry->end <= position)
        entry++;
    Grid any = grid_at(w->grid, (int)(start / block_bytes % w->mesh->ranks));
    return grid_rank(param_owner(param_of(w, entry), any, (position - entry->start) / (int64_t)sizeof(float)));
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
    Block block = {0};
    for (; block.file < w->files.count; block.file++) {
        const File *file = &w->files.items[block.file];
        for (int64_t start = file->start; start < file->end; start += w->disk->block_bytes) {
            while (w->entries.items[block.first_entry].end <= start)
                block.first_entry++;
            block.writer = choose_writer(w, file, &w->entries.items[block.first_entry], start);
            ARRAY_PUSH(&w->blocks, block);
            block.slot += block.writer == w->mesh->rank;
        }
    }
    ARRAY_PUSH(&w->blocks, block);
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

/* The elements of an entry that lie in a block. */
static Range elements_in(const ShardWriter *w, int64_t block, const Entry *entry)
{
    int64_t first = max64(block * w->disk->block_bytes, entry->start);
    int64_t end = min64((block + 1) * w->disk->block_bytes, entry->end);
    return (Range){(first - entry->start) / (int64_t)sizeof(float), max64(end - first, 0) / (int64_t)sizeof(float)};
}

static const Entry *first_entry(const ShardWriter *w, int64_t block)
{
    return &w->entries.items[w->blocks.items[block].first_entry];
}

static bool starts_by(const ShardWriter *w, int64_t block, const Entry *entry)
{
    return entry->start < (block + 1) * w->disk->block_bytes;
}

static char *slot_of(const ShardWriter *w, int64_t block)
{
    return w->copy + (w->blocks.items[block].slot - w->first_slot) * w->disk->block_bytes;
}

/* Where the first of those elements is in the copy. */
static float *values_in(const ShardWriter *w, int64_t block, const Entry *entry)
{
    return (float *)(slot_of(w, block) + max64(entry->start - block * w->disk->block_bytes, 0));
}

/* Copying */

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

/* Returns whether this rank has a part. Of replicated elements, the writer's own copy is used, or else that of a rank
 * in its row or column of the grid. */
static bool copy_or_send(ShardWriter *w, int64_t block, const Entry *entry, Download *pending)
{
    int writer = w->blocks.items[block].writer;
    const Param *param = param_of(w, entry);
    if (!param_is_same_copy(param, w->grid, grid_at(w->grid, writer)))
        return false;
    AUTO_FREE Overlap own = param_overlap(param, w->grid, elements_in(w, block, entry));
    if (writer == w->mesh->rank && own.runs.count == 1) {
        download(w, pending, (Download){entry, own.held, values_in(w, block, entry) + own.runs.items[0].first});
    } else if (own.runs.count > 0) {
        Buffer *message = &w->sent[writer];
        buffer_append(message, &(Label){(int32_t)block, (int32_t)(entry - w->entries.items)}, sizeof(Label));
        ARRAY_RESERVE(message, own.held.count * (int64_t)sizeof(float));
        weights_get(tensors_of(w, entry)->local, (TensorPiece){entry->index, own.held},
                    (float *)(message->items + message->count));
        message->count += own.held.count * (int64_t)sizeof(float);
    }
    return own.runs.count > 0;
}

static void unpack(ShardWriter *w, int sender, const Buffer *message)
{
    for (int64_t at = 0; at < message->count;) {
        Label label = *(const Label *)(message->items + at);
        at += sizeof label;
        const Entry *entry = &w->entries.items[label.entry];
        AUTO_FREE Overlap theirs =
            param_overlap(param_of(w, entry), grid_at(w->grid, sender), elements_in(w, label.block, entry));
        for (int64_t r = 0; r < theirs.runs.count; r++) {
            Range run = theirs.runs.items[r];
            memcpy(values_in(w, label.block, entry) + run.first, message->items + at, run.count * sizeof(float));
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

/* Collective. Fills this rank's blocks among [first, end). */
static void copy_round(ShardWriter *w, int64_t first, int64_t end)
{
    Mesh *mesh = w->mesh;
    Download pending = {0};
    for (int64_t block = first; block < end; block++) {
        if (w->blocks.items[block].is_foreign)
            continue;
        const File *file = &w->files.items[w->blocks.items[block].file];
        int64_t start = block * w->disk->block_bytes;
        if (mesh->rank == 0 && start < file->header_end)
            memcpy(slot_of(w, block), drafted_as(w, file)->contents.items + (start - file->start),
                   min64(file->header_end - start, w->disk->block_bytes));
        bool has_part = w->blocks.items[block].writer == mesh->rank;
        for (const Entry *entry = first_entry(w, block); starts_by(w, block, entry); entry++)
            has_part |= copy_or_send(w, block, entry, &pending);
        w->blocks.items[block].is_foreign = !has_part;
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

static bool write_block(ShardWriter *w, int64_t block, Error *err)
{
    for (const Entry *entry = first_entry(w, block); starts_by(w, block, entry); entry++)
        if (!check_finite(param_of(w, entry)->name, values_in(w, block, entry), elements_in(w, block, entry).count,
                          err))
            return false;
    int32_t number = w->blocks.items[block].file;
    const File *file = &w->files.items[number];
    AUTO_FREE char *path = w->open_file ? NULL : path_join(w->folder.items, file->name);
    if (path && !(w->open_file = disk_open(w->disk, path, err)))
        return false;
    int64_t block_bytes = w->disk->block_bytes, offset = block * block_bytes - file->start;
    int64_t count = min64(block_bytes, file->end - block * block_bytes);
    w->checksums[number] += checksum_of_block(slot_of(w, block), count, offset / block_bytes);
    return disk_write(w->open_file, offset, slot_of(w, block), count, err);
}

static void write_blocks(ShardWriter *w, int64_t first, int64_t end)
{
    for (int64_t b = first; b < end; b++) {
        const Block *block = &w->blocks.items[b];
        if (block->writer == w->mesh->rank)
            w->succeeded = w->succeeded && write_block(w, b, &w->error);
        if (w->open_file && block[1].file != block->file) {
            w->succeeded = w->succeeded && disk_sync(w->open_file, &w->error);
            disk_close(TAKE(w->open_file));
        }
    }
}

static void *write_copy(void *writer)
{
    ShardWriter *w = writer;
    write_blocks(w, 0, w->blocks.count - 1);
    if (w->copy)
        madvise(w->copy, w->copy_bytes, MADV_FREE); /* the kernel may have the pages back if it runs short */
    w->unwritten = false;
    atomic_store(&w->ended, true);
    return NULL;
}

/* The margin of 50% keeps a copy from pushing the machine into swapping. */
static bool reserve_whole_copy(ShardWriter *w)
{
    int64_t bytes = w->blocks.items[w->blocks.count - 1].slot * w->disk->block_bytes;
    return machine_available_memory(w->mesh->host_ranks) >= bytes / 2 * 3 && resize_copy(w, bytes);
}

static bool reserve_one_round(ShardWriter *w, int64_t round)
{
    int64_t most = 0, count = w->blocks.count - 1;
    for (int64_t first = 0; first < count; first += round)
        most = max64(most, w->blocks.items[min64(first + round, count)].slot - w->blocks.items[first].slot);
    return resize_copy(w, most * w->disk->block_bytes);
}

bool shard_writer_start(ShardWriter *w, Staging *draft, const Staging *staging, bool in_background)
{
    Mesh *mesh = w->mesh;
    RELEASE(staging_close, w->draft);
    w->draft = draft;
    if (w->blocks.count == 0)
        lay_out(w);
    w->folder.count = 0;
    AUTO_FREE char *folder = staging ? realpath(staging_folder(staging), NULL) : NULL;
    buffer_append(&w->folder, folder ? folder : "", folder ? (int64_t)strlen(folder) + 1 : 1);
    BROADCAST_ARRAY(mesh, &w->folder);
    BROADCAST(mesh, in_background);
    int64_t round = (int64_t)ROUND_BLOCKS * mesh->ranks, count = w->blocks.count - 1;
    w->unwritten = in_background && mesh->all_reduce_min(mesh, reserve_whole_copy(w));
    if (!mesh->all_reduce_min(mesh, is_folder(w->folder.items) && (w->unwritten || reserve_one_round(w, round))))
        return false;

    memset(w->checksums, 0, w->files.count * sizeof *w->checksums);
    w->succeeded = true;
    for (int64_t first = 0; first < count; first += round) {
        w->first_slot = w->unwritten ? 0 : w->blocks.items[first].slot;
        copy_round(w, first, min64(first + round, count));
        if (!w->unwritten)
            write_blocks(w, first, min64(first + round, count));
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
