/* What a family of models provides. Each is one folder, and models/model.c lists them. */
#pragma once

#include "graph/ops.h"
#include "models/config.h"
#include "models/import.h"
#include "tokenizer/tokenizer.h"

typedef struct InputRules InputRules;
typedef struct GgufModel GgufModel;

struct Family {
    const char *const *model_types; /* as config.json spells them; NULL ends the list */
    bool has_encoder;
    bool packs_documents;            /* in running text, an end token opens a sequence that sees nothing before it */
    const char *const *dropout_keys; /* of its config; NULL ends the list */
    const char *const *depth_keys;   /* the same, for its numbers of blocks */

    /* The name of preset `index`, or NULL past the last, and its config. */
    const char *(*preset_name)(int index);
    Json *(*preset)(int index);
    /* Optional: the settings that the preset was published with, as {"optim.name": ...}. */
    Json *(*preset_recipe)(int index);

    /* Adds each missing key that the family reads. A key whose value follows from others becomes null, so that it goes
     * on following them when they are overwritten. */
    void (*complete)(Json *config);

    /* Checks the completed model->config, makes it what config.json should hold, and sets `shape` (one allocation),
     * `vocabulary` and the special ids. */
    bool (*configure)(Model *model, HeadInit head_init, Error *err);

    /* Its inputs, its loss and the loss's divisor: text_input_rules, or its own. */
    const InputRules *inputs;
    const char *input_kind; /* NULL for text; otherwise its rules read a batch's extras, and it generates no text */
    /* Optional: makes the tokenizer that it needs out of the one that is stored with it. */
    Tokenizer *(*adapt_tokenizer)(const Tokenizer *stored, Error *err);
    /* Optional: a last token that published tokenizers have and their embeddings lack. It is then dropped. */
    const char *surplus_token;

    /* For text_input_rules. From the ids of the source and of the target so far, to the prediction of each next target
     * token. Without an encoder there are no `source_ids`, and `target_ids` begin with the source. */
    Head (*forward)(Graph *g, const void *shape, Value source_ids, Value target_ids);

    const ImportRules *import;
    /* Optional: see models/gguf.h. It refuses through `reader`. */
    void (*describe_gguf)(GgufModel *gguf, const Model *model, ConfigReader *reader);
    const char *lora_targets; /* the modules that get adapters unless others are named, as in "q,v" */
};

/* The family's forward pass, with the model's adapters and with its parameters as they are frozen. */
Head model_forward(Graph *g, const Model *model, Value source_ids, Value target_ids);
/* What model_forward() does after the family's own pass. */
void model_adapt_graph(Graph *g, const Model *model);
/* The forward pass for a single token: enough to see what reads each parameter. */
Graph *model_outline(const Model *model);

/* Family `index`, or NULL past the last. */
const Family *model_family(size_t index);
const Family *model_family_of(const Json *config, const char *origin, Error *err);

extern const InputRules text_input_rules;
extern const Family t5_family, gpt2_family, gptj_family, llama_family, dense_family, tapas_family;
