"""Label smoothing and both kinds of z-loss, against PyTorch."""

from random import Random

import pytest
import torch
from harness import logged, pawl, refusal
from t5_reference import (
    outputs_on,
    random_config,
    random_pairs,
    relative_error,
    saved_model,
    trained_weights,
    write_pairs,
)

RATE = 2**30  # one plain step at this rate leaves the gradient, with all its digits, in the weights
ONE_STEP = "train task=ft model.name=start data.train=pairs.jsonl optim.batch_size=5 optim.total_steps=1 optim.name=sgd"


@pytest.fixture
def start():
    random = Random(0)
    config = random_config(random)
    pairs = random_pairs(random, 5, config["vocab_size"])
    write_pairs("pairs.jsonl", pairs)
    return saved_model("start", config), pairs


@pytest.mark.parametrize(("smoothing", "z_weight", "from_max"), [(0.1, 0, False), (0, 0.05, False), (0.3, 0.05, True)])
def test_the_loss_and_its_gradients(start, smoothing, z_weight, from_max):
    model, pairs = start
    terms = f"optim.label_smoothing={smoothing} optim.z_loss={z_weight} optim.z_loss_from_max={str(from_max).lower()}"
    pawl(*ONE_STEP.split(), *terms.split(), f"optim.base_lr={RATE}", "optim.grad_acc=2", "out=run")

    outputs, labels = outputs_on(model, pairs)
    logits, labels = outputs.logits[labels >= 0], labels[labels >= 0]
    z = logits.logsumexp(-1) - (logits.detach().amax(-1) if from_max else 0)
    loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing) + z_weight * z.square().mean()
    loss.backward()

    assert logged("run")[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        assert relative_error((weight.detach() - after[name]) / RATE, weight.grad) < 1e-4, name


def test_an_evaluation_leaves_them_out(start):
    model, pairs = start
    words = "optim.label_smoothing=0.3 optim.z_loss=0.05 optim.base_lr=1e-12 data.valid=pairs.jsonl out=run"
    pawl(*ONE_STEP.split(), *words.split())
    assert logged("run", "eval")[-1]["loss"] == pytest.approx(outputs_on(model, pairs)[0].loss.item(), rel=1e-5)


@pytest.mark.usefixtures("start")
def test_a_kind_of_z_loss_needs_its_weight():
    said = refusal(*ONE_STEP.split(), "optim.z_loss_from_max=true", "out=run")
    assert "optim.z_loss_from_max has no effect without optim.z_loss" in said
