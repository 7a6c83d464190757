/* task=ft on text: columns, templates, cuts, holding out and mixtures. */
#include "base/random.h"
#include "base/words.h"
#include "support/streams.h"

#define TRAIN ((Opening){.window_divisor = 8192, .threads = 2})
#define HELD_OUT ((Opening){.split = SPLIT_VALID, .window_divisor = 64})

static void append_text(Buffer *text, const Ids *ids, const Ids *offsets, int64_t example)
{
    for (int32_t i = offsets->items[example]; i < offsets->items[example + 1]; i++)
        buffer_printf(text, "%c", ids->items[i] == TEST_END ? '|' : ids->items[i] - TEST_BYTE_OFFSET);
}

/* One batch as "source|>target|\n...", where | is the end token. */
static char *next_batch(Flow *flow, int64_t examples)
{
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, examples, &batch, &err), err);
    Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t e = 0; e < batch.examples; e++) {
        append_text(&text, &batch.source, &batch.source_offsets, e);
        buffer_printf(&text, ">");
        append_text(&text, &batch.target, &batch.target_offsets, e);
        buffer_printf(&text, "\n");
    }
    return text.items;
}

static int64_t occurrences(const char *text, const char *words)
{
    int64_t count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

/* `data` is the inside of a YAML mapping, so that templates may hold spaces. */
static const char *recipe(const char *data)
{
    AUTO_FREE char *text = string_format("{task: ft, data: {%s}}", data);
    return scratch_text("recipe.yaml", text);
}

typedef struct {
    const char *name, *contents, *data, *expected;
} Case;

static void rows_become_pairs(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.csv", "id,Input,Output\n1,\"a, b\",c\n", "", "a, b|>c|\n"},
        {"a.csv", "My data\n\nx;y\r\n\"a\r\nb\";c\r\n;\r\n", "source_column: x, target_column: y", "a\nb|>c|\n"},
        {"a.csv", "text,summary\nlong,short\n", "source_column: summary, target_column: text", "short|>long|\n"},
        {"a.csv", "text,summary\nlong,short\n", "template: 'sum: {text}'", "sum: long|>short|\n"},
        {"a.csv", "a,a,b\n1,2,3\n", "source_column: a (column 2), target_column: b", "2|>3|\n"},
        {"a.csv", "{x},a.b\n{y},2\n", "source_column: '{x}', target_template: '{{{a.b}}}'", "{y}|>{2}|\n"},
        {"a.tsv", "gj04\t0\t*\tMe go.\t\n", "template: cola", "cola sentence: Me go.|>unacceptable|\n"},
        {"a.txt", "good\n", "template: '{text}', target_template: 'yes'", "good|>yes|\n"},
        {"a.json", "[{\"t\": {\"en\": \"one\", \"de\": \"eins\"}}]", "template: 'de: {t.en}', target_column: t.de",
         "de: one|>eins|\n"},
        {"a.jsonl", "{\"c\": [\"p\", \"q\"], \"n\": 2, \"r\": 1.0, \"s\": 0.25, \"b\": true, \"e\": null}",
         "template: '{c.1} {n} {r} {s} {b} [{e}{c.2}]', target_template: '{n:x|y|z}'", "q 2 1.0 0.25 true []|>z|\n"},
        {"a.jsonl", "{\"prompt\": \"a\\u0000b\", \"completion\": [\"\", \"c\"]}", "", "ab|>c|\n"},
        {"a.jsonl", "{\"input_ids\": [9], \"source\": \"a\", \"target\": \"b\"}", "source_column: source", "a|>b|\n"},
        {"a.csv", "source,target\nabcdef,uvwxyz\n", "max_seq_len: 4, max_target_len: 3", "abc|>uv|\n"},
    };
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        AUTO(Flow) *flow = flow_open(HELD_OUT, "%s data.valid=%s", recipe(c->data), scratch_text(c->name, c->contents));
        AUTO_FREE char *actual = next_batch(flow, 9);
        assert_string_equal(actual, c->expected);
    }
}

