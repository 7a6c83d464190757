/* pawl: a transformer trainer that never loses a step. Link with `pkg-config --cflags --libs pawl`.
 *
 * A program built against this header keeps working with every later libpawl.so.0: functions, constants and the last
 * members of structs are added, and nothing is changed or removed.
 *
 * Errors    A call that can fail returns NULL if it succeeds, and otherwise an error for the caller to free. The
 *           library never prints, exits or handles a signal. A failed allocation is an error too. It frees the
 *           tensors and locks of its call or handle, and that handle can then only be closed.
 * Settings  are the command's, as a list of "key=value" that ends with NULL. NULL is the empty list.
 * Threads   There is no global state. One thread at a time uses a handle; a trainer and its model count as one.
 *           A call does its work on a thread of its own, while the caller's waits and runs the listener.
 * Text      is UTF-8. Whatever comes back as a `char *` or an array is the caller's, to release with pawl_free(). */
#ifndef PAWL_H
#define PAWL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* "MAJOR.MINOR.PATCH" */
const char *pawl_version(void);

void pawl_free(void *memory);

/* ---- Errors and events ---- */

typedef struct pawl_error pawl_error;

/* The command's exit statuses. */
enum {
    PAWL_FAILURE = 1,    /* the machine let us down: a full disk, a lost connection */
    PAWL_BAD_INPUT = 2,  /* the caller can mend it: a bad key, file or argument */
    PAWL_CANCELLED = 130 /* the listener ended the call */
};

int pawl_error_code(const pawl_error *error);
const char *pawl_error_message(const pawl_error *error);
void pawl_error_free(pawl_error *error);

/* Kinds of event. Ignore those that you do not know. */
enum { PAWL_NOTE, PAWL_WARNING, PAWL_PROGRESS, PAWL_STEP, PAWL_EVALUATION };
/* Only the calls that can be cancelled send these. */
enum {
    PAWL_LOG = PAWL_EVALUATION + 1, /* a line that the command would print */
    PAWL_TEXT,                      /* the next piece of the answer to prompt `done`, in whole characters */
    PAWL_TICK                       /* nothing has happened for a tenth of a second */
};

/* Valid only during the call. */
typedef struct {
    int kind;
    const char *text;    /* the message, what is in progress, or for a step or evaluation its line of metrics.jsonl */
    int64_t done, total; /* how far it is, or the step and the run's length; total is 0 if it is not known */
    double loss;         /* of a step or evaluation */
} pawl_event;

/* Called on the thread that called pawl. Wherever one is asked for, it may be NULL. It returns 0, or anything else to
 * make pawl_train() save and return, or to end a call that can be cancelled. */
typedef int pawl_listener(void *context, const pawl_event *event);

/* ---- Whole commands ---- */

/* `pawl train`: starts or continues the run in out=. `*complete`, if it is wanted, is 0 if it was stopped earlier. */
pawl_error *pawl_train(const char *const *settings, pawl_listener *listener, void *context, int *complete);

/* `pawl COMMAND OPERAND... --json`, for train, eval, convert, inspect, plan and report. `operands` end with NULL, and
 * `*json` is the last line that it would print. Without out=, report gives {"html": ...} and writes nothing. It can be
 * cancelled; once training has begun, it then saves and succeeds, with "status": "stopped". The command "status"
 * gives train's result for the run in its operand without training, and calls a live run "stopped" too. */
pawl_error *pawl_run(const char *command, const char *const *operands, const char *const *settings,
                     pawl_listener *listener, void *context, char **json);

/* ---- Models ---- */

typedef struct pawl_model pawl_model;

/* `name` is a model folder, a run or a hub id. It takes device, precision, threads, model.*, lora.base and
 * data.max_seq_len. */
pawl_error *pawl_model_open(const char *name, const char *const *settings, pawl_listener *listener, void *context,
                            pawl_model **model);
void pawl_model_close(pawl_model *model);

/* Writes a new transformers folder, or under LoRA a PEFT folder. It appears whole or not at all. */
pawl_error *pawl_model_save(pawl_model *model, const char *folder);

/* Its config.json, until it is closed. */
const char *pawl_model_config(const pawl_model *model);

/* Where its files were found, until it is closed: for a run its chosen model, and for a hub id the cache. NULL for a
 * preset. */
const char *pawl_model_folder(const pawl_model *model);

/* The floats in one token's embedding or state. */
int64_t pawl_model_width(const pawl_model *model);

