"""Huge requests get an estimate or a refusal before the work, and a shortage gets a sentence."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from endless_runs import steady_log
from harness import PAWL, ROOT, Process, in_little_memory, pawl, preloading, refusal, run_command
from tiny_runs import TINY, files_of

STORED = ROOT / "tests/stored-runs"
MODEL = STORED / "v2/run/checkpoints/step-5"
CORPUS = STORED / "corpus.txt"
WORDS = "the quick brown fox "

# The call number FAIL_AT fails, and leaves the file "failed".
SHIM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
static int fails(int cause) {
    static atomic_int calls;
    if (++calls != atoi(getenv("FAIL_AT"))) return 0;
    mknod("failed", S_IFREG, 0);
    errno = cause;
    return 1;
}
"""
NO_DESCRIPTOR = """
int open(const char *path, int flags, int mode) { return fails(EMFILE) ? -1 : NEXT(open)(path, flags, mode); }
int scandir(const char *path, void *a, void *b, void *c) { return fails(EMFILE) ? -1 : NEXT(scandir)(path, a, b, c); }
"""
NO_MEMORY = """
void *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *calloc(size_t n, size_t size) { return n * size > 9999 && fails(ENOMEM) ? 0 : __libc_calloc(n, size); }
void *realloc(void *old, size_t size) { return size > 9999 && fails(ENOMEM) ? 0 : __libc_realloc(old, size); }
"""


def first_estimate(*words, stdin=None):
    """The line that says how long it will take. The work itself is not waited for."""
    with Process([PAWL, *words, "threads=1"], stdin=stdin, stderr=subprocess.PIPE, text=True) as process:
        said = next((line for line in process.stderr if "takes about" in line or "error" in line), "")
        process.kill()
    return said


def test_a_huge_prompt_is_refused_before_it_is_tokenized():
    assert "of 38.1 MiB, has more than" in refusal("generate", MODEL, stdin=WORDS * 2_000_000)


def test_a_long_prompt_gets_an_estimate():
    Path("prompt").write_text(WORDS * 40_000)
    with open("prompt") as prompt:
        assert "reading a prompt of" in first_estimate("generate", MODEL, stdin=prompt)


def test_a_huge_batch_gets_an_estimate_or_a_refusal():
    words = ["train", "model.name=t5-tiny", f"model.tokenizer={MODEL}", f"data.train={CORPUS}", "data.input_length=24"]
    assert "one step of 3000000 examples" in first_estimate(*words, "optim.batch_size=3e6")
    assert "to hold one batch" in in_little_memory(*words, "optim.batch_size=1e7").stderr


@pytest.mark.parametrize(
    "shim, sentence", [(NO_DESCRIPTOR, "ulimit -n"), (NO_MEMORY, "memory")], ids=["files", "memory"]
)
def test_a_shortage_anywhere_is_said_or_changes_nothing(shim, sentence):
    shutil.copytree(STORED / "v2/run", "run")
    env = os.environ | preloading(SHIM + shim)

    def evaluate(call):
        Path("failed").unlink(missing_ok=True)
        command = [PAWL, "eval", "run", f"data.valid={CORPUS}", "threads=1", "--json"]
        done = run_command(command, capture_output=True, text=True, env=env | {"FAIL_AT": str(call)})
        return done, done.stdout and json.loads(done.stdout) | {"seconds": 0}

    _, expected = evaluate(0)
    assert expected["loss"] > 0
    for call in itertools.count(1):
        done, scores = evaluate(call)
        if done.returncode == 0:
            assert scores == expected, (call, done.stderr)
        else:
            assert done.returncode == 1 and sentence in done.stderr and not scores, (call, done.stderr)
        if not Path("failed").exists():
            break
    assert call > 3


def test_a_want_of_descriptors_anywhere_in_training_changes_no_result():
    """The best step is an early one, and another checkpoint is kept only for a file that was put into it."""
    words = ["train", *TINY, f"model.tokenizer={MODEL}", f"data.train={CORPUS}", "data.input_length=8", "threads=1"]
    words += ["optim.total_steps=4", "optim.base_lr=5", "eval.every_steps=1", "eval.steps=1", "checkpoint.final=best"]
    words += ["checkpoint.every_steps=1", "out=run"]
    pawl(*words, "stop.step=3")
    Path("run/checkpoints/step-3/notes.txt").touch()
    os.rename("run", "start")
    env = os.environ | preloading(SHIM + NO_DESCRIPTOR)

    def finish(call):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        Path("failed").unlink(missing_ok=True)
        command = [PAWL, *words, "checkpoint.keep_last=1"]
        done = run_command(command, capture_output=True, text=True, env=env | {"FAIL_AT": str(call)})
        if done.returncode != 0:
            assert done.returncode == 1 and "ulimit -n" in done.stderr, (call, done.stderr)
            if files_of("run") == files_of("start"):
                return None
            pawl(*command[1:])
        assert Path("run/checkpoints/step-3/notes.txt").exists(), call
        return files_of("run/model"), steady_log("run")

    expected = finish(0)
    assert json.loads(expected[0]["pawl-manifest.json"])["step"] < 3
    for call in itertools.count(1):
        assert finish(call) in (None, expected), call
        if not Path("failed").exists():
            break
    assert call > 30
