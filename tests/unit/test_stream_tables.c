/* Questions about tables through the stream: order, holding out, resuming, and masked LM. */
#include "support/streams.h"
#include "support/tables.h"
#include "tasks/tables/dataset.h"

enum { TABLES = 110, HELD_OUT_TABLES = 11, PER_TABLE = 2, TRAINED = (TABLES - HELD_OUT_TABLES) * PER_TABLE };

static Opening opening_for(TableGoal goal, Split split)
{
    return (Opening){.split = split, .max_positions = 96, .goal = goal};
}

static int write_data(void **state)
{
    (void)state;
    AUTO_FREE Buffer questions = {0};
    buffer_printf(&questions, "position,table_file,question,answer\n");
    for (int t = 0; t < TABLES; t++) {
        AUTO_FREE char *name = string_format("t%d.csv", t);
        AUTO_FREE char *table = string_format("name,age,note\nann,%d,a b c\nbob,7,de f\ncy,8,g\n", t + 10);
        scratch_text(name, table);
        buffer_printf(&questions, "0,%s,who is it,ann\n1,%s,and who is not so old as that one in all of it,bob\n", name,
                      name);
    }
    scratch_text("q.csv", questions.items);
    return 0;
}

#define DATA "task=tables data.train=@q.csv"

static int by_hash(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void each_epoch_has_each_question_once(void **state)
{
    (void)state;
    AUTO(Flow) *flow = flow_open(opening_for(GOAL_CELLS, SPLIT_TRAIN), DATA);
    AUTO(Flow) *reseeded = flow_open(opening_for(GOAL_CELLS, SPLIT_TRAIN), DATA " seed=5");
    assert_contains(flow->said.text, "198 of 198 questions used, on 99 tables");
    AUTO_FREE Hashes first = flow_hashes(flow, TRAINED, 50);
    AUTO_FREE Hashes second = flow_hashes(flow, TRAINED, 7);
    AUTO_FREE Hashes other = flow_hashes(reseeded, TRAINED, 50);
    assert_memory_not_equal(first.items, second.items, TRAINED * sizeof(uint64_t));
    assert_memory_not_equal(first.items, other.items, TRAINED * sizeof(uint64_t));
    qsort(first.items, TRAINED, sizeof(uint64_t), by_hash);
    qsort(second.items, TRAINED, sizeof(uint64_t), by_hash);
    assert_same_hashes(first.items, second.items, TRAINED);
    for (int i = 1; i < TRAINED; i++)
        assert_int_not_equal(first.items[i - 1], first.items[i]);

    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, 150, &batch, &err) && stream_next(flow->stream, 150, &batch, &err), err);
    assert_int_equal(batch.examples, TRAINED - 150);
}

static void a_tenth_of_the_tables_is_held_out_with_their_conversations(void **state)
{
    (void)state;
    AUTO(Flow) *flow = flow_open(opening_for(GOAL_CELLS, SPLIT_VALID), DATA);
    AUTO_FREE AskedQuestions asked = stream_questions(flow->stream);
    assert_int_equal(asked.count, HELD_OUT_TABLES * PER_TABLE);
    AUTO(Flow) *training = flow_open(opening_for(GOAL_CELLS, SPLIT_TRAIN), DATA);
    AUTO_FREE AskedQuestions trained = stream_questions(training->stream);
    for (int64_t i = 0; i < trained.count; i++)
        for (int64_t j = 0; j < asked.count; j++)
            assert_string_not_equal(trained.items[i].table->path, asked.items[j].table->path);

    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, 100, &batch, &err), err);
    assert_int_equal(batch.examples, asked.count);
    assert_int_equal(batch.token_extras.count, batch.source.count * sizeof(TableToken));
    for (int32_t e = 0; e < batch.examples; e++)
        for (int32_t t = batch.source_offsets.items[e]; t < batch.source_offsets.items[e + 1]; t++) {
            const TableToken *token = &batch_table_tokens(&batch)[t];
            int32_t name_row = token->types[TOKEN_COLUMN] == 1 ? token->types[TOKEN_ROW] : 0;
            assert_int_equal(token->is_answer, name_row == 1 + e % 2);
            assert_int_equal(token->types[TOKEN_PREVIOUS_ANSWER], name_row == 1 && e % 2);
        }
    assert_ok(stream_next(flow->stream, 100, &batch, &err), err);
    assert_int_equal(batch.examples, 0);
}

