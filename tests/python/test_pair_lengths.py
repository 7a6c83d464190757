"""No pair is truncated unless the user sets a length."""

import json
from pathlib import Path

import pytest
import yaml
from harness import pawl, pawl_json, refusal
from text_models import log_likelihood, text_model, write_rows

TRAIN = ["train", "model.name=model", "threads=1", "optim.total_steps=2", "eval.metrics=none", "precision=fp32"]
SHORT = [{"source": f"q{n}", "target": f"a{n}"} for n in range(4)]
LONG = {"source": "ab " * 400, "target": "c" * 200}


def lengths(run="run"):
    data = yaml.safe_load(Path(run, "config.yaml").read_text())["data"]
    return data["max_seq_len"], data["max_target_len"]


@pytest.mark.parametrize(
    ("row", "words", "room"),
    [
        ({"source": "a" * 1023, "target": "b" * 127}, [], (1024, 128)),
        ({"source": "a" * 1024, "target": "b" * 128}, [], (2048, 256)),
        ({"source": "a", "target": ["b", "c" * 300]}, [], (1024, 512)),
        ({"input_ids": [5] * 1100, "labels": [6] * 300}, [], (2048, 512)),
        ({"messages": [{"role": role, "content": "a" * 1100} for role in ("user", "assistant")]}, [], (2048, 2048)),
        (LONG, ["data.max_target_len=8"], (2048, 8)),
        (LONG, ["data.max_seq_len=150"], (150, 150)),
    ],
)
def test_default_lengths_grow_to_fit(row, words, room):
    text_model("t5")
    write_rows("a.jsonl", [row])
    said = pawl(*TRAIN, "data.train=a.jsonl", "optim.total_steps=1", "out=run", *words).stderr
    assert lengths() == room and ("are cut" in said) == bool(words)
    assert len(set(said.splitlines())) == len(said.splitlines())
    (found,) = pawl_json("inspect", "a.jsonl", "model.name=model", *words)
    assert (found["cut_sources"] + found["cut_targets"] > 0) == bool(words)
    limit = json.loads(Path("run/model/generation_config.json").read_text()).get("max_new_tokens")
    assert limit == (2048 if room[1] > 1024 else None)


def test_validation_data_and_a_capped_sample_count():
    text_model("t5")
    write_rows("short.jsonl", SHORT)
    write_rows("long.jsonl", [LONG])
    pawl(*TRAIN, "data.train=short.jsonl", "data.valid=long.jsonl", "out=run")
    assert lengths() == (2048, 256)
    write_rows("sorted.jsonl", [*SHORT, *({"source": f"{n}", "target": "c" * 200} for n in range(99))])
    Path("capped.yaml").write_text("data: {valid: none, train: [{path: sorted.jsonl, cap: 3}]}")
    assert "are cut" not in pawl("train", "capped.yaml", *TRAIN[1:], "task=ft", "out=capped").stderr


def test_later_inputs_are_whole_unless_the_run_was_told_to_truncate():
    model, tokenizer = text_model("t5")
    write_rows("short.jsonl", SHORT)
    write_rows("long.jsonl", [LONG])
    still = [*TRAIN, "data.train=short.jsonl", "optim.base_lr=0"]
    pawl(*still, "out=run")
    pawl(*still, "out=cutting", "data.max_seq_len=1024")
    loss = -log_likelihood(model, tokenizer, LONG["source"], LONG["target"]) / 201
    for name in ("model", "run"):
        (scored,) = pawl_json("eval", name, "data.valid=long.jsonl", "eval.metrics=none", "threads=1")
        assert scored["tokens"] == 201 and scored["loss"] == pytest.approx(loss, rel=1e-5)
    predict = ["long.jsonl", "generate.max_new_tokens=1", "threads=1"]
    assert "truncated" not in pawl("predict", "run", *predict).stderr
    assert "truncated to 1024" in pawl("predict", "cutting", *predict).stderr
    branch = ["data.train=long.jsonl", "optim.total_steps=4", "threads=1"]
    pawl("train", "resume_from=run", *branch, "out=branch", "stop.step=3")
    pawl("train", "resume_from=run", *branch, "out=branch")
    assert lengths("branch") == (2048, 256)
    assert "1 are cut to data.max_seq_len=1024" in pawl("train", "resume_from=cutting", *branch, "out=cut").stderr


def test_a_pair_that_the_model_cannot_take_is_refused():
    text_model("gpt2")
    write_rows("a.jsonl", [*SHORT, {"source": "a" * 59, "target": "b" * 4}])
    assert "are cut" not in pawl(*TRAIN, "data.train=a.jsonl", "out=fits").stderr
    write_rows("a.jsonl", [*SHORT, {"source": "a" * 59, "target": "b" * 5}])
    said = refusal(*TRAIN, "data.train=a.jsonl", "out=run")
    assert 'starting "aaa' in said and "needs 65 tokens" in said and "data.max_seq_len=64" in said
    assert "needs 65 tokens" in refusal("eval", "fits", "data.valid=a.jsonl")
    assert "too long   1 " in pawl("inspect", "a.jsonl", "model.name=model", "data.source_newline=true").stdout
    assert "1 are cut" in pawl(*TRAIN, "data.train=a.jsonl", "out=run", "data.max_seq_len=64").stderr
    text_model("t5")
    write_rows("a.jsonl", [{"source": "a" * 20000, "target": "b"}])
    assert "raise data.max_seq_len" in refusal(*TRAIN, "data.train=a.jsonl", "out=other")
