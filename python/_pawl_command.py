"""The `pawl` that pip puts on the PATH. It turns into the native program, so that signals and launchers reach that.

It lies outside the package so that starting the command does not import NumPy.
"""

import os
import signal
import sys

PACKAGE = os.path.join(os.path.dirname(__file__), "pawl")


def starts(program: str) -> bool:
    """Whether the loader finds all of its libraries."""
    silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
    child = os.posix_spawn(program, ["pawl", "--help"], os.environ, file_actions=silence)
    return os.waitpid(child, 0)[1] == 0


def main() -> None:
    # Python ignores SIGPIPE, and an ignored SIGCHLD leaves no status to wait for.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with_mpi, alone = (os.path.join(PACKAGE, folder, "pawl") for folder in ("mpi", "bin"))
    os.execv(with_mpi if os.path.exists(with_mpi) and starts(with_mpi) else alone, ["pawl", *sys.argv[1:]])
