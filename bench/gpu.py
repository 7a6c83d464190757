"""One step of nanoT5's pre-training (T5 1.1 base, batch 128, 512 + 114 tokens, bf16) on a GPU: where pawl's time goes,
and then pawl and two compiled PyTorch peers by turns. It exits 1 if a target is missed.

python bench/gpu.py PAWL [--alone] [--rounds 2] [KEY=VALUE...]
"""

import argparse
import json
import os
import random
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from measure import (
    GB,
    HERE,
    Process,
    Record,
    Verdicts,
    conclude,
    first_steps,
    output_of,
    print_header,
    print_row,
    speed_verdict,
    with_range,
)

TARGET_SPEED, TARGET_BYTES = 1.5, 26 * GB
ATTENTIONS = ["eager", "sdpa"]


@dataclass(frozen=True)
class Job:
    preset: str = "t5-v1_1-base"
    vocabulary: int = 32128
    batch: int = 128
    source: int = 512
    target: int = 114
    warming_steps: int = 4  # pawl records its graphs in the third
    timed_steps: int = 8


REHEARSAL = Job("t5-tiny", 128, 2, 16, 4, 1, 1)


def pawl_words(job: Job, scratch: Path) -> list[str]:
    """The job's settings, after writing four batches of random ids to `scratch`."""
    choices = random.Random(0).choices

    def ids(length: int) -> list[int]:
        return choices(range(2, job.vocabulary), k=length)

    pairs = [{"input_ids": ids(job.source), "labels": ids(job.target)} for _ in range(4 * job.batch)]
    (scratch / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    model = f"model.name={job.preset} model.random_init=true model.overwrite.vocab_size={job.vocabulary}"
    step = f"optim.name=adamwscale optim.grad_clip=1 optim.batch_size={job.batch} optim.total_steps=1000"
    data = f"data.valid=none data.max_seq_len={job.source} data.max_target_len={job.target}"
    return [*f"task=ft {model} {step} {data} device=gpu precision=bf16".split(), f"data.train={scratch}/pairs.jsonl"]


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    micro_batches: int = 1


def bytes_in_use() -> int:
    """On all GPUs, by any process; 0 without nvidia-smi."""
    if not shutil.which("nvidia-smi"):
        return 0
    return (
        sum(map(int, output_of("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits").split())) << 20
    )


def pawl_turn(pawl: str, words: list[str], job: Job) -> Record:
    """Its memory is all that the GPU loses to it, CUDA's own included. It is killed before it would save."""
    before = bytes_in_use()
    with first_steps(job.warming_steps + job.timed_steps, words, pawl, scratch=None) as records:
        timed = records[job.warming_steps :]
        return {
            "seconds": [record["seconds_per_step"] for record in timed],
            "tokens": sum(record["batch_tokens"] for record in timed),
            "peak_bytes": bytes_in_use() - before,
            "loss": records[-1]["loss"],
        }


class Peer(Process):
    """A script beside this one that starts at once, but computes only when it is given a turn."""

    def __init__(self, name: str, words: list[str], environment: dict[str, str]) -> None:
        command = [sys.executable, HERE / words[0], *words[1:]]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.name = name

    def fileno(self) -> int:
        assert self.stdout
        return self.stdout.fileno()

    def answer(self, seconds: float) -> Record | None:
        """None, and the peer is gone, if it fails or takes too long."""
        assert self.stdout
        if select.select([self], [], [], max(seconds, 0))[0] and (line := self.stdout.readline()):
            return dict(json.loads(line))
        print(f"{self.name}: failed, or took too long", flush=True)
        self.kill()
        self.wait()
        return None

    def turn(self, seconds: float) -> Record | None:
        assert self.stdin
        with suppress(BrokenPipeError):
            os.write(self.stdin.fileno(), b"\n")
        return self.answer(seconds)


class Turns:
    """The script's end of a Peer."""

    def __init__(self) -> None:
        # Libraries print too, so the answers get standard output to themselves.
        self.answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def answer_then_wait(self, answer: Record) -> None:
        print(json.dumps(answer), file=self.answers, flush=True)
        if not sys.stdin.readline():
            os._exit(0)


class CompiledPeer(Peer):
    def __init__(self, attention: str, rehearse: bool) -> None:
        cores = max(len(os.sched_getaffinity(0)) // len(ATTENTIONS), 1)
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": str(cores), **os.environ}
        words = ["peer_gpu.py", attention, *["--rehearse"] * rehearse]
        super().__init__(f"PyTorch, {attention} attention", words, environment)
        self.attention = attention


def report(name: str, turn: Record) -> None:
    figures = f"{statistics.median(turn['seconds']):.4f} s a step, {turn['peak_bytes'] / GB:.1f} GB"
    print(f"{name}: {figures}, loss {turn['loss']}", flush=True)


def warm_up(peers: list[CompiledPeer], deadline: float, patience: float) -> list[CompiledPeer]:
    """Gives each peer an uncounted turn as soon as it has compiled, and returns those that work."""
    waiting, working = list(peers), []
    while waiting:
        peer = (select.select(waiting, [], [], max(deadline - time.monotonic(), 0))[0] or waiting)[0]
        waiting.remove(peer)
        if (compiled := peer.answer(0)) and (turn := peer.turn(patience)):
            kernels = ", ".join(turn["attention_ops"]) or "no fused kernel"
            print(f"{peer.name}: compiled in {compiled['seconds']:.0f} s; attention runs as {kernels}")
            report(f"{peer.name} (warm-up)", turn)
            if peer.attention == "eager" or turn["attention_is_fused"]:
                working.append(peer)
            else:
                print(f"{peer.name}: left out, since it fell back to PyTorch's math path", flush=True)
    return [peer for peer in peers if peer in working]


def judge(timings: dict[str, Timings]) -> Verdicts:
    medians = {name: statistics.median(timing.seconds) for name, timing in timings.items()}
    ours, used = medians.pop("pawl"), timings["pawl"].peak_bytes
    verdicts = {f"in {used / GB:.1f} GB (target {TARGET_BYTES / GB:.0f})": 0 < used <= TARGET_BYTES}
    if medians:
        fastest = min(medians, key=medians.__getitem__)
        verdicts |= speed_verdict(medians[fastest] / ours, fastest, TARGET_SPEED)
    return verdicts


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pawl")
    parser.add_argument("settings", nargs="*", help="further settings for pawl")
    parser.add_argument("--alone", action="store_true", help="only pawl, which needs no PyTorch")
    parser.add_argument("--rounds", type=int, help="turns for each (default: 2, or 1 alone)")
    parser.add_argument("--patience", type=float, default=300, help="seconds for a peer to compile, or take a turn")
    parser.add_argument("--wait-for", type=Path, metavar="FILE", help="only compile the peers until this file exists")
    parser.add_argument("--rehearse", action="store_true", help="a tiny job with the peers on the CPU, and no targets")
    return parser.parse_intermixed_args()


def main() -> None:
    options = parse_options()
    job = REHEARSAL if options.rehearse else Job()
    deadline = time.monotonic() + options.patience
    timings: dict[str, Timings] = {}

    def count(name: str, turn: Record) -> None:
        report(name, turn)
        timing = timings.setdefault(name, Timings())
        timing.seconds += turn["seconds"]
        timing.peak_bytes, timing.micro_batches = turn["peak_bytes"], turn.get("micro_batches", 1)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers = [] if options.alone else [CompiledPeer(attention, options.rehearse) for attention in ATTENTIONS]
        for peer in peers:
            stack.callback(peer.kill)
        words = [*pawl_words(job, scratch), *options.settings]
        while options.wait_for and not options.wait_for.exists():
            time.sleep(0.1)

        # Each side's figures are worth having even if the other fails.
        try:
            steps = ["profile.steps=1"] * options.rehearse
            profile = output_of(options.pawl, "profile", *words, *steps, f"out={scratch}/profile")
            print(profile[profile.find("\nOp ") :], flush=True)
        except SystemExit as failure:
            print(failure, flush=True)
            warm_up(peers, deadline, options.patience)
            raise
        working = warm_up(peers, deadline, options.patience)
        for _ in range(options.rounds or (1 if options.alone else 2)):
            count("pawl", pawl_turn(options.pawl, words, job))
            for peer in list(working):
                if turn := peer.turn(options.patience):
                    count(peer.name, turn)
                else:
                    working.remove(peer)

    print_header("", "Seconds a step (range)", "Memory")
    for name, timing in timings.items():
        split = f", in {timing.micro_batches} micro-batches" if timing.micro_batches > 1 else ""
        print_row(name + split, with_range(timing.seconds, ".4f"), f"{timing.peak_bytes / GB:.1f} GB")
    ran = {f"{peer.name} ran": peer in working for peer in peers}
    verdicts = judge(timings)
    conclude(ran if options.rehearse else ran | verdicts)


if __name__ == "__main__":
    main()
