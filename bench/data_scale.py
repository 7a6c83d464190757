"""Start-up, resume and memory on 100 MB and 1 GB of text, plain and gzipped, indexed and streamed. Each figure is of
one whole command that takes one step of a tiny model and saves. It needs 3 GB of disk, and exits 1 if a target is
missed.

python bench/data_scale.py TEXT [--megabytes 100 1000]
"""

import argparse
import ctypes
import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import BUILD, PAWL, Process, output_of, print_header, print_row, timed, verdict

TARGET_RESUME_SECONDS = 2.0
TARGET_INDEXING = 3.0  # times a plain read of the text (taken as 1 GB/s at best), beyond 2 s that any start may take
TARGET_MEMORY_MIB = 100
TRUSTED_AGE_SECONDS = 2  # pawl trusts a file's timestamps only once they are that old
INPUT_LENGTH, BLOCK_BYTES, ROUND_BYTES = 512, 32 * 568, 64 * 2**20
SHAPE = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_heads": 1, "num_layers": 1, "num_decoder_layers": 1}
MODEL = ["model.name=t5-tiny", *(f"model.overwrite.{key}={size}" for key, size in SHAPE.items())]


def write_corpus(words: list[str], size: int, path: Path) -> None:
    """Lines of about 440 bytes, each with its own number so that none is a copy of another; and the same gzipped."""
    chance = random.Random(0)
    lines = [" ".join(chance.choices(words, k=chance.randint(10, 130))) for _ in range(20_000)]
    with open(path, "wb") as plain, gzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:
        first = 0
        while plain.tell() < size:
            text = "".join(f"{first + number} {line}\n" for number, line in enumerate(lines)).encode()
            plain.write(text)
            packed.write(text)
            first += len(lines)


def reading_seconds(path: Path) -> float:
    started = time.perf_counter()
    with gzip.open(path) if path.suffix == ".gz" else open(path, "rb") as file:
        while file.read(2**20):
            pass
    return time.perf_counter() - started


def train(*words: str) -> tuple[float, float]:
    """Its seconds, and its peak memory in MiB."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    seconds, peak = timed(lambda: Process([PAWL, "train", *words], **quiet).wait_for_peak_bytes())
    return seconds, peak / 2**20


def move_deep(checkpoint: Path, size: int, streamed: bool) -> None:
    """Puts the cursor nine tenths through the epoch, where hours of training would have brought it."""
    path = checkpoint / "pawl-manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    (cursor,) = manifest["state"]["data_cursor"]["sources"]
    cursor |= {"round": int(0.9 * size / ROUND_BYTES)} if streamed else {"block": int(0.9 * size / BLOCK_BYTES)}
    cursor |= {"window": 1}
    text = (json.dumps(manifest, indent=2)[:-2] + ",\n").encode()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    path.write_bytes(text + b'  "checksum": "%016x"\n}\n' % xxh3(text, ctypes.c_size_t(len(text))))


def measure(path: Path, size: int, streamed: bool, scratch: Path) -> bool:
    run, cache = scratch / "run", scratch / "cache"
    for folder in run, cache:
        shutil.rmtree(folder, ignore_errors=True)
    words = [*MODEL, f"model.tokenizer={scratch}/vocabulary", f"data.train={path}", f"data.input_length={INPUT_LENGTH}"]
    words += ["optim.batch_size=1", "optim.epochs=1", "eval.every_minutes=0", *["data.index_gb=0"] * streamed]
    reading = reading_seconds(path)
    start, start_memory = train(*words, f"out={run}", "stop.step=1")
    cached = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
    move_deep(run / "checkpoints/step-1", size, streamed)
    train(f"out={run}", "stop.step=2")  # a run that had come so far would have cached its round
    resume, resume_memory = train(f"out={run}", "stop.step=3")
    shutil.rmtree(cache, ignore_errors=True)  # a small corpus has none
    rebuilt, _ = train(f"out={run}", "stop.step=4")
    memory = max(start_memory, resume_memory)
    met = resume < TARGET_RESUME_SECONDS and start < 2 + TARGET_INDEXING * max(reading, size / 1e9)
    met &= memory < TARGET_MEMORY_MIB
    cells = [f"{size / 1e6:,.0f} MB{', gzipped' * (path.suffix == '.gz')}", "streamed" if streamed else "indexed"]
    cells += [f"{seconds:.1f} s" for seconds in (reading, start, resume, rebuilt)]
    print_row(*cells, f"{memory:.0f} MiB", f"{cached / 1e6:,.0f} MB", verdict(met))
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        scratch = Path(name)
        os.environ["HF_ASSETS_CACHE"] = str(scratch / "cache")
        vocabulary = ["vocab", "train", f"{scratch}/vocabulary", f"data.train={options.text}", "vocab.size=2000"]
        output_of(PAWL, *vocabulary)
        seconds = "Reading it", "First start", "Resume", "Without the cache"
        print_header("Text", "Order", *seconds, "Memory", "Cache", "Targets")
        for megabytes in options.megabytes:
            path = scratch / "corpus.txt"
            with ProcessPoolExecutor(1) as apart:  # a child's peak memory is never below this process's
                apart.submit(write_corpus, options.text.read_text().split(), megabytes * 10**6, path).result()
            changed = max(file.stat().st_ctime for file in scratch.glob("corpus.txt*"))
            while time.time() < changed + TRUSTED_AGE_SECONDS:
                time.sleep(0.05)
            for stored in path, Path(f"{path}.gz"):
                for streamed in False, True:
                    met &= measure(stored, path.stat().st_size, streamed, scratch)
    sys.exit(not met)


if __name__ == "__main__":
    main()
