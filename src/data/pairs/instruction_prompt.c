/* An instance's prompt. Every word and space here is part of the benchmark. */
#include "base/random.h"
#include "base/words.h"
#include "data/pairs/instructions.h"
#include "tokenizer/characters.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    bool name, definition, explanations;
    int64_t positives, negatives;
} PromptLayout;

static const PromptLayout tk_instruct_layouts[] = {
    {.definition = true},
    {.positives = 2},
    {.definition = true, .positives = 2},
    {.definition = true, .positives = 2, .negatives = 2},
    {.definition = true, .positives = 2, .explanations = true},
};

static void add_line(Buffer *prompt, const char *label, const Json *text)
{
    buffer_printf(prompt, "%s: ", label);
    StringView words = view_trimmed(json_as_string(text, ""));
    buffer_append(prompt, words.bytes, words.length);
    buffer_printf(prompt,
                  strchr("!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", prompt->items[prompt->count - 1]) ? "\n" : ".\n");
}

static void add_examples(Buffer *prompt, const char *kind, const Json *examples, int64_t count, bool explanations)
{
    for (int64_t i = 0; i < count; i++) {
        const Json *example = json_at(examples, i);
        buffer_printf(prompt, " %s Example %" PRId64 " -\n", kind, i + 1);
        add_line(prompt, "Input", json_get(example, "input"));
        add_line(prompt, " Output", json_get(example, "output"));
        if (explanations && json_get(example, "explanation"))
            add_line(prompt, " Explanation", json_get(example, "explanation"));
        buffer_printf(prompt, "\n");
    }
}

static char *prompt_of(const Instance *instance, PromptLayout layout)
{
    const Json *task = instance->instruction->parts;
    Buffer prompt = {0};
    if (layout.name)
        buffer_printf(&prompt, "%s. ", instance->instruction->name);
    if (layout.definition) {
        add_line(&prompt, "Definition", json_at(json_get(task, "Definition"), 0));
        buffer_printf(&prompt, "\n");
    }
    add_examples(&prompt, "Positive", json_get(task, "Positive Examples"), layout.positives, layout.explanations);
    add_examples(&prompt, "Negative", json_get(task, "Negative Examples"), layout.negatives, layout.explanations);
    buffer_printf(&prompt, "Now complete the following example -\n");
    add_line(&prompt, "Input", json_get(instance->parts, "input"));
    buffer_printf(&prompt, "Output: ");
    return prompt.items;
}

static PromptLayout choose_layout(const Json *task, const Settings *settings, uint64_t key)
{
    PromptLayout layout = {settings->data.add_task_name, settings->data.add_task_definition,
                           settings->data.add_explanation, settings->data.num_pos_examples,
                           settings->data.num_neg_examples};
    Random random = {.key = random_fold_name(key, "layout")};
    if (settings->data.tk_instruct)
        layout = tk_instruct_layouts[random_below(&random, COUNT_OF(tk_instruct_layouts))];
    layout.positives = min64(layout.positives, json_length(json_get(task, "Positive Examples")));
    layout.negatives = min64(layout.negatives, json_length(json_get(task, "Negative Examples")));
    return layout;
}

typedef struct {
    const Instance *instance;
    const InputSpec *input_spec;
    uint64_t key;
    Pair *pair;
    Error *err;
} Fitting;

/* Takes `prompt` over. */
static bool use_prompt(const Fitting *fitting, char *prompt)
{
    free(fitting->pair->text.prompt);
    fitting->pair->text.prompt = prompt;
    return pair_from_text(fitting->pair, fitting->input_spec, fitting->key, fitting->err);
}

/* Raises `*count`, a member of `layout`, until one more example would not fit. */
static bool fit_examples(const Fitting *fitting, PromptLayout *layout, int64_t *count, int64_t most)
{
    while (*count < most) {
        ++*count;
        if (!use_prompt(fitting, prompt_of(fitting->instance, *layout)))
            return false;
        if (fitting->pair->source_cut)
            most = --*count;
    }
    return true;
}

/* The benchmark turns the cut ids back into text, and so drops the unknown ones. */
static bool cut_as_text(const Fitting *fitting)
{
    const InputSpec *input_spec = fitting->input_spec;
    const char *whole = fitting->pair->text.prompt;
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode(input_spec->tokenizer, whole, strlen(whole), ENCODE_PROMPT, &ids, fitting->err))
        return false;
    char *prompt =
        tokenizer_decode(input_spec->tokenizer, ids.items, min64(ids.count, input_spec->caps.source), DECODE_PLAIN);
    clean_up_tokenization_spaces(prompt);
    bool sound = use_prompt(fitting, prompt);
    fitting->pair->source_cut = true;
    return sound;
}

static bool fit_prompt(const Fitting *fitting, PromptLayout wanted)
{
    if (!use_prompt(fitting, prompt_of(fitting->instance, wanted)))
        return false;
    if (!fitting->pair->source_cut)
        return true;
    PromptLayout layout = {.definition = wanted.definition, .explanations = wanted.explanations};
    if (!fit_examples(fitting, &layout, &layout.positives, wanted.positives) ||
        !fit_examples(fitting, &layout, &layout.negatives, wanted.negatives))
        return false;
    layout.name = wanted.name;
    if (!use_prompt(fitting, prompt_of(fitting->instance, layout)))
        return false;
    return !fitting->pair->source_cut || fitting->input_spec->source_is_prompt || cut_as_text(fitting);
}

bool instance_pair(const Instance *instance, const Settings *settings, const InputSpec *input_spec, uint64_t key,
                   Pair *pair, Error *err)
{
    pair->text = (Answer){.task = string_copy(instance->instruction->name), .benchmark = "natural-instructions"};
    pair->varies = settings->data.tk_instruct;
    const Json *outputs = json_get(instance->parts, "output");
    for (int64_t i = 0; i < json_length(outputs); i++)
        if (is_answer(json_at(outputs, i)))
            ARRAY_PUSH(&pair->text.references, string_copy(json_as_string(json_at(outputs, i), "")));
    Fitting fitting = {instance, input_spec, key, pair, err};
    return fit_prompt(&fitting, choose_layout(instance->instruction->parts, settings, key));
}
