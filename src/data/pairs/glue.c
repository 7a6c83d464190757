#include "data/pairs/glue.h"

#include <math.h>

#include "base/words.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

#define SENTENCES "sentence1: {sentence1} sentence2: {sentence2}"

static const GlueTask tasks[] = {
    {"cola",
     {"cola sentence: {sentence}", "{label:unacceptable|acceptable}"},
     .headless = LIST_OF("source", "label", "mark", "sentence")},
    {"sst2", .hub = {"sst2 sentence: {sentence}", "{label:negative|positive}"}},
    {"mrpc",
     {"mrpc " SENTENCES, "{label:not_equivalent|equivalent}"},
     {"mrpc sentence1: {#1 String} sentence2: {#2 String}", "{Quality:not_equivalent|equivalent}"},
     .original_column = "#1 String"},
    {"qqp",
     {"qqp question1: {question1} question2: {question2}", "{label:not_duplicate|duplicate}"},
     {"qqp question1: {question1} question2: {question2}", "{is_duplicate:not_duplicate|duplicate}"},
     .original_column = "is_duplicate"},
    {"stsb", {"stsb " SENTENCES, "{label}"}, {"stsb " SENTENCES, "{score}"}, "score", .graded = true},
    {"mnli",
     {"mnli hypothesis: {hypothesis} premise: {premise}", "{label:entailment|neutral|contradiction}"},
     {"mnli hypothesis: {sentence2} premise: {sentence1}", "{gold_label:entailment|neutral|contradiction}"},
     .original_column = "sentence1"},
    {"qnli", .hub = {"qnli question: {question} sentence: {sentence}", "{label:entailment|not_entailment}"}},
    {"rte", .hub = {"rte " SENTENCES, "{label:entailment|not_entailment}"}},
    {"wnli", .hub = {"wnli " SENTENCES, "{label:not_entailment|entailment}"}},
};

const GlueTask *glue_task(const char *name)
{
    size_t stem = strcspn(name, "-");
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        if (strncasecmp(name, tasks[i].name, stem) == 0 &&
            strcasecmp(name + stem + (name[stem] == '-'), tasks[i].name + stem) == 0)
            return &tasks[i];
    return NULL;
}

void error_append_glue_tasks(Error *err)
{
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        error_append(err, "%s%s", i ? ", " : "", tasks[i].name);
}

GlueTemplates glue_templates(const GlueTask *task, const Json *row)
{
    for (JsonMember m = json_first(row); m.key && task->original_column; m = json_next(m))
        if (is_column(m.key, task->original_column))
            return task->original;
    return task->hub;
}

/* In single precision and with halves going to the even side, as TensorFlow did it. */
bool glue_round(char **target, Error *err)
{
    char *rest;
    float score = strtof(*target, &rest);
    if (!is_blank(rest, strlen(rest)) || !(score >= 0 && score <= 5))
        return refuse(err, "the score \"%.*s\" is not a number from 0 to 5, such as 3.8",
                      (int)min64(strcspn(*target, "\n\033"), 20), *target);
    free(*target);
    *target = string_format("%.1f", nearbyintf(score * 5) / 5);
    return true;
}
