"""Muon against torch.optim.Muon, with nanoT5's AdamWScale for the rest."""

from random import Random

import lm_reference
import peft
import pytest
import t5_reference
import torch
from harness import logged, pawl, pawl_json
from safetensors.torch import load_file
from t5_reference import OldAdamW, random_pairs, relative_error, trained_weights, write_pairs
from tiny_runs import ON_TEXT, write_text
from transformers.pytorch_utils import Conv1D

STEPS, RATE, DECAY = 8, 0.02, 0.1
PAIRS = random_pairs(Random(0), 7, 39, 30, 20)[1:]
TRAIN = ["train", "task=ft", "data.train=pairs.jsonl", "optim.batch_size=6", "optim.grad_acc=2", "threads=1"]
TRAIN += ["optim.name=muon", f"optim.total_steps={STEPS}", f"optim.weight_decay={DECAY}", "optim.grad_clip=0.5"]


def saved_start(family):
    write_pairs("pairs.jsonl", PAIRS)
    if family == "t5":
        return t5_reference.saved_model("start", t5_reference.random_config(Random(3))), t5_reference.loss_on
    config = lm_reference.random_config(Random(3), family)
    return lm_reference.saved_model("start", config), lm_reference.completion_loss


def hidden_matrices(model):
    layers = [(name, m) for name, m in model.named_modules() if isinstance(m, torch.nn.Linear | Conv1D)]
    return {f"{name}.weight": m.weight for name, m in layers if m.weight.requires_grad and "lm_head" not in name}


def train_in_pytorch(model, loss_on, rate=RATE, relative=True):
    """Returns the losses, and each hidden matrix's momentum."""
    hidden = hidden_matrices(model)
    muon = torch.optim.Muon([{"params": [w]} for w in hidden.values()], adjust_lr_fn="match_rms_adamw")
    groups = [{"params": [], "weight_decay": DECAY}, {"params": [], "weight_decay": 0.0}]
    for name, weight in model.named_parameters():
        if weight.requires_grad and name not in hidden:
            groups[weight.dim() == 1 or "bias" in name]["params"].append(weight)
    rest = OldAdamW(groups, rate, scale=True)
    losses = []
    for _ in range(STEPS):
        model.zero_grad()
        loss = loss_on(model, PAIRS)
        loss.backward()
        losses.append(loss.item())
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        assert norm > 0.5 or len(losses) > 1, "clipping is not exercised"
        for group in muon.param_groups:
            size = group["params"][0].square().mean().sqrt().item() if relative else 1
            group.update(lr=rate * size, weight_decay=DECAY / size)
        muon.step()
        rest.step()
    return losses, {name: muon.state[weight]["momentum_buffer"] for name, weight in hidden.items()}


@pytest.fixture
def unrounded(monkeypatch):
    """PyTorch orthogonalises in bf16, which would hide a wrong constant."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)


def errors_of_steps(model, start):
    after = trained_weights("run")
    return {
        name: relative_error(after[name] - start[name], weight.detach() - start[name])
        for name, weight in model.named_parameters()
    }


@pytest.mark.parametrize("family", ["t5", "gpt2", "gptj"])
def test_it_takes_pytorchs_steps(family, unrounded):
    model, loss_on = saved_start(family)
    start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    pawl(*TRAIN, "model.name=start", f"optim.base_lr={RATE}", "out=run")
    losses, momenta = train_in_pytorch(model, loss_on)

    assert [record["loss"] for record in logged("run")] == pytest.approx(losses, rel=1e-5)
    for name, error in errors_of_steps(model, start).items():
        assert error < 1e-4 or name.endswith("c_attn.bias"), name  # a key's bias has only rounding for a gradient
    state = load_file(f"run/checkpoints/step-{STEPS}/optimizer.safetensors")
    assert {key for key in state if "exp_avg" not in key} == {f"{name}.momentum_buffer" for name in momenta}
    assert len(state) == 2 * len(start) - len(momenta)
    for name, momentum in momenta.items():
        assert relative_error(state[f"{name}.momentum_buffer"].double(), momentum) < 1e-4, name


def first_step_in_pytorch(weight, momentum):
    """Muon is blind to the gradient's scale, so the first momentum stands for it."""
    moved = torch.nn.Parameter(torch.zeros_like(weight))
    moved.grad = momentum.double()
    torch.optim.Muon([moved], RATE * weight.square().mean().sqrt().item(), adjust_lr_fn="match_rms_adamw").step()
    return moved.detach()


