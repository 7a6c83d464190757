"""Makes a bundle ready for gpu_check.py: unpacks it, compares it with the checkout, and gives it a plug-in."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import ROOT, run_command

PLUG_IN_SOURCES = "src/backend/cuda/"


def refuse(reason):
    print(f"gpu-check: {reason}", file=sys.stderr, flush=True)
    raise SystemExit(2)


def output_of(*command):
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = run_command(command, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def run_or_refuse(*command):
    if not shutil.which(command[0]):
        refuse(f"{command[0]} is not installed")
    done = run_command(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        refuse(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


def ask_gpu(field):
    """Of the first GPU."""
    return output_of("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits").partition("\n")[0]


def source_digests():
    """Of the files that scripts/bundle lists."""
    paths = [path for folder in ("include", "src", "tests/support") for path in (ROOT / folder).rglob("*")]
    paths = [path for path in [*paths, ROOT / "tests/unit/test_gpu.c"] if path.is_file()]
    return {str(path.relative_to(ROOT)): hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)}


class Bundle:
    def __init__(self, archive, work):
        self.work, self.root = work, work / "pawl"
        self.pawl, self.test_gpu = self.root / "bin/pawl", self.root / "libexec/test_gpu"
        self.plug_in = self.root / "lib/pawl/pawl-cuda.so"
        shutil.rmtree(self.root, ignore_errors=True)
        work.mkdir(parents=True, exist_ok=True)
        run_or_refuse("tar", "-C", work, "-xzf", archive)
        if not (self.root / "share/pawl/commit").exists():
            refuse(f"{archive} does not name its commit; `make bundle` writes one that does")
        self.commit = (self.root / "share/pawl/commit").read_text().strip()
        lines = (self.root / "share/pawl/sources.sha256").read_text().splitlines()
        self.sources = {name: digest for digest, name in (line.split(maxsplit=1) for line in lines)}

    def changed_sources(self):
        ours = source_digests()
        return sorted(name for name in ours | self.sources if ours.get(name) != self.sources.get(name))

    def build_plug_in(self):
        """Goes by the sources' contents, since a checkout that is copied to the machine again has new dates."""
        targets = os.environ.get("PAWL_CUDA_TARGETS") or ask_gpu("compute_cap").replace(".", "")
        if not targets:
            refuse("this needs a GPU, and nvidia-smi shows none")
        folder, started = self.work / "cuda", time.monotonic()
        built, stamp, wanted = folder / "pawl-cuda.so", folder / "built-from", repr([targets, source_digests()])
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            version = output_of(self.pawl, "--version").split()[1]
            options = [f"-DPAWL_VERSION={version}", f"-DPAWL_CUDA_TARGETS={targets}"]
            generator = ["-G", "Ninja"] if shutil.which("ninja") else []
            run_or_refuse("cmake", "-S", ROOT / PLUG_IN_SOURCES, "-B", folder, *generator, *options)
            run_or_refuse("cmake", "--build", folder, "-j", str(os.cpu_count()))
            stamp.write_text(wanted)
            print(
                f"Built the plug-in for compute capability {targets} in {time.monotonic() - started:.0f} s.", flush=True
            )
        self.plug_in.parent.mkdir(exist_ok=True)
        shutil.copy(built, self.plug_in)

    def find_cublas(self):
        """A plug-in from another machine may have to use the cuBLASLt beside nvcc, or PyTorch's."""
        if "not found" not in output_of("ldd", self.plug_in):
            return
        folders = [Path(nvcc).resolve().parents[1] / "lib64" for nvcc in [shutil.which("nvcc")] if nvcc]
        if wheels := importlib.util.find_spec("nvidia"):
            folders += [lib for place in wheels.submodule_search_locations for lib in Path(place).glob("cu*/lib")]
        if found := [str(folder) for folder in folders if any(folder.glob("libcublasLt.so.*"))]:
            os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.getenv("LD_LIBRARY_PATH"), *reversed(found)]))

    def use_emulation(self, folder):
        """Those programs load the plug-in and the stand-in for the driver that lie beside them."""
        for program in (self.pawl, self.test_gpu):
            program.unlink()
            program.symlink_to(folder / program.name)

    def versions(self):
        """Refuses to go on without a usable GPU."""
        run = run_command([self.pawl, "--version"], capture_output=True, text=True)
        gpu = run.stdout.rpartition("GPU: ")[2].strip()
        if not gpu[:1].isdigit():
            refuse(f"pawl has no GPU to use: {gpu}{run.stderr}")
        found = {"GPU": gpu, "driver": ask_gpu("driver_version")}
        found["nvcc"] = "".join(re.findall(r", V(\S+)", output_of("nvcc", "--version")))
        for package in ("torch", "transformers", "triton"):
            found[package] = next((d.version for d in importlib.metadata.distributions(name=package)), "")
        return {name: version or "none" for name, version in found.items()}
