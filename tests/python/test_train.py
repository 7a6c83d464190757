"""Starting a run: what it makes, what it says, and what it refuses."""

import gzip
import json
import math
import os
import pty
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import PAWL, Process, in_little_memory, logged, pawl, pawl_json, refusal, run_command, under_transformers4
from safetensors.numpy import load_file
from tiny_runs import ON_PAIRS, ON_TEXT, TINY, files_of, sentences, tensors_of, write_text


@pytest.fixture(autouse=True)
def text(in_scratch_folder):
    write_text()


def printed_commands(message):
    return [shlex.split(command)[1:] for command in re.findall(r"pawl train .*", message)]


LOSS_IN_TRANSFORMERS = """
import json, sys, torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model, problems = AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1], output_loading_info=True)
assert not any(problems.values()), problems
pair = {"input_ids": tokenizer(sys.argv[2]).input_ids, "labels": tokenizer(sys.argv[3]).input_ids}
loss = model(**{key: torch.tensor([ids]) for key, ids in pair.items()}).loss.item()
made = model.generate(torch.tensor([pair["input_ids"]]), max_new_tokens=20)[0, 1:].tolist()
print(json.dumps({"pair": pair, "loss": loss, "made": made}))
"""


def test_a_text_file_becomes_a_model_that_both_transformers_open(monkeypatch, capsys):
    lines = pawl_json(*ON_TEXT, "optim.total_steps=150", "optim.batch_size=16", "out=run")
    assert lines[-1].items() >= {"status": "complete", "step": 150, "out": "run", "model": "run/model"}.items()
    records = logged("run")
    assert [record["step"] for record in records] == list(range(1, 151))
    assert records[0]["loss"] == pytest.approx(math.log(256), abs=1)
    assert logged("run", "eval")[-1]["loss"] < records[0]["loss"] - 2
    assert pawl_json("eval", "run")[0]["loss"] == pytest.approx(logged("run", "eval")[-1]["loss"], rel=1e-6)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["precision"], config["optim"]["final_cosine"], config["vocab"]["size"]) == ("fp32", 1e-5, 60)

    arguments = ["run/model", "abc <extra_id_0> def.", "<extra_id_0> ghi"]
    monkeypatch.setattr("sys.argv", ["", *arguments])
    exec(LOSS_IN_TRANSFORMERS, {})
    for theirs in (json.loads(capsys.readouterr().out), under_transformers4(LOSS_IN_TRANSFORMERS, *arguments)):
        assert theirs["pair"]["labels"][0] == 60 + 99
        Path("pair.jsonl").write_text(json.dumps(theirs["pair"]))
        (ours,) = pawl_json("eval", "run", "task=ft", "data.valid=pair.jsonl")
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
        (answer,) = pawl_json("generate", "run", arguments[1], "generate.max_new_tokens=20")
        assert answer["ids"] == theirs["made"]
        assert answer["text"].startswith("<extra_id_0>")


@pytest.mark.parametrize("optimizer", ["adamwscale", "adafactor"])
def test_the_same_bytes_on_any_thread_count(optimizer):
    # Large enough for every op to be cut into several pieces.
    recipe = (
        "model.name=t5-tiny model.overwrite.dropout_rate=0.1 data.train=text.txt vocab.size=90 data.input_length=200"
    )
    length = f"optim.name={optimizer} optim.batch_size=14 optim.grad_acc=2 optim.total_steps=3"
    results = []
    for threads in (1, 2, 3, 16):
        out = f"threads-{threads}"
        pawl("train", *recipe.split(), *length.split(), f"threads={threads}", f"out={out}")
        losses = [record["loss"] for split in ("train", "eval") for record in logged(out, split)]
        results.append((files_of(f"{out}/model"), tensors_of(out, 3), losses))
    assert "spiece.model" in results[0][0]
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(("head_init", "head_std"), [("scaled", 96**-0.5), ("unit", 1)])
def test_initial_weights_have_t5s_deviations(head_init, head_std):
    words = (
        "model.name=t5-tiny data.train=text.txt vocab.size=60 data.input_length=24 optim.batch_size=1 optim.base_lr=0"
    )
    pawl("train", *words.split(), "optim.total_steps=1", f"model.head_init={head_init}", "out=run")
    expected = {"shared": 1, "lm_head": head_std, "q": (96 * 32) ** -0.5, "wo": 256**-0.5}
    for name, weight in load_file("run/model/model.safetensors").items():
        if weight.ndim == 1:
            assert (weight == 1).all(), name
        else:
            std = expected.get(name.split(".")[-2], 96**-0.5)
            assert weight.std() == pytest.approx(std, rel=4 / math.sqrt(2 * weight.size)), name


