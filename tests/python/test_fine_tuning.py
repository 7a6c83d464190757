"""Pairs of text: their ids against transformers' tokenizers, GLUE against T5's rules, and runs from every format."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from harness import fed_batches, logged, pawl, pawl_json, refusal
from mock_hub import MockHub
from tiny_runs import TINY_SHAPE, sentences, tensors_of
from tokenizer_folders import byt5
from transformers import AutoTokenizer

TINY = ["task=ft", "model.name=t5-tiny", "model.tokenizer=bytes", "model.random_init=true", *TINY_SHAPE]
QUICK = ["train", *TINY, "threads=1", "data.max_seq_len=24", "data.max_target_len=6"]


@pytest.fixture(autouse=True)
def byte_tokenizer(in_scratch_folder):
    byt5(Path("bytes"))


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def held_out(*words):
    (batch,) = fed_batches("valid", 1, "task=ft", "optim.batch_size=300", *words)
    return batch


@pytest.fixture
def qnli(shared):
    path = shared / "data/glue/QNLI/dev.tsv"
    with path.open() as file:
        return path, list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[:300]


def test_real_qnli_gets_t5s_ids(qnli, hub_model):
    folder = hub_model("google-t5/t5-small", weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = held_out(f"model.name={folder}", f"data.valid={qnli[0]}", "data.template=qnli", "data.max_seq_len=70")
    for example, row in zip(batch, qnli[1], strict=True):
        prompt = f"qnli question: {row['question']} sentence: {row['sentence']}"
        assert (example["prompt"], example["references"]) == (prompt, [row["label"]])
        assert example["source"] == tokenizer(prompt, truncation=True, max_length=70).input_ids
        assert example["target"] == tokenizer(row["label"]).input_ids


def test_gpt2_gets_a_prompt_and_its_completion(qnli, hub_model):
    folder = hub_model("distilbert/distilgpt2", weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    templates = ["data.template={sentence}\nQuestion:", "data.target_template= {question}"]
    batch = held_out(f"model.name={folder}", f"data.valid={qnli[0]}", *templates, "data.max_seq_len=40")
    for example, row in zip(batch, qnli[1], strict=True):
        assert example["source"] == tokenizer(row["sentence"] + "\nQuestion:").input_ids[-40:]
        assert example["target"] == [*tokenizer(" " + row["question"]).input_ids, tokenizer.eos_token_id]
    (found,) = pawl_json("inspect", qnli[0], *templates, f"model.tokenizer={folder}")
    assert found["unknown_share"] == 0  # though its end token is also its unknown one


# The hub's columns with their names in GLUE's own files, the label's name there, and the classes.
TWO = {"sentence1": "sentence1", "sentence2": "sentence2"}
GLUE = {
    "cola": ({"sentence": "sentence"}, "label", ["unacceptable", "acceptable"]),
    "sst2": ({"sentence": "sentence"}, "label", ["negative", "positive"]),
    "mrpc": ({"sentence1": "#1 String", "sentence2": "#2 String"}, "Quality", ["not_equivalent", "equivalent"]),
    "qqp": ({"question1": "question1", "question2": "question2"}, "is_duplicate", ["not_duplicate", "duplicate"]),
    "stsb": (TWO, "score", None),
    "mnli": (
        {"premise": "sentence1", "hypothesis": "sentence2"},
        "gold_label",
        ["entailment", "neutral", "contradiction"],
    ),
    "qnli": ({"question": "question", "sentence": "sentence"}, "label", ["entailment", "not_entailment"]),
    "rte": (TWO, "label", ["entailment", "not_entailment"]),
    "wnli": (TWO, "label", ["not_entailment", "entailment"]),
}


@pytest.mark.parametrize("name", GLUE)
def test_glue_from_the_hubs_columns_and_its_own(name):
    columns, label, classes = GLUE[name]
    labels = range(len(classes)) if classes else [i / 20 for i in range(101)]
    rows = [{key: f'"{key}, {i}' for key in columns} | {"label": value, "idx": i} for i, value in enumerate(labels)]
    Path("hub.jsonl").write_text(as_jsonl(rows))
    spelt = [classes[value] if name in ("mnli", "qnli", "rte") else str(value) for value in labels]
    if name == "cola":
        table = [
            ["gj04", word, "*" if word == "0" else "", row["sentence"]] for row, word in zip(rows, spelt, strict=True)
        ]
    else:
        table = [[*columns.values(), label]]
        table += [[*(row[key] for key in columns), word] for row, word in zip(rows, spelt, strict=True)]
    Path("own.tsv").write_text("".join("\t".join(cells) + "\n" for cells in table))

    prompts = [" ".join([name, *(f"{key}: {row[key]}" for key in sorted(columns))]) for row in rows]
    targets = classes or [f"{np.round(np.float32(score) * np.float32(5)) / 5:.1f}" for score in labels]
    for path, spelling in ("hub.jsonl", name), ("own.tsv", {"sst2": "SST-2", "stsb": "STS-B"}.get(name, name.upper())):
        batch = held_out(*TINY, f"data.valid={path}", f"data.template={spelling}")
        assert [(example["prompt"], *example["references"]) for example in batch] == list(
            zip(prompts, targets, strict=True)
        )


ROWS = [{"article": text[:40] + ', "so"\nto say', "summary": text[:5], "id": i} for i, text in enumerate(sentences(60))]


def train(out, *words, **options):
    done = pawl(*QUICK, "optim.batch_size=16", "optim.epochs=2", f"out={out}", *words, **options)
    return done.stderr


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.json", "a.parquet", "hf://datasets/me/pairs"])
def test_every_format_and_a_stop_give_the_same_run(name, tmp_path, request):
    if name.endswith(".parquet"):
        request.getfixturevalue("duckdb")
    Path("a.jsonl").write_text(as_jsonl(ROWS))
    Path("a.json").write_text(json.dumps(ROWS, indent=2))
    pq.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    for path, separator in ("a.csv", ","), ("a.tsv", "\t"):
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, ROWS[0], delimiter=separator)
            writer.writeheader()
            writer.writerows(ROWS)
    assert "of the 54 pairs in a.jsonl, 54 are cut to data.max_seq_len=24" in train("clean", "data.train=a.jsonl")
    assert [record["step"] for record in logged("clean")] == list(range(1, 9))

    with MockHub() as hub:
        hub.publish("datasets/me/pairs", {"train.jsonl.gz": gzip.compress(as_jsonl(ROWS).encode())})
        env = dict(HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "home"), HF_TOKEN="", no_proxy="127.0.0.1")
        env |= dict(HF_HUB_CACHE=str(tmp_path / "home/hub"), HF_HUB_OFFLINE="0")
        train("other", f"data.train={name}", "stop.step=5", env=env)
        train("other", f"data.train={name}", "threads=2", env=env)
    assert tensors_of("other", 8) == tensors_of("clean", 8)


@pytest.fixture
def pretrained():
    Path("text.txt").write_text("\n".join(sentences(40)))
    pawl(
        "train", *TINY[1:], "task=pt", "data.train=text.txt", "data.input_length=24", "optim.total_steps=1", "out=base"
    )
    pawl("convert", "base", "mine")
    for name, columns in {"pairs": "question,answer", "labels": "Text,Label", "plain": "text,url"}.items():
        Path(f"{name}.csv").write_text(columns + "\n" + "".join(f"{line},{line[:2]}\n" for line in sentences(300)))
    return ["train", "model.name=mine", "optim.total_steps=2", "optim.batch_size=2", "eval.steps=0", "stop.step=1"]


def test_a_pretrained_model_is_fine_tuned_on_pairs_without_naming_the_task(pretrained):
    def task_of(*words):
        pawl(*pretrained, *words, "out=run")
        task = yaml.safe_load(Path("run/config.yaml").read_text())["task"]
        shutil.rmtree("run")
        return task

    assert task_of("data.train=pairs.csv") == task_of("data.train=labels.csv") == "ft"
    for word in ("model.random_init=false", "model.random_init=true"):
        assert task_of("data.train=labels.csv", word) == "pt"
    for word in ("data.train=plain.csv", "task=pt", "data.text_column=Text", "data.input_length=24"):
        data = ["data.train=labels.csv"] * ("data.train" not in word)
        assert "continue pre-training them" in refusal(*pretrained, *data, word)
    scores = [pawl_json("eval", "mine", "data.valid=pairs.csv", "eval.steps=1", *task) for task in ([], ["task=ft"])]
    assert scores[0][-1]["loss"] == scores[1][-1]["loss"]
    assert "pairs" in pawl("inspect", "labels.csv", "model.name=mine").stdout


@pytest.mark.parametrize("task", ["pt", "ft"])
def test_a_run_in_the_default_folder_keeps_its_task(pretrained, task):
    pawl(*pretrained, "data.train=labels.csv", f"task={task}", "model.random_init=false")
    pawl(*pretrained[:-1], "data.train=labels.csv")
    assert [run.name for run in Path("runs").iterdir()] == [f"mine-{task}"] and len(logged(f"runs/mine-{task}")) == 2


def test_a_recipe_of_several_sources_is_one_file():
    Path("news.jsonl").write_text(as_jsonl(ROWS))
    Path("sst").mkdir()
    for split in "train", "dev":
        Path(f"sst/{split}.tsv").write_text("sentence\tlabel\n" + "fine\t1\nawful\t0\n" * 5)
    Path("flan.yaml").write_text(
        "data:\n  train:\n"
        "    - {path: news.jsonl, template: 'Summarise: {article}', cap: 14}\n"
        "    - {path: sst, template: sst2}\n"
    )
    done = pawl("train", "flan.yaml", *QUICK[1:], "optim.epochs=1", "out=run")
    assert "58.3% news.jsonl, 41.7% sst" in done.stderr
    assert len(logged("run")) == 3
    scores = logged("run", "eval")[0]["tasks"]
    assert "rougeL" in scores["news.jsonl"] and "label_accuracy" in scores["sst"]


def test_inspect_shows_pairs_as_they_are_fed():
    Path("a.csv").write_text("question,answer\nWhy not?,Because\n")
    (found,) = pawl_json("inspect", "a.csv")
    assert (found["task"], found["examples"]) == ("ft", [{"source": "Why not?", "target": "Because"}])
    (found,) = pawl_json(
        "inspect", "a.csv", "data.template=Q: {question}", "data.max_seq_len=7", "model.tokenizer=bytes"
    )
    assert (found["cut_sources"], found["examples"]) == (1, [{"source": "Q: Why</s>", "target": "Because</s>"}])
    assert 'a.csv, line 1: there is no column "q"' in refusal("inspect", "a.csv", "data.source_column=q")


def test_a_headline_is_the_target_of_a_named_source_and_an_id_is_not_missed():
    Path("a.csv").write_text("Story ID,body,headline,desk\n1,It rained.,Rain,city\n")
    done = pawl("inspect", "a.csv", "data.template=summarize: {body}")
    assert 'target     "Rain"' in done.stdout and 'does not see the column "desk",' in done.stderr


@pytest.mark.parametrize("source, target", [("review", "label"), ("Message", "Category"), ("text", "sentiment")])
def test_the_only_text_beside_a_class_is_the_source(source, target):
    Path("usual.csv").write_text("text,label\ngood film,yes\nbad film,no\n")
    Path("own.csv").write_text(f"id,{target},{source}\n1,yes,good film\n2,no,bad film\n")
    Path("two.csv").write_text("title,review,label\nA,good film,yes\n")
    words = ["model.name=t5-tiny", "model.tokenizer=bytes"]
    own, usual = (held_out(*words, f"data.valid={name}.csv") for name in ("own", "usual"))
    assert [pair | {"task": "usual.csv"} for pair in own] == usual
    assert "not clear which" in refusal(*QUICK, "data.train=two.csv")


def test_predict_finds_a_source_column_of_an_unusual_name_again():
    Path("tickets.csv").write_text("message,category\nrefund me,billing\nit broke,technical\n")
    Path("new.csv").write_text("agent,message\nAnn Lee,refund me\n")
    pawl(*QUICK, "data.train=tickets.csv", "data.valid=none", "optim.total_steps=1", "out=run")
    Path("alone.csv").write_text("message\nrefund me\n")
    for name in ("new", "alone"):
        pawl("predict", "run", f"{name}.csv", f"out={name}.jsonl")
    new, alone = (json.loads(Path(f"{name}.jsonl").read_text()) for name in ("new", "alone"))
    assert new == alone | {"agent": "Ann Lee"}
