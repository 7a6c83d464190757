"""Questions that pawl generates from tables."""

import csv
import ctypes
import json
import re
from collections import Counter
from pathlib import Path
from random import Random

import pandas
import pytest
import transformers
from harness import pawl, pawl_json, refusal
from table_reference import NAMES, TOWNS, saved_model, write_rows

HEADER = ["Name", "Town", "Score", "Joined"]


def write_people(path, count, seed=0):
    random = Random(seed)
    scores = random.sample(range(1, 900), count)
    rows = [
        [f"{NAMES[i % 10]} {seed}x{i}y", random.choice(TOWNS), scores[i], f"{random.randint(2010, 2030)}-03-1{i % 10}"]
        for i in range(count)
    ]
    Path(path).parent.mkdir(exist_ok=True)
    write_rows(path, [HEADER, *rows])


def generated(path, count):
    pawl("inspect", path, "task=tables", f"data.generated_questions={count}", "out=made/questions.jsonl")
    return [json.loads(line) for line in Path("made/questions.jsonl").read_text().splitlines()]


def rows_meant(table, text, kind):
    """Reads the question's English, without looking at pawl's answer."""
    names = table[[bool(re.search(rf"{name}\b", text)) for name in table.Name]]
    towns = [town for town in TOWNS if town in text]
    text = re.sub(r"\w+ \d+x\d+y", "", text)
    bound = re.search(r"\d[-\d]*", text)
    column = "Joined" if "joined" in text or re.search("came|was (later|last|earlier|first)", text) else "Score"
    down = re.search("less|fewer|low|small|least|fewest|minimum|under|below|before|prior|earli|oldest|first", text)
    if kind == "superlative" and re.search(
        "total|combined|overall|appears|listed (the |)(most|least)|common|frequent|rows|entries|records", text
    ):
        sizes = table.groupby("Town").Score.agg("sum" if "score" in text else "count")
        return table[table.Town == (sizes.idxmin() if down else sizes.idxmax())][:1]
    if kind == "superlative":
        group = table[table.Town == towns[0]] if towns else table[table.Joined == bound[0]] if bound else table
        column = "Score" if not re.search("latest|recent|newest|earliest|oldest", text) else "Joined"
        return group[group[column] == (group[column].min() if down else group[column].max())]
    if kind == "comparison" and len(names) == 2:
        return names[names[column] == (names[column].min() if down else names[column].max())]
    if kind == "comparison" and len(names) == 1:
        return table[table.Score < names.Score.item()] if down else table[table.Score > names.Score.item()]
    if re.search("not|n't|other than", text):
        return table[table.Town != towns[0]] if towns else table.drop(names.index)
    if towns or (len(names) and bound):
        table = table[table.Town == towns[0]] if towns else names
    if between := re.search(r"(\d+) (?:and|to) (\d+)", text):
        return table[table.Score.between(int(between[1]), int(between[2]))]
    if bound:
        column, value = ("Joined", bound[0]) if "-" in bound[0] else ("Score", int(bound[0]))
        if re.search(r"at least|or (more|higher)|no less", text):
            return table[table[column] >= value]
        if re.search(r"at most|or (less|fewer|lower)|no more", text):
            return table[table[column] <= value]
        if re.search("than|over|under|above|below|after|before|prior", text):
            return table[table[column] < value] if down else table[table[column] > value]
        return table[table[column] == value]
    return names if len(names) else table