def test_in_bf16_it_rounds_no_worse_than_pytorch(monkeypatch):
    start = {name: weight.detach() for name, weight in hidden_matrices(saved_start("t5")[0]).items()}
    once = ["optim.total_steps=1", "optim.weight_decay=0", f"optim.base_lr={RATE}", "precision=bf16"]
    pawl(*TRAIN, "model.name=start", *once, "out=run")
    after, state = trained_weights("run"), load_file("run/checkpoints/step-1/optimizer.safetensors")

    def in_pytorch():
        steps = [first_step_in_pytorch(weight, state[f"{name}.momentum_buffer"]) for name, weight in start.items()]
        return torch.cat([step.ravel() for step in steps])

    ours, theirs = torch.cat([(after[name] - weight).ravel() for name, weight in start.items()]), in_pytorch()
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    exact = in_pytorch()
    assert 1e-3 < relative_error(ours, exact) <= relative_error(theirs, exact)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_adapters_take_pytorchs_steps_at_its_own_scale(unrounded):
    base, loss_on = saved_start("t5")
    pawl(*TRAIN, "model.name=start", "lora.rank=3", "lora.targets=all-linear", "optim.base_lr=0", "out=fresh")
    pawl(*TRAIN, "model.name=fresh", "out=run")
    model = peft.PeftModel.from_pretrained(base, "fresh/model", is_trainable=True).double().eval()
    losses, _ = train_in_pytorch(model, loss_on, rate=3e-4, relative=False)

    assert [record["loss"] for record in logged("run")] == pytest.approx(losses, rel=1e-5)
    after = load_file("run/model/adapter_model.safetensors")
    for name, weight in hidden_matrices(model).items():
        assert relative_error(after[name.replace(".default", "")].double(), weight.detach()) < 1e-4, name


def test_its_default_rate_is_relative_in_every_task():
    saved_start("gpt2")
    pawl(*TRAIN, "model.name=start", "out=stored")
    pawl(*TRAIN, "model.name=start", "model.random_init=true", "out=random")
    assert (logged("stored")[0]["lr"], logged("random")[0]["lr"]) == (2e-3, 2e-2)
    pawl(*TRAIN, "model.name=start", "optim.name=adamw", "optim.lr_scheduler=constant", "stop.step=1", "out=adam")
    pawl("train", "resume_from=adam", "optim.name=muon", "out=switched")
    pawl("train", "resume_from=random", "optim.total_steps=9", "out=kept")
    assert (logged("switched")[0]["lr"], logged("kept")[0]["lr"]) == (2e-3, 2e-2)


def test_a_plan_counts_its_state_and_shares_its_work():
    write_text()
    words = [*ON_TEXT[1:], "optim.name=muon"]
    pawl("train", *words, "out=run")
    state = load_file("run/checkpoints/step-6/optimizer.safetensors")
    (plan,) = pawl_json("plan", "out=run")
    assert plan["memory"]["optimizer"] == pytest.approx(4 * sum(map(torch.numel, state.values())), rel=0.02)

    def work(*mesh):
        plans = [pawl_json("plan", f"optim.name={name}", "plan.tflops=1", *mesh)[0] for name in ("muon", "sgd")]
        return plans[0]["flops_per_rank"] - plans[1]["flops_per_rank"]

    # T5 1.1 base has 144 square matrices and 72 wide or tall ones.
    whole = 5 * (144 * 6 * 768**3 + 72 * (4 * 768**2 * 2048 + 2 * 768**3))
    assert work() == pytest.approx(whole)
    assert work("mesh.data=4", "mesh.tensor=2") == pytest.approx(whole / 8)
