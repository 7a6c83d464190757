"""Runs conda-forge's llama.cpp, which scripts/python-env installs."""

import json
import math
import os
import re
from pathlib import Path

from harness import pawl_json, run_command

PROGRAMS = Path.home() / ".cache/pawl/llama.cpp/bin"
CHUNK = 64


def run(program, path, *options):
    command = [PROGRAMS / f"llama-{program}", "-m", path, *map(str, options)]
    done = run_command(command, capture_output=True, env=os.environ | {"OMP_THREAD_LIMIT": "1"})  # others would spin
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def reading(text):
    Path("llama-input.txt").write_bytes(text.encode())
    return "-f", "llama-input.txt", "--no-escape"


def tokenize(path, text):
    """Without T5's end token, which this program leaves off."""
    return json.loads(run("tokenize", path, *reading(text), "--ids")[0])


def complete(path, prompt, tokens):
    """The greedy text, without the prompt and the special tokens, which the program prints too."""
    answer = run("simple", path, "-n", tokens, prompt)[0].partition(prompt)[2].removesuffix("\n")
    return re.sub(r"</?s>|<unk>|<pad>|\[PAD\d+\]", "", answer)


def perplexity(path, text, chunks):
    options = ["-c", CHUNK, "-b", CHUNK, "--chunks", chunks, "-t", 1, "--no-warmup", "-fit", "off"]
    for _ in range(20):  # on a busy machine, it may exit before its logging thread has printed the result
        if found := re.search(r"Final estimate: PPL = (\S+)", run("perplexity", path, *reading(text), *options)[1]):
            return float(found[1])
    raise AssertionError("llama-perplexity printed no result")


def pawls_perplexity(model, text, chunks, begin=None):
    """Of the same tokens: the second half of each chunk, whose first token becomes `begin` if the model has one."""
    ids = pawl_json("vocab", "encode", model, text)[0]["ids"]
    rows = [ids[start : start + CHUNK] for start in range(0, chunks * CHUNK, CHUNK)]
    half = CHUNK // 2 + 1
    pairs = [{"input_ids": [row[0] if begin is None else begin, *row[1:half]], "labels": row[half:]} for row in rows]
    Path("chunks.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return math.exp(pawl_json("eval", model, "task=ft", "data.valid=chunks.jsonl", "threads=1")[-1]["loss"])
