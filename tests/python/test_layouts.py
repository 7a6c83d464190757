"""Known layouts from end to end, in the forms that Python's own writers give them."""

import csv
import decimal
import json
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import fed_batches, pawl, pawl_json, refusal
from tiny_runs import TINY_SHAPE
from tokenizer_folders import byt5
from transformers import AutoTokenizer

TINY = ["task=ft", "model.name=t5-tiny", "model.tokenizer=bytes", "model.random_init=true", *TINY_SHAPE]


@pytest.fixture(autouse=True)
def byte_tokenizer(in_scratch_folder):
    byt5(Path("bytes"))


def fed_pairs(path, *words):
    (batch,) = fed_batches("valid", 1, *TINY, "optim.batch_size=99", f"data.valid={path}", *words)
    return sorted((example["prompt"], example["references"]) for example in batch)


def inspected_pairs(path, *words):
    (found,) = pawl_json("inspect", path, *words)
    assert found["task"] == "ft"
    return sorted((example["source"], example["target"]) for example in found["examples"])


def write(path, rows):
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".csv"):  # which prints lists and dicts as pandas does
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    elif path.endswith(".json"):
        Path(path).write_text(json.dumps(rows, indent=1))
    else:
        Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


ODD = 'it\'s "so",\u00a0\\ é\u200b'
LAYOUTS = {
    "alpaca": (
        [
            {"instruction": "Name a metal.", "input": None, "output": "Tin."},
            {"instruction": "Sort.", "input": "9, 2", "output": "2, 9"},
        ],
        [("Name a metal.", ["Tin."]), ("Sort.\n\n9, 2", ["2, 9"])],
    ),
    "simpletransformers": (
        [{"prefix": "to French", "input_text": "the door", "target_text": "la porte"}],
        [("to French: the door", ["la porte"])],
    ),
    "squad": (
        [
            {"context": "Mill.", "question": "Who?", "answers": {"text": ["Ann", ODD], "answer_start": [3, 4]}},
            {"context": "Mill.", "question": "Why?", "answers": {"text": [], "answer_start": []}},
        ],
        [("question: Who? context: Mill.", ["Ann", ODD]), ("question: Why? context: Mill.", ["unanswerable"])],
    ),
    "mmlu": (
        [
            {"question": "Half of 2?", "choices": ["1", "0"], "answer": 0},
            {"question": "Which floats?", "choices": ["lead", ODD], "answer": 1},
        ],
        [("Half of 2?\nA. 1\nB. 0", ["A"]), (f"Which floats?\nA. lead\nB. {ODD}", ["B"])],
    ),
    "arc": (
        [{"question": "Which floats?", "choices": {"text": ["cork", "iron"], "label": ["1", "2"]}, "answerKey": "1"}],
        [("Which floats?\nA. cork\nB. iron", ["A"])],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("path", ["a.json", "a.jsonl", "a.csv", "a.parquet"])
def test_a_layout_is_the_same_in_every_format(layout, path, request):
    if path.endswith(".parquet"):
        request.getfixturevalue("duckdb")
    rows, expected = LAYOUTS[layout]
    write(path, rows)
    assert fed_pairs(path) == expected


def test_inspect_knows_pairs_without_settings():
    questions = [{"question": word, "answers": [{"text": word.lower(), "answer_start": 0}]} for word in ("A", "B")]
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": "c", "qas": questions}]}]}))
    assert inspected_pairs("squad.json") == [("question: A context: c", "a"), ("question: B context: c", "b")]
    Path("topics.txt").write_text("__label__garden when to prune?\n\n__label__bikes __label__diy a chain\n")
    assert inspected_pairs("topics.txt") == [("a chain", "bikes diy"), ("when to prune?", "garden")]
    Path("numbers.jsonl").write_text('{"source": 1.50, "target": 15511210043330985984000000}\n')
    assert inspected_pairs("numbers.jsonl") == [("1.50", "15511210043330985984000000")]


def advised_settings(path):
    advice = refusal("inspect", path).splitlines()[0].rsplit(" as in ", 1)[1]
    return shlex.split(advice)


def test_following_the_advice_gives_the_right_pairs():
    Path("a.tsv").write_text("good morning\tguten Morgen\nthank you\tdanke\nthe dog\tder Hund\n")
    expected = [("good morning", ["guten Morgen"]), ("thank you", ["danke"]), ("the dog", ["der Hund"])]
    assert fed_pairs("a.tsv", *advised_settings("a.tsv")) == expected

    write("b.jsonl", [{"id": "x", "question": "Sum?", "table": [[1], [2]], "writer's note": "easy", "answer": "3"}])
    expected = [("question: Sum? table: 1 2 writer's note: easy", ["3"])]
    assert fed_pairs("b.jsonl", *advised_settings("b.jsonl")) == expected


def test_a_decimal_too_wide_to_read_is_refused_only_if_it_is_used(duckdb):
    wide = pa.array([decimal.Decimal("1.50")], pa.decimal256(40, 2))
    pq.write_table(pa.table({"meta": [{"n": 1}], "text": ["a"], "label": ["b"], "price": wide}), "a.parquet")
    assert inspected_pairs("a.parquet", "task=ft") == [("a", "b")]
    for setting in ("data.target_column=price", "data.text_column=price"):
        assert '"price" holds decimals of 40 digits' in refusal("inspect", "a.parquet", setting)


def test_an_unlabelled_test_file_is_named_and_does_no_harm():
    Path("d").mkdir()
    write("d/train.csv", [{"text": f"text {i}", "label": i % 2} for i in range(20)])
    write("d/test.csv", [{"id": 1, "text": "unlabelled"}])
    done = pawl("inspect", "d", "task=ft")
    assert done.stdout.endswith("  sound\n")
    assert "d/test.csv is not used" in done.stderr and "does no harm: d/test.csv, line 1" in done.stderr
    assert "is not used" not in pawl("inspect", "d,d/test.csv").stderr


def test_skipping_bad_records_does_not_hide_an_open_index_base():
    write("a.jsonl", [{"question": "q", "choices": ["x", "y", "z"], "answer": answer} for answer in (1, 2)])
    assert "counted from 0" in refusal("train", *TINY, "data.train=a.jsonl", "data.on_error=skip", "out=run")


def test_the_summary_names_the_layout_and_the_unused_columns():
    rows = [{"instruction": f"Say {i}.", "context": "", "response": str(i), "category": "qa"} for i in range(20)]
    write("dolly.jsonl", rows)
    said = pawl("train", *TINY, "data.train=dolly.jsonl", "optim.total_steps=1", "out=run").stderr
    assert "Alpaca" in said and "category" in said


def test_gpt2_gets_a_line_break_after_a_layouts_prompt(hub_model):
    folder = hub_model("distilbert/distilgpt2", weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    write("a.jsonl", LAYOUTS["alpaca"][0][1:])
    ((example,),) = fed_batches("valid", 1, "task=ft", f"model.name={folder}", "data.valid=a.jsonl")
    assert example["source"] == tokenizer("Sort.\n\n9, 2\n").input_ids
    assert example["target"] == [*tokenizer("2, 9").input_ids, tokenizer.eos_token_id]
