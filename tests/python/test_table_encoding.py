"""Table encodings beside transformers' TapasTokenizer. PAWL_ALL_TABLES=1 compares every shared table, not a sample."""

import csv
import json
import os
import random
from pathlib import Path

import numpy
import pandas
import pytest
from harness import BUILD, pawl_json, refusal, run_command
from transformers import TapasTokenizer

EXHAUSTIVE = bool(os.environ.get("PAWL_ALL_TABLES"))
COLUMNS = ["id", "position", "question", "table_file", "answer_coordinates", "answer_text"]


@pytest.fixture(scope="module")
def vocabulary(hub_model, tmp_path_factory):
    bert = (hub_model("google-bert/bert-base-uncased", weights=False) / "vocab.txt").read_text()
    path = tmp_path_factory.mktemp("tapas") / "vocab.txt"
    path.write_text(bert.replace("[unused0]", "[EMPTY]"))
    return path


@pytest.fixture(scope="module")
def tokenizer(vocabulary):
    return TapasTokenizer(str(vocabulary))


def read_rows(path, **dialect):
    with open(path, newline="") as file:
        return list(csv.reader(file, **dialect))


def write_rows(path, rows, **dialect):
    with open(path, "w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def encodings(vocabulary, path, length=512):
    words = [BUILD / "print_tables", vocabulary, "transformers", str(length), "print", path]
    done = run_command(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_encodes_alike(vocabulary, tokenizer, rows, turns, length):
    """`turns` are one conversation's (question, answer's coordinates)."""
    write_rows("table.csv", rows)
    write_rows("asked.csv", [COLUMNS] + [["a", i, q, "table.csv", cells, ""] for i, (q, cells) in enumerate(turns)])
    expected = tokenizer(
        table=pandas.DataFrame(rows[1:], columns=rows[0], dtype=object),
        queries=[question for question, _ in turns],
        answer_coordinates=[cells for _, cells in turns],
        answer_text=[["unread"] for _ in turns],
        truncation=True,
        max_length=length,
    )
    found = encodings(vocabulary, "asked.csv", length)
    assert len(found) == len(turns)
    for turn, ours in enumerate(found):
        for key in ["input_ids", "token_type_ids", "labels", "numeric_values_scale"]:
            assert ours[key] == expected[key][turn], (key, turns[turn], rows)
        values = numpy.array(ours["numeric_values"], dtype=numpy.float32)
        numpy.testing.assert_array_equal(values, numpy.array(expected["numeric_values"][turn], dtype=numpy.float32))


def random_cell(rng, kind):
    year, day = rng.choice([1699, 1700, 1900, 1999, 2000, 2016, 2017]), rng.choice([0, 1, "05", 9, 29, 30, 31])
    month, name = rng.choice([2, "02", 11, 13]), rng.choice(["May", "feb", "February", "sept", "Sep", "JUNE"])
    dates = [
        f"{name}|{year}|{year}s|{name} {year}|{name} {day}|{day} {name}|{name} {day}, {year}|{day}\n{name}  {year}",
        f"{month}-{day}-{year}|{year}-{month}-{day}|{year}-{month}|{day}.{month}.{year}|Friday, {name} {day}",
    ]
    numbers = (
        "3-1|-4|a -.5|+2|x-2|1,234.|1,2345|12,34|1.2.3|21st|1e3|2e2th|1e999|inf|fifth|Zero|٣٤|５|²|7é|$1,000,000.25"
    )
    words = "|?|-|n/a|N/A|NaN|_|unaffordable housing|Žluťoučký kůň|東京 tower|a b c d e f|it's (so)|##ing|no. 9"
    return rng.choice([*dates, numbers, words, f"{dates[0]}|{numbers}"][kind].split("|"))


def test_random_tables_encode_as_in_transformers(vocabulary, tokenizer):
    rng = random.Random(7)
    for _ in range(400 if EXHAUSTIVE else 15):
        kinds = [rng.randrange(5) for _ in range(3)]
        rows = [["name"] + [random_cell(rng, 3) or "x" for _ in kinds]]
        rows += [[f"r{i}"] + [random_cell(rng, kind) for kind in kinds] for i in range(rng.randint(1, 6))]
        questions = [f"is {random_cell(rng, rng.randrange(5))} or {random_cell(rng, 2)} it?" for _ in range(2)]
        length = rng.choice([48, 64, 512])
        assert_encodes_alike(vocabulary, tokenizer, rows, [(question, [(0, 0)]) for question in questions], length)


def test_shared_tables_encode_as_in_transformers(shared, vocabulary, tokenizer):
    asked = {}
    for path in sorted(shared.glob("data/tables/*/*.tsv")):
        for row in read_rows(path, delimiter="\t")[1:]:
            asked.setdefault(path.parent / row[4], []).append(row[3])
    tables = sorted(shared.glob("data/tables/*/table_csv/*.csv"))
    rng = random.Random(7)
    small = [path for path in tables if path.stat().st_size < 2000]
    for path in tables if EXHAUSTIVE else rng.sample(small, 6):
        header, *rows = ([cell.strip(" \t\r\n") for cell in row] for row in read_rows(path))
        questions = asked.get(path, ["which?"])
        with_numbers = [question for question in questions if any(map(str.isdigit, question))]
        turns = [(rng.choice(with_numbers or questions), [])]
        table = [header] + [row for row in rows if row != header]
        assert_encodes_alike(vocabulary, tokenizer, table, turns, 512 if EXHAUSTIVE else 160)


def test_wtq_files_equal_their_conversion(shared, vocabulary):
    """Python's csv wrote the conversion, so this checks the escapes, and the cells and numbers found from the text."""
    own, converted = shared / "data/tables/wtq/data/random-split-1-dev.tsv", shared / "data/tables/wtq-sqa-format"
    ids = [row[0] for row in read_rows(own, delimiter="\t", quoting=csv.QUOTE_NONE)[1:]]
    ours = dict(zip(ids, encodings(vocabulary, own, 64), strict=True))
    rows = read_rows(converted / "weak-dev.tsv", delimiter="\t")[1:]
    for row, theirs in zip(rows, encodings(vocabulary, converted / "weak-dev.tsv", 64), strict=True):
        assert ours[row[0]].get("input_ids") == theirs.get("input_ids"), row
        if theirs["cells"]:
            assert sorted(ours[row[0]]["cells"]) == sorted(theirs["cells"]), row
        if row[7]:
            assert ours[row[0]]["number"] == float(row[7]), row


def test_inspect_tells_what_can_be_used(vocabulary):
    write_rows("sales.csv", [["Region", "Sold"]] + [[f"area {i}", i] for i in range(300)])
    lines = ["table_file,question,answer", "sales.csv,first?,Area 0", "sales.csv,last?,area 299", "sales.csv,who?,Ann"]
    Path("questions.csv").write_text("\n".join(lines))
    [found] = pawl_json("inspect", "questions.csv", f"model.tokenizer={vocabulary}")
    assert (found["task"], found["questions"], found["usable"], found["cut_rows"]) == ("tables", 3, 2, 2)
    assert (found["cut_lookups"], found["cut_lookups_read"]) == (2, 2)
    assert found["examples"][0]["cells"] == ["area 0"]
    [found] = pawl_json("inspect", "questions.csv", f"model.tokenizer={vocabulary}", "data.long_tables=truncate")
    assert found["problems"] == [
        "questions.csv, line 3: the answer's row was cut to fit the table in 512 tokens",
        "questions.csv, line 4: the answer is no cell of the table",
    ]
    Path("questions.csv").write_text("\n".join([*lines, "lost.csv,where?,here"]))
    assert "questions.csv, line 5: there is no table file" in refusal("inspect", "questions.csv")
