/* On any mesh, each rank gets the examples that one process would, and rank 0 handles only its share of the data. */
#include <string.h>

#include "base/files.h"
#include "base/random.h"
#include "data/pipeline/loader.h"
#include "support/streams.h"
#include "support/thread_mesh.h"

enum { STEPS = 12, MOST_RANKS_TRIED = 6 };

typedef struct {
    Flow *flow;
    BatchLayout layout;
    Batch expected[STEPS];
    Json *cursors[STEPS];

    /* The results. */
    _Atomic int64_t examples, mistakes;
    int64_t sent[MOST_RANKS_TRIED];
} Trial;

static _Thread_local void (*real_all_to_all)(Mesh *self, const Buffer *sent, Buffer *received);
static _Thread_local int64_t bytes_sent;

static void counting_all_to_all(Mesh *self, const Buffer *sent, Buffer *received)
{
    for (int rank = 0; rank < self->ranks; rank++)
        bytes_sent += sent[rank].count;
    real_all_to_all(self, sent, received);
}

static bool same_run(const Ids *ids, const Ids *offsets, const Ids *other, const Ids *other_offsets, int64_t e)
{
    int64_t count = offsets->items[e + 1] - offsets->items[e];
    return count == other_offsets->items[e + 1] - other_offsets->items[e] &&
           memcmp(ids->items + offsets->items[e], other->items + other_offsets->items[e], count * sizeof(int32_t)) == 0;
}

static void check_batch(Trial *trial, Grid grid, const Batch *batch, const Batch *whole)
{
    trial->mistakes += batch->examples != whole->examples || batch_tokens(batch) != batch_tokens(whole) ||
                       count_labels(batch) != count_labels(whole);
    for (int64_t m = grid.index[AXIS_DATA]; m < trial->layout.micro_batches; m += grid.size[AXIS_DATA]) {
        Range own = micro_batch_examples(batch->examples, trial->layout.micro_batches, m);
        for (int64_t e = own.first; e < own.first + own.count; e++, trial->examples++)
            trial->mistakes +=
                !same_run(&batch->source, &batch->source_offsets, &whole->source, &whole->source_offsets, e) ||
                !same_run(&batch->target, &batch->target_offsets, &whole->target, &whole->target_offsets, e);
    }
}

static void load_on_rank(Mesh *mesh, void *context)
{
    Trial *trial = context;
    real_all_to_all = mesh->all_to_all;
    mesh->all_to_all = counting_all_to_all;
    AUTO(DataLoader) *loader = loader_new(mesh, mesh->rank == 0 ? trial->flow->stream : NULL, trial->layout);
    for (int step = 0; step < STEPS; step++) {
        AUTO_BATCH batch = {0};
        bytes_sent = step <= STEPS / 3 ? 0 : bytes_sent; /* rank 0 has read the first windows by itself */
        if (!loader_next(loader, &batch, &(Error){0}))
            return;
        check_batch(trial, grid_at(trial->layout.grid, mesh->rank), &batch, &trial->expected[step]);
        AUTO(Json) *cursor = mesh->rank == 0 ? stream_cursor(trial->flow->stream) : NULL;
        trial->mistakes += cursor && !json_same(cursor, trial->cursors[step]);
    }
    trial->sent[mesh->rank] = bytes_sent;
}

