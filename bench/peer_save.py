"""Saves the yardstick model and AdamW's state, sharded by FSDP, with torch.distributed.checkpoint.async_save. For each
save, rank 0 prints the seconds for which the call blocks, and the seconds until every rank has ended.

python -m torch.distributed.run --standalone --nproc-per-node RANKS bench/peer_save.py MODEL FOLDER SAVES
"""

import shutil
import sys
import time

import torch
import torch.distributed.checkpoint as dcp
from peer import fresh_model
from torch.distributed._state_dict_utils import _create_cpu_state_dict
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard


def main() -> None:
    name, folder, saves = sys.argv[1:]
    torch.distributed.init_process_group("gloo")
    torch.set_num_threads(1)
    model = fresh_model(name, 32128)
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters())
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    # Its fastest mode reuses the memory of its copy. It would pin that memory, which needs a GPU, so it is given some.
    writer = dcp.FileSystemWriter(folder, cache_staged_state_dict=True)
    writer.state_dict_cache = _create_cpu_state_dict(state)
    for _ in range(int(saves)):
        torch.distributed.barrier()
        started = time.perf_counter()
        saving = dcp.async_save(state, storage_writer=writer)
        stalled = time.perf_counter()
        saving.result()
        torch.distributed.barrier()
        if torch.distributed.get_rank() == 0:
            print(stalled - started, time.perf_counter() - started, flush=True)
            shutil.rmtree(folder)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
