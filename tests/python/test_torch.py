"""pawl.torch, against transformers and PyTorch's optimizer in double precision."""

import copy
import multiprocessing
import time
from ctypes import byref
from pathlib import Path
from random import Random

import lm_reference
import pytest
import t5_reference
import torch
import yaml
from harness import pawl
from libpawl import batch_of, call, opened
from pawl import InputError
from pawl.torch import Trainer
from safetensors.torch import load_file
from t5_reference import relative_error, trained_weights
from text_models import write_rows
from tiny_runs import files_of

RATE = 2**30  # one plain step at this rate leaves the gradient, with all its digits, in the weights
START = {"model.name": "start", "precision": "fp32", "threads": 1, "out": "run"}
ONE_STEP = START | {"optim": {"name": "sgd", "base_lr": RATE, "total_steps": 1, "grad_clip": 0}}


def start_model(family="t5", **fixed):
    if family == "t5":
        return t5_reference.saved_model("start", t5_reference.random_config(Random(0), **fixed))
    return lm_reference.saved_model("start", lm_reference.random_config(Random(0), family, **fixed))


def padded_ids(*lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randint(2, 40, mask.shape), mask


def reference_pass(model, **inputs):
    """As Trainer's result."""
    output = model(**inputs, use_cache=False, output_hidden_states=True)
    output.last_hidden_state = output.get("decoder_hidden_states", output.get("hidden_states"))[-1]
    return output


@pytest.mark.parametrize("family", ["t5", "gpt2", "gptj"])
def test_gradients_are_those_of_transformers(family):
    """Two passes share a loss, in which pawl's own counts with weights that it cannot know beforehand."""
    model = start_model(family)
    ids, mask = padded_ids(7, 3, 12)
    labels, has_label = padded_ids(4, 9, 2) if family == "t5" else (ids, mask)
    inputs = {"attention_mask": mask, "labels": labels.masked_fill(~has_label, -100)}
    embeddings = torch.randn(*ids.shape, model.config.hidden_size)

    def total_loss(forward, fed):
        first, second = forward(input_ids=ids, **inputs), forward(inputs_embeds=fed, **inputs)
        agreement = (first.last_hidden_state * second.last_hidden_state)[has_label].mean()
        own = second.encoder_last_hidden_state[mask].sin().mean() if family == "t5" else 0
        return 0.3 * first.loss + second.loss.sqrt() + agreement + own

    theirs, ours = embeddings.double().requires_grad_(), embeddings.clone().requires_grad_()
    expected = total_loss(lambda **given: reference_pass(model, **given), theirs)
    expected.backward()
    with Trainer(ONE_STEP) as trainer:
        loss = total_loss(trainer, ours)
        trainer(ids, **inputs)  # a pass that nothing uses adds nothing
        (alone,) = torch.autograd.grad(loss, ours, retain_graph=True)  # nor does this add to the weights'
        loss.backward()
        trainer(ids, **inputs)
        trainer.update()
        trainer.save()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert max(relative_error(ours.grad, theirs.grad), relative_error(alone, theirs.grad)) < 1e-4
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        assert relative_error((weight.detach() - after[name]) / RATE, weight.grad) < 1e-4, name


def test_states_may_take_the_encoders_place():
    model = start_model()
    (_, mask), (labels, _) = padded_ids(5, 2), padded_ids(3, 3)
    ours = torch.randn(*mask.shape, model.config.d_model, requires_grad=True)
    theirs = ours.detach().double().requires_grad_()
    model(encoder_outputs=(theirs,), attention_mask=mask, labels=labels, use_cache=False).loss.backward()
    with Trainer(START) as trainer:
        trainer(attention_mask=mask, encoder_hidden_states=ours, labels=labels).loss.backward()
    assert relative_error(ours.grad, theirs.grad) < 1e-4


def test_a_repeated_pass_has_the_same_dropout_and_others_do_not():
    width = start_model(dropout_rate=0.3).config.d_model
    embeddings, (labels, _) = torch.randn(2, 5, width), padded_ids(3, 3)

    def gradient(interrupted):
        fed = embeddings.clone().requires_grad_()
        with Trainer(START) as trainer:
            loss = trainer(inputs_embeds=fed, labels=labels).loss
            if interrupted:
                other = trainer(inputs_embeds=embeddings, labels=labels).loss
                other.backward()
                with torch.no_grad():
                    plain = [trainer(inputs_embeds=embeddings, labels=labels).loss for _ in range(2)]
                assert loss != other != plain[0] == plain[1]
            loss.backward()
        return fed.grad

    assert torch.equal(gradient(interrupted=False), gradient(interrupted=True))


def test_a_trainer_has_the_defaults_of_the_command_and_a_run_keeps_those_that_it_began_with():
    start_model(dropout_rate=0.3)
    ids, _ = padded_ids(3, 3)
    write_rows("pairs.jsonl", [{"input_ids": row, "labels": row} for row in ids.tolist()])
    words = ["model.name=start", "optim.total_steps=40", "threads=1", "precision=fp32"]
    pawl("train", *words, "task=ft", "data.train=pairs.jsonl", "data.valid=none", "stop.step=1", "out=command")

    def recipe(out):
        saved = yaml.safe_load(Path(out, "config.yaml").read_text())
        chosen = [saved["optim"][key] for key in ("base_lr", "lr_scheduler", "warmup_steps", "grad_clip")]
        return [saved["model"]["overwrite"]["dropout_rate"], *chosen]

    def take_step(out, **more):
        with Trainer(START, out=out, **more) as trainer:
            loss = trainer(ids, labels=ids).loss
            with torch.no_grad():
                has_dropout = loss != trainer(ids, labels=ids).loss
            loss.backward()
            trainer.update()
            trainer.save()
        return has_dropout

    assert take_step("tuned", optim={"total_steps": 40}) and recipe("tuned") == recipe("command")
    assert take_step("endless") and recipe("endless")[2:4] == ["constant", 0]
    assert not take_step("none", **{"model.overwrite.dropout_rate": 0})
    with opened("trainer", settings="model.name=start out=plain") as trainer:
        call("forward", trainer, byref(batch_of(encoder_ids=list(ids), labels=list(ids))), 1, None)
        call("backward", trainer)
        call("update", trainer, None)
        call("trainer_save", trainer)
    assert recipe("plain") == [0, 5e-5, "constant", 0, 0] and not take_step("plain")


def test_a_forked_worker_does_not_keep_the_run_locked():
    start_model()
    Path("run").mkdir()
    with Trainer(START):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60], daemon=True)
        worker.start()
    with Trainer(START) as again:
        assert again.step == 0 and worker.is_alive()
    worker.kill()


