/* Decoding with a cache, on every family's tiny presets, against the same models run over whole texts. */
#include <math.h>

#include "base/words.h"
#include "generate/decoder.h"
#include "generate/generator.h"
#include "graph/compile.h"
#include "models/inputs.h"
#include "models/weights.h"
#include "support/test.h"

enum { VOCABULARY = 19, PROMPTS = 5, LONGEST_PROMPT = 14 };

static const Decoding GREEDY = {.max_new_tokens = 9, .beams = 1};
static const Decoding BEAMS = {.max_new_tokens = 9, .beams = 3, .length_penalty = 1};
static const Decoding SAMPLES = {.max_new_tokens = 9, .beams = 1, .sampling = {2, 8, 0.9, .seed = 7}};

typedef struct {
    Backend *backend;
    Model *model;
    DeviceTensors *weights;
    Batch prompts;
} Fixture;

static void fixture_free(Fixture *f)
{
    batch_free(&f->prompts);
    device_tensors_free(f->weights);
    model_free(f->model);
    backend_close(f->backend);
    free(f);
}
DEFINE_AUTO(Fixture, fixture_free)

static Fixture *fixture_new(const char *preset, int threads)
{
    AUTO(Json) *stock = model_preset(preset);
    AUTO(Json) *config = json_clone(stock);
    json_set(config, "vocab_size", json_new_integer(VOCABULARY));
    for (JsonMember member = json_first(stock); member.key; member = json_next(member))
        if (ends_with(member.key, "_token_id"))
            json_set(config, member.key, json_new_integer(equal(member.key, "eos_token_id")));

    Error err;
    Fixture *f = NEW(Fixture);
    assert_ok(f->backend = cpu_backend_open(threads, NULL, &err), err);
    assert_ok(f->model = model_new(config, HEAD_INIT_SCALED, preset, &err), err);
    assert_ok(f->weights = device_tensors_new(f->backend, &f->model->params, preset, &err), err);
    AUTO(TensorSet) *initial = model_initial_weights(f->model, 1);
    assert_ok(weights_load(f->weights, initial, &err), err);

    Random random = {.key = 1};
    for (int e = 0; e < PROMPTS; e++) {
        int32_t ids[LONGEST_PROMPT];
        for (int i = 0; i < LONGEST_PROMPT; i++)
            ids[i] = (int32_t)random_below(&random, VOCABULARY);
        batch_add(&f->prompts, ids, e == 1 ? 0 : 1 + (int64_t)random_below(&random, LONGEST_PROMPT), NULL, 0);
    }
    return f;
}

static void for_each_tiny_preset(void (*check)(const char *preset))
{
    AUTO_STRINGS names = {0};
    model_preset_names(NULL, &names);
    int checked = 0;
    for (int64_t i = 0; i < names.count; i++) {
        if (strcasestr(names.items[i], "tiny")) {
            check(names.items[i]);
            checked++;
        }
    }
    assert_true(checked > 0);
}

static Request new_request(const Fixture *f, const Decoding *decoding, int e, Ids *answer)
{
    const int32_t *offsets = f->prompts.source_offsets.items + e;
    return request_new(f->model, decoding, f->prompts.source.items + offsets[0], offsets[1] - offsets[0], e, answer);
}

/* The loss's totals when `answer` is the target of prompt `e`, with no cache. */
static void judge(const Fixture *f, int e, const Ids *answer, float totals[STAT_COUNT])
{
    const int32_t *offsets = f->prompts.source_offsets.items + e;
    AUTO_BATCH batch = {0};
    batch_add(&batch, f->prompts.source.items + offsets[0], offsets[1] - offsets[0], answer->items, answer->count);
    Graph *g = graph_new();
    ModelInputs inputs = inputs_through_model(g, f->model, 1, (ExampleLimits){LONGEST_PROMPT, answer->count}, false);
    Value sums = head_loss(g, inputs.head, inputs.labels, (LossTerms){0});
    graph_keep(g, sums);

    Error err;
    AUTO(Program) *program = graph_compile(g, f->backend, (CompileOptions){0});
    AUTO(DeviceBlock) *arena = device_block_new(f->backend, program_arena_bytes(program), "test", &err);
    assert_ok(arena && program_place(program, arena, f->weights, NULL, &err), err);
    inputs_write(program, &inputs, f->model, (Slice){&batch, .count = 1});
    program_run(program, 0, NULL);
    program_read(program, sums, totals);
}