/* The numbers of the people whom the questions' tables hold. */
static HashSet people_seen(Split split, const char *words)
{
    AUTO(Flow) *flow = flow_open(opening_for(GOAL_OPERATORS, split), "%s", words);
    AUTO_FREE AskedQuestions asked = stream_questions(flow->stream);
    HashSet people = {0};
    for (int64_t i = 0; i < asked.count; i++)
        for (int64_t row = 0; row < asked.items[i].table->rows; row++)
            hash_set_add(&people, strtoull(table_cell(asked.items[i].table, row, 1), NULL, 10));
    return people;
}

static void generated_questions_are_held_out_by_tables_or_else_by_rows(void **state)
{
    (void)state;
    for (int t = 0; t < 10; t++) {
        AUTO_FREE char *name = string_format("people/%d.csv", t);
        AUTO_FREE Buffer table = {0};
        buffer_printf(&table, "name,age\n");
        for (int row = 1; row <= 50; row++)
            buffer_printf(&table, "%c%c,%d\n", 'a' + row / 26, 'a' + row % 26, 50 * t + row);
        scratch_text(name, table.items);
    }
    static const struct {
        const char *words;
        int64_t trained, held_out;
    } cases[] = {{"task=tables data.generated_questions=200 data.train=@people", 450, 50},
                 {"task=tables data.generated_questions=200 data.train=@people/3.csv", 45, 5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_HASH_SET trained = people_seen(SPLIT_TRAIN, cases[i].words);
        AUTO_HASH_SET held_out = people_seen(SPLIT_VALID, cases[i].words);
        assert_true(trained.count == cases[i].trained && held_out.count == cases[i].held_out);
        for (uint64_t person = 1; person <= 500; person++)
            assert_false(hash_set_has(&trained, person) && hash_set_has(&held_out, person));
    }
}

static void of_one_table_a_tenth_of_the_conversations_is_held_out(void **state)
{
    (void)state;
    AUTO_FREE Buffer questions = {0};
    buffer_printf(&questions, "position,table_file,question,answer\n");
    for (int i = 0; i < 40; i++)
        buffer_printf(&questions, "0,t0.csv,who is %d,ann\n1,t0.csv,and who else,bob\n", i);
    scratch_text("one.csv", questions.items);
    AUTO(Flow) *flow = flow_open(opening_for(GOAL_CELLS, SPLIT_VALID), "task=tables data.train=@one.csv");
    AUTO_FREE AskedQuestions asked = stream_questions(flow->stream);
    assert_int_equal(asked.count, 8);
    for (int64_t i = 0; i < asked.count; i++)
        assert_int_equal(asked.items[i].question->position, i % 2);
    AUTO(Flow) *training = flow_open(opening_for(GOAL_CELLS, SPLIT_TRAIN), "task=tables data.train=@one.csv");
    AUTO_FREE AskedQuestions trained = stream_questions(training->stream);
    assert_int_equal(trained.count, 72);
}

static void a_resumed_stream_goes_on_alike(void **state)
{
    (void)state;
    Opening opening = opening_for(GOAL_MASKED_LM, SPLIT_TRAIN);
    AUTO(Flow) *flow = flow_open(opening, DATA);
    const int64_t stretches[] = {5, TRAINED - 5, TRAINED + 1, 9};
    for (size_t i = 0; i < COUNT_OF(stretches); i++) {
        AUTO_SAVED saved = flow_save(flow);
        opening.from = saved;
        AUTO(Flow) *resumed = flow_open(opening, DATA);
        AUTO_FREE Hashes expected = flow_hashes(flow, stretches[i], 8);
        AUTO_FREE Hashes found = flow_hashes(resumed, stretches[i], 3);
        assert_same_hashes(found.items, expected.items, stretches[i]);
    }
}

static void a_changed_table_is_not_the_runs_data(void **state)
{
    (void)state;
    scratch_text("own.csv", "table,question,answer\nmine.csv,who,ann\n");
    scratch_text("mine.csv", "name,age\nann,1\n");
    Opening opening = opening_for(GOAL_CELLS, SPLIT_TRAIN);
    AUTO(Flow) *flow = flow_open(opening, "task=tables data.train=@own.csv");
    AUTO_SAVED saved = flow_save(flow);
    opening.from = saved;
    scratch_text("mine.csv", "name;age\r\nann;1\r\n");
    flow_close(flow_open(opening, "task=tables data.train=@own.csv"));
    scratch_text("mine.csv", "name,age\nann,2\n");
    Error err;
    assert_refused(flow_try(opening, &err, "task=tables data.train=@own.csv"), err, "own.csv names has changed");
}

static void questions_that_are_not_used_are_named(void **state)
{
    (void)state;
    scratch_text("some.csv", "table,question,answer\nt0.csv,a,ann\nt0.csv,b,3\nlost.csv,c,ann\nt0.csv,d,dan\n");
    Error err;
    assert_refused(flow_try(opening_for(GOAL_CELLS, SPLIT_TRAIN), &err, "task=tables data.train=@some.csv"), err,
                   "some.csv, line 4: there is no table file");
    const char *skipping = "task=tables data.train=@some.csv data.on_error=skip";
    AUTO(Flow) *cells = flow_open(opening_for(GOAL_CELLS, SPLIT_TRAIN), "%s", skipping);
    assert_contains(cells->said.text, "1 of 4 questions used");
    assert_contains(cells->said.text, "some.csv, lines 3, 5: the answer is no cell");
    assert_int_equal(stream_skipped(cells->stream), 1);
    AUTO(Flow) *weak = flow_open(opening_for(GOAL_WEAK, SPLIT_TRAIN), "%s", skipping);
    assert_contains(weak->said.text, "2 of 4 questions used");
    assert_refused(flow_try(opening_for(GOAL_CLASSES, SPLIT_TRAIN), &err, "%s", skipping), err,
                   "there is no class_index");
}

static bool share_a_cell(const TableToken *a, const TableToken *b)
{
    return a->types[TOKEN_SEGMENT] && a->types[TOKEN_ROW] == b->types[TOKEN_ROW] &&
           a->types[TOKEN_COLUMN] == b->types[TOKEN_COLUMN];
}

static void masked_lm_hides_whole_cells_at_its_rates(void **state)
{
    (void)state;
    Opening opening = opening_for(GOAL_MASKED_LM, SPLIT_TRAIN);
    opening.max_positions = 48;
    AUTO(Flow) *flow = flow_open(opening, DATA);
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, TRAINED, &batch, &err), err);
    assert_memory_equal(batch.source_offsets.items, batch.target_offsets.items, (TRAINED + 1) * sizeof(int32_t));
    for (int64_t e = 0; e < TRAINED; e++)
        assert_in_range(batch.source_offsets.items[e + 1] - batch.source_offsets.items[e], 20, 48);
    int64_t hidden = 0, masked = 0, unchanged = 0;
    for (int64_t t = 1; t < batch.source.count; t++) {
        int32_t label = batch.target.items[t];
        if (share_a_cell(&batch_table_tokens(&batch)[t], &batch_table_tokens(&batch)[t - 1]))
            assert_int_equal(label == IGNORED_LABEL, batch.target.items[t - 1] == IGNORED_LABEL);
        assert_true(label == IGNORED_LABEL || label > LETTER_MASK);
        hidden += label != IGNORED_LABEL;
        masked += batch.source.items[t] == LETTER_MASK;
        unchanged += batch.source.items[t] == label;
    }
    assert_in_range(100 * hidden / batch.source.count, 14, 15);
    assert_in_range(100 * masked / hidden, 76, 83); /* three deviations, of some 1,400 */
    assert_in_range(100 * unchanged / hidden, 7, 12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_has_each_question_once),
        cmocka_unit_test(a_tenth_of_the_tables_is_held_out_with_their_conversations),
        cmocka_unit_test(generated_questions_are_held_out_by_tables_or_else_by_rows),
        cmocka_unit_test(of_one_table_a_tenth_of_the_conversations_is_held_out),
        cmocka_unit_test(a_resumed_stream_goes_on_alike),
        cmocka_unit_test(a_changed_table_is_not_the_runs_data),
        cmocka_unit_test(questions_that_are_not_used_are_named),
        cmocka_unit_test(masked_lm_hides_whole_cells_at_its_rates),
    };
    return cmocka_run_group_tests(tests, write_data, NULL);
}
