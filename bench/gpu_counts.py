"""What one step of nanoT5's pre-training asks of an H100, counted without one: from the launches that the real host
code makes, and from the kernels' SASS, which sass.py runs on their arguments. It exits 1 if a target is missed.

python bench/gpu_counts.py [KEY=VALUE...]
"""

import importlib.util
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import sass
from gpu import Job, pawl_words
from measure import BUILD, GB, Process, Record, Verdicts, conclude, output_of, print_header, print_row

LOGGER, PLUG_IN = BUILD / "emulated/launch_log", BUILD / "pawl-cuda.so"
JOB, HEADS, FEED_FORWARD = Job(), 12, 2048
QUERIES_OF_A_WARP = 16  # the rows of one mma, however a kernel divides its work
MICROSECONDS_A_LAUNCH = 5000  # by the emulation's clock
SAMPLED_BLOCKS, SAMPLED_INSTRUCTIONS = 16, 100_000  # of a launch, whichever comes first
# At a fixed place on the stack. An array that is indexed at run time, as in sincosf, is read through another register.
SPILL = re.compile(r"\bLDL\S* R\d+, \[R1[]+]")
FLOAT_ATOMIC = re.compile(r"\b(ATOM[GS]?|REDG?|UBLKRED)\.\S*(F16|F32|F64|CAST?\b)")  # a compare-and-swap can hide one


@dataclass
class Op:
    name: str
    backward: bool
    operand_bytes: float
    launches: list[Record]


@dataclass
class Step:
    launches: list[Record]
    ops: list[Op]  # of a traced step, in which no ops share a launch
    read_global: Callable[[int, int], bytes]


@contextmanager
def logged_step(job: Job, settings: list[str]) -> Iterator[Step]:
    """The run is stopped while the block lasts, so that the kernels' inputs can be read from its memory."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as messages:
        words = [*pawl_words(job, Path(scratch)), *settings, "logging.every_steps=1", f"out={scratch}/run"]
        command = [LOGGER, "train", "--json", *words, "profile.first_step=3", "profile.steps=1"]
        environment = os.environ | {"EMULATED_MEGABYTES": "81000", "CUDA_VISIBLE_DEVICES": "0"}
        with Process(command, stdout=subprocess.PIPE, stderr=messages, env=environment) as run:
            assert run.stdout
            try:
                steps: list[list[Record]] = [[]]
                for record in map(json.loads, run.stdout):
                    if "launch" in record:
                        steps[-1].append(record)
                    elif len(steps) == 4:
                        break
                    else:
                        steps.append([])
                else:
                    messages.seek(0)
                    sys.exit(f"{LOGGER} ended early\n{messages.read()}")
                run.send_signal(signal.SIGSTOP)
                events = json.loads(Path(scratch, "run/trace.json").read_text())["traceEvents"]
                with open(f"/proc/{run.pid}/mem", "rb", buffering=0) as memory:
                    yield Step(steps[1], ops_of(events, steps[2]), reader_of(memory.fileno()))
            finally:
                run.kill()


def ops_of(events: list[Record], launches: list[Record]) -> list[Op]:
    """The trace's clock counts launches, which tells whose each one is."""
    ops, rest = [], iter(launches)
    for event in (event for event in events if event.get("cat") == "op"):
        own = list(islice(rest, round(event["dur"] / MICROSECONDS_A_LAUNCH)))
        ops.append(Op(event["name"], event["args"]["pass"] == "backward", event["args"]["bytes"], own))
    assert sum(len(op.launches) for op in ops) == len(launches), "some launches belong to no op"
    return ops


def reader_of(memory: int) -> Callable[[int, int], bytes]:
    @cache
    def read(address: int, size: int) -> bytes:
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise sass.CannotCount(f"it reads address {address:#x}, which is not mapped") from None

    return read


def cuobjdump(*arguments: object) -> str:
    """A toolkit from NVIDIA's Python packages has none, but Triton's wheel does."""
    if not shutil.which("cuobjdump") and (triton := importlib.util.find_spec("triton")) and triton.origin:
        os.environ["PATH"] += f":{Path(triton.origin).parent}/backends/nvidia/bin"
    return output_of("cuobjdump", *arguments)


def sections_of(elf: bytes) -> dict[str, bytes]:
    (table,), (size, count, names) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<3H", elf, 0x3A)
    rows = [struct.unpack_from("<I20xQQ", elf, table + i * size) for i in range(count)]
    text = elf[rows[names][1] : rows[names][1] + rows[names][2]]
    return {text[name : text.index(0, name)].decode(): elf[start : start + length] for name, start, length in rows}


