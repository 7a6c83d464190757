/* Validation loss and accuracy. It reads the weights and changes nothing. */
#pragma once

#include "data/pipeline/stream.h"
#include "models/inputs.h"

typedef struct {
    const Model *model;
    Program *program; /* the caller places it */
    ModelInputs inputs;
    Value totals; /* a row for each rank of mesh.data */
    ExampleLimits limits;
    int64_t capacity;           /* examples at a time, on each of those */
    const Tokenizer *tokenizer; /* the caller may set it, to count the targets' bytes */
} Evaluator;

/* For up to `examples` at a time: fewer, down to one, if their arena would be larger than `room`. */
Evaluator *evaluator_new(Backend *backend, const Model *model, Sharding sharding, ExampleLimits limits,
                         int64_t examples, int64_t room);
void evaluator_free(Evaluator *evaluator);
DEFINE_AUTO(Evaluator, evaluator_free)

/* {0} is empty. An Evaluator fills in the means, and a Scorer the scores and predictions. */
typedef struct {
    double loss, accuracy; /* means over `tokens`: the target's, or one for each question about a table */
    int64_t examples, tokens;
    int64_t loss_examples; /* fewer than `examples` if questions were scored that cannot be learned from */
    StreamOverlap overlap; /* with the training data; its total is 0 if that is unknown */
    Json *scores;          /* as metrics_score() gives them */
    const char *metric;    /* the main one of those, or NULL */
    int64_t bytes;         /* of text in the target tokens, if they were counted */
    Buffer predictions;    /* JSON Lines */
    double seconds;
    bool interrupted;
} Evaluation;

void evaluation_free(Evaluation *evaluation);
#define AUTO_EVALUATION __attribute__((cleanup(evaluation_free))) Evaluation

/* Of an evaluation's record in the log. A field "NAME_examples" is there if NAME rests on another number of examples
 * than the field "examples" gives. */
bool evaluation_is_score(JsonMember field);
void evaluation_set_examples(Json *record, const char *score, int64_t examples, int64_t all_examples);
int64_t evaluation_examples(const Json *record, const char *score);

/* Whether its data was compared with the training data, and none of it is there. */
bool evaluation_is_held_out(const Json *record);

/* What `score` rests on, as in "153 held-out examples". `score` may be NULL. */
char *evaluation_basis(const Json *record, const char *score);

/* What eval.steps allows. */
int64_t most_held_out_examples(const Settings *settings);

/* Over the first `most_examples` of a held-out stream. It is collective: rank 0 reads the stream and broadcasts each
 * batch, and the other ranks have no `stream`. */
bool evaluator_run(Evaluator *evaluator, Mesh *mesh, Stream *stream, int64_t most_examples, Interrupt *interrupt,
                   Reporter *reporter, Evaluation *result, Error *err);
