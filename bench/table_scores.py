"""What a small BERT learns about tables in a few minutes, on tables that it has never seen.

It trains on WikiTableQuestions twice, without and with generated questions, and both models answer the real held-out
questions. The second goes on to generated questions about TabFact's tables. It then answers generated questions about
made-up business tables of 1,000 rows, and one lookup in a million rows. With --folder, the runs and their answers are
kept there, and whatever is finished is not done again.

python bench/table_scores.py [--folder FOLDER] [--threads N]
"""

import argparse
import csv
import itertools
import json
import subprocess
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from random import Random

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

WTQ = DATA / "tables" / "wtq" / "data"
LOOKUPS = [DATA / "tables" / "wtq-sqa-format" / f"cells-{split}.tsv" for split in ("train", "dev")]
OTHER_TABLES = DATA / "tables" / "tabfact" / "table_csv"
ROWS = 1000
ASKED = {"lookup": 150, "superlative": 30, "count": 20, "sum": 20}  # a count or a sum reads every row

WORDS = """
Ada Amir Anna Ben Carla Chen Dara Diego Elena Emil Farah Felix Grace Hana Hugo Ines Ivan Jamal Julia Kenji Lars Leila
Luis Maya Milan Nadia Noah Olga Omar Paula Priya Ravi Rosa Sam Sofia Tariq Tess Uma Victor Yara

Abbott Baker Becker Costa Dahl Diaz Evans Fischer Garcia Gupta Haddad Hansen Ito Jensen Kaya Khan Kim Kowalski Larsen
Lopez Meyer Moreau Nagy Novak Okafor Olsen Patel Petrov Quinn Rossi Sato Silva Singh Tanaka

Austin Bergen Cairo Denver Dublin Geneva Kyoto Lagos Leeds Lima Lyon Oslo Perth Porto Quito Turin

Bench Cabinet Chair Desk Kettle Lamp Mirror Monitor Printer Rug Shelf Sofa Stool Toaster

Design Engineering Finance Legal Marketing Operations Research Sales Support
"""
FIRST_NAMES, LAST_NAMES, CITIES, GOODS, TEAMS = map(str.split, WORDS.split("\n\n"))


def made_up_tables(random: Random) -> dict[str, list[list[object]]]:
    def people() -> list[str]:
        return random.sample([" ".join(name) for name in itertools.product(FIRST_NAMES, LAST_NAMES)], ROWS)

    def day() -> date:
        return date(2018, 1, 1) + timedelta(random.randrange(2500))

    choice, between = random.choice, random.randint
    orders: list[list[object]] = [["Order ID", "Customer", "City", "Product", "Quantity", "Amount", "Date"]]
    for i, name in enumerate(people()):
        orders.append(
            [10001 + i, name, choice(CITIES), choice(GOODS), between(1, 40), between(500, 99999) / 100, day()]
        )
    staff: list[list[object]] = [["Employee", "Department", "Office", "Salary", "Age", "Start date"]]
    for name in people():
        staff.append([name, choice(TEAMS), choice(CITIES), f"{between(30000, 160000):,}", between(20, 66), day()])
    stock: list[list[object]] = [["SKU", "Category", "Supplier", "Warehouse", "Stock", "Price"]]
    for number in random.sample(range(100, 9999), ROWS):
        sku, supplier = f"{choice('ABKMX')}{choice('CDRT')}-{number}", f"{choice(LAST_NAMES)} Ltd"
        stock.append(
            [sku, choice(GOODS), supplier, choice(CITIES), between(0, 900), f"${between(199, 49999) / 100:.2f}"]
        )
    return {"orders": orders, "staff": staff, "stock": stock}


def million_orders(random: Random) -> Iterator[list[object]]:
    yield ["Order ID", "Customer", "City", "Amount"]
    for i in range(10**6):
        name = f"{random.choice(FIRST_NAMES)} {random.choice(LAST_NAMES)}"
        yield [1000001 + i, name, random.choice(CITIES), random.randint(500, 99999) / 100]


