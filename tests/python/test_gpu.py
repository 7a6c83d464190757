"""device=gpu, on the emulation of tests/emulation; and the real plug-in as far as it goes without a GPU."""

import json
import re
import shutil
from pathlib import Path

import harness
import pytest
import yaml
from conftest import unavailable
from family_runs import losses_of, recipe_for
from gpu_trials import TRIALS
from harness import BUILD, ROOT, command_output, pawl, pawl_json, refusal, run_command
from safetensors.torch import load_file
from tiny_runs import ON_TEXT, tensors_of, write_text

SHORT = [*ON_TEXT, "optim.total_steps=2", "eval.steps=0"]


@pytest.fixture
def emulated(monkeypatch):
    if not (BUILD / "emulated/pawl").exists():
        unavailable("the GPU's emulation is not built, since CUDA's headers were not found")
    monkeypatch.setattr(harness, "PAWL", BUILD / "emulated/pawl")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    write_text()


@pytest.fixture
def plug_in():
    if not (BUILD / "pawl-cuda.so").exists():
        unavailable("the GPU plug-in is not built, since nvcc was not found")
    return BUILD / "pawl-cuda.so"


def setting(run, key):
    return yaml.safe_load(Path(run, "config.yaml").read_text())[key]


@pytest.mark.parametrize("trial", TRIALS)
def test_trial(emulated, trial):
    TRIALS[trial]()


def test_without_a_gpu_the_cpu_is_used_unless_the_gpu_is_asked_for():
    write_text()
    assert re.search(
        "device=gpu cannot be used: (NVIDIA's driver|this pawl has no)", refusal(*SHORT, "device=gpu", "out=run")
    )
    assert not Path("run").exists()
    assert "GPU" not in pawl(*SHORT, "out=run").stderr and setting("run", "device") == "cpu"


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"EMULATED_DRIVER": "11040"}, "driver is for CUDA 11.4"),
        ({"EMULATED_CAPABILITY": "70"}, "compute capability 7.0, and this build needs 7.5; build pawl with CUDA 12"),
        ({"EMULATED_GPUS": "0"}, "shows no GPU"),
        ({"EMULATED_MEGABYTES": "20"}, "out of memory"),
        ({"EMULATED_LOST_TERM_FROM": "10000"}, "fails its self-test: matmul in bf16 gives"),
        ({"EMULATED_LOST_LAUNCH": "2"}, "fails its self-test: rms_norm in fp32 gives"),
        ({"EMULATED_LOST_LAUNCH": "3"}, "fails its self-test: attention in bf16 gives"),
    ],
)
def test_a_gpu_that_cannot_be_used_says_why(emulated, machine, cause):
    assert cause in refusal(*SHORT, "device=gpu", "out=run", env=machine)
    assert re.search(f"warning: the GPU is not used: .*{cause}", pawl(*SHORT, "out=run", env=machine).stderr)
    assert setting("run", "device") == "cpu"


def test_a_gpu_that_gets_one_of_the_runs_own_ops_wrong_is_refused(emulated):
    machine = {"EMULATED_LOST_ADDEND": "1"}
    cause = "GPU 0 (emulated GPU) fails its self-test: matmul in "
    assert cause in refusal(*SHORT, "out=refused", env=machine)
    assert not list(Path("refused").glob("checkpoints/*"))
    pawl(*SHORT, "device=cpu", "out=run")
    for words in (["eval", "run"], ["generate", "run", "ab"]):
        assert cause in refusal(*words, "device=gpu", env=machine)


@pytest.mark.parametrize("fault", ["EMULATED_LOST_ADDEND", "EMULATED_LOST_LAUNCH"])
def test_every_rank_tests_its_gpu(emulated, fault):
    machine = {"EMULATED_GPUS": "2", "EMULATED_FAULTY_GPU": "1", fault: "1"}
    assert "rank 1: GPU 1 (emulated GPU) fails its self-test" in refusal(*SHORT, "out=run", ranks=2, env=machine)


def test_a_missing_plug_in_is_named(emulated, monkeypatch):
    monkeypatch.setattr(harness, "PAWL", shutil.copy(harness.PAWL, Path.cwd()))
    assert "has no pawl-cuda.so" in refusal(*SHORT, "device=gpu")


@pytest.mark.parametrize(
    ("capability", "asked", "used"),
    [(90, "auto", "bf16"), (90, "no", "tf32"), (75, "auto", "fp32"), (75, "bf16", "fp32")],
)
def test_precision_follows_the_gpu(emulated, capability, asked, used):
    machine = {"EMULATED_CAPABILITY": str(capability), "PAWL_PRECISION": ""}
    said = pawl(*SHORT, "stop.step=1", f"precision={asked}", "out=run", env=machine).stderr
    assert (setting("run", "device"), setting("run", "precision")) == ("gpu", used)
    assert ("has no bf16" in said) == (asked == "bf16")


