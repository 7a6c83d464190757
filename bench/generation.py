"""What the decoding benchmarks share: timing `pawl generate`, and measuring the memory's bandwidth."""

import json
import subprocess
import time
from functools import partial

import torch
from measure import PAWL, Process, timed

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
    """Bytes a second: the best of several passes over `size` bytes, by a sum or by a matrix-vector product."""
    torch.set_num_threads(threads)
    matrix, vector = torch.ones(size // 4 // 512, 512), torch.ones(512)
    seconds = [timed(read)[0] for read in [matrix.sum, partial(matrix.mv, vector)] * 5]
    return float(matrix.nbytes / min(seconds))
