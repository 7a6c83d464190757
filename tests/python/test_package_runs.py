"""The Python package's train() and tools, against the command."""

import logging
import os
import pty
import re
import shutil
import signal
import sys
from pathlib import Path

import pandas
import pawl
import pytest
from harness import ROOT, Process, logged, pawl_json, preloading, run_command
from pawl._data import write_rows as write_rows_of
from text_models import text_model, write_rows
from tiny_runs import files_of, sentences, tensors_of

ROWS = [{"source": text[:20], "target": text[20:28] + "é"} for text in sentences(24)]
SETTINGS = {"model.name": "model", "optim": {"total_steps": 6, "batch_size": 4}, "threads": 1, "eval.metrics": "none"}
WORDS = ["model.name=model", "optim.total_steps=6", "optim.batch_size=4", "threads=1", "eval.metrics=none"]
PYTHON = {**os.environ, "PYTHONPATH": str(ROOT / "python")}


def timeless(rows):
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in rows]


@pytest.fixture
def expected():
    """What the command ends with, in the run `whole`."""
    text_model("t5")
    write_rows("rows.jsonl", ROWS)
    return pawl_json("train", *WORDS, "data.train=rows.jsonl", "out=whole")[-1]


def test_data_in_memory_gives_the_commands_run_however_it_is_stopped(expected):
    import datasets

    seen = []

    def train(data, callback):
        return pawl.train(SETTINGS | {"data.train": data}, out=Path("mine"), callback=callback)

    def fail_at_3(row):
        seen.append(row)
        if row["step"] == 3:
            raise ZeroDivisionError

    def interrupt(row):
        seen.append(row)
        if row["step"] == 4:
            signal.raise_signal(signal.SIGINT)

    stopped = train(ROWS, lambda row: seen.append(row) or row["step"] < 1)
    assert (stopped.status, stopped.step) == ("stopped", 1)
    with pytest.raises(ZeroDivisionError):
        train(pandas.DataFrame(ROWS), fail_at_3)
    assert pawl.inspect("mine")["step"] == 3
    with pytest.raises(pawl.InputError):
        train(ROWS[1:], None)
    with pytest.raises(KeyboardInterrupt):
        train(datasets.Dataset.from_list(ROWS), interrupt)
    assert Path("mine/checkpoints/step-4").is_dir() and len(os.listdir("mine/pawl-data")) == 1
    assert pawl.Run("mine") == pawl.Run("mine", "stopped", 4)
    run = pawl.train(out="mine", callback=seen.append)  # the run has kept its rows

    assert tensors_of("mine", 6) == tensors_of("whole", 6)
    assert (run.status, run.step, run.model_step, run.score) == (
        "complete",
        6,
        expected["model_step"],
        expected["score"],
    )
    assert run.metrics() == seen and timeless(run.metrics("train")) == timeless(logged("whole"))
    assert timeless(pandas.DataFrame(run.metrics("eval")).to_dict("records")) == timeless(logged("whole", "eval"))


def test_the_tools_give_the_commands_results(expected):
    run = pawl.Run("whole")
    assert vars(run) == {name: expected[name] for name in vars(run)}
    assert pawl.Run("absent").status is None
    assert timeless([pawl.evaluate(run)]) == timeless(pawl_json("eval", "whole"))
    on_rows = pawl_json("eval", "whole", "data.valid=rows.jsonl", "eval.metrics=none")
    assert (
        list(pawl.evaluate(run, ROWS, eval={"metrics": "exact_match"})["tasks"])
        == [pawl.inspect(ROWS)["path"]]
        == ["data"]
    )
    assert timeless([pawl.evaluate(run, ROWS, eval={"metrics": "none"})]) == timeless(on_rows)
    assert [pawl.inspect(run)] == pawl_json("inspect", "whole")
    assert pawl.inspect(ROWS)["examples"] == pawl_json("inspect", "rows.jsonl")[0]["examples"]

    theirs = pawl_json("convert", "whole", "theirs", "dtype=bf16")[0]
    assert pawl.convert(run, "ours", dtype="bf16") == theirs | {"folder": "ours"}
    assert files_of("ours") == files_of("theirs")

    Path("plan.yaml").write_text("model: {name: t5-tiny}\nplan: {tflops: 1, memory_gb: 2}\n")
    ours, (theirs,) = pawl.plan("plan.yaml", mesh={"data": 2}), pawl_json("plan", "plan.yaml", "mesh.data=2")
    assert ours | {"memory": 0} == theirs | {"memory": 0}  # which counts the process's own

    pawl_json("report", "whole")
    assert run.report().html == Path("report.html").read_text()
    assert pawl.report(run, out="new/r.html").html == Path("new/r.html").read_text() == run.report().html
    with pytest.raises(pawl.InputError, match="exists"):
        run.report(out="rows.jsonl")
    assert run.report()._repr_html_().count("<") == 2  # nothing of the page is the notebook's markup

    shutil.rmtree("whole/checkpoints")  # as the closing note allows
    assert pawl.Run("whole") == run and pawl.load(run).generate("a", max_new_tokens=1) is not None


