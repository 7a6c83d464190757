/* pawl.h, as a program would use it. Its numbers are compared with PyTorch's in tests/python/test_library.py. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "base/files.h"
#include "base/words.h"
#include "pawl.h"
#include "store/checkpoint/tensor_files.h"
#include "support/test.h"

#define WORDS(...) ((const char *[]){__VA_ARGS__, NULL})
#define TINY                                                                                                   \
    "model.name=t5-tiny", "model.overwrite.d_model=8", "model.overwrite.d_ff=12", "model.overwrite.d_kv=4",    \
        "model.overwrite.num_layers=1", "model.overwrite.num_decoder_layers=1", "threads=1", "precision=fp32", \
        "optim.base_lr=0.01"
#define TINY_IDS TINY, "model.overwrite.vocab_size=20"

enum { WIDTH = 8, SOURCE_TOKENS = 7, TARGET_TOKENS = 5 };

static void succeeds(pawl_error *error)
{
    if (error)
        test_abandon("%s", pawl_error_message(error));
}

static void is_refused(pawl_error *error, const char *words)
{
    assert_contains(pawl_error_message(error), words);
    assert_int_equal(pawl_error_code(error), PAWL_BAD_INPUT);
    pawl_error_free(error);
}

static pawl_batch two_pairs(void)
{
    static const int32_t source_lengths[] = {4, 3}, sources[] = {5, 6, 7, 1, 9, 8, 1};
    static const int32_t target_lengths[] = {2, 3}, targets[] = {11, 1, 12, 13, 1};
    return (pawl_batch){sizeof(pawl_batch), 2, source_lengths, sources, .decoder_lengths = target_lengths,
                        .labels = targets};
}

static const char *setting(const char *key, const char *scratch_name)
{
    static char words[4][512];
    static int next;
    char *word = words[next++ % 4];
    snprintf(word, sizeof *words, "%s=%s", key, scratch_path("%s", scratch_name));
    return word;
}

static bool same_file(const char *folder, const char *other, const char *name)
{
    AUTO_FREE Buffer a = {0};
    AUTO_FREE Buffer b = {0};
    Error err;
    assert_ok(read_file(scratch_path("%s/%s", folder, name), MIB, &a, &err), err);
    assert_ok(read_file(scratch_path("%s/%s", other, name), MIB, &b, &err), err);
    return a.count == b.count && memcmp(a.items, b.items, a.count) == 0;
}

/* By name: the two kinds of run need not store them in one order. */
static void assert_same_optimizer_state(const char *checkpoint, const char *other)
{
    Error err;
    AUTO(TensorSet) *a = tensor_files_open(scratch_path("%s", checkpoint), "optimizer", &err);
    AUTO(TensorSet) *b = tensor_files_open(scratch_path("%s", other), "optimizer", &err);
    assert_ok(a && b, err);
    assert_true(a->count > 0 && a->count == b->count);
    for (int i = 0; i < a->count; i++) {
        int64_t count = tensor_elements(&a->infos[i]);
        int twin = tensors_find(b, a->infos[i].name);
        assert_true(twin >= 0 && tensor_shapes_equal(&a->infos[i], &b->infos[twin]));
        AUTO_FREE float *values = NEW_ARRAY(float, 2 * count);
        assert_ok(a->read(a, i, 0, count, values, &err) && b->read(b, twin, 0, count, values + count, &err), err);
        assert_memory_equal(values, values + count, count * sizeof *values);
    }
}

static void take_step(pawl_trainer *trainer, const pawl_batch *batch)
{
    succeeds(pawl_forward(trainer, batch, 1, NULL));
    succeeds(pawl_backward(trainer));
    succeeds(pawl_update(trainer, NULL));
}

#define WITH_DROPOUT TINY_IDS, "model.overwrite.dropout_rate=0.2", "optim.total_steps=4", "optim.grad_clip=0.5"

