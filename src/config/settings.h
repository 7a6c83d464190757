/* The settings of one command: `key=value` words over an optional file, over defaults.
 *
 * Every key is one row of config/table.c, which feeds parsing, checking, --help and the saved config. The
 * fields below carry the keys' names. Text that was not given is NULL. */
#pragma once

#include "base/json.h"
#include "base/report.h"

typedef enum {
    COMMAND_TRAIN = 1 << 0,
    COMMAND_EVAL = 1 << 1,
    COMMAND_GENERATE = 1 << 2,
    COMMAND_CONVERT = 1 << 3,
    COMMAND_INSPECT = 1 << 4,
    COMMAND_VOCAB = 1 << 5,
    COMMAND_ASK = 1 << 6,
    COMMAND_PLAN = 1 << 7,
    COMMAND_PROFILE = 1 << 8,
    COMMAND_REPORT = 1 << 9,
    COMMAND_PREDICT = 1 << 10,
    COMMAND_CHAT = 1 << 11,
} Command;

enum { MOST_THREADS = 1024, MOST_RANKS = 1 << 16, SHORTEST_INPUT = 4, MOST_SENTINELS = 1 << 16 };

/* Each enumeration follows the order of its key's choices in the table. */
typedef enum { TASK_PT, TASK_FT, TASK_LM, TASK_TABLES } TaskId;
typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_GPU } Device;
typedef enum {
    PRECISION_AUTO,
    PRECISION_FP32,
    PRECISION_BF16,
    PRECISION_INT16,
    PRECISION_TF32,
    PRECISION_NO
} Precision;
typedef enum { HEAD_INIT_SCALED, HEAD_INIT_UNIT } HeadInit;
typedef enum { DOCUMENTS_AUTO, DOCUMENTS_LINES, DOCUMENTS_PARAGRAPHS, DOCUMENTS_FILES } DocumentSplit;
typedef enum { CHAT_TEMPLATE_AUTO, CHAT_TEMPLATE_PLAIN, CHAT_TEMPLATE_NONE } ChatTemplateChoice;
typedef enum { LONG_TABLES_SELECT, LONG_TABLES_TRUNCATE } LongTables;
typedef enum { ON_ERROR_STOP, ON_ERROR_SKIP } OnError;
typedef enum {
    OPTIMIZER_ADAMWSCALE,
    OPTIMIZER_ADAMW,
    OPTIMIZER_ADAFACTOR,
    OPTIMIZER_SGD,
    OPTIMIZER_ADAMW_TORCH,
    OPTIMIZER_ADAMW_BERT,
    OPTIMIZER_MUON
} OptimizerName;
typedef enum {
    SCHEDULE_COSINE,
    SCHEDULE_LEGACY,
    SCHEDULE_CONSTANT,
    SCHEDULE_INVERSE_SQRT,
    SCHEDULE_LINEAR,
    SCHEDULE_WSD
} Schedule;
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_NONE, RECOMPUTE_LAYERS } Recompute;
typedef enum { SHARD_AUTO, SHARD_NEVER, SHARD_ALWAYS } ShardWeights;
typedef enum { STORE_AUTO, STORE_FP32, STORE_BF16, STORE_Q8_0, STORE_F16 } StoredType;
typedef enum { FINAL_BEST, FINAL_LAST } FinalStep;
typedef enum { EARLY_STOPPING_FALSE, EARLY_STOPPING_TRUE, EARLY_STOPPING_NEVER } EarlyStopping;
typedef enum { PROMPTS_LINES, PROMPTS_JSONL } PromptFormat;

