/* pawl generate */
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "generate/generator.h"
#include "generate/prompt.h"
#include "generate/prompt_template.h"
#include "store/model/loaded.h"

enum { PROMPTS_AT_ONCE = 16 };

/* Prints the answers in the order of their prompts, each as soon as it can. */
typedef struct {
    Listener listener;
    const Invocation *call;
    const StoredModel *stored;
    const Batch *prompts;
    const Decoding *decoding;
    bool streams;
    int64_t printed; /* whole answers of this batch */
    size_t shown;    /* bytes of the next one */
} Printer;

/* Of the answer that is next to be printed. */
static char *text_of(const Printer *printer, const Ids *ids)
{
    const int32_t *prompt = printer->prompts->source_offsets.items + printer->printed;
    return prompt_answer_text(printer->stored, printer->decoding->chats ? 0 : prompt[1] - prompt[0], ids);
}

static Json *result_of(const char *text, const Ids *ids, const char *finish_reason)
{
    Json *result = json_new_object();
    json_set(result, "text", json_new_string(text));
    Json *list = json_set(result, "ids", json_new_array());
    for (int64_t i = 0; i < ids->count; i++)
        json_push(list, json_new_integer(ids->items[i]));
    json_set(result, "finish_reason", json_new_string(finish_reason));
    return result;
}

static void print_answer(Printer *printer, const Generation *generation)
{
    int64_t e = printer->printed;
    const Ids *ids = &generation->answers.items[e];
    AUTO_FREE char *text = prompt_answer(printer->stored, printer->decoding, printer->prompts, generation, e);
    AUTO(Json) *result = result_of(text, ids, generation->reasons.items[e] == FINISH_STOP ? "stop" : "length");
    if (generation_label(generation, e))
        json_set(result, "probabilities", ranking_probabilities(&generation->rankings.items[e]));
    cli_result(printer->call, result, text + printer->shown);
    printer->printed++;
    printer->shown = 0;
}

static void print_beginning(Printer *printer, const Ids *ids)
{
    if (ids->count == 0 || !answer_ends_character(printer->stored->tokenizer, ids))
        return;
    AUTO_FREE char *text = text_of(printer, ids);
    fputs(text + printer->shown, stdout);
    fflush(stdout);
    printer->shown = strlen(text);
}

static void print_news(Listener *listener, const Generation *generation)
{
    Printer *printer = (Printer *)listener;
    while (printer->printed < generation->complete)
        print_answer(printer, generation);
    if (printer->streams && printer->printed < generation->answers.count)
        print_beginning(printer, &generation->answers.items[printer->printed]);
}

typedef struct {
    const StoredModel *stored;
    Generator *generator;
    Printer *printer;
    PromptTemplate *template;
    PromptFormat format;
    bool reads_lines; /* of standard input */
    int64_t batch_size;
    Batch waiting;
    int64_t answered, refused; /* a line that is refused counts as answered too */
    CutNotes noted;
    Error failure; /* to answer, which is not the fault of the line last read */
} Session;

static bool answer_waiting(Session *session)
{
    AUTO_GENERATION generation = {0};
    session->printer->printed = 0;
    bool ran =
        generator_run(session->generator, &session->waiting, session->answered, NULL, &generation, &session->failure);
    session->answered += session->waiting.examples;
    batch_clear(&session->waiting);
    generation_note_cut(&generation, session->stored->model, &session->noted, session->printer->call->reporter);
    return ran &&
           (!ferror(stdout) || failure(&session->failure, "the answers could not be written to standard output"));
}

/* The line gets an empty answer, so that the later answers stay beside their prompts. */
static bool pass_over(Session *session, const Error *why)
{
    if (!answer_waiting(session))
        return false;
    const Invocation *call = session->printer->call;
    session->refused++;
    report_warning(call->reporter, "standard input, line %" PRId64 ": %s", ++session->answered, why->message);
    AUTO(Json) *result = result_of("", &(Ids){0}, "error");
    json_set(result, "error", json_new_string(why->message));
    cli_result(call, result, "");
    return true;
}

static bool take_prompt(void *context, const char *text, int64_t length, Error *err)
{
    Session *session = context;
    if (!(session->format == PROMPTS_LINES ? prompt_from_text : prompt_from_json)(session->template, text, length,
                                                                                  &session->waiting, err))
        return session->reads_lines && pass_over(session, err);
    bool has_room =
        session->waiting.examples < session->batch_size && session->waiting.source.count < MOST_PROMPT_TOKENS;
    /* Whoever is typing, or waiting for an answer before the next prompt, gets it now. */
    return (has_room && cli_has_more_text()) || answer_waiting(session);
}

static bool answer_all(const Invocation *call, const LoadedModel *loaded, const Settings *settings, const char *prompt,
                       Error *err)
{
    const StoredModel *stored = loaded->stored;
    Decoding decoding;
    AUTO_PROMPT_TEMPLATE template = {0};
    if (!decoding_resolve(settings, stored, &decoding, err) ||
        !prompt_template_open(settings, stored, call->reporter, &template, err))
        return false;
    decoding_warn_of_ignored(stored, call->reporter);
    if (settings_origin(settings, "seed") == ORIGIN_TYPED && decoding.sampling.temperature == 0)
        report_note(call->reporter, "seed matters only to sampling, which generate.temperature=1 turns on");

    int64_t batch_size = settings_given(settings, "optim.batch_size") ? settings->optim.batch_size : PROMPTS_AT_ONCE;
    Printer printer = {
        {print_news}, call, stored, .decoding = &decoding, .streams = !call->json && isatty(STDOUT_FILENO)};
    AUTO(Generator) *generator = generator_new((GeneratorSetup){
        stored->model, loaded->weights, decoding, .listener = &printer.listener, .reporter = call->reporter});
    Session session = {stored,
                       generator,
                       &printer,
                       &template,
                       settings->generate.input,
                       .reads_lines = !prompt,
                       .batch_size = batch_size};
    printer.prompts = &session.waiting;
    bool read = cli_each_text(prompt, take_prompt, &session, err);
    bool answered = !session.failure.kind && answer_waiting(&session);
    batch_free(&session.waiting);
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
