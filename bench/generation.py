"""What the decoding benchmarks share: timing `pawl generate`, and measuring the memory's bandwidth."""

import json
import subprocess
import time

from measure import BUILD, GB, PAWL, Process, output_of

Answers = list[list[int]]


def pawl_turn(prompts: list[str], words: list[str], batch: int) -> tuple[float, Answers]:
    """A first batch is answered before the clock starts, so that loading is not timed."""
    command = [PAWL, "generate", *words, "--json", f"optim.batch_size={batch}"]
    with Process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        print(prompts[0], file=process.stdin, flush=True)
        process.stdout.readline()
        started = time.perf_counter()
        print("\n".join(prompts), file=process.stdin)
        process.stdin.close()
        answers = [json.loads(process.stdout.readline())["ids"] for _ in prompts]
        return time.perf_counter() - started, answers


def read_bandwidth(size: int, threads: int) -> float:
    """Bytes a second, in reading `size` bytes."""
    return float(output_of(BUILD / "read_peak", threads, size // 2**20)) * GB
