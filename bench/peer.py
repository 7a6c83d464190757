"""nanoT5's recipe in PyTorch and transformers: what the benchmarks measure pawl against."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from transformers import T5Config, T5ForConditionalGeneration

PRESETS = {
    "t5-tiny": {"d_model": 96, "d_ff": 256, "d_kv": 32, "num_heads": 3, "num_layers": 2},
    "t5-v1_1-small": {"d_model": 512, "d_ff": 1024, "d_kv": 64, "num_heads": 6, "num_layers": 8},
    "t5-v1_1-base": {"d_model": 768, "d_ff": 2048, "d_kv": 64, "num_heads": 12, "num_layers": 12},
}


def fresh_model(preset: str, vocabulary: int, attention: str | None = None) -> Any:
    """T5 1.1 with a head of its own, which transformers 5 would otherwise tie to the embedding."""
    config = T5Config(
        **PRESETS[preset],
        vocab_size=vocabulary,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        dropout_rate=0.0,
        decoder_start_token_id=0,
        use_cache=False,
        attn_implementation=attention,
    )
    model = T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.randn(vocabulary, config.d_model) * config.d_model**-0.5)
    return model.train()


class AdamWScale:
    """Adam whose step is in proportion to each tensor's root mean square."""

    def __init__(self, parameters: Iterable[Any]) -> None:
        self.slots = [(weight, torch.zeros_like(weight), torch.zeros_like(weight)) for weight in parameters]
        self.updates = 0

    def step(self, rate: float) -> None:
        self.updates += 1
        corrected = rate * math.sqrt(1 - 0.999**self.updates) / (1 - 0.9**self.updates)
        with torch.no_grad():
            for weight, mean, square in self.slots:
                size = max(1e-3, weight.norm().item() / math.sqrt(weight.numel()))
                mean.lerp_(weight.grad, 0.1)
                square.mul_(0.999).addcmul_(weight.grad, weight.grad, value=0.001)
                weight.addcdiv_(mean, square.sqrt().add_(1e-6), value=-corrected * size)


def trainer(model: Any, compiled: bool = False, bf16: bool = False) -> Callable[[Any, Any, float], float]:
    """A function that takes one step on (sources, labels) at a rate, and returns the loss."""
    optimizer = AdamWScale(model.parameters())

    def loss_of(sources: Any, labels: Any) -> Any:
        return model(input_ids=sources, labels=labels).loss

    forward = torch.compile(loss_of) if compiled else loss_of

    def step(sources: Any, labels: Any, rate: float) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = forward(sources, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(rate)
        model.zero_grad(set_to_none=True)
        return float(loss.detach())

    return step