@pytest.mark.parametrize("asked", ["auto", "bf16", "no"])
def test_a_build_for_older_gpus_leaves_the_tensor_cores_alone(emulated, asked):
    machine = {"EMULATED_CAPABILITY": "80", "EMULATED_BUILT_FOR": "75", "PAWL_PRECISION": ""}
    said = pawl(*SHORT, "stop.step=1", f"precision={asked}", "out=run", env=machine).stderr
    assert (setting("run", "device"), setting("run", "precision")) == ("gpu", "fp32")
    assert "built for older GPUs than the emulated GPU" in said


@pytest.mark.parametrize(
    ("capability", "built_for", "loaded"), [(90, 90, 90), (90, 80, 80), (120, 90, 80), (86, 75, 75)]
)
def test_the_version_names_the_kernels_that_were_loaded(emulated, capability, built_for, loaded):
    machine = {"EMULATED_CAPABILITY": str(capability), "EMULATED_BUILT_FOR": str(built_for)}
    assert f"multiprocessors, compute_{loaded}, cuBLASLt" in pawl("--version", env=machine).stdout


def test_a_run_outlives_its_gpu(emulated):
    pawl(*SHORT, "stop.step=1", "out=run")
    assert "was on a GPU, and goes on with the CPU" in pawl(*SHORT, "out=run", env={"EMULATED_GPUS": "0"}).stderr
    assert "device=gpu moves it" in pawl(*SHORT, "optim.total_steps=3", "out=run").stderr


def test_idle_gpus_get_a_command_that_uses_them(emulated):
    said = pawl(*SHORT, "stop.step=1", "out=run", env={"EMULATED_GPUS": "2"}).stderr
    (words,) = re.findall(r"1 of this host's 2 GPUs would sit idle.*\n  pawl (.* mesh.data=2)", said)
    said = pawl(*words.split(), "stop.step=2", env={"EMULATED_GPUS": "2"}).stderr
    assert "idle" not in said and "mesh: 2 ranks" in said
    assert "ranks 0 and 1 would share a GPU" in refusal(*SHORT, "out=crowded", ranks=2)


def calls_in(*words):
    shutil.rmtree("run", ignore_errors=True)
    pawl(*ON_TEXT, "eval.steps=0", *words, "out=run", env={"EMULATED_COUNTS": "counts.json"})
    return json.loads(Path("counts.json").read_text())


def test_later_steps_are_graphs_that_allocate_nothing_and_wait_only_for_their_results(emulated):
    short, longer, split, longer_split = (
        calls_in(f"optim.total_steps={steps}", f"optim.grad_acc={parts}")
        for steps, parts in [(3, 1), (4, 1), (2, 2), (3, 2)]
    )
    assert longer["allocations"] == short["allocations"]
    assert longer["launches"] == short["launches"] and longer["graph_launches"] > short["graph_launches"]
    assert longer["waits"] - short["waits"] == longer_split["waits"] - split["waits"] == 3


def test_a_gpu_that_breaks_spoils_no_checkpoint(emulated):
    words = ["optim.total_steps=2", "checkpoint.every_steps=1", "checkpoint.background=false"]
    waits = calls_in(*words)["waits"]
    in_a_save = len(load_file("run/checkpoints/step-2/model.safetensors")) + len(
        load_file("run/checkpoints/step-2/optimizer.safetensors")
    )
    at_the_end = 3  # as memory is released
    for out, wait in (("stepping", waits - at_the_end - in_a_save - 4), ("saving", waits - at_the_end - 9)):
        said = pawl(
            *ON_TEXT, "eval.steps=0", *words, f"out={out}", status=1, env={"EMULATED_FAULT_AT": str(wait)}
        ).stderr
        assert "GPU 0 failed while working: uncorrectable ECC error" in said
        assert ("continues from step 1" if out == "stepping" else "step 2 could not be saved") in said
        assert [path.name for path in Path(out, "checkpoints").glob("step-*[0-9]")] == ["step-1"]
    pawl("train", "out=saving")
    assert tensors_of("saving", 2) == tensors_of("run", 2)


def test_a_gpu_that_breaks_gives_no_result(emulated):
    pawl(*ON_TEXT, "optim.total_steps=1", "device=cpu", "out=run")
    for words in (["eval", "run"], ["generate", "run", "ab", "generate.max_new_tokens=1"]):
        pawl(*words, "device=gpu", env={"EMULATED_COUNTS": "counts.json"})
        in_the_self_test, after_it = 1, json.loads(Path("counts.json").read_text())["last_download"]
        for wait in (in_the_self_test, after_it):
            done = pawl(*words, "device=gpu", status=1, env={"EMULATED_FAULT_AT": str(wait)})
            assert "ECC error" in done.stderr and not done.stdout.strip()


