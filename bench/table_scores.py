"""What a small BERT learns of WikiTableQuestions' cell selection, in pawl and by the same recipe in PyTorch. Both start
from the same weights and learn from the same short tables, each in an order of its own. A held-out question is right if
exactly its cells are selected; one whose answer was cut from its table is wrong.

python bench/table_scores.py [--epochs 12] [--threads N]
"""

import argparse
import tempfile
from pathlib import Path
from random import Random
from typing import Any

import torch
from measure import (
    BUILD,
    PAWL,
    add_threads_option,
    print_header,
    print_row,
    records_of,
    timed,
)
from peer_tables import QUESTIONS, TableTuner, encoded, keeps_its_answer, write_subset
from peer_tuning import BATCH_SIZE, Example


def train(*words: str) -> list[dict[str, Any]]:
    return records_of(PAWL, "train", "--json", "task=tables", "precision=fp32", "logging.every_steps=1", *words)


def right_in_pawl(records: list[dict[str, Any]]) -> int:
    last = [record for record in records if record.get("split") == "eval"][-1]
    return int(round(last["accuracy"] * last["examples"]))


def tune(tuner: TableTuner, examples: list[Example], rates: list[float]) -> None:
    random = Random(0)
    waiting: list[Example] = []
    for rate in rates:
        waiting = waiting or random.sample(examples, len(examples))
        tuner.step(waiting[:BATCH_SIZE], rate)
        waiting = waiting[BATCH_SIZE:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--train", type=Path, default=QUESTIONS / "cells-train.tsv")
    parser.add_argument("--valid", type=Path, default=QUESTIONS / "cells-dev.tsv")
    parser.add_argument("--longest", type=int, default=200, help="tokens in a training example")
    parser.add_argument("--epochs", type=int, default=12)
    add_threads_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        folder = Path(name)
        shared = [f"data.valid={options.valid}", f"optim.batch_size={BATCH_SIZE}", f"threads={options.threads}"]
        # A step at a rate of 0 gives the model its heads, and scores it.
        standing_still = [f"model.name={options.model}", f"data.train={options.train}", "optim.base_lr=0"]
        before = train(*shared, *standing_still, "optim.total_steps=1", f"out={folder}/start")
        start = folder / "start" / "model"
        usable = filter(keeps_its_answer, encoded(start, options.train, 512))
        examples = [example for example in usable if len(example["input_ids"]) <= options.longest]
        questions = write_subset(options.train, examples, folder)
        length = [f"optim.epochs={options.epochs}", "eval.every_minutes=0"]
        after = train(*shared, *length, f"model.name={start}", f"data.train={questions}", f"out={folder}/run")
        steps = [record for record in after if record.get("split") == "train"]

        held_out = encoded(start, options.valid, 512)
        tuner = TableTuner(start)
        their_before = sum(map(tuner.is_right, filter(keeps_its_answer, held_out)))
        seconds, _ = timed(tune, tuner, examples, [record["lr"] for record in steps])
        their_after = sum(map(tuner.is_right, filter(keeps_its_answer, held_out)))

    print(f"{len(steps)} steps on {len(examples)} questions; {len(held_out)} held out")
    print_header("", "Accuracy before", "After", "Seconds of training")
    ours = ("pawl", right_in_pawl(before), right_in_pawl(after), sum(record["seconds_per_step"] for record in steps))
    for who, first, last, taken in (ours, ("PyTorch", their_before, their_after, seconds)):
        print_row(who, f"{first / len(held_out):.1%}", f"{last / len(held_out):.1%}", f"{taken:.0f}")


if __name__ == "__main__":
    main()
