"""Which recipe reaches the final held-out loss of nanoT5's in the least time?

python bench/time_to_loss.py TEXT_FOLDER OUT [--steps 480]

TEXT_FOLDER holds NAME-train.txt.gz and NAME-valid.txt.gz for each source. OUT keeps the results, so the same command
continues. Time is processor time on one thread, in fp32. A schedule depends on the length of its run, so each time is
a whole run of its own, and never a point on the curve of a longer one.
"""

import argparse
import json
import resource
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from measure import PAWL, conclude, output_of, print_header, print_row, records_of, with_range

SHAPE = ["model.name=t5-tiny", "model.overwrite={d_model: 64, d_ff: 160, num_heads: 2}"]
SHAPE += ["data.input_length=128", "optim.batch_size=32"]
PLACEMENT = ["device=cpu", "threads=1", "precision=fp32", "eval.every_minutes=0", "checkpoint.every_minutes=0"]
NANOT5_RATE, WARMUP_SHARE = 0.02, 10000 / 65536
FIRST_RATE = 0.08  # a short run wants a high one
SEEDS = (0, 1)
TIMED_STEPS, TIMED_ROUNDS = 20, 5


class Recipe(NamedTuple):
    optimizer: str
    head: str
    schedule: str

    def words(self) -> list[str]:
        return [f"optim.name={self.optimizer}", f"model.head_init={self.head}", f"optim.lr_scheduler={self.schedule}"]


NANOT5 = Recipe("adamwscale", "unit", "cosine")
CHALLENGERS = [
    Recipe("muon", "scaled", "cosine"),
    Recipe("adamwscale", "scaled", "cosine"),
    Recipe("muon", "unit", "cosine"),
    Recipe("muon", "scaled", "wsd"),
    Recipe("adamwscale", "scaled", "wsd"),
]


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Study:
    pawl: Path
    data: list[str]
    out: Path
    steps: int  # of nanoT5's recipe, whose time is 1

    def train(self, words: list[str], repeat: int = 0) -> Any:
        kept = self.out / f"{','.join(words)},{repeat}.json"
        if not kept.exists():
            common = [*SHAPE, *PLACEMENT, *self.data, f"model.tokenizer={self.out / 'vocabulary'}"]
            start = processor_seconds()
            with tempfile.TemporaryDirectory() as run:
                records = records_of(self.pawl, "train", "--json", *common, *words, f"out={run}")
            losses = [record["loss"] for record in records if record.get("split") == "eval"]
            kept.write_text(
                json.dumps({"loss": losses[-1] if losses else None, "seconds": processor_seconds() - start})
            )
            print(*words, kept.read_text(), flush=True)
        return json.loads(kept.read_text())

    def step_seconds(self, optimizer: str, repeat: int) -> float:
        """Less the start and the save, which a run of one step also has."""
        words = [f"optim.name={optimizer}", "eval.steps=0"]
        short, long = (self.train([*words, f"optim.total_steps={steps}"], repeat) for steps in (1, 1 + TIMED_STEPS))
        return (long["seconds"] - short["seconds"]) / TIMED_STEPS

    def muon_costs(self) -> list[float]:
        """Of a step, against AdamWScale's. The two take turns, since a machine's speed drifts."""
        return [self.step_seconds("muon", i) / self.step_seconds("adamwscale", i) for i in range(TIMED_ROUNDS)]

    def steps_in(self, recipe: Recipe, time: float) -> int:
        return int(self.steps * time / (statistics.median(self.muon_costs()) if recipe.optimizer == "muon" else 1))

    def run(self, recipe: Recipe, time: float, rate: float, seed: int) -> Any:
        steps = self.steps_in(recipe, time)
        length = [f"optim.total_steps={steps}", f"optim.warmup_steps={round(steps * WARMUP_SHARE)}"]
        return self.train([*recipe.words(), *length, f"optim.base_lr={rate}", f"seed={seed}"])

    def tune(self, recipe: Recipe, time: float) -> float:
        """From the same start for each recipe, the rate is doubled or halved until the loss gets worse."""

        def loss(rate: float) -> float:
            return self.run(recipe, time, rate, SEEDS[0])["loss"]

        rate = FIRST_RATE
        for factor in 2, 0.5:
            while loss(rate * factor) < loss(rate):
                rate *= factor
        return rate


class Row(NamedTuple):
    recipe: Recipe
    time: float
    rate: float
    runs: list[Any]

    def loss(self) -> float:
        return statistics.mean(run["loss"] for run in self.runs)


def row_of(study: Study, recipe: Recipe, time: float, rate: float | None = None) -> Row:
    rate = rate or study.tune(recipe, time)
    return Row(recipe, time, rate, [study.run(recipe, time, rate, seed) for seed in SEEDS])


def compare(study: Study) -> list[Row]:
    """The first row is the one to reach. The best recipe also gets other times, and the best without Muon all of it."""
    baseline = row_of(study, NANOT5, 1)
    rows = [row_of(study, recipe, 2 / 3) for recipe in CHALLENGERS]
    best = min(rows, key=Row.loss)
    plain = min((row for row in rows if row.recipe.optimizer != "muon"), key=Row.loss)
    rows += [row_of(study, NANOT5, 1, NANOT5_RATE), row_of(study, plain.recipe, 1, plain.rate)]
    return [baseline, *rows, *(row_of(study, best.recipe, time, best.rate) for time in (1 / 3, 5 / 6))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=480)
    parser.add_argument("--pawl", type=Path, default=PAWL)
    options = parser.parse_args()

    data = [f"data.{split}={options.text}/*-{split}.txt.gz" for split in ("train", "valid")]
    vocabulary = options.out / "vocabulary"
    if not vocabulary.exists():
        output_of(options.pawl, "vocab", "train", vocabulary, *data, "vocab.size=2000", "threads=1")
    study = Study(options.pawl, data, options.out, options.steps)
    rows = compare(study)

    print(f"\nA step of Muon costs {with_range(study.muon_costs(), '.3f')} of AdamWScale's")
    print_header("Optimizer", "Head", "Schedule", "Time", "Steps", "Learning rate", "Held-out loss", "Seconds")
    for row in rows:
        losses = ", ".join(f"{run['loss']:.3f}" for run in row.runs)
        seconds = ", ".join(f"{run['seconds']:.0f}" for run in row.runs)
        steps = study.steps_in(row.recipe, row.time)
        print_row(*row.recipe, f"{row.time:.2f}", steps, row.rate, losses, seconds)
    best = min(row.loss() for row in rows if row.time <= 2 / 3)
    conclude({"a recipe reaches nanoT5's loss in two thirds of its time": best <= rows[0].loss()})


if __name__ == "__main__":
    main()