/* Returns what rank 0 has sent, as a share of what all have. */
static double assert_loads_as_one_process(const char *words, BatchLayout layout)
{
    Opening opening = {.window_divisor = 480, .threads = 2};
    AUTO(Flow) *alone = flow_open(opening, "%s", words);
    AUTO(Flow) *flow = flow_open(opening, "%s", words);
    Trial trial = {flow, .layout = layout};
    int64_t examples = 0, sent = 0;
    Error err;
    for (int step = 0; step < STEPS; step++) {
        assert_ok(stream_next(alone->stream, layout.batch_size, &trial.expected[step], &err), err);
        trial.cursors[step] = stream_cursor(alone->stream);
        examples += trial.expected[step].examples;
    }
    run_on_thread_mesh(grid_ranks(layout.grid), load_on_rank, &trial);
    assert_int_equal(trial.mistakes, 0);
    assert_false(text_contains(flow->said.text, "rank 0 reads for them all"));
    assert_int_equal(trial.examples, examples * layout.grid.size[AXIS_TENSOR]);
    for (int step = 0; step < STEPS; step++) {
        batch_free(&trial.expected[step]);
        json_free(trial.cursors[step]);
    }
    for (int rank = 0; rank < MOST_RANKS_TRIED; rank++)
        sent += trial.sent[rank];
    return (double)trial.sent[0] / (double)sent;
}

static void any_mesh_gets_the_examples_of_one_process(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(7, 1500, 300, 'a'), long_ones = random_documents(8, 40, 20000, 'k');
    write_documents("lines.txt", &documents, 0, documents.count, AS_LINE);
    write_documents("long.jsonl.gz", &long_ones, 0, long_ones.count, AS_JSON);
    write_documents("few.txt", &documents, 0, 20, AS_LINE);
    write_documents("pairs.jsonl", &documents, 0, documents.count,
                    "{\"source\": \"%s\", \"target\": [\"a\", \"bc\"]}\n");
    write_documents("chats.jsonl", &documents, 0, documents.count,
                    "{\"messages\": [{\"role\": \"user\", \"content\": \"%s\"}, "
                    "{\"role\": \"assistant\", \"content\": \"yes\"}]}\n");
    AUTO_FREE Buffer crowd = {0}; /* so many sources that the index of the first does not stay in memory */
    buffer_printf(&crowd, "task=lm data.input_length=64 data.valid=none data.train=@long.jsonl.gz:5000");
    for (int64_t i = 0; i < 100; i++) {
        AUTO_FREE char *name = string_format("%" PRId64 ".txt", i);
        write_documents(name, &documents, 10 * i, 10 * i + 10, AS_LINE);
        buffer_printf(&crowd, ",@%s:1", name);
    }
    const char *const data[] = {
        crowd.items,
        "data.train=@lines.txt data.input_length=64",
        "data.train=@lines.txt:3,@long.jsonl.gz:2,@few.txt:1 data.input_length=99 data.objective=spans,prefix_lm,typos",
        "task=lm data.train=@long.jsonl.gz data.input_length=96 data.index_gb=0.0002",
        "task=lm data.train=synthetic data.input_length=8",
        "task=ft data.train=@pairs.jsonl data.max_seq_len=200",
        "task=ft data.train=@chats.jsonl",
    };
    Random random = {.key = 18};
    for (size_t i = 0; i < 2 * COUNT_OF(data); i++) {
        int tensor = 1 + (int)(i % 2), groups = 2 + (int)random_below(&random, 2);
        BatchLayout layout = {
            {.size = {groups, tensor}}, 150 + random_below(&random, 200), 1 + random_below(&random, 7)};
        assert_loads_as_one_process(data[i / 2], layout);
    }
    assert_true(is_folder(scratch_path(".cache/pawl/" INDEX_CACHE_AREA)));
}

static void rank_0_sends_little_more_than_its_share(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(9, 300, 20000, 'a');
    write_documents("large.txt", &documents, 0, documents.count, AS_LINE);
    for (int ranks = 2; ranks <= MOST_RANKS_TRIED; ranks += 2) {
        double share = assert_loads_as_one_process("task=lm data.train=@large.txt data.input_length=1024",
                                                   (BatchLayout){{.size = {ranks, 1}}, 192, ranks});
        assert_true(share > 0.7 / ranks && share < 1.3 / ranks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mesh_gets_the_examples_of_one_process),
        cmocka_unit_test(rank_0_sends_little_more_than_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
