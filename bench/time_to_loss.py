"""Does recipes/fast-pretrain.yaml reach the final held-out loss of nanoT5's recipe in 60% of its time?

python bench/time_to_loss.py TEXT_FOLDER OUT [--examples 6400] [--trials 10] [--family t5]

TEXT_FOLDER holds NAME-train.txt.gz and NAME-valid.txt.gz for each source. OUT keeps the results, so the same command
continues. Each side gets a greedy search of at most --trials runs, and its winner a second seed. Time is processor time
on one thread. A schedule depends on the length of its run, so every trial is a whole run. With --family llama, the
baseline is pawl's default AdamW.
"""

import argparse
import json
import resource
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from measure import PAWL, conclude, output_of, print_header, print_row, records_of

PLACEMENT = ["device=cpu", "threads=1", "eval.every_minutes=0", "checkpoint.every_minutes=0", "checkpoint.final=last"]
TARGET, SEEDS, SCORED_EXAMPLES = 0.6, (0, 1), 512
TIMED_STEPS, TIMED_ROUNDS = 8, 3


@dataclass(frozen=True)
class Recipe:
    """The defaults are nanoT5's, but for a batch that suits so short a run."""

    optimizer: str = "adamwscale"
    head_init: str | None = "unit"
    schedule: str = "cosine"
    rate: float = 0.02
    batch: int = 16
    warmup: float = 10000 / 65536
    anneal: float = 0
    beta2: float = 0.999
    decay: float = 0
    embedding_lr: float | None = None
    head_lr: float | None = None
    position_bias_lr: float | None = None

    def words(self, steps: int) -> list[str]:
        optim = {
            "name": self.optimizer,
            "lr_scheduler": self.schedule,
            "base_lr": self.rate,
            "batch_size": self.batch,
            "total_steps": steps,
            "warmup_steps": round(steps * self.warmup),
            "anneal_steps": round(steps * self.anneal),
            "adam_beta2": self.beta2,
            "weight_decay": self.decay,
            "embedding_lr": self.embedding_lr,
            "head_lr": self.head_lr,
            "position_bias_lr": self.position_bias_lr,
        }
        settings = {"model.head_init": self.head_init} | {f"optim.{key}": value for key, value in optim.items()}
        return [f"{key}={value}" for key, value in settings.items() if value is not None]


Move = Callable[[Recipe], Recipe]


def times(field: str, factor: float) -> Move:
    def move(recipe: Recipe) -> Recipe:
        value = getattr(recipe, field)
        return replace(recipe, **{field: type(value)(value * factor)})

    return move


def setting(**fields: Any) -> Move:
    return lambda recipe: replace(recipe, **fields)


@dataclass(frozen=True)
class Search:
    start: Recipe
    moves: list[Move]


@dataclass(frozen=True)
class Contest:
    model: list[str]
    challenger: Search
    baseline: Search