static void faults_are_named(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.csv", "title\n\nx,y\n1,2\n3,4\n", "source_column: x, target_column: z",
         "a.csv, line 3: there is no column \"z\" among \"x\", \"y\""},
        {"a.csv", "prompt,input,output\na,b,c\n", "",
         "a.csv, line 1: it is not clear which of the columns \"prompt\", \"input\", \"output\" holds the source"},
        {"a.csv", "text,text,label\na,b,c\n", "source_column: text", "\"text (column 1)\", \"text (column 2)\""},
        {"a.csv", "text,summary\na,b\n", "source_column: summary", "holds the target"},
        {"a.csv", "source,target\na,b\nc, \n", "", "a.csv, line 3: the example has no target: \"target\" is empty"},
        {"a.csv", "source,target\n,b\n", "template: 'say: {source}'", "a.csv, line 2: the example has no source"},
        {"a.csv", "source,target\na,b\n", "max_target_len: 1", "no target within data.max_target_len=1"},
        {"a.csv", "source,target\n", "", "a.csv is empty"},
        {"a.jsonl", "{\"x\": \"a\", \"y\": \"b\"}\n{\"x\": \"a\"}\n", "source_column: x, target_column: y",
         "a.jsonl, line 2: there is no column \"y\""},
        {"a.jsonl", "{\"source\": \"a\", \"target\": {\"text\": [\"b\"]}}", "", "as in {target.text}"},
        {"a.jsonl", "{\"source\": [\"a\"], \"target\": \"b\"}", "", "\"source\" is a list, not text"},
        {"a.jsonl", "{\"source\": \"a\", \"target\": []}", "", "no target"},
        {"a.jsonl", "{\"sentence\": \"a\", \"label\": -1}", "template: sst2", "\"label\" is \"-1\", and not a number"},
        {"a.csv", "sentence1;sentence2;score\na;b;3,8\n", "template: stsb", "line 2: the score \"3,8\" is not"},
        {"a.csv", "x\n", "template: qnl", "is not one of cola, sst2"},
        {"a.csv", "x\n", "template: 'a {x'", "the brace at \"{x\""},
        {"a.csv", "x\n", "target_template: 'a} {x}'", "target_template: the brace at"},
        {"a.csv", "x\n", "template: '{x}', source_column: x", "give only one"},
    };
    Error err;
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        const char *path = scratch_text(c->name, c->contents);
        assert_refused(flow_try(TRAIN, &err, "%s data.train=%s", recipe(c->data), path), err, c->expected);
    }
}

