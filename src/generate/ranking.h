/* Classification by likelihood: in place of generating an answer, the model scores each of a few labels.
 *
 * The labels' tokens form a trie, which is walked depth first, one node a step. The KV cache then always holds the
 * prompt and the path to the node, so the prompt is read once, and so is a beginning that labels share. */
#pragma once

#include "base/json.h"
#include "generate/sampling.h"

/* {0} is none. */
typedef struct {
    Strings texts;
    ARRAY(Ids) ids;   /* as in a training target; a letter has no end token */
    bool are_choices; /* they are the letters, of which a prompt uses as many as it has choices */
} Labels;

/* Free them even on failure. */
bool labels_encode(const Decoding *decoding, const Model *model, Labels *labels, Error *err);
void labels_free(Labels *labels);
#define AUTO_LABELS __attribute__((cleanup(labels_free))) Labels

/* The scores of the labels after one prompt. */
typedef struct {
    const Labels *labels;
    int64_t count;           /* of the labels that apply; 0 if the answer is generated instead */
    double *log_likelihoods; /* the sums of the tokens' log-probabilities */
    int64_t *scored;         /* how many of each label's tokens are in its sum */
    int64_t longest;
} Ranking;

/* `prompt` is the text, which only choices need. */
Ranking ranking_new(const Labels *labels, const char *prompt);
void ranking_free(Ranking *ranking);

/* Scores the tokens that follow the node `sequence[prefix_length:]`, and moves `sequence` to the next node. That adds
 * one token to a beginning of what it was. Returns false if there is none left. */
bool ranking_advance(Ranking *ranking, Logits logits, Ids *sequence, int64_t prefix_length);

/* The index of the likeliest label. Ties go to the first. */
int64_t ranking_best(const Ranking *ranking);

/* {LABEL: probability, ...}: the softmax of the log-likelihoods. */
Json *ranking_probabilities(const Ranking *ranking);
/* {LABEL: log-likelihood, ...} */
Json *ranking_log_likelihoods(const Ranking *ranking);