/* One example twice, so that the order of the data cannot matter. */
static void steps_give_the_bytes_of_a_whole_run(void **state)
{
    const char *optimizer = *state;
    remove_tree(scratch_path("whole"));
    remove_tree(scratch_path("stepwise"));
    scratch_text("twice.jsonl", "{\"input_ids\": [5, 6, 7, 1], \"labels\": [11, 1]}\n"
                                "{\"input_ids\": [5, 6, 7, 1], \"labels\": [11, 1]}\n");
    succeeds(pawl_train(WORDS(WITH_DROPOUT, optimizer, "task=ft", "model.random_init=true",
                              setting("data.train", "twice.jsonl"), "data.valid=none", "optim.batch_size=2",
                              "optim.grad_acc=2", setting("out", "whole")),
                        NULL, NULL, NULL));
    pawl_trainer *trainer;
    succeeds(pawl_trainer_open(WORDS(WITH_DROPOUT, optimizer, setting("out", "stepwise")), NULL, NULL, &trainer));
    pawl_batch batch = two_pairs();
    batch.examples = 1;
    for (int micro_batch = 0; micro_batch < 8; micro_batch++) {
        succeeds(pawl_evaluate(trainer, &batch, NULL)); /* changes nothing */
        succeeds(pawl_forward(trainer, &batch, 0.5, NULL));
        succeeds(pawl_backward(trainer));
        if (micro_batch % 2 == 1)
            succeeds(pawl_update(trainer, NULL));
    }
    succeeds(pawl_trainer_save(trainer));
    pawl_trainer_close(trainer);
    assert_true(same_file("whole", "stepwise", "model/model.safetensors"));
    assert_same_optimizer_state("whole/checkpoints/step-4", "stepwise/checkpoints/step-4");

    is_refused(pawl_train(WORDS(setting("out", "stepwise"), "optim.total_steps=5"), NULL, NULL, NULL),
               "through pawl.h");
    is_refused(pawl_trainer_open(WORDS(setting("out", "whole")), NULL, NULL, &trainer), "belongs to pawl train");
}

/* A soft prompt: it is added to the source's embeddings. Only step `saved` is saved. */
static void tune_prompt(const char *out, const char *optimizer, int64_t saved, int64_t last)
{
    float prompt[SOURCE_TOKENS * WIDTH] = {0}, gradient[SOURCE_TOKENS * WIDTH] = {0};
    const char *precision = equal(optimizer, "optim.name=muon") ? "precision=bf16" : "precision=fp32";
    pawl_trainer *trainer;
    succeeds(pawl_trainer_open(WORDS(WITH_DROPOUT, optimizer, precision, setting("out", out)), NULL, NULL, &trainer));
    succeeds(pawl_trainer_add_parameter(trainer, "prompt", SOURCE_TOKENS, WIDTH, prompt, gradient));
    pawl_batch batch = two_pairs();
    batch.encoder_embeddings = prompt;
    while (pawl_trainer_step(trainer) < last) {
        succeeds(pawl_forward(trainer, &batch, 1, NULL));
        succeeds(pawl_backward(trainer));
        succeeds(pawl_read_gradient(trainer, PAWL_ENCODER_EMBEDDINGS, gradient, COUNT_OF(gradient)));
        succeeds(pawl_update(trainer, NULL));
        assert_true(prompt[0] != 0 && gradient[0] == 0);
        if (pawl_trainer_step(trainer) == saved)
            succeeds(pawl_trainer_save(trainer));
    }
    pawl_trainer_close(trainer);
}

static void a_broken_run_ends_on_the_same_bytes(void **state)
{
    (void)state;
    static const char *const optimizers[] = {"optim.name=adamwscale", "optim.name=adafactor", "optim.name=muon"};
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        remove_tree(scratch_path("unbroken"));
        remove_tree(scratch_path("broken"));
        tune_prompt("unbroken", optimizers[i], 4, 4);
        tune_prompt("broken", optimizers[i], 2, 3);
        tune_prompt("broken", optimizers[i], 4, 4);
        assert_true(same_file("unbroken", "broken", "model/model.safetensors"));
        assert_true(same_file("unbroken", "broken", "model/own-parameters.safetensors"));
        assert_true(same_file("unbroken", "broken", "checkpoints/step-4/optimizer.safetensors"));
    }
}

