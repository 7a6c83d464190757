/* The new weights are a view of the old, made a row at a time as they are read. */
#include "store/model/resize_vocabulary.h"

#include "base/words.h"
#include "data/vocabulary.h"
#include "models/adapt.h"
#include "store/model/generation_config.h"
#include "store/model/notices.h"
#include "tokenizer/resize.h"

typedef struct {
    TensorSet tensors;
    const Model *model;
    TensorSet *old_weights;
    Ancestry rows;
} Resized;

/* Columns [column, column + count) of one row. */
static bool read_row(const Resized *resized, int index, int64_t width, int64_t row, int64_t column, int64_t count,
                     float *out, Error *err)
{
    TensorSet *old = resized->old_weights;
    const int32_t *sources = resized->rows.sources.items;
    int64_t start = row ? resized->rows.ends.items[row - 1] : 0, end = resized->rows.ends.items[row];
    if (!old->read(old, index, sources[start] * width + column, count, out, err))
        return false;
    if (end - start == 1)
        return true;
    AUTO_FREE float *other = NEW_ARRAY(float, count);
    for (int64_t known = 1; start + known < end; known++) {
        if (!old->read(old, index, sources[start + known] * width + column, count, other, err))
            return false;
        for (int64_t i = 0; i < count; i++)
            out[i] += (other[i] - out[i]) / (float)(known + 1);
    }
    return true;
}

static bool read_resized(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    const Resized *resized = (Resized *)self;
    if (!resized->model->params.items[index].row_is_token)
        return resized->old_weights->read(resized->old_weights, index, first, count, out, err);
    int64_t width = tensor_elements(&self->infos[index]) / self->infos[index].shape[0];
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t row = (first + done) / width, column = (first + done) % width;
        length = min64(width - column, count - done);
        if (!read_row(resized, index, width, row, column, length, out + done, err))
            return false;
    }
    return true;
}

static void close_resized(TensorSet *self)
{
    Resized *resized = (Resized *)self;
    tensors_close(resized->old_weights);
    ancestry_free(&resized->rows);
    free((void *)self->infos);
    free(resized);
}

/* Takes the stored model's weights and the ancestry's contents. */
static TensorSet *resized_weights(StoredModel *stored, Ancestry *rows)
{
    int count = stored->weights->count;
    TensorInfo *infos = NEW_ARRAY(TensorInfo, count);
    for (int i = 0; i < count; i++) {
        infos[i] = stored->weights->infos[i];
        if (stored->model->params.items[i].row_is_token)
            infos[i].shape[0] = rows->ends.count;
    }
    Resized *resized = NEW(Resized);
    *resized = (Resized){{count, infos, read_resized, close_resized}, stored->model, stored->weights, *rows};
    *rows = (Ancestry){0};
    return &resized->tensors;
}

/* An id or a list of them, after the change; NULL if one of them has gone. */
static Json *renumbered(const Json *ids, const Ancestry *rows)
{
    if (json_kind(ids) == JSON_ARRAY) {
        AUTO(Json) *list = json_new_array();
        for (int64_t i = 0; i < json_length(ids); i++)
            if (!json_push(list, renumbered(json_at(ids, i), rows)))
                return NULL;
        return TAKE(list);
    }
    int64_t id = json_as_integer(ids, -1);
    for (int64_t row = 0; row < rows->ends.count && id >= 0; row++)
        if (rows->sources.items[rows->ends.items[row] - 1] == id)
            return json_new_integer(row);
    return NULL;
}

static bool resize_model(Model *model, const Ancestry *rows, bool renumber, Error *err)
{
    AUTO(Json) *config = json_clone(model->config);
    json_set(config, "vocab_size", json_new_integer(rows->ends.count));
    for (JsonMember m = json_first(model->config); m.key && renumber; m = json_next(m)) {
        bool holds_ids = ends_with(m.key, "_token_id") && m.value && json_as_integer(m.value, 0) >= 0;
        if (holds_ids && !json_set(config, m.key, renumbered(m.value, rows)))
            return refuse(err, "the config's %s names a token that is not special, and that trimming would drop",
                          m.key);
    }
    return model_reconfigure(model, config, err);
}

