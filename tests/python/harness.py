"""Runs the built program, and other commands. Every process that a test starts comes from here, and has a timeout."""

import functools
import json
import os
import select
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PAWL_BUILD", ROOT / "build")).resolve()
PAWL = BUILD / "pawl"
# The references are in fp32 or better, so that is what precision=auto means in the tests, on any processor.
os.environ["PAWL_PRECISION"] = "fp32"
# Only a hang should reach these, however loaded the machine is.
PROCESS_SECONDS, WAIT_SECONDS = 900, 180


def run_command(command, **options):
    """subprocess.run, with a timeout."""
    return subprocess.run(command, timeout=PROCESS_SECONDS, **options)


def command_output(command, **options):
    """subprocess.check_output, with a timeout."""
    return subprocess.check_output(command, timeout=PROCESS_SECONDS, **options)


class Process(subprocess.Popen):
    """A Popen that is killed when its time is up, which also ends a blocked read of its output."""

    def __init__(self, command, **options):
        super().__init__(command, **options)
        self.deadline = time.monotonic() + PROCESS_SECONDS
        self.watchdog = threading.Timer(PROCESS_SECONDS, self.kill)
        self.watchdog.daemon = True
        self.watchdog.start()

    def wait(self, timeout=None):
        status = super().wait(timeout)
        self.watchdog.cancel()
        if time.monotonic() >= self.deadline:
            raise subprocess.TimeoutExpired(self.args, PROCESS_SECONDS)
        return status

    def __exit__(self, failure, *details):
        if failure:
            self.kill()
        super().__exit__(failure, *details)


def wait_until(condition, process=None):
    """Polls until `condition()` holds. It fails at once if `process` ends first."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if process and process.poll() is not None:
            assert condition(), f"exit {process.returncode}\n{process.stderr.read() if process.stderr else ''}"
        assert time.monotonic() < deadline, f"still waiting after {WAIT_SECONDS} s"
        time.sleep(0.0005)


def stat_fields(pid):
    """/proc/PID/stat, from the state onwards."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_stopped(pid):
    return stat_fields(pid)[0] == "T"


def wait_for_work(process, cpu_seconds):
    """Waits until the process has used that much more CPU time, which a loaded machine does not distort."""

    def used():
        user, system = stat_fields(process.pid)[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    goal = used() + cpu_seconds
    wait_until(lambda: used() >= goal, process)


def launcher(ranks):
    """The words before pawl's own. These flags let more ranks than cores run in a container."""
    flags = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader --quiet"
    return ["mpirun", *flags.split(), "-np", str(ranks)] if ranks > 1 else []


def pawl(*words, status=0, stdin="", env=None, ranks=1, errors="strict"):
    """Runs pawl and checks its exit status."""
    command = [*launcher(ranks), PAWL, *map(str, words)]
    environment = {**os.environ, **(env or {})}
    done = run_command(command, input=stdin, capture_output=True, text=True, errors=errors, env=environment)
    assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def pawl_json(*words, **options):
    """The objects that pawl prints under --json."""
    return [json.loads(line) for line in pawl(*words, "--json", **options).stdout.splitlines()]


def refusal(*words, **options):
    """What pawl says when it exits 2."""
    return pawl(*words, status=2, **options).stderr


@functools.cache
def transformers4_server():
    """It ends with its input, when the tests do."""
    environment = {**os.environ, "PYTHONPATH": str(Path(sys.prefix) / "transformers4")}
    command = [sys.executable, Path(__file__).with_name("script_server.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def under_transformers4(script, *arguments):
    """Runs Python source with transformers 4 in the place of 5, and returns the JSON that it prints last."""
    server = transformers4_server()
    print(json.dumps([script, list(map(str, arguments)), os.getcwd()]), file=server.stdin, flush=True)
    assert select.select([server.stdout], [], [], PROCESS_SECONDS)[0], f"no answer after {PROCESS_SECONDS} s"
    printed, error = json.loads(server.stdout.readline())
    assert not error, error
    return json.loads(printed.splitlines()[-1])


def logged(run, split="train"):
    """A run's records in metrics.jsonl."""
    records = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["split"] == split]


def fed_batches(split, count, *words):
    """The first batches that `pawl train` would give its model, as lists of examples."""
    done = run_command([BUILD / "print_pairs", split, str(count), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def in_little_memory(*words, kib=1500000):
    limited = ["sh", "-c", f'ulimit -v {kib} && exec "$0" "$@"', PAWL, *words, "threads=1"]
    return run_command(limited, capture_output=True, text=True, env={**os.environ, "MALLOC_ARENA_MAX": "1"})


def preloading(source):
    """The environment in which C `source` replaces functions of the C library."""
    run_command(["cc", "-shared", "-fPIC", "-xc", "-o", "shim.so", "-"], input=source.encode(), check=True)
    return {"LD_PRELOAD": str(Path("shim.so").resolve())}