def test_a_refusal_leaves_nothing_behind():
    text_model("t5")
    twice = pandas.DataFrame([["a", "b"]], columns=["source", "source"])
    for data, more, sentence in [
        (ROWS, {"optim.lr": 1}, "the nearest is optim.base_lr"),
        (ROWS, {"mesh.data": 2}, "ranks"),
        ([], {}, "no rows"),
        ([{"source": "a", "target": object()}], {}, "type object"),
        ([["a", "b"]], {}, "row 0 is .'a', 'b'., and not"),
        (["no such.csv", "nor this"], {}, "cannot open no such.csv"),
        ([{"path": "absent", "weight": 2}], {}, "cannot open absent"),
        ([{"source": "a", "target": b"\xff"}], {"task": "ft"}, "UTF-8"),
        (twice, {}, "several columns named 'source'"),
    ]:
        with pytest.raises(pawl.InputError, match=sentence):
            pawl.train(SETTINGS | more | {"data.train": data, "out": "runs/new"})
        assert not Path("runs").exists()


def test_the_natural_calls_make_the_same_run(expected):
    import datasets

    rest = {key: value for key, value in SETTINGS.items() if key != "model.name"}
    pawl.train(model="model", data=pandas.DataFrame(ROWS), out="named", **rest)
    pawl.train("model", ROWS, out="unnamed", **rest)
    assert tensors_of("named", 6) == tensors_of("unnamed", 6) == tensors_of("whole", 6)

    sizes = {"train": 9, "validation": 3, "test": 5}
    splits = datasets.DatasetDict({name: datasets.Dataset.from_list(ROWS[-size:]) for name, size in sizes.items()})
    pawl.train(SETTINGS, data=splits, out="splits")
    written = {path.name[:5]: path.read_text().count("\n") for path in Path("splits/pawl-data").iterdir()}
    assert written == {"train": 9, "valid": 3}

    texts = sentences(30)
    write_rows("texts.jsonl", [{"text": text} for text in texts])
    short = {"data.input_length": 16, "eval.steps": 2}
    scores = [pawl.evaluate("model", data, short)["loss"] for data in ("texts.jsonl", texts, pandas.Series(texts))]
    assert len(set(scores)) == 1


