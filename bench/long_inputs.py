"""The peak memory of a whole run of one step, its last save included: LongT5-base on 16,384 source tokens, and plain T5
from 512 to 8,192. It needs 8 GB of memory and 4 GB of disk, and exits 1 if a target is missed.

python bench/long_inputs.py [--threads N] [--target-tokens 512]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random

from measure import (
    BUILD,
    GB,
    PAWL,
    Process,
    add_threads_option,
    conclude,
    print_header,
    print_row,
)

LONG_SOURCE, TARGET_BYTES = 16384, 8 * GB
LENGTHS = [512, 1024, 2048, 4096, 8192]
TARGET_GROWTH = 1.1  # of the memory that a further token takes; a square would double it
# With few weights and no optimizer state, what grows with length is most of what is measured.
PLAIN_T5 = "model.name=t5-v1_1-small model.overwrite.vocab_size=1024 optim.name=sgd optim.recompute=none"


@dataclass
class Step:
    peak_bytes: int
    seconds: float


def one_step(words: str, source: int, target: int, threads: int, limit: int | None = None) -> Step:
    """With a `limit`, pawl is given that much address space, and has to find out for itself how to fit."""
    random = Random(0)
    pair = {"input_ids": random.choices(range(2, 1000), k=source), "labels": random.choices(range(2, 1000), k=target)}
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        Path(scratch, "pair.jsonl").write_text(json.dumps(pair) + "\n")
        recipe = (
            f"task=ft model.random_init=true data.train=pair.jsonl data.valid=none data.max_seq_len={source} "
            f"data.max_target_len={target} optim.batch_size=1 optim.total_steps=1 threads={threads} out=run "
            f"precision=fp32 {words}"
        )
        command = ["prlimit", f"--as={limit or 'unlimited'}", PAWL, "train", *recipe.split()]
        peak = Process(command, cwd=scratch, stdout=subprocess.DEVNULL).wait_for_peak_bytes()
        record = json.loads(Path(scratch, "run/metrics.jsonl").read_text())
    if record.get("skipped"):
        sys.exit(f"the step was skipped: {record}")
    return Step(peak, record["seconds_per_step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_threads_option(parser)
    parser.add_argument("--target-tokens", type=int, default=512, help="LongT5's; span corruption would make 3642")
    options = parser.parse_args()

    # Targets are two ninths of their sources, as under span corruption.
    plain = {length: one_step(PLAIN_T5, length, length * 2 // 9, options.threads) for length in LENGTHS}
    long = one_step(
        "model.name=long-t5-tglobal-base", LONG_SOURCE, options.target_tokens, options.threads, TARGET_BYTES
    )

    print_header("Model", "Source tokens", "Peak memory", "Seconds a step")
    for length, step in plain.items():
        print_row("T5 1.1 small", length, f"{step.peak_bytes / GB:.2f} GB", f"{step.seconds:.1f}")
    print_row("LongT5-base, transient-global", LONG_SOURCE, f"{long.peak_bytes / GB:.2f} GB", f"{long.seconds:.1f}")

    doubling = max(plain[b].peak_bytes / plain[a].peak_bytes for a, b in pairwise(LENGTHS))
    # Only the last: in short inputs, activations hide in the memory that gradients take later.
    *_, before, last = ((plain[b].peak_bytes - plain[a].peak_bytes) / (b - a) for a, b in pairwise(LENGTHS))
    growth, peak = last / before, long.peak_bytes
    verdicts = {
        f"LongT5-base peaks at {peak / GB:.2f} GB (target {TARGET_BYTES // GB})": peak < TARGET_BYTES,
        f"twice the length takes T5 at most {doubling:.2f} times the memory (target 2)": doubling <= 2,
        f"memory per token grows {growth:.2f} times at the end (target {TARGET_GROWTH})": growth <= TARGET_GROWTH,
    }
    conclude(verdicts)


if __name__ == "__main__":
    main()