def make_encoder(width):
    layers = (
        torch.nn.Conv1d(6, 8, 3, bias=False),
        torch.nn.BatchNorm1d(8),
        torch.nn.GELU(),
        torch.nn.Conv1d(8, width, 1),
    )
    return torch.nn.Sequential(*layers)


def signal_loss(forward, encoder, step):
    torch.manual_seed(step)
    signal, labels = torch.randn(4, 6, 7).to(encoder[0].weight.dtype), padded_ids(3, 3, 3, 3)[0]
    return forward(inputs_embeds=encoder(signal).transpose(1, 2), labels=labels).loss


def test_a_module_trains_with_the_model_as_in_pytorch_and_resumes_exactly():
    model, steps = start_model(), 5
    optim = {"name": "adamw_torch", "base_lr": 0.01, "weight_decay": 0.1, "grad_clip": 0.5, "total_steps": steps}
    optim["lr_scheduler"] = "constant"
    first = make_encoder(model.config.d_model)

    def train(encoder, until, out):
        norms = []
        with Trainer(encoder, **START | {"optim": optim, "out": out}) as trainer:
            for step in range(trainer.step, until):
                signal_loss(trainer, encoder, step).backward()
                norms.append(trainer.update())
            trainer.save()
        return norms

    unbroken, resumed = copy.deepcopy(first), make_encoder(model.config.d_model)
    norms = train(unbroken, steps, "unbroken")
    assert train(copy.deepcopy(first), 2, "run") + train(resumed, steps, "run") == norms
    for name in ("model.safetensors", "own-parameters.safetensors"):
        assert files_of("run/model")[name] == files_of("unbroken/model")[name]
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert load_file("run/model/own-parameters.safetensors").keys() == first.state_dict().keys()

    encoder = first.double()
    named = dict(model.named_parameters()) | dict(encoder.named_parameters())
    start = copy.deepcopy(model.state_dict() | encoder.state_dict())
    decays = {name: weight.dim() > 1 and "attention_bias" not in name for name, weight in named.items()}
    optimizer = torch.optim.AdamW([{"params": [named[n]], "weight_decay": 0.1 * decays[n]} for n in named], lr=0.01)
    for step, norm in enumerate(norms):
        optimizer.zero_grad()
        signal_loss(lambda **given: reference_pass(model, **given), encoder, step).backward()
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(named.values(), 0.5).item(), rel=1e-4)
        optimizer.step()
    theirs = model.state_dict() | encoder.state_dict()
    for name, ours in (trained_weights("run") | resumed.state_dict()).items():
        assert relative_error((ours - start[name]).double(), (theirs[name] - start[name]).double()) < 1e-3, name


def test_mistakes_are_exceptions_and_leave_the_trainer_usable():
    width = start_model().config.d_model
    ids, mask = padded_ids(4, 2)
    with pytest.raises(InputError, match="float16"):
        Trainer(START, torch.nn.Linear(2, 2).half())
    with Trainer(START) as trainer:
        for inputs, words in [
            ({"labels": ids}, "needs input_ids"),
            ({"input_ids": ids[0]}, r"\[batch, length\]"),
            ({"input_ids": ids.float()}, "integers"),
            ({"input_ids": ids + 2**32}, "ids are from 0"),
            ({"input_ids": ids, "attention_mask": mask[:, :3]}, r"must be \[2, 3\]"),
            ({"input_ids": ids, "attention_mask": mask * 0}, "has no tokens"),
            ({"input_ids": ids, "labels": ids[:1]}, "2 examples"),
            ({"inputs_embeds": torch.zeros(2, 4, width + 1)}, "floats"),
        ]:
            with pytest.raises(InputError, match=words):
                trainer(**inputs)
        late = trainer(ids, labels=ids).loss
        before = dict(trainer.model.weights)
        (trainer(ids, labels=ids).loss * torch.inf).backward()
        trainer.update()
        assert all((weight == before[name]).all() for name, weight in trainer.model.weights.items())
        with pytest.raises(InputError, match="after update"):
            late.backward()
    with pytest.raises(InputError, match="closed"):
        trainer(ids)
