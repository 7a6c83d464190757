"""Prints a digest of all that short runs of each family, task, optimizer and mesh store and say. A change that should
move no result must leave the output as it was on the same machine:

    python tests/python/digests.py >before.txt;  (change, build);  python tests/python/digests.py | diff before.txt -
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from family_runs import FAMILIES, RECIPE, recipe_for
from harness import ROOT, pawl, pawl_json
from tiny_runs import ON_TEXT, TINY, sentences

OF_THE_MOMENT = ("seconds", "time", "tflops", "memory", "room", "_bytes_free")


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(item) for key, item in value.items() if not any(word in key for word in OF_THE_MOMENT)}
    return [timeless(item) for item in value] if isinstance(value, list) else value


def digest(value):
    data = value if isinstance(value, bytes) else json.dumps(timeless(value), sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:10]


def show_run(name, run):
    run = Path(run)
    last = max((run / "checkpoints").iterdir(), key=lambda path: int(path.name.removeprefix("step-")))
    parts = {
        "files": b"".join(path.read_bytes() for path in sorted(last.iterdir()) if path.name != "pawl-manifest.json"),
        "state": json.loads((last / "pawl-manifest.json").read_text())["state"],
        "log": [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()],
        "config": (run / "config.yaml").read_bytes(),
        "predictions": b"".join(path.read_bytes() for path in sorted(run.glob("predictions/*"))),
    }
    print(f"{name:28}", *(f"{part}={digest(value)}" for part, value in parts.items()), flush=True)


def train(name, words, ranks=1):
    run = name.replace(" ", "-")
    pawl(*words, "device=cpu", f"out={run}", ranks=ranks)
    show_run(name, run)


def show(name, *words, **options):
    print(f"{name:28}", digest(pawl_json(*words, **options)), flush=True)


def families():
    recipes = {}
    for family in FAMILIES:
        if family != "muon adapters":  # `base` is there already
            recipes[family] = recipe_for(family)
        train(family, [*RECIPE, *FAMILIES[family]])
    train("sgd", [*recipes["t5"], "optim.name=sgd", "optim.grad_acc=2"])
    train("bf16", [*recipes["t5"], "precision=bf16"])
    train("resumed", [*recipes["t5"], "stop.step=5"])
    train("resumed", [*recipes["t5"], "optim.total_steps=14"])
    train("resume_from", ["train", "resume_from=t5", "optim.total_steps=15", "optim.base_lr=1e-4"])
    train("data parallel", [*recipes["t5"], "mesh.shard_weights=always"], ranks=2)
    train("tensor parallel", [*recipes["gptj"], "mesh.tensor=2"], ranks=2)
    train("tables on a mesh", recipes["tapas"], ranks=2)
    show("ask", "ask", "tapas", sorted(Path().glob("*.csv"))[0], "which is the largest?")
    show("eval tables", "eval", "tapas")


def defaults():
    """With little given, so that pawl's own choices show."""
    rows = [(" ".join(line.split()[:6]), line.split()[7]) for line in sentences(40)]
    Path("pairs.csv").write_text("question,answer\n" + "".join(f"{a},{b}\n" for a, b in rows))
    train("objectives", [*ON_TEXT, "data.objective=spans,word_spans,prefix_lm,typos"])
    train("tokens", [*ON_TEXT[:-1], "data.input_length=16", "optim.total_tokens=300"])
    train("more text", ["train", "model.name=objectives", "model.random_init=false", *TINY[-3:], "data.train=text.txt"])
    train("pairs", ["train", "task=ft", "model.name=objectives", "data.train=pairs.csv"])
    train(
        "lora", ["train", "task=ft", "model.name=objectives", "data.train=pairs.csv", "lora.rank=2", "lora.merge=true"]
    )
    train("prompts", ["train", "task=ft", "model.name=gptj", "data.train=pairs.csv", "optim.name=muon"])
    train("tables", ["train", "model.name=tapas", "data.train=questions.tsv", "optim.epochs=1"])
    train("synthetic", ["train", "model.name=DenseLmTinyR", "data.train=synthetic", *TINY[-3:], "data.input_length=16"])
    for run in "pairs", "gptj":
        show(f"generate {run}", "generate", run, rows[0][0], "generate.num_beams=2", "generate.max_new_tokens=20")
        show(f"eval {run}", "eval", run)
    show("inspect", "inspect", "pairs.csv", "model.name=pairs")
    machine = ["plan.memory_gb=16", "plan.tflops=1", "precision=fp32"]
    show("plan", "plan", "model.name=t5-v1_1-base", "plan.devices=4", *machine)
    show("plan tables", "plan", "model.name=tapas", *machine)
    text = ["data.train=text.txt", "vocab.size=300", "data.input_length=16", "optim.total_steps=2"]
    train("gptj as published", ["train", "model.name=gptj-tiny", "model.overwrite.n_layer=1", *text])
    pawl("convert", "gptj-as-published", "shards", "cores_per_replica=3")
    pawl("convert", ROOT / "tests/tensorflow/release", "from-tensorflow")
    for folder in "shards", "from-tensorflow":
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        print(f"{'convert ' + folder:28}", digest(b"".join(path.read_bytes() for path in files)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        families()
        defaults()
