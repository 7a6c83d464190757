"""Randomly shaped T5 models in transformers, pairs of ids to train them on, and nanoT5's optimizers."""

import json
import math
from pathlib import Path

import pytest
import torch
from harness import logged, pawl
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForSeq2SeqLM

TOLERANCE = 1e-4
ON_PAIRS = ["train", "task=ft", "model.name=start", "data.train=pairs.jsonl"]


def random_config(random, **fixed):
    buckets = random.choice([4, 10, 32])
    return {
        "model_type": "t5",
        "vocab_size": random.randint(40, 300),
        "d_model": random.randint(9, 70),
        "d_kv": random.randint(3, 40),
        "d_ff": random.randint(5, 90),
        "num_heads": random.randint(1, 5),
        "num_layers": random.randint(1, 3),
        "num_decoder_layers": random.randint(1, 3),
        "relative_attention_num_buckets": buckets,
        "relative_attention_max_distance": random.randint(buckets, 128),
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
        "dropout_rate": 0.0,
        "decoder_start_token_id": 0,
        **fixed,
    }


def saved_model(folder, config, seed=0):
    """The model in double precision, after its fp32 weights have been written to `folder`."""
    torch.manual_seed(seed)
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**config), attn_implementation="eager")
    if not config["tie_word_embeddings"]:  # transformers 5 ties every fresh model
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * config["d_model"] ** -0.5)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "layer_norm" in name:  # all ones would hide a wrong gradient
                weight += 0.3 * torch.randn_like(weight)
    return written_to(folder, config, model)


def written_to(folder, config, model):
    """Returns the model in double precision."""
    Path(folder).mkdir()
    (Path(folder) / "config.json").write_text(json.dumps(config))
    tensors = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    save_file(tensors, Path(folder) / "model.safetensors", {"format": "pt"})
    return model.double().eval()


def random_pairs(random, count, vocabulary, longest_source=40, longest_target=20):
    def ids(longest):
        return [random.randrange(1, vocabulary) for _ in range(random.randint(1, longest))]

    pairs = [{"input_ids": ids(longest_source), "labels": ids(longest_target)} for _ in range(count)]
    pairs[0]["labels"] = [5, -100, 6, 7, -100]
    return pairs


def write_pairs(path, pairs):
    Path(path).write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return path


def outputs_on(model, pairs):
    def padded(key, filler):
        rows = [torch.tensor(pair[key]) for pair in pairs]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    sources, labels = padded("input_ids", -1), padded("labels", -100)
    mask = (sources >= 0).long()
    return model(input_ids=sources.clamp(min=0), attention_mask=mask, labels=labels, use_cache=False), labels


def loss_on(model, pairs):
    return outputs_on(model, pairs)[0].loss


class OldAdamW(torch.optim.Optimizer):
    """The AdamW that transformers used to have, and with `scale` nanoT5's AdamWScale."""

    def __init__(self, groups, lr, scale, betas=(0.9, 0.999), eps=1e-6):
        super().__init__(groups, {"lr": lr, "scale": scale})
        self.betas, self.eps = betas, eps

    @torch.no_grad()
    def step(self):
        b1, b2 = self.betas
        for group in self.param_groups:
            for w in group["params"]:
                t, m, v = self.state[w].get("moments", (0, 0, 0))
                t, m, v = t + 1, b1 * m + (1 - b1) * w.grad, b2 * v + (1 - b2) * w.grad**2
                self.state[w]["moments"] = t, m, v
                size = max(1e-3, w.square().mean().sqrt().item()) if group["scale"] else 1
                w -= group["lr"] * size * math.sqrt(1 - b2**t) / (1 - b1**t) * m / (v.sqrt() + self.eps)
                w *= 1 - group["lr"] * group["weight_decay"]


def trained_weights(run):
    return {name: weight.double() for name, weight in load_file(Path(run) / "model" / "model.safetensors").items()}


def relative_error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


def check_gradients(model, pairs, out, *words, env=None):
    # One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
    rate = 2**30
    step = [f"optim.batch_size={len(pairs)}", "optim.total_steps=1", "optim.name=sgd", f"optim.base_lr={rate}"]
    pawl(*ON_PAIRS, *step, *words, f"out={out}", env=env)
    model.zero_grad()
    loss = loss_on(model, pairs)
    loss.backward()

    (record,) = logged(out)
    assert record["loss"] == pytest.approx(loss.item(), rel=1e-5)
    norm = math.hypot(*(weight.grad.norm().item() for weight in model.parameters()))
    assert record["grad_l2"] == pytest.approx(norm, rel=TOLERANCE)
    after = trained_weights(out)
    assert after.keys() == dict(model.named_parameters()).keys()
    for name, weight in model.named_parameters():
        assert relative_error((weight.detach() - after[name]) / rate, weight.grad) < TOLERANCE, name
