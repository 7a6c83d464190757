"""The yardstick step on one-thread ranks, beside PyTorch's DistributedDataParallel; each rank's peak memory beside its
plan; and what mesh.exact and tracing cost. It needs two idle cores, and exits 1 if a target is missed.

python bench/mesh.py TEXT [--rounds 2]
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import BUILD, GIB, HERE, PAWL, PROCESS_SECONDS, conclude, output_of, print_header, print_row, with_range

TARGET_SCALING, TARGET_PLAN_ERROR, TARGET_TRACING = 1.8, 0.1, 0.02
STEPS = 4  # of which the first is not timed
TRACED_STEPS = 60
MPIRUN = "mpirun --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,vader"
YARDSTICK = "model.name=t5-v1_1-small optim.batch_size=8 precision=fp32 threads=1"
MESHES = {
    "1 rank": (1, ""),
    "2 × 1": (2, "mesh.data=2"),
    "2 × 1, exact, 4 micro-batches": (2, "mesh.data=2 mesh.exact=true optim.grad_acc=4"),
    "2 × 1, weights sharded": (2, "mesh.data=2 mesh.shard_weights=always"),
    "1 × 2": (2, "mesh.tensor=2"),
}
# Runs a command, and adds its peak memory in KiB to a file.
WITH_PEAK = f"""import resource, subprocess, sys
status = subprocess.call(sys.argv[2:], close_fds=False, timeout={PROCESS_SECONDS})
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], "a"))
sys.exit(status)"""


def train(ranks: int, words: list[str], steps: int) -> tuple[list[float], int]:
    """The seconds of each step, and the largest peak memory of a rank, its save included."""
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        launcher = [*MPIRUN.split(), "-np", str(ranks)] if ranks > 1 else []
        command = [*launcher, sys.executable, "-c", WITH_PEAK, f"{scratch}/peaks", PAWL, "train", *words]
        output_of(*command, f"optim.total_steps={steps}", f"out={scratch}/run")
        records = map(json.loads, Path(scratch, "run/metrics.jsonl").read_text().splitlines())
        peak = 1024 * max(map(int, Path(scratch, "peaks").read_text().split()))
        return [record["seconds_per_step"] for record in records], peak


def steps_apart(words: list[str]) -> list[float]:
    """Two processes with half a batch each, which never communicate: what these two cores can give at best."""
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda _: train(1, [*words, "optim.batch_size=4"], STEPS)[0], range(2))
        return [max(pair) for pair in zip(*runs, strict=True)]


def pytorch_steps(ranks: int) -> list[float]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    return list(map(float, output_of(*launcher, HERE / "peer_ddp.py", STEPS).split()))


def planned_bytes(words: list[str]) -> int:
    return int(json.loads(output_of(PAWL, "plan", "--json", *words))["memory"]["total"])


def tracing_cost(data: list[str]) -> float:
    """On a tiny model, whose ops are the shortest. Each side's fastest step counts, as noise only ever adds."""
    words = ["model.name=t5-tiny", "optim.batch_size=8", "data.input_length=128", "threads=1", *data]
    words.append("precision=fp32")
    plain, traced = [], []
    for _ in range(5):
        plain += train(1, words, TRACED_STEPS)[0][1:]
        traced += train(1, [*words, f"profile.steps={TRACED_STEPS}"], TRACED_STEPS)[0][1:]
    return min(traced) / min(plain) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    data = [f"data.train={options.text}", "data.valid=none", "model.tokenizer=google-t5/t5-small"]
    settings = {name: [*YARDSTICK.split(), *data, *words.split()] for name, (_, words) in MESHES.items()}

    seconds: dict[str, list[float]] = defaultdict(list)
    peaks: dict[str, int] = defaultdict(int)
    for _ in range(options.rounds):
        for name, (ranks, _) in MESHES.items():
            steps, peak = train(ranks, settings[name], STEPS)
            seconds[name] += steps[1:]
            peaks[name] = max(peaks[name], peak)
        seconds["2 processes apart"] += steps_apart(settings["1 rank"])[1:]
        seconds["PyTorch, 1 rank"] += pytorch_steps(1)[1:]
        seconds["PyTorch DDP, 2 ranks"] += pytorch_steps(2)[1:]

    medians = {name: statistics.median(steps) for name, steps in seconds.items()}
    plans = {name: planned_bytes(words) for name, words in settings.items()}
    print_header("", "Seconds a step (range)", "Against 1 rank", "Peak memory of a rank", "Planned")
    for name, steps in seconds.items():
        alone = medians["PyTorch, 1 rank" if name.startswith("PyTorch") else "1 rank"]
        memory = (f"{sizes[name] / GIB:.2f} GiB" if name in MESHES else "" for sizes in (peaks, plans))
        print_row(name, with_range(steps, ".2f"), f"{alone / medians[name]:.2f}", *memory)

    scaling, tracing = medians["1 rank"] / medians["2 × 1"], tracing_cost(data)
    error = max(abs(plans[name] / peaks[name] - 1) for name in MESHES)
    verdicts = {
        f"two ranks are {scaling:.2f} times one (target {TARGET_SCALING})": scaling >= TARGET_SCALING,
        f"the plan is within {error:.1%} of peak memory (target {TARGET_PLAN_ERROR:.0%})": error <= TARGET_PLAN_ERROR,
        f"tracing costs {tracing:.1%} (target {TARGET_TRACING:.0%})": tracing < TARGET_TRACING,
    }
    conclude(verdicts)


if __name__ == "__main__":
    main()
