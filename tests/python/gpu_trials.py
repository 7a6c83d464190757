"""What must hold on any GPU. test_gpu.py runs these in the emulation, and gpu_check.py on a real GPU, where there may
be no pytest. Each works in the current folder."""

import math
import signal
import subprocess
from functools import partial
from pathlib import Path
from random import Random

import harness
from family_runs import FAMILIES, losses_of, overwrite, recipe_for
from harness import Process, logged, pawl, pawl_json, wait_until
from safetensors.torch import load_file
from tiny_runs import ON_TEXT, sentences, tensors_of, write_text

# What a tensor's gradient may be off by: in fp32 the bound that the CPU is held to, and in the others a few dozen
# roundings of their 11 and 8 bits.
TOLERANCES = {"fp32": 1e-4, "tf32": 32 * 2**-11, "bf16": 32 * 2**-8}


def assert_near(ours, theirs, tolerance):
    assert len(ours) == len(theirs) > 0
    assert all(math.isclose(a, b, abs_tol=tolerance) for a, b in zip(ours, theirs, strict=True)), (ours, theirs)


def gradients_equal_transformers(precision):
    # Only this trial needs transformers' models, which take seconds to import.
    import t5_reference as t5

    random = Random(0)
    shape = dict(
        d_model=40, d_kv=64, num_heads=2, num_layers=1, num_decoder_layers=1, relative_attention_num_buckets=32
    )
    config = t5.random_config(random, **shape, relative_attention_max_distance=50)
    model = t5.saved_model("start", config)
    pairs = t5.random_pairs(random, 3, config["vocab_size"], 140, 70)
    t5.write_pairs("pairs.jsonl", pairs)
    # One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
    rate = 2**30
    step = ["optim.batch_size=3", "optim.grad_acc=2", "optim.total_steps=1", "optim.name=sgd", f"optim.base_lr={rate}"]
    said = pawl(
        "train",
        "task=ft",
        "model.name=start",
        "data.train=pairs.jsonl",
        *step,
        "device=gpu",
        f"precision={precision}",
        "out=run",
    )
    loss = t5.loss_on(model, pairs)
    loss.backward()
    after = t5.trained_weights("run")
    errors = [
        t5.relative_error((weight.detach() - after[name]) / rate, weight.grad)
        for name, weight in model.named_parameters()
    ]
    assert max(errors) < TOLERANCES[precision]
    assert math.isclose(logged("run")[0]["loss"], loss.item(), rel_tol=TOLERANCES[precision] / 10)
    assert precision == "fp32" or max(errors) > TOLERANCES["fp32"] or f"has no {precision}" in said.stderr


def trains_as_on_the_cpu(family):
    """Each family has another optimizer, and dropout."""
    recipe = [*recipe_for(family), "optim.total_steps=3", "precision=fp32"]
    pawl(*recipe, "device=cpu", "out=cpu")
    pawl(*recipe, "device=gpu", "out=gpu")
    for split in ("train", "eval"):
        assert_near(losses_of("gpu", split), losses_of("cpu", split), 2e-5)
    ours, theirs = (load_file(f"{run}/checkpoints/step-1/optimizer.safetensors") for run in ("gpu", "cpu"))
    for name, tensor in theirs.items():
        # A key's bias moves no softmax, so its gradient is rounding alone.
        assert (ours[name] - tensor).norm() <= 1e-4 * tensor.norm() or "key.bias" in name, name
    if family == "tapas":
        assert logged("gpu", "eval")[-1]["denotation_accuracy"] == logged("cpu", "eval")[-1]["denotation_accuracy"]


