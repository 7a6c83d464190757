/* task=tables: TAPAS learns to answer questions about tables. The heads and the hyperparameters are chosen from the
 * checkpoint and the questions, so that the user need not.
 *
 * The published recipes make 50,000 updates or more from batches of hundreds, whatever the size of the data. Here both
 * follow the data, and a short run has a higher learning rate. */
#include <math.h>

#include "base/words.h"
#include "models/family.h"
#include "tasks/tables/hooks.h"

#define BERT "google-bert/bert-base-uncased"

enum { LEAST_EPOCHS = 10, MOST_EPOCHS = 60, WANTED_STEPS = 500, LONG_RUN = 10000, BASE_WIDTH = 768 };
enum { LINKED_STEPS = 750, LINKED_BATCH_DIVISOR = 64 };

/* BERT's rate for fine-tuning at the base size. A narrower model needs larger steps to move its outputs as far. */
static const double SHORT_RUN_RATE = 5e-5, SHORT_RUN_WARMUP = 0.1;

static bool selects_cells(TableGoal goal)
{
    return goal != GOAL_CLASSES && goal != GOAL_MASKED_LM;
}

/* Every head that selects cells can learn from cells alone, except the one that must be given its operator. */
static bool can_learn(const TableHead *head, TableGoal goal)
{
    return head->goal == goal || (selects_cells(head->goal) && selects_cells(goal) && head->goal != GOAL_OPERATORS);
}

static const TableHead *head_for_goal(const TableHead *heads, TableGoal goal)
{
    while (heads->goal != goal)
        heads++;
    return heads;
}

static bool refuse_head(const char *name, const TableHead *heads, Error *err)
{
    refuse(err, "model.head is %s, but must be one of", name);
    for (const TableHead *head = heads; head->name; head++)
        error_append(err, "%s %s", head == heads ? "" : ",", head->name);
    return false;
}

static Json *changes_for(const TableHead *head, int64_t classes)
{
    Json *changes = NULL;
    if (!json_parse(head->config, (int64_t)strlen(head->config), &changes, NULL, &(Error){0}))
        abort();
    if (classes > 0) {
        json_set(changes, "num_labels", json_new_integer(classes));
        json_set(changes, "id2label", NULL);
        json_set(changes, "label2id", NULL);
    }
    return changes;
}

/* Only TensorFlow's releases, which are never on the hub, need their tensors to tell their heads. */
static StoredModel *preview(const ModelRequest *request, Error *err)
{
    ModelRequest quiet = *request;
    quiet.without_weights |= model_source(request->name) == SOURCE_HUB;
    quiet.overwrite = quiet.add_config = NULL;
    quiet.tokenizer = NULL;
    return stored_model_open(&quiet, NULL, err);
}

/* The model gets the heads that model.head names. Otherwise it keeps its heads if they can learn from the questions,
 * and else gets those that the questions call for. */
static bool choose_heads(const Settings *settings, const ModelRequest *request, Corpus *corpus, Reporter *reporter,
                         Json **changes, Error *err)
{
    AUTO(StoredModel) *stored = preview(request, err);
    if (!stored || !table_traits(stored->model))
        return stored; /* a model of another kind is refused with the task */
    const TableTraits *traits = table_traits(stored->model);
    const TableHead *heads = traits->heads, *current = traits->head, *head = current;
    TableGoal goal = current ? current->goal : GOAL_CELLS;
    int64_t classes = 0;
    if (corpus)
        goal = corpus_table_goal(corpus, &classes);
    /* The weak head learns from an operator too, where a question gives one, so it wastes none that gives none. */
    if (goal == GOAL_OPERATORS && traits->has_links && !(current && current->goal == GOAL_OPERATORS))
        goal = GOAL_WEAK;
    if (settings->model.head && !(head = table_head_named(heads, settings->model.head)))
        return refuse_head(settings->model.head, heads, err);
    if (!settings->model.head && !(current && can_learn(current, goal))) {
        head = head_for_goal(heads, goal);
        report_note(corpus ? reporter : NULL, "the questions call for model.head=%s", head->name);
    } else if (!settings->model.head && current->goal != goal && goal != GOAL_CELLS) {
        report_warning(reporter,
                       "%s keeps its own heads, those of model.head=%s, which cannot learn the questions' %s; "
                       "model.head=%s can",
                       request->name, current->name, goal == GOAL_WEAK ? "sums, averages and counts" : "aggregation",
                       head_for_goal(heads, goal)->name);
    }

    classes = head->goal == GOAL_CLASSES && max64(classes, 2) > traits->classes ? max64(classes, 2) : 0;
    bool adds_head = classes > 0 || !current || selects_cells(current->goal) != selects_cells(head->goal) ||
                     (current->goal != head->goal && traits->operators == 0);
    if (adds_head && (settings->lora.rank > 0 || stored->adapter))
        return refuse(err,
                      "adapters leave the heads frozen, and %s has yet to learn those of model.head=%s; train all "
                      "its weights first",
                      request->name, head->name);
    if (settings->model.head || head != current || classes > 0)
        *changes = changes_for(head, classes);
    return true;
}

/* The largest power of two up to the square root: 8 for 100 examples, and 64 for 10,000. A model with links
 * gains more from further steps than from larger ones, so it stays at 8 up to 16,000. */