/* Takes the tokenizer, even on failure. */
static bool change_vocabulary(StoredModel *stored, Tokenizer *given, Ancestry *rows, bool renumber, Error *err)
{
    AUTO(Tokenizer) *tokenizer = given;
    if (!resize_model(stored->model, rows, renumber, err))
        return false;
    notices_derive(stored->notices);
    if (stored->weights)
        stored->weights = resized_weights(stored, rows);
    if (renumber)
        generation_config_forget_ids(stored->generation);
    tokenizer_free(stored->tokenizer);
    stored->tokenizer = TAKE(tokenizer);
    return true;
}

typedef struct {
    const Tokenizer *tokenizer;
    int64_t *uses;
    int64_t total;
} Census;

static bool count_uses(void *context, const char *text, int64_t length, Error *err)
{
    Census *census = context;
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode(census->tokenizer, text, length, ENCODE_CORPUS, &ids, err))
        return false;
    for (int64_t i = 0; i < ids.count; i++)
        census->uses[ids.items[i]]++;
    census->total += ids.count;
    return true;
}

bool stored_model_trim(StoredModel *stored, Corpus *corpus, int64_t pieces, Reporter *reporter, Error *err)
{
    AUTO_FREE int64_t *uses = NEW_ARRAY(int64_t, tokenizer_vocabulary(stored->tokenizer)->size);
    Census census = {stored->tokenizer, uses, 0};
    if (!corpus_visit(corpus, count_uses, &census, reporter, err))
        return false;
    if (!census.total)
        return refuse(err, "data.train holds no text");
    AUTO_ANCESTRY rows = {0};
    int64_t lost;
    Tokenizer *tokenizer = tokenizer_trim(stored->tokenizer, uses, pieces, &rows, &lost, err);
    if (tokenizer && lost)
        report_note(reporter,
                    "vocab.size=%" PRId64 " leaves out pieces that made up %.2g%% of the corpus's tokens; "
                    "that text is now split into smaller ones",
                    pieces, 100.0 * lost / census.total);
    return tokenizer && change_vocabulary(stored, tokenizer, &rows, true, err);
}

/* New tokens first take the rows that only padded the embedding. The rest of those stay. */
static bool extend(StoredModel *stored, Tokenizer *grown, Ancestry *rows, Error *err)
{
    for (int32_t row = (int32_t)rows->ends.count; row < stored->model->vocabulary; row++)
        ancestry_add(rows, &row, 1);
    return change_vocabulary(stored, grown, rows, false, err);
}

bool stored_model_grow(StoredModel *stored, const Strings *tokens, Reporter *reporter, Error *err)
{
    AUTO_ANCESTRY rows = {0};
    AUTO(Tokenizer) *tokenizer = tokenizer_grow(stored->tokenizer, tokens, &rows, err);
    if (!tokenizer)
        return error_in(err, "vocab.add");
    int64_t added = rows.ends.count - tokenizer_vocabulary(stored->tokenizer)->size;
    if (added == 0)
        return refuse(err, "vocab.add: the vocabulary already has every one of these tokens");
    if (added < tokens->count)
        report_note(reporter, "left out %" PRId64 " of the tokens, which the vocabulary already has",
                    tokens->count - added);
    return extend(stored, TAKE(tokenizer), &rows, err);
}

bool stored_model_add_characters(StoredModel *stored, const Strings *characters, Error *err)
{
    AUTO_ANCESTRY rows = {0};
    Tokenizer *tokenizer = tokenizer_add_characters(stored->tokenizer, characters, &rows, err);
    if (!tokenizer || !extend(stored, tokenizer, &rows, err))
        return false;
    model_unfreeze_embeddings(stored->model);
    return true;
}
