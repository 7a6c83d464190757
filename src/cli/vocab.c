/* pawl vocab: trains a vocabulary, shows how one splits text, and trims or grows a model's. */
#include <stdio.h>

#include "base/words.h"
#include "cli/cli.h"
#include "data/vocabulary.h"
#include "models/family.h"
#include "store/model/name.h"
#include "store/model/resize_vocabulary.h"

typedef struct {
    const Invocation *call;
    Settings *settings;
    const char *const *operands;
} Job;

/* `before` is the size of the vocabulary that this one was made from, or 0. */
static void print_vocabulary(const Invocation *call, const char *folder, const Tokenizer *tokenizer, int32_t before)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    AUTO(Json) *result = json_new_object();
    json_set(result, "folder", json_new_string(folder));
    json_set(result, "tokens", json_new_integer(vocabulary->size));
    json_set(result, "sentinels", json_new_integer(vocabulary->sentinel_count));
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, "wrote %s: %d tokens, with %d sentinels", folder, vocabulary->size,
                  vocabulary->sentinel_count);
    if (before) {
        json_set(result, "tokens_before", json_new_integer(before));
        buffer_printf(&text, "; there were %d", before);
    }
    cli_result(call, result, text.items);
}

static bool train(const Job *job, Error *err)
{
    Settings *settings = job->settings;
    if (settings->task != TASK_PT && settings->task != TASK_LM)
        return refuse(err, "a vocabulary is trained for task=pt or task=lm, not for task=%s",
                      settings_text(settings, "task"));
    if (!settings_check_task(settings, err))
        return false;
    AUTO(Corpus) *corpus = corpus_open(settings, NULL, NULL, job->call->reporter, err);
    AUTO(Staging) *staging = corpus ? staging_begin(disk_system(), job->operands[0], err) : NULL;
    AUTO(Tokenizer) *tokenizer = staging ? vocabulary_train(corpus, settings, job->call->reporter, err) : NULL;
    if (!tokenizer || !model_folder_write_tokenizer(staging, tokenizer, err) || !staging_publish(staging, err))
        return false;
    print_vocabulary(job->call, job->operands[0], tokenizer, 0);
    return true;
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

typedef bool Change(const Job *job, StoredModel *stored, Error *err);

/* Writes MODEL, once changed, to DST. */
static bool rewrite(const Job *job, Change *change, Error *err)
{
    const char *source = job->operands[0], *destination = job->operands[1];
    ModelRequest request = model_request(job->settings, source);
    request.merged = true;
    AUTO(StoredModel) *stored = stored_model_open(&request, job->call->reporter, err);
    if (!stored)
        return false;
    if (!stored->weights)
        return refuse(err, "%s has no weights", source);
    if (!stored->tokenizer)
        return refuse(err, "%s has no tokenizer; name one with model.tokenizer", source);
    int32_t before = tokenizer_vocabulary(stored->tokenizer)->size;
    DType type = job->settings->dtype == STORE_BF16 ? TYPE_BF16 : TYPE_F32;
    AUTO(Staging) *staging = staging_begin(disk_system(), destination, err);
    if (!staging || !change(job, stored, err) ||
        !model_folder_write(staging, stored->model, stored->tokenizer, stored->weights, type, err) ||
        !staging_publish(staging, err))
        return false;
    print_vocabulary(job->call, destination, stored->tokenizer, before);
    return true;
}

static bool keep_used_pieces(const Job *job, StoredModel *stored, Error *err)
{
    if (!stored->model->family->has_encoder) /* its text is read with the line breaks, as in training */
        settings_choose_task(job->settings, "lm");
    Settings settings = *job->settings;
    AUTO(Json) *none = json_new_string("none");
    settings.data.valid = none; /* documents that a run would hold out need their pieces too */
    AUTO(Corpus) *corpus = corpus_open(&settings, NULL, NULL, job->call->reporter, err);
    return corpus && stored_model_trim(stored, corpus, settings.vocab.size, job->call->reporter, err);
}

static bool trim(const Job *job, Error *err)
{
    if (!job->settings->data.train)
        return refuse(err, "name the text whose pieces are to stay, as in data.train=corpus.txt");
    return rewrite(job, keep_used_pieces, err);
}

static bool append_tokens(const Job *job, StoredModel *stored, Error *err)
{
    const Json *given = job->settings->vocab.add;
    bool is_list = json_kind(given) == JSON_ARRAY;
    AUTO_STRINGS tokens = {0};
    for (int64_t i = 0; i < (is_list ? json_length(given) : 1); i++) {
        const char *text = json_as_string(is_list ? json_at(given, i) : given, "");
        if (!*text)
            return refuse(err, "vocab.add: item %" PRId64 " should be some text; put quotes around it", i + 1);
        if (!is_list && strchr(text, ',') && text[1])
            return refuse(
                err, "vocab.add has a comma: put several tokens in brackets, [a,b], and one in quotes too, [\"a,b\"]");
        ARRAY_PUSH(&tokens, string_copy(text));
    }
    return stored_model_grow(stored, &tokens, job->call->reporter, err);
}

static bool grow(const Job *job, Error *err)
{
    if (!json_length(job->settings->vocab.add))
        return refuse(err, "name the tokens to add, as in 'vocab.add=[<user>,<reply>]'");
    return rewrite(job, append_tokens, err);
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
    {"train", TRAIN_USAGE, 1, 1, "task data.train data.valid vocab.size vocab.sentinels", train},
    {"encode", ENCODE_USAGE, 1, 2, "", encode},
    {"trim", TRIM_USAGE, 2, 2, "data.train vocab.size dtype model.tokenizer", trim},
    {"add", ADD_USAGE, 2, 2, "vocab.add dtype model.tokenizer", grow},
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
