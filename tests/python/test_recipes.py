"""Each file in recipes/ trains as it says, on a tiny model and data in the place of its own."""

import json
from pathlib import Path

import pytest
import yaml
from harness import ROOT, logged, pawl
from table_reference import VOCABULARY, write_questions
from tiny_runs import TINY_SHAPE, write_text
from tokenizer_folders import byt5

BYTES = ["model.name=t5-tiny", *TINY_SHAPE, "model.tokenizer=bytes"]
ON_TEXT = ["data.train=text.txt", "data.valid=text.txt", "data.input_length=24"]
RANDOM = "model.random_init=true"
STAND_INS = {
    "nanot5-pretrain": [*BYTES, *ON_TEXT],
    "fast-pretrain": [*BYTES, *ON_TEXT],
    "muon-pretrain": [*BYTES, *ON_TEXT],
    "nanot5-finetune": [*BYTES, RANDOM],
    "gptj-finetune": ["model.name=gptj-tiny", *ON_TEXT, "vocab.size=300"],
    "tapas-sqa": ["model.name=tapas-2x128", RANDOM, "model.tokenizer=vocab.txt", "optim.batch_size=4"],
}


def write_stand_ins():
    write_text(count=20)
    byt5(Path("bytes"))
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    write_questions(6)
    Path("data/splits/default").mkdir(parents=True)
    Path("data/tasks").mkdir()
    instances = [{"input": "a", "output": ["b"]}] * 12
    task = {"Definition": ["Say it."], "Positive Examples": [], "Negative Examples": [], "Instances": instances}
    Path("data/tasks/say.json").write_text(json.dumps(task))
    for split in "train", "test":
        Path(f"data/splits/default/{split}_tasks.txt").write_text("say\n")
    for split in "train", "dev":
        Path(f"random-split-1-{split}.tsv").symlink_to("questions.tsv")


def flattened(tree, prefix=""):
    for key, value in tree.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


@pytest.mark.parametrize("recipe", sorted((ROOT / "recipes").iterdir()), ids=lambda path: path.stem)
def test_every_key_takes_effect(recipe):
    write_stand_ins()
    words = STAND_INS[recipe.stem]
    said = pawl("train", recipe, *words, "threads=1", "stop.step=2", "out=run").stderr
    assert "nothing to do here" not in said and len(logged("run")) == 2

    resolved = dict(flattened(yaml.safe_load(Path("run/config.yaml").read_text())))
    typed = {word.split("=")[0] for word in words}
    asked = {key: value for key, value in flattened(yaml.safe_load(recipe.read_text())) if key not in typed}
    assert {key: resolved.get(key) for key in asked} == asked
