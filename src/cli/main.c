/* The command: finds the subcommand, takes out the flags, and prints the error if there is one. */
#include <signal.h>

#include "base/words.h"
#include "cli/manual.h"
#include "cli/shortage.h"
#include "cli/terminal.h"
#include "config/table.h"
#include "dist/launch.h"

static const Subcommand *const subcommands[] = {
    &train_subcommand, &eval_subcommand, &generate_subcommand, &predict_subcommand,
    &chat_subcommand,  &ask_subcommand,  &convert_subcommand,  &inspect_subcommand,
    &vocab_subcommand, &plan_subcommand, &profile_subcommand,  &report_subcommand,
};

static bool is_help(const char *word)
{
    return equal(word, "--help") || equal(word, "-h");
}

static const Subcommand *find_subcommand(const char *name, Error *err)
{
    const Subcommand *nearest = subcommands[0];
    for (size_t i = 1; i < COUNT_OF(subcommands); i++)
        if (edit_distance(name, subcommands[i]->name) < edit_distance(name, nearest->name))
            nearest = subcommands[i];
    if (equal(name, nearest->name))
        return nearest;
    refuse(err, "unknown command %s; the nearest is %s, and pawl --help lists them all", name, nearest->name);
    return NULL;
}

static void refuse_flag(const char *flag, const Subcommand *subcommand, Error *err)
{
    AUTO_FREE char *name = string_format("%.*s", (int)strcspn(flag + 2, "="), flag + 2);
    const char *key = setting_suggestion(name, subcommand->keys);
    refuse(err, "unknown flag %s; settings are written key=value, without dashes", flag);
    if (key)
        error_append(err, ", and the nearest is %s", key);
}

static int run_subcommand(const Subcommand *subcommand, char **arguments, int count, Mesh *mesh, Error *err)
{
    AUTO_FREE const char **words = NEW_ARRAY(const char *, count);
    Invocation call = {.words = words, .mesh = mesh};
    bool literal = false;
    for (int i = 0; i < count; i++) {
        const char *word = arguments[i];
        if (literal || !(starts_with(word, "--") || is_help(word))) {
            words[call.count++] = word;
            call.literal_count += literal;
        } else if (equal(word, "--")) {
            literal = true;
        } else if (equal(word, "--json")) {
            call.json = true;
        } else if (is_help(word)) {
            print_help(stdout, subcommand);
            return 0;
        } else {
            refuse_flag(word, subcommand, err);
            return ERROR_INPUT;
        }
    }
    if ((subcommand->keys & (COMMAND_TRAIN | COMMAND_PROFILE)) && !launch_check(launch_find(), mesh->ranks, err))
        return ERROR_INPUT;
    call.reporter = terminal_reporter(words, call.count);
    return subcommand->run(&call, err);
}

static bool print_manual(const char *kind, Error *err)
{
    ManualPrinter *print = equal(kind, "man")        ? print_man_page
                           : equal(kind, "bash")     ? print_bash_completion
                           : equal(kind, "settings") ? print_settings_reference
                                                     : NULL;
    if (!print)
        return refuse(err, "usage: pawl --print man|bash|settings");
    print(stdout, subcommands, COUNT_OF(subcommands));
    return true;
}

static int run(char **arguments, int count, Mesh *mesh, Error *err)
{
    if (count == 0 || is_help(arguments[0]) || (count == 1 && equal(arguments[0], "help"))) {
        print_overview(count == 0 ? stderr : stdout, subcommands, COUNT_OF(subcommands));
        return count == 0 ? ERROR_INPUT : 0;
    }
    if (equal(arguments[0], "--version"))
        return print_version(stdout, err) ? 0 : (int)err->kind;
    if (equal(arguments[0], "--print"))
        return print_manual(count == 2 ? arguments[1] : "", err) ? 0 : ERROR_INPUT;
    bool wants_help = equal(arguments[0], "help");
    const Subcommand *subcommand = find_subcommand(arguments[wants_help], err);
    if (!subcommand)
        return ERROR_INPUT;
    if (wants_help) {
        print_help(stdout, subcommand);
        return 0;
    }
    return run_subcommand(subcommand, arguments + 1, count - 1, mesh, err);
}

/* All ranks exit with rank 0's status, once it has said all that it has to. */
static int shared_status(Mesh *mesh, int status)
{
    mesh_finish(mesh);
    BROADCAST(mesh, status);
    return status;
}

/* `pawl plan` needs only the number of ranks, so it does not try to join the job of a program that merely runs it. */
static bool starts_mpi(const char *name, Launch launch)
{
    bool uses_mesh = equal(name, "train") || equal(name, "profile") || (equal(name, "plan") && launch.is_direct);
    return uses_mesh && launch.has_mpi && launch.ranks != 1;
}

/* Only rank 0 reads the settings, and only once the ranks have joined, so until then just the command line counts. */
static double start_up_timeout(char **arguments, int count)
{
    const char *typed = NULL;
    for (int i = 0; i < count; i++)
        typed = starts_with(arguments[i], "mesh.timeout_minutes=") ? arguments[i] : typed;
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, &typed, typed != NULL, NULL, &(Error){0});
    return settings ? settings->mesh.timeout_minutes : start_up_timeout(NULL, 0);
}

int main(int argc, char **argv)
{
    shortage_catch();
    signal(SIGXFSZ, SIG_IGN); /* past `ulimit -f`, a write fails like any other */
    Error err = {0};
    Launch launch = launch_find();
    bool joins = argc > 1 && starts_mpi(argv[1], launch);
    if (!joins && launch.is_direct && launch.rank > 0) {
        if (launch.rank == 1)
            fputs("pawl: this command uses one process, so only rank 0 runs it\n", stderr);
        return 0;
    }
    AUTO(Mesh) *mesh = joins ? mesh_over_mpi(start_up_timeout(argv, argc), &err) : mesh_alone();
    if (mesh && mesh->rank > 0) {
        cli_follow_rank0(mesh);
        return shared_status(mesh, 0);
    }
    int status = mesh ? run(argv + 1, argc - 1, mesh, &err) : (int)err.kind;
    terminal_clear();
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout))) {
        failure(&err, "the results could not be written to standard output");
        status = ERROR_FAILURE;
    }
    if (status != 0 && err.kind != ERROR_NONE)
        terminal_print_error(&err);
    return mesh ? shared_status(mesh, status) : status;
}