def test_messages_speak_of_the_users_objects_in_pythons_spelling(caplog):
    text_model("t5")
    model, gap = pawl.load("model", threads=1), [*ROWS[:4], {"source": "a", "target": None}]
    odd = pandas.DataFrame({"Enquiry": ["seed=1"], "Reply": ["b"]})

    def train(data, more=None):
        return pawl.train(SETTINGS | {"task": "ft"} | (more or {}), data, out="run")

    for call, sentence in [
        (lambda: train(gap), 'data.train[4]: the example has no target: "target" is empty; repair it, or'),
        (lambda: train(ROWS, {"data.valid": pandas.DataFrame(gap)}), "data.valid.iloc[4]: the example has no"),
        (lambda: pawl.evaluate("model", gap), 'pass over bad records with {"data.on_error": "skip"}'),
        (lambda: train(odd, {"data.target_column": "Answer"}), 'there is no column "Answer" among "Enquiry", "Reply"'),
        (lambda: train(odd, {"data.target_column": "seed=1"}), 'there is no column "seed=1"'),
        (lambda: train(ROWS, {"epochs": 3}), 'goes in a dict, as in {"optim.epochs": ...}'),
        (lambda: train(ROWS, {"plan.tflops": 1}), "plan.tflops has no effect on this call"),
        (lambda: pawl.train("model"), "write pawl.train(model=..., data=...)"),
        (lambda: model.predict(odd), 'as in {"data.template": "Enquiry: {Enquiry} Reply: {Reply}"}'),
        (lambda: model.predict(odd, source_column="x"), 'data.iloc[0]: there is no column "x"'),
        (lambda: model.embed(pandas.Series(["a", None])), "texts.iloc[1] is "),
        (lambda: model.embed(odd), "the columns ['Enquiry', 'Reply']; give one"),
        (lambda: model.logits(["a"], [float("nan")]), "targets[0] is nan"),
        (lambda: pawl.load("model", load_in_8bit=True), 'the nearest is dtype="q8_0"'),
        (lambda: model.predict("Is this a file?"), "put it in a list"),
        (lambda: model.generate("a", max_new_token=3), "key max_new_token (the nearest is max_new_tokens)"),
        (lambda: model.generate("a", threads=2), "threads has no effect on this call"),
    ]:
        with pytest.raises(pawl.InputError) as raised:
            call()
        assert sentence in str(raised.value) and not re.search(r"--help|\.jsonl|pawl_", str(raised.value))

    logging.getLogger("pawl").addHandler(caplog.handler)
    for texts in ([None, "a", ""], pandas.Series([float("nan"), "a", " "], name="id")):
        made = pandas.DataFrame(model.predict(texts, max_new_tokens=1)).prediction
        assert list(made.isna()) == [True, False, True] and made[1] == model.generate("a", max_new_tokens=1)
    assert (model.embed(odd[["Reply"]]) == model.embed(["b"])).all()
    logging.getLogger("pawl").removeHandler(caplog.handler)
    assert 'the model reads data[1] as "a"' in caplog.messages and ".jsonl" not in caplog.text


def test_a_frames_values_are_read_as_those_of_its_file():
    text_model("t5")
    frame = pandas.DataFrame({"text": ["a", "b"], 3: [2**60, 1], "when": pandas.to_datetime(["2020-01-02", None])})
    frame = frame.assign(share=[0.1, float("nan")], count=pandas.array([None, 4]), kind=pandas.Categorical(["x", "y"]))
    rows = pawl.load("model").predict(write_rows_of(frame.set_index("text"), Path()), max_new_tokens=1)
    assert [list(row.values())[:-1] for row in rows] == [
        ["a", 2**60, "2020-01-02T00:00:00", 0.1, None, "x"],
        ["b", 1, None, None, 4, "y"],
    ]


def test_predictions_join_the_users_own_rows():
    text_model("t5")
    model, options = pawl.load("model", threads=1), {"labels": ["x", "y"]}
    frame = pandas.DataFrame({"text": sentences(5), 3: float("inf"), "when": pandas.Timestamp(2026, 1, 1)})
    frame = frame.assign(prediction=pandas.Categorical([1, 2, 1, 2, 1]))
    chances = [max(answer["probabilities"].values()) for answer in model.complete(frame.text, **options)]
    frame["number"] = range(5)
    for given in (frame.sort_values("text"), frame[::-1].set_index(["text", "when"]), frame[:0]):
        before, made = given.copy(), model.predict(given, **options)
        pandas.testing.assert_frame_equal(made[list(given)], before, check_column_type=False)
        pandas.testing.assert_frame_equal(given, before)
        if len(given):
            assert list(made.probability) == pytest.approx([chances[i] for i in given.number], rel=1e-4)
            assert set(made.prediction_2) <= {"x", "y"}
    made = model.predict(frame.text[::-2].rename("body"), **options)
    assert (list(made.index), list(made)[:2]) == ([4, 2, 0], ["body", "prediction"])
    rows = frame.to_dict("records")
    for row, own in zip(model.predict(rows, **options), rows, strict=True):
        assert all(row[name] is value for name, value in own.items()) and "probability" not in own