def test_the_log_is_nanot5s():
    done = pawl(*ON_TEXT, "optim.total_steps=12", "logging.every_steps=5", "eval.every_steps=10", "out=run")
    fields = "".join(rf"{name} --> (\S+) \| " for name in ("Loss", "Grad_l2", "Weights_l2", "Lr", "Seconds_per_step"))
    lines = {int(step): rest for step, *rest in re.findall(rf"\[train\] Step (\d+) out of 12 \| {fields}", done.stdout)}
    assert list(lines) == [1, 2, 3, 5, 10, 12]
    records = logged("run")
    assert float(lines[10][0]) == pytest.approx(sum(record["loss"] for record in records[5:10]) / 5, abs=5e-4)
    assert float(lines[1][3]) == records[1]["lr"]
    assert re.findall(r"\[eval\] Step (\d+) out of 12 \| Loss --> \S+ \| Accuracy --> \S+ \| Time", done.stdout) == [
        "0",
        "10",
        "12",
    ]
    for topic in ("weights: ", "random", "memory: ", "time: ", "passes over the data"):
        assert topic in done.stderr


def test_clocks_log_evaluate_and_save_without_changing_the_run():
    pawl(*ON_TEXT, "out=plain")
    clocks = ["logging.every_seconds=1e-9", "eval.every_minutes=1e-9", "checkpoint.every_minutes=1e-9"]
    lines = pawl_json(*ON_TEXT, *clocks, "checkpoint.keep_last=9", "out=run")
    for split, first in ("train", 1), ("eval", 0):
        assert [line["step"] for line in lines if line.get("split") == split] == list(range(first, 7))
    assert len(os.listdir("run/checkpoints")) == 6
    assert tensors_of("run", 6) == tensors_of("plain", 6)


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not():
    assert "tokens/s" not in pawl(*ON_TEXT, "out=piped").stderr
    screen, terminal = pty.openpty()
    run_command([PAWL, *ON_TEXT, "out=run"], stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert re.search(r"1/6 \[#* *\].* tokens/s, .* left", os.read(screen, 1 << 16).decode())


def test_an_absurd_run_comes_with_a_quick_command_that_works():
    message = pawl(*ON_TEXT, "optim.total_steps=1e12", "optim.warmup_steps=2e12", "stop.step=1", "out=run").stderr
    assert "is longer than the run" in message
    quick = printed_commands(message)[0]
    assert "stop.step=1" not in quick
    assert pawl_json(*quick, "stop.step=1")[-1]["out"] == "run-quick"


def test_a_printed_command_keeps_text_as_text():
    out = "out=my $(files)/it's*"
    message = pawl(*ON_TEXT, "stop.step=1", out).stderr
    assert printed_commands(message)[-1] == [*ON_TEXT, out]


def test_stored_weights_are_never_kept_or_dropped_unasked():
    pawl(*ON_TEXT, "stop.step=3", "out=first")
    words = ["train", "model.name=first", "data.train=text.txt", "data.input_length=24", "optim.total_steps=1"]
    tune, keep, drop = printed_commands(refusal(*words, "optim.warmup_steps=0", "optim.batch_size=4"))
    assert "task=ft" in tune and not Path("runs").exists()
    assert "pawl train out=first" in pawl(*keep).stderr
    pawl(*drop, "out=dropped")
    (kept,), (dropped,) = logged("runs/first-pt"), logged("dropped")
    assert (kept["step"], kept["lr"], dropped["lr"]) == (1, 0.002, 0.02)
    assert dropped["loss"] == logged("first")[0]["loss"] > kept["loss"]


def test_fine_tuning_a_preset_must_be_meant_and_follows_epochs():
    Path("pairs.jsonl").write_text("".join(json.dumps({"input_ids": [i, 1], "labels": [i]}) + "\n" for i in range(20)))
    words = [word for word in ON_PAIRS if word != "model.random_init=true"] + ["data.train=pairs.jsonl"]
    _, from_random = printed_commands(refusal(*words))
    assert pawl_json(*from_random)[-1]["step"] == 2 * 3
    assert pawl_json(*from_random, "optim.epochs=3")[-1]["step"] == 3 * 3
    assert pawl_json(*from_random, "optim.total_steps=4", "out=steps")[-1]["step"] == 4


def test_nanot5s_keys_run():
    recipe = {
        "defaults": ["_self_", {"task": "pt"}, {"local_env": "default"}],
        "mode": "pt",
        "device": "gpu",
        "precision": "bf16",
        "eval_only": False,
        "predict_only": False,
        "model": {"klass": "local_t5", "add_config": {"is_bf16": False}, "checkpoint_path": "", "random_init": True},
        "data": {"mlm_probability": 0.15, "num_workers": 8, "max_seq_len": 1024, "tk_instruct": False},
        "optim": {"epochs": -1, "lr_scheduler": "cosine"},
        "logging": {"neptune": False, "neptune_creds": {"project": None, "tags": ""}},
        "hydra": {"job": {"chdir": True}, "run": {"dir": "./logs/${now:%Y-%m-%d}"}},
    }
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe))
    assert "device=cpu" in refusal("train", "recipe.yaml", *ON_TEXT[1:])
    overrides = ["device=cpu", "model.compile=true", "optim.name=adafactor", "optim.lr_scheduler=legacy"]
    message = pawl("train", "recipe.yaml", *ON_TEXT[1:], *overrides, "out=run").stderr
    (note,) = [line for line in message.splitlines() if "nothing to do" in line]
    assert all(key in note for key in ("hydra", "model.klass", "model.compile", "logging.neptune"))
    pawl("train", "run/config.yaml", "out=again")
    assert tensors_of("again", 6) == tensors_of("run", 6)
    (evaluation,) = pawl_json("train", "eval_only=true", "model.name=run")
    assert evaluation["loss"] == pytest.approx(logged("run", "eval")[-1]["loss"], rel=1e-6)


