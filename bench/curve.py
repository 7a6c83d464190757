"""Held-out loss against steps, for each trainer on the batches of each pipeline: pawl's, the same examples shuffled
over the whole run, and one in NumPy that shuffles all rows in memory.

All runs start from the same weights, and transformers scores them on the same examples. A seed draws only the order and
the masks, so rows with one pipeline compare the trainers, and rows with one trainer compare the pipelines.

PYTHONPATH=python python bench/curve.py TRAIN.txt.gz VALID.txt.gz [--steps 500] [--seeds 0 1 2 3] [--threads 2]
    [--weights 0] [--trainers int16 PyTorch] [--pipelines pawl shuffled NumPy]
"""

import argparse
import gzip
import itertools
import math
import statistics
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from measure import BUILD, PAWL, add_threads_option, output_of, print_header, print_row, records_of, with_range
from pawl.torch import Trainer
from peer import fresh_model, trainer
from safetensors.torch import load_file

PIECES, EMBEDDING_ROWS, BATCH, POINTS = 8000, 8192, 32, 5
INPUT_LENGTH, ROW, NOISE, SPANS = 128, 141, 21, 7
END, FIRST_SENTINEL = 1, PIECES + 99
PEAK_RATE, FINAL_RATE = 2e-2, 1e-5

Batches = Iterator[tuple[Any, Any]]  # sources and labels


@cache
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


def data_words(options: argparse.Namespace) -> list[str]:
    data = [f"data.train={options.train}", "data.valid=none", f"data.input_length={INPUT_LENGTH}"]
    return ["task=pt", *data, f"optim.batch_size={BATCH}", f"threads={options.threads}"]


def pawl_batches(options: argparse.Namespace, start: Path, seed: int) -> Batches:
    words = [*data_words(options), f"model.name={start}", f"seed={seed}"]
    for batch in records_of(BUILD / "print_pairs", "train", options.steps, *words):
        yield torch.tensor([row["source"] for row in batch]), torch.tensor([row["target"] for row in batch])


def shuffled_batches(options: argparse.Namespace, start: Path, seed: int) -> Batches:
    sources, labels = (torch.cat(part) for part in zip(*pawl_batches(options, start, seed), strict=True))
    order = torch.tensor(np.random.default_rng(seed).permutation(len(sources)))
    return ((sources[batch], labels[batch]) for batch in order.split(BATCH))


def numpy_batches(options: argparse.Namespace, start: Path, seed: int) -> Batches:
    random = np.random.default_rng(seed)
    rows = rows_of(options.train, start)
    epochs = math.ceil(options.steps * BATCH / len(rows))
    order = np.concatenate([random.permutation(len(rows)) for _ in range(epochs)])
    return (corrupt(rows[batch], random) for batch in order[: options.steps * BATCH].reshape(-1, BATCH))


PIPELINES = {"pawl": pawl_batches, "shuffled": shuffled_batches, "NumPy": numpy_batches}


def cosine_rate(done: int, steps: int) -> float:
    warmup = steps // 10
    if done < warmup:
        return PEAK_RATE * (0.5 + 0.5 * done / warmup)
    return FINAL_RATE + (PEAK_RATE - FINAL_RATE) * (1 + math.cos(math.pi * (done - warmup) / (steps - warmup))) / 2


def model_at(folder: Path) -> Any:
    model = fresh_model("t5-tiny", EMBEDDING_ROWS)
    weights = load_file(folder / "model.safetensors")
    embedding = weights["shared.weight"]
    model.load_state_dict(weights | {f"{stack}.embed_tokens.weight": embedding for stack in ("encoder", "decoder")})
    return model


def pytorch_models(options: argparse.Namespace, start: Path, batches: Batches) -> Iterator[Any]:
    model = model_at(start)
    step = trainer(model)
    for done, batch in enumerate(batches):
        step(*batch, cosine_rate(done, options.steps))
        if (done + 1) % (options.steps // POINTS) == 0:
            yield model


def pawl_models(options: argparse.Namespace, start: Path, batches: Batches, precision: str) -> Iterator[Any]:
    optim = {"name": "adamwscale", "base_lr": PEAK_RATE, "final_cosine": FINAL_RATE, "grad_clip": 1}
    optim |= {"warmup_start": 0.5, "weight_decay": 0}
    optim |= {"lr_scheduler": "cosine", "total_steps": options.steps, "warmup_steps": options.steps // 10}
    model = {"name": start, "overwrite.dropout_rate": 0}
    settings = {"model": model, "optim": optim, "precision": precision, "threads": options.threads}
    with tempfile.TemporaryDirectory() as out, Trainer(settings, out=out) as pawl:
        for sources, labels in batches:
            loss: Any = pawl(sources, labels=labels).loss
            loss.backward()
            pawl.update()
            if pawl.step % (options.steps // POINTS) == 0:
                pawl.save()
                yield model_at(Path(out, f"checkpoints/step-{pawl.step}"))


def initial_weights(options: argparse.Namespace, scratch: Path) -> Path:
    """pawl's, which a step at a learning rate of next to nothing leaves as they are."""
    vocabulary, out = scratch / "vocabulary", scratch / "start"
    data = [f"data.train={options.train}", f"data.valid={options.valid}"]
    output_of(PAWL, "vocab", "train", vocabulary, *data, f"vocab.size={PIECES}", f"threads={options.threads}")
    model = ["model.name=t5-tiny", f"model.tokenizer={vocabulary}"]
    still = ["optim.total_steps=1", "optim.name=sgd", "optim.base_lr=1e-30", "optim.lr_scheduler=constant"]
    output_of(PAWL, "train", *data_words(options), *model, *still, f"seed={options.weights}", f"out={out}")
    return out / "model"


@torch.no_grad()
def held_out_loss(model: Any, sources: Any, labels: Any) -> float:
    batches = zip(sources.split(BATCH), labels.split(BATCH), strict=True)
    return float(sum(model(input_ids=x, labels=y).loss.item() * len(x) for x, y in batches) / len(sources))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--weights", type=int, default=0, help="the seed of the initial weights")
    add_threads_option(parser)
    trainers = ["fp32", "bf16", "int16", "PyTorch"]
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=["int16", "PyTorch"])
    parser.add_argument("--pipelines", nargs="+", choices=PIPELINES, default=list(PIPELINES))
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    curves: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        start = initial_weights(options, Path(scratch))
        examples = corrupt(rows_of(options.valid, start), np.random.default_rng(0))
        for seed, pipeline, name in itertools.product(options.seeds, options.pipelines, options.trainers):
            run = options, start, PIPELINES[pipeline](options, start, seed)
            models = pytorch_models(*run) if name == "PyTorch" else pawl_models(*run, name)
            curve, title = [held_out_loss(model, *examples) for model in models], f"{name}, {pipeline} batches"
            curves.setdefault(title, []).append(curve)
            print(f"seed {seed}, {title}: {np.round(curve, 4)}", flush=True)

    print_header("Mean (range) at step", *(point * options.steps // POINTS for point in range(1, POINTS + 1)))
    for title, found in curves.items():
        print_row(title, *(with_range(losses, ".3f", statistics.mean) for losses in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
