"""A tiny run in run/ that goes on until it is stopped, with the same bytes on one or two ranks."""

import re
import subprocess
from pathlib import Path

from harness import PAWL, Process, logged, pawl, wait_until
from tiny_runs import ON_TEXT, tensors_of, write_text

ENDLESS = [*ON_TEXT, "optim.total_steps=1000000", "checkpoint.keep_last=1", "threads=1"]
ENDLESS += ["mesh.exact=true", "optim.grad_acc=2", "eval.steps=0"]


def saved_step():
    return max((int(path.name[5:]) for path in Path("run/checkpoints").glob("step-*[0-9]")), default=0)


def steady_log(run):
    return [{key: value for key, value in record.items() if "seconds" not in key} for record in logged(run)]


def steps_logged():
    log = Path("run/metrics.jsonl")
    return log.read_bytes().count(b"\n") if log.exists() else 0


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def ranks_below(pid):
    """The process id of each rank."""
    found = {}
    for child in children(pid):
        rank = re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", Path(f"/proc/{child}/environ").read_bytes())
        found |= {int(rank[1]): child} if rank else ranks_below(child)
    return found


def has_ended(pid):
    return not Path(f"/proc/{pid}/fd/2").exists()


def start_endless(launcher, *words, **options):
    """The job, and the process id of each rank, once it has taken a step."""
    write_text()
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    job = Process([*launcher, PAWL, *ENDLESS, *words, "out=run"], text=True, **options)
    wait_until(steps_logged, job)
    return job, ranks_below(job.pid)


def assert_goes_on_as_unbroken(*words):
    step = saved_step() + 2
    pawl(*ENDLESS, *words, "out=run", f"stop.step={step}")
    pawl(*ENDLESS, *words, "out=unbroken", f"stop.step={step}")
    assert tensors_of("run", step) == tensors_of("unbroken", step) and steady_log("run") == steady_log("unbroken")
    assert not list(Path("run").rglob(".*.pawl-*"))
