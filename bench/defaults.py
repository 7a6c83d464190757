"""Fine-tunes real models on six real tasks with pawl's defaults, and again at a third of the default learning rate
and at three times it. Each run holds out its own validation split, and the model that it ships is scored on rows that
no run saw. It exits 1 if a default ends below the untrained model, or is over 3 points below the sweep's best on more
than one task.

python bench/defaults.py FOLDER [--models NAME...] [--methods NAME...] [--tasks NAME...] [--threads N]

Results are kept in FOLDER, so an interrupted sweep continues.
"""

import argparse
import csv
import gzip
import json
import random
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml
from measure import DATA, PAWL, Record, Verdicts, add_threads_option, conclude, print_header, print_row, records_of

MODELS = ["google/flan-t5-small", "distilbert/distilgpt2"]
METHODS = {"whole": [], "LoRA": ["lora.rank=8"]}
MOST_POINTS_BEHIND = 3

Rows = list[tuple[str, str]]


def instructions(number: int) -> Rows:
    (path,) = DATA.glob(f"natural-instructions/tasks/task{number:03}_*.json")
    return [(one["input"].strip(), one["output"][0].strip()) for one in json.loads(path.read_text())["Instances"]]


def table_of(path: str) -> list[Record]:
    with open(DATA / path, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def sentence_origins() -> Rows:
    """Is a short sentence from a book or from Wikipedia?"""
    rows: Rows = []
    for name in "books", "wiki":
        with gzip.open(DATA / "text" / f"{name}-train.txt.gz", "rt") as file:
            sentences = re.findall(r"(?<=\. )[A-Z][a-z ,]{40,90}\.(?= [A-Z])", file.read())
        rows += [(sentence, name) for sentence in random.Random(0).sample(sentences, 400)]
    return rows


def answer_kinds() -> Rows:
    """Is a question of WikiTableQuestions answered by a year, another number, or text?"""
    questions = table_of("tables/wtq/data/random-split-1-train.tsv")
    kinds = {r"(1[6-9]|20)\d\d": "year", r"[\d,.]+": "number", ".*": "text"}
    return [
        (one["utterance"], next(kind for pattern, kind in kinds.items() if re.fullmatch(pattern, one["targetValue"])))
        for one in questions
    ]


@dataclass
class Task:
    rows: Callable[[], Rows]
    trained: int
    tested: int
    metric: str


TASKS = {
    "Book or Wikipedia": Task(sentence_origins, 150, 400, "label_accuracy"),
    "FreebaseQA category": Task(partial(instructions, 900), 180, 120, "label_accuracy"),
    "Kind of answer": Task(answer_kinds, 2000, 400, "label_accuracy"),
    "Disfl-QA": Task(partial(instructions, 1195), 200, 100, "rougeL"),
    "eQASC": Task(partial(instructions, 1581), 100, 200, "rougeL"),
    "E2E": Task(partial(instructions, 957), 200, 100, "rougeL"),
}


def write_splits(task: Task, folder: Path) -> None:
    rows = list(dict(task.rows()).items())  # no source twice, so that none is on both sides
    random.Random(0).shuffle(rows)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in ("train", rows[: task.trained]), ("test", rows[task.trained :][: task.tested]):
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("input", "target"), *part])


class Sweep:
    def __init__(self, name: str, model: str, options: argparse.Namespace) -> None:
        self.task, self.model, self.threads = TASKS[name], model, f"threads={options.threads}"
        self.folder = options.folder / re.sub(r"\W", "-", name)
        write_splits(self.task, self.folder)

    def score(self, model: object, *words: str) -> float:
        test = f"data.valid={self.folder}/test.csv"
        return float(records_of(PAWL, "eval", "--json", model, test, self.threads, *words)[-1][self.task.metric])

    def untrained(self) -> Record:
        """It too chooses among the labels, if there are any."""
        labels = sorted({target for _, target in self.task.rows()})
        choice = json.dumps(labels) if self.task.metric == "label_accuracy" else "none"
        words = ["task=ft", f"data.labels={choice}", f"eval.metrics={self.task.metric}", "generate.max_new_tokens=128"]
        return {"score": self.score(self.model, *words)}

    def trained(self, *words: str) -> Record:
        run = self.folder / f"{Path(self.model).name}-run"
        shutil.rmtree(run, ignore_errors=True)
        data = f"data.train={self.folder}/train.csv"
        outcome = records_of(
            PAWL, "train", "--json", f"model.name={self.model}", data, f"out={run}", self.threads, *words
        )
        rate = yaml.safe_load((run / "config.yaml").read_text())["optim"]["base_lr"]
        result = {"score": self.score(run), "rate": float(rate), "outcome": outcome[-1]}
        shutil.rmtree(run)
        return result

    def kept(self, measure: Callable[..., Record], *words: str) -> Record:
        path = self.folder / f"{' '.join([Path(self.model).name, measure.__name__, *words])}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(*words)))
        return dict(json.loads(path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    add_threads_option(parser)
    options = parser.parse_args()

    verdicts: Verdicts = {}
    print_header("Model", "Method", "Task", "Rows", "Untrained", "Rate / 3", "Default", "Rate × 3", "Default rate")
    for model in options.models:
        for method in options.methods:
            words, behind, worse = METHODS[method], 0, 0
            for name in options.tasks:
                sweep = Sweep(name, model, options)
                before, default = sweep.kept(sweep.untrained), sweep.kept(sweep.trained, *words)
                rates = default["rate"] / 3, default["rate"] * 3
                lower, higher = (sweep.kept(sweep.trained, *words, f"optim.base_lr={rate:.2g}") for rate in rates)
                scores = (f"{result['score']:.1f}" for result in (before, lower, default, higher))
                print_row(Path(model).name, method, name, sweep.task.trained, *scores, f"{default['rate']:g}")
                behind += max(lower["score"], higher["score"]) - default["score"] > MOST_POINTS_BEHIND
                worse += default["score"] < before["score"]
            verdicts[f"{model}, {method}: over {MOST_POINTS_BEHIND} points behind on {behind} tasks"] = behind <= 1
            verdicts[f"{model}, {method}: below the untrained model on {worse} tasks"] = worse == 0
    conclude(verdicts)


if __name__ == "__main__":
    main()
