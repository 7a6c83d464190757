"""Which step becomes model/, early stopping, and the defaults that follow the data and the model."""

import json
import math
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml
from harness import PAWL, Process, logged, pawl, pawl_json, refusal, wait_until
from safetensors.numpy import load_file
from tiny_runs import ON_PAIRS, ON_TEXT, TINY_SHAPE, files_of, write_text

# Targets are drawn from a few ids, whatever the source: their frequencies can be learnt, and then only noise.
OVERFIT = [*ON_PAIRS, "data.train=train.jsonl", "data.valid=dev.jsonl", "optim.base_lr=1e-2", "threads=1"]
OVERFIT += ["optim.total_steps=200", "eval.every_steps=20", "checkpoint.keep_last=1", "checkpoint.keep_best=false"]


def write_pairs(name, count, target_ids=range(2, 8)):
    random = Random(name)
    pairs = [(random.choices(range(2, 50), k=6), random.choices(target_ids, k=4)) for _ in range(count)]
    Path(name).write_text("".join(json.dumps({"input_ids": a, "labels": [*b, 1]}) + "\n" for a, b in pairs))


@pytest.fixture(autouse=True)
def pairs(in_scratch_folder):
    write_pairs("train.jsonl", 24)
    write_pairs("dev.jsonl", 40)


def losses(run):
    return {record["step"]: record["loss"] for record in logged(run, "eval")}


def best_step(run):
    return min((loss, step) for step, loss in losses(run).items() if step > 0)[1]


def settings_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_the_model_is_the_best_step_and_says_so():
    outcome = pawl_json(*OVERFIT, "out=run")[-1]
    best, loss = best_step("run"), losses("run")
    assert list(loss) == list(range(0, 201, 20))
    assert best < 200 and loss[200] > loss[best] + 0.3
    assert (outcome["step"], outcome["model_step"], outcome["metric"]) == (200, best, "loss")
    assert (outcome["score"], outcome["baseline"]) == (loss[best], loss[0])
    assert pawl_json("eval", "run")[-1]["loss"] == pytest.approx(loss[best], rel=1e-6)
    said = (
        f"is step {best}, with loss {loss[best]:.3f} on 40 validation examples, against {loss[0]:.3f} before training"
    )
    assert pawl(*OVERFIT, "out=run").stdout.splitlines()[-1] == f"complete at step 200: run/model {said}"
    assert f"step {best}" in Path("run/model/README.md").read_text()
    pawl("report", "run")
    assert f'"model_step":{best}' in Path("report.html").read_text().replace(" ", "")

    assert pawl_json("train", "out=run", "checkpoint.final=last")[-1]["model_step"] == 200
    assert pawl_json("eval", "run")[-1]["loss"] == pytest.approx(loss[200], rel=1e-6)


def test_stops_kills_and_evaluations_by_the_clock_choose_the_same_model():
    pawl(*OVERFIT, "out=whole")
    best = best_step("whole")
    busy = [*OVERFIT, "out=broken", "eval.every_minutes=1e-5", "checkpoint.every_steps=7"]
    for stop in best - 1, best, best + 1:
        pawl(*busy, f"stop.step={stop}")
    for lines in 100, 250:
        with Process([PAWL, *busy]) as process:
            wait_until(lambda n=lines: Path("broken/metrics.jsonl").read_text().count("\n") > n, process)
            process.kill()
    assert pawl_json(*busy)[-1]["model_step"] == best
    assert len(losses("broken")) > len(losses("whole"))
    assert files_of("broken/model")["model.safetensors"] == files_of("whole/model")["model.safetensors"]


def test_an_extended_run_goes_on_from_its_last_step_and_remembers_the_best():
    pawl(*OVERFIT, "out=whole")
    pawl(*OVERFIT, "optim.total_steps=120", "out=extended")
    assert best_step("extended") < 120
    pawl(*OVERFIT, "out=extended")
    assert losses("extended") == losses("whole")
    assert files_of("extended/model")["model.safetensors"] == files_of("whole/model")["model.safetensors"]


