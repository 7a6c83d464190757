/* print_pairs train|valid BATCHES KEY=VALUE...
 *
 * Prints the batches that `pawl train` would give its model, each as one line of JSON. */
#include <stdio.h>

#include "base/words.h"
#include "models/tables.h"
#include "tasks/task.h"

static Json *ids_of(const Ids *ids, const Ids *offsets, int64_t example)
{
    Json *list = json_new_array();
    for (int32_t i = offsets->items[example]; i < offsets->items[example + 1]; i++)
        json_push(list, json_new_integer(ids->items[i]));
    return list;
}

static void add_answer(Json *example, const Answer *answer)
{
    json_set(example, "task", json_new_string(answer->task));
    json_set(example, "prompt", json_new_string(answer->prompt));
    Json *references = json_set(example, "references", json_new_array());
    for (int64_t i = 0; i < answer->references.count; i++)
        json_push(references, json_new_string(answer->references.items[i]));
}

static Json *types_of(const Batch *batch, int64_t example, bool of_links)
{
    Json *list = json_new_array();
    for (int32_t i = batch->source_offsets.items[example]; i < batch->source_offsets.items[example + 1]; i++) {
        Json *types = json_push(list, json_new_array());
        const TableToken *token = &batch_table_tokens(batch)[i];
        for (int type = 0; type < (of_links ? LINK_TYPES : TOKEN_TYPES); type++)
            json_push(types, json_new_integer(of_links ? token->links[type] : token->types[type]));
    }
    return list;
}

static void print_batch(const Batch *batch)
{
    AUTO(Json) *list = json_new_array();
    for (int64_t e = 0; e < batch->examples; e++) {
        Json *example = json_push(list, json_new_object());
        json_set(example, "source", ids_of(&batch->source, &batch->source_offsets, e));
        json_set(example, "target", ids_of(&batch->target, &batch->target_offsets, e));
        if (batch->answers.count > 0)
            add_answer(example, &batch->answers.items[e]);
        if (batch->token_extras.count == 0)
            continue;
        json_set(example, "types", types_of(batch, e, false));
        json_set(example, "links", types_of(batch, e, true));
        Json *labels = json_set(example, "labels", json_new_array());
        for (int32_t i = batch->source_offsets.items[e]; i < batch->source_offsets.items[e + 1]; i++)
            json_push(labels, json_new_integer(batch_table_tokens(batch)[i].is_answer));
        json_set(example, "operator", json_new_integer(batch_table_labels(batch)[e].aggregation));
    }
    AUTO_FREE char *line = json_line(list);
    puts(line);
}

static bool print_batches(const Settings *settings, Split split, int64_t count, Error *err)
{
    ModelRequest request = model_request(settings, settings->model.name);
    request.without_weights = true;
    AUTO(StoredModel) *stored = stored_model_open(&request, NULL, err);
    AUTO(Corpus) *corpus = stored ? corpus_open(settings, NULL, NULL, NULL, err) : NULL;
    if (!corpus)
        return false;
    StreamOptions options = stream_options(settings, stored, split);
    AUTO(Stream) *stream = stream_open(corpus, &options, NULL, err);
    AUTO_BATCH batch = {0};
    while (stream && stream_next(stream, settings->optim.batch_size, &batch, err)) {
        if (batch.examples == 0 || count-- == 0)
            return true;
        print_batch(&batch);
    }
    return false;
}

int main(int count, char **words)
{
    if (count < 3)
        return ERROR_INPUT;
    Error err;
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, (const char *const *)words + 3, count - 3, NULL, &err);
    Split split = equal(words[1], "train") ? SPLIT_TRAIN : SPLIT_VALID;
    if (settings && print_batches(settings, split, strtoll(words[2], NULL, 10), &err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return (int)err.kind;
}
