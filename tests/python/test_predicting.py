"""pawl predict, and that it, pawl generate and pawl eval give one text."""

import csv
import io
import json
import shutil
from pathlib import Path
from random import Random

import pytest
from harness import ROOT, pawl, pawl_json, refusal
from text_models import read_rows, text_model, write_rows

LABELS = "data.labels=yes,no"


def predicted(path, *words, model="model"):
    return pawl_json("predict", model, path, "threads=1", *words)


def table(path, separator=","):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter=separator))


@pytest.mark.parametrize(
    ("family", "wording"),
    [
        ("t5", ["data.template=say {words}: "]),
        ("gpt2", ["data.source_column=words"]),
        ("gpt2", ["data.template={words} ="]),
        ("gpt2", ["data.source_column=words", "data.chat_template=plain"]),
    ],
)
def test_predict_generate_and_eval_give_one_text(family, wording):
    text_model(family)
    random = Random(0)
    texts = ["".join(random.choices("abcdefgh", k=9)) for _ in range(6)]
    write_rows("a.jsonl", [{"words": text, "other": "no", "target": text[::-1]} for text in texts])
    data = ["data.train=a.jsonl", "data.valid=a.jsonl", *wording, "generate.max_new_tokens=6", "generate.temperature=1"]
    pawl("train", "model.name=model", "out=run", "optim.total_steps=1", "precision=fp32", "threads=1", *data)
    scored = read_rows("run/predictions/step-1.jsonl")
    made = [row["prediction"] for row in scored]
    assert len(set(made)) > 1
    assert [row["text"] for row in pawl_json("generate", "run", "threads=1", stdin="\n".join(texts))] == made

    shutil.copytree("run/model", "shipped")
    Path("lines.txt").write_text("\n".join(texts))
    Path("renamed.csv").write_text("id,text\n" + "".join(f"7,{text}\n" for text in texts))
    write_rows("chats.jsonl", [{"messages": [{"role": "user", "content": text}]} for text in texts])
    for path in ["a.jsonl", "lines.txt", "renamed.csv"] + ["chats.jsonl"] * ("data.chat_template=plain" in wording):
        assert [row["prediction"] for row in predicted(path, model="shipped")] == made
    pawl("eval", "shipped", "data.valid=a.jsonl", "out=scored", "threads=1")
    assert read_rows("scored/predictions.jsonl") == scored


def test_eval_of_named_data_lets_an_answer_run_as_long_as_generate_does():
    text_model("gpt2")
    write_rows("a.jsonl", [{"source": "ab", "target": "c"}])
    endless = ["threads=1", "generate.min_new_tokens=60"]
    pawl("train", "model.name=model", "data.train=a.jsonl", "data.valid=a.jsonl", "data.max_target_len=4", "out=run")
    pawl("eval", "run", "data.valid=a.jsonl", "out=scored", *endless)
    (answer,) = pawl_json("generate", "run", "ab", *endless)
    assert len(answer["ids"]) >= 60 and read_rows("scored/predictions.jsonl")[0]["prediction"] == answer["text"]


def test_eval_takes_a_file_and_keeps_predictions_that_were_edited():
    text_model("t5")
    write_rows("a.jsonl", [{"source": "ab", "target": "c"}])
    words = ["eval", "model", "a.jsonl", "out=scored", "generate.max_new_tokens=2", "threads=1"]
    path = Path("scored/predictions.jsonl")
    pawl(*words)
    written = path.read_text()
    for edit in (written, written.replace('"c"', '"d"'), "checked"):
        path.write_text(edit)
        pawl(*words)
    assert {file.name: file.read_text() for file in path.parent.iterdir()} == {
        "predictions.jsonl": written,
        "predictions.jsonl.old": written.replace('"c"', '"d"'),
        "predictions.jsonl.old-2": "checked",
    }
    assert "both name the data" in refusal(*words, "data.valid=a.jsonl")
    assert "usage: pawl eval MODEL [DATA]" in refusal(*words, "b.jsonl")


