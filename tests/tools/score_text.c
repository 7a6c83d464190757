/* score_text [METRICS]
 *
 * Each line of standard input is a list of {"text", "references"}, with any of "prompt", "target", "task" and
 * "benchmark"; prints its scores. Without METRICS, each line is a word; prints its stem. */
#include <stdio.h>

#include "base/words.h"
#include "eval/metrics/metrics.h"
#include "eval/metrics/rouge.h"

static char *member_copy(const Json *object, const char *key)
{
    return json_has(object, key) ? string_copy(json_as_string(json_get(object, key), "")) : NULL;
}

static char *scores_of(const Json *list, MetricChoice choice)
{
    AUTO_PREDICTIONS predictions = {0};
    for (int64_t i = 0; i < json_length(list); i++) {
        const Json *item = json_at(list, i), *references = json_get(item, "references");
        Answer answer = {member_copy(item, "task"), member_copy(item, "prompt"),
                         .benchmark = json_as_string(json_get(item, "benchmark"), NULL)};
        for (int64_t r = 0; r < json_length(references); r++)
            ARRAY_PUSH(&answer.references, string_copy(json_as_string(json_at(references, r), "")));
        ARRAY_PUSH(&predictions, {answer, member_copy(item, "text"), .target = member_copy(item, "target")});
    }
    AUTO(Json) *scores = metrics_score(&predictions, choice, NULL);
    return json_line(scores);
}

static bool answer_line(char *line, const char *metrics, Error *err)
{
    if (!metrics) {
        stem_word(line);
        puts(line);
        return true;
    }
    AUTO(Json) *names = json_new_string(metrics), *list = NULL;
    MetricChoice choice;
    if (!metrics_choose(names, &choice, err) || !json_parse(line, (int64_t)strlen(line), &list, NULL, err))
        return false;
    AUTO_FREE char *scores = scores_of(list, choice);
    puts(scores);
    return true;
}

int main(int count, char **words)
{
    AUTO_FREE char *line = NULL;
    Error err;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        if (!answer_line(line, count > 1 ? words[1] : NULL, &err)) {
            fprintf(stderr, "%s\n", err.message);
            return err.kind;
        }
    }
    return 0;
}
