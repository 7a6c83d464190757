"""Lengths in tokens or hours, and the schedule that suits them."""

from pathlib import Path

import pytest
import torch
import yaml
from harness import logged, pawl, refusal
from tiny_runs import ON_PAIRS, ON_TEXT, tensors_of, write_text
from transformers import get_wsd_schedule

OPEN_ENDED = [word for word in ON_TEXT if "_steps=" not in word] + ["optim.lr_scheduler=wsd", "threads=1"]
TOKENS_A_STEP = 4 * 24


@pytest.fixture(autouse=True)
def text(in_scratch_folder):
    write_text()


def optim_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())["optim"]


def rates_of(run):
    return [record["lr"] for record in logged(run)]


def wsd_rates(total, warmup, decay):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.02)
    schedule = get_wsd_schedule(optimizer, warmup, decay, total, decay_type="linear")
    return [0.02 * schedule.lr_lambdas[0](done) for done in range(total)]


@pytest.mark.parametrize("decay", ["optim.anneal_steps=7", "optim.anneal_share=0.55"])
def test_wsd_is_transformers(decay):
    pawl(*OPEN_ENDED, "optim.total_steps=12", "optim.warmup_steps=3", "optim.warmup_start=0", decay)
    assert rates_of("runs/t5-tiny-pt") == pytest.approx(wsd_rates(12, 3, 7), rel=1e-12)


def test_tokens_become_steps_and_the_run_ends_annealed():
    words = [*OPEN_ENDED, "optim.warmup_start=0", f"optim.total_tokens={19 * TOKENS_A_STEP + 1}", "out=run"]
    pawl(*words, "stop.step=5")
    pawl("train", "out=run")
    assert rates_of("run") == pytest.approx(wsd_rates(20, 3, 4), rel=1e-12)
    assert "already complete" in pawl(*words).stderr

    assert "complete at step 20" in pawl(*words, f"optim.total_tokens={20 * TOKENS_A_STEP}").stdout
    assert "from 20 to 25 steps" in pawl(*words, f"optim.total_tokens={25 * TOKENS_A_STEP}").stderr
    assert "as optim.total_tokens gives it, is 20 here but was 25" in refusal(*words)
    pawl("train", "out=run", "optim.total_steps=27")
    assert len(logged("run")) == 27 and optim_of("run")["total_tokens"] == 0


def test_tokens_are_not_counted_across_steps_of_two_sizes():
    pawl(*OPEN_ENDED, f"optim.total_tokens={10 * TOKENS_A_STEP}", "stop.step=4", "out=run")
    words = ["train", "resume_from=run", "optim.batch_size=8", "out=on"]
    assert "the same number of tokens in every step" in refusal(*words)
    assert "complete at step 7" in pawl(*words, "optim.total_steps=7").stdout


def test_a_warm_up_that_outlasts_the_run_is_pointed_out():
    assert "never reaches optim.base_lr" in pawl(*OPEN_ENDED, "optim.total_steps=2", "optim.warmup_steps=9").stderr


def test_the_stronger_source_gives_the_length():
    Path("recipe.yaml").write_text("optim: {total_hours: 1000, total_steps: 9}")
    words = ["train", "recipe.yaml", *OPEN_ENDED[1:], f"optim.total_tokens={3 * TOKENS_A_STEP}"]
    said = pawl(*words, "optim.total_steps=5", "out=run").stderr
    assert "optim.total_tokens decides the length, 3 steps, and optim.total_steps is not used" in said
    assert len(logged("run")) == 3 and optim_of("run")["total_hours"] == 0
    Path("pairs.jsonl").write_text('{"input_ids": [3], "labels": [4]}\n')
    assert "belongs to task=pt|lm" in refusal(*ON_PAIRS, "data.train=pairs.jsonl", "optim.total_tokens=9")


@pytest.mark.parametrize(("optimizer", "ranks"), [("adamwscale", 1), ("adafactor", 1), ("muon", 2)])
def test_hours_are_timed_once_and_leave_no_trace(optimizer, ranks):
    recipe = [*OPEN_ENDED, f"optim.name={optimizer}", "mesh.exact=true", "optim.grad_acc=2"]
    said = pawl(*recipe, "optim.total_hours=0.005", "stop.step=2", "out=timed", ranks=ranks).stderr
    steps, warmup = optim_of("timed")["total_steps"], optim_of("timed")["warmup_steps"]
    seconds = float(said.split("a step takes ")[1].split()[0])
    assert steps == pytest.approx(0.005 * 3600 / seconds, rel=0.01, abs=1) and warmup == min(steps // 6, 10000)

    assert "timing" not in pawl(*recipe, "optim.total_hours=0.005", "stop.step=4", "out=timed").stderr
    pawl(*recipe, f"optim.total_steps={steps}", f"optim.warmup_steps={warmup}", "stop.step=4", "out=counted")
    assert tensors_of("timed", 4) == tensors_of("counted", 4) and optim_of("timed")["total_steps"] == steps

    said = pawl("train", "out=timed", "optim.total_hours=0.015", "stop.step=5").stderr
    assert f"from {steps} to {3 * steps} steps" in said and "timing" not in said
    assert "as optim.total_hours gives it" in refusal("train", "out=timed", "optim.total_hours=0.01")


def test_timing_keeps_the_state_of_the_run_that_is_continued():
    words = [*OPEN_ENDED, "optim.lr_scheduler=constant", "optim.total_steps=4"]
    pawl(*words, "checkpoint.keep_every=2", "out=whole")
    pawl("train", "resume_from=whole/checkpoints/step-2", "optim.total_hours=0.005", "stop.step=4", "out=on")
    assert tensors_of("on", 4) == tensors_of("whole", 4) and optim_of("on")["total_steps"] > 4
