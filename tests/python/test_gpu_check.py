"""scripts/gpu-check, rehearsed in the emulation, with stand-ins for the tools of a machine that has a GPU."""

import json
import os
import shutil
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from conftest import unavailable
from gpu_check import PARTS
from gpu_full_size import TOLERANCES, errors_of, judge, norm_of
from gpu_models import MODELS
from harness import BUILD, ROOT, command_output, run_command

COUNTERS = """==PROF== Connected
"ID","Kernel Name","Block Size","Grid Size","Metric Name","Metric Unit","Metric Value"
"0","void kernel<Norm>(T1)","(128, 1, 1)","(10, 1, 1)","gpu__time_duration.sum","ns","2,000"
"0","void kernel<Norm>(T1)","(128, 1, 1)","(10, 1, 1)","smsp__inst_executed.sum","inst","4,000"
"""
# Each also notes how it was called. nvcc itself takes a minute, and has built this plug-in already.
STAND_INS = {
    "nvidia-smi": 'case "$1" in *compute_cap) echo 9.0;; *driver_version) echo 580.1;; *) echo 81559;; esac',
    "cmake": f'[ "$1" != --build ] || {{ mkdir -p "$2" && cp "{BUILD}/pawl-cuda.so" "$2"; }}',
    "compute-sanitizer": 'shift 4; exec "$@"',
    "ncu": f'until [ "$1" = --log-file ]; do shift; done; echo \'{COUNTERS}\' >"$2"; shift 2; exec "$@"',
    "make": "exit 1",
    "python3": f'exec "{sys.executable}" "$@"',
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not (BUILD / "emulated/pawl").exists() or not (BUILD / "pawl-cuda.so").exists():
        unavailable("the GPU plug-in and its emulation are not built, since nvcc was not found")
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    run_command([ROOT / "scripts/bundle", BUILD, path], check=True)
    return path


def stand_in(tool, body):
    Path("tools", tool).write_text(f'#!/bin/sh\necho "$@" >>"{Path.cwd()}/{tool}.calls"\n{body}\n')
    Path("tools", tool).chmod(0o755)


@pytest.fixture
def check(bundle, monkeypatch):
    """Runs the script in a copy of the checkout, without its history."""
    for folder in ("bench", "include", "scripts", "src", "tests/python", "tests/support", "tests/unit"):
        shutil.copytree(ROOT / folder, Path("checkout", folder))
    Path("tools").mkdir()
    for tool, body in STAND_INS.items():
        stand_in(tool, body)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/tools:{os.environ['PATH']}")
    monkeypatch.setenv("PEER_BACKEND", "eager")  # Inductor would take a minute
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("PAWL_CUDA_TARGETS", raising=False)

    def run(*words, status=0):
        command = ["checkout/scripts/gpu-check", bundle, *words, "--results", "out", "--emulation", BUILD / "emulated"]
        done = run_command(command, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def summary_of(part):
    with tarfile.open(f"out/{part}.tar.gz") as archive:
        return json.load(archive.extractfile(f"{part}/summary.json"))


def builds():
    return Path("cmake.calls").read_text().count("--build")


def test_every_part_passes_and_leaves_one_archive(check):
    said = check()
    assert sorted(os.listdir("out")) == sorted(f"{part}.tar.gz" for part in PARTS)
    commit = command_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    for summary in map(summary_of, PARTS):
        assert summary["commit"].startswith(commit) and commit in said
        assert summary["GPU"].startswith("1 of emulated GPU") and summary["driver"] == "580.1"
        lacks_peer = summary["part"] == "smollm2" and not find_spec("trl")
        assert {job["verdict"] for job in summary["jobs"].values()} == {"UNAVAILABLE" if lacks_peer else "passed"}
    assert all(f"ok {name}, ragged, {precision}" in said for name in MODELS for precision in TOLERANCES)
    assert said.index("attention_grad") < said.index("| PyTorch, eager") < said.index("| PyTorch, sdpa")
    assert "| <Norm>(T1) | 40 | 1 | 0.002 | 100 |" in said
    assert builds() == 1 and "-DPAWL_CUDA_TARGETS=90" in Path("cmake.calls").read_text()
    assert not Path("make.calls").exists()


def test_a_bundle_of_other_sources_is_refused_and_the_plug_in_follows_the_checkout(check):
    quick = ["sanitizer", "--only", "racecheck op_*norm"]
    check(*quick)
    check(*quick)
    assert builds() == 1
    Path("checkout/src/backend/cuda/kernels/new.cu").write_text("\n")
    assert "this checkout's src/backend/cuda/kernels/new.cu" in check(*quick, "--no-build", status=2)
    check(*quick)
    assert builds() == 2
    Path("checkout/src/base/error.c").write_text("\n")
    assert "this checkout's src/base/error.c;" in check(*quick, status=2)
    assert "WARNING" in check(*quick, "--stale", "--no-build") and builds() == 2


def test_a_failing_job_fails_the_check_and_loses_no_other(check):
    stand_in("compute-sanitizer", '[ "$4" != synccheck ] || { echo Barrier error; exit 1; }')
    said = check("benchmark", "sanitizer", "--no-build", "--overlap", "--benchmark-options=--alone", status=1)
    assert said.index("Barrier error") < said.index("| pawl |") and "PyTorch" not in said
    for name, job in summary_of("sanitizer")["jobs"].items():
        assert job["verdict"] == ("FAILED" if name.startswith("synccheck") else "passed")
    assert not Path("cmake.calls").exists()


@pytest.mark.parametrize(
    ("precision", "loss", "factors", "passes"),
    [
        ("bf16", 1.001, (1.01, 0.95), True),
        ("bf16", 1.01, (1, 1), False),
        ("bf16", 1, (1, 0.8), False),
        ("bf16", 1, (1, float("nan")), False),
        ("bf16", 1, (-1, 1), False),
        ("fp32", 1, (1, 1.001), False),
    ],
)
def test_a_wrong_loss_or_tensor_is_noticed(precision, loss, factors, passes):
    exact = {"large": torch.ones(100).double(), "small": torch.full([100], 1e-3).double()}

    def errors(loss, factors):
        gradients = {name: exact[name] * factor for name, factor in zip(exact, factors, strict=True)}
        return errors_of(loss, norm_of(gradients), gradients, 1, exact)

    theirs = errors(1, (1.01, 1.01) if precision == "bf16" else (1, 1))
    assert judge("", precision, errors(loss, factors), theirs) == passes


def test_the_two_peers_compute_the_same(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from peer import fresh_model
    from peer_gpu import IMPLEMENTATIONS

    logits = []
    for implementation in IMPLEMENTATIONS.values():
        torch.manual_seed(0)
        model = fresh_model("t5-tiny", 50, implementation)
        logits.append(model(input_ids=torch.randint(50, (2, 9)), labels=torch.randint(50, (2, 5))).logits)
    torch.testing.assert_close(*logits)