def read_lines(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_generated_questions(folder: Path) -> Path:
    """The numbers in ASKED of each kind, drawn from the questions that pawl generates."""
    tables, generated, asked = folder / "tables", folder / "generated.jsonl", folder / "asked.jsonl"
    if not asked.exists():
        random = Random(1)
        tables.mkdir(exist_ok=True)
        for name, rows in made_up_tables(random).items():
            with open(tables / f"{name}.csv", "w", newline="") as file:
                csv.writer(file).writerows(rows)
        output_of(PAWL, "inspect", tables, "task=tables", "data.generated_questions=900", f"out={generated}")
        questions = read_lines(generated)
        drawn = (random.sample([q for q in questions if q["kind"] == kind], count) for kind, count in ASKED.items())
        asked.write_text("".join(json.dumps(question) + "\n" for question in itertools.chain(*drawn)))
    return asked


def trained(folder: Path, *words: str) -> Path:
    if not (folder / "model").exists():
        output_of(PAWL, "train", "task=tables", "data.valid=none", *words, f"out={folder}")
    return folder / "model"


def answers(model: Path, questions: Path, threads: str) -> list[Record]:
    out = model.parents[1] / f"{model.parent.name}-on-{questions.stem}"
    if not (out / "predictions.jsonl").exists():
        output_of(PAWL, "eval", model, f"data.valid={questions}", threads, f"out={out}")
    return read_lines(out / "predictions.jsonl")


def accuracy(predictions: list[Record]) -> float:
    return sum(bool(prediction["correct"]) for prediction in predictions) / len(predictions)


def judge_selection(model: str) -> Verdicts:
    found = [records_of(PAWL, "inspect", "--json", path, f"model.name={model}")[0] for path in LOOKUPS]
    read, cut = (sum(tally[key] for tally in found) for key in ("cut_lookups_read", "cut_lookups"))
    claim = f"the first window has the answer of {read} of {cut} lookups whose tables do not fit: {read / cut:.1%}"
    return {f"{claim} (target 95%)": read >= 0.95 * cut}


def judge_real_questions(models: dict[str, Path], threads: str) -> Verdicts:
    lookups = {line.split("\t")[0] for line in LOOKUPS[1].read_text().splitlines()}
    print_header("Trained on", "Held-out questions", "Right", "Of those whose answers are cells")
    verdicts = {}
    for name, model in models.items():
        given = answers(model, WTQ / "random-split-1-dev.tsv", threads)
        of_lookups = accuracy([prediction for prediction in given if prediction["id"] in lookups])
        print_row(name, len(given), f"{accuracy(given):.1%}", f"{of_lookups:.1%}")
        verdicts[f"{accuracy(given):.1%} of WikiTableQuestions from {name} (target 15%)"] = accuracy(given) >= 0.15
    return verdicts


def judge_long_tables(model: Path, folder: Path, threads: str) -> Verdicts:
    given = answers(model, write_generated_questions(folder), threads)
    groups = {kind: [prediction for prediction in given if f"-{kind}-" in prediction["id"]] for kind in ASKED}
    for third, name in enumerate(["first", "middle", "last"]):
        within = [lookup for lookup in groups["lookup"] if 3 * lookup["reference_coordinates"][0][0] // ROWS == third]
        groups[f"lookup, in the {name} third"] = within
    print_header(f"Generated, on {ROWS:,} rows", "Questions", "Right")
    for name, group in groups.items():
        print_row(name, len(group), f"{accuracy(group):.1%}")
    share = accuracy(groups["lookup"])
    return {f"{share:.1%} of generated lookups in {ROWS:,} rows (target 90%)": share >= 0.9}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--folder", type=Path)
    add_threads_option(parser)
    options = parser.parse_args()
    threads, start = f"threads={options.threads}", f"model.name={options.model}"

    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        wtq = [start, f"data.train={WTQ / 'random-split-1-train.tsv'}", threads]
        real = trained(folder / "real", *wtq)
        mixed = trained(folder / "with-generated", *wtq, "data.generated_questions=3000", "optim.total_steps=850")
        more = [f"model.name={mixed}", f"data.train={OTHER_TABLES}", "data.generated_questions=2400", "optim.epochs=1"]
        last = trained(folder / "more-generated", *more, threads)
        verdicts = judge_a_million_rows(last, folder, threads)  # first, while this process is small
        verdicts |= judge_selection(options.model)
        verdicts |= judge_real_questions({"real questions": real, "real and generated questions": mixed}, threads)
        verdicts |= judge_long_tables(last, folder, threads)
    conclude(verdicts)


if __name__ == "__main__":
    main()
