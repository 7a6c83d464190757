"""What a small BERT learns about tables in a few minutes.

It is trained with the default settings on a made-up workbook, and answers questions about that and about tables that it
has never seen. It is also trained on WikiTableQuestions, without and with generated questions, and answers the held-out
ones. With --folder, the runs and their answers are kept there, and whatever is finished is not done again.

python bench/table_scores.py [--folder FOLDER] [--threads N] [--only workbook|wtq]
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
from pathlib import Path
from random import Random

import pandas
from measure import (
    BUILD,
    DATA,
    PAWL,
    Process,
    Record,
    Verdicts,
    add_threads_option,
    conclude,
    output_of,
    print_header,
    print_row,
    records_of,
    timed,
)
from table_workbooks import ROWS, Workbook, company, free_questions, million_orders, unseen

WTQ = DATA / "tables" / "wtq" / "data"
LOOKUPS = [DATA / "tables" / "wtq-sqa-format" / f"cells-{split}.tsv" for split in ("train", "dev")]
WTQ_STEPS = 400
KINDS = {
    "Lookups": ["lookup"],
    "Comparisons and order": ["comparison", "order"],
    "Superlatives": ["superlative"],
    "Counts": ["count"],
    "Sums and averages": ["sum", "average"],
}


def save(sheets: Workbook, path: Path) -> Path:
    if not path.exists():
        with pandas.ExcelWriter(path) as writer:
            for name, sheet in sheets.items():
                sheet.to_excel(writer, sheet_name=name, index=False)
    return path


def generated_questions(workbook: Path, count: int) -> Path:
    path = workbook.with_suffix(".jsonl")
    if not path.exists():
        output_of(PAWL, "inspect", workbook, "task=tables", f"data.generated_questions={count}", f"out={path}")
    return path


def write_free_questions(books: dict[Path, Workbook], path: Path) -> Path:
    files = {name: f"{book.name}/{name}" for book, sheets in books.items() for name in sheets}
    asked = free_questions({name: sheet for sheets in books.values() for name, sheet in sheets.items()})
    with open(path, "w") as file:
        for sheet, questions in asked.items():
            for question, answer in questions.items():
                texts = [str(item) for item in pandas.Series(answer)]
                print(json.dumps({"table_file": files[sheet], "question": question, "answer_text": texts}), file=file)
    return path


def trained(folder: Path, *words: str) -> Path:
    if not (folder / "model").exists():
        before = os.times().children_user
        output_of(PAWL, "train", "task=tables", *words, f"out={folder}")
        print(f"{folder.name}: trained in {os.times().children_user - before:.0f} s of processor time", flush=True)
    return folder / "model"


def answers(model: Path, questions: Path, threads: str) -> list[Record]:
    out = model.parents[1] / f"{model.parent.name}-on-{questions.stem}"
    if not (out / "predictions.jsonl").exists():
        output_of(PAWL, "eval", model, f"data.valid={questions}", threads, f"out={out}")
    return [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]


def accuracy(predictions: list[Record]) -> float:
    return sum(bool(prediction["correct"]) for prediction in predictions) / len(predictions)


def tally(predictions: list[Record], key: str = "correct") -> str:
    return f"{sum(bool(prediction[key]) for prediction in predictions)} of {len(predictions)}"


def of_kinds(predictions: list[Record], kinds: list[str]) -> list[Record]:
    return [prediction for prediction in predictions if prediction["id"].split("-")[1] in kinds]


def print_doubts(given: dict[str, list[Record]]) -> None:
    print_header("Questions", "Right", "Wrong answers called unsure", "Right answers called unsure")
    for name, predictions in given.items():
        wrong, right = ([p for p in predictions if bool(p["correct"]) == correct] for correct in (False, True))
        print_row(name, tally(predictions), tally(wrong, "doubt"), tally(right, "doubt"))


def judge_a_million_rows(model: Path, folder: Path, threads: str) -> Verdicts:
    table = folder / "million.csv"
    if not table.exists():
        with open(table, "w", newline="") as file:
            csv.writer(file).writerows(million_orders(Random(0)))
    command = [PAWL, "ask", "--json", model, table, "what is the amount of order 1987654?", threads]
    with tempfile.TemporaryFile("w+") as printed:
        seconds, peak = timed(lambda: Process(command, stdout=printed, stderr=subprocess.DEVNULL).wait_for_peak_bytes())
        printed.seek(0)
        is_right = json.load(printed)["coordinates"] == [[987653, 3]]
    claim = (
        f"a lookup in a million rows is {'right' if is_right else 'wrong'} in {seconds:.2f} s and {peak / 1e6:.0f} MB"
    )
    return {f"{claim} (target 1.5 s and 300 MB)": is_right and seconds <= 1.5 and peak <= 300e6}


def judge_workbook(start: str, folder: Path, threads: str) -> Verdicts:
    random = Random(2)
    own, other, short = company(random), unseen(random, ROWS), unseen(random, 20)
    books = {save(own, folder / "company.xlsx"): own, save(other, folder / "unseen.xlsx"): other}
    model = trained(folder / "default", start, f"data.train={folder / 'company.xlsx'}", threads)
    verdicts = judge_a_million_rows(model, folder, threads)
    asked = {
        "Its own workbook": generated_questions(folder / "company.xlsx", 200),
        f"Unseen, of {ROWS:,} rows": generated_questions(folder / "unseen.xlsx", 400),
        "Unseen, of 20 rows": generated_questions(save(short, folder / "short.xlsx"), 100),
    }
    given = {name: answers(model, questions, threads) for name, questions in asked.items()}
    print_header("Generated questions", *given)
    for name, kinds in KINDS.items():
        print_row(name, *(tally(of_kinds(predictions, kinds)) for predictions in given.values()))
    free = answers(model, write_free_questions(books, folder / "free.jsonl"), threads)
    print_doubts({"Generated": [p for predictions in given.values() for p in predictions], "Freely worded": free})

    lookups = of_kinds(given[f"Unseen, of {ROWS:,} rows"], ["lookup"])
    for third, name in enumerate(["first", "middle", "last"]):
        share = accuracy([lookup for lookup in lookups if 3 * lookup["reference_coordinates"][0][0] // ROWS == third])
        verdicts[f"{share:.1%} of generated lookups in the {name} third of unseen tables (target 90%)"] = share >= 0.9
    return verdicts


def judge_selection(start: str) -> Verdicts:
    found = [records_of(PAWL, "inspect", "--json", path, start)[0] for path in LOOKUPS]
    read, cut = (sum(counts[key] for counts in found) for key in ("cut_lookups_read", "cut_lookups"))
    claim = f"the first window has the answer of {read} of {cut} lookups whose tables do not fit: {read / cut:.1%}"
    return {f"{claim} (target 95%)": read >= 0.95 * cut}


def judge_wtq(start: str, folder: Path, threads: str) -> Verdicts:
    words = [start, f"data.train={WTQ / 'random-split-1-train.tsv'}", "data.valid=none", threads]
    runs = {"real": [], "with-generated": ["data.generated_questions=1000"]}
    verdicts, given = judge_selection(start), {}
    for name, more in runs.items():
        model = trained(folder / name, *words, *more, f"optim.total_steps={WTQ_STEPS}")
        given[name] = answers(model, WTQ / "random-split-1-dev.tsv", threads)
        share = accuracy(given[name])
        verdicts[f"{share:.1%} of WikiTableQuestions after the run '{name}' (target 15%)"] = share >= 0.15
    print_doubts(given)
    return verdicts


def main() -> None:
    parts = {"workbook": judge_workbook, "wtq": judge_wtq}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", choices=parts)
    add_threads_option(parser)
    options = parser.parse_args()

    verdicts: Verdicts = {}
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in [options.only] if options.only else parts:
            verdicts |= parts[name](f"model.name={options.model}", folder, f"threads={options.threads}")
    conclude(verdicts)


if __name__ == "__main__":
    main()