def test_answers_are_what_the_english_asks_for():
    write_people("people.csv", 12)
    table = pandas.read_csv("people.csv")
    questions = generated("people.csv", 1200)
    kinds = Counter(question["kind"] for question in questions)
    assert set(kinds) == {"lookup", "comparison", "superlative", "order", "count", "sum", "average"}
    assert len({question["question"] for question in questions}) == 1200
    for question in questions:
        text, kind, cells = question["question"], question["kind"], question["answer_coordinates"]
        values = [table.iat[row, column] for row, column in cells]
        if question["aggregation"] == "NONE":
            assert question["answer_text"] == [str(value) for value in values]
        else:
            result = {"COUNT": len, "SUM": sum, "AVERAGE": lambda all: sum(all) / len(all)}[question["aggregation"]]
            assert question["float_answer"] == pytest.approx(result(values))
        if kind == "order" or (kind == "lookup" and re.search("other|same|besides|apart", text)):
            continue
        rows, meant = [row for row, _ in cells], list(rows_meant(table, text, kind).index)
        assert set(rows) <= set(meant) if kind == "lookup" else rows == meant, text  # a lookup may have two conditions
    found = pawl_json("inspect", "made/questions.jsonl")[0]
    assert (found["usable"], found["generated"]) == (1200, 0)
    assert "exists" in refusal("inspect", "people.csv", "task=tables", "out=made/questions.jsonl")


def scored(run):
    pawl("eval", run, "out=scored")
    return [json.loads(line) for line in next(Path("scored").glob("*.jsonl")).read_text().splitlines()]


def test_a_model_and_one_table_are_enough_and_resume_exactly():
    saved_model(transformers.TapasForMaskedLM)
    write_people("people.csv", 40)
    words = [
        "train",
        "model.name=start",
        "data.train=people.csv",
        "data.generated_questions=200",
        "optim.total_steps=4",
    ]
    said = pawl(*words, "out=whole", "threads=1").stderr
    assert "model.head=wikisql_supervised" in said and "generated from the tables" in said
    pawl(*words, "out=parts", "stop.step=2")
    pawl(*words, "out=parts")
    assert Path("whole/model/model.safetensors").read_bytes() == Path("parts/model/model.safetensors").read_bytes()
    assert "examples that pawl generated" in Path("whole/model/README.md").read_text()
    lines = scored("whole")
    assert len(lines) == 10 and all(line["id"].startswith("generated-") for line in lines)


def test_a_run_is_refused_if_other_questions_would_be_generated():
    saved_model(transformers.TapasForMaskedLM)
    write_people("people.csv", 20)
    words = ["train", "model.name=start", "data.train=people.csv", "data.generated_questions=40", "out=run"]
    pawl(*words, "stop.step=1")
    manifest = Path("run/checkpoints/step-1/pawl-manifest.json")
    text = re.sub(r'("generated_records": "\d+.)\w+', r"\g<1>" + "0" * 16, manifest.read_text())
    body = text[: text.rindex('  "checksum"')].encode()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    manifest.write_bytes(body + b'  "checksum": "%016x"\n}\n' % xxh3(body, ctypes.c_size_t(len(body))))
    assert "generates other examples from people.csv" in refusal(*words)


def test_real_questions_are_the_test_and_their_tables_are_not_trained_on():
    saved_model(transformers.TapasForMaskedLM)
    for table in range(20):
        write_people(f"tables/{table}.csv", 5, seed=table)
    with open("questions.csv", "w") as file:
        rows = [[f"tables/{table}.csv", "who is first", f"ann {table}x0y"] for table in range(20)]
        csv.writer(file).writerows([["table_file", "question", "answer_text"], *rows])
    words = ["train", "model.name=start", "data.generated_questions=90", "optim.total_steps=2"]
    said = pawl(*words, "data.train=[questions.csv:1,tables:1]", "out=run").stderr
    assert "108 of 108 questions used, on 18 tables" in said and "90 of 90 questions used, on 18 tables" in said
    assert [line["question"] for line in scored("run")] == ["who is first"] * 2


@pytest.mark.parametrize("header", ["sheet,query,reply", "sheet,question,answer,note", "sheet,query,reply,note"])
def test_misnamed_questions_are_not_taken_for_a_table(header):
    write_people("people.csv", 5)
    Path("questions.csv").write_text(f"{header}\n" + f"people.csv,who,ann{',' * (header.count(',') - 2)}\n" * 3)
    assert re.search("there is no (column|table file)", refusal("inspect", "questions.csv", "task=tables"))
