"""One T5 1.1 small training step (batch 8, 512 + 114 tokens) at pawl's default precision, in pawl and in PyTorch by
turns; then the cost of a save. Run it on an idle machine with 14 GB of memory. It exits 1 if a target is missed.

python bench/yardstick.py TEXT [--rounds 3] [--threads N]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import (
    BUILD,
    GIB,
    PAWL,
    Verdicts,
    add_threads_option,
    conclude,
    output_of,
    print_header,
    print_row,
    with_range,
)
from t5_step import HAS_BF16, STEPS_IN_ROUND, Peer, Timings, Work, matmuls_alone, run_pawl, speed_against_pytorch

STEP_GFLOP = 850
TARGET_SPEED = 2.25 if HAS_BF16 else 1.6
TARGET_MEMORY, TARGET_START_SECONDS, TARGET_FIRST_STEP = 0.35, 2.0, 1.3


def plain_write_seconds(size: int, scratch: Path) -> float:
    block = os.urandom(2**20)
    started = time.perf_counter()
    with tempfile.TemporaryFile(dir=scratch) as file:
        for _ in range(size // len(block)):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
        return time.perf_counter() - started


def report_saves(words: list[str], scratch: Path, plain: Timings) -> None:
    print_header("Saves", "The first stalls training for", "The second", "The next step takes", "Peak memory")
    for name, background in (("in the background", "true"), ("streamed", "false")):
        saving = ["optim.total_steps=3", "checkpoint.every_steps=1", f"checkpoint.background={background}"]
        run = run_pawl(words + saving, scratch)
        seconds = (f"{value:.2f} s" for value in (run.pauses[1], run.pauses[2], run.steps[2]))
        print_row(name, *seconds, f"{run.peak_bytes / GIB:.2f} GiB")
    print_row("none", "0 s", "0 s", f"{plain.seconds:.2f} s", f"{plain.peak_bytes / GIB:.2f} GiB")
    size = run.checkpoint_bytes
    print(
        f"\nA checkpoint is {size / GIB:.2f} GiB; a plain write and sync of as much takes "
        f"{plain_write_seconds(size, scratch):.2f} s."
    )


def report_steps(results: dict[str, Timings], peak_gflops: float) -> None:
    print(f"\nThe measured fp32 peak is {peak_gflops:.0f} GFLOP/s, and the step is {STEP_GFLOP} GFLOP.")
    print_header("", "Seconds a step (range)", "Share of peak", "Peak memory", "Start-up", "First step done")
    for name, t in results.items():
        share, memory = f"{STEP_GFLOP / t.seconds / peak_gflops:.0%}", f"{t.peak_bytes / GIB:.2f} GiB"
        print_row(name, with_range(t.steps, ".2f"), share, memory, f"{t.start_up:.1f} s", f"{t.first_step:.1f} s")


def judge(ours: Timings, eager: Timings, compiled: Timings, *matmuls: Timings) -> Verdicts:
    memory = ours.peak_bytes / eager.peak_bytes
    first = (ours.first_step - ours.start_up) / ours.seconds
    return speed_against_pytorch(ours, [eager, compiled], list(matmuls), TARGET_SPEED) | {
        f"{memory:.1%} of eager's memory (target {TARGET_MEMORY:.0%})": memory <= TARGET_MEMORY,
        f"{ours.start_up:.1f} s of start-up (target {TARGET_START_SECONDS})": ours.start_up < TARGET_START_SECONDS,
        f"the first step takes {first:.2f} times a later one (target {TARGET_FIRST_STEP})": first <= TARGET_FIRST_STEP,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--tokenizer", default="google-t5/t5-small")
    parser.add_argument("--rounds", type=int, default=3)
    add_threads_option(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        scratch = Path(folder)
        # Fetched now, so that start-up does not time the network.
        output_of(PAWL, "vocab", "encode", options.tokenizer, "ready")
        os.environ["HF_HUB_OFFLINE"] = "1"
        words = [f"data.train={options.text}", f"model.tokenizer={options.tokenizer}", f"threads={options.threads}"]
        words += Work().words()

        print("Starting PyTorch; compiling takes some minutes.", file=sys.stderr)
        peers = {f"PyTorch, {mode}": Peer(mode, options.threads, Work()) for mode in ("eager", "compiled")}
        peers |= matmuls_alone(options.threads, Work())
        runs, peaks = [], []
        for turn in range(options.rounds):
            print(f"Round {turn + 1} of {options.rounds}", file=sys.stderr)
            peaks.append(float(output_of(BUILD / "fma_peak", options.threads)))
            runs.append(run_pawl([*words, f"optim.total_steps={1 + STEPS_IN_ROUND}"], scratch))
            for peer in peers.values():
                peer.take_turn()
        theirs = {name: peer.finish() for name, peer in peers.items()}
        ours = Timings(
            steps=[seconds for run in runs for seconds in run.steps[1:]],
            start_up=statistics.median(run.pauses[0] for run in runs),
            first_step=statistics.median(run.pauses[0] + run.steps[0] for run in runs),
            peak_bytes=max(run.peak_bytes for run in runs),
        )
        report_steps({"pawl": ours, **theirs}, max(peaks))
        report_saves(words, scratch, ours)
    conclude(judge(ours, *theirs.values()))


if __name__ == "__main__":
    main()
