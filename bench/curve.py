"""Held-out loss against steps, for several seeds, in pawl (fp32 and bf16) and in PyTorch, which shares only the
vocabulary with it.

python bench/curve.py TRAIN.txt.gz VALID.txt.gz [--steps 1000] [--seeds 3] [--threads 2] [--trainers fp32 bf16 PyTorch]
"""

import argparse
import gzip
import math
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from measure import PAWL, output_of, print_header, print_row, records_of, with_range
from peer import fresh_model, trainer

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


def pytorch_curve(options: argparse.Namespace, vocabulary: Path, seed: int) -> list[float]:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    rows = rows_of(options.train, vocabulary)
    epochs = math.ceil(options.steps * BATCH / len(rows))
    order = np.concatenate([random.permutation(len(rows)) for _ in range(epochs)])
    sources, labels = corrupt(rows_of(options.valid, vocabulary), random)
    model = fresh_model("t5-tiny", EMBEDDING_ROWS)
    step = trainer(model)

    curve = []
    for done in range(options.steps):
        step(*corrupt(rows[order[done * BATCH : (done + 1) * BATCH]], random), cosine_rate(done, options.steps))
        if (done + 1) % (options.steps // POINTS) == 0:
            with torch.no_grad():
                batches = zip(sources.split(BATCH), labels.split(BATCH), strict=True)
                curve.append(sum(model(input_ids=x, labels=y).loss.item() * len(x) for x, y in batches) / len(sources))
    return curve


def pawl_curve(precision: str, options: argparse.Namespace, vocabulary: Path, seed: int) -> list[float]:
    settings = {
        "model.name": "t5-tiny",
        "model.tokenizer": vocabulary,
        "data.train": options.train,
        "data.valid": options.valid,
        "data.input_length": INPUT_LENGTH,
        "optim.batch_size": BATCH,
        "optim.total_steps": options.steps,
        "optim.warmup_steps": options.steps // 10,
        "eval.every_steps": options.steps // POINTS,
        "eval.every_minutes": 0,
        "threads": options.threads,
        "precision": precision,
        "seed": seed,
        "out": vocabulary.parent / f"{precision}-{seed}",
    }
    words = [f"{key}={value}" for key, value in settings.items()]
    records = records_of(options.pawl, "train", "--json", *words)
    return [record["loss"] for record in records if record.get("split") == "eval"]


TRAINERS = {"fp32": partial(pawl_curve, "fp32"), "bf16": partial(pawl_curve, "bf16"), "PyTorch": partial(pytorch_curve)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pawl", type=Path, default=PAWL)
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    curves: dict[str, list[list[float]]] = {name: [] for name in options.trainers}
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch) / "vocabulary"
        data = [f"data.train={options.train}", f"data.valid={options.valid}"]
        output_of(options.pawl, "vocab", "train", vocabulary, *data, f"vocab.size={PIECES}")
        for seed in range(options.seeds):
            for name, found in curves.items():
                found.append(TRAINERS[name](options, vocabulary, seed))
                print(f"seed {seed}, {name}: {np.round(found[-1], 3)}", flush=True)

    print_header("Mean (range) at step", *(point * options.steps // POINTS for point in range(1, POINTS + 1)))
    for name, found in curves.items():
        print_row(name, *(with_range(losses, ".3f", statistics.mean) for losses in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