static void a_run_keeps_its_own_parameters(void **state)
{
    (void)state;
    tune_prompt("kept", "optim.name=adamw", 2, 2);
    float values[SOURCE_TOKENS * WIDTH] = {0}, gradient[COUNT_OF(values)] = {0};
    pawl_batch batch = two_pairs();
    pawl_trainer *trainer, *second;
    is_refused(pawl_trainer_open(WORDS(setting("out", "kept"), "optim.name=sgd"), NULL, NULL, &trainer),
               "optim.name is sgd here but was adamw");
    succeeds(pawl_trainer_open(WORDS(setting("out", "kept")), NULL, NULL, &trainer));
    is_refused(pawl_trainer_open(WORDS(setting("out", "kept")), NULL, NULL, &second), "kept");
    is_refused(pawl_forward(trainer, &batch, 1, NULL), "trains the parameter prompt, which has not been added");
    is_refused(pawl_trainer_add_parameter(trainer, "new", 1, 1, values, gradient), "began without the parameter new");
    is_refused(pawl_trainer_add_parameter(trainer, "prompt", 1, WIDTH, values, gradient), "is [8] here, but [7, 8]");
    pawl_trainer_close(trainer);

    succeeds(pawl_trainer_open(WORDS(setting("model.name", "kept"), "threads=1"), NULL, NULL, &trainer));
    succeeds(pawl_trainer_add_parameter(trainer, "prompt", SOURCE_TOKENS, WIDTH, values, gradient));
    assert_true(values[0] != 0 && pawl_trainer_step(trainer) == 0);
    is_refused(pawl_trainer_add_parameter(trainer, "prompt", 1, 1, values, gradient), "already a parameter prompt");
    is_refused(pawl_trainer_add_parameter(trainer, "prompt.exp_avg", 1, 1, values, gradient), "already a parameter");
    is_refused(pawl_trainer_add_parameter(trainer, "a\"b", 1, 1, values, gradient), "letters, digits");
    is_refused(pawl_trainer_add_parameter(trainer, "none", 0, 1, values, gradient), "is 0 by 1");
    take_step(trainer, &batch);
    is_refused(pawl_trainer_add_parameter(trainer, "late", 1, 1, values, gradient), "too late");
    is_refused(pawl_trainer_save(trainer), "no out=");
    succeeds(pawl_model_save(pawl_trainer_model(trainer), scratch_path("alone")));
    pawl_trainer_close(trainer);
    pawl_model *model;
    succeeds(pawl_model_open(scratch_path("alone"), NULL, NULL, NULL, &model));
    succeeds(pawl_model_save(model, scratch_path("again")));
    pawl_model_close(model);
    assert_true(same_file("alone", "again", "own-parameters.safetensors"));

    succeeds(pawl_trainer_open(WORDS(setting("model.name", "alone"), "lora.rank=1", "lora.merge=true", "threads=1",
                                     "optim.total_steps=1", setting("out", "merged")),
                               NULL, NULL, &trainer));
    succeeds(pawl_trainer_add_parameter(trainer, "prompt", SOURCE_TOKENS, WIDTH, values, gradient));
    take_step(trainer, &batch);
    succeeds(pawl_trainer_save(trainer));
    pawl_trainer_close(trainer);
    assert_true(same_file("merged/checkpoints/step-1", "merged/model", "own-parameters.safetensors"));
}

