"""Writes the tiny run folders that later releases must continue: python tests/stored-runs/make.py tests/stored-runs/vN

Each run is stopped in the middle. FOLDER/unbroken.jsonl is the log of FOLDER/run taken to its end, and FOLDER/NAME.json
is what `pawl eval` said of each other run. Write a set for each new format version, with the tests' Python environment.
The runs of version_1_cases.py go into v1/cases, and need PAWL_BUILD to be a build of that release.
Runs that exist are left alone, since one that has been released must never change.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sentencepiece

ROOT = Path(__file__).resolve().parents[2]
PAWL = Path(os.environ.get("PAWL_BUILD", ROOT / "build")).resolve() / "pawl"
CORPUS = ROOT / "tests/stored-runs/corpus.txt"
sys.path.append(str(ROOT / "tests/python"))

SHAPE = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_heads": 1, "num_layers": 1, "num_decoder_layers": 1}
T5 = [
    "model.name=t5-tiny",
    *(f"model.overwrite.{key}={value}" for key, value in SHAPE.items()),
    "model.overwrite.dropout_rate=0.1",
]
GPT = ["model.name=gpt2-tiny", "model.overwrite.n_embd=8", "model.overwrite.n_head=1", "model.overwrite.n_layer=1"]
COMMON = [
    "model.tokenizer=tokenizer",
    "model.overwrite.vocab_size=68",
    "optim.batch_size=4",
    "optim.total_steps=24",
    "optim.warmup_steps=4",
    "checkpoint.keep_last=1",
]
RECIPES = {
    "run": [*T5, "data.train=corpus.txt", "data.valid=none", "data.input_length=24"],
    # These hold data out: of a folder's files, of a language model's text, and of pairs in a known layout.
    "folder": [*T5, "data.train=data/folder", "data.input_length=24"],
    "lines": [*GPT, "data.train=data/folder", "data.input_length=24", "data.valid=0.3"],
    "pairs": [*T5, "task=ft", "model.random_init=true", "data.train=data/prefix.csv", "eval.metrics=none"],
}


def tiny_vocabulary():
    """Without the table of Unicode normalisations, which would be nine tenths of the folder."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS.read_text().splitlines()),
        model_writer=model,
        vocab_size=64,
        normalization_rule_name="identity",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def pawl(work, *words):
    return subprocess.run([PAWL, *words], cwd=work, check=True, stdout=subprocess.PIPE, timeout=60).stdout


def keep(run, destination):
    # These two hold a date and this machine's paths, and a run opens without them.
    shutil.copytree(run, destination, ignore=shutil.ignore_patterns("tensorboard", "data-folders.json"))


def write_case(name, folder):
    """FOLDER/NAME stops at step 1, and FOLDER/NAME.json has its scores then and its losses had it gone on."""
    import version_1_cases
    from harness import logged

    with tempfile.TemporaryDirectory() as scratch, version_1_cases.prepared(name, Path(scratch)) as recipe:
        pawl(scratch, "train", *recipe, "out=run", "stop.step=1")
        keep(Path(scratch, "run"), folder / name)
        scores = json.loads(pawl(scratch, "eval", "run", "--json"))
        pawl(scratch, "train", "out=run")
        expected = {key: scores[key] for key in ("examples", "tokens", "loss")}
        expected["losses"] = [line["loss"] for line in logged(Path(scratch, "run"))]
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


def main(folder):
    os.environ["PAWL_PRECISION"] = "fp32"
    if folder.name == "v1":
        from version_1_cases import CASES

        for name in CASES:
            if not (folder / "cases" / name).exists():
                write_case(name, folder / "cases")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        shutil.copy(CORPUS, work)
        shutil.copytree(CORPUS.parent / "data", work / "data")
        (work / "tokenizer").mkdir()
        (work / "tokenizer/spiece.model").write_bytes(tiny_vocabulary())
        (work / "tokenizer/tokenizer_config.json").write_text('{"extra_ids": 4}')
        for name, recipe in RECIPES.items():
            if (folder / name).exists():
                continue
            pawl(work, "train", *recipe, *COMMON, f"out={name}", "stop.step=5")
            keep(work / name, folder / name)
            if name == "run":
                pawl(work, "train", *recipe, *COMMON, "out=unbroken")
                shutil.copy(work / "unbroken/metrics.jsonl", folder / "unbroken.jsonl")
            else:
                (folder / f"{name}.json").write_bytes(pawl(work, "eval", name, "--json"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python tests/stored-runs/make.py FOLDER")
    main(Path(sys.argv[1]))
