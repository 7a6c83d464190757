/* mpirun answers SIGINT, SIGTERM and SIGHUP by killing the ranks, so it runs with those blocked. Two of the signals
 * that it passes on take their place: SIGUSR1, which saves and stops, and SIGALRM, which no rank catches. */
#include "cli/mpirun.h"

#include <stdio.h>
#include <sys/wait.h>

#include "base/machine.h"
#include "base/platform.h"
#include "base/words.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "dist/launch.h"
#include "store/checkpoint/checkpoint.h"
#include "train/progress.h"

enum {
    SAVE_AND_STOP = SIGUSR1,
    QUIT = SIGALRM,
    MOST_RANKS_PER_CORE = 4, /* enough to try a mesh out; a cluster's recipe would swamp the machine */
    NOT_FOUND_STATUS = 127,
};

/* One process gives the bits of any mesh.data, but not those of mesh.tensor. So an unfinished run gets its
 * tensor-parallel ranks back, if this machine can run them. */
static int64_t saved_tensor_ranks(const Settings *settings)
{
    AUTO_CHECKPOINT_LIST list = {0};
    AUTO(Checkpoint) *newest = NULL;
    Error ignored; /* the run meets any fault itself */
    if (settings->out && list_checkpoints(settings->out, &list, &ignored) && list.count > 0)
        checkpoint_read(list.items[0].folder, -1, CHECK_SIZES, &newest, &ignored);
    const Json *saved = newest && !newest->finished ? state_settings(newest->state) : NULL;
    int64_t ranks = json_as_integer(json_get(saved, "mesh.tensor"), 1);
    bool on_cpu = settings->device != DEVICE_GPU && equal(json_as_string(json_get(saved, "device"), ""), "cpu");
    AUTO_FREE char *mpi = ranks > 1 && on_cpu && ranks <= machine_cores() ? mesh_mpi_version(&ignored) : NULL;
    return mpi ? ranks : 1;
}

int mpirun_ranks_wanted(const Settings *settings, const Mesh *mesh)
{
    if (mesh->ranks > 1 || getenv("OMPI_COMM_WORLD_SIZE")) /* mpirun does not nest */
        return 0;
    bool names_mesh = settings_given(settings, "mesh.data") || settings_given(settings, "mesh.tensor");
    int64_t ranks = names_mesh ? max64(settings->mesh.data, 1) * settings->mesh.tensor : saved_tensor_ranks(settings);
    return ranks > 1 && ranks <= MOST_RANKS ? (int)ranks : 0;
}

static Strings command_line(const Invocation *call, const char *program, int ranks)
{
    static const char *const start[] = {
        "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--quiet", "--stdin", "none", "-np"};
    Strings words = {0};
    for (size_t i = 0; i < COUNT_OF(start); i++)
        ARRAY_PUSH(&words, string_copy(start[i]));
    ARRAY_PUSH(&words, string_format("%d", ranks));
    ARRAY_PUSH(&words, string_copy(program));
    ARRAY_PUSH(&words, string_copy("train"));
    if (call->json)
        ARRAY_PUSH(&words, string_copy("--json"));
    ARRAY_PUSH(&words, string_copy("--"));
    for (int i = 0; i < call->count; i++)
        ARRAY_PUSH(&words, string_copy(call->words[i]));
    ARRAY_PUSH(&words, NULL);
    return words;
}

static pid_t start_mpirun(char **words)
{
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGXCPU);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    pid_t child = fork();
    if (child == 0) {
        platform_signal_when_orphaned(QUIT);
        execvp(words[0], words);
        _exit(NOT_FOUND_STATUS);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return child;
}

/* Returns waitpid()'s status. A request to stop is repeated: mpirun drops one that comes before the ranks exist. */
static int wait_for_mpirun(pid_t mpirun)
{
    int status = 0;
    for (double asked_at = 0; waitpid(mpirun, &status, WNOHANG) == 0; usleep(20000)) {
        if (signals_received() && machine_seconds() - asked_at >= 1) {
            kill(mpirun, SAVE_AND_STOP);
            asked_at = machine_seconds();
        }
    }
    return status;
}

static int exit_status(int waited, Error *err)
{
    int status = WIFSIGNALED(waited) ? SIGNAL_STATUS + WTERMSIG(waited) : WEXITSTATUS(waited);
    int number = status - SIGNAL_STATUS;
    if (status == NOT_FOUND_STATUS) {
        refuse(err, "several ranks need mpirun, which is not in PATH; install Open MPI (openmpi-bin)");
        return ERROR_INPUT;
    }
    if (signals_include(number))
        return signals_received() ? SIGNAL_STATUS + signals_received() : status;
    if (number > 0 && number < NSIG)
        failure(err, "a rank was ended by signal %d (%s); the same command continues from the last checkpoint", number,
                number == SIGKILL ? "often for lack of memory" : strsignal(number));
    return status;
}

int mpirun_train(const Invocation *call, int ranks, Error *err)
{
    AUTO_FREE char *mpi = mesh_mpi_version(err);
    if (!mpi) {
        error_prepend(err, "several ranks need MPI");
        return ERROR_INPUT;
    }
    int most = MOST_RANKS_PER_CORE * machine_cores();
    if (ranks > most && !getenv("SLURM_JOB_ID")) {
        refuse(err,
               "mesh.data and mesh.tensor make %d ranks, and this machine has cores for at most %d; lower them, or "
               "start pawl on a cluster with srun or mpirun",
               ranks, most);
        return ERROR_INPUT;
    }
    AUTO_FREE char *program = platform_program_path();
    AUTO_STRINGS words = command_line(call, program ? program : "pawl", ranks);
    setenv(OWN_MPIRUN_VARIABLE, "1", true);
    terminal_export_width();
    signals_wait_for_save();
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, there is no status to wait for */
    pid_t mpirun = start_mpirun(words.items);
    if (mpirun < 0) {
        failure_errno(err, "cannot start mpirun");
        return ERROR_FAILURE;
    }
    return exit_status(wait_for_mpirun(mpirun), err);
}