static void bad_batches_and_calls_out_of_order_are_refused(void **state)
{
    (void)state;
    pawl_trainer *trainer;
    is_refused(pawl_trainer_open(WORDS(TINY_IDS, "data.train=x"), NULL, NULL, &trainer), "data.train has no effect");
    is_refused(pawl_trainer_open(WORDS(TINY_IDS, "optim.grad_acc=2"), NULL, NULL, &trainer), "grad_acc has no effect");
    is_refused(pawl_trainer_open(WORDS("model.name=tapas-2x128"), NULL, NULL, &trainer), "only as a whole run");
    is_refused(pawl_trainer_open(WORDS(TINY_IDS, "optim.total_hours=1"), NULL, NULL, &trainer), "hours has no effect");
    assert_true(!trainer && !pawl_trainer_model(trainer) && pawl_trainer_step(trainer) == 0);
    assert_true(!pawl_model_config(NULL) && pawl_model_width(NULL) == 0);
    succeeds(pawl_trainer_open(WORDS(TINY_IDS, "optim.total_steps=1"), NULL, NULL, &trainer));
    float rows[SOURCE_TOKENS * WIDTH] = {0};
    const pawl_batch good = two_pairs();
#define REFUSES(member, value, words)                            \
    do {                                                         \
        pawl_batch bad = good;                                   \
        bad.member = value;                                      \
        is_refused(pawl_forward(trainer, &bad, 1, NULL), words); \
    } while (0)
    REFUSES(size, 0, "set it to sizeof(pawl_batch)");
    REFUSES(examples, 0, "no examples");
    REFUSES(encoder_ids, NULL, "either encoder_states or else");
    REFUSES(encoder_states, rows, "either encoder_states or else");
    REFUSES(decoder_lengths, NULL, "needs decoder_lengths");
    REFUSES(decoder_lengths, ((int32_t[]){2, 0}), "decoder_lengths[1] is 0");
    REFUSES(encoder_ids, ((int32_t[SOURCE_TOKENS]){1, 20}),
            "encoder_ids[1] is 20, and the model's ids are from 0 to 19");
    REFUSES(encoder_ids, ((int32_t[SOURCE_TOKENS]){PAWL_NO_ID}), "encoder_ids[0] is -1");
    REFUSES(labels, ((int32_t[TARGET_TOKENS]){1, 1, -1}), "labels[2] is -1");
    is_refused(pawl_forward(trainer, NULL, 1, NULL), "pawl_forward(): batch is NULL");
    is_refused(pawl_forward(trainer, &good, NAN, NULL), "not finite");

    is_refused(pawl_read(trainer, PAWL_ENCODER_STATES, rows, COUNT_OF(rows)), "must follow pawl_forward()");
    is_refused(pawl_update(trainer, NULL), "must follow pawl_backward()");
    succeeds(pawl_evaluate(trainer, &good, NULL));
    is_refused(pawl_backward(trainer), "must follow a pawl_forward()");
    succeeds(pawl_forward(trainer, &good, 1, NULL));
    is_refused(pawl_read(trainer, PAWL_DECODER_STATES, rows, COUNT_OF(rows)),
               "40 floats at PAWL_DECODER_STATES, not 56");
    is_refused(pawl_forward(trainer, &good, 1, NULL), "still awaits its pawl_backward()");
    is_refused(pawl_evaluate(trainer, &good, NULL), "still awaits its pawl_backward()");
    is_refused(pawl_read(trainer, 4, rows, COUNT_OF(rows)), "4 is not a place");
    is_refused(pawl_read_gradient(trainer, PAWL_ENCODER_STATES, rows, COUNT_OF(rows)), "must follow pawl_backward()");
    succeeds(pawl_backward(trainer));
    is_refused(pawl_backward(trainer), "of its own");
    is_refused(pawl_add_gradient(trainer, PAWL_ENCODER_STATES, rows, COUNT_OF(rows)), "must come between");
    succeeds(pawl_update(trainer, NULL));

    /* A program that was built with a later header. */
    struct {
        pawl_batch batch;
        const void *newer;
    } later = {good, NULL};
    later.batch.size = sizeof later;
    succeeds(pawl_forward(trainer, &later.batch, 1, NULL));
    succeeds(pawl_backward(trainer));
    is_refused(pawl_update(trainer, NULL), "raise optim.total_steps");
    later.newer = rows;
    is_refused(pawl_forward(trainer, &later.batch, 1, NULL), "newer than this library");
    pawl_trainer_close(trainer);
}