static Generation generate(const Fixture *f, Decoding decoding, const DeviceBlock *shared_arena, Interrupt *interrupt)
{
    Error err;
    Generation generation = {0};
    AUTO(Generator) *generator =
        generator_new((GeneratorSetup){f->model, f->weights, decoding, .shared_arena = shared_arena});
    assert_ok(generator_run(generator, &f->prompts, 0, interrupt, &generation, &err), err);
    return generation;
}

static void check_greedy(const char *preset)
{
    AUTO(Fixture) *f = fixture_new(preset, 1);
    AUTO_GENERATION generation = generate(f, GREEDY, NULL, NULL);
    for (int e = 0; e < PROMPTS; e++) {
        const Ids *answer = &generation.answers.items[e];
        float totals[STAT_COUNT];
        judge(f, e, answer, totals);
        assert_int_equal((int64_t)totals[STAT_CORRECT], answer->count);
        bool ended = model_ends_at(f->model, answer->items[answer->count - 1]);
        assert_true(ended || answer->count == GREEDY.max_new_tokens);
    }
}

static void each_greedy_token_is_the_likeliest(void **state)
{
    (void)state;
    for_each_tiny_preset(check_greedy);
}

/* A wrong row in any cache would show in the score. Returns the number of decoders that it took. */
static int check_beam_scores(const Fixture *f, Decoding decoding)
{
    Ids answers[2] = {0};
    Request requests[] = {new_request(f, &decoding, 0, &answers[0]), new_request(f, &decoding, 1, &answers[1])};
    Request *group[] = {&requests[0], &requests[1]};
    int decoders = 0;
    for (; !requests[0].done; decoders++) {
        Error err;
        AUTO(Decoder) *decoder = decoder_new(f->backend, NULL, group, 2, 2);
        Program *program = decoder_program(decoder);
        AUTO(DeviceBlock) *arena = device_block_new(f->backend, program_arena_bytes(program), "test", &err);
        assert_ok(arena && program_place(program, arena, f->weights, NULL, &err), err);
        assert_true(arena->bytes <= 2 * generator_least_bytes(f->backend, NULL, f->model, decoding, LONGEST_PROMPT));
        while (decoder_is_busy(decoder))
            assert_int_equal(decoder_step(decoder, NULL), STEP_TAKEN);
    }
    for (int e = 0; e < 2; e++) {
        float totals[STAT_COUNT];
        judge(f, e, &answers[e], totals);
        assert_int_equal(answers[e].count, decoding.max_new_tokens);
        float mean_loss = totals[STAT_LOSS] / totals[STAT_COUNTED];
        assert_true(fabsf(requests[e].finished.items[0].score + mean_loss) < 1e-5F * mean_loss);
        request_free(&requests[e]);
        free(answers[e].items);
    }
    return decoders;
}

static void check_beams(const char *preset)
{
    AUTO(Fixture) *f = fixture_new(preset, 1);
    f->model->ends.count = 0;
    assert_int_equal(check_beam_scores(f, BEAMS), 1);
    assert_int_equal(
        check_beam_scores(f, (Decoding){.max_new_tokens = 3, .beams = VOCABULARY + 4, .length_penalty = 1}), 1);
}

static void a_beams_score_is_the_probability_of_its_text(void **state)
{
    (void)state;
    for_each_tiny_preset(check_beams);
}

static void a_text_outgrows_its_first_cache(void **state)
{
    (void)state;
    AUTO(Fixture) *f = fixture_new("t5-tiny", 1);
    f->model->ends.count = 0;
    assert_int_equal(check_beam_scores(f, (Decoding){.max_new_tokens = 530, .beams = 2, .length_penalty = 1}), 5);
}

