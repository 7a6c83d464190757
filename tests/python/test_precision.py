"""precision=bf16 and int16, which run on every processor: their gradients, their bits, and when each is chosen."""

import gzip
import math
from itertools import product
from pathlib import Path
from random import Random

import pytest
import torch
import yaml
from family_runs import FAMILIES, losses_of, recipe_for
from harness import logged, pawl, pawl_json, refusal
from safetensors.torch import load_file, save_file
from t5_reference import loss_on, random_config, random_pairs, relative_error, saved_model, trained_weights, write_pairs
from tiny_runs import ON_TEXT, tensors_of, write_text

ROUNDING = 2**-8
LEAST_ERRORS = {"bf16": ROUNDING / 10, "int16": ROUNDING / 100}  # more than fp32's, so the precision is in use
UNDECIDED = {"PAWL_PRECISION": ""}


def gradients_in(model, pairs, autocast):
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = loss_on(model, pairs)
    loss.backward()
    return {name: weight.grad.double() for name, weight in model.named_parameters()}


@pytest.mark.parametrize("seed", range(2))
def test_gradients_are_as_close_to_exact_as_pytorchs_autocast(seed):
    random, rate = Random(seed), 2**30
    config = random_config(random, tie_word_embeddings=seed == 1)
    model = saved_model("start", config, seed)
    pairs = random_pairs(random, 7, config["vocab_size"], 150, 60)
    write_pairs("pairs.jsonl", pairs)
    start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    exact, theirs = gradients_in(model, pairs, False), gradients_in(model.float(), pairs, True)
    words = ["train", "task=ft", "model.name=start", "data.train=pairs.jsonl", "optim.batch_size=7"]
    words += ["optim.total_steps=1", "optim.name=sgd", f"optim.base_lr={rate}"]
    for precision, kernels in product(LEAST_ERRORS, ({}, {"PAWL_INSTRUCTION_SET": "portable"})):
        out = f"{precision}-{len(kernels)}"
        pawl(*words, f"precision={precision}", f"out={out}", env=kernels)
        ours = {name: (start[name] - weight) / rate for name, weight in trained_weights(out).items()}
        errors = [[relative_error(found[name], exact[name]) for name in exact] for found in (ours, theirs)]
        assert LEAST_ERRORS[precision] < math.hypot(*errors[0]) <= math.hypot(*errors[1])
        assert max(errors[0]) <= max(errors[1])


def assert_tracks(run, other):
    """To a few roundings in the first step, before the two runs' weights part."""
    (first, *_), (expected, *_) = logged(run), logged(other)
    assert first["loss"] == pytest.approx(expected["loss"], rel=ROUNDING)
    assert first["grad_l2"] == pytest.approx(expected["grad_l2"], rel=4 * ROUNDING)
    ours, theirs = (load_file(f"{folder}/checkpoints/step-1/optimizer.safetensors") for folder in (run, other))
    for name, tensor in theirs.items():
        # A key's bias moves no softmax, so its gradient is rounding alone.
        assert (ours[name] - tensor).norm() <= 32 * ROUNDING * tensor.norm() or "key.bias" in name, name


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_tracks_fp32_and_keeps_its_bits(family):
    words = [*recipe_for(family), "optim.total_steps=3", "optim.grad_acc=2"]
    pawl(*words, "out=fp32")
    for precision in ("bf16", "int16"):
        whole, broken = precision, f"{precision}-broken"
        pawl(*words, f"out={whole}", f"precision={precision}", "optim.recompute=none")
        assert steady_state(whole) != steady_state("fp32")
        assert_tracks(whole, "fp32")

        pawl(*words, f"out={broken}", f"precision={precision}", "stop.step=1", "threads=3", "optim.recompute=layers")
        assert "rounding" not in pawl("train", f"out={broken}", "threads=2").stderr
        assert steady_state(broken) == steady_state(whole)


def steady_state(run):
    return losses_of(run), Path(run, "checkpoints/step-3/optimizer.safetensors").read_bytes()


@pytest.mark.parametrize(
    "family, precision", [*product(["t5", "gptj", "adapters", "muon"], ["bf16"]), ("muon", "int16")]
)
def test_a_mesh_runs_in_16_bits(family, precision):
    words = [*recipe_for(family), "optim.total_steps=3", "optim.grad_acc=2", f"precision={precision}"]
    words += ["mesh.exact=true"]
    pawl(*words, "out=one")
    pawl(*words, "out=sharded", "mesh.shard_weights=always", ranks=2)
    assert steady_state("sharded") == steady_state("one")
    pawl(*words, "out=cut", "mesh.tensor=2", ranks=2)
    assert_tracks("cut", "one")