def test_a_terminal_gets_a_bar_and_ctrl_c_saves():
    text_model("t5")
    settings = SETTINGS | {"data.train": ROWS, "out": "run", "optim": {"total_steps": 10**6}, "data.valid": "none"}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", f"import pawl; pawl.train({settings!r})"]
    with Process(command, stderr=theirs, env=PYTHON) as process, open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        shown = b""
        while b"tokens/s" not in shown:
            shown += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        while b"KeyboardInterrupt" not in shown:
            shown += terminal.read(4096)
    assert b"[    " in shown and b"stopped and saved" in shown and process.returncode == -signal.SIGINT
    assert pawl.inspect("run")["step"] == logged("run")[-1]["step"]


# Of the allocations that the library makes, with the json-c in it, number `countdown` fails, on whichever thread.
ONE_FAILURE = """
#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
_Atomic long countdown;
char *library_start, *library_end;
#define IS_LIBRARY(caller) ((char *)caller >= library_start && (char *)caller < library_end)
#define FAILS (countdown > 0 && IS_LIBRARY(__builtin_return_address(0)) && --countdown == 0 && (errno = ENOMEM))
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return FAILS ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return FAILS ? NULL : __libc_calloc(count, size); }
void *realloc(void *memory, size_t size) { return FAILS ? NULL : __libc_realloc(memory, size); }
"""
RUNNING_OUT = """
import ctypes, logging, os, pathlib, random, shutil, sys, pawl
logging.getLogger("pawl").setLevel(logging.ERROR)
shim, seeded, failures = ctypes.CDLL(None), random.Random(0), 0
countdown, settings = ctypes.c_long.in_dll(shim, "countdown"), eval(sys.argv[1])

def mappings():
    for line in open("/proc/self/maps"):
        yield *(int(address, 16) for address in line.split()[0].split("-")), line

(code,) = [bounds for *bounds, line in mappings() if "libpawl" in line and "r-x" in line]
for name, address in zip(("library_start", "library_end"), code):
    ctypes.c_void_p.in_dll(shim, name).value = address

def tensors_and_locks():
    flags = pathlib.Path("/proc/self/smaps").read_text().count(" hg")  # tensors and workspaces ask for huge pages
    return flags, [line for line in open("/proc/locks") if f" {os.getpid()} " in line]

def generate():
    with pawl.load("model", threads=2) as model:
        return model.generate("a", max_new_tokens=2)

def train():
    pawl.train(settings, out="run")
    weights = pathlib.Path("run/model/model.safetensors").read_bytes()
    shutil.rmtree("run")
    return weights

for work in (generate, train):
    countdown.value = 2**40
    expected = work()
    allocations, before = 2**40 - countdown.value, tensors_and_locks()
    for _ in range(int(sys.argv[2])):
        countdown.value = seeded.randint(1, allocations)
        try:
            result = work()
        except pawl.Error as error:
            failures += "memory" in str(error)
            assert tensors_and_locks() == before
            result = work()
        assert result == expected
    countdown.value = 0
print(failures)
left_open = pawl.load("model").stream("a", min_new_tokens=500_000, max_new_tokens=500_000, temperature=1)
next(left_open)
"""


def test_a_call_can_be_repeated_after_a_failed_allocation_and_the_interpreter_exits_with_a_stream_open():
    text_model("t5")
    settings = SETTINGS | {"data.train": ROWS, "optim": {"total_steps": 2, "batch_size": 4}, "threads": 2}
    command = [sys.executable, "-c", RUNNING_OUT, repr(settings | {"checkpoint.every_steps": 1}), "12"]
    done = run_command(command, env=PYTHON | preloading(ONE_FAILURE), capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr and int(done.stdout) >= 20, done.stderr