static void assert_same_answers(const Generation *a, const Generation *b)
{
    assert_int_equal(a->complete, PROMPTS);
    assert_int_equal(b->complete, PROMPTS);
    for (int e = 0; e < PROMPTS; e++) {
        assert_int_equal(a->answers.items[e].count, b->answers.items[e].count);
        assert_memory_equal(a->answers.items[e].items, b->answers.items[e].items,
                            a->answers.items[e].count * sizeof(int32_t));
    }
}

/* Lent arenas full of NaN: for a few prompts at a time, and too small for any. */
static void check_grouping(const char *preset)
{
    AUTO(Fixture) *f = fixture_new(preset, 1);
    AUTO(Fixture) *threaded = fixture_new(preset, 2);
    const Decoding decodings[] = {GREEDY, BEAMS, SAMPLES};
    for (size_t d = 0; d < COUNT_OF(decodings); d++) {
        AUTO_GENERATION together = generate(f, decodings[d], NULL, NULL);
        const int64_t sizes[] = {generator_least_bytes(threaded->backend, NULL, f->model, decodings[d], LONGEST_PROMPT),
                                 64};
        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            Error err;
            AUTO(DeviceBlock) *shared_arena = device_block_new(threaded->backend, sizes[s], "test", &err);
            assert_ok(shared_arena, err);
            memset(shared_arena->data, 0xff, shared_arena->bytes);
            AUTO_GENERATION apart = generate(threaded, decodings[d], shared_arena, NULL);
            assert_same_answers(&together, &apart);
        }
    }
}

static void answers_depend_on_neither_groups_nor_threads(void **state)
{
    (void)state;
    for_each_tiny_preset(check_grouping);
}

typedef struct {
    Listener listener;
    int64_t steps;
} StepCounter;

static void count_step(Listener *self, const Generation *generation)
{
    (void)generation;
    ((StepCounter *)self)->steps++;
}

/* The steps that two slots take, if each takes the next prompt as soon as it is free. */
static int64_t steps_with_refilling(const Generation *generation)
{
    int64_t busy_until[2] = {0};
    for (int e = 0; e < PROMPTS; e++)
        busy_until[busy_until[1] < busy_until[0]] += generation->answers.items[e].count;
    return max64(busy_until[0], busy_until[1]);
}

/* With several end tokens the answers differ in length. */
static void check_refilling(const char *preset)
{
    AUTO(Fixture) *f = fixture_new(preset, 1);
    ARRAY_PUSH(&f->model->ends, 2);
    ARRAY_PUSH(&f->model->ends, 3);
    const Decoding decodings[] = {GREEDY, BEAMS, {.max_new_tokens = 30, .beams = 1, .sampling = {50, 0, 1, .seed = 7}}};
    for (size_t d = 0; d < COUNT_OF(decodings); d++) {
        AUTO_GENERATION together = generate(f, decodings[d], NULL, NULL);
        AUTO_GENERATION refilled = {0};
        Error err;
        AUTO(DeviceBlock) *arena = device_block_new(f->backend, 8 * MIB, "test", &err);
        assert_ok(arena, err);
        memset(arena->data, 0xff, arena->bytes);
        StepCounter counter = {.listener = {count_step}};
        AUTO(Generator) *generator = generator_new(
            (GeneratorSetup){f->model, f->weights, decodings[d], arena, &counter.listener, .batch_size = 2});
        assert_ok(generator_run(generator, &f->prompts, 0, NULL, &refilled, &err), err);
        assert_same_answers(&together, &refilled);
        if (decodings[d].beams == 1)
            assert_int_equal(counter.steps, steps_with_refilling(&together));
    }
}

static void a_waiting_prompt_takes_the_first_free_slot(void **state)
{
    (void)state;
    for_each_tiny_preset(check_refilling);
}

static int64_t first_arena_bytes(const Fixture *f, int64_t max_new_tokens)
{
    Decoding decoding = {max_new_tokens, .beams = 1};
    __attribute__((cleanup(request_free))) Request request = new_request(f, &decoding, 0, NULL);
    AUTO(Decoder) *decoder = decoder_new(f->backend, NULL, (Request *[]){&request}, 1, 1);
    return program_arena_bytes(decoder_program(decoder));
}