/* The ids that the model reads for a prompt, and the text that ids spell, without special tokens but for sentinels. */
pawl_error *pawl_tokenize(pawl_model *model, const char *text, int32_t **ids, size_t *count);
pawl_error *pawl_detokenize(pawl_model *model, const int32_t *ids, size_t count, char **text);

/* As transformers' tokenizer.encode(text, add_special_tokens=...). */
pawl_error *pawl_encode(pawl_model *model, const char *text, int add_special_tokens, int32_t **ids, size_t *count);

/* The state dict: JSON with each weight's shape under its name, and one weight in fp32. `count` is checked. */
pawl_error *pawl_weight_shapes(pawl_model *model, char **json);
pawl_error *pawl_weight(pawl_model *model, const char *name, float *values, size_t count);

/* `pawl generate`: sets texts[i] to what follows prompts[i]. It takes generate.* and seed. */
pawl_error *pawl_generate(pawl_model *model, const char *const *prompts, size_t count, const char *const *settings,
                          char **texts);

/* `pawl ask`: a conversation about the table in a file. It sets answers[i], and unless `details` is NULL, details[i] to
 * the JSON that names the cells. An empty question starts afresh, and gets empty strings. */
pawl_error *pawl_ask(pawl_model *model, const char *table, const char *const *questions, size_t count, char **answers,
                     char **details);

/* ---- Models: the calls that can be cancelled ----
 *
 * Each has a listener of its own, in the place of the model's. Without seed=, each pawl_complete() or pawl_chat() of a
 * model draws new samples, and the first draws the command's. */

/* pawl_model_open(), for a model that may have to be downloaded. The listener hears only of the loading. */
pawl_error *pawl_model_load(const char *name, const char *const *settings, pawl_listener *listener, void *context,
                            pawl_model **model);

/* `pawl generate --json`, streamed: `*json` is a list with an object for each prompt. With generate.input=jsonl, each
 * prompt is JSON: a string, a row or a conversation. With data.labels, the labels are scored. */
pawl_error *pawl_complete(pawl_model *model, const char *const *prompts, size_t count, const char *const *settings,
                          pawl_listener *listener, void *context, char **json);

/* `pawl chat --json`, streamed: the reply to {"messages": [...], "tools": [...]}. While the settings stay the same, the
 * model keeps its KV cache, and reads only the new turns. */
pawl_error *pawl_chat(pawl_model *model, const char *conversation, const char *const *settings, pawl_listener *listener,
                      void *context, char **json);

/* `pawl predict --json`: `*json` is the list of the file's rows, with their predictions. */
pawl_error *pawl_predict(pawl_model *model, const char *file, const char *const *settings, pawl_listener *listener,
                         void *context, char **json);

/* `pawl ask --json`: `*json` is a list with the details of pawl_ask() for each question, or null for an empty one. */
pawl_error *pawl_answer(pawl_model *model, const char *table, const char *const *questions, size_t count,
                        pawl_listener *listener, void *context, char **json);

/* Sequences that lie end to end. */
typedef struct {
    const int32_t *lengths, *ids;
} pawl_sequences;

enum {
    PAWL_STATES, /* pawl_model_width() floats, after the last norm */
    PAWL_LOGITS, /* a float for each id of the vocabulary */
    PAWL_SCORES  /* the token's log-probability, and 1 if it is the likeliest token or else 0 */
};

/* A forward pass over any number of examples. `*values` gets a row of `*width` floats for each token of the targets,
 * from the position that predicts it. If `targets` is NULL, it gets one for each token of the prompts: an encoder's
 * states, or a decoder-only model's states or logits. */
pawl_error *pawl_infer(pawl_model *model, const pawl_sequences *prompts, const pawl_sequences *targets, size_t examples,
                       int output, pawl_listener *listener, void *context, float **values, size_t *width);

/* ---- One step at a time ----
 *
 *     for (step = pawl_trainer_step(trainer); step < total; step++) {
 *         pawl_forward, [pawl_read, pawl_add_gradient], pawl_backward, [pawl_read_gradient]   for each micro-batch
 *         pawl_update, [pawl_trainer_save]
 *     } */

typedef struct pawl_trainer pawl_trainer;

/* It takes the keys of `pawl train task=ft` for the model, the optimizer and LoRA, and has its defaults: config.json's
 * dropout, a learning rate that suits the weights, clipping, and a linear schedule if optim.total_steps is given. It
 * makes at most that many updates, by default 65,536. With out= it keeps a run folder, and continues from the newest
 * checkpoint there. The listener can cancel the loading, and goes on to hear the trainer's events. */
pawl_error *pawl_trainer_load(const char *const *settings, pawl_listener *listener, void *context,
                              pawl_trainer **trainer);
