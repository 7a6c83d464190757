"""The Python package's train() and tools, against the command."""

import os
import pty
import signal
import sys
from pathlib import Path

import pandas
import pawl
import pytest
from harness import ROOT, Process, logged, pawl_json, preloading, run_command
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
    assert timeless([pawl.evaluate(run)]) == timeless(pawl_json("eval", "whole"))
    on_rows = pawl_json("eval", "whole", "data.valid=rows.jsonl", "eval.metrics=none")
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
    assert run.report()._repr_html_().count("<") == 2  # nothing of the page is the notebook's markup


def test_a_refusal_leaves_nothing_behind():
    text_model("t5")
    twice = pandas.DataFrame([["a", "b"]], columns=["source", "source"])
    for data, more, sentence in [
        (ROWS, {"optim.lr": 1}, "the nearest is optim.base_lr"),
        (ROWS, {"mesh.data": 2}, "ranks"),
        ([], {}, "no rows"),
        ([{"source": "a", "target": object()}], {}, "type object"),
        ([["a", "b"]], {}, "row 0 is a list"),
        (pandas.Series(["a.txt"]), {}, "row 0 is a str"),
        ([{"source": "a", "target": b"\xff"}], {"task": "ft"}, "UTF-8"),
        (twice, {}, "several columns named 'source'"),
    ]:
        with pytest.raises(pawl.InputError, match=sentence):
            pawl.train(SETTINGS | more | {"data.train": data, "out": "runs/new"})
        assert not Path("runs").exists()


def test_a_frames_values_are_read_as_those_of_its_file():
    text_model("t5")
    frame = pandas.DataFrame({"text": ["a", "b"], 3: [2**60, 1], "when": pandas.to_datetime(["2020-01-02", None])})
    frame = frame.assign(share=[0.1, float("nan")], count=pandas.array([None, 4]), kind=pandas.Categorical(["x", "y"]))
    rows = pawl.load("model").predict(frame.set_index("text"), max_new_tokens=1)
    assert [list(row.values())[:-1] for row in rows] == [
        ["a", 2**60, "2020-01-02T00:00:00", 0.1, None, "x"],
        ["b", 1, None, None, 4, "y"],
    ]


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


# The library's call number `countdown` of calloc() fails, on whichever of its threads.
ONE_FAILURE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
_Atomic long countdown;
void *__libc_calloc(size_t, size_t);
void *calloc(size_t count, size_t size) {
    Dl_info caller;
    int counts = countdown > 0 && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libpawl");
    return counts && --countdown == 0 ? (errno = ENOMEM, NULL) : __libc_calloc(count, size);
}
"""
RUNNING_OUT = """
import ctypes, logging, random, sys, pawl
logging.getLogger("pawl").setLevel(logging.ERROR)
countdown, seeded, failures = ctypes.c_long.in_dll(ctypes.CDLL(None), "countdown"), random.Random(0), 0
settings = eval(sys.argv[1])

def generate():
    with pawl.load("model", threads=1) as model:
        return model.generate("a", max_new_tokens=2)

def train():
    return pawl.train(settings, out=f"run-{seeded.random()}").score

for work in (generate, train):
    countdown.value = 2**40
    expected = work()
    allocations = 2**40 - countdown.value
    for _ in range(10):
        countdown.value = seeded.randint(1, allocations)
        try:
            assert work() == expected
        except pawl.Error as error:
            failures += "memory" in str(error)
    countdown.value = 0
    assert work() == expected
print(failures)
left_open = pawl.load("model").stream("a", min_new_tokens=500_000, max_new_tokens=500_000, temperature=1)
next(left_open)
"""


def test_the_interpreter_outlives_failed_allocations_and_exits_with_a_stream_open():
    text_model("t5")
    settings = SETTINGS | {"data.train": ROWS, "optim": {"total_steps": 1, "batch_size": 4}}
    command = [sys.executable, "-c", RUNNING_OUT, repr(settings)]
    done = run_command(command, env=PYTHON | preloading(ONE_FAILURE), capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr and int(done.stdout) >= 15, done.stderr