static void keys_that_nothing_reads_are_refused(void **state)
{
    (void)state;
    scratch_text("a.csv", "source,target\na,b\n");
    static const char *const cases[][2] = {
        {"task=ft data.train=@a.csv data.num_pos_examples=1", "data.num_pos_examples has no effect"},
        {"task=ft data.train=@a.csv data.data_dir=lists", "give only one"},
        {"task=ft data.train={\"path\":\"@a.csv\",\"template\":\"rte\"} data.target_column=x",
         "data.target_column has no"},
        {"task=pt data.train={\"path\":\"@a.csv\",\"template\":\"rte\"}", "except under task=ft"},
        {"task=ft data.train={\"path\":\"@a.csv\",\"cap\":0}", "cap must be a whole number"},
        {"task=ft data.train={\"path\":\"@a.csv\",\"template\":{\"x\":null}}", "put it in quotes"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(flow_try(TRAIN, &err, "%s", cases[i][0]), err, cases[i][1]);
}

static void a_prompt_and_its_target_share_the_positions(void **state)
{
    (void)state;
    static const char source[] = "abcdefghijklmnopqrstuvwxyz", target[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    Random random = {.key = 5};
    for (int trial = 0; trial < 60; trial++) {
        int sources = 1 + random_below(&random, 26), targets = 1 + random_below(&random, 26);
        Opening opening = {
            .split = SPLIT_VALID, .source_is_prompt = true, .max_positions = 3 + random_below(&random, 45)};
        AUTO_FREE char *file = string_format("source,target\n%.*s,%.*s\n", sources, source, targets, target);
        AUTO(Flow) *flow = flow_open(opening, "task=ft data.valid=%s", scratch_text("prompt.csv", file));
        AUTO_FREE char *actual = next_batch(flow, 1);
        int prompt = strcspn(actual, ">"), answer = strcspn(actual, "|") - prompt - 1;
        AUTO_FREE char *expected = string_format("%.*s>%.*s|\n", prompt, source + sources - prompt, answer, target);
        assert_string_equal(actual, expected);
        assert_int_equal(prompt + answer, min64(sources + targets, opening.max_positions));
        assert_true(prompt > 0 && 2 * (answer + 1) >= min64(2 * (targets + 1), opening.max_positions));
        assert_int_equal(text_contains(flow->said.text, "positions"), sources + targets > opening.max_positions);
    }
}

/* Pair i, from 1, is "<letter>i." with the references "x" and "yy". */
static void write_pairs(const char *name, char letter, int count)
{
    AUTO_FREE Buffer text = {0};
    for (int i = 1; i <= count; i++)
        buffer_printf(&text, "{\"source\": \"%c%d.\", \"target\": [\"x\", \"yy\"]}\n", letter, i);
    scratch_file(name, text.items, text.count);
}

static void a_tenth_is_held_out_with_its_answers(void **state)
{
    (void)state;
    write_pairs("all.jsonl", 'p', 120);
    AUTO(Flow) *held_out = flow_open(HELD_OUT, "task=ft data.train=@all.jsonl");
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(held_out->stream, 99, &batch, &err), err);
    assert_true(batch.examples == 12 && batch.answers.count == 12);
    bool is_held_out[121] = {0};
    for (int64_t e = 0; e < batch.answers.count; e++)
        is_held_out[strtol(batch.answers.items[e].prompt + 1, NULL, 10)] = true;
    const Answer *answer = &batch.answers.items[1];
    assert_true(ends_with(answer->task, "all.jsonl") && answer->references.count == 2 && !answer->benchmark);

    AUTO(Flow) *flow = flow_open(TRAIN, "task=ft data.train=@all.jsonl");
    int64_t count, redrawn = 0;
    assert_ok(stream_count_examples(flow->stream, &count, &err), err);
    assert_int_equal(count, 108);
    AUTO_FREE char *first = next_batch(flow, 500);
    AUTO_FREE char *second = next_batch(flow, 500);
    for (int i = 1; i <= 120; i++) {
        AUTO_FREE char *source = string_format("p%d.|>", i);
        assert_int_equal(occurrences(first, source), !is_held_out[i]);
        assert_int_equal(occurrences(second, source), !is_held_out[i]);
        redrawn += !is_held_out[i] && strstr(first, source)[strlen(source)] != strstr(second, source)[strlen(source)];
    }
    assert_in_range(redrawn, 35, 85);
}

static void a_cut_beyond_the_survey_is_reported(void **state)
{
    (void)state;
    AUTO_FREE Buffer text = {0};
    for (int i = 0; i < 90; i++)
        buffer_printf(&text, "{\"source\": \"a\", \"target\": [\"b%*s\"]}\n", i == 88 ? 100001 : 99999, "");
    scratch_file("late.jsonl", text.items, text.count);
    AUTO(Flow) *flow = flow_open(TRAIN, "task=ft data.train=@late.jsonl data.valid=none data.max_target_len=100001");
    assert_false(text_contains(flow->said.text, "cut"));
    free(flow_hashes(flow, 89, 1).items);
    assert_contains(flow->said.text, "0 are cut to data.max_seq_len=1024 and 1 to data.max_target_len");
}

static void an_empty_split_is_named(void **state)
{
    (void)state;
    scratch_text("splits/train.csv", "source,target\na,b\n");
    scratch_text("splits/dev.csv", "source,target\n");
    Error err;
    assert_refused(flow_try(HELD_OUT, &err, "task=ft data.train=@splits"), err, "dev.csv is empty");
}

static const char *mixture(int cap)
{
    AUTO_FREE char *data = string_format("train: [{path: '%s', template: 'one {source}', cap: %d}, {path: '%s', "
                                         "target_template: z}], template: 'two {source}'",
                                         scratch_path("a.jsonl"), cap, scratch_path("b.jsonl"));
    return recipe(data);
}

static void a_mixture_reads_each_source_in_its_own_way(void **state)
{
    (void)state;
    write_pairs("a.jsonl", 'a', 200);
    write_pairs("b.jsonl", 'b', 20);
    AUTO(Flow) *flow = flow_open(TRAIN, "%s data.valid=none", mixture(60));
    AUTO_FREE char *epoch = next_batch(flow, 80);
    assert_int_equal(occurrences(epoch, "one a"), 60);
    assert_in_range(occurrences(epoch, "one a1"), 20, 50); /* 111 of the 200 start so, but only 11 of the first 60 */
    for (int i = 1; i <= 200; i++) {
        AUTO_FREE char *one = string_format("one a%d.|>", i);
        AUTO_FREE char *two = string_format("two b%d.|>z|", i);
        assert_true(occurrences(epoch, one) <= 1);
        assert_int_equal(occurrences(epoch, two), i <= 20);
    }
    AUTO_SAVED saved = flow_save(flow);
    Error err;
    assert_refused(flow_try((Opening){.from = saved}, &err, "%s data.valid=none", mixture(61)), err,
                   "\"cap\": 60} and is now read with");

    scratch_text("ids.jsonl", "{\"input_ids\": [5], \"labels\": [6]}");
    assert_refused(flow_try(HELD_OUT, &err, "task=ft data.valid=@b.jsonl:1,@ids.jsonl"), err, "scored together");
}

static void write_tasks(void)
{
    for (int task = 0; task < 3; task++) {
        AUTO_FREE Buffer text = {0};
        buffer_printf(&text, "{\"Definition\": \"d\", \"Negative Examples\": [], \"Instances\": [");
        for (int i = 0; i < 12; i++)
            buffer_printf(&text, "%s{\"input\": \"t%d-%d\", \"output\": [\"x\", \"yy\"]}", i ? "," : "", task, i);
        buffer_printf(&text, "], \"Positive Examples\": [{\"input\": \"i\", \"output\": \"o\"}]}");
        AUTO_FREE char *name = string_format("ni/tasks/t%d.json", task);
        scratch_text(name, text.items);
    }
    scratch_text("ni/splits/default/train_tasks.txt", "t0\r\n\r\n t1.json \r\n");
    scratch_text("ni/splits/default/test_tasks.txt", "t2");
}

static void every_cursor_resumes_with_the_same_batches(void **state)
{
    (void)state;
    write_pairs("a.jsonl", 'a', 70);
    write_pairs("b.jsonl", 'b', 9);
    write_tasks();
    const char *const runs[] = {"task=ft data.train=@a.jsonl", mixture(55), "task=ft data.train=@ni,@b.jsonl",
                                "task=ft data.data_dir=@ni data.max_num_instances_per_task=10 data.tk_instruct=true"};
    for (size_t r = 0; r < COUNT_OF(runs); r++) {
        AUTO(Flow) *unbroken = flow_open(TRAIN, "%s", runs[r]);
        for (int step = 0; step < 25; step++) {
            AUTO_SAVED saved = flow_save(unbroken);
            Opening opening = {.window_divisor = TRAIN.window_divisor, .from = saved};
            AUTO(Flow) *resumed = flow_open(opening, "%s", runs[r]);
            AUTO_FREE char *expected = next_batch(unbroken, 7);
            AUTO_FREE char *actual = next_batch(resumed, 7);
            assert_string_equal(actual, expected);
        }
    }
}

/* Stored runs depend on the order, and on the instances, layouts and references that are drawn. */
static void the_draws_are_pinned(void **state)
{
    (void)state;
    write_tasks();
    AUTO(Flow) *flow =
        flow_open((Opening){0}, "task=ft data.data_dir=@ni data.max_num_instances_per_task=10 data.tk_instruct=true");
    AUTO_FREE Hashes hashes = flow_hashes(flow, 50, 8);
    uint64_t all = 0;
    for (int64_t i = 0; i < hashes.count; i++)
        all = random_fold(all, hashes.items[i]);
    assert_int_equal(all, 0x7c213718420d4d02U);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_become_pairs),
        cmocka_unit_test(faults_are_named),
        cmocka_unit_test(keys_that_nothing_reads_are_refused),
        cmocka_unit_test(a_prompt_and_its_target_share_the_positions),
        cmocka_unit_test(a_tenth_is_held_out_with_its_answers),
        cmocka_unit_test(a_cut_beyond_the_survey_is_reported),
        cmocka_unit_test(an_empty_split_is_named),
        cmocka_unit_test(a_mixture_reads_each_source_in_its_own_way),
        cmocka_unit_test(every_cursor_resumes_with_the_same_batches),
        cmocka_unit_test(the_draws_are_pinned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