@pytest.mark.parametrize("target", ["data.target_column=team", "data.target_template=for {team}"])
def test_a_models_own_target_is_never_offered_as_its_source(target):
    text_model("t5")
    write_rows("a.jsonl", [{"body": "ab", "team": "c"}])
    data = ["data.train=a.jsonl", "data.valid=none", "data.source_column=body", target]
    pawl("train", "model.name=model", "out=run", "optim.total_steps=1", "threads=1", *data)
    for columns, hint in [("message,Team", "data.source_column=message"), ("a,team,b", "a: {a} b: {b}'")]:
        Path("b.csv").write_text(f"id,{columns}\n1,{columns.upper()}x\n")
        assert refusal("predict", "run/model", "b.csv").split("; if that")[0].strip().endswith(hint)
    write_rows("b.jsonl", [{"team": "c"}])
    assert "data.source_column" in refusal("predict", "run", "b.jsonl")


def test_rows_come_back_in_order_in_every_format():
    text_model("t5")
    random = Random(1)
    pieces = ["a", "b", " ", ",", ";", "\t", '"', "\n", "é", "'"]
    rows = [{"id": str(i), "text": "x" + "".join(random.choices(pieces, k=8)) + "x"} for i in range(70)]
    rows[3]["text"] = ""
    write_rows("a.jsonl", rows)
    done = pawl("predict", "model", "a.jsonl", LABELS, "threads=1", "--json")
    assert "a.jsonl, line 4: " in done.stderr and "1 of 70 rows got no prediction" in done.stderr
    made = [json.loads(line) for line in done.stdout.splitlines()]
    assert [{"id": row["id"], "text": row["text"]} for row in made] == rows
    assert made[3] == dict.fromkeys(made[0]) | rows[3]
    (alone,) = pawl_json("generate", "model", rows[69]["text"], LABELS, "threads=1")
    assert made[69]["probabilities"] == pytest.approx(alone["probabilities"], rel=1e-4)
    assert made[69]["probability"] == made[69]["probabilities"][alone["text"]]

    assert predicted("a.jsonl", LABELS, "out=new/b.jsonl") == [{"out": "new/b.jsonl", "rows": 70}]
    assert read_rows("new/b.jsonl") == made
    for name, separator in ("b.csv", ","), ("b.TSV", "\t"):
        predicted("a.jsonl", LABELS, f"out={name}")
        assert Path(name).read_bytes().startswith(b"\xef\xbb\xbfid")
        for got, wanted in zip(table(name, separator), made, strict=True):
            assert (got["id"], got["text"], got["prediction"] or None) == tuple(wanted.values())[:3]
            assert json.loads(got["probabilities"] or "null") == wanted.get("probabilities")
        again = predicted(name, LABELS)
        assert [row["prediction_2"] for row in again] == [row["prediction"] for row in made]
    printed = pawl("predict", "model", "a.jsonl", LABELS, "threads=1").stdout
    assert list(csv.DictReader(io.StringIO(printed))) == table("b.csv")


