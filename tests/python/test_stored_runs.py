"""Run folders that releases wrote, which every later one must open whole and continue."""

import json
import shutil
from pathlib import Path

import pytest
from harness import ROOT, logged, pawl, pawl_json, refusal
from tiny_runs import tensors_of
from version_1_cases import CASES, prepared

STORED = ROOT / "tests/stored-runs"
VERSIONS = sorted(path.name for path in STORED.glob("v*"))
MIGRATED = "The remaining order is new"


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    shutil.copy(STORED / "corpus.txt", ".")
    shutil.copytree(STORED / "data", "data")


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def manifest(run, step):
    return json.loads(Path(run, f"checkpoints/step-{step}/pawl-manifest.json").read_text())


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_run_continues_to_the_losses_of_an_unbroken_one(version):
    shutil.copytree(STORED / version / "run", "run")
    assert pawl_json("train", "out=run")[-1]["status"] == "complete"
    log, expected = logged("run"), records(STORED / version / "unbroken.jsonl")
    assert [line["step"] for line in log] == [line["step"] for line in expected]
    for key in ("loss", "grad_l2", "lr"):  # another processor rounds differently
        assert [line[key] for line in log] == pytest.approx([line[key] for line in expected], rel=1e-4)


def test_version_1_keeps_its_weights_optimizer_state_and_log():
    shutil.copytree(STORED / "v1/run", "run")
    assert MIGRATED in pawl("train", "out=run", "stop.step=6", "checkpoint.keep_last=3").stderr
    assert manifest("run", 6)["format_version"] == 2
    assert MIGRATED not in pawl("train", "out=run").stderr
    log, unbroken = logged("run"), records(STORED / "v1/unbroken.jsonl")
    assert log[:5] == records(STORED / "v1/run/metrics.jsonl")
    assert [(line["step"], line["lr"]) for line in log] == [(line["step"], line["lr"]) for line in unbroken]

    # Step 6 starts from step 5's tensors: the second moments can only have decayed by beta2, whatever its batch was.
    from safetensors.numpy import load

    shutil.copytree(STORED / "v1/run", "again")
    pawl("train", "out=again", "stop.step=6", "checkpoint.keep_last=3")
    (weights_5, state_5), (weights_6, state_6) = (map(load, tensors_of("again", step)) for step in (5, 6))
    second = [name for name in state_5 if name.endswith("exp_avg_sq")]
    assert second and all((state_6[name] >= 0.9989 * state_5[name]).all() for name in second)
    assert all(abs(weights_6[name] - before).max() < 0.1 * abs(before).max() for name, before in weights_5.items())


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["folder", "lines", "pairs"])
def test_what_was_held_out_stays_held_out(version, name):
    for out in "direct", "broken":
        shutil.copytree(STORED / version / name, out)
    then = json.loads((STORED / version / f"{name}.json").read_text())
    (now,) = pawl_json("eval", "direct")
    assert (now["examples"], now["tokens"], now["trained_on"]) == (then["examples"], then["tokens"], 0)
    assert now["loss"] == pytest.approx(then["loss"], rel=1e-5)

    pawl("train", "out=direct")
    pawl("train", "out=broken", "stop.step=11")
    pawl("train", "out=broken")
    assert tensors_of("direct", 24) == tensors_of("broken", 24)
    last = logged("broken", "eval")[-1]
    assert (last["examples"], last["tokens"], last["trained_on"]) == (then["examples"], then["tokens"], 0)


def test_version_1_trains_on_the_files_and_columns_that_it_had():
    shutil.copytree(STORED / "v1/pairs", "pairs")
    assert "103 pairs to train on and 2 to evaluate on" in pawl("train", "out=pairs").stderr
    shutil.copytree(STORED / "v1/folder", "folder")
    assert "157 documents" in pawl("train", "out=folder", "stop.step=6").stderr  # 110 lines, 2 paragraphs, 45 lines
    with open("data/folder/eval.txt", "a") as file:
        file.write("one more\n")
    assert "data.train differs from the run's" in refusal("train", "out=folder")


def test_resume_from_version_1_with_another_seed_holds_out_the_same():
    then = json.loads((STORED / "v1/folder.json").read_text())
    assert "starts from its beginning" in pawl("train", f"resume_from={STORED}/v1/folder", "seed=1", "out=new").stderr
    assert logged("new", "eval")[-1]["tokens"] == then["tokens"]


@pytest.mark.parametrize("name", CASES)
def test_version_1_data_is_read_as_version_1_read_it(name, request):
    if name == "parquet":
        request.getfixturevalue("duckdb")
    then = json.loads((STORED / f"v1/cases/{name}.json").read_text())
    shutil.copytree(STORED / "v1/cases" / name, "run")
    with prepared(name, Path.cwd()):
        (now,) = pawl_json("eval", "run")
        pawl("train", "out=run", "stop.step=2")
        pawl("train", "out=run")  # from a checkpoint of today's format
    assert (now["examples"], now["tokens"]) == (then["examples"], then["tokens"])
    assert now["loss"] == pytest.approx(then["loss"], rel=1e-5)
    assert now["trained_on"] == (1 if name == "odd-pairs" else 0)
    if name not in ("hub-text", "skipped-bzip2"):  # whose batches depend on the order
        assert [line["loss"] for line in logged("run")] == pytest.approx(then["losses"], rel=1e-5)
