"""Encoding real questions and tables, in pawl and with transformers' TapasTokenizer by turns. Both take all of a
table's questions together. pawl's time is that of a whole process, which also loads the vocabulary and reads the files.
It exits 1 if the target is missed.

python bench/table_encoding.py [--tables 20] [--rounds 2]
"""

import argparse
import csv
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas
from huggingface_hub import hf_hub_download
from measure import BUILD, DATA, conclude, output_of, print_header, print_row, speed_verdict, timed
from transformers import TapasTokenizer

QUESTIONS = DATA / "tables/wtq-sqa-format/cells-train.tsv"
TARGET_SPEED = 20
LENGTH = 512

Questions = dict[str, list[dict[str, str]]]  # by the path of their table


def sample(path: Path, tables: int) -> Questions:
    questions: Questions = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            row["table_file"] = str(path.resolve().parent / row["table_file"])
            questions.setdefault(row["table_file"], []).append(row)
    return {table: questions[table] for table in random.Random(0).sample(sorted(questions), tables)}


def write(questions: Questions, path: Path) -> None:
    rows = [row for asked in questions.values() for row in asked]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def ours(vocabulary: Path, path: Path) -> tuple[float, int]:
    """Seconds and tokens, as `theirs` gives."""
    seconds, tokens = timed(output_of, BUILD / "print_tables", vocabulary, "transformers", LENGTH, "count", path)
    return seconds, int(tokens)


def theirs(tokenizer: Any, questions: Questions) -> tuple[float, int]:
    seconds, tokens = 0.0, 0
    for path, asked in questions.items():
        with open(path, newline="") as file:
            header, *rows = csv.reader(file)
        table = pandas.DataFrame(rows, columns=header, dtype=object)
        taken, encoded = timed(tokenizer, table, [row["question"] for row in asked], truncation=True, max_length=LENGTH)
        seconds += taken
        tokens += sum(map(len, encoded["input_ids"]))
    return seconds, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=Path, default=QUESTIONS, help="a file in SQA's format")
    parser.add_argument("--tables", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    questions = sample(options.questions, options.tables)
    bert = Path(hf_hub_download("google-bert/bert-base-uncased", "vocab.txt")).read_text()
    our_seconds = their_seconds = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary, path = Path(scratch, "vocab.txt"), Path(scratch, "questions.csv")
        vocabulary.write_text(bert.replace("[unused0]", "[EMPTY]"))
        write(questions, path)
        tokenizer = TapasTokenizer(str(vocabulary))
        for _ in range(options.rounds):
            (our_time, our_tokens), (their_time, their_tokens) = ours(vocabulary, path), theirs(tokenizer, questions)
            if our_tokens != their_tokens:
                sys.exit(f"pawl made {our_tokens} tokens and transformers {their_tokens}")
            our_seconds += our_time
            their_seconds += their_time

    count = sum(map(len, questions.values()))
    print_header(f"{count} questions on {len(questions)} tables", "Questions a second")
    print_row("pawl", f"{count * options.rounds / our_seconds:.1f}")
    print_row("transformers", f"{count * options.rounds / their_seconds:.1f}")
    conclude(speed_verdict(their_seconds / our_seconds, "transformers", TARGET_SPEED))


if __name__ == "__main__":
    main()
