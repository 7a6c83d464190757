"""The loss, every gradient, the optimizers and decoding, against transformers and PyTorch."""

import math
from random import Random

import pytest
import torch
from harness import logged, pawl, pawl_json
from safetensors.torch import save_file
from t5_reference import (
    ON_PAIRS,
    TOLERANCE,
    OldAdamW,
    check_gradients,
    loss_on,
    outputs_on,
    random_config,
    random_pairs,
    relative_error,
    saved_model,
    trained_weights,
    write_pairs,
)
from transformers import Adafactor, AutoTokenizer, T5ForConditionalGeneration

SHAPES = [
    {"feed_forward_proj": projection, "tie_word_embeddings": tied}
    for projection in ("gated-gelu", "relu")
    for tied in (False, True)
] + [
    {"feed_forward_proj": "gated-silu"},
    {"feed_forward_proj": "gelu", "tie_word_embeddings": True},
    {"model_type": "umt5", "tie_word_embeddings": True},
    {"d_kv": 64, "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128},
]


@pytest.mark.parametrize("seed", range(len(SHAPES)))
def test_loss_and_gradients_however_the_batch_is_split(seed):
    random = Random(seed)
    config = random_config(random, **SHAPES[seed])
    model = saved_model("start", config, seed)
    # The last case is long enough for several attention tiles, every bucket and several chunks of the head.
    lengths = (300, 128) if seed == len(SHAPES) - 1 else (40, 20)
    pairs = random_pairs(random, 7, config["vocab_size"], *lengths)
    write_pairs("pairs.jsonl", pairs)
    for micro_batches in (1, 3, 7):
        check_gradients(model, pairs, f"split-{micro_batches}", f"optim.grad_acc={micro_batches}")
    check_gradients(model, pairs, "portable", env={"PAWL_INSTRUCTION_SET": "portable"})


def test_gradients_where_norm_weights_are_zero_or_tiny():
    """A norm's gradient works from its output, which such a weight would wipe out."""
    random = Random(0)
    config = random_config(random, tie_word_embeddings=False)
    model = saved_model("start", config).float()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "layer_norm" in name:
                weight[:4] = torch.tensor([0, -1e-30, 1e-15, -1e-6])
    save_file({name: weight.detach() for name, weight in model.named_parameters()}, "start/model.safetensors")
    pairs = random_pairs(random, 3, config["vocab_size"])
    write_pairs("pairs.jsonl", pairs)
    check_gradients(model.double(), pairs, "run")


OPTIMIZERS = {
    "adamwscale": (0.02, lambda groups, lr: OldAdamW(groups, lr, scale=True)),
    "adamw": (0.002, lambda groups, lr: OldAdamW(groups, lr, scale=False)),
    "adamw_torch": (0.002, torch.optim.AdamW),
    "adafactor": (0.02, lambda groups, lr: Adafactor(groups, lr=lr, relative_step=False)),
    "sgd": (0.1, torch.optim.SGD),
    "adamw_torch optim.adam_beta1=0.8 optim.adam_beta2=0.95 optim.adam_epsilon=1e-3": (
        0.002,
        lambda groups, lr: torch.optim.AdamW(groups, lr, betas=(0.8, 0.95), eps=1e-3),
    ),
    "adamwscale optim.adam_beta1=0 optim.adam_beta2=0.98 optim.adam_epsilon=1e-4": (
        0.02,
        lambda groups, lr: OldAdamW(groups, lr, scale=True, betas=(0, 0.98), eps=1e-4),
    ),
}


def cosine_schedule(optimizer, warmup, total):
    schedulers = torch.optim.lr_scheduler
    climb = schedulers.LinearLR(optimizer, start_factor=0.5, total_iters=warmup)
    fall = schedulers.CosineAnnealingLR(optimizer, T_max=total - warmup, eta_min=1e-5)
    return schedulers.SequentialLR(optimizer, [climb, fall], milestones=[warmup])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_of_each_optimizer(name):
    random = Random(name)
    config = random_config(random, num_heads=3)
    model = saved_model("start", config)
    start = {key: weight.detach().clone() for key, weight in model.named_parameters()}
    pairs = random_pairs(random, 6, config["vocab_size"])
    write_pairs("pairs.jsonl", pairs)
    rate, make = OPTIMIZERS[name]
    recipe = "optim.lr_scheduler=cosine optim.warmup_steps=5 optim.grad_clip=1 optim.weight_decay=0.1 optim.grad_acc=2"
    length = ["optim.batch_size=6", "optim.total_steps=20"]
    pawl(*ON_PAIRS, *length, *f"{recipe} optim.name={name} optim.base_lr={rate}".split(), "out=run")

    groups = [{"params": [], "weight_decay": 0.1}, {"params": [], "weight_decay": 0.0}]
    for key, weight in model.named_parameters():
        groups["layer_norm" in key or "bias" in key]["params"].append(weight)
    optimizer = make(groups, rate)
    schedule = cosine_schedule(optimizer, 5, 20)
    records = logged("run")
    assert len(records) == 20
    assert records[0]["grad_l2"] > 1, "clipping is not exercised"
    for record in records:
        optimizer.zero_grad()
        loss = loss_on(model, pairs)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        assert record["lr"] == pytest.approx(schedule.get_last_lr()[0], rel=1e-9)
        optimizer.step()
        schedule.step()
        assert record["loss"] == pytest.approx(loss.item(), rel=TOLERANCE)
        assert record["grad_l2"] == pytest.approx(norm.item(), rel=TOLERANCE)
        size = math.hypot(*(weight.norm().item() for weight in model.parameters()))
        assert record["weights_l2"] == pytest.approx(size, rel=1e-5)
    after = trained_weights("run")
    for key, weight in model.named_parameters():
        assert relative_error(after[key] - start[key], weight.detach() - start[key]) < TOLERANCE, key


@pytest.mark.parametrize(("tied", "scale"), [(False, True), (True, False)])
def test_separate_learning_rates_are_pytorchs_parameter_groups(tied, scale):
    random = Random(5)
    config = random_config(random, tie_word_embeddings=tied)
    model = saved_model("start", config)
    start = {key: weight.detach().clone() for key, weight in model.named_parameters()}
    pairs = random_pairs(random, 4, config["vocab_size"])
    write_pairs("pairs.jsonl", pairs)
    base, embedding, head, bias, steps = 0.002, 0.05, 0.007, 0.1, 6
    rates = f"optim.base_lr={base} optim.embedding_lr={embedding} optim.head_lr={head} optim.position_bias_lr={bias}"
    recipe = f"optim.lr_scheduler=linear optim.warmup_steps=0 optim.total_steps={steps} optim.batch_size=4"
    recipe += " optim.weight_decay=0.5 optim.grad_clip=0"
    pawl(*ON_PAIRS, *f"{rates} {recipe} optim.name={'adamwscale' if scale else 'adamw'}".split(), "out=run")

    own = {"shared": head if tied else embedding, "lm_head": head, "relative_attention_bias": bias}
    groups = []
    for key, weight in model.named_parameters():
        rate = own.get(key.split(".")[-2], base)
        decay = 0 if "layer_norm" in key or "bias" in key else 0.5 * base / rate
        groups.append({"params": [weight], "lr": rate, "weight_decay": decay, "scale": scale and rate == base})
    optimizer = OldAdamW(groups, base, scale)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_on(model, pairs).backward()
        optimizer.step()
        schedule.step()
    after = trained_weights("run")
    for key, weight in model.named_parameters():
        assert relative_error(after[key] - start[key], weight.detach() - start[key]) < TOLERANCE, key


PROMPTS = [
    ("translate English to German: The house is wonderful.", "Das Haus ist wunderbar."),
    ("The <extra_id_0> walks in <extra_id_1> park.", "<extra_id_0> dog <extra_id_1> the"),
    ("summarize: " + "A ratchet lets a wheel turn one way, and a pawl stops it from turning back. " * 9, "A catch."),
    ("Is the sky blue?", "yes"),
]


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_real_models_give_transformers_loss_and_text(hub_model, name):
    folder = hub_model(name)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = T5ForConditionalGeneration.from_pretrained(folder).eval()
    pairs = [{"input_ids": tokenizer(x).input_ids, "labels": tokenizer(y).input_ids} for x, y in PROMPTS]

    (result,) = pawl_json("eval", folder, "task=ft", f"data.valid={write_pairs('pairs.jsonl', pairs)}")
    with torch.no_grad():
        outputs, labels = outputs_on(model, pairs)
    assert result["loss"] == pytest.approx(outputs.loss.item(), rel=TOLERANCE)
    assert result["tokens"] == (labels != -100).sum()
    assert result["accuracy"] == pytest.approx((outputs.logits.argmax(-1) == labels).sum().item() / result["tokens"])

    answers = pawl_json(
        "generate", folder, "generate.max_new_tokens=20", stdin="".join(prompt + "\n" for prompt, _ in PROMPTS)
    )
    expected = [model.generate(torch.tensor([pair["input_ids"]]), max_new_tokens=20)[0, 1:].tolist() for pair in pairs]
    assert [answer["ids"] for answer in answers] == expected
    assert len({len(ids) for ids in expected}) > 1, "no prompt ends before the others"
    assert (
        pawl("generate", folder, PROMPTS[0][0], "generate.max_new_tokens=20").stdout
        == tokenizer.decode(expected[0], skip_special_tokens=True) + "\n"
    )
