"""Takes one yardstick step in PyTorch for each line of standard input, and prints its seconds.

python bench/peer_worker.py eager|compiled THREADS
"""

import sys
import time

import torch
from peer import fresh_model, trainer


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    torch.manual_seed(0)
    step = trainer(fresh_model("t5-v1_1-small", 32128), compiled=sys.argv[1] == "compiled")
    for _ in sys.stdin:
        sources, labels = torch.randint(2, 32100, (8, 512)), torch.randint(2, 32100, (8, 114))
        started = time.perf_counter()
        step(sources, labels, 0.01)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
