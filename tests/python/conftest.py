"""Fixtures for the tests that run the built program beside transformers, PyTorch and the other references."""

import functools
import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from harness import BUILD, PAWL, ROOT, run_command

# The workers already fill the cores, and PyTorch's threads would spin while they wait for one.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
# So that device=auto means the CPU. A real GPU has `make gpu-check`.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# A shell ignores SIGINT in its background jobs, and so would every test of Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
# `import pawl` gives the checkout's package, over the library that was built.
sys.path.insert(0, str(ROOT / "python"))
os.environ["PAWL_LIBRARY"] = str(BUILD / "libpawl.so")


def pytest_collection_finish():
    """Otherwise each full collection would walk through all of PyTorch and transformers."""
    gc.freeze()


def unavailable(reason):
    """Skips visibly, except under CI, which has everything but a GPU."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        unavailable(f"there is no {folder}")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """hub_model("google-t5/t5-small") is that model's folder, downloaded by huggingface_hub."""
    from huggingface_hub import hf_hub_download, list_repo_files

    # File by file, as transformers does: snapshot_download lists a commit recursively, which a mirror may not.
    @functools.cache
    def download(name, weights=True):
        endings = (".json", ".model", ".txt", *(["model.safetensors"] if weights else []))
        try:
            files = [file for file in list_repo_files(name) if file.endswith(endings) and "/" not in file]
            (folder,) = {Path(hf_hub_download(name, file)).parent for file in files}
            return folder
        except Exception as error:
            unavailable(f"the hub did not give {name}: {error}")

    return download


@pytest.fixture
def duckdb():
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": ["one"]}), "probe.parquet")
    if b"was not found" in run_command([PAWL, "inspect", "probe.parquet"], capture_output=True).stderr:
        unavailable("DuckDB's library is not installed")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keeps the tests' indexes and unpacked archives out of the user's cache."""
    os.environ["HF_ASSETS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
