/* What GPT-2 and GPT-J have in common: most of config.json, the layers around their blocks, and how files hold them. */
#pragma once

#include "models/config.h"
#include "models/family.h"

typedef struct {
    int vocab_size, positions, width, inner_width, heads, layers;
    Activation activation;
    bool tied;
    float epsilon, init_std;
    float embedding_dropout, attention_dropout, residual_dropout;
} GptShape;

typedef struct {
    const char *name;
    int width, heads, layers, positions;
} GptPreset;

Json *gpt_preset(const char *model_type, const GptPreset *preset);

/* Completes `config` from `defaults`, a JSON object, and then from those that both families have. */
void gpt_complete(Json *config, const char *defaults);

/* Reads the keys that both have, into `shape` and into the model. */
GptShape gpt_configure(Model *model, const char *architecture, ConfigReader *reader);

extern const char *const gpt_dropout_keys[];
extern const ImportRules gpt_import_rules;

/* These declare "<scope>.<module>.weight", "<scope>.<module>.bias", or both. */
Value gpt_matrix(Graph *g, const char *module, int64_t rows, int64_t cols, float std, TpSplit tp);
Value gpt_bias(Graph *g, const char *module, int64_t width, TpSplit tp);
Value gpt_token_table(Graph *g, const GptShape *c, const char *module);
Value gpt_position_table(Graph *g, const GptShape *c, const char *module);
Value gpt_norm(Graph *g, const GptShape *c, Value x, const char *module);

/* The last norm, and the head without a bias. */
Head gpt_head(Graph *g, const GptShape *c, Value x, Value token_table);