/* The same with nothing tuned: there is no dropout, clipping or schedule unless it is set. It cannot be cancelled. */
pawl_error *pawl_trainer_open(const char *const *settings, pawl_listener *listener, void *context,
                              pawl_trainer **trainer);
/* It does not save. */
void pawl_trainer_close(pawl_trainer *trainer);

/* The model as it is at each moment. The trainer closes it. */
pawl_model *pawl_trainer_model(pawl_trainer *trainer);

/* The updates made so far, in this run. */
int64_t pawl_trainer_step(const pawl_trainer *trainer);

/* A parameter of the caller's, which is clipped, updated and saved with the model's. Both arrays hold rows * columns
 * floats and must outlive the trainer. The caller adds to `gradient`; pawl_update() changes `values` and zeroes
 * `gradient`. If the model was saved with a parameter of this name, this call fills `values` with it. With one row it
 * is a vector, and takes no weight decay. Add them all before the first pawl_forward(). */
pawl_error *pawl_trainer_add_parameter(pawl_trainer *trainer, const char *name, int64_t rows, int64_t columns,
                                       float *values, float *gradient);

/* Adds a checkpoint of the last update to out=, and at optim.total_steps the finished model too. */
pawl_error *pawl_trainer_save(pawl_trainer *trainer);

enum {
    PAWL_NO_ID = -1,     /* a token that has only the embedding that the caller gives it */
    PAWL_NO_LABEL = -100 /* a token that adds nothing to the loss */
};

/* Examples lie end to end, without padding: each stack has as many tokens as its lengths add up to, and an id, a label
 * or a row of pawl_model_width() floats for each. Start from zeros, and leave out what is not wanted. */
typedef struct {
    size_t size; /* sizeof(pawl_batch) */
    size_t examples;

    /* Not for a model without an encoder. */
    const int32_t *encoder_lengths;
    const int32_t *encoder_ids;
    const float *encoder_embeddings; /* in the place of ids, or added to theirs */
    const float *encoder_states;     /* in the place of the whole encoder */

    /* Without these, only the encoder runs. */
    const int32_t *decoder_lengths;
    const int32_t *decoder_ids;      /* if there are no embeddings either: the start token, and then the labels */
    const float *decoder_embeddings; /* in the place of ids, or added to theirs */
    const int32_t *labels;           /* the token that should follow each */

    /* If it is not 0, pawl_backward() gives only the places' gradients, and the batch has no part in the update. */
    int64_t freezes_weights;
} pawl_batch;

/* Runs the model, with its dropout. `*loss`, if it is wanted, is the mean over the labels, and counts in the gradient
 * times `weight`: 1, or this micro-batch's share of the step's labels. A trainer holds one pass, so no other batch runs
 * until pawl_backward(). */
pawl_error *pawl_forward(pawl_trainer *trainer, const pawl_batch *batch, double weight, double *loss);

/* The same for held-out data: there is no dropout, the loss is plain cross-entropy, and no backward pass follows. */
pawl_error *pawl_evaluate(pawl_trainer *trainer, const pawl_batch *batch, double *loss);

/* Places in the model, each with a row for each of its stack's tokens. States come after the last norm. */
enum { PAWL_ENCODER_EMBEDDINGS, PAWL_ENCODER_STATES, PAWL_DECODER_EMBEDDINGS, PAWL_DECODER_STATES };

/* For the last batch. `count` is the number of floats, and is checked. */
pawl_error *pawl_read(pawl_trainer *trainer, int place, float *values, size_t count);

/* Between pawl_forward() and pawl_backward(): adds the gradient of a loss of the caller's. */
pawl_error *pawl_add_gradient(pawl_trainer *trainer, int place, const float *gradient, size_t count);

/* Adds the batch's gradients to those that the next update uses. */
pawl_error *pawl_backward(pawl_trainer *trainer);

/* After pawl_backward(): the gradient of all the losses, before clipping. */
pawl_error *pawl_read_gradient(pawl_trainer *trainer, int place, float *gradient, size_t count);

/* Drops a pass that awaits pawl_backward(), and gives the next batch the dropout masks that it would have after
 * `examples` others in this step. With the same number, a pass can be repeated exactly. */
pawl_error *pawl_seek(pawl_trainer *trainer, int64_t examples);

/* Clips, and takes one step of the optimizer and the schedule. `*norm`, if it is wanted, is the gradient's before
 * clipping. If that or the loss is not finite, no weight changes, and the listener is warned. */
pawl_error *pawl_update(pawl_trainer *trainer, double *norm);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
