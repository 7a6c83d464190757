"""A run finds the data that was typed as relative paths, from any working folder."""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness import logged, pawl, pawl_json, refusal
from tiny_runs import TINY, files_of, tensors_of, write_text

RECIPE = ["train", *TINY, "vocab.size=60", "data.input_length=24", "threads=1"]
DATA = ["data.train=[text.txt:2,more/*.txt:1]", "data.valid=valid.txt"]


def write_data(folder, seed=0):
    Path(folder, "more").mkdir(parents=True)
    for offset, name in enumerate(["text.txt", "more/a.txt", "valid.txt"]):
        write_text(Path(folder, name), count=20, seed=seed + offset)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    write_data(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        pawl(*RECIPE, *DATA, "out=run")
    return folder / "run"


@pytest.fixture
def root(tmp_path):
    """Holds project/, with its data and a stopped run. The working folder has other files of the same names."""
    write_data("project")
    write_data("elsewhere", seed=10)
    os.chdir("project")
    pawl(*RECIPE, *DATA, "out=runs/one", "stop.step=2")
    os.chdir("../elsewhere")
    return tmp_path


def assert_ends_as(run, unbroken):
    assert tensors_of(run, 6) == tensors_of(unbroken, 6)
    assert files_of(run / "model") == files_of(unbroken / "model")
    assert pawl_json("eval", run)[0]["loss"] == pytest.approx(logged(unbroken, "eval")[-1]["loss"], rel=1e-6)


@pytest.mark.parametrize(
    "moved, to, run",
    [
        ("project", "project", "project/runs/one"),
        ("project", "renamed", "renamed/runs/one"),
        ("project/runs/one", "alone", "alone"),
        ("project/runs", "elsewhere/runs", "elsewhere/runs/one"),  # beside other files of the same names
    ],
)
def test_a_run_continues_from_another_folder(root, unbroken, moved, to, run):
    (root / moved).rename(root / to)
    pawl("train", f"out={root / run}")
    assert_ends_as(root / run, unbroken)
    holders = [name for name, contents in files_of(root / run).items() if bytes(root) in contents]
    assert set(holders) <= {"data-folders.json", "config.yaml"}


def test_a_run_without_the_hint_finds_its_data_in_a_parent_folder(root, unbroken):
    run = root / "project/runs/one"
    (run / "data-folders.json").unlink()
    pawl("train", f"out={run}", "stop.step=3")
    (run / "data-folders.json").write_text('{"data.valid=valid.txt": [')
    pawl("train", f"out={run}")
    assert_ends_as(run, unbroken)


def test_a_run_that_resumes_another_remembers_where_the_data_is(root, unbroken):
    pawl("train", f"resume_from={root}/project/runs/one/checkpoints/step-2", "out=child", "stop.step=4")
    shutil.rmtree(root / "project/runs")
    os.chdir(root)
    pawl("train", "out=elsewhere/child")
    assert tensors_of("elsewhere/child", 6) == tensors_of(unbroken, 6)


def test_a_typed_path_starts_from_the_working_folder_and_is_remembered(root, unbroken):
    run = root / "project/runs/one"
    assert "valid.txt" in refusal("train", f"out={run}", "data.valid=valid.txt")
    (root / "project/valid.txt").rename("moved.txt")
    pawl("train", f"out={run}", "data.valid=moved.txt", "stop.step=4")
    os.chdir(root)
    pawl("train", f"out={run}")
    assert_ends_as(run, unbroken)


def test_data_that_is_gone_is_refused_by_the_place_where_it_was(root):
    (root / "project/valid.txt").unlink()
    os.chdir(root)
    assert "project/valid.txt" in refusal("train", "out=project/runs/one")


def test_natural_instructions_are_found_at_their_default_paths(root, unbroken):
    Path("data/splits/default").mkdir(parents=True), Path("data/tasks").mkdir()
    for split, word in ("train", "abc"), ("test", "def"):
        Path(f"data/splits/default/{split}_tasks.txt").write_text(f"{split}\n")
        task = {"Definition": "Say it.", "Positive Examples": [], "Instances": [{"input": word, "output": word}] * 8}
        Path(f"data/tasks/{split}.json").write_text(json.dumps(task))
    pawl("train", "task=ft", f"model.name={unbroken}", "generate.max_new_tokens=2", f"out={root}/tuned", "stop.step=1")
    os.chdir(root)
    pawl("train", "out=tuned")
    assert list(pawl_json("eval", "tuned")[0]["tasks"]) == ["test"]