def a_killed_run_ends_on_the_same_bytes(precision):
    write_text()
    words = [*ON_TEXT, "device=gpu", f"precision={precision}", "model.overwrite.dropout_rate=0.1", "eval.steps=0"]
    words += ["optim.total_steps=100000", "checkpoint.every_steps=2", "checkpoint.background=false"]
    job = Process([harness.PAWL, *words, "out=killed"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: any(Path("killed/checkpoints").glob("step-*[0-9]")), job)
    job.kill()
    assert job.wait() == -signal.SIGKILL
    # Far enough that the unbroken run replays graphs for steps that the resumed one launches op by op.
    end = max(int(path.name[5:]) for path in Path("killed/checkpoints").glob("step-*[0-9]")) + 3
    for run in ("killed", "unbroken"):
        pawl(*words, f"stop.step={end}", f"out={run}")
    assert tensors_of("killed", end) == tensors_of("unbroken", end) and losses_of("killed") == losses_of("unbroken")


def a_run_moves_from_the_cpu_to_the_gpu_and_back():
    write_text()
    words = [*ON_TEXT, "precision=fp32", "optim.base_lr=1e-3", "model.overwrite.dropout_rate=0.1", "eval.steps=0"]
    pawl(*words, "device=cpu", "out=still")
    pawl(*words, "device=cpu", "stop.step=2", "out=moved")
    assert "equal to rounding" in pawl(*words, "device=gpu", "stop.step=4", "out=moved").stderr
    assert "equal to rounding" in pawl(*words, "device=cpu", "out=moved").stderr
    assert_near(losses_of("moved"), losses_of("still"), 2e-5)


def decodes_as_on_the_cpu(family):
    """With beams, whose caches are copied, and from weights stored in bf16."""
    write_text()
    recipe = [*ON_TEXT, "optim.base_lr=1e-3"] if family == "t5" else recipe_for(family)
    pawl(*recipe, "device=cpu", "optim.total_steps=3", "out=run")
    pawl("convert", "run", "halved", "dtype=bf16")
    prompts = "ab cd\n" + sentences(1)[0][:30] + "\n"
    for model, beams in (("run", 1), ("halved", 3)):
        words = ["generate", model, "generate.max_new_tokens=6", f"generate.num_beams={beams}"]
        on_cpu, on_gpu = (pawl_json(*words, f"device={device}", stdin=prompts) for device in ("cpu", "gpu"))
        assert [result["ids"] for result in on_gpu] == [result["ids"] for result in on_cpu]
        assert len(on_gpu) == 2 and max(len(result["ids"]) for result in on_gpu) > 3


def runs_in_q8_0_as_on_the_cpu():
    """Evaluation dequantizes whole weights, and decoding takes one row or several. The loss shows that they differ."""
    write_text()
    shape = overwrite(hidden_size=64, intermediate_size=96, num_hidden_layers=1, initializer_range=0.3)
    words = ["model.name=llama-tiny", shape, "data.train=text.txt", "vocab.size=300", "data.input_length=24"]
    pawl("train", *words, "optim.batch_size=2", "optim.total_steps=1", "eval.steps=1", "device=cpu", "out=run")
    stored, on_cpu, on_gpu = (
        pawl_json("eval", "run", "precision=fp32", f"dtype={dtype}", f"device={device}")[-1]["loss"]
        for dtype, device in (("auto", "cpu"), ("q8_0", "cpu"), ("q8_0", "gpu"))
    )
    assert abs(on_gpu - on_cpu) < 2e-5 < abs(stored - on_cpu) / 10
    for beams in (1, 3):
        words = ["generate", "run", "ab cd", "dtype=q8_0", "generate.max_new_tokens=6", f"generate.num_beams={beams}"]
        on_cpu, on_gpu = (pawl_json(*words, f"device={device}")[0]["ids"] for device in ("cpu", "gpu"))
        assert on_gpu == on_cpu and len(on_gpu) > 3


TRIALS = {
    **{f"gradients in {precision}": partial(gradients_equal_transformers, precision) for precision in TOLERANCES},
    **{f"training {family}": partial(trains_as_on_the_cpu, family) for family in FAMILIES},
    **{f"kill and resume in {kind}": partial(a_killed_run_ends_on_the_same_bytes, kind) for kind in ("bf16", "fp32")},
    "CPU to GPU and back": a_run_moves_from_the_cpu_to_the_gpu_and_back,
    **{f"decoding {family}": partial(decodes_as_on_the_cpu, family) for family in ("t5", "gptj")},
    "decoding in q8_0": runs_in_q8_0_as_on_the_cpu,
}
