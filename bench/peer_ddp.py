"""Yardstick steps under PyTorch's DistributedDataParallel, on one thread a rank. Rank 0 prints each one's seconds.

python -m torch.distributed.run --standalone --nproc-per-node RANKS bench/peer_ddp.py STEPS
"""

import sys
import time

import torch
from peer import fresh_model, trainer


def main() -> None:
    torch.distributed.init_process_group("gloo")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = fresh_model("t5-v1_1-small", 32128)
    ranks = torch.distributed.get_world_size()
    step = trainer(
        torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True) if ranks > 1 else model
    )
    for _ in range(int(sys.argv[1])):
        sources, labels = torch.randint(2, 32100, (8 // ranks, 512)), torch.randint(2, 32100, (8 // ranks, 114))
        started = time.perf_counter()
        step(sources, labels, 0.01)
        if torch.distributed.get_rank() == 0:
            print(time.perf_counter() - started, flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
