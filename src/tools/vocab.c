/* Trains a vocabulary, and trims or grows a model's. */
#include "data/vocabulary.h"
#include "models/family.h"
#include "store/model/notices.h"
#include "store/model/resize_vocabulary.h"
#include "tasks/task.h"
#include "tools/tools.h"

static VocabResult result_of(const Tokenizer *tokenizer, int32_t tokens_before)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    return (VocabResult){vocabulary->size, vocabulary->sentinel_count, tokens_before};
}

bool vocab_train(Settings *settings, const char *destination, Reporter *reporter, VocabResult *result, Error *err)
{
    if (task_of(settings)->fine_tunes)
        return refuse(err, "a vocabulary is trained for task=pt or task=lm, not for task=%s",
                      settings_text(settings, "task"));
    if (!settings_check_task(settings, err))
        return false;
    AUTO(Corpus) *corpus = corpus_open(settings, NULL, NULL, reporter, err);
    AUTO(Staging) *staging = corpus ? staging_begin(disk_system(), destination, err) : NULL;
    AUTO(Tokenizer) *tokenizer = staging ? vocabulary_train(corpus, settings, reporter, err) : NULL;
    if (!tokenizer || !model_folder_write_tokenizer(staging, tokenizer, err) || !staging_publish(staging, err))
        return false;
    *result = result_of(tokenizer, 0);
    return true;
}

typedef bool Change(Settings *settings, StoredModel *stored, Reporter *reporter, Error *err);

/* Writes `source`, once changed, to `destination`. */
static bool rewrite(Change *change, Settings *settings, const char *source, const char *destination, Reporter *reporter,
                    VocabResult *result, Error *err)
{
    if (!check_written_type(settings, err))
        return false;
    ModelRequest request = model_request(settings, source);
    request.merged = true;
    AUTO(StoredModel) *stored = stored_model_open(&request, reporter, err);
    if (!stored)
        return false;
    if (!stored->weights)
        return refuse(err, "%s has no weights", source);
    if (!stored->tokenizer)
        return refuse(err, "%s has no tokenizer; name one with model.tokenizer", source);
    int32_t before = tokenizer_vocabulary(stored->tokenizer)->size;
    DType type = settings->dtype == STORE_BF16 ? TYPE_BF16 : TYPE_F32;
    AUTO(Staging) *staging = staging_begin(disk_system(), destination, err);
    if (!staging || !change(settings, stored, reporter, err) ||
        !model_folder_write(staging, stored->model, stored->tokenizer, stored->generation, stored->weights, type,
                            err) ||
        !notices_write(staging, stored->notices, err) || !staging_publish(staging, err))
        return false;
    *result = result_of(stored->tokenizer, before);
    return true;
}

static bool keep_used_pieces(Settings *settings, StoredModel *stored, Reporter *reporter, Error *err)
{
    if (!stored->model->family->has_encoder) /* its text is read with the line breaks, as in training */
        settings_choose_task(settings, "lm");
    Settings all = *settings;
    AUTO(Json) *none = json_new_string("none");
    all.data.valid = none; /* documents that a run would hold out need their pieces too */
    AUTO(Corpus) *corpus = corpus_open(&all, NULL, NULL, reporter, err);
    return corpus && stored_model_trim(stored, corpus, all.vocab.size, reporter, err);
}

bool vocab_trim(Settings *settings, const char *source, const char *destination, Reporter *reporter,
                VocabResult *result, Error *err)
{
    if (!settings->data.train)
        return refuse(err, "name the text whose pieces are to stay, as in data.train=corpus.txt");
    return rewrite(keep_used_pieces, settings, source, destination, reporter, result, err);
}

static bool append_tokens(Settings *settings, StoredModel *stored, Reporter *reporter, Error *err)
{
    const Json *given = settings->vocab.add;
    bool is_list = json_kind(given) == JSON_ARRAY;
    AUTO_STRINGS tokens = {0};
    for (int64_t i = 0; i < json_item_count(given); i++) {
        const char *text = json_as_string(json_item(given, i), "");
        if (!*text)
            return refuse(err, "vocab.add: item %" PRId64 " should be some text; put quotes around it", i + 1);
        if (!is_list && strchr(text, ',') && text[1])
            return refuse(
                err, "vocab.add has a comma: put several tokens in brackets, [a,b], and one in quotes too, [\"a,b\"]");
        ARRAY_PUSH(&tokens, string_copy(text));
    }
    return stored_model_grow(stored, &tokens, reporter, err);
}

bool vocab_add(Settings *settings, const char *source, const char *destination, Reporter *reporter, VocabResult *result,
               Error *err)
{
    if (!json_length(settings->vocab.add)) {
        refuse(err, "name the tokens to add");
        error_hint(err, ", as in ", hint_word("vocab.add=[<user>,<reply>]"));
        return false;
    }
    return rewrite(append_tokens, settings, source, destination, reporter, result, err);
}
