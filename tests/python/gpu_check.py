"""What `make gpu-check` runs: the op table, compute-sanitizer and the trials side by side, and then the benchmark
alone. It exits 1 if any of them fails, and leaves each one's output in RESULTS."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BUILD, PAWL, ROOT, command_output

CHECK_SECONDS, ALL_SECONDS = 170, 530  # from the start, which follows a minute of building
STARTED = time.monotonic()
AT_ONCE = 12  # each holds a context of its own on the GPU
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]


def commands(test_gpu):
    from gpu_trials import TRIALS

    return {
        "memcheck, ops": [*SANITIZER, "memcheck", test_gpu, "op_*"],
        "memcheck, steps": [*SANITIZER, "memcheck", test_gpu, "*step*"],
        "racecheck, attention": [*SANITIZER, "racecheck", test_gpu, "op_attention*"],
        "racecheck, norms": [*SANITIZER, "racecheck", test_gpu, "op_*norm*"],
        "synccheck, attention": [*SANITIZER, "synccheck", test_gpu, "op_attention*"],
        "op table": [test_gpu],
        **{name: [sys.executable, "-c", f"import gpu_trials; gpu_trials.TRIALS[{name!r}]()"] for name in TRIALS},
    }


def run(name, command, results, deadline):
    """Returns whether it passed, and its line of the summary."""
    folder = results / name.replace(",", "").replace(" ", "-")
    folder.mkdir()
    started, log = time.monotonic(), folder.with_suffix(".txt")
    seconds = max(STARTED + deadline - started, 1)
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTHONUNBUFFERED": "1",
        "PAWL_BUILD": str(BUILD),
    }
    with log.open("w") as output:
        # timeout(1) also ends whatever the command has started.
        status = subprocess.call(
            ["timeout", str(seconds), *command], cwd=folder, stdout=output, stderr=output, env=environment
        )
    shutil.rmtree(folder)
    verdict = {0: "passed", 124: "OUT OF TIME", 127: "NOT INSTALLED"}.get(status, "FAILED")
    if command[0] == SANITIZER[0] and "Device not supported" in log.read_text():  # as in some sandboxes
        status, verdict = 0, "UNAVAILABLE"
    if status != 0:
        print(f"== {name}", *log.read_text().splitlines()[-12:], sep="\n", flush=True)
    return status == 0, f"{verdict:14}{time.monotonic() - started:4.0f} s  {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_gpu", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", default="", help="those whose names contain this, such as benchmark")
    options = parser.parse_args()
    gpu = command_output([PAWL, "--version"], text=True).splitlines()[-1]
    print(gpu, flush=True)
    if not gpu.removeprefix("GPU: ")[0].isdigit():
        sys.exit(2)
    results = options.results.resolve()
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir(parents=True)

    chosen = [item for item in commands(options.test_gpu.resolve()).items() if options.only in item[0]]
    with ThreadPoolExecutor(min(AT_ONCE, os.cpu_count())) as pool:
        outcomes = list(pool.map(lambda item: run(*item, results, CHECK_SECONDS), chosen))
    if options.only in "benchmark":
        outcomes.append(run("benchmark", [sys.executable, ROOT / "bench/gpu.py", PAWL], results, ALL_SECONDS))
        print((results / "benchmark.txt").read_text())
    print(*(line for _, line in outcomes), f"The output of each is in {results}.", sep="\n")
    sys.exit(0 if outcomes and all(passed for passed, _ in outcomes) else 1)


if __name__ == "__main__":
    main()
