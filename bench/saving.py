"""Checkpoints on 1, 2 and 4 ranks, beside torch.distributed.checkpoint.async_save: how long training stalls, how long
a save takes with the cores to itself, and rank 0's share of the bytes written. It exits 1 if a target is missed.

python bench/saving.py TEXT [--model t5-v1_1-small] [--saves 5] [--ranks 1 2 4]
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import BUILD, HERE, PAWL, Verdicts, conclude, output_of, print_header, print_row, with_range
from mesh import MPIRUN

MOST_ABOVE_EVEN_SHARE = 0.1
# Runs a command, and keeps the kernel's count of its writes in a file named for the rank.
COUNTING = '"$@" && cat /proc/$$/io >"$0/io-${OMPI_COMM_WORLD_RANK:-0}"'


def launch(ranks: int) -> list[str]:
    return [*MPIRUN.split(), "--oversubscribe", "-np", str(ranks)] if ranks > 1 else []


def pawl_stalls(ranks: int, words: list[str], saves: int, scratch: str) -> tuple[list[float], float]:
    """The stall of each save, and rank 0's share of all writes. Saves are far enough apart not to wait for each other,
    and the last, which ends the run, is not in the background."""
    every = 16
    steps = every * saves + 1
    words = [*words, f"checkpoint.every_steps={every}", "checkpoint.keep_last=1", "optim.total_steps=10000"]
    words += [f"stop.step={steps}", "profile.first_step=1", f"profile.steps={steps}", f"out={scratch}/run"]
    output_of(*launch(ranks), "sh", "-c", COUNTING, scratch, PAWL, "train", *words)
    trace = Path(scratch, "run/trace.json")
    stalls = [event["dur"] / 1e6 for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "save"]
    written = [int(Path(scratch, f"io-{rank}").read_text().split("wchar:")[1].split()[0]) for rank in range(ranks)]
    written[0] -= trace.stat().st_size
    return stalls[:saves], written[0] / sum(written)


def pawl_save(ranks: int, words: list[str], scratch: str) -> float:
    profile = output_of(*launch(ranks), PAWL, "profile", "--json", *words, "profile.steps=1", f"out={scratch}/profile")
    return float(json.loads(profile)["waits"]["save"])


def pytorch_saves(ranks: int, model: str, saves: int, scratch: str) -> tuple[list[float], list[float]]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    said = output_of(*launcher, f"--nproc-per-node={ranks}", HERE / "peer_save.py", model, f"{scratch}/torch", saves)
    seconds = list(map(float, said.split()))
    return seconds[::2], seconds[1::2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--model", default="t5-v1_1-small")
    parser.add_argument("--saves", type=int, default=5)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    options = parser.parse_args()
    model = [f"model.name={options.model}", "optim.name=adamw", "optim.batch_size=4", "data.input_length=16"]
    model += ["model.overwrite.vocab_size=32128", "precision=fp32", "threads=1"]
    data = [f"data.train={options.text}", "data.valid=none", "model.tokenizer=google-t5/t5-small"]

    verdicts: Verdicts = {}
    print_header("Ranks", "Stall, s", "PyTorch's", "Save, s", "PyTorch's", "Rank 0's share")
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            stalls, share = pawl_stalls(ranks, [*model, *data], options.saves, scratch)
            saves = [pawl_save(ranks, model, scratch) for _ in range(options.saves)]
            their_stalls, their_saves = pytorch_saves(ranks, options.model, options.saves, scratch)
        print_row(ranks, *(with_range(s, ".3f") for s in (stalls, their_stalls, saves, their_saves)), f"{share:.1%}")
        for what, ours, theirs in (("the stall", stalls, their_stalls), ("a save", saves, their_saves)):
            ratio = statistics.median(ours) / statistics.median(theirs)
            verdicts[f"on {ranks} ranks, {what} takes {ratio:.2f} of PyTorch's time (target below 1)"] = ratio < 1
        verdicts[f"rank 0 of {ranks} writes {share:.1%} of the bytes"] = share * ranks <= 1 + MOST_ABOVE_EVEN_SHARE
    conclude(verdicts)


if __name__ == "__main__":
    main()