RATE_MOVES = [times("rate", 2), times("rate", 0.5)]
NANOT5 = Recipe()
NANOT5_MOVES = [*RATE_MOVES, times("batch", 0.5), times("batch", 2), times("warmup", 2)]
NANOT5_MOVES += [times("rate", 1.4), times("rate", 0.7)]
# From a few trials on t5-tiny. The search from here ends at FAST, which is recipes/fast-pretrain.yaml.
GUESS = Recipe(head_init=None, schedule="wsd", rate=0.015, batch=8, anneal=0.6, beta2=0.99)
GUESS = replace(GUESS, embedding_lr=0.1, head_lr=0.006, position_bias_lr=0.06)
FAST = replace(GUESS, rate=0.0075, decay=0.1)
ADAMW = Recipe(optimizer="adamw", head_init=None, rate=1.2e-3, batch=8)
CONTESTS = {
    "t5": Contest(
        ["model.name=t5-tiny", "model.overwrite={d_model: 256, d_ff: 640, num_heads: 4, d_kv: 64}"],
        challenger=Search(GUESS, [*RATE_MOVES, times("head_lr", 0.5), times("warmup", 2), setting(decay=0.1)]),
        baseline=Search(NANOT5, NANOT5_MOVES),
    ),
    "llama": Contest(
        ["model.name=llama-tiny"],
        challenger=Search(
            replace(FAST, position_bias_lr=None), [*RATE_MOVES, times("warmup", 2), times("head_lr", 0.5)]
        ),
        baseline=Search(ADAMW, [*RATE_MOVES, times("warmup", 2)]),
    ),
}


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Study:
    pawl: Path
    common: list[str]  # the model and the data
    out: Path
    examples: int  # that AdamWScale sees in a time of 1, in nanoT5's batches

    def train(self, words: list[str], repeat: int = 0) -> Any:
        kept = self.out / f"{','.join(word.partition('=')[2] for word in words)},{repeat}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as run:
                start = processor_seconds()
                records = records_of(self.pawl, "train", "--json", *self.common, *PLACEMENT, *words, f"out={run}")
            losses = [record["loss"] for record in records if record.get("split") == "eval"]
            result = {"loss": losses[-1] if losses else None, "seconds": processor_seconds() - start}
            kept.write_text(json.dumps(result))
        return json.loads(kept.read_text())

    def step_seconds(self, recipe: Recipe, repeat: int) -> float:
        """Less the start and the save, which a run of one step also has."""
        words = [f"optim.name={recipe.optimizer}", f"optim.batch_size={recipe.batch}", "eval.steps=0"]
        short, long = (self.train([*words, f"optim.total_steps={steps}"], repeat) for steps in (1, 1 + TIMED_STEPS))
        return float(long["seconds"] - short["seconds"]) / TIMED_STEPS

    def steps_in(self, recipe: Recipe, time: float) -> int:
        costs = [self.step_seconds(recipe, i) / self.step_seconds(NANOT5, i) for i in range(TIMED_ROUNDS)]
        return int(self.examples / NANOT5.batch * time / statistics.median(costs))

    def loss(self, recipe: Recipe, time: float, seed: int) -> float:
        steps = self.steps_in(recipe, time)
        words = [
            *recipe.words(steps),
            "eval.every_steps=0",
            f"eval.steps={SCORED_EXAMPLES // recipe.batch}",
            f"seed={seed}",
        ]
        loss = float(self.train(words)["loss"])
        cells = (f"{value:.3g}" if isinstance(value, float) else value for value in vars(recipe).values())
        print_row(*cells, time, steps, seed, f"{loss:.3f}")
        return loss

    def tune(self, search: Search, time: float, trials: int) -> Recipe:
        """Repeats each move for as long as it helps."""
        best = search.start
        losses = {best: self.loss(best, time, SEEDS[0])}
        for move in search.moves:
            while len(losses) < trials and (recipe := move(best)) not in losses:
                losses[recipe] = self.loss(recipe, time, SEEDS[0])
                best = min(losses, key=losses.__getitem__)
        return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--examples", type=int, default=6400)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--family", choices=CONTESTS, default="t5")
    parser.add_argument("--pawl", type=Path, default=PAWL)
    options = parser.parse_args()

    data = [f"data.{split}={options.text}/*-{split}.txt.gz" for split in ("train", "valid")]
    vocabulary = options.out / "vocabulary"
    if not vocabulary.exists():
        output_of(options.pawl, "vocab", "train", vocabulary, *data, "vocab.size=2000", "threads=1")
    contest, out = CONTESTS[options.family], options.out / options.family
    out.mkdir(exist_ok=True)
    common = [*contest.model, f"model.tokenizer={vocabulary}", *data, "data.input_length=128"]
    study = Study(options.pawl, common, out, options.examples)

    print_header(*vars(NANOT5), "time", "steps", "seed", "held-out loss")
    losses = []
    for search, time in ((contest.challenger, TARGET), (contest.baseline, 1)):
        winner = study.tune(search, time, options.trials)
        losses.append(statistics.mean(study.loss(winner, time, seed) for seed in SEEDS))
    ours, theirs = losses
    conclude({f"{ours:.3f} in {TARGET:.0%} of the time that the baseline takes to {theirs:.3f}": ours <= theirs})


if __name__ == "__main__":
    main()
