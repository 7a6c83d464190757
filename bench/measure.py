"""What the benchmarks share: running commands, timing, Markdown tables and verdicts."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("PAWL_BUILD", HERE.parent / "build")).resolve()
PAWL = BUILD / "pawl"
DATA = HERE.parents[1] / "shared" / "data"
GB, GIB = 10**9, 2**30
PROCESS_SECONDS = 6 * 3600  # only a hang should reach it
UNAVAILABLE = 77  # the exit status for a peer that is not installed, as Automake has for a skipped test

Result = TypeVar("Result")
Record = dict[str, Any]
Verdicts = dict[str, bool]  # each claim, and whether it meets its target


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))


class Process(subprocess.Popen[str]):
    """A Popen with text pipes that is killed when its time is up."""

    def __init__(self, command: Iterable[object], **options: Any) -> None:
        super().__init__(list(map(str, command)), text=True, **options)
        watchdog = threading.Timer(PROCESS_SECONDS, self.kill)
        watchdog.daemon = True
        watchdog.start()

    def wait_for_peak_bytes(self) -> int:
        """Waits for the process to succeed, and returns its peak resident memory."""
        _, status, usage = os.wait4(self.pid, 0)
        self.returncode = os.waitstatus_to_exitcode(status)
        if self.returncode != 0:
            sys.exit(f"{self.args!r} ended with status {self.returncode}")
        return usage.ru_maxrss * 1024


def output_of(*command: object) -> str:
    """Runs a command. If it fails, the benchmark ends with its messages."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PROCESS_SECONDS)
    if done.returncode != 0:
        sys.exit(f"{done.args!r} ended with status {done.returncode}\n{done.stderr}")
    return done.stdout


def records_of(*command: object) -> list[Any]:
    """The JSON lines that a command prints."""
    return [json.loads(line) for line in output_of(*command).split("\n") if line]


@contextmanager
def first_steps(
    count: int, words: list[str], pawl: Path | str = PAWL, scratch: Path | None = BUILD
) -> Iterator[list[Record]]:
    """The records of a run's first steps. The run is killed when the block ends, so it never saves."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, tempfile.TemporaryFile("w+") as messages:
        command = [pawl, "train", "--json", *words, "logging.every_steps=1", "eval.steps=0", f"out={folder}/run"]
        with Process(command, stdout=subprocess.PIPE, stderr=messages) as process:
            assert process.stdout
            try:
                lines = [process.stdout.readline() for _ in range(count)]
                if not lines[-1]:
                    messages.seek(0)
                    sys.exit(messages.read())
                yield [json.loads(line) for line in lines]
            finally:
                process.kill()


def timed(function: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[float, Result]:
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def with_range(values: Sequence[float], form: str, middle: Callable[[Any], float] = statistics.median) -> str:
    """Such as "1.80 (1.72 to 1.91)"."""
    return f"{middle(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: object) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def speed_verdict(ratio: float, against: str, target: float) -> Verdicts:
    return {f"{ratio:.2f} times {against} (target {target})": ratio >= target}


def print_verdicts(verdicts: Verdicts) -> bool:
    """Returns whether every target is met."""
    print()
    for claim, met in verdicts.items():
        print(f"{verdict(met)}: {claim}", flush=True)
    return all(verdicts.values())


def conclude(verdicts: Verdicts) -> NoReturn:
    """Prints the verdicts, and exits 1 if a target is missed."""
    sys.exit(not print_verdicts(verdicts))
