"""Times one T5 training step, in pawl and in PyTorch."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass, field
from pathlib import Path

from measure import HERE, PAWL, Process, Verdicts, speed_verdict

STEPS_IN_ROUND = 2  # timed, after one warm-up step

PROCESSOR = Path("/proc/cpuinfo").read_text()
INSTRUCTION_SET = os.environ.get("PAWL_INSTRUCTION_SET")
HAS_BF16 = INSTRUCTION_SET in (None, "amx", "avx512bf16") and (
    "amx_bf16" in PROCESSOR or ("avx512_bf16" in PROCESSOR and "AuthenticAMD" in PROCESSOR)
)


def same_instructions() -> dict[str, str]:
    """Holds PyTorch's three libraries to the vector width that PAWL_INSTRUCTION_SET holds pawl to."""
    if not INSTRUCTION_SET or HAS_BF16:
        return {}
    if INSTRUCTION_SET.startswith("avx512"):
        return {"MKL_ENABLE_INSTRUCTIONS": "AVX512_E1", "ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"}
    return {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


@dataclass(frozen=True)
class Work:
    """A step of span corruption, whose target length follows from the source's."""

    preset: str = "t5-v1_1-small"
    batch: int = 8
    source: int = 512
    target: int = 114
    precision: str = "bf16" if HAS_BF16 else "auto"  # PyTorch takes all but bf16 as fp32

    def words(self) -> list[str]:
        sizes = [f"optim.batch_size={self.batch}", f"data.input_length={self.source}"]
        return [f"model.name={self.preset}", *sizes, f"precision={self.precision}", "device=cpu"]


@dataclass
class Timings:
    steps: list[float] = field(default_factory=list)
    start_up: float = 0  # from launch to the start of step 1
    first_step: float = 0  # from launch to its end
    peak_bytes: int = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.steps)


class Peer:
    """PyTorch in a process of its own, which sleeps between its turns."""

    def __init__(self, mode: str, threads: int, work: Work) -> None:
        launched = time.perf_counter()
        command = [sys.executable, str(HERE / "peer_worker.py"), mode, str(threads)]
        command += map(str, astuple(work))
        variables = os.environ | same_instructions() | {"OPENBLAS_NUM_THREADS": str(threads)}
        pipe = subprocess.PIPE
        self.process = Process(command, stdin=pipe, stdout=pipe, env=variables)
        seconds = self.step()
        first_step = time.perf_counter() - launched
        self.timings = Timings(start_up=first_step - seconds, first_step=first_step)

    def step(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def take_turn(self, steps: int = STEPS_IN_ROUND) -> None:
        self.step()
        self.timings.steps += [self.step() for _ in range(steps)]

    def finish(self) -> Timings:
        assert self.process.stdin
        self.process.stdin.close()
        self.timings.peak_bytes = self.process.wait_for_peak_bytes()
        return self.timings


def matmuls_alone(threads: int, work: Work) -> dict[str, Peer]:
    return {f"Its matmuls alone, in {library}": Peer(library, threads, work) for library in ("MKL", "OpenBLAS")}


def speed_against_pytorch(ours: Timings, peers: list[Timings], matmuls: list[Timings], target: float) -> Verdicts:
    """Also prints how close the step is to its matmuls alone, which has no target."""
    print(f"\nThe step takes {ours.seconds / min(alone.seconds for alone in matmuls):.2f} times its matmuls alone.")
    return speed_verdict(min(peer.seconds for peer in peers) / ours.seconds, "PyTorch", target)


@dataclass
class PawlRun:
    steps: list[float]
    pauses: list[float]  # before each step, from the launch or from the end of the last one
    peak_bytes: int
    checkpoint_bytes: int


def run_pawl(words: list[str], scratch: Path) -> PawlRun:
    out = scratch / "run"
    fixed = "optim.warmup_steps=0 data.valid=none logging.every_steps=1"
    command = [PAWL, "train", "--json", *fixed.split(), *words, f"out={out}"]
    steps, pauses, last = [], [], time.perf_counter()
    process = Process(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout
    for record in map(json.loads, process.stdout):
        if record.get("split") == "train":
            now = time.perf_counter()
            steps.append(record["seconds_per_step"])
            pauses.append(now - last - steps[-1])
            last = now
    peak = process.wait_for_peak_bytes()
    size = sum(file.stat().st_size for file in (out / "checkpoints" / f"step-{len(steps)}").iterdir())
    shutil.rmtree(out)
    os.sync()  # so that the next turn does not pay for this one's files
    return PawlRun(steps, pauses, peak, size)