@pytest.mark.parametrize(("ranks", "mesh"), [(3, []), (4, ["mesh.tensor=2", "mesh.shard_weights=always"])])
def test_a_mesh_of_gpus_gives_the_run_of_one(emulated, ranks, mesh):
    words = [*recipe_for("t5"), "optim.name=muon", "optim.total_steps=2", "optim.grad_acc=3", "mesh.exact=true"]
    pawl(*words, "out=one")
    pawl(*words, *mesh, "out=many", ranks=ranks, env={"EMULATED_GPUS": "4"})
    for split in ("train", "eval"):
        assert losses_of("many", split) == pytest.approx(losses_of("one", split), abs=2e-5)
    assert mesh or tensors_of("many", 2) == tensors_of("one", 2)


def test_a_rank_whose_gpu_or_network_breaks_ends_the_others(emulated):
    machine = {"EMULATED_GPUS": "2", "EMULATED_FAULTY_GPU": "1"}
    pawl(*SHORT, "stop.step=1", "out=one", ranks=2, env=machine | {"EMULATED_COUNTS": "counts.json"})
    in_one_step = json.loads(Path("counts.json").read_text())
    for fault, count, cause in [
        ("FAULT_AT", "last_download", "working: uncorrectable ECC error"),
        ("NETWORK_FAULT_AT", "receives", "exchanging tensors (NCCL_DEBUG=WARN tells more): remote process exited"),
    ]:
        machine_at_fault = machine | {f"EMULATED_{fault}": str(in_one_step[count])}
        said = pawl(*SHORT, f"out={fault}", ranks=2, status=1, env=machine_at_fault).stderr
        assert said.count("error:") == 1 and f"rank 1: GPU 1 failed while {cause}" in said
        assert not list(Path(fault, "checkpoints").glob("step-*[0-9]"))


def test_plan_and_profile_go_by_the_gpu(emulated):
    (plan,) = pawl_json("plan", "model.name=t5-v1_1-base", "precision=bf16", env={"EMULATED_MEGABYTES": "16384"})
    assert plan["device"] == "gpu" and plan["fits"] and plan["micro_batches"] > 1
    assert plan["memory"]["total"] <= plan["memory"]["room"] == pytest.approx(0.9 * 16 * 2**30, rel=0.01)
    (profile,) = pawl_json("profile", *ON_TEXT[1:], "profile.steps=1", "out=profile")
    events = json.loads(Path(profile["trace"]).read_text())["traceEvents"]
    # By the emulated GPU's clock, each launch takes 5 ms.
    assert profile["device"] == "gpu" and {round(e["dur"]) for e in events if e["name"] == "matmul"} == {5000}


def test_the_plug_in_loads_without_a_driver_or_nccl(plug_in):
    dynamic = command_output(["readelf", "-dW", "--dyn-syms", plug_in], text=True)
    assert [name for name in re.findall(r"NEEDED.*\[(.*)\]", dynamic) if "cu" in name or "nccl" in name] == [
        re.search(r"libcublasLt\.so\.\d+", dynamic)[0]
    ]
    run_command(["python3", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).pawl_gpu_plug_in", plug_in], check=True)


def test_the_bundle_runs_from_a_bare_folder_on_its_own_libraries(plug_in, monkeypatch):
    run_command([ROOT / "scripts/bundle", BUILD, "bundle.tar.gz"], check=True)
    sources = command_output(["git", "-C", ROOT, "ls-files", "-z"], text=True).split("\0")[:-1]
    assert Path("bundle.tar.gz").stat().st_size + sum((ROOT / name).stat().st_size for name in sources) < 64 * 2**20
    shutil.unpack_archive("bundle.tar.gz", "any where")
    root = Path("any where/pawl").resolve()
    for program in ("bin/pawl", "lib/libpawl.so", "libexec/test_gpu"):
        loaded = re.findall(r"(\S+)\.so\S* => (.*)", command_output(["ldd", root / program], text=True))
        from_outside = {name for name, place in loaded if not place.startswith(str(root))}
        assert "libyaml-0" in dict(loaded) and from_outside <= {"libc", "libm", "libresolv", "libgcc_s", "libstdc++"}
    monkeypatch.setattr(harness, "PAWL", root / "bin/pawl")
    write_text()
    assert pawl_json(*SHORT, "out=run")[-1]["status"] == "complete"
    assert "GPU: in this build" in pawl("--version").stdout