def test_adapters_train_on_a_base_in_fp16():
    words = [*recipe_for("adapters"), "optim.total_steps=3"]

    halved = {name: tensor.half() for name, tensor in load_file("base/model.safetensors").items()}
    save_file(halved, "base/model.safetensors", {"format": "pt"})
    pawl(*words, "out=fp32")
    pawl(*words, "out=bf16", "precision=bf16")
    assert_tracks("bf16", "fp32")


def precision_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())["precision"]


def test_auto_follows_the_processor_and_holds_for_the_run():
    write_text()
    processor = Path("/proc/cpuinfo").read_text()
    has_bf16 = "amx_bf16" in processor or ("avx512_bf16" in processor and "AuthenticAMD" in processor)
    has_int16 = "_vnni" in processor or ("vaes" in processor and "AuthenticAMD" in processor)
    pawl(*ON_TEXT, "device=cpu", "out=best", "stop.step=1", env=UNDECIDED)
    assert precision_of("best") == ("bf16" if has_bf16 else "int16" if has_int16 else "fp32")
    pawl(*ON_TEXT, "device=cpu", "out=portable", "stop.step=1", env=UNDECIDED | {"PAWL_INSTRUCTION_SET": "portable"})
    assert precision_of("portable") == "fp32"
    assert "must be fp32, bf16 or int16" in refusal(*ON_TEXT, "out=odd", env={"PAWL_PRECISION": "half"})

    pawl(*ON_TEXT, "out=whole", "precision=bf16")
    pawl(*ON_TEXT, "out=run", "precision=auto", "stop.step=2", env={"PAWL_PRECISION": "bf16"})
    assert "rounding" not in pawl(*ON_TEXT, "out=run", "precision=auto", "stop.step=4").stderr
    pawl("train", "out=child", "resume_from=run", "precision=auto")
    assert tensors_of("child", 6) == tensors_of("whole", 6)
    assert "precision changes from bf16 to fp32" in pawl("train", "out=run", "precision=fp32").stderr
    assert precision_of("run") == "fp32"


def test_only_training_steps_are_in_bf16():
    words = [*recipe_for("t5"), "optim.total_steps=2", "precision=bf16", "device=cpu", "out=run"]
    assert "fp32 is faster" in pawl(*words, env={"PAWL_INSTRUCTION_SET": "portable"}).stderr
    assert pawl_json("eval", "run")[0]["loss"] == pytest.approx(losses_of("run", "eval")[-1], rel=1e-6)
    assert "computed in fp32" in pawl("eval", "run", "precision=bf16").stderr


def test_plan_and_profile_take_it():
    words = ["plan", "model.name=t5-v1_1-small", "optim.batch_size=32", "plan.memory_gb=80"]
    wide, narrow = (pawl_json(*words, f"precision={name}")[0] for name in ("fp32", "bf16"))
    assert narrow["flops_per_rank"] == wide["flops_per_rank"]
    assert narrow["memory"]["weights"] == wide["memory"]["weights"]
    assert narrow["memory"]["activations"] < 0.75 * wide["memory"]["activations"]
    assert pawl_json(*words, "precision=int16")[0]["memory"]["activations"] < 0.75 * wide["memory"]["activations"]
    assert (
        "matmul"
        in pawl("profile", "model.name=t5-tiny", "data.input_length=32", "optim.batch_size=2", "precision=bf16").stdout
    )


def test_the_loss_on_real_text_tracks_fp32(shared):
    text = gzip.decompress((shared / "data/text/books-valid.txt.gz").read_bytes()).decode()
    Path("train.txt").write_text(text[:80_000])
    Path("valid.txt").write_text(text[80_000:85_000])
    words = ["train", "model.name=t5-tiny", "data.train=train.txt", "data.valid=valid.txt", "vocab.size=400"]
    words += ["data.input_length=32", "optim.batch_size=8", "optim.total_steps=80", "optim.warmup_steps=10"]
    words += ["eval.every_steps=20", "threads=1"]
    for precision in ("fp32", "bf16", "int16"):
        pawl(*words, f"precision={precision}", f"out={precision}")
    wide = losses_of("fp32", "eval")
    assert len(wide) == 5 and wide[-1] < losses_of("fp32")[0] - 1
    assert losses_of("bf16", "eval") == pytest.approx(wide, rel=0.01)
    assert losses_of("int16", "eval") == pytest.approx(wide, rel=0.01)
