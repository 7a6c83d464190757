/* pawl generate */
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "generate/completer.h"
#include "generate/prompt.h"

typedef struct {
    TextSink sink;
    const Invocation *call;
    Completer *completer;
    bool reads_lines;          /* of standard input */
    int64_t answered, refused; /* a line that is refused counts as answered too */
    Error failure;             /* to answer, which is not the fault of the line last read */
} Session;

static void print_answer(TextSink *sink, const Json *answer)
{
    Session *session = (Session *)sink;
    cli_result(session->call, answer, sink->piece ? "" : json_as_string(json_get(answer, "text"), ""));
    session->answered++;
}

static bool answer_waiting(Session *session)
{
    return completer_run(session->completer, &session->failure) &&
           (!ferror(stdout) || failure(&session->failure, "the answers could not be written to standard output"));
}

/* The line gets an empty answer, so that the later answers stay beside their prompts. */
static bool pass_over(Session *session, const Error *why)
{
    if (!answer_waiting(session))
        return false;
    session->refused++;
    report_warning(session->call->reporter, "standard input, line %" PRId64 ": %s", session->answered + 1,
                   why->message);
    completer_skip(session->completer, why);
    return true;
}

static bool take_prompt(void *context, const char *text, int64_t length, Error *err)
{
    Session *session = context;
    if (!completer_add(session->completer, text, length, err))
        return session->reads_lines && pass_over(session, err);
    /* Whoever is typing, or waiting for an answer before the next prompt, gets it now. */
    return (completer_has_room(session->completer) && cli_has_more_text()) || answer_waiting(session);
}

static bool answer_all(const Invocation *call, const LoadedModel *loaded, const Settings *settings, const char *prompt,
                       Error *err)
{
    Session session = {
        {!call->json && isatty(STDOUT_FILENO) ? cli_print_piece : NULL, print_answer},
        call,
        .reads_lines = !prompt,
    };
    AUTO(Completer) *completer = session.completer =
        completer_open(loaded, settings, &session.sink, call->reporter, err);
    if (!completer)
        return false;
    bool read = cli_each_text(prompt, take_prompt, &session, err);
    bool answered = !session.failure.kind && answer_waiting(&session);
    if (!answered)
        *err = session.failure;
    return answered && read &&
           (session.refused == 0 ||
            refuse(err, "%" PRId64 " of %" PRId64 " prompts could not be answered", session.refused, session.answered));
}

static int run_generate(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&generate_subcommand, call, operands, 1, 2, err);
    if (!settings || !decoding_check_settings(settings, err))
        return err->kind;
    AUTO(LoadedModel) *loaded = loaded_model_open(settings, operands[0], call->reporter, err);
    if (!loaded || !prompt_check_model(loaded->stored, operands[0], err))
        return err->kind;
    return answer_all(call, loaded, settings, operands[1], err) ? 0 : err->kind;
}

const Subcommand generate_subcommand = {
    .name = "generate",
    .usage = "generate MODEL [PROMPT] [key=value...]",
    .summary = "generate text from PROMPT, or from each line of standard input",
    .examples = "pawl generate runs/tiny \"She opened the <extra_id_0> and looked out.\"\n"
                "pawl generate google/flan-t5-small generate.num_beams=4 --json < prompts.txt\n"
                "pawl generate distilbert/distilgpt2 \"It was a dark\" generate.top_p=0.9 generate.max_new_tokens=100",
    .keys = COMMAND_GENERATE,
    .run = run_generate,
};
