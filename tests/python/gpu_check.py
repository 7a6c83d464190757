"""Checks and times pawl on a GPU, in parts. Each part leaves its jobs' output in one archive, PART.tar.gz. It exits 1
if a job fails, and 2 if it cannot start."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpu_bundle import PLUG_IN_SOURCES, Bundle, ask_gpu, refuse
from gpu_models import MODELS
from harness import ROOT, Process

HERE, BENCH = Path(__file__).resolve().parent, ROOT / "bench"
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]
SLOWER_IN_REHEARSAL = 2  # times each job's limit


class Job(NamedTuple):
    name: str
    command: list
    seconds: int  # its own limit
    gigabytes: int = 2  # of GPU memory
    shown: bool = False  # its standard output is printed as it comes


def script(path, *arguments, options):
    return [sys.executable, path, *arguments, *["--rehearse"] * bool(options.emulation)]


def benchmark(bundle, options):
    """T5 1.1 base by op, and against the faster of two compiled PyTorch peers"""
    waiting = ["--wait-for", options.gpu_is_free, *shlex.split(options.benchmark_options)]
    return [Job("benchmark", script(BENCH / "gpu.py", bundle.pawl, *waiting, options=options), 450, shown=True)]


def against_pytorch(names, seconds, options):
    # A rehearsal has no cores to spare for importing PyTorch again and again.
    groups = [names] if options.emulation else [[name] for name in names]
    return [
        Job(" ".join(group), script(HERE / "gpu_full_size.py", *group, options=options), seconds, size, shown=True)
        for group in groups
        for size in [max(MODELS[name].gigabytes for name in group)]
    ]


def t5(bundle, options):
    """T5 1.1 base's loss and gradients against PyTorch, on a full batch and two ragged ones"""
    return against_pytorch(["t5"], 240, options)


def ops(bundle, options):
    """the op table, and short runs of tiny models against the CPU"""
    from gpu_trials import TRIALS

    trial = "import sys, gpu_trials; gpu_trials.TRIALS[sys.argv[1]]()"
    trials = [Job(name, [sys.executable, "-c", trial, name], 120) for name in TRIALS]
    # test_gpu.py and ctest run all of them in the emulation.
    if options.emulation:
        return [Job("op table", [bundle.test_gpu, "op_fill"], 60), trials[-1]]
    return [Job("op table", [bundle.test_gpu], 240), *trials]


def kill(bundle, options):
    """T5 1.1 base ends on the same bytes after a SIGKILL"""
    return [Job("kill", script(HERE / "gpu_kill.py", options=options), 240, shown=True)]


def families(bundle, options):
    """every other family's loss and gradients against PyTorch, at a realistic size"""
    return against_pytorch([name for name in MODELS if name != "t5"], 100, options)


def smollm2(bundle, options):
    """SmolLM2-135M's fine-tuning beside TRL's SFTTrainer, if that is installed"""
    return [Job("smollm2", script(BENCH / "gpu_smollm2.py", bundle.pawl, options=options), 120, shown=True)]


def sanitizer(bundle, options):
    """the op table under compute-sanitizer"""
    cases = [("memcheck", "op_*"), ("memcheck", "*step*"), ("racecheck", "op_*norm*")]
    cases += [(tool, op) for tool in ("racecheck", "synccheck") for op in ("op_attention", "op_attention_grad")]
    return [
        Job(f"{tool} {tests}", [*SANITIZER, tool, bundle.test_gpu, "op_fill" if options.emulation else tests], 300)
        for tool, tests in cases
    ]


def counters(bundle, options):
    """each kernel's instructions and bank conflicts, from Nsight Compute"""
    return [Job("counters", script(BENCH / "gpu_counters.py", bundle.pawl, options=options), 300, shown=True)]


# The most valuable first.
PARTS = {part.__name__: part for part in (benchmark, t5, ops, kill, families, smollm2, sanitizer, counters)}