def test_micro_batches_are_raised_to_fit_memory_and_kept_on_resume():
    wide = ["model.overwrite.d_model=2", "model.overwrite.d_ff=20000", "optim.batch_size=300", "optim.total_steps=2"]
    first = in_little_memory(*ON_TEXT, *wide, "eval.steps=0", "stop.step=1", "out=run")
    assert first.returncode == 0, first.stderr
    raised = int(re.search(r"optim.grad_acc is raised from 1 to (\d+)", first.stderr)[1])
    assert "rounding" not in pawl(*ON_TEXT, *wide, "optim.grad_acc=1", "out=run").stderr
    assert yaml.safe_load(Path("run/config.yaml").read_text())["optim"]["grad_acc"] == raised


def test_what_does_not_fit_is_refused_with_what_would():
    too_large = in_little_memory("train", "model.name=t5-v1_1-xxl", "data.train=text.txt")
    assert too_large.returncode == 2
    assert re.search(r"does not fit in memory.* GiB .* free.*model.name=t5-", too_large.stderr)
    too_long = in_little_memory(
        *ON_TEXT, "model.overwrite.d_model=2", "model.overwrite.d_ff=200000", "data.input_length=1024"
    )
    assert too_long.returncode == 2
    assert re.search(r"data.input_length=\d+ would fit", too_long.stderr)
    assert not Path("runs").exists()


BAD_INPUT = {
    "missing corpus": ({}, ["data.train=none.txt"], "none.txt"),
    "empty corpus": ({"text.txt": b""}, [], "text.txt"),
    "short corpus": ({}, ["data.input_length=1500", "data.train=short.txt"], "data.input_length"),
    "cut gzip": (
        {"a.txt.gz": gzip.compress("\n".join(sentences(300)).encode())[:-900]},
        ["data.train=a.txt.gz"],
        "a.txt.gz",
    ),
    "broken JSON": ({"a.jsonl": b'{"text": "a b"}\n{"text": "c\n'}, ["data.train=a.jsonl"], "a.jsonl, line 2"),
    "too many spans": ({}, ["data.input_length=2048", "vocab.sentinels=100"], "sentinels"),
    "unknown key": ({}, ["optim.warmup=3"], "optim.warmup_steps"),
    "key of another task": ({}, ["data.max_seq_len=3"], "data.max_seq_len"),
    "bad shape": ({}, ["model.overwrite.num_heads=0"], "num_heads"),
    "no weights": ({}, ["model.random_init=false"], "has no weights"),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_named_and_leaves_nothing(case):
    files, words, cause = BAD_INPUT[case]
    write_text("short.txt", count=8)
    for name, contents in files.items():
        Path(name).write_bytes(contents)
    assert cause in refusal(*ON_TEXT, *words).partition("pawl: error: ")[2]
    assert not Path("runs").exists()


def test_an_id_beyond_the_vocabulary_is_named_by_line():
    Path("pairs.jsonl").write_text('{"input_ids": [3], "labels": [4]}\n{"input_ids": [3], "labels": [50]}\n')
    assert "pairs.jsonl, line 2" in refusal(*ON_PAIRS, "data.train=pairs.jsonl")
    assert not Path("runs").exists()


def test_one_line_of_a_megabyte_trains():
    Path("line.txt").write_text(" ".join(sentences(8000)) + " </s> <extra_id_0>")
    assert Path("line.txt").stat().st_size > 2**20
    assert pawl_json("train", *TINY, "data.train=line.txt", "vocab.size=100")[-1]["status"] == "complete"


def test_a_key_that_the_schedule_ignores_gets_a_warning():
    assert "optim.warmup_steps has no effect" in pawl(*ON_TEXT, "optim.lr_scheduler=constant").stderr


def test_generate_answers_each_prompt_that_is_waited_for():
    pawl(*ON_TEXT, "out=run")
    expected = pawl("generate", "run", "--json", "abc").stdout.encode()
    with Process([PAWL, "generate", "run", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"abc\n")
        assert select.select([process.stdout], [], [], 60)[0] and process.stdout.readline() == expected
        refused, answered = process.communicate(b"\xff\nabc\n")[0].splitlines(keepends=True)
        assert json.loads(refused)["finish_reason"] == "error" and answered == expected
    assert process.returncode == 2
    with open("/dev/full", "w") as full:
        assert run_command([PAWL, "generate", "run", "abc"], stdout=full).returncode == 1


def test_help_lists_keys_with_examples():
    assert "train" in pawl("--help").stdout
    text = pawl("train", "--help").stdout
    assert "optim.batch_size=128" in text and "pawl train model.name=t5-tiny" in text
    assert "the nearest is train" in refusal("trian")
