"""Randomly shaped models without an encoder: GPT-2 and GPT-J from transformers, and the dense LM from its formulas."""

import copy
import math
from types import SimpleNamespace

import torch
from t5_reference import written_to
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

# The distances at which Lingvo's buckets 16 to 31 start.
BUCKET_STARTS = [16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]


class DenseLm(nn.Module):
    """Takes Lingvo's packed batch, with one mask over the whole row, where pawl runs each document alone."""

    def __init__(self, config):
        super().__init__()
        c = self.config = SimpleNamespace(**config)
        inner, self.relative = c.num_heads * c.d_kv, c.position_encoding == "relative"
        self.embedding = nn.Embedding(c.vocab_size, c.d_model)
        if not self.relative:
            self.positions = nn.Embedding(c.n_positions, c.d_model)

        def half(widening, width, narrowing):
            matrices = {name: nn.Linear(c.d_model, width, bias=False) for name in widening}
            matrices[narrowing] = nn.Linear(width, c.d_model, bias=False)
            return nn.ModuleDict({"norm": nn.RMSNorm(c.d_model, eps=1e-6), **matrices})

        self.blocks = nn.ModuleList()
        for _ in range(c.num_layers):
            first = ["wi"] if c.feed_forward_proj == "relu" else ["wi_0", "wi_1"]
            block = nn.ModuleDict({"attention": half("qkv", inner, "o"), "feed_forward": half(first, c.d_ff, "wo")})
            if self.relative:
                block.attention["relative_bias"] = nn.Embedding(32, c.num_heads)
            self.blocks.append(block)
        self.norm = nn.RMSNorm(c.d_model, eps=1e-6)

    def attend(self, layer, x, visible):
        h, cap = layer.norm(x), self.config.attention_logit_cap
        q, k, v = (layer[name](h).unflatten(-1, (self.config.num_heads, -1)) for name in "qkv")
        scores = torch.einsum("bihd,bjhd->bhij", q, k)
        if cap:
            scores = cap * torch.tanh(scores / cap)
        if self.relative:
            index = torch.arange(x.shape[1])
            distance = (index[:, None] - index).clamp(min=0)
            buckets = distance.clamp(max=15) + torch.bucketize(distance, torch.tensor(BUCKET_STARTS), right=True)
            scores = scores + layer.relative_bias(buckets).permute(2, 0, 1)
        weights = scores.exp() * visible[:, None]
        return layer.o(torch.einsum("bhij,bjhd->bihd", weights / (1 + weights.sum(-1, keepdim=True)), v).flatten(2))

    def forward(self, ids, segment_ids=None):
        segment_ids = torch.ones_like(ids) if segment_ids is None else segment_ids
        visible = (segment_ids[:, :, None] == segment_ids[:, None]).tril()
        x = self.embedding(ids)
        if not self.relative:
            x = x + self.positions(visible.sum(-1) - 1)
        for block in self.blocks:
            x = x + self.attend(block.attention, x, visible)
            layer = block.feed_forward
            h = layer.norm(x)
            gelu = nn.GELU("tanh")
            x = x + layer.wo(layer.wi(h).relu() if "wi" in layer else gelu(layer.wi_0(h)) * layer.wi_1(h))
        return SimpleNamespace(logits=self.norm(x) / math.sqrt(self.config.d_model) @ self.embedding.weight.T)


def random_config(random, model_type, **fixed):
    heads, head_size = random.randint(1, 4), random.randint(5, 24)
    config = {"model_type": model_type, "vocab_size": random.randint(70, 300), "n_positions": 64}
    if model_type == "dense_lm":
        sizes = {"d_model": random.randint(9, 60), "d_ff": random.randint(5, 90), "d_kv": head_size, "num_heads": heads}
        return config | sizes | {"num_layers": random.randint(1, 3), "pad_token_id": 0, "eos_token_id": 1} | fixed
    if model_type == "gemma3_text":
        sizes = {"hidden_size": 4 * head_size, "intermediate_size": random.randint(5, 90), "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "query_pre_attn_scalar": 6}
        return config | sizes | {"sliding_window": 4, "sliding_window_pattern": 2, "initializer_range": 0.2} | fixed
    config |= {"n_embd": heads * head_size, "n_head": heads, "n_layer": random.randint(2, 3), "initializer_range": 0.2}
    if model_type == "gptj":
        config["rotary_dim"] = 2 * random.randint(1, head_size // 2)
    return config | fixed


def saved_model(folder, config, seed=0):
    """The model in double precision, after its fp32 weights have been written to `folder`."""
    torch.manual_seed(seed)
    if config["model_type"] == "dense_lm":
        model = DenseLm(config)
    else:
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(**copy.deepcopy(config)), attn_implementation="eager"
        )
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1:  # all ones or zeros would hide a wrong gradient
                weight += 0.3 * torch.randn_like(weight)
    return written_to(folder, config, model)


def completion_loss(model, pairs):
    """The mean over all labels, each pair being run alone."""
    total = 0
    for pair in pairs:
        logits = model(torch.tensor([pair["input_ids"] + pair["labels"][:-1]])).logits[0, len(pair["input_ids"]) - 1 :]
        total += nn.functional.cross_entropy(logits, torch.tensor(pair["labels"]), reduction="sum")
    return total / sum(len(pair["labels"]) for pair in pairs)


def rows_of(tokenizer, documents, length):
    """The documents, each with the end token, in rows of one more than `length`. The last may be short."""
    tokens = [token for text in documents for token in [*tokenizer(text).input_ids, tokenizer.eos_token_id]]
    return list(torch.tensor(tokens).split(length + 1))


def next_token_loss(model, rows, z_weight=0.0):
    """Over rows of one length, divided by all their slots."""
    ids, labels = rows[:, :-1], rows[:, 1:]
    packed = [(ids == model.config.eos_token_id).cumsum(1) + 1] if isinstance(model, DenseLm) else []
    logits = model(ids, *packed).logits
    losses = nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    return (losses + z_weight * logits.logsumexp(-1) ** 2).sum() / labels.numel()


def round_to_q8_0(model):
    """Gives every matrix whose rows are whole blocks the values that ggml's Q8_0 holds."""
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and weight.shape[1] % 32 == 0 and "relative_attention_bias" not in name:
            blocks = weight.data.view(-1, 32)
            scales = blocks.abs().amax(1, keepdim=True) / 127
            steps = (blocks * torch.where(scales > 0, 1 / scales, 0)).double()
            blocks.copy_((steps + steps.sign() / 2).trunc() * scales.half())