class Memory:
    """Lets jobs run together as far as they fit in the GPU. One that does not fit runs alone."""

    def __init__(self):
        self.total = self.free = 0.9 * float(ask_gpu("memory.total") or 0) * 2**20 / 1e9 or 8
        self.changed = threading.Condition()

    @contextmanager
    def holding(self, gigabytes):
        share = min(gigabytes, int(self.total))
        with self.changed:
            self.changed.wait_for(lambda: self.free >= share)
            self.free -= share
        try:
            yield
        finally:
            with self.changed:
                self.free += share
                self.changed.notify_all()


class Part:
    """Its archive is written again after each job, in case the machine is lost before the next one ends."""

    def __init__(self, name, check):
        self.name, self.check, self.outcomes = name, check, {}
        self.logs, self.writing = check.bundle.work / "results" / name, threading.Lock()
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir(parents=True)

    def write_archive(self):
        summary = {**self.check.provenance, "part": self.name, "jobs": self.outcomes}
        (self.logs / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
        with tarfile.open(self.check.options.results / f"{self.name}.tar.gz", "w:gz") as archive:
            archive.add(self.logs, self.name)

    def execute(self, job, log):
        seconds = job.seconds * (SLOWER_IN_REHEARSAL if self.check.options.emulation else 1)
        # timeout(1) also ends whatever the command has started.
        command = ["timeout", "--kill-after=5", str(seconds), *job.command]
        with tempfile.TemporaryDirectory(dir=self.check.scratch) as folder, log.open("a", buffering=1) as output:
            environment = {**os.environ, **self.check.environment, "HF_ASSETS_CACHE": f"{folder}/cache"}
            options = dict(stdout=subprocess.PIPE, stderr=output, text=True, errors="replace")
            with Process(command, cwd=folder, env=environment, **options) as process:
                self.check.running.add(process)
                if self.check.stopped:
                    process.terminate()
                for line in process.stdout:
                    output.write(line)
                    if job.shown:
                        print(line, end="", flush=True)
                return process.wait()

    def run_job(self, job):
        log = self.logs / f"{job.name.replace(' ', '-').replace('*', '')}.txt"
        with self.check.memory.holding(job.gigabytes):
            if self.check.stopped:
                return
            started = time.monotonic()
            status = self.execute(job, log)
        text, seconds = log.read_text(errors="replace"), round(time.monotonic() - started)
        verdict = {0: "passed", 77: "UNAVAILABLE", 124: "OUT OF TIME", 127: "NOT INSTALLED"}.get(status, "FAILED")
        if job.command[0] == SANITIZER[0] and "Device not supported" in text:  # as in some sandboxes
            verdict = "UNAVAILABLE"
        # A job that shows its results has usually said why it failed.
        explained = job.shown and "Traceback" not in text and ("FAILED" in text or "MISSED" in text)
        tail = [] if status in (0, 77) or explained else [f"    {line[:200]}" for line in text.splitlines()[-10:]]
        with self.writing:
            print(f"{verdict:14}{seconds:4} s  {self.name}: {job.name}", *tail, sep="\n", flush=True)
            self.outcomes[job.name] = {"verdict": verdict, "seconds": seconds}
            self.write_archive()

    def run(self):
        options = self.check.options
        jobs = [job for job in PARTS[self.name](self.check.bundle, options) if options.only in job.name]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            try:
                list(pool.map(self.run_job, sorted(jobs, key=lambda job: -job.gigabytes)))
            except KeyboardInterrupt:
                self.check.stop()
                raise


class Check:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.memory, self.running, self.stopped = Memory(), set(), False
        self.bundle = Bundle(options.bundle, options.work)
        self.provenance = {"commit": self.bundle.commit}
        print(f"The bundle is of commit {self.bundle.commit}.", flush=True)
        self.compare_sources()
        self.environment = {
            "PAWL_BUILD": str(self.bundle.pawl.parent),
            "PYTHONPATH": ":".join(filter(None, [str(HERE), str(BENCH), os.getenv("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS", "4"),
        }
        if options.emulation:
            self.bundle.use_emulation(options.emulation)
        if options.no_build:
            self.bundle.find_cublas()

    def compare_sources(self):
        changed = self.provenance["sources that differ from the bundle's"] = self.bundle.changed_sources()
        untested = [name for name in changed if self.options.no_build or not name.startswith(PLUG_IN_SOURCES)]
        if untested:
            names = ", ".join(untested[:5]) + " and more" * (len(untested) > 5)
            problem = f"the bundle was not built from this checkout's {names}"
            if not self.options.stale:
                refuse(f"{problem}; run `make bundle` again, or pass --stale to check the bundle as it is")
            print(f"WARNING: {problem}.", flush=True)

    def prepare_gpu(self):
        if not self.options.no_build:
            self.bundle.build_plug_in()
        versions = self.bundle.versions()
        self.provenance |= {"plug-in": "the bundle's" if self.options.no_build else "built here", **versions}
        print(*(f"{name}: {version}" for name, version in versions.items()), sep="; ", flush=True)

    def stop(self):
        """timeout(1) has a process group of its own, which Ctrl-C does not reach."""
        self.stopped = True
        for process in list(self.running):
            process.terminate()

    def run(self):
        """The benchmark's peers compile while the plug-in does, and with --overlap while the other parts run."""
        parts = [Part(name, self) for name in dict.fromkeys(self.options.parts)]
        timed = [part for part in parts if part.name == "benchmark" and (part is parts[0] or self.options.overlap)]
        others = [part for part in parts if part not in timed]
        with ThreadPoolExecutor(1) as background:
            try:
                timing = [background.submit(part.run) for part in timed]
                self.prepare_gpu()
                while self.options.overlap and others:
                    others.pop(0).run()
                self.options.gpu_is_free.touch()
                for started in timing:
                    started.result()
                for part in others:
                    part.run()
            finally:
                self.stop()
        return {f"{part.name}: {job}": outcome["verdict"] for part in parts for job, outcome in part.outcomes.items()}


def parse_options():
    parts = "\n".join(f"  {name:11}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "scripts/gpu-check",
        description=__doc__,
        epilog=f"parts:\n{parts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def path(text):
        return Path(text).resolve()

    add = parser.add_argument
    add("bundle", type=path, help="what `make bundle` wrote")
    add("parts", nargs="*", metavar="part", help="in the order to run them (default: all)")
    add("--results", type=path, metavar="FOLDER", help="for the archives (default: the work folder)")
    add("--work", type=path, metavar="FOLDER", default=ROOT / "build/gpu-check", help="for the bundle and its plug-in")
    add("--only", default="", metavar="TEXT", help="only the jobs whose names contain this")
    add("--no-build", action="store_true", help="use the bundle's plug-in, not one built from this checkout")
    add("--stale", action="store_true", help="go on although the bundle was built from other sources")
    add("--overlap", action="store_true", help="run the other parts while the benchmark's peers compile")
    add("--benchmark-options", default="", metavar="TEXT", help="for bench/gpu.py, as in --benchmark-options=--alone")
    add("--emulation", type=path, metavar="FOLDER", help="rehearse at tiny sizes, with build/emulated as the GPU")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    options.parts, options.results = options.parts or list(PARTS), options.results or options.work
    return options


def scratch_folder():
    """In memory if there is room, since the jobs write tens of gigabytes of checkpoints."""
    memory = Path("/dev/shm")
    roomy = memory.is_dir() and shutil.disk_usage(memory).free > 40e9
    return tempfile.TemporaryDirectory(prefix="pawl-gpu-check-", dir=memory if roomy else None)


def main():
    options, started = parse_options(), time.monotonic()
    options.results.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as scratch:
        options.gpu_is_free = Path(scratch, "gpu-is-free")
        verdicts = Check(options, scratch).run()
    if not verdicts:
        refuse(f"no job's name contains {options.only}")
    failed = [name for name, verdict in verdicts.items() if verdict not in ("passed", "UNAVAILABLE")]
    passed = list(verdicts.values()).count("passed")
    print(f"{passed} of {len(verdicts)} jobs passed in {time.monotonic() - started:.0f} s. Results: {options.results}")
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
