"""Nsight Compute's hardware counters for the slowest kernels of nanoT5's step, with one layer in each stack. They are
what gpu_counts.py works out without a GPU.

python bench/gpu_counters.py PAWL [--rehearse]
"""

import csv
import math
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from gpu import REHEARSAL, Job, pawl_words
from measure import output_of, print_header, print_row

TIME, INSTRUCTIONS = "gpu__time_duration.sum", "smsp__inst_executed.sum"
WAVEFRONTS, CONFLICTS = (
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
)
ROWS = 24


def measure(pawl: str, job: Job) -> list[dict[str, str]]:
    """A row for each metric of each launch."""
    with tempfile.TemporaryDirectory() as scratch:
        log, metrics = Path(scratch, "ncu.csv"), ",".join([TIME, INSTRUCTIONS, WAVEFRONTS, CONFLICTS])
        ncu = f"ncu --clock-control none --csv --print-units base --kernel-name regex:^kernel --metrics {metrics}"
        layers = ["model.overwrite.num_layers=1", "model.overwrite.num_decoder_layers=1"]
        words = [*pawl_words(job, Path(scratch)), *layers, "stop.step=1", f"out={scratch}/run"]
        try:
            output_of(*ncu.split(), "--log-file", log, pawl, "train", *words)
        finally:
            text = log.read_text() if log.exists() else ""
            print(text, file=sys.stderr)
        return list(csv.DictReader(line for line in text.splitlines() if line.startswith('"')))


def main() -> None:
    kernels: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in measure(sys.argv[1], REHEARSAL if "--rehearse" in sys.argv else Job()):
        warps = math.prod(map(int, re.findall(r"\d+", row["Grid Size"] + row["Block Size"]))) // 32
        kernels[row["Kernel Name"], warps][row["Metric Name"]].append(float(row["Metric Value"].replace(",", "")))
    if not kernels:
        sys.exit("ncu measured no kernel")
    print_header("Kernel", "Warps", "Launches", "ms each", "Instructions a warp", "Shared wavefronts over the ideal")
    for (name, warps), metrics in sorted(kernels.items(), key=lambda item: -sum(item[1][TIME]))[:ROWS]:
        launches = len(metrics[TIME])
        time, instructions, fronts, conflicts = (
            sum(metrics[metric]) / launches for metric in (TIME, INSTRUCTIONS, WAVEFRONTS, CONFLICTS)
        )
        ratio = f"{fronts / (fronts - conflicts):.2f}" if fronts > conflicts else ""
        name = re.sub(r"^void kernel|\(int\)|const |Call &", "", name)[:80]
        print_row(name, warps, launches, f"{time / 1e6:.3f}", f"{instructions / warps:.0f}", ratio)


if __name__ == "__main__":
    main()
