/* What programs that were built against libpawl.so.0 rely on. Add to it: changing a line needs a new soname. */
#include <assert.h>

#include "pawl.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): types cannot be put in parentheses */
#define FUNCTION(Result, name, parameters) \
    static_assert(__builtin_types_compatible_p(__typeof__(name), Result parameters), #name)
#define AT(Struct, member, offset) static_assert(offsetof(Struct, member) == (offset), #member)
#define IS(name, value) static_assert((name) == (value), #name)

FUNCTION(const char *, pawl_version, (void));
FUNCTION(void, pawl_free, (void *));
FUNCTION(int, pawl_error_code, (const pawl_error *));
FUNCTION(const char *, pawl_error_message, (const pawl_error *));
FUNCTION(void, pawl_error_free, (pawl_error *));
FUNCTION(pawl_error *, pawl_train, (const char *const *, pawl_listener *, void *, int *));
FUNCTION(pawl_error *, pawl_model_open, (const char *, const char *const *, pawl_listener *, void *, pawl_model **));
FUNCTION(void, pawl_model_close, (pawl_model *));
FUNCTION(pawl_error *, pawl_model_save, (pawl_model *, const char *));
FUNCTION(const char *, pawl_model_config, (const pawl_model *));
FUNCTION(int64_t, pawl_model_width, (const pawl_model *));
FUNCTION(pawl_error *, pawl_tokenize, (pawl_model *, const char *, int32_t **, size_t *));
FUNCTION(pawl_error *, pawl_detokenize, (pawl_model *, const int32_t *, size_t, char **));
FUNCTION(pawl_error *, pawl_generate, (pawl_model *, const char *const *, size_t, const char *const *, char **));
FUNCTION(pawl_error *, pawl_ask, (pawl_model *, const char *, const char *const *, size_t, char **, char **));
FUNCTION(pawl_error *, pawl_trainer_open, (const char *const *, pawl_listener *, void *, pawl_trainer **));
FUNCTION(void, pawl_trainer_close, (pawl_trainer *));
FUNCTION(pawl_model *, pawl_trainer_model, (pawl_trainer *));
FUNCTION(int64_t, pawl_trainer_step, (const pawl_trainer *));
FUNCTION(pawl_error *, pawl_trainer_add_parameter, (pawl_trainer *, const char *, int64_t, int64_t, float *, float *));
FUNCTION(pawl_error *, pawl_trainer_save, (pawl_trainer *));
FUNCTION(pawl_error *, pawl_forward, (pawl_trainer *, const pawl_batch *, double, double *));
FUNCTION(pawl_error *, pawl_evaluate, (pawl_trainer *, const pawl_batch *, double *));
FUNCTION(pawl_error *, pawl_read, (pawl_trainer *, int, float *, size_t));
FUNCTION(pawl_error *, pawl_add_gradient, (pawl_trainer *, int, const float *, size_t));
FUNCTION(pawl_error *, pawl_backward, (pawl_trainer *));
FUNCTION(pawl_error *, pawl_read_gradient, (pawl_trainer *, int, float *, size_t));
FUNCTION(pawl_error *, pawl_update, (pawl_trainer *, double *));
FUNCTION(pawl_error *, pawl_run,
         (const char *, const char *const *, const char *const *, pawl_listener *, void *, char **));
FUNCTION(pawl_error *, pawl_encode, (pawl_model *, const char *, int, int32_t **, size_t *));
FUNCTION(pawl_error *, pawl_weight_shapes, (pawl_model *, char **));
FUNCTION(pawl_error *, pawl_weight, (pawl_model *, const char *, float *, size_t));
FUNCTION(pawl_error *, pawl_model_load, (const char *, const char *const *, pawl_listener *, void *, pawl_model **));
FUNCTION(pawl_error *, pawl_complete,
         (pawl_model *, const char *const *, size_t, const char *const *, pawl_listener *, void *, char **));
FUNCTION(pawl_error *, pawl_chat, (pawl_model *, const char *, const char *const *, pawl_listener *, void *, char **));
FUNCTION(pawl_error *, pawl_predict,
         (pawl_model *, const char *, const char *const *, pawl_listener *, void *, char **));
FUNCTION(pawl_error *, pawl_answer,
         (pawl_model *, const char *, const char *const *, size_t, pawl_listener *, void *, char **));
FUNCTION(pawl_error *, pawl_infer,
         (pawl_model *, const pawl_sequences *, const pawl_sequences *, size_t, int, pawl_listener *, void *, float **,
          size_t *));
FUNCTION(pawl_error *, pawl_trainer_load, (const char *const *, pawl_listener *, void *, pawl_trainer **));

AT(pawl_sequences, lengths, 0);
AT(pawl_sequences, ids, 8);
AT(pawl_event, kind, 0);
AT(pawl_event, text, 8);
AT(pawl_event, done, 16);
AT(pawl_event, total, 24);
AT(pawl_event, loss, 32);
AT(pawl_batch, size, 0);
AT(pawl_batch, examples, 8);
AT(pawl_batch, encoder_lengths, 16);
AT(pawl_batch, encoder_ids, 24);
AT(pawl_batch, encoder_embeddings, 32);
AT(pawl_batch, encoder_states, 40);
AT(pawl_batch, decoder_lengths, 48);
AT(pawl_batch, decoder_ids, 56);
AT(pawl_batch, decoder_embeddings, 64);
AT(pawl_batch, labels, 72);
AT(pawl_batch, freezes_weights, 80);

IS(PAWL_FAILURE, 1);
IS(PAWL_BAD_INPUT, 2);
IS(PAWL_CANCELLED, 130);
IS(PAWL_NOTE, 0);
IS(PAWL_WARNING, 1);
IS(PAWL_PROGRESS, 2);
IS(PAWL_STEP, 3);
IS(PAWL_EVALUATION, 4);
IS(PAWL_LOG, 5);
IS(PAWL_TEXT, 6);
IS(PAWL_TICK, 7);
IS(PAWL_STATES, 0);
IS(PAWL_LOGITS, 1);
IS(PAWL_SCORES, 2);
IS(PAWL_NO_ID, -1);
IS(PAWL_NO_LABEL, -100);
IS(PAWL_ENCODER_EMBEDDINGS, 0);
IS(PAWL_ENCODER_STATES, 1);
IS(PAWL_DECODER_EMBEDDINGS, 2);
IS(PAWL_DECODER_STATES, 3);
