"""Training goes on from other programs' models, and from nanoT5's runs."""

import math
from pathlib import Path
from random import Random

import pytest
import tokenizer_folders
import torch
from accelerate import Accelerator
from harness import logged, pawl, refusal
from model_zoo import SOURCE, TARGET, load_whole, output_of, tiny_model
from safetensors.torch import load_file
from t5_reference import loss_on, random_pairs, relative_error, trained_weights, write_pairs
from tiny_runs import sentences, write_text
from transformers import Adafactor, AutoTokenizer

TOKENIZERS = {
    "t5-1.0": tokenizer_folders.t5_v1_1,
    "t5-1.1": tokenizer_folders.t5_v1_1,
    "mt5": tokenizer_folders.mt5,
    "umt5": tokenizer_folders.umt5,
    "byt5": lambda folder, lines: tokenizer_folders.byt5(folder),
    "codet5": tokenizer_folders.codet5,
}


@pytest.mark.parametrize("family", TOKENIZERS)
def test_each_family_gives_its_loss_and_continues_pre_training(family):
    TOKENIZERS[family](Path("start"), [line for seed in range(12) for line in sentences(20, seed)])
    model = tiny_model(family, vocab_size=2048)
    # As the published configs say. It also stops version 5 from scaling umT5.
    model.config.tie_word_embeddings = model.lm_head.weight is model.shared.weight
    model.config.to_json_file("start/config.json")
    torch.save(model.state_dict(), "start/pytorch_model.bin")

    write_pairs("pair.jsonl", [{"input_ids": SOURCE, "labels": TARGET}])
    one_step = ["optim.batch_size=1", "optim.total_steps=1", "model.overwrite.dropout_rate=0"]
    pawl("train", "task=ft", "model.name=start", "data.train=pair.jsonl", *one_step, "out=ft")
    assert logged("ft")[0]["loss"] == pytest.approx(output_of(model).loss.item(), rel=1e-5)

    write_text()
    recipe = "data.input_length=24 optim.batch_size=8 optim.total_steps=20 optim.warmup_steps=2 optim.base_lr=0.03"
    words = ["model.name=start", "model.random_init=false", "data.train=text.txt", "logging.every_steps=1"]
    pawl("train", *words, *recipe.split(), "out=pt")
    losses = [record["loss"] for record in logged("pt")]
    assert losses[-1] < losses[0] - 0.5
    assert dict(load_whole("pt/model").named_parameters()).keys() == dict(model.named_parameters()).keys()
    assert AutoTokenizer.from_pretrained("pt/model")("abc").input_ids[-1] == model.config.eos_token_id


class AdamWScale(torch.optim.Optimizer):
    """nanoT5's default optimizer, with its state under the same keys."""

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-6, "correct_bias": True})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for w in group["params"]:
                state = self.state[w]
                t = state["step"] = state.get("step", 0) + 1
                m = state["exp_avg"] = 0.9 * state.get("exp_avg", 0) + 0.1 * w.grad
                v = state["exp_avg_sq"] = 0.999 * state.get("exp_avg_sq", 0) + 0.001 * w.grad**2
                rate = group["lr"] * max(1e-3, w.square().mean().sqrt().item())
                w -= rate * math.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (v.sqrt() + 1e-6)


OPTIMIZERS = {"adamwscale": AdamWScale, "adafactor": lambda groups, lr: Adafactor(groups, lr=lr, relative_step=False)}
ON_PAIRS = ["train", "task=ft", "data.train=pairs.jsonl", "optim.batch_size=5", "optim.base_lr=0.02"]
CHECKPOINT = "checkpoint-ft-4"  # nanoT5 numbers its last one too high


def nanot5_run(optimizer_name, family="t5-1.1", **saving):
    """Three updates, saved as nanoT5 saves them. Returns the model, and a function that makes the next update."""
    # With every matrix square, only the right order of parameters gives the right moments.
    sizes = dict(d_kv=8, d_ff=24, relative_attention_num_buckets=32, relative_attention_max_distance=128)
    model = tiny_model(family, **sizes)
    pairs = random_pairs(Random(0), 5, 384)
    write_pairs("pairs.jsonl", pairs)
    groups = [{"params": []}, {"params": []}]
    for name, parameter in model.named_parameters():
        groups["bias" in name or "layer_norm" in name]["params"].append(parameter)
    accelerator = Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(model, OPTIMIZERS[optimizer_name](groups, 0.02))

    def update():
        optimizer.zero_grad()
        loss_on(model, pairs).backward()
        optimizer.step()

    for _ in range(3):
        update()
    accelerator.save_state(CHECKPOINT, **saving)
    return model, update


@pytest.mark.parametrize(
    "optimizer, family, safetensors",
    [("adamwscale", "t5-1.1", True), ("adafactor", "t5-1.1", False), ("adamwscale", "t5-1.0", False)],
)
def test_resume_from_nanot5_makes_pytorchs_next_update(optimizer, family, safetensors):
    model, update = nanot5_run(optimizer, family, safe_serialization=safetensors)
    before = {name: weight.detach().double() for name, weight in model.named_parameters()}
    update()
    done = pawl(*ON_PAIRS, f"resume_from={CHECKPOINT}", f"optim.name={optimizer}", "optim.total_steps=4", "out=run")
    assert "position in the data" in done.stderr
    assert [record["step"] for record in logged("run")] == [4]
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        assert relative_error(after[name] - before[name], weight.detach() - before[name]) < 1e-4, name


def test_an_optimizer_that_does_not_fit_is_refused():
    nanot5_run("adamwscale")
    resume = [*ON_PAIRS, f"resume_from={CHECKPOINT}", "optim.total_steps=4", "out=run"]
    path = Path(CHECKPOINT, "optimizer.bin")
    for damage, words in [
        (lambda saved: saved["param_groups"][1]["params"].pop(), "its groups hold"),
        (lambda saved: saved["state"][0].pop("exp_avg_sq"), "lacks shared.weight.exp_avg_sq"),
        (lambda saved: saved["state"][0].update(exp_avg=torch.ones(2)), "[2], but the model needs [384, 24]"),
        (lambda saved: saved["state"][3].update(step=2), "has had 2 updates"),
    ]:
        sound, saved = path.read_bytes(), torch.load(path)
        damage(saved)
        torch.save(saved, path)
        assert words in refusal(*resume)
        path.write_bytes(sound)
    path.unlink()
    assert "model.name=" in refusal(*resume)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "words",
    [
        [f"model.name={CHECKPOINT}"],
        [f"model.checkpoint_path={CHECKPOINT}"],
        [f"model.checkpoint_path={CHECKPOINT}/model.safetensors", "model.random_init=true"],  # as in nanoT5, it wins
    ],
)
def test_a_new_run_starts_from_a_bare_checkpoint(words):
    model, _ = nanot5_run("adamwscale")
    assert "encoder.embed_tokens.weight" not in load_file(f"{CHECKPOINT}/model.safetensors")
    pawl(*ON_PAIRS, *words, "optim.total_steps=1", "model.overwrite.dropout_rate=0", "out=run")
    (record,) = logged("run")
    assert record["step"] == 1
    assert record["loss"] == pytest.approx(loss_on(model, random_pairs(Random(0), 5, 384)).item(), rel=1e-5)
