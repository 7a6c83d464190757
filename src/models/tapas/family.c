#include "models/tapas/tapas.h"

const Family tapas_family = {
    .model_types = (const char *const[]){"tapas", "bert", NULL},
    .dropout_keys = (const char *const[]){"hidden_dropout_prob", "attention_probs_dropout_prob", NULL},
    .depth_keys = (const char *const[]){"num_hidden_layers", NULL},
    .preset_name = tapas_preset_name,
    .preset = tapas_preset,
    .complete = tapas_complete,
    .configure = tapas_configure,
    .inputs = &tapas_input_rules,
    .input_kind = TABLE_INPUTS,
    .adapt_tokenizer = tokenizer_for_tables,
    .import = &tapas_import_rules,
    .lora_targets = "query,value",
};
