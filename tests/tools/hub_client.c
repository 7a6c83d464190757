/* hub_client CACHE_BYTES
 *
 * Answers each line of standard input with a line of JSON, {"result": ...} or {"error": ..., "status": ...}:
 *
 *     config ID | weights ID | open URL [COMMIT] | acquire N | prefetch N | release N */
#include <stdio.h>

#include "base/json.h"
#include "base/words.h"
#include "remote/dataset.h"
#include "remote/hub.h"

typedef struct {
    Reporter reporter;
    Json *answer;
    HubDataset *dataset;
    ShardCache *cache;
} Client;

static void keep_message(Reporter *reporter, ReportLevel level, const char *text)
{
    json_set(((Client *)reporter)->answer, level == REPORT_WARNING ? "warning" : "note", json_new_string(text));
}

static void keep_progress(Reporter *reporter, const Progress *progress)
{
    json_set(((Client *)reporter)->answer, "done", json_new_integer(progress->done));
}

static Json *open_dataset(Client *client, const char *url, const char *commit, Error *err)
{
    hub_dataset_close(client->dataset);
    const HubDataset *dataset = client->dataset = hub_dataset_open(url, commit, &client->reporter, err);
    if (!dataset)
        return NULL;
    json_set(client->answer, "commit", json_new_string(dataset->commit));
    Json *paths = json_new_array();
    for (int64_t i = 0; i < dataset->files.count; i++)
        json_push(paths, json_new_string(dataset->files.items[i].path));
    return paths;
}

static Json *obey(Client *client, const char *verb, const char *object, const char *commit, Error *err)
{
    if (equal(verb, "open"))
        return open_dataset(client, object, commit, err);
    if (equal(verb, "config") || equal(verb, "weights")) {
        AUTO_FREE char *folder = hub_fetch_model(object, equal(verb, "weights"), NULL, &client->reporter, err);
        return folder ? json_new_string(folder) : NULL;
    }
    int64_t file = strtoll(object, NULL, 10);
    if (equal(verb, "acquire")) {
        const char *path = shard_acquire(client->cache, client->dataset, file, &client->reporter, err);
        return path ? json_new_string(path) : NULL;
    }
    (equal(verb, "prefetch") ? shard_prefetch : shard_release)(client->cache, client->dataset, file);
    return json_new_bool(true);
}

int main(int count, char **words)
{
    assert(count == 2);
    AUTO(ShardCache) *cache = shard_cache_new(strtoll(words[1], NULL, 10));
    Client client = {.reporter = {.message = keep_message, .progress = keep_progress}, .cache = cache};
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        const char *verb = strtok(line, " \n"), *object = strtok(NULL, " \n"), *commit = strtok(NULL, " \n");
        AUTO(Json) *answer = client.answer = json_new_object();
        Error err = {0};
        if (!json_set(answer, "result", obey(&client, verb, object, commit, &err))) {
            json_set(answer, "error", json_new_string(err.message));
            json_set(answer, "status", json_new_integer(err.kind));
        }
        AUTO_FREE char *text = json_line(answer);
        puts(text);
        fflush(stdout);
    }
    hub_dataset_close(client.dataset);
    return 0;
}