typedef struct {
    int64_t stop_at, counts[PAWL_EVALUATION + 1];
    pawl_event last_step; /* without its text */
} Heard;

static int listen_to(void *context, const pawl_event *event)
{
    Heard *heard = context;
    heard->counts[event->kind]++;
    if (event->kind == PAWL_STEP)
        heard->last_step = *event;
    return event->kind == PAWL_STEP && event->done == heard->stop_at;
}

static void a_gradient_that_is_not_finite_changes_nothing(void **state)
{
    (void)state;
    Heard heard = {0};
    float value = 1, gradient = INFINITY;
    double before, after, norm;
    pawl_batch batch = two_pairs();
    pawl_trainer *trainer;
    succeeds(pawl_trainer_open(WORDS(TINY_IDS), listen_to, &heard, &trainer));
    succeeds(pawl_trainer_add_parameter(trainer, "x", 1, 1, &value, &gradient));
    succeeds(pawl_forward(trainer, &batch, 1, &before));
    succeeds(pawl_backward(trainer));
    succeeds(pawl_update(trainer, &norm));
    succeeds(pawl_evaluate(trainer, &batch, &after));
    assert_true(!isfinite(norm) && value == 1 && gradient == 0 && after == before && heard.counts[PAWL_WARNING] == 1);
    take_step(trainer, &batch);
    succeeds(pawl_evaluate(trainer, &batch, &after));
    assert_true(after < before);
    pawl_trainer_close(trainer);
}

static void a_listener_follows_a_run_and_stops_it(void **state)
{
    (void)state;
    const char *text = source_path("tests/stored-runs/corpus.txt");
    AUTO_FREE char *train = string_format("data.train=%s", text), *valid = string_format("data.valid=%s", text);
    const char **words = WORDS(TINY, train, valid, "vocab.size=60", "data.input_length=16", "optim.batch_size=2",
                               "optim.total_steps=7", "optim.warmup_steps=1", setting("out", "heard"));
    Heard heard = {.stop_at = 5};
    int complete;
    succeeds(pawl_train(words, listen_to, &heard, &complete));
    assert_true(!complete && is_folder(scratch_path("heard/checkpoints/step-5")));
    assert_true(heard.last_step.done == 5 && heard.last_step.total == 7 && heard.last_step.loss > 1);
    succeeds(pawl_train(words, listen_to, &heard, &complete));
    assert_true(complete && heard.counts[PAWL_STEP] == 7 && heard.counts[PAWL_EVALUATION] == 2);
    assert_true(heard.counts[PAWL_NOTE] > 0 && heard.counts[PAWL_PROGRESS] >= 7);
    is_refused(pawl_train(WORDS("optim.lr=1"), NULL, NULL, &complete), "the nearest is optim.base_lr");
}

static int stop_at_once(void *context, const pawl_event *event)
{
    (void)context;
    (void)event;
    return 1;
}

static void a_listener_may_stop_the_timing_of_steps(void **state)
{
    (void)state;
    int complete = 1;
    AUTO_FREE char *train = string_format("data.train=%s", source_path("tests/stored-runs/corpus.txt"));
    succeeds(pawl_train(WORDS(TINY, train, "data.valid=none", "vocab.size=60", "data.input_length=16",
                              "optim.batch_size=2", "optim.total_hours=1", setting("out", "untimed")),
                        stop_at_once, NULL, &complete));
    assert_true(!complete && !is_folder(scratch_path("untimed/checkpoints")));
}

static const char *const PROMPTS[] = {"the <extra_id_0> turns", "", "a ratchet"};
enum { PROMPT_COUNT = COUNT_OF(PROMPTS) };

