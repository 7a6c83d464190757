"""The yardstick's step in fp32, at other sizes and on one thread, each by turns with what it is held against. Run it on
an idle machine with 14 GB of memory. It exits 1 if a target is missed.

python bench/steps.py TEXT [--rows fp32 base long tiny threads] [--rounds 3] [--threads N]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import (
    BUILD,
    GIB,
    Verdicts,
    add_threads_option,
    print_header,
    print_row,
    print_verdicts,
    speed_verdict,
    with_range,
)
from t5_step import HAS_BF16, Peer, Timings, Work, matmuls_alone, run_pawl, speed_against_pytorch


class Pawl:
    """Takes each turn as a run of its own."""

    def __init__(self, words: list[str]) -> None:
        self.words, self.timings = words, Timings()

    def take_turn(self, steps: int) -> None:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            run = run_pawl([*self.words, f"optim.total_steps={1 + steps}"], Path(scratch))
        self.timings.steps += run.steps[1:]
        self.timings.peak_bytes = max(self.timings.peak_bytes, run.peak_bytes)

    def finish(self) -> Timings:
        return self.timings


@dataclass
class Contest:
    text: str
    tokenizer: str
    rounds: int
    threads: int

    def pawl(self, work: Work, threads: int = 0) -> Pawl:
        data = [f"data.train={self.text}", f"model.tokenizer={self.tokenizer}"]
        return Pawl([*work.words(), *data, f"threads={threads or self.threads}"])

    def run(self, entrants: dict[str, Pawl | Peer], steps: int = 2) -> list[Timings]:
        for _ in range(self.rounds):
            for entrant in entrants.values():
                entrant.take_turn(steps)
        results = [entrant.finish() for entrant in entrants.values()]
        print_header("", "Seconds a step (range)", "Peak memory")
        for name, t in zip(entrants, results, strict=True):
            print_row(name, with_range(t.steps, ".3g"), f"{t.peak_bytes / GIB:.2f} GiB")
        return results


def speed(ours: Timings, theirs: Timings, whose: str, target: float) -> Verdicts:
    return speed_verdict(theirs.seconds / ours.seconds, whose, target)


def against_fp32(contest: Contest) -> Verdicts:
    ours, fp32 = contest.run({"pawl": contest.pawl(Work()), "pawl, fp32": contest.pawl(Work(precision="fp32"))})
    return speed(ours, fp32, "fp32", 1.5 if HAS_BF16 else 1.25)


def beside_pytorch(work: Work, contest: Contest, target: float, steps: int = 2, memory: float = 1) -> Verdicts:
    peers = {"PyTorch": Peer("eager", contest.threads, work), **matmuls_alone(contest.threads, work)}
    ours, theirs, *matmuls = contest.run({"pawl": contest.pawl(work), **peers}, steps)
    share = ours.peak_bytes / theirs.peak_bytes
    lean = {f"{share:.0%} of its memory (target {memory:.0%})": share <= memory}
    return speed_against_pytorch(ours, [theirs], matmuls, target) | lean


def two_threads(contest: Contest) -> Verdicts:
    two, one = contest.run({"two threads": contest.pawl(Work(), 2), "one": contest.pawl(Work(), 1)})
    return speed(two, one, "one thread", 1.9)


ROWS: dict[str, Callable[[Contest], Verdicts]] = {
    "fp32": against_fp32,
    "base": partial(beside_pytorch, Work("t5-v1_1-base", batch=4), target=1.6, steps=1),
    "long": partial(beside_pytorch, Work(batch=2, source=2048, target=456), target=2.5, steps=1, memory=0.25),
    "tiny": partial(beside_pytorch, Work("t5-tiny", source=128, target=29), target=3, steps=20),
    "threads": two_threads,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--tokenizer", default="google-t5/t5-small")
    parser.add_argument("--rounds", type=int, default=3)
    add_threads_option(parser)
    options = parser.parse_args()
    contest = Contest(options.text, options.tokenizer, options.rounds, options.threads)

    all_met = True
    for row in options.rows:
        print(f"\n{row}", flush=True)
        all_met &= print_verdicts(ROWS[row](contest))
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
