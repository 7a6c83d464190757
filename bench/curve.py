"""Held-out loss against steps, in pawl at each precision and in PyTorch. For each seed, all start from the same weights
and transformers scores them on the same examples; each trainer draws its own order and masks.

python bench/curve.py TRAIN.txt.gz VALID.txt.gz [--steps 500] [--seeds 2] [--threads 2] [--trainers fp32 int16 PyTorch]
"""

import argparse
import gzip
import math
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from measure import PAWL, output_of, print_header, print_row, with_range
from peer import fresh_model, trainer
from safetensors.torch import load_file

PIECES, EMBEDDING_ROWS, BATCH, POINTS = 8000, 8192, 32, 5
INPUT_LENGTH, ROW, NOISE, SPANS = 128, 141, 21, 7
END, FIRST_SENTINEL = 1, PIECES + 99


def rows_of(path: Path, vocabulary: Path) -> Any:
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(vocabulary / "spiece.model"))
    documents = gzip.decompress(path.read_bytes()).decode().split("\n\n")
    tokens = np.concatenate([ids + [END] for ids in tokenizer.encode(documents)])
    return tokens[: len(tokens) // ROW * ROW].reshape(-1, ROW)


def run_lengths(total: int, random: Any) -> Any:
    return np.diff([0, *np.sort(random.choice(total - 1, SPANS - 1, replace=False) + 1), total])


def corrupt(rows: Any, random: Any) -> tuple[Any, Any]:
    sources, targets = [], []
    for row in rows:
        source, target, at = [], [], 0
        for span, (kept, noise) in enumerate(
            zip(run_lengths(ROW - NOISE, random), run_lengths(NOISE, random), strict=True)
        ):
            source += [*row[at : at + kept], FIRST_SENTINEL - span]
            target += [FIRST_SENTINEL - span, *row[at + kept : at + kept + noise]]
            at += kept + noise
        sources.append([*source, END])
        targets.append([*target, END])
    return torch.tensor(sources), torch.tensor(targets)


def cosine_rate(done: int, steps: int) -> float:
    peak, last, warmup = 2e-2, 1e-5, steps // 10
    if done < warmup:
        return peak * (0.5 + 0.5 * done / warmup)
    return last + (peak - last) * (1 + math.cos(math.pi * (done - warmup) / (steps - warmup))) / 2


def model_at(folder: Path) -> Any:
    model = fresh_model("t5-tiny", EMBEDDING_ROWS)
    weights = load_file(folder / "model.safetensors")
    embedding = weights["shared.weight"]
    model.load_state_dict(weights | {f"{stack}.embed_tokens.weight": embedding for stack in ("encoder", "decoder")})
    return model


def pytorch_models(options: argparse.Namespace, start: Path, seed: int) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    rows = rows_of(options.train, start)
    epochs = math.ceil(options.steps * BATCH / len(rows))
    order = np.concatenate([random.permutation(len(rows)) for _ in range(epochs)])
    model = model_at(start)
    step = trainer(model)
    for done in range(options.steps):
        step(*corrupt(rows[order[done * BATCH : (done + 1) * BATCH]], random), cosine_rate(done, options.steps))
        if (done + 1) % (options.steps // POINTS) == 0:
            yield model


def train(options: argparse.Namespace, out: Path, settings: dict[str, object]) -> None:
    common = {"data.train": options.train, "data.valid": "none", "data.input_length": INPUT_LENGTH, "out": out}
    common |= {"task": "pt", "optim.batch_size": BATCH, "threads": options.threads}
    output_of(options.pawl, "train", *(f"{key}={value}" for key, value in (common | settings).items()))


def initial_weights(options: argparse.Namespace, vocabulary: Path, seed: int) -> Path:
    """pawl's, which a step at a learning rate of next to nothing leaves as they are."""
    out = vocabulary.parent / f"start-{seed}"
    still = {"optim.total_steps": 1, "optim.name": "sgd", "optim.base_lr": 1e-30, "optim.lr_scheduler": "constant"}
    train(options, out, {"model.name": "t5-tiny", "model.tokenizer": vocabulary, "seed": seed, **still})
    return out / "model"


def pawl_models(precision: str, options: argparse.Namespace, start: Path, seed: int) -> Iterator[Any]:
    out, every = start.parents[1] / f"{precision}-{seed}", options.steps // POINTS
    settings = {
        "model.name": start,
        "model.random_init": "false",
        "optim.base_lr": 2e-2,
        "optim.total_steps": options.steps,
        "optim.warmup_steps": options.steps // 10,
        "checkpoint.every_steps": every,
        "checkpoint.keep_every": every,
        "precision": precision,
        "seed": seed,
    }
    train(options, out, settings)
    return (model_at(out / f"checkpoints/step-{point * every}") for point in range(1, POINTS + 1))


TRAINERS = {name: partial(pawl_models, name) for name in ("fp32", "bf16", "int16")} | {
    "PyTorch": partial(pytorch_models)
}


@torch.no_grad()
def held_out_loss(model: Any, sources: Any, labels: Any) -> float:
    batches = zip(sources.split(BATCH), labels.split(BATCH), strict=True)
    return float(sum(model(input_ids=x, labels=y).loss.item() * len(x) for x, y in batches) / len(sources))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pawl", type=Path, default=PAWL)
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=["fp32", "int16", "PyTorch"])
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    curves: dict[str, list[list[float]]] = {name: [] for name in options.trainers}
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch) / "vocabulary"
        data = [f"data.train={options.train}", f"data.valid={options.valid}"]
        output_of(options.pawl, "vocab", "train", vocabulary, *data, f"vocab.size={PIECES}")
        examples = corrupt(rows_of(options.valid, vocabulary), np.random.default_rng(0))
        for seed in range(options.seeds):
            start = initial_weights(options, vocabulary, seed)
            for name, found in curves.items():
                found.append([held_out_loss(model, *examples) for model in TRAINERS[name](options, start, seed)])
                print(f"seed {seed}, {name}: {np.round(found[-1], 3)}", flush=True)

    print_header("Mean (range) at step", *(point * options.steps // POINTS for point in range(1, POINTS + 1)))
    for name, found in curves.items():
        print_row(name, *(with_range(losses, ".3f", statistics.mean) for losses in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