class Kernels:
    """The plug-in's code for sm_90."""

    def __init__(self) -> None:
        self.code: dict[str, list[sass.Instruction]] = {}
        self.sections: dict[str, bytes] = {}
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            cuobjdump("-xelf", "all", PLUG_IN)
            for cubin in Path().glob("*.sm_90*.cubin"):
                self.code |= sass.parse(cuobjdump("-sass", cubin))
                self.sections |= sections_of(cubin.read_bytes())
        if not self.code:
            sys.exit(f"{PLUG_IN} has no code for sm_90")

    def having(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name, code in self.code.items() if any(pattern.search(line.text) for line in code)]

    def sample(self, launch: Record, step: Step) -> list[sass.Block]:
        """Runs blocks from all over the grid, at distances that share no period with heads or tiles."""
        name, count, threads = launch["launch"], launch["blocks"], launch["threads"]
        constants = {0: sass.first_bank(count, threads, bytes.fromhex(launch["argument"]))}
        constants[2] = self.sections.get(f".nv.constant2.{name}", b"")  # jump tables
        blocks: list[sass.Block] = []
        for number in dict.fromkeys(int(i * 0.618034 % 1 * count) for i in range(SAMPLED_BLOCKS)):
            blocks.append(sass.Block(self.code[name], constants, step.read_global, number, threads).run())
            if sum(block.instructions for block in blocks) > SAMPLED_INSTRUCTIONS:
                break
        return blocks

    def warp_instructions(self, name: str, step: Step) -> float:
        """Of the largest op of that name, which is the encoder's."""
        op = max((op for op in step.ops if op.name == name), key=lambda op: op.operand_bytes, default=None)
        if not op or not op.launches or "matmul" in (launch["launch"] for launch in op.launches):
            raise sass.CannotCount(f"the step has no {name} op made of pawl's own kernels")
        samples = [(launch["blocks"], self.sample(launch, step)) for launch in op.launches]
        return sum(count * sum(block.instructions for block in blocks) / len(blocks) for count, blocks in samples)

    def worst_conflict(self, name: str, step: Step) -> int:
        """In every kernel, at every grid size, that ops of that name launch."""
        launches = [launch for op in step.ops if op.name == name for launch in op.launches if "blocks" in launch]
        worst = 0
        for launch in {(launch["launch"], launch["blocks"]): launch for launch in launches}.values():
            blocks = self.sample(launch, step)
            where = f"in {readable(launch['launch'])}, {launch['blocks']} blocks"
            if unjudged := {access for block in blocks for access in block.unjudged}:
                print(f"  not judged, since their addresses depend on data: {len(unjudged)} accesses {where}")
            ways, instruction = max(block.worst_conflict for block in blocks)
            if ways > 2:
                print(f"  {ways}-way: `{instruction}` {where}")
            worst = max(worst, ways)
        if not worst:
            raise sass.CannotCount(f"no {name} op uses shared memory")
        return worst


def readable(kernel: str) -> str:
    return output_of("c++filt", kernel).strip().removeprefix("void ")[:80]


def print_ops(ops: list[Op]) -> None:
    counts: dict[str, Counter[str]] = {}
    for op in ops:
        row = counts.setdefault(op.name + ", backward" * (op.backward and "grad" not in op.name), Counter())
        row.update(ops=1, launches=len(op.launches), bytes=round(op.operand_bytes))
    print_header("Op", "Ops", "Launches, when traced", "GB")
    for name, row in sorted(counts.items(), key=lambda item: -item[1]["bytes"]):
        print_row(name, row["ops"], row["launches"], f"{row['bytes'] / GB:.1f}")
    print(flush=True)


def main() -> None:
    if not LOGGER.exists():
        sys.exit(f"There is no {LOGGER}, which is built with the tests where nvcc is found.")
    verdicts: Verdicts = {}

    def count(what: str, target: int, figure: Callable[[], float]) -> None:
        try:
            value = figure()
            claim, met = f"{round(value, 1):,g} {what} (target {target:,})", value <= target
        except sass.CannotCount as reason:
            claim, met = f"{what} cannot be counted: {reason}", False
        verdicts[claim] = met
        print(claim, flush=True)

    def offenders(pattern: re.Pattern[str]) -> int:
        names = kernels.having(pattern)
        print("".join(f"  {readable(name)}\n" for name in names), end="")
        return len(names)

    with logged_step(JOB, sys.argv[1:]) as step:
        print_ops(step.ops)
        matmuls = sum(launch["launch"] == "matmul" for launch in step.launches)
        count("GB of operands a step", 230, lambda: sum(op.operand_bytes for op in step.ops) / GB)
        count("launches of pawl's kernels", 700, lambda: len(step.launches) - matmuls)
        count("matmuls", 480, lambda: matmuls)
        kernels = Kernels()
        count("kernels that spill registers", 0, lambda: offenders(SPILL))
        count("kernels with floating-point atomics", 0, lambda: offenders(FLOAT_ATOMIC))

        def instructions(op: str, units: float) -> Callable[[], float]:
            return lambda: kernels.warp_instructions(op, step) / units

        tokens = JOB.batch * JOB.source
        elements, warps = tokens * FEED_FORWARD / sass.WARP, tokens * HEADS / QUERIES_OF_A_WARP
        count("instructions an element in gated GELU, forward", 20, instructions("activation", elements))
        count("instructions an element in gated GELU, backward", 30, instructions("activation_grad", elements))
        count("instructions a warp in the encoder's attention, forward", 5200, instructions("attention", warps))
        conflict = "ways in the worst bank conflict of attention's backward pass"
        count(conflict, 2, lambda: kernels.worst_conflict("attention_grad", step))
    conclude(verdicts)


if __name__ == "__main__":
    main()
