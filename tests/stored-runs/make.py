"""Writes the tiny run folder that later releases must continue: python tests/stored-runs/make.py tests/stored-runs/vN

FOLDER/run is stopped in the middle, and FOLDER/unbroken.jsonl is the log of the same run taken to its end. Write one
for each new format version, with the tests' Python environment, and never change one that has been released.
"""

import io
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

SHAPE = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_heads": 1, "num_layers": 1, "num_decoder_layers": 1}
RECIPE = [
    "model.name=t5-tiny",
    "model.tokenizer=tokenizer",
    *(f"model.overwrite.{key}={value}" for key, value in SHAPE.items()),
    "model.overwrite.vocab_size=68",
    "model.overwrite.dropout_rate=0.1",
    "data.train=corpus.txt",
    "data.valid=none",
    "data.input_length=24",
    "optim.batch_size=4",
    "optim.total_steps=24",
    "optim.warmup_steps=4",
    "checkpoint.keep_last=1",
]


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


def main(folder):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        shutil.copy(CORPUS, work)
        (work / "tokenizer").mkdir()
        (work / "tokenizer/spiece.model").write_bytes(tiny_vocabulary())
        (work / "tokenizer/tokenizer_config.json").write_text('{"extra_ids": 4}')
        for words in (["out=unbroken"], ["out=run", "stop.step=5"]):
            subprocess.run([PAWL, "train", *RECIPE, *words], cwd=work, check=True)
        shutil.copytree(work / "run", folder / "run")
        shutil.copy(work / "unbroken/metrics.jsonl", folder / "unbroken.jsonl")


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: python tests/stored-runs/make.py NEW_FOLDER")
    main(Path(sys.argv[1]))
