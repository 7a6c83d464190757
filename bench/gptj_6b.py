"""A slim checkpoint of mesh-transformer-jax with GPT-J-6B's shapes and made-up values: the memory that converting it
and generating from it take. It needs 14 GB of memory, 14 GB of disk and GPT-2's tokenizer, and exits 1 on a miss.

python bench/gptj_6b.py [--folder DIR] [--layers 28] [--width 4096]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

BUILD = Path(__file__).resolve().parents[1] / "build"
LAYERS, WIDTH, HEADS, VOCABULARY, SHARDS, FILES = 28, 4096, 16, 50400, 8, 16
TARGET_CONVERT_GB, TARGET_GENERATE_GB = 2, 14
NEW_TOKENS = 8


def shapes_in_shard(layers: int, width: int) -> list[tuple[int, ...]]:
    part, rows = width // SHARDS, VOCABULARY // SHARDS
    attention = [(width, part), (width, part), (width, part), (part, width)]
    feed_forward = [(4 * part,), (width, 4 * part), (width,), (4 * part, width)]
    norm = [(width,), (width,)]
    return [(width,), (rows, width), *(attention + feed_forward + norm) * layers, (rows,), (width, rows), *norm]


def write_checkpoint(folder: Path, layers: int, width: int) -> None:
    """The shards are links to one set of files, which saves seven eighths of the time and the disk."""
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)
    pool = (values.view(np.uint32) >> 16).astype(np.uint16)
    shapes = shapes_in_shard(layers, width)
    for shard in range(SHARDS):
        (folder / f"shard_{shard}").mkdir(parents=True)
    for file, places in enumerate(np.array_split(np.arange(len(shapes) + 1), FILES)):
        arrays: list[Any] = [
            np.resize(np.roll(pool, i), shapes[i]).view("V2") if i < len(shapes) else np.int32(0) for i in places
        ]
        np.savez(folder / "shard_0" / f"{file}.npz", *arrays)
        for shard in range(1, SHARDS):
            os.link(folder / "shard_0" / f"{file}.npz", folder / f"shard_{shard}" / f"{file}.npz")


def measure(target_gb: int, *words: object) -> tuple[Any, bool]:
    """Runs pawl, and returns its result and whether it met the target."""
    started = time.perf_counter()
    process = subprocess.Popen([BUILD / "pawl", *map(str, words), "--json"], stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{process.args!r} ended with status {process.returncode}")
    peak_gb, seconds = usage.ru_maxrss * 1024 / 1e9, time.perf_counter() - started
    met = peak_gb < target_gb
    print(f"{words[0]}: {peak_gb:.2f} GB ({'under' if met else 'MISSES'} {target_gb} GB), {seconds:.1f} s")
    return json.loads(output), met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", default=BUILD, help="where to keep the files meanwhile")
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--width", type=int, default=WIDTH)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        step, converted, config = (Path(scratch) / name for name in ("step_383500", "converted", "config.json"))
        write_checkpoint(step, options.layers, options.width)
        sizes = {"layers": options.layers, "d_model": options.width, "n_heads": HEADS, "n_vocab": VOCABULARY}
        config.write_text(json.dumps(sizes | {"seq": 2048, "pe": "rotary", "norm": "layernorm"}))
        named = [] if (options.layers, options.width) == (LAYERS, WIDTH) else [f"model.config={config}"]

        folder, converts = measure(TARGET_CONVERT_GB, "convert", step, converted, "dtype=bf16", *named)
        shutil.rmtree(converted)
        length = f"generate.max_new_tokens={NEW_TOKENS}"
        made, generates = measure(TARGET_GENERATE_GB, "generate", step, "Hi", length, *named)
    print(f"{folder['parameters']:,} parameters; {len(made['ids'])} tokens were made")
    sys.exit(not (converts and generates))


if __name__ == "__main__":
    main()
