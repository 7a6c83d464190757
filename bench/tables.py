"""A fine-tuning step of TAPAS base on questions about 8 real tables, in pawl and in PyTorch by turns. PyTorch pads the
batch to its longest and has its fused AdamW. It exits 1 if the target is missed.

python bench/tables.py [--rounds 3] [--threads N]
"""

import argparse
import math
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from measure import BUILD, add_threads_option, conclude, print_header, print_row, speed_verdict, timed, with_range
from peer_tables import QUESTIONS, TableTuner, encoded, keeps_its_answer, write_subset
from peer_tuning import Example, pawl_steps
from transformers import TapasConfig, TapasForQuestionAnswering

TARGET_SPEED = 1.5
LEARNING_RATE = 1e-5
TABLES = 8


def save_model(folder: Path, layers: int) -> None:
    torch.manual_seed(0)
    TapasForQuestionAnswering(TapasConfig(num_hidden_layers=layers)).save_pretrained(folder)
    vocabulary = Path(hf_hub_download("google-bert/bert-base-uncased", "vocab.txt"))
    shutil.copyfile(vocabulary, folder / "vocab.txt")


def first_about_each_table(model: Path, source: Path) -> list[Example]:
    lines = source.read_text().split("\n")
    by_table: dict[str, Example] = {}
    for example in filter(keeps_its_answer, encoded(model, source, 512)):
        by_table.setdefault(lines[example["line"] - 1].split("\t")[4], example)
    return list(by_table.values())[:TABLES]


def second_steps(model: Path, batch: list[Example], words: list[str]) -> tuple[float, float]:
    """The seconds of a new run's second step, in pawl and in PyTorch."""
    records, tuner = pawl_steps(words, 2), TableTuner(model)
    for step, record in enumerate(records):
        seconds, loss = timed(tuner.step, batch, LEARNING_RATE)
        if not math.isclose(loss, record["loss"], rel_tol=1e-3):
            sys.exit(f"step {step + 1}: the loss is {record['loss']} in pawl and {loss} in PyTorch")
    return record["seconds_per_step"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=Path, default=QUESTIONS / "cells-dev.tsv")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    add_threads_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        model = Path(folder) / "start"
        save_model(model, options.layers)
        batch = first_about_each_table(model, options.questions)
        questions = write_subset(options.questions, batch, Path(folder))
        words = ["task=tables", f"model.name={model}", f"data.train={questions}", "data.valid=none"]
        words += [f"optim.batch_size={TABLES}", f"optim.base_lr={LEARNING_RATE}", "optim.lr_scheduler=constant"]
        words += ["data.long_tables=truncate", f"threads={options.threads}"]
        sides = list(zip(*(second_steps(model, batch, words) for _ in range(options.rounds)), strict=True))

    ours, theirs = map(statistics.median, sides)
    lengths = [len(example["input_ids"]) for example in batch]
    print_header("Tokens: mean, padded", "pawl, seconds (range)", "PyTorch")
    print_row(f"{sum(lengths) / len(lengths):.0f}, {max(lengths)}", *(with_range(side, ".2f") for side in sides))
    conclude(speed_verdict(theirs / ours, "PyTorch on tables", TARGET_SPEED))


if __name__ == "__main__":
    main()
