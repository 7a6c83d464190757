/* Tensor files that the ranks of a mesh write and read in parts, against those that one process streams. */
#include <xxhash.h>

#include "base/random.h"
#include "base/words.h"
#include "models/model.h"
#include "store/checkpoint/checkpoint.h"
#include "store/checkpoint/shard_reader.h"
#include "store/run/shard_writer.h"
#include "support/faulty_disk.h"
#include "support/run_digest.h"
#include "support/test.h"
#include "support/thread_mesh.h"

enum { RANKS = 8 };

typedef struct {
    Disk disk;
    int64_t written;
} CountingDisk;

typedef struct {
    Params params;
    Grid grid;
    int64_t block_bytes, shard_bytes;
    bool in_background;
    CountingDisk disks[RANKS];
    bool succeeded[RANKS];
} Case;

static int64_t count_write(Disk *self, int descriptor, int64_t offset, const void *bytes, int64_t count)
{
    ((CountingDisk *)self)->written += count;
    return disk_system()->write(self, descriptor, offset, bytes, count);
}

static int64_t draw(uint64_t *key, int64_t least, int64_t most)
{
    *key = random_fold(*key, 1);
    return least + (int64_t)(*key % (most - least + 1));
}

/* Every way of splitting, with sizes that divide nothing. */
static Param random_param(uint64_t *key, int number, int64_t scale)
{
    Param param = {.rank = 2, .init.std = 1, .owner_offset = number};
    snprintf(param.name, sizeof param.name, "tensor%d", number);
    param.tp = (TpSplit)draw(key, TP_REPLICATED, TP_COLS);
    param.tp_groups = (int)draw(key, 1, 3);
    param.tp_unit = draw(key, 1, 4);
    param.sharded = draw(key, 0, 1);
    int64_t split = param.tp_groups * param.tp_unit * draw(key, 1, scale), other = draw(key, 1, 8 * scale);
    param.rows = param.tp == TP_ROWS ? split : other;
    param.cols = param.tp == TP_ROWS ? other : split;
    return param;
}

static bool write_files(Staging *staging, const Case *c, Error *err)
{
    AUTO(TensorSet) *whole = model_initial_weights(&(Model){.params = c->params}, 1);
    return staging_add_file(staging, "config.json", "{}", 2, err) &&
           tensor_files_write_shards(staging, "model", whole, TYPE_F32, c->shard_bytes, err);
}

static bool publish(Staging *staging, Error *err)
{
    AUTO(Json) *facts = json_new_object();
    json_set(facts, "step", json_new_integer(1));
    return manifest_write(staging, facts, err) && staging_publish(staging, err);
}

/* This rank's shards, with their values if asked. */
static DeviceTensors *new_shards(Backend *backend, const Case *c, Grid grid, bool filled)
{
    Error err;
    AUTO_FREE Params held = params_held(&c->params, grid);
    DeviceTensors *local = device_tensors_new(backend, &held, "the test", &err);
    AUTO(TensorSet) *whole = model_initial_weights(&(Model){.params = c->params}, 1);
    for (int p = 0; filled && p < c->params.count; p++) {
        AUTO_FREE Overlap own = param_overlap(&c->params.items[p], grid, (Range){0, tensor_elements(&whole->infos[p])});
        for (int64_t r = 0, at = 0; r < own.runs.count; at += own.runs.items[r++].count)
            whole->read(whole, p, own.runs.items[r].first, own.runs.items[r].count,
                        (float *)device_tensor(local, p) + at, &err);
    }
    return local;
}

static bool save(Mesh *mesh, Case *c, const ShardedTensors *weights, const char *folder)
{
    Error err;
    Disk *disk = &c->disks[mesh->rank].disk;
    AUTO(ShardWriter) *writer = shard_writer_new(mesh, grid_at(c->grid, mesh->rank), disk, weights, NULL);
    AUTO(Staging) *staging = mesh->rank == 0 ? staging_begin(disk, folder, &err) : NULL;
    Staging *draft = mesh->rank == 0 ? staging_draft() : NULL;
    if ((draft && !write_files(draft, c, &err)) || !shard_writer_start(writer, draft, staging, c->in_background))
        return false;
    memset(weights->local->block->data, 0, weights->local->block->bytes); /* training goes on */
    return shard_writer_poll(writer, true) &&
           (!staging || (shard_writer_stage(writer, staging, &err) && publish(staging, &err)));
}

static bool verify(Mesh *mesh, const char *folder)
{
    AUTO(Json) *manifest = NULL;
    if (mesh->rank == 0 && manifest_read(folder, &manifest, &(Error){0}) == SOUND)
        shards_verify(mesh, folder, manifest);
    shards_finish_verifying(mesh);
    for (JsonMember left = json_first(json_get(manifest, "files")); left.key; left = json_next(left))
        if (json_has(left.value, "block_bytes"))
            return false;
    return true;
}

