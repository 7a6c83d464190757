/* pawl generate */
#include "infer/generate.h"

#include <poll.h>
#include <unistd.h>

#include "cli/cli.h"

enum { PROMPTS_AT_ONCE = 16, MOST_PROMPT_TOKENS = 1 << 20, MOST_CACHED_TOKENS = 1 << 24 };

typedef struct {
    const Invocation *call;
    const Settings *settings;
    const ResidentModel *resident;
    Batch prompts; /* not yet answered */
} Session;

static void print_answer(const Session *session, const Ids *ids)
{
    AUTO_FREE char *text =
        tokenizer_decode(session->resident->stored->tokenizer, ids->items, ids->count, DECODE_SENTINELS);
    AUTO(Json) *result = json_new_object();
    json_set(result, "text", json_new_string(text));
    Json *list = json_set(result, "ids", json_new_array());
    for (int64_t i = 0; i < ids->count; i++)
        json_push(list, json_new_integer(ids->items[i]));
    cli_result(session->call, result, text);
}

static bool answer_prompts(Session *session, Error *err)
{
    int64_t count = session->prompts.examples;
    AUTO_FREE Ids *answers = NEW_ARRAY(Ids, count);
    int length = (int)session->settings->generate.max_new_tokens;
    if (count > 0 && !generate_greedy(session->resident, &session->prompts, length, answers, err))
        return false;
    for (int64_t e = 0; e < count; e++) {
        print_answer(session, &answers[e]);
        free(answers[e].items);
    }
    batch_clear(&session->prompts);
    return true;
}

static int64_t prompts_at_once(const Settings *settings)
{
    /* Whoever is typing, or waiting for an answer before the next prompt, gets it now. */
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) == 0)
        return 1;
    int64_t asked = settings_given(settings, "optim.batch_size") ? settings->optim.batch_size : PROMPTS_AT_ONCE;
    return min64(min64(asked, INT32_MAX / MOST_PROMPT_TOKENS), MOST_CACHED_TOKENS / settings->generate.max_new_tokens);
}

static bool take_prompt(void *context, const char *text, int64_t length, Error *err)
{
    Session *session = context;
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode(session->resident->stored->tokenizer, text, length, ENCODE_PROMPT, &ids, err))
        return false;
    if (ids.count > MOST_PROMPT_TOKENS)
        return refuse(err, "the prompt has %" PRId64 " tokens, and the limit is %d", ids.count, MOST_PROMPT_TOKENS);
    batch_add(&session->prompts, ids.items, ids.count, NULL, 0);
    return session->prompts.examples < prompts_at_once(session->settings) || answer_prompts(session, err);
}

static int run_generate(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&generate_subcommand, call, operands, 1, 2, err);
    AUTO(ResidentModel) *resident = settings ? resident_open(settings, operands[0], call->reporter, err) : NULL;
    if (!resident)
        return err->kind;
    if (!resident->stored->tokenizer) {
        refuse(err, "%s has no tokenizer; name one with model.tokenizer=", operands[0]);
        return err->kind;
    }
    Session session = {call, settings, resident, {0}};
    bool read = cli_each_text(operands[1], take_prompt, &session, err);
    bool answered = answer_prompts(&session, read ? err : &(Error){0}) && read; /* also those before a bad line */
    batch_free(&session.prompts);
    return answered ? 0 : err->kind;
}

const Subcommand generate_subcommand = {
    .name = "generate",
    .usage = "generate MODEL [PROMPT] [key=value...]",
    .summary = "greedy decoding of PROMPT, or of each line of standard input",
    .examples = "pawl generate runs/tiny \"She opened the <extra_id_0> and looked out.\"\n"
                "pawl generate google/flan-t5-small generate.max_new_tokens=64 --json < prompts.txt",
    .keys = COMMAND_GENERATE,
    .run = run_generate,
};
