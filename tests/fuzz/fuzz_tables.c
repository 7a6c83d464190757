/* An input is a table, then a form feed, then a file of questions about it, which names it "t". */
#include <string.h>

#include "support/tables.h"
#include "tasks/tables/examples.h"
#include "tasks/tables/generated/generator.h"

static void make_examples(const Source *source, TableOptions options)
{
    static Tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = letter_tokenizer();
    Error err;
    AUTO(TableExamples) *examples = table_examples_new(source, tokenizer, options, &err);
    if (!examples)
        abort();
    const QuestionTally *tally = table_examples_tally(examples);
    AUTO_BATCH batch = {0};
    for (int64_t i = 0; i < tally->usable; i++) {
        batch_clear(&batch);
        if (!table_examples_add(examples, i, i, &batch, &err) || batch.source.count > tally->longest.source ||
            batch.source.count > options.rules.encoding.max_length)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *feed = size > 0 ? memchr(data, '\f', size) : NULL;
    /* A slash could name a table outside the scratch folder. */
    if (!feed || memchr(feed, '/', data + size - feed))
        return 0;
    scratch_file("data/t", data, feed - data);
    const char *path = scratch_file("data/questions.tsv", feed + 1, data + size - feed - 1);
    Error err;
    AUTO(QuestionSet) *set = questions_read(&path, 1, (TableReading){.version_1 = size % 3 == 0}, &err);
    if (set && set->tables.count > 0)
        questions_generate(set, 0, 4, size, NULL);
    ReadingRules rules = {{1 + (int64_t)size % 97, size / 3 % 3}, 63, 31, .has_links = size % 2};
    for (TableGoal goal = GOAL_CELLS; set && goal <= GOAL_MASKED_LM; goal++) {
        rules.truncates = size % 5 == 0 || goal == GOAL_MASKED_LM;
        make_examples(&(Source){.dataset.records = set}, (TableOptions){rules, goal, 2});
    }
    return 0;
}