def test_text_stays_text_in_a_spreadsheet():
    text_model("t5")
    formulas, others = (
        ["=1+1", "+a", "-2+3", "@SUM(1)", " =1", "\t=1", "-inf", "+1-555", "- a"],
        ["-1.5", "+3e5", "a=b"],
    )
    others += ["a;=1", "+44 20 7946", "-", "--"]
    write_rows("a.jsonl", [{"text": text, "=head": [1]} for text in formulas + others])
    predicted("a.jsonl", 'data.labels=["=y", "=n"]', "out=b.csv")
    rows = table("b.csv")
    assert [row["text"] for row in rows] == ["'" + text for text in formulas] + others
    assert rows[0]["'=head"] == "[1]" and rows[0]["prediction"] in ("'=y", "'=n")
    assert '\n"a;=1",' in Path("b.csv").read_text()

    with open("own.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(formulas + others)])
    predicted("own.csv", 'data.labels=["=y", "=n"]', "out=c.csv")
    assert [row["text"] for row in table("c.csv")] == [row["text"] for row in rows]


def test_the_source_is_found_without_a_target():
    text_model("gpt2")

    def first_prompt(name, contents, *words):
        Path(name).write_text(contents)
        said = pawl("predict", "model", name, "threads=1", "generate.max_new_tokens=1", *words).stderr
        return json.loads(said.split(" as ")[1].splitlines()[0])

    assert first_prompt("a.csv", "text,label\nfine,1\n") == "fine"
    assert first_prompt("a.csv", 'Feedback\n"fine, really"\n') == "fine, really"
    assert first_prompt("a.csv", "It has no header.\nfine\n") == "It has no header."
    assert first_prompt("a.csv", "premise,hypothesis\na,b\n") == "premise: a hypothesis: b\n"
    assert first_prompt("a.csv", "a,b\nc,d\n", "data.source_column=b", "generate.template=<{x}>") == "<d>"
    assert first_prompt("a.tsv", "mrpc\t#1 String\t#2 String\n0\ta\tb\n", "data.template=mrpc").endswith("2: b")
    write_rows("a.jsonl", [{"question": "Which?", "choices": ["a", "b", "c"]}])
    assert list(predicted("a.jsonl")[0]["probabilities"]) == ["A", "B", "C"]
    Path("a.txt").write_text("a" * 99 + "\n\nb\nc\n")
    done = pawl("predict", "model", "a.txt", LABELS, "threads=1")
    assert len(done.stdout.splitlines()) == 4 and "1 of 3 rows got no prediction" in done.stderr
    assert "1 of 3 inputs were truncated" in pawl("predict", "model", "a.txt", LABELS, "data.max_seq_len=9").stderr


def test_bad_input_is_refused_and_loses_nothing():
    text_model("t5")
    for contents, words, said in [
        ("text\nfine\n", ["out=a.csv"], "out=a.csv exists"),
        ("text\nfine\n", ["out=b.xlsx"], "must end in .csv, .tsv or .jsonl"),
        ("title,body\nsome,thing\n", [], "data.source_column"),
        ("text,id\nfine,1\nnot,quite,fine\nfine,3\n", [], "line 3"),
        ("id\n1\n", [], "data.source_column"),
        ("ID,Customer\n1,Bob Smith\n", ["generate.template={Message}"], "data.source_column"),
        ("text,id\n", [], "has no rows"),
        ("text,id\n,1\n", [], "is empty"),
    ]:
        Path("a.csv").write_text(contents)
        assert said in refusal("predict", "model", "a.csv", LABELS, "out=new.csv", *words)
        assert Path("a.csv").read_text() == contents and not Path("new.csv").exists()
    Path("a.csv").write_text("text\nfine\n")
    Path("new.csv").touch()
    pawl("predict", "model", "a.csv", LABELS, "out=new.csv")
    earlier = Path("new.csv").read_text()
    assert "out=new.csv exists" in refusal("predict", "no-such-model/", "a.csv", "out=new.csv")
    assert table("new.csv")[0]["text"] == "fine" and Path("new.csv").read_text() == earlier
    assert "there is no file b.csv" in refusal("predict", "model", "b.csv")
    Path("a.jsonl").write_text('{"text": "a"}\n{"text\n{"text": "c"}\n')
    assert [row["text"] for row in predicted("a.jsonl", LABELS, "data.on_error=skip")] == ["a", "c"]
    write_rows("a.jsonl", [{"text": "a"}, {"remark": "b"}])
    empty = dict.fromkeys(["prediction", "probability", "probabilities"])
    assert predicted("a.jsonl", LABELS)[1] == {"remark": "b", **empty}


def test_questions_about_tables_are_answered_as_by_ask():
    model = ROOT / "tests/tensorflow/release"
    Path("t.csv").write_text("Region,Sold\nNorth,120\nSouth,85\n")
    questions = ["which region sold most?", "how many did it sell?"]
    rows = [{"id": "a", "position": i, "question": text, "table_file": "t.csv"} for i, text in enumerate(questions)]
    write_rows("q.jsonl", [rows[1], dict(rows[0], id="b", table_file="gone.csv"), rows[0]])
    second, lost, first = predicted("q.jsonl", model=model)
    asked = pawl_json("ask", model, "t.csv", "threads=1", stdin="\n".join(questions))
    for row, text, answer in zip([first, second], questions, asked, strict=True):
        assert (row["question"], row["prediction"], row["coordinates"]) == (
            text,
            answer["answer"],
            answer["coordinates"],
        )
    assert lost["prediction"] is None
