/* pawl vocab: trains a vocabulary, shows how one splits text, and trims or grows a model's. */
#include <stdio.h>

#include "base/words.h"
#include "cli/cli.h"
#include "store/model/name.h"
#include "tokenizer/tokenizer.h"
#include "tools/tools.h"

typedef struct {
    const Invocation *call;
    Settings *settings;
    const char *const *operands;
} Job;

static bool print_result(const Invocation *call, const char *folder, const VocabResult *result)
{
    AUTO(Json) *json = json_new_object();
    json_set(json, "folder", json_new_string(folder));
    json_set(json, "tokens", json_new_integer(result->tokens));
    json_set(json, "sentinels", json_new_integer(result->sentinels));
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, "wrote %s: %d tokens, with %d sentinels", folder, result->tokens, result->sentinels);
    if (result->tokens_before) {
        json_set(json, "tokens_before", json_new_integer(result->tokens_before));
        buffer_printf(&text, "; there were %d", result->tokens_before);
    }
    cli_result(call, json, text.items);
    return true;
}

static bool train_new(const Job *job, Error *err)
{
    VocabResult result;
    return vocab_train(job->settings, job->operands[0], job->call->reporter, &result, err) &&
           print_result(job->call, job->operands[0], &result);
}

static Json *ids_as_json(const Tokenizer *tokenizer, const Ids *ids)
{
    Json *result = json_new_object();
    Json *numbers = json_set(result, "ids", json_new_array()), *pieces = json_set(result, "pieces", json_new_array());
    for (int64_t i = 0; i < ids->count; i++) {
        int64_t length;
        const char *piece = tokenizer_piece(tokenizer, ids->items[i], &length);
        json_push(numbers, json_new_integer(ids->items[i]));
        json_push(pieces, json_new_text(piece, length));
    }
    return result;
}

static char *ids_as_text(const Ids *ids)
{
    char *text = NEW_ARRAY(char, ids->count * sizeof "2147483647" + 1), *end = text;
    for (int64_t i = 0; i < ids->count; i++)
        end += sprintf(end, i ? " %d" : "%d", ids->items[i]);
    return text;
}

typedef struct {
    const Invocation *call;
    const Tokenizer *tokenizer;
} Encoder;

static bool print_encoded(void *encoder, const char *text, int64_t length, Error *err)
{
    const Invocation *call = ((Encoder *)encoder)->call;
    const Tokenizer *tokenizer = ((Encoder *)encoder)->tokenizer;
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode(tokenizer, text, length, ENCODE_PROMPT, &ids, err))
        return false;
    AUTO(Json) *result = call->json ? ids_as_json(tokenizer, &ids) : NULL;
    AUTO_FREE char *line = call->json ? NULL : ids_as_text(&ids);
    cli_result(call, result, line);
    return true;
}

static bool encode(const Job *job, Error *err)
{
    const char *name = job->operands[0], *text = job->operands[1];
    if (model_source(name) == SOURCE_PRESET)
        return refuse(err, "%s is a preset, which has no tokenizer; pawl vocab train makes one", name);
    AUTO_FREE char *path = model_locate(name, false, job->call->reporter, err);
    AUTO(Tokenizer) *tokenizer = path ? tokenizer_load(path, err) : NULL;
    return tokenizer && cli_each_text(text, print_encoded, &(Encoder){job->call, tokenizer}, err);
}

static bool trim(const Job *job, Error *err)
{
    VocabResult result;
    return vocab_trim(job->settings, job->operands[0], job->operands[1], job->call->reporter, &result, err) &&
           print_result(job->call, job->operands[1], &result);
}

static bool add(const Job *job, Error *err)
{
    VocabResult result;
    return vocab_add(job->settings, job->operands[0], job->operands[1], job->call->reporter, &result, err) &&
           print_result(job->call, job->operands[1], &result);
}

typedef struct {
    const char *name, *usage;
    int least, most;  /* operands */
    const char *keys; /* those that it reads, of the ones that check_keys() lists */
    bool (*run)(const Job *job, Error *err);
} Action;

#define TRAIN_USAGE "vocab train DST data.train=FILES [task=lm] [vocab.size=N] [vocab.sentinels=N]"
#define ENCODE_USAGE "vocab encode MODEL [TEXT]"
#define TRIM_USAGE "vocab trim MODEL DST data.train=FILES [vocab.size=N]"
#define ADD_USAGE "vocab add MODEL DST vocab.add=[TOKEN,...]"

static const Action actions[] = {
    {"train", TRAIN_USAGE, 1, 1, "task data.train data.valid vocab.size vocab.sentinels", train_new},
    {"encode", ENCODE_USAGE, 1, 2, "", encode},
    {"trim", TRIM_USAGE, 2, 2, "data.train vocab.size dtype model.tokenizer", trim},
    {"add", ADD_USAGE, 2, 2, "vocab.add dtype model.tokenizer", add},
};

/* The actions share one set of keys, and a key that one of them would ignore is a mistake. */
static bool check_keys(const Action *action, const Settings *settings, Error *err)
{
    static const char *const keys[] = {"data.train", "data.valid", "vocab.size",      "vocab.sentinels",
                                       "vocab.add",  "dtype",      "model.tokenizer", "task"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_given(settings, keys[i]) && !strstr(action->keys, keys[i]))
            return refuse(err, "%s has no use in pawl %s", keys[i], action->usage);
    return true;
}

static bool run_action(const Action *action, const Invocation *call, Error *err)
{
    Subcommand subcommand = vocab_subcommand;
    subcommand.usage = action->usage;
    Invocation rest = *call;
    rest.words++;
    rest.count--;
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&subcommand, &rest, operands, action->least, action->most, err);
    return settings && check_keys(action, settings, err) && action->run(&(Job){call, settings, operands}, err);
}

static int run(const Invocation *call, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        if (call->count && equal(call->words[0], actions[i].name))
            return run_action(&actions[i], call, err) ? 0 : (int)err->kind;
    refuse(err, "pawl vocab must be followed by train, encode, trim or add; see pawl vocab --help");
    return (int)err->kind;
}

const Subcommand vocab_subcommand = {
    .name = "vocab",
    .usage = TRAIN_USAGE "\n" ENCODE_USAGE "\n" TRIM_USAGE "\n" ADD_USAGE,
    .summary = "train a tokenizer, encode text, or trim or extend a model's vocabulary",
    .examples = "pawl vocab train my-vocab data.train=books.txt.gz vocab.size=8000\n"
                "pawl vocab train code-vocab data.train=src/ task=lm\n"
                "pawl vocab encode google/flan-t5-small 'The <extra_id_0> walks in the park.' --json\n"
                "pawl vocab trim google/mt5-small mt5-he-en 'data.train=[hebrew.txt,english.txt]'\n"
                "pawl vocab add google/flan-t5-small flan-chat 'vocab.add=[<user>,<reply>]'",
    .keys = COMMAND_VOCAB,
    .run = run,
};
