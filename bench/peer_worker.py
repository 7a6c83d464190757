"""Takes one T5 step in PyTorch for each line of standard input, and prints its seconds. Given a library in place of a
mode, it does only the step's matmuls.

python bench/peer_worker.py eager|compiled|MKL|OpenBLAS THREADS PRESET BATCH SOURCE TARGET PRECISION
"""

import sys
from collections.abc import Callable

import torch
from matmuls import LIBRARIES, linear_layers, multiplier
from measure import timed
from peer import fresh_model, trainer

VOCABULARY, PIECES = 32128, 32100


def stepper(mode: str, threads: int, preset: str, sizes: list[int], precision: str) -> Callable[[], object]:
    batch, source, target = sizes
    if mode in LIBRARIES:
        return multiplier(LIBRARIES[mode], linear_layers(preset, VOCABULARY, batch, source, target, threads))
    step = trainer(fresh_model(preset, VOCABULARY), compiled=mode == "compiled", bf16=precision == "bf16")
    return lambda: step(torch.randint(2, PIECES, (batch, source)), torch.randint(2, PIECES, (batch, target)), 0.01)


def main() -> None:
    mode, threads, preset, *sizes, precision = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    step = stepper(mode, int(threads), preset, list(map(int, sizes)), precision)
    for _ in sys.stdin:
        print(timed(step)[0], flush=True)


if __name__ == "__main__":
    main()