def test_patience_ends_a_run_until_it_is_raised():
    outcome = pawl_json(*OVERFIT, "stop.patience=2", "out=run")[-1]
    best = best_step("run")
    assert (outcome["status"], outcome["step"], outcome["model_step"]) == ("complete", best + 40, best)
    assert "raise stop.patience" in pawl("train", "out=run").stderr
    assert pawl_json("train", "out=run", "stop.patience=3")[-1]["step"] == best + 60
    assert "needs validation data" in refusal(*OVERFIT, "data.valid=none", "stop.patience=2", "out=other")


def test_a_test_split_never_decides():
    shutil.copy("dev.jsonl", "test.jsonl")
    assert pawl_json(*OVERFIT, "data.valid=test.jsonl", "out=run")[-1]["model_step"] == 200
    assert best_step("run") < 200
    assert "test split" in refusal(*OVERFIT, "data.valid=test.jsonl", "stop.patience=2", "out=other")


def test_training_that_did_not_help_is_called_that():
    write_pairs("dev.jsonl", 40, range(20, 50))
    last_line = pawl(*OVERFIT, "optim.total_steps=40", "out=run").stdout.splitlines()[-1]
    assert min(losses("run"), key=losses("run").get) == 0
    assert last_line.endswith("Training did not help") and f"is step {best_step('run')}," in last_line
    assert "Training did not help" in Path("run/model/README.md").read_text()


def test_fine_tuning_defaults_follow_the_data_and_the_size_of_the_weights():
    pawl(*OVERFIT, "optim.total_steps=1", "model.overwrite.dropout_rate=0.1", "out=base")
    weights = load_file("base/model/model.safetensors")
    hidden = [one for name, one in weights.items() if ".block." in name and one.ndim == 2 and "bias" not in name]
    median = sorted(np.sqrt(np.mean(one**2)) for one in hidden)[len(hidden) // 2]
    tune = ["train", "task=ft", "model.name=base", "data.train=dev.jsonl", "data.valid=none", "stop.step=1"]
    pawl(*tune, "out=whole")
    pawl(*tune, "lora.rank=2", "out=lora")
    whole, lora = settings_of("whole")["optim"], settings_of("lora")["optim"]
    assert float(whole["base_lr"]) == pytest.approx(1e-3 * median * math.sqrt(512 / 24), rel=0.05)
    assert float(lora["base_lr"]) == pytest.approx(10 * float(whole["base_lr"]))
    assert (whole["lr_scheduler"], whole["epochs"], whole["total_steps"]) == ("linear", 10, 50)
    assert settings_of("whole")["model"]["overwrite"]["dropout_rate"] == 0.1


def test_pretraining_on_little_text_is_short_and_warms_up_in_proportion():
    write_text()
    words = ["train", "model.name=t5-tiny", *TINY_SHAPE, "data.train=text.txt", "vocab.size=60", "stop.step=1"]
    pawl(*words, "data.input_length=24", "out=default")
    pawl(*words, "data.input_length=24", "optim.epochs=16", "optim.batch_size=8", "out=spelt")
    assert settings_of("default")["optim"] == settings_of("spelt")["optim"]
    optim = settings_of("default")["optim"]
    assert 500 < optim["total_steps"] < 2000 and optim["warmup_steps"] == optim["total_steps"] // 6


def test_eval_scores_all_of_the_data_whatever_the_run_did():
    write_text(count=600)
    words = [*ON_TEXT, "data.valid=0.5", "optim.batch_size=1"]
    pawl(*words, "eval.steps=-1", "out=all")
    pawl(*words, "eval.steps=0", "out=none")
    assert pawl_json("eval", "none")[-1]["examples"] == logged("all", "eval")[-1]["examples"] > 500
