"""gpu.py's peer: PyTorch at its quickest, with torch.compile, autocast, fused AdamW, and no wait within a step.

It prints a line of JSON once it has compiled, and another after the turn that each line of standard input gives it.
Between turns it holds only its weights and optimizer state, since two peers' activations do not fit in one GPU.

python bench/peer_gpu.py eager|sdpa [--rehearse]
"""

import os
import sys
import time
from collections import Counter
from typing import Any

import torch
from gpu import REHEARSAL, Job, Turns
from measure import Record
from peer import fresh_model
from transformers import AttentionInterface


def sdpa_with_contiguous_bias(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, scaling: float, position_bias: Any, **_: Any
) -> tuple[Any, None]:
    """transformers' own hands SDPA a permuted bias, which sends it to the fp32 math path. It also gives cross-attention
    a bias of zeros, and when compiled copies each bias for every example. The batches here have no padding to mask."""
    bias = None
    if module.is_causal or not module.is_decoder:
        bias = position_bias.to(query.dtype)
        if module.is_causal:
            future = torch.ones(bias.shape[-2:], dtype=torch.bool, device=bias.device).triu(1)
            bias = bias.masked_fill(future, torch.finfo(bias.dtype).min)
        bias = bias.contiguous()
    output = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scaling)
    return output.transpose(1, 2), None


AttentionInterface.register("contiguous_bias", sdpa_with_contiguous_bias)
IMPLEMENTATIONS = {"eager": "eager", "sdpa": "contiguous_bias"}


class Trainer:
    def __init__(self, attention: str, rehearse: bool) -> None:
        self.job, self.device = (REHEARSAL, "cpu") if rehearse else (Job(), "cuda")
        self.compiler = torch._dynamo.lookup_backend(os.environ.get("PEER_BACKEND", "inductor"))
        self.micro_batches, self.has_turn, self.started = 1, False, time.monotonic()
        self.turns = Turns()
        with torch.device(self.device):
            self.model = fresh_model(self.job.preset, self.job.vocabulary, IMPLEMENTATIONS[attention])
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        # Returning the logits too would keep them alive, and give them a gradient of zeros.
        self.loss_of = torch.compile(
            lambda sources, labels: self.model(input_ids=sources, labels=labels).loss,
            backend=self.compile_then_wait,
            dynamic=False,
        )

    def compile_then_wait(self, graph: Any, inputs: list[Any]) -> Any:
        compiled = self.compiler(graph, inputs)
        if self.has_turn:
            print("The peer has compiled a further graph, during its turn.", flush=True)
        else:
            torch.cuda.empty_cache()
            self.turns.answer_then_wait({"seconds": time.monotonic() - self.started})
            self.has_turn = True
        return compiled

    def step(self) -> float:
        job = self.job
        for _ in range(self.micro_batches):
            sources, labels = (
                torch.randint(2, job.vocabulary, (job.batch // self.micro_batches, length), device=self.device)
                for length in (job.source, job.target)
            )
            with torch.autocast(self.device, torch.bfloat16):
                loss = self.loss_of(sources, labels)
            (loss / self.micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(loss.detach())

    def warm_up(self) -> None:
        """A batch that does not fit is split."""
        while True:
            try:
                for _ in range(self.job.warming_steps):
                    self.step()
                return
            except torch.cuda.OutOfMemoryError:
                if self.micro_batches == self.job.batch:
                    raise
            self.micro_batches *= 2
            print(f"The peer is out of memory, and tries {self.micro_batches} micro-batches.", flush=True)
            self.optimizer.zero_grad()
            torch.cuda.empty_cache()

    def attention_ops(self) -> Record:
        """The fused attention ops of one step. The math path is compiled into matmuls, and leaves none."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            self.step()
        names = [event.name.removeprefix("aten::") for event in profiler.events()]
        calls = Counter(name for name in names if name.startswith("_scaled_dot_product") and "backward" not in name)
        config = self.model.config
        expected = self.micro_batches * (config.num_layers + 2 * config.num_decoder_layers)
        return {
            "attention_ops": [f"{count} x {name}" for name, count in calls.items()],
            # The CPU has no fused kernel that gives the bias's gradient.
            "attention_is_fused": calls.total() >= (expected if self.device == "cuda" else 1),
        }

    def turn(self) -> Record:
        """Its memory is that of its own tensors alone, which favours it."""
        is_first, on_gpu = not self.has_turn, self.device == "cuda"
        self.warm_up()
        result = self.attention_ops() if is_first else {}
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        seconds = []
        for _ in range(self.job.timed_steps):
            started = time.perf_counter()
            loss = self.step()
            seconds.append(time.perf_counter() - started)
        peak = torch.cuda.max_memory_allocated() if on_gpu else 0
        torch.cuda.empty_cache()
        return result | {"seconds": seconds, "peak_bytes": peak, "loss": loss, "micro_batches": self.micro_batches}


def main() -> None:
    torch.set_float32_matmul_precision("high")
    # Otherwise the backward pass is compiled during the first step, while the other peer waits.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    trainer = Trainer(sys.argv[1], "--rehearse" in sys.argv)
    while True:
        trainer.turns.answer_then_wait(trainer.turn())


if __name__ == "__main__":
    main()
