"""The wheel in build/dist: in a fresh Debian root that has only Python, and on this machine beside MPI and PyTorch.

`make test-wheel` runs this as root, in a mount namespace of its own. In the fresh root, everything runs as nobody."""

import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from endless_runs import ENDLESS, saved_step, steady_log, steps_logged
from harness import BUILD, ROOT, Process, launcher, run_command, wait_until
from mock_hub import MockHub
from tiny_runs import ON_TEXT, files_of, sentences, tensors_of, write_text

(WHEEL,) = BUILD.glob("dist/pawl_trainer-*-py3-none-manylinux*.whl")
del os.environ["PAWL_LIBRARY"]  # conftest.py names the checkout's
NOBODY = 65534
DEBIAN_CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"


def output(*command, status=0, **options):
    done = run_command(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * (status != 0)


class Root:
    """The working folder is its /work."""

    def __init__(self, folder):
        self.folder = folder

    def command(self, *words, **variables):
        variables = {"HOME": "/home/user", "PATH": "/home/user/my venv/bin:/usr/bin"} | variables
        environment = ["env", "--ignore-environment", "--chdir=/work", *map("=".join, variables.items())]
        return ["chroot", f"--userspec={NOBODY}:{NOBODY}", self.folder, *environment, *words]

    def output(self, *words, status=0, **variables):
        return output(*self.command(*words, **variables), status=status)

    def install(self, requirement):
        self.output("python", "-m", "pip", "install", "--no-index", "--find-links=/wheels", requirement)


@pytest.fixture(scope="module")
def fresh_root(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("root"))
    output("debootstrap", "--variant=minbase", "--include=python3,python3-venv", "bookworm", root.folder)
    root.folder.chmod(0o755)
    wanted = ["--python-version=3.11", "--only-binary=:all:", f"{WHEEL}[parquet]"]
    output(sys.executable, "-m", "pip", "download", "--dest", root.folder / "wheels", *wanted)
    for name in ("work", "home/user"):
        (root.folder / name).mkdir()
        os.chown(root.folder / name, NOBODY, NOBODY)
    output("mount", "-t", "proc", "proc", root.folder / "proc")
    root.output("python3", "-m", "venv", "/home/user/my venv")
    root.install("pawl-trainer")
    yield root
    output("umount", root.folder / "proc")
    shutil.rmtree(root.folder)


@pytest.fixture
def root(fresh_root):
    os.chown(".", NOBODY, NOBODY)
    output("mount", "--bind", ".", fresh_root.folder / "work")
    write_text()
    yield fresh_root
    output("umount", fresh_root.folder / "work")


def test_the_root_has_no_compiler_no_mpi_and_none_of_the_libraries(root):
    names = [path.name for path in [*root.folder.glob("usr/bin/*"), *root.folder.glob("usr/lib/*/*")]]
    assert "python3" in names
    assert not [name for name in names if name.startswith(("gcc", "cc", "mpirun", "libmpi", "libcurl", "libsentence"))]
    assert "MPI: its library was not found" in root.output("pawl", "--version")
    assert "several ranks need MPI" in root.output("pawl", *ON_TEXT, "mesh.data=2", status=2)


FROM_PYTHON = "import pawl, sys; pawl.train(dict(word.split('=') for word in sys.argv[2:]))"


@pytest.mark.parametrize("program", [["pawl"], ["python", "-c", FROM_PYTHON]], ids=["command", "package"])
def test_it_trains_is_killed_resumes_to_the_same_bytes_and_generates(root, program):
    words = [*ENDLESS, "checkpoint.every_steps=5"]
    with Process(root.command(*program, *words, "out=run"), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        wait_until(lambda: saved_step() >= 10, job)
        job.kill()
    step = max(steps_logged(), saved_step()) + 7
    root.output(*program, *words, "out=run", f"stop.step={step}")
    root.output("pawl", *words, "out=unbroken", f"stop.step={step}")
    assert tensors_of("run", step) == tensors_of("unbroken", step) and steady_log("run") == steady_log("unbroken")

    answer = json.loads(root.output("pawl", "generate", "unbroken", "abc", "generate.max_new_tokens=5", "--json"))
    script = "import pawl; print(pawl.load('run').complete(['abc'], max_new_tokens=5)[0]['ids'])"
    assert json.loads(root.output("python", "-c", script)) == answer["ids"] != []


def test_the_command_is_the_native_program_and_saves_on_a_signal(root):
    with Process(root.command("pawl", *ENDLESS, "out=run"), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        wait_until(steps_logged, job)
        assert os.readlink(f"/proc/{job.pid}/exe").endswith("site-packages/pawl/bin/pawl")
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    assert saved_step() == steady_log("run")[-1]["step"]


def test_the_extra_brings_what_parquet_needs(root):
    pyarrow.parquet.write_table(pyarrow.table({"text": sentences(200)}), "text.parquet")
    words = [*ON_TEXT, "data.train=text.parquet"]
    assert "pip install" in root.output("pawl", *words, "out=refused", status=1)
    root.install("pawl-trainer[parquet]")
    root.output("pawl", *words, "out=command")
    root.output("python", "-c", f"{FROM_PYTHON}; import duckdb; duckdb.sql('SELECT 1').show()", *words, "out=package")
    root.output("pawl", *ON_TEXT, "out=text")
    assert tensors_of("command", 6) == tensors_of("package", 6) == tensors_of("text", 6)


@pytest.mark.parametrize(
    "place",
    [
        "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "etc/ssl/ca-bundle.pem",
        "home/user/my venv/lib/python3.11/site-packages/certifi/cacert.pem",
    ],
)
def test_certificates_are_found_where_other_systems_keep_them(root, place):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out ca -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    output("openssl", *request.split())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca", "key")
    (root.folder / DEBIAN_CERTIFICATES).unlink(missing_ok=True)
    (root.folder / place).parent.mkdir(parents=True, exist_ok=True)
    with MockHub(tls=tls) as hub:
        hub.publish("models/me/tiny", files_of(ROOT / "tests/stored-runs/v1/run/checkpoints/step-5"))
        words = ["pawl", "generate", "me/tiny", "the", "generate.max_new_tokens=2"]
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": "/work/cache"}
        assert "certificate" in root.output(*words, status=1, **variables)
        shutil.copy("ca", root.folder / place)
        root.output(*words, **variables)
    (root.folder / place).unlink()


def test_every_bundled_library_has_its_licence():
    names = zipfile.ZipFile(WHEEL).namelist()
    (listing,) = [name for name in names if name.endswith("auditwheel.cdx.json")]
    packages = {part["name"] for part in json.loads(zipfile.ZipFile(WHEEL).read(listing))["components"][1:]}
    licences = {Path(name).name for name in names if "/licenses/bundled/" in name}
    assert len(packages) > 10 and packages | {"libarchive-dev", "libexpat1-dev", "LGPL-2.1"} <= licences


def new_environment(folder, requirement, **variables):
    """Its programs' folder."""
    output(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    output(*pip, "install", "--no-cache-dir", requirement, env=os.environ | variables)
    return folder / "bin"


@pytest.fixture(scope="module")
def beside_pytorch(tmp_path_factory):
    programs = new_environment(tmp_path_factory.mktemp("venv"), WHEEL)
    (packages,) = programs.parent.glob("lib/*/site-packages")
    (packages / "references.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "nvidia").symlink_to(Path(sysconfig.get_path("purelib"), "nvidia"))
    return programs


BOTH = """
import sentencepiece, ssl, sys, transformers
from pawl.torch import Trainer

ssl.create_default_context()
assert str(pawl._library.library_path()).startswith(sys.prefix)
pawl.train(dict(word.split("=") for word in sys.argv[2:]), out="run", precision="fp32")
ids = torch.tensor([transformers.AutoTokenizer.from_pretrained("run/model").encode("abc def")])
with torch.no_grad():
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained("run/model")(ids, labels=ids).loss
    torch.testing.assert_close(Trainer({"model.name": "run", "precision": "fp32"})(ids, labels=ids).loss, theirs)
"""


@pytest.mark.parametrize("order", ["pawl, torch", "torch, pawl"])
def test_it_works_beside_pytorch_in_either_order(beside_pytorch, order):
    write_text()
    output(beside_pytorch / "python", "-c", f"import {order}{BOTH}", *ON_TEXT)


def test_the_adapter_runs_the_harnesss_command(beside_pytorch):
    write_text()
    output(beside_pytorch / "pawl", *ON_TEXT, "out=run")
    data = {"dataset_path": "text", "dataset_kwargs": {"data_files": "text.txt", "cache_dir": "cache"}}
    task = {"task": "mine", "test_split": "train", "output_type": "loglikelihood_rolling", "doc_to_target": "text"}
    Path("mine.yaml").write_text(json.dumps(task | data | {"doc_to_text": ""}))
    words = "-m pawl.lm_eval --model pawl --model_args pretrained=run,threads=1 --tasks mine.yaml --limit 3"
    assert "bits_per_byte" in output(
        beside_pytorch / "python", *words.split(), env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )


def test_a_mesh_uses_this_machines_mpi(beside_pytorch):
    write_text()
    command = [beside_pytorch / "pawl", *ENDLESS, "stop.step=3"]
    output(*command, "out=alone")
    output(*command, "out=own", "mesh.data=2")
    output(*launcher(2), *command, "out=launched", "mesh.data=2")
    assert tensors_of("alone", 3) == tensors_of("own", 3) == tensors_of("launched", 3)


def test_the_gpu_plug_in_finds_cublas_among_pytorchs_packages(beside_pytorch):
    plug_ins = list(beside_pytorch.parent.glob("lib/*/site-packages/pawl/lib/pawl/pawl-cuda.so"))
    if not plug_ins:
        pytest.skip("the wheel was built without nvcc")
    assert "GPU: not in this build" not in output(beside_pytorch / "pawl", "--version")
    script = f"import ctypes; ctypes.CDLL('{plug_ins[0]}').pawl_gpu_plug_in; print(open('/proc/self/maps').read())"
    loaded = output(beside_pytorch / "python", "-c", script, env=os.environ | {"LD_LIBRARY_PATH": ""})
    assert f"{os.path.realpath(sysconfig.get_path('purelib'))}/nvidia/cu13/lib/libcublasLt" in loaded


def test_pip_builds_it_from_a_git_url():
    """What has been committed, without the GPU plug-in, which takes longer than all the rest."""
    flags = f"{os.environ.get('CMAKE_ARGS', '')} -DPAWL_CUDA=OFF"
    programs = new_environment(Path("venv").resolve(), f"git+file://{ROOT}", CMAKE_ARGS=flags)
    write_text()
    output(programs / "pawl", *ON_TEXT, "out=command")
    output(programs / "python", "-c", FROM_PYTHON, *ON_TEXT, "out=package")
    assert tensors_of("command", 6) == tensors_of("package", 6)
    assert "MPI: Open MPI" in output(programs / "pawl", "--version")
    assert files_of("venv/share/pawl/recipes") == files_of(ROOT / "recipes")
