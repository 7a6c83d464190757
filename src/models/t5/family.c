#include "models/t5/t5.h"

const Family t5_family = {
    .model_types = (const char *const[]){"t5", "mt5", "umt5", "longt5", NULL},
    .has_encoder = true,
    .dropout_keys = (const char *const[]){"dropout_rate", NULL},
    .depth_keys = (const char *const[]){"num_layers", "num_decoder_layers", NULL},
    .preset_name = t5_preset_name,
    .preset = t5_preset,
    .complete = t5_complete,
    .configure = t5_configure,
    .inputs = &text_input_rules,
    .forward = t5_forward,
    .lora_targets = "q,v",
    .import = &t5_import_rules,
};