typedef struct {
    TaskId task;
    const char *out, *resume_from;
    int64_t seed, threads;
    Device device;
    Precision precision;
    bool eval_only, predict_only;
    StoredType dtype;
    int64_t cores_per_replica;

    struct {
        const char *name, *config, *tokenizer, *checkpoint_path, *head;
        bool random_init;
        HeadInit head_init;
        const Json *overwrite, *add_config; /* objects, or NULL */
    } model;

    struct {
        int64_t size, sentinels;
        const Json *add; /* a string or a list of them */
        bool add_missing;
    } vocab;

    struct {
        const Json *train, *valid; /* a string, or a list of strings and objects */
        const char *text_column, *encoding;
        DocumentSplit documents;
        OnError on_error;
        double temperature, cache_gb, index_gb;
        int64_t num_workers;
        int64_t input_length;
        double mlm_probability, mean_noise_span_length;
        const Json *objective; /* a name, or a list of names with weights */
        double typo_probability;
        const char *source_column, *target_column, *template, *target_template;
        const Json *labels; /* a string or a list of them */
        int64_t max_seq_len, max_target_len, generated_questions;
        bool keep_totals, source_newline;
        ChatTemplateChoice chat_template;
        LongTables long_tables;

        const char *data_dir, *task_dir;
        int64_t max_num_instances_per_task, num_pos_examples, num_neg_examples;
        bool add_task_name, add_task_definition, add_explanation, tk_instruct;
    } data;

    struct {
        OptimizerName name;
        Schedule lr_scheduler;
        double base_lr, final_cosine, warmup_start, anneal_share, weight_decay, grad_clip;
        double adam_beta1, adam_beta2, adam_epsilon;
        double embedding_lr, head_lr, position_bias_lr; /* 0 if unset */
        int64_t batch_size, grad_acc, total_steps, epochs, total_tokens, warmup_steps;
        double total_hours;
        int64_t anneal_steps, schedule_shift, min_factored_size, bias_copies;
        double z_loss, label_smoothing;
        bool z_loss_from_max;
        Recompute recompute;
    } optim;

    struct {
        int64_t data, tensor;
        bool exact;
        ShardWeights shard_weights;
        double timeout_minutes;
    } mesh;

    struct {
        int64_t devices;
        double memory_gb, tflops, network_gb, disk_gb;
    } plan;

    struct {
        int64_t steps, first_step;
    } profile;

    struct {
        int64_t rank;
        double alpha, dropout;
        const Json *targets; /* a string or a list of them */
        const char *base;
        bool embeddings, merge;
    } lora;

    struct {
        int64_t every_steps, steps;
        double every_minutes;
        const Json *metrics; /* a string or a list of them */
    } eval;

    struct {
        int64_t every_steps, keep_last, keep_every;
        double every_minutes;
        bool keep_best, background;
        FinalStep final;
        const char *mirror;
    } checkpoint;

    struct {
        int64_t every_steps;
        double every_seconds;
        bool grad_l2, weights_l2;
    } logging;

    struct {
        int64_t step, patience;
        double minutes;
    } stop;

    struct {
        int64_t max_new_tokens, min_new_tokens, num_beams, top_k, no_repeat_ngram_size;
        double temperature, top_p, min_p, repetition_penalty, length_penalty;
        EarlyStopping early_stopping;
        const Json *stop_strings; /* a string or a list of them */
        const char *template, *system;
        PromptFormat input;
    } generate;

    Command command;
    Strings words;               /* as they were typed */
    struct SettingValue *values; /* one for each row of the table; they own the fields' text */
} Settings;

/* A run's settings once train/resolve.c has filled in every default. Nothing changes them after that. */
typedef const Settings RunConfig;

/* `words` are key=value, after an optional first word that names a YAML or JSON file. */
Settings *settings_parse(Command command, const char *const *words, int count, Reporter *reporter, Error *err);
void settings_free(Settings *settings);
DEFINE_AUTO(Settings, settings_free)

/* Where a value came from. Each origin overrides those above it. */
typedef enum {
    ORIGIN_DEFAULT, /* the table's, or one that the resolver chose */
    ORIGIN_STORED,  /* the saved settings of the run that is continued */
    ORIGIN_FILE,
    ORIGIN_TYPED, /* on the command line */
} Origin;
Origin settings_origin(const Settings *settings, const char *key);

/* Whether the user gave `key`, on the command line or in the file. */
bool settings_given(const Settings *settings, const char *key);

/* The folder from which the relative paths in `key` start: NULL for the working folder, unless they are a stored run's
 * and were found elsewhere. */
const char *settings_folder(const Settings *settings, const char *key);
void settings_set_folder(Settings *settings, const char *key, const char *folder);

/* The value of a key that is text or a choice. */
const char *settings_text(const Settings *settings, const char *key);

/* For train/resolve.c: replaces a value with a default that it has worked out, and frees `value`. The origin stays. */
void settings_choose(Settings *settings, const char *key, Json *value);

/* Sets the task, and gives the keys that are still at their defaults that task's defaults. model.name stays. */
void settings_choose_task(Settings *settings, const char *task);

/* Whether nothing has named or implied a task yet, so that the model may decide it. */
bool settings_task_is_open(const Settings *settings);
/* The task that the user has named, or has implied by giving a key that only fine-tuning uses; or else `otherwise`. */
const char *settings_task_asked_for(const Settings *settings, const char *otherwise);

/* Refuses a typed key that the task ignores. Call it once the task is known, after settings_inherit(). */
bool settings_check_task(const Settings *settings, Error *err);

/* What a checkpoint keeps, as {"optim.name": ...}. */
Json *settings_stored(const Settings *settings);

/* Refuses a given key that may not change within a run (ROLE_RECIPE) and differs from `stored`. */
bool settings_check_recipe(const Settings *settings, const Json *stored, Error *err);

/* The members of `stored` whose keys start with one of `prefixes`, which end with NULL. */
Json *settings_subset(const Json *stored, const char *const *prefixes);

/* Gives every key that the user did not give its value in `stored`. */
bool settings_inherit(Settings *settings, const Json *stored, Error *err);

/* Every setting of the task, nested as in a settings file. */
Json *settings_tree(const Settings *settings);