typedef struct {
    const char *model;
    char *texts[PROMPT_COUNT];
    pawl_error *error;
} Asking;

static void *sample(void *context)
{
    Asking *asking = context;
    pawl_model *model;
    asking->error = pawl_model_open(asking->model, WORDS("threads=2"), NULL, NULL, &model);
    if (!asking->error)
        asking->error = pawl_generate(model, PROMPTS, PROMPT_COUNT, WORDS("generate.top_k=9", "seed=3"), asking->texts);
    pawl_model_close(model);
    return NULL;
}

static void a_model_and_its_copy_answer_alike_on_two_threads(void **state)
{
    (void)state;
    Asking stored = {.model = source_path("tests/stored-runs/v1/run")}, copy = {.model = scratch_path("copy")};
    pawl_model *model;
    is_refused(pawl_model_open("t5-tiny", NULL, NULL, NULL, &model), "has no weights");
    is_refused(pawl_model_open(stored.model, WORDS("seed=1"), NULL, NULL, &model), "seed has no effect");
    succeeds(pawl_model_open(stored.model, NULL, NULL, NULL, &model));
    assert_contains(pawl_model_config(model), "\"model_type\": \"t5\"");
    succeeds(pawl_model_save(model, copy.model));
    is_refused(pawl_model_save(model, copy.model), "copy");

    int32_t *ids;
    size_t count;
    char *text;
    succeeds(pawl_tokenize(model, "the <extra_id_0>", &ids, &count));
    succeeds(pawl_detokenize(model, ids, count, &text));
    assert_true(starts_with(text, "the") && ends_with(text, "<extra_id_0>"));
    pawl_free(ids);
    pawl_free(text);
    is_refused(pawl_detokenize(model, (int32_t[]){-1}, 1, &text), "ids[0] is -1");
    is_refused(pawl_generate(model, (const char *[]){"a", "\xff"}, 2, NULL, stored.texts), "prompts[1]");
    is_refused(pawl_generate(model, PROMPTS, 1, WORDS("threads=1"), stored.texts), "threads has no effect");
    is_refused(pawl_ask(model, "table.csv", PROMPTS, 1, stored.texts, NULL), "has not learned to answer");
    pawl_model_close(model);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, sample, &copy), 0);
    sample(&stored);
    pthread_join(thread, NULL);
    succeeds(stored.error);
    succeeds(copy.error);
    assert_string_not_equal(stored.texts[0], stored.texts[2]);
    for (int i = 0; i < PROMPT_COUNT; i++) {
        assert_string_equal(stored.texts[i], copy.texts[i]);
        pawl_free(stored.texts[i]);
        pawl_free(copy.texts[i]);
    }
}

typedef struct {
    pawl_model *model;
    pthread_t thread;
    int pieces;
} Reader;

/* It calls the library itself, and cancels at the third piece. */
static int read_three_pieces(void *context, const pawl_event *event)
{
    Reader *reader = context;
    int32_t *ids;
    size_t count;
    assert_true(pthread_equal(pthread_self(), reader->thread));
    succeeds(pawl_tokenize(reader->model, event->text, &ids, &count));
    pawl_free(ids);
    return (reader->pieces += event->kind == PAWL_TEXT) >= 3;
}