static int64_t batch_size(const Model *model, int64_t examples)
{
    int64_t size = 1;
    if (table_traits(model)->has_links)
        examples = max64(examples / LINKED_BATCH_DIVISOR, min64(examples, LINKED_BATCH_DIVISOR));
    while (4 * size * size <= examples && size < table_traits(model)->head->batch_size)
        size *= 2;
    return size;
}

static int64_t epochs(const Model *model, int64_t steps_per_epoch)
{
    if (table_traits(model)->has_links)
        return max64(min64(ceil_div(LINKED_STEPS, steps_per_epoch), MOST_EPOCHS), 2);
    /* A narrow model learns less from each step, and its steps are cheap. */
    double patience = sqrt(fmax(1, (double)BASE_WIDTH / table_traits(model)->width));
    double wanted = ceil(patience * fmin((double)WANTED_STEPS / (double)steps_per_epoch, MOST_EPOCHS));
    return max64((int64_t)wanted, LEAST_EPOCHS);
}

/* Generated questions are many, so they are seen only a few times, in more and smaller steps. */
static int64_t small_batch_size(const Model *model, int64_t examples)
{
    return min64(batch_size(model, examples), 16);
}

static int64_t few_epochs(const Model *model, int64_t steps_per_epoch)
{
    (void)model;
    return max64(ceil_div(WANTED_STEPS, steps_per_epoch), 2);
}

/* A model with links needs no more steps than these, and learns most from questions that it has not seen. */
static int64_t fewest_epochs(const Model *model, int64_t steps_per_epoch)
{
    return table_traits(model)->has_links ? ceil_div(WANTED_STEPS, steps_per_epoch)
                                          : few_epochs(model, steps_per_epoch);
}

static double learning_rate(const Settings *settings, const StoredModel *stored)
{
    const Model *model = stored->model;
    if (model->lora.rank > 0)
        return 0;
    return settings->optim.total_steps < LONG_RUN ? SHORT_RUN_RATE * BASE_WIDTH / table_traits(model)->width
                                                  : table_traits(model)->head->learning_rate;
}

static int64_t warmup_steps(const Model *model, int64_t total_steps)
{
    double share = total_steps < LONG_RUN ? SHORT_RUN_WARMUP : table_traits(model)->head->warmup_share;
    return (int64_t)(share * (double)total_steps);
}

static bool reads_tables(const Model *model)
{
    return table_traits(model);
}

static bool check_model(const Model *model, const char *name, Error *err)
{
    if (!reads_tables(model))
        return refuse(err, "task=tables needs a TAPAS or BERT model, as in model.name=" BERT ", and %s is neither",
                      name);
    return table_traits(model)->head ||
           refuse(err, "%s has no heads yet; training with task=tables gives it some", name);
}

static ExampleLimits limits(const Settings *settings, const Model *model)
{
    return (ExampleLimits){table_options(settings, table_traits(model), model->max_positions).rules.encoding.max_length,
                           1};
}

/* A short question, and then cells of four tokens in rows of eight cells. */
static void add_synthetic(const Model *model, ExampleLimits size, Random *random, Batch *batch)
{
    enum { QUESTION_TOKENS = 8, MASKED_EVERY = 25 };
    int64_t tokens = size.source, labels = table_traits(model)->head->goal == GOAL_MASKED_LM ? tokens : 0;
    AUTO_FREE int32_t *ids = synthetic_ids(model, tokens + labels, random);
    for (int64_t i = tokens; i < tokens + labels; i++)
        if (i % MASKED_EVERY != 0)
            ids[i] = IGNORED_LABEL;
    batch_add(batch, ids, tokens, ids + tokens, labels);
    for (int32_t i = -QUESTION_TOKENS; i < tokens - QUESTION_TOKENS; i++) {
        TableToken token =
            i < 0 ? (TableToken){.scale = 1} : (TableToken){.types = {1, 1 + i / 4 % 8, i / 32}, .scale = 4};
        buffer_append(&batch->token_extras, &token, sizeof token);
    }
    buffer_append(&batch->example_extras, &(TableLabels){0}, sizeof(TableLabels));
}

static const TaskRecipe *recipe(const Settings *settings, const Corpus *corpus)
{
    static const TaskRecipe tuned = {.batch_size = batch_size, epochs, warmup_steps, learning_rate};
    static const TaskRecipe mixed = {.batch_size = small_batch_size, few_epochs, warmup_steps, learning_rate};
    static const TaskRecipe generated_only = {
        .never_overfits = true, small_batch_size, fewest_epochs, warmup_steps, learning_rate};
    const Sources *sources = corpus ? corpus_sources(corpus, SPLIT_TRAIN) : &(Sources){0};
    int64_t questions = 0, generated = 0;
    for (int64_t s = 0; s < sources->count; s++) {
        questions += sources->items[s].dataset.count;
        generated += sources->items[s].dataset.generated;
    }
    if (generated == 0)
        return &tuned;
    return generated < questions || settings->stop.patience > 0 ? &mixed : &generated_only;
}

const Task tables_task = {
    .name = "tables",
    .data = {RECORDS_CUSTOM, .dataset = &questions_dataset},
    .fine_tunes = true,
    .needs_tokenizer = true,
    .form = EXAMPLE_SOURCE_ONLY,
    .source_length_key = "data.max_seq_len",
    .suggested_model = BERT,
    .is_default_for = reads_tables,
    .choose_heads = choose_heads,
    .check_model = check_model,
    .recipe = recipe,
    .inspect = tables_inspect,
    .limits = limits,
    .add_synthetic = add_synthetic,
    .choose_scorer = tables_choose_scorer,
    .predict = tables_predict,
};
