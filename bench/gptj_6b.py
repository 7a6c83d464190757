"""A slim checkpoint of mesh-transformer-jax with GPT-J-6B's shapes and made-up values: the memory that converting it
and generating from it take. It needs 14 GB of memory, 14 GB of disk and GPT-2's tokenizer, and exits 1 on a miss.

python bench/gptj_6b.py [--folder DIR] [--layers 28] [--width 4096]
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from measure import BUILD, GB, PAWL, Process, Verdicts, conclude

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


def measure(target_gb: int, *words: object) -> tuple[Any, Verdicts]:
    """Runs pawl, and returns its result and whether it met the target."""
    started = time.perf_counter()
    process = Process([PAWL, *words, "--json"], stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read()
    peak_gb, seconds = process.wait_for_peak_bytes() / GB, time.perf_counter() - started
    claim = f"{words[0]} takes {peak_gb:.2f} GB (target {target_gb}), and {seconds:.1f} s"
    return json.loads(output), {claim: peak_gb < target_gb}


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
    conclude(converts | generates)


if __name__ == "__main__":
    main()
