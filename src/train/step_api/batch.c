#include "train/step_api/batch.h"

#include <string.h>

#include "models/family.h"

enum { MOST_LENGTH = 1 << 20, MOST_PADDED_TOKENS = 1 << 25 };

/* The struct as libpawl.so.0 first had it. */
static const size_t LEAST_SIZE = offsetof(pawl_batch, labels) + sizeof(const int32_t *);

static bool take_members(pawl_batch *known, const pawl_batch *given, Error *err)
{
    if (given->size < LEAST_SIZE || given->size > KIB)
        return refuse(err, "the batch's size is %zu; set it to sizeof(pawl_batch)", given->size);
    for (size_t byte = sizeof *known; byte < given->size; byte++)
        if (((const char *)given)[byte])
            return refuse(err, "the batch sets a member that is newer than this library, pawl %s", pawl_version());
    memcpy(known, given, min64(given->size, sizeof *known));
    return true;
}

static bool check_members(const pawl_batch *b, const Model *model, Error *err)
{
    bool encodes = b->encoder_ids || b->encoder_embeddings,
         decodes = b->decoder_ids || b->decoder_embeddings || b->labels;
    if (b->examples == 0)
        return refuse(err, "the batch has no examples");
    if (!model->family->has_encoder && (encodes || b->encoder_states || b->encoder_lengths))
        return refuse(err, "the model has no encoder, so its whole text belongs in decoder_ids");
    if (model->family->has_encoder && (!b->encoder_lengths || encodes == (b->encoder_states != NULL)))
        return refuse(err, "the batch needs encoder_lengths, and either encoder_states or else encoder_ids, "
                           "encoder_embeddings or both");
    if (decodes != (b->decoder_lengths != NULL) || (!decodes && !encodes))
        return refuse(err, "the decoder needs decoder_lengths, and labels, decoder_ids or decoder_embeddings");
    return true;
}

static bool read_lengths(StackInput *stack, const char *name, const int32_t *lengths, size_t examples,
                         const Model *model, Error *err)
{
    int64_t most = model->max_positions ? model->max_positions : MOST_LENGTH;
    ARRAY_PUSH(&stack->offsets, 0);
    for (size_t e = 0; e < examples; e++) {
        if (lengths[e] < 1 || lengths[e] > most)
            return refuse(err, "%s_lengths[%zu] is %" PRId32 ", and must be from 1 to %" PRId64, name, e, lengths[e],
                          most);
        stack->longest = max64(stack->longest, lengths[e]);
        if (examples > (size_t)(MOST_PADDED_TOKENS / stack->longest))
            return refuse(err, "%zu examples of up to %" PRId64 " tokens are too many for one batch", examples,
                          stack->longest);
        ARRAY_PUSH(&stack->offsets, stack->offsets.items[e] + lengths[e]);
    }
    return true;
}

static bool check_id(const char *name, const char *member, int64_t index, int32_t id, const Model *model, Error *err)
{
    return (id >= 0 && id < model->vocabulary) ||
           refuse(err, "%s%s[%" PRId64 "] is %" PRId32 ", and the model's ids are from 0 to %" PRId64, name, member,
                  index, id, model->vocabulary - 1);
}

static bool read_stack(StackInput *stack, const char *name, const int32_t *lengths, const int32_t *ids,
                       bool has_embeddings, size_t examples, const Model *model, Error *err)
{
    if (!lengths)
        return true;
    if (!read_lengths(stack, name, lengths, examples, model, err))
        return false;
    for (int64_t t = 0; t < stack->offsets.items[examples]; t++) {
        bool is_fed = !ids || (has_embeddings && ids[t] == PAWL_NO_ID);
        if (!is_fed && !check_id(name, "_ids", t, ids[t], model, err))
            return false;
        ARRAY_PUSH(&stack->ids, is_fed ? PAWL_NO_ID : ids[t]);
    }
    return true;
}

static bool read_labels(CallerBatch *batch, const Model *model, Error *err)
{
    const int32_t *labels = batch->given.labels;
    for (int64_t t = 0; labels && t < batch->decoder.ids.count; t++) {
        if (labels[t] != PAWL_NO_LABEL && !check_id("", "labels", t, labels[t], model, err))
            return false;
        batch->labelled += labels[t] != PAWL_NO_LABEL;
    }
    return true;
}

static void shift_labels(StackInput *decoder, const int32_t *labels, const Model *model)
{
    for (int64_t t = 1; t < decoder->ids.count; t++)
        decoder->ids.items[t] = labels[t - 1] == PAWL_NO_LABEL ? model->pad : labels[t - 1];
    for (int64_t e = 0; e + 1 < decoder->offsets.count; e++)
        decoder->ids.items[decoder->offsets.items[e]] = model->start;
}

bool caller_batch_read(CallerBatch *batch, const pawl_batch *given, const Model *model, Error *err)
{
    const pawl_batch *b = &batch->given;
    if (!take_members(&batch->given, given, err) || !check_members(b, model, err) ||
        !read_stack(&batch->encoder, "encoder", b->encoder_lengths, b->encoder_ids, b->encoder_embeddings, b->examples,
                    model, err) ||
        !read_stack(&batch->decoder, "decoder", b->decoder_lengths, b->decoder_ids, b->decoder_embeddings, b->examples,
                    model, err) ||
        !read_labels(batch, model, err))
        return false;
    if (b->labels && !b->decoder_ids && !b->decoder_embeddings)
        shift_labels(&batch->decoder, b->labels, model);
    return true;
}

void caller_batch_free(CallerBatch *batch)
{
    free(batch->encoder.offsets.items);
    free(batch->encoder.ids.items);
    free(batch->decoder.offsets.items);
    free(batch->decoder.ids.items);
}