static void memory_follows_the_prompt_and_not_the_limit(void **state)
{
    (void)state;
    AUTO(Fixture) *f = fixture_new("t5-tiny", 1);
    assert_int_equal(first_arena_bytes(f, 1 << 20), first_arena_bytes(f, 64));
    assert_true(generator_least_bytes(f->backend, NULL, f->model, (Decoding){1 << 20, .beams = 1024}, 1 << 20) >
                1024 * GIB);

    Decoding beams = {.max_new_tokens = 8, .beams = 4}, alone = {.max_new_tokens = 8, .beams = 1};
    int64_t long_source = generator_least_bytes(f->backend, NULL, f->model, alone, 8192);
    assert_true(long_source <= 2 * generator_least_bytes(f->backend, NULL, f->model, alone, 4096));
    assert_true(generator_least_bytes(f->backend, NULL, f->model, beams, 8192) < long_source * 11 / 10);
}

typedef struct {
    Interrupt interrupt;
    int ops_left;
} Countdown;

static bool has_run_out(Interrupt *self)
{
    return --((Countdown *)self)->ops_left < 0;
}

static void an_interrupt_stops_it_at_once(void **state)
{
    (void)state;
    AUTO(Fixture) *f = fixture_new("t5-tiny", 1);
    for (int ops = 0; ops < 200; ops += 7) {
        Countdown countdown = {{has_run_out}, ops};
        AUTO_GENERATION generation = generate(f, BEAMS, NULL, &countdown.interrupt);
        assert_true(generation.interrupted);
        assert_int_equal(countdown.ops_left, -1);
    }
}

static void the_likeliest_are_the_first_in_sorted_order(void **state)
{
    (void)state;
    Random random = {.key = 3};
    for (int trial = 0; trial < 200; trial++) {
        float values[60];
        Logits logits = {values, .count = 1 + (int32_t)random_below(&random, COUNT_OF(values))};
        AUTO_FREE Candidates all = {0}, best = {0};
        for (int32_t token = 0; token < logits.count; token++) {
            values[token] = (float)random_below(&random, 25); /* with many ties */
            ARRAY_PUSH(&all, (Candidate){values[token], .token = token});
        }
        candidates_sort(&all);
        int64_t wanted = 1 + (int64_t)random_below(&random, 12);
        logits_top_k(logits, wanted, &best);
        assert_int_equal(best.count, min64(wanted, all.count));
        assert_memory_equal(best.items, all.items, best.count * sizeof(Candidate));
    }
}

static void top_k_keeps_ties_and_top_p_the_token_that_crosses_it(void **state)
{
    (void)state;
    const float tied[] = {1, 0, 2, 1}, halving[] = {logf(1), logf(4), logf(1), logf(2)};
    assert_int_equal(logits_sample((Logits){tied, .count = 4}, (Sampling){1, 2, .top_p = 1}, 0.99), 3);
    assert_int_equal(logits_sample((Logits){halving, .count = 4}, (Sampling){1, .top_p = 0.49}, 0.99), 1);
    assert_int_equal(logits_sample((Logits){halving, .count = 4}, (Sampling){1, .top_p = 0.51}, 0.99), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_greedy_token_is_the_likeliest),
        cmocka_unit_test(a_beams_score_is_the_probability_of_its_text),
        cmocka_unit_test(a_text_outgrows_its_first_cache),
        cmocka_unit_test(answers_depend_on_neither_groups_nor_threads),
        cmocka_unit_test(a_waiting_prompt_takes_the_first_free_slot),
        cmocka_unit_test(memory_follows_the_prompt_and_not_the_limit),
        cmocka_unit_test(an_interrupt_stops_it_at_once),
        cmocka_unit_test(the_likeliest_are_the_first_in_sorted_order),
        cmocka_unit_test(top_k_keeps_ties_and_top_p_the_token_that_crosses_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