static void a_cancelled_call_leaves_its_model_usable(void **state)
{
    (void)state;
    const char *run = source_path("tests/stored-runs/v1/run");
    Reader reader = {.thread = pthread_self()};
    char *json;
    succeeds(pawl_model_load(run, WORDS("threads=1"), NULL, NULL, &reader.model));
    pawl_error *error =
        pawl_complete(reader.model, PROMPTS, 1,
                      WORDS("generate.top_k=9", "generate.min_new_tokens=99999", "generate.max_new_tokens=99999"),
                      read_three_pieces, &reader, &json);
    assert_true(pawl_error_code(error) == PAWL_CANCELLED && !json && reader.pieces == 3);
    pawl_error_free(error);

    for (int turn = 0; turn < 2; turn++) {
        succeeds(pawl_chat(reader.model, "{\"messages\": [{\"role\": \"user\", \"content\": \"the fox\"}]}",
                           WORDS("generate.max_new_tokens=2"), NULL, NULL, &json));
        assert_contains(json, "finish_reason");
        pawl_free(json);
    }
    pawl_sequences sequences = {(int32_t[]){2, 1}, (int32_t[]){5, 1, 1}};
    for (int output = PAWL_STATES; output <= PAWL_SCORES; output++) {
        float *values;
        size_t width;
        succeeds(pawl_infer(reader.model, &sequences, &sequences, 2, output, NULL, NULL, &values, &width));
        assert_true(isfinite(values[3 * width - 1]) && (output != PAWL_SCORES || values[4] < 0));
        pawl_free(values);
    }
    pawl_model_close(reader.model);

    succeeds(pawl_run("inspect", WORDS(run), NULL, NULL, NULL, &json));
    assert_contains(json, "\"sound\": true");
    pawl_free(json);
    is_refused(pawl_run("convert", WORDS(run), NULL, NULL, NULL, &json), "takes 2 operands");
    is_refused(pawl_run("fly", NULL, NULL, NULL, NULL, &json), "not a command");
    error = pawl_run("convert", WORDS(run, scratch_path("unfinished")), NULL, stop_at_once, NULL, &json);
    assert_true(pawl_error_code(error) == PAWL_CANCELLED && !path_exists(scratch_path("unfinished")));
    pawl_error_free(error);
}

static void a_trainers_model_answers_with_its_newest_weights(void **state)
{
    (void)state;
    AUTO_FREE char *name = string_format("model.name=%s", source_path("tests/stored-runs/v1/run"));
    pawl_trainer *trainer;
    succeeds(pawl_trainer_open(WORDS(name, "optim.base_lr=0.03", "threads=1"), NULL, NULL, &trainer));
    pawl_model *model = pawl_trainer_model(trainer);
    int32_t *source, *target;
    size_t source_count, target_count;
    succeeds(pawl_tokenize(model, PROMPTS[2], &source, &source_count));
    succeeds(pawl_tokenize(model, "no", &target, &target_count));
    pawl_batch batch = {sizeof batch,
                        1,
                        &(int32_t){(int32_t)source_count},
                        source,
                        .decoder_lengths = &(int32_t){(int32_t)target_count},
                        .labels = target};
    char *before, *after;
    succeeds(pawl_generate(model, &PROMPTS[2], 1, NULL, &before));
    while (pawl_trainer_step(trainer) < 40)
        take_step(trainer, &batch);
    succeeds(pawl_generate(model, &PROMPTS[2], 1, NULL, &after));
    assert_string_not_equal(before, "no");
    assert_string_equal(after, "no");
    pawl_trainer_close(trainer);
    pawl_free(source);
    pawl_free(target);
    pawl_free(before);
    pawl_free(after);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(steps_give_the_bytes_of_a_whole_run, "optim.name=adamwscale"),
        cmocka_unit_test_prestate(steps_give_the_bytes_of_a_whole_run, "optim.name=muon"),
        cmocka_unit_test(a_broken_run_ends_on_the_same_bytes),
        cmocka_unit_test(a_run_keeps_its_own_parameters),
        cmocka_unit_test(bad_batches_and_calls_out_of_order_are_refused),
        cmocka_unit_test(a_gradient_that_is_not_finite_changes_nothing),
        cmocka_unit_test(a_listener_follows_a_run_and_stops_it),
        cmocka_unit_test(a_listener_may_stop_the_timing_of_steps),
        cmocka_unit_test(a_model_and_its_copy_answer_alike_on_two_threads),
        cmocka_unit_test(a_cancelled_call_leaves_its_model_usable),
        cmocka_unit_test(a_trainers_model_answers_with_its_newest_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