static bool load(Mesh *mesh, Case *c, ShardedTensors *weights, const char *folder)
{
    Error err;
    Grid grid = grid_at(c->grid, mesh->rank);
    AUTO(TensorSet) *source = mesh->rank == 0 ? tensor_files_open(folder, "model", &err) : NULL;
    AUTO_FREE bool *loaded = NEW_ARRAY(bool, c->params.count);
    AUTO(DeviceTensors) *expected = new_shards(weights->local->block->backend, c, grid, true);
    return shards_load(mesh, grid, weights, source, loaded, &err) &&
           memcmp(weights->local->block->data, expected->block->data, expected->block->bytes) == 0;
}

static const char *by_ranks, *streamed;

static void save_and_load(Mesh *mesh, void *context)
{
    Case *c = context;
    AUTO(Backend) *backend = cpu_backend_open(1, NULL, &(Error){0});
    AUTO(DeviceTensors) *local = new_shards(backend, c, grid_at(c->grid, mesh->rank), true);
    ShardedTensors weights = {c->params, local};
    bool saved = mesh->all_reduce_min(mesh, save(mesh, c, &weights, by_ranks));
    c->succeeded[mesh->rank] =
        saved &&
        (mesh->ranks == 1 || (mesh->all_reduce_min(mesh, verify(mesh, by_ranks)) && load(mesh, c, &weights, by_ranks)));
}

static void check_case(Case *c)
{
    remove_tree(by_ranks = scratch_path("by-ranks"));
    remove_tree(streamed = scratch_path("streamed"));
    Disk plain = *disk_system();
    plain.block_bytes = c->block_bytes;
    for (int rank = 0; rank < RANKS; rank++) {
        c->disks[rank].disk = plain;
        c->disks[rank].disk.write = count_write;
    }
    run_on_thread_mesh(grid_ranks(c->grid), save_and_load, c);
    for (int rank = 0; rank < grid_ranks(c->grid); rank++)
        assert_true(c->succeeded[rank]);
    Error err;
    AUTO(Staging) *staging = staging_begin(&plain, streamed, &err);
    assert_ok(write_files(staging, c, &err) && publish(staging, &err), err);
    AUTO_FREE char *found = run_digest(by_ranks, DIGEST_BYTES), *expected = run_digest(streamed, DIGEST_BYTES);
    assert_string_equal(found, expected);
}

static void any_mesh_writes_and_reads_the_files_of_one_process(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t key = seed;
        Case c = {.block_bytes = 64 << draw(&key, 0, 5)};
        c.grid.size[AXIS_TENSOR] = (int)draw(&key, 1, 3);
        c.grid.size[AXIS_DATA] = (int)draw(&key, 1, RANKS / c.grid.size[AXIS_TENSOR]);
        c.shard_bytes = draw(&key, 0, 1) ? 20 * KIB : GIB;
        c.in_background = draw(&key, 0, 1);
        for (int p = (int)draw(&key, 1, 8); p > 0; p--)
            ARRAY_PUSH(&c.params, random_param(&key, p, 12));
        check_case(&c);
        free(c.params.items);
    }
}

static void each_rank_writes_an_even_share(void **state)
{
    (void)state;
    for (int data = 1; data <= 4; data *= 2) {
        uint64_t key = 0;
        Case c = {.grid.size = {data, 2}, .block_bytes = 512, .shard_bytes = GIB, .in_background = true};
        for (int p = 0; p < 30; p++)
            ARRAY_PUSH(&c.params, random_param(&key, p, 60));
        check_case(&c);
        double share = 4.0 * (double)params_elements(&c.params) / (2 * data);
        for (int rank = 0; rank < 2 * data; rank++)
            assert_in_range(c.disks[rank].written, 0.8 * share, 1.2 * share);
        free(c.params.items);
    }
}

static void a_checksum_is_the_documented_sum_and_finds_swapped_blocks(void **state)
{
    (void)state;
    enum { BLOCK = 256 * KIB };
    AUTO_FREE float *values = NEW_ARRAY(float, BLOCK);
    random_normals(values, 0, 0, BLOCK, 1);
    const char *bytes = (char *)values, *folder = scratch_path("summed");
    Error err;
    AUTO(Staging) *staging = staging_begin(disk_system(), folder, &err);
    assert_ok(staging_add_file(staging, "file", bytes, 2 * BLOCK + 5, &err) && publish(staging, &err), err);
    uint64_t sum = 0;
    for (int64_t block = 0; block < 3; block++)
        sum += XXH3_64bits_withSeed(bytes + block * BLOCK, block < 2 ? BLOCK : 5, block);
    assert_int_equal(staging_files(staging, &(int64_t){0})->checksum, sum);

    AUTO(DiskFile) *file = disk_open(disk_system(), scratch_path("summed/file"), &err);
    assert_ok(disk_write(file, 0, bytes + BLOCK, BLOCK, &err) && disk_write(file, BLOCK, bytes, BLOCK, &err), err);
    Json *manifest;
    assert_int_equal(manifest_verify(folder, &manifest, &err), DAMAGED);
}

int main(void)
{
    keep_scratch_in_memory();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mesh_writes_and_reads_the_files_of_one_process),
        cmocka_unit_test(each_rank_writes_an_even_share),
        cmocka_unit_test(a_checksum_is_the_documented_sum_and_finds_swapped_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
