"""Fine-tuning Flan-T5 small at batch 8 on real pairs of unequal lengths, in pawl and in PyTorch by turns. Both get the
same batches; PyTorch pads each to its longest, and has its fused AdamW. It exits 1 if the target is missed.

python bench/fine_tuning.py [--rounds 2] [--threads N]
"""

import argparse
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
from measure import DATA, Verdicts, add_threads_option, conclude, print_header, print_row, speed_verdict, timed
from peer_tuning import Example, Tuner, batches_of, pawl_steps, recipe

TARGET_SPEED = 1.5
LEARNING_RATE = 5e-5


@dataclass
class Contest:
    name: str
    words: list[str]
    steps: int  # timed in a round, after one warm-up step
    batches: list[list[Example]] = field(default_factory=list)
    our_seconds: float = 0
    their_seconds: float = 0

    @property
    def speed(self) -> float:
        return self.their_seconds / self.our_seconds


def play_round(contest: Contest, model: str, seed: int, threads: int) -> None:
    words = [*recipe(model, LEARNING_RATE, threads), *contest.words, f"seed={seed}"]
    batches = batches_of("train", 1 + contest.steps, words)
    records = pawl_steps(words, len(batches))
    tuner = Tuner(model, LEARNING_RATE)
    for step, (batch, record) in enumerate(zip(batches, records, strict=True)):
        seconds, loss = timed(tuner.step, batch)
        if not math.isclose(loss, record["loss"], rel_tol=1e-3, abs_tol=1e-3):
            sys.exit(f"{contest.name}, step {step + 1}: the loss is {record['loss']} in pawl and {loss} in PyTorch")
        if step > 0:
            contest.batches.append(batch)
            contest.our_seconds += record["seconds_per_step"]
            contest.their_seconds += seconds


def report(contests: list[Contest]) -> Verdicts:
    print_header("Data", "Source tokens: mean, padded", "pawl, examples/s", "PyTorch", "Ratio")
    verdicts: Verdicts = {}
    for contest in contests:
        lengths = [[len(example["source"]) for example in batch] for batch in contest.batches]
        examples = sum(map(len, lengths))
        tokens = f"{sum(map(sum, lengths)) / examples:.0f}, {sum(map(max, lengths)) / len(lengths):.0f}"
        figures = examples / contest.our_seconds, examples / contest.their_seconds, contest.speed
        print_row(contest.name, tokens, *(f"{figure:.2f}" for figure in figures))
        verdicts |= speed_verdict(contest.speed, f"PyTorch on {contest.name}", TARGET_SPEED)
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="holds glue/QNLI and natural-instructions")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--qnli-steps", type=int, default=6)
    parser.add_argument("--instruction-steps", type=int, default=3)
    add_threads_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    contests = [
        Contest("QNLI", [f"data.train={options.data}/glue/QNLI", "data.template=qnli"], options.qnli_steps),
        Contest(
            "Natural Instructions", [f"data.data_dir={options.data}/natural-instructions"], options.instruction_steps
        ),
    ]
    contests = [contest for contest in contests if contest.steps > 0]
    for seed in range(options.rounds):
        print(f"Round {seed + 1} of {options.rounds}", file=sys.stderr)
        for contest in contests:
            play_round(contest, options.model, seed, options.threads)
    conclude(report(contests))


if __name__ == "__main__":
    main()
