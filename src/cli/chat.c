/* pawl chat */
#include "generate/chat.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "generate/prompt.h"

typedef struct {
    const Invocation *call;
    Chat *chat;
    bool is_typed;
} Session;

static void invite(const Session *session)
{
    if (session->is_typed)
        fputs("> ", stderr);
}

/* Someone who is typing keeps the conversation when a message is refused. */
static bool take_message(void *context, const char *text, int64_t length, Error *err)
{
    const Session *session = context;
    AUTO_FREE char *message = string_format("%.*s", (int)length, text);
    AUTO(Json) *reply = length > 0 ? chat_reply(session->chat, message, err) : NULL;
    if (reply)
        cli_result(session->call, reply, "");
    else if (length == 0)
        chat_restart(session->chat);
    else if (session->is_typed && err->kind == ERROR_INPUT)
        report_warning(session->call->reporter, "%s", err->message);
    else
        return false;
    invite(session);
    return !ferror(stdout) || failure(err, "the reply could not be written to standard output");
}

static bool talk(const Invocation *call, Error *err)
{
    const char *name;
    AUTO(Settings) *settings = cli_parse(&chat_subcommand, call, &name, 1, 1, err);
    if (!settings || !decoding_check_settings(settings, err))
        return false;
    AUTO(LoadedModel) *loaded = loaded_model_open(settings, name, call->reporter, err);
    if (!loaded || !prompt_check_model(loaded->stored, name, err))
        return false;
    TextSink printer = {.piece = cli_print_piece};
    AUTO(Chat) *chat = chat_open(loaded, settings, call->json ? NULL : &printer, call->reporter, err);
    if (!chat)
        return false;
    Session session = {call, chat, isatty(STDIN_FILENO)};
    if (session.is_typed)
        report_note(call->reporter, "type a message; an empty line starts afresh, and Ctrl-D ends");
    invite(&session);
    return cli_each_text(NULL, take_message, &session, err);
}

static int run_chat(const Invocation *call, Error *err)
{
    return talk(call, err) ? 0 : (int)err->kind;
}

const Subcommand chat_subcommand = {
    .name = "chat",
    .usage = "chat MODEL [key=value...]",
    .summary = "hold a conversation, with a message on each line of standard input",
    .examples = "pawl chat runs/chat\n"
                "pawl chat HuggingFaceTB/SmolLM2-135M-Instruct 'generate.system=Be brief.' --json < prompts.txt",
    .keys = COMMAND_CHAT,
    .run = run_chat,
};
