"""One step of nanoT5's pre-training (T5 1.1 base, batch 128, 512 + 114 tokens, bf16) on a GPU, in pawl and in PyTorch
by turns; then where pawl's time goes. It exits 1 if a target is missed.

python bench/gpu.py PAWL [--rounds 2] [--rehearse]
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from measure import GB, conclude, first_steps, output_of, print_header, print_row, speed_verdict, with_range
from peer import fresh_model

TARGET_SPEED, TARGET_MEMORY = 1.5, 0.5
VOCABULARY = 32128
WARMING_STEPS, TIMED_STEPS = 4, 8  # pawl records its graphs in the third


@dataclass
class Job:
    device: str = "cuda"
    preset: str = "t5-v1_1-base"
    batch: int = 128
    source: int = 512
    target: int = 114


def memory_in_use(job: Job) -> int:
    """On the whole GPU, by any process."""
    free, total = torch.cuda.mem_get_info() if job.device == "cuda" else (0, 0)
    return int(total - free)


class Peer:
    """PyTorch at its quickest: autocast, fused AdamW, and no wait within a step."""

    def __init__(self, job: Job, compiled: bool) -> None:
        self.job, self.micro_batches = job, 1
        with torch.device(job.device):
            self.model = fresh_model(job.preset, VOCABULARY)
        self.forward = torch.compile(self.model, dynamic=False) if compiled else self.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def step(self) -> float:
        job, started = self.job, time.perf_counter()
        for _ in range(self.micro_batches):
            sources, labels = (
                torch.randint(2, VOCABULARY, (job.batch // self.micro_batches, length), device=job.device)
                for length in (job.source, job.target)
            )
            with torch.autocast(job.device, torch.bfloat16):
                loss = self.forward(input_ids=sources, labels=labels).loss
            (loss / self.micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - started

    def take_turn(self) -> tuple[list[float], int]:
        """Its memory is that of its own tensors alone, which favours it. What does not fit is split."""
        if self.job.device != "cuda":
            return [self.step() for _ in range(WARMING_STEPS + TIMED_STEPS)][WARMING_STEPS:], 1
        held = [*self.model.parameters(), *(t for state in self.optimizer.state.values() for t in state.values())]
        others = torch.cuda.memory_allocated() - sum(tensor.nbytes for tensor in held)
        while True:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            try:
                seconds = [self.step() for _ in range(WARMING_STEPS + TIMED_STEPS)]
                break
            except torch.cuda.OutOfMemoryError:
                if self.micro_batches == self.job.batch:
                    raise
                self.micro_batches *= 2
                self.optimizer.zero_grad()
        peak = torch.cuda.max_memory_allocated() - others
        torch.cuda.empty_cache()
        return seconds[WARMING_STEPS:], peak


def pawl_words(job: Job, scratch: Path) -> list[str]:
    def ids(length: int) -> list[int]:
        return random.choices(range(2, VOCABULARY), k=length)

    pairs = [{"input_ids": ids(job.source), "labels": ids(job.target)} for _ in range(4 * job.batch)]
    (scratch / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    model = f"model.name={job.preset} model.random_init=true model.overwrite.vocab_size={VOCABULARY}"
    step = f"optim.name=adamwscale optim.grad_clip=1 optim.batch_size={job.batch} model.overwrite.dropout_rate=0"
    data = f"data.valid=none data.max_seq_len={job.source} data.max_target_len={job.target}"
    device = f"device={'gpu' if job.device == 'cuda' else 'cpu'} precision=bf16"
    return ["task=ft", *f"{model} {step} {data} {device}".split(), f"data.train={scratch}/pairs.jsonl"]


def pawl_turn(pawl: str, words: list[str], job: Job) -> tuple[list[float], int]:
    """Its memory is all that the GPU loses to it, CUDA's own included. It is killed before it would save."""
    before = memory_in_use(job)
    with first_steps(WARMING_STEPS + TIMED_STEPS, [*words, "optim.total_steps=1000"], pawl, scratch=None) as records:
        return [record["seconds_per_step"] for record in records[WARMING_STEPS:]], memory_in_use(job) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pawl")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rehearse", action="store_true", help="a tiny job on the CPU, to try this script")
    options = parser.parse_args()
    job = Job("cpu", "t5-tiny", 2, 16, 4) if options.rehearse else Job()
    torch.set_float32_matmul_precision("high")
    peers = {"PyTorch": Peer(job, compiled=False), "PyTorch, compiled": Peer(job, compiled=True)}
    seconds: dict[str, list[float]] = defaultdict(list)
    peaks: dict[str, int] = {}

    with tempfile.TemporaryDirectory() as scratch:
        words = pawl_words(job, Path(scratch))
        profile = output_of(options.pawl, "profile", *words, f"out={scratch}/profile")
        print(profile[profile.find("\nOp ") :], flush=True)
        for _ in range(options.rounds):
            for name in ("pawl", *peers):
                turn, peaks[name] = peers[name].take_turn() if name in peers else pawl_turn(options.pawl, words, job)
                seconds[name] += turn
                print(f"{name}: {statistics.median(turn):.4f} s", flush=True)  # in case time runs out

    medians = {name: statistics.median(steps) for name, steps in seconds.items()}
    print_header("", "Seconds a step (range)", "Memory")
    for name, steps in seconds.items():
        split = f", in {peers[name].micro_batches} parts" if name in peers and peers[name].micro_batches > 1 else ""
        print_row(name + split, with_range(steps, ".3f"), f"{peaks[name] / GB:.1f} GB")
    speed, memory = medians["PyTorch, compiled"] / medians["pawl"], peaks["pawl"] / peaks["PyTorch, compiled"]
    lean = {f"in {memory:.0%} of its memory (target {TARGET_MEMORY:.0%})": memory <= TARGET_MEMORY}
    conclude(speed_verdict(speed, "compiled PyTorch", TARGET_SPEED) | lean)


if __name__ == "__main__":
    main()
