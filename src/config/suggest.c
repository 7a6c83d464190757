/* The key that someone who typed an unknown one probably meant. */
#include "base/words.h"
#include "config/table.h"

/* The names that transformers' Trainer and its example scripts, TRL, PEFT and PyTorch use. */
static const struct {
    const char *key, *names; /* the key may have a value after it */
} synonyms[] = {
    {"optim.base_lr", "lr learning_rate"},
    {"optim.batch_size", "per_device_train_batch_size train_batch_size global_batch_size bs"},
    {"optim.grad_acc", "gradient_accumulation_steps accumulate_grad_batches"},
    {"optim.epochs", "num_train_epochs num_epochs max_epochs"},
    {"optim.total_steps", "max_steps max_train_steps num_train_steps steps max_iters"},
    {"optim.warmup_steps", "warmup_ratio num_warmup_steps"},
    {"optim.lr_scheduler", "lr_scheduler_type scheduler"},
    {"optim.name", "optim optimizer"},
    {"optim.adam_beta1", "betas"},
    {"optim.adam_epsilon", "eps"},
    {"optim.grad_clip", "max_grad_norm gradient_clip_val"},
    {"optim.label_smoothing", "label_smoothing_factor"},
    {"optim.recompute", "gradient_checkpointing"},
    {"out", "output_dir"},
    {"resume_from", "resume_from_checkpoint"},
    {"seed", "data_seed"},
    {"device", "use_cpu no_cuda device_map"},
    {"dtype", "torch_dtype"},
    {"dtype=q8_0", "load_in_8bit load_in_4bit quantization_config quantize"},
    {"precision", "bf16 fp16 tf32 mixed_precision"},
    {"model.name", "model model_name model_name_or_path base_model"},
    {"model.config", "config_name"},
    {"model.tokenizer", "tokenizer_name"},
    {"model.overwrite", "dropout dropout_rate config_overrides"},
    {"data.train", "data dataset dataset_name train_file train_dataset"},
    {"data.valid", "validation_file eval_dataset validation_split_percentage test_size"},
    {"data.text_column", "dataset_text_field"},
    {"data.target_column", "summary_column label_column"},
    {"data.template", "source_prefix"},
    {"data.input_length", "block_size"},
    {"data.max_seq_len", "max_source_length max_seq_length max_length"},
    {"data.max_target_len", "max_target_length"},
    {"data.num_workers", "dataloader_num_workers preprocessing_num_workers"},
    {"lora.rank", "r lora_r"},
    {"lora.alpha", "lora_alpha"},
    {"lora.dropout", "lora_dropout"},
    {"lora.targets", "target_modules lora_target_modules"},
    {"mesh.data", "nproc_per_node num_processes num_gpus world_size"},
    {"mesh.shard_weights", "fsdp deepspeed"},
    {"eval.every_steps", "eval_steps eval_strategy evaluation_strategy"},
    {"checkpoint.every_steps", "save_steps save_strategy"},
    {"checkpoint.keep_last", "save_total_limit"},
    {"checkpoint.final", "load_best_model_at_end"},
    {"stop.patience", "early_stopping_patience"},
    {"logging.every_steps", "logging_steps logging_strategy"},
    {"generate.max_new_tokens", "generation_max_length max_length max_tokens"},
    {"generate.num_beams", "generation_num_beams"},
    {"generate.temperature", "do_sample temperature"},
};

static const char *last_part(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* Besides making typos, people put a name in the wrong group or in none (batch_size), or shorten it (optim.warmup). */
static int key_distance(const char *key, const char *known)
{
    const char *name = last_part(key), *known_name = last_part(known);
    bool same_group = name - key == known_name - known && strncmp(key, known, name - key) == 0;
    bool shortened = *name && (starts_with(known_name, name) || ends_with(known_name, name));
    int by_name = 2 * edit_distance(name, known_name);
    return (int)min64(edit_distance(key, known), (shortened ? min64(by_name, 2) : by_name) + !same_group);
}

const char *setting_suggestion(const char *key, Command command)
{
    const char *name = last_part(key), *nearest = NULL;
    int least = ((int)strlen(name) + 3) / 2; /* any further, and a suggestion would mislead */
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        int distance = key_distance(key, setting->key);
        if (setting_applies(setting, command) && distance < least) {
            least = distance;
            nearest = setting->key;
        }
    }
    bool is_typo = name != key && least <= 1; /* lora.dropuot and eval.step, but not eval_steps */
    for (size_t i = 0; i < COUNT_OF(synonyms) && !is_typo; i++) {
        AUTO_FREE char *known = string_format("%.*s", (int)strcspn(synonyms[i].key, "="), synonyms[i].key);
        if (setting_applies(setting_find(known), command) && word_is_among(name, strlen(name), synonyms[i].names))
            return synonyms[i].key;
    }
    return nearest;
}
