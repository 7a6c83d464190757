"""mesh-transformer-jax's checkpoints, configs and TFRecords: against what its own code wrote, and mtj_reference."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import logged, pawl, pawl_json, refusal
from mtj_reference import (
    Trainer,
    config_of,
    in_torch,
    logits_of,
    random_parameters,
    read_step,
    rounded,
    tfrecords,
    write_step,
)
from transformers import GPTJForCausalLM

RESUME = ["train", "config.json", "resume_from=run", "threads=1"]
CONVERT = ["convert", "run/step_2", "out", "model.config=config.json"]


def logits_in_transformers(folder, ids):
    model, notes = GPTJForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(notes.values())
    with torch.no_grad():
        return model(torch.tensor(ids)).logits


def losses_of(logits, tokens):
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), torch.tensor(tokens)[:, 1:], reduction="none")


def assert_near(found, wanted, tolerance):
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted), atol=tolerance, rtol=0)


def change_config(**changes):
    path = Path("config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip_byte(path, place):
    contents = bytearray(Path(path).read_bytes())
    contents[place] ^= 1
    Path(path).write_bytes(contents)


def cut(path, length):
    Path(path).write_bytes(Path(path).read_bytes()[:length])


@pytest.fixture
def originals(shared):
    return shared / "fixtures" / "mesh-transformer-jax"


@pytest.mark.parametrize(
    "folder, step, slim",
    [(".", "tiny/step_5", "tiny_slim/step_5"), (".", "tiny_slim/step_5", None), ("deep", "deep_slim/step_3", None)],
)
def test_the_original_checkpoints(originals, folder, step, slim):
    root = originals / folder
    expected = json.loads((root / "expected.json").read_text())
    tokens, wanted, config = expected["tokens"], expected["checkpoints"][step], root / "config.json"
    inputs = [row[:-1] for row in tokens]
    pawl("convert", root / step, "out", f"model.config={config}")
    logits = logits_in_transformers("out", inputs)
    assert_near(logits[:2], wanted["logits"], 1e-4)
    assert_near(losses_of(logits, tokens), wanted["losses"], 1e-4)

    # Its validation rounds each shard's weights to bf16, as a slim checkpoint has them.
    pawl("convert", root / (slim or step), "slim", f"model.config={config}")
    assert_near(losses_of(logits_in_transformers("slim", inputs), tokens), wanted["eval_losses"], 1e-4)
    Path("rows.tfrecords").write_bytes(tfrecords(tokens))
    scored = pawl_json("eval", root / (slim or step), f"model.config={config}", "data.valid=rows.tfrecords")
    assert_near(scored[-1]["loss"], np.mean(wanted["eval_losses"]), 1e-4)

    standing_still = ["optim.base_lr=0", "optim.final_cosine=0", "optim.batch_size=1", "optim.grad_acc=1"]
    length = f"optim.total_steps={len(tokens)}"
    pawl("train", config, f"model.name={root / step}", "data.train=rows.tfrecords", *standing_still, length, "out=run")
    assert_near([record["loss"] for record in logged("run")], wanted["mean_loss_with_z"], 1e-4)


def test_continuing_the_original_run(originals):
    expected = json.loads((originals / "expected.json").read_text())
    tokens, steps = expected["tokens"], expected["resume"]["steps"]
    pawl("train", originals / "config.json", f"resume_from={originals / 'tiny'}", "out=new")
    assert [record["step"] for record in logged("new")] == [step["step"] for step in steps]
    for record, step in zip(logged("new"), steps, strict=True):
        assert record["loss"] == pytest.approx(step["loss"], abs=1e-3)
        assert record["grad_l2"] == pytest.approx(step["grad_norm"], rel=0.015)
    logits = logits_in_transformers("new/model", [row[:-1] for row in tokens])
    assert_near(losses_of(logits, tokens), expected["resume"]["losses_after"], 6e-3)
    state = pawl_json("inspect", "new/checkpoints/step-8")[0]["state"]
    assert state["updates"] == expected["counters"]["adam_count"] + len(steps)
    assert state["settings"]["optim.schedule_shift"] == expected["counters"]["schedule_count"] - 5

    rows = [row for step in steps for micro_batch in step["tokens"] for row in micro_batch]
    Path("read.tfrecords").write_bytes(tfrecords(rows))
    pawl(
        "train", originals / "config.json", f"resume_from={originals / 'tiny'}", "data.train=read.tfrecords", "out=told"
    )
    assert Path("told/model/model.safetensors").read_bytes() == Path("new/model/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "layers, shards, heads, kind, shards_back", [(1, 1, 2, "f4", 1), (11, 3, 6, "bf16", 1), (1, 12, 12, "f2", 4)]
)
def test_any_layers_and_shards_there_and_back(layers, shards, heads, kind, shards_back):
    random = np.random.default_rng(layers)
    config = config_of(layers, shards, heads, d_model=4 * heads)
    stored = {key: rounded(value, kind) for key, value in random_parameters(config, random).items()}
    arrays = [pair[0] for pair in stored.values()]
    if kind == "f4":
        arrays = [np.asfortranarray(array) for array in arrays]
    write_step("step_7", [*arrays, 7], shards)
    Path("config.json").write_text(json.dumps(config))
    ids = random.integers(0, config["n_vocab"], (2, config["seq"]))
    wanted = logits_of(config, in_torch({key: pair[1] for key, pair in stored.items()}), torch.tensor(ids)).detach()

    pawl("convert", "step_7", "out", "model.config=config.json")
    assert_near(logits_in_transformers("out", ids), wanted, 1e-4)
    found = pawl_json("inspect", "step_7")[0]
    assert (found["shards"], found["layers"], found["sound"]) == (shards, layers, True)

    for source, count in (("out", shards_back), ("step_7", shards)):
        pawl("convert", source, f"back_{source}", f"cores_per_replica={count}", "model.config=config.json")
        *back, step = read_step(f"back_{source}", count)
        assert step.dtype == np.int32 and step.shape == (count,)
        parameters = dict(zip(stored, back, strict=True))
        assert (parameters["projection", "norm/scale"][1:] == 1).all()
        assert_near(logits_of(config, in_torch(parameters), torch.tensor(ids)).detach(), wanted, 1e-4)

    pawl("convert", "out", "narrow", f"cores_per_replica={shards}", "dtype=bf16")
    for narrow, wide in zip(read_step("narrow", shards)[:-1], back, strict=True):
        assert narrow.dtype == np.dtype("V2")
        assert (narrow.view(np.int16) == torch.tensor(wide).bfloat16().view(torch.int16).numpy()).all()
    pawl("convert", "narrow", "needs_no_config")


def start_run(layers=1, shards=2, heads=2):
    """Saves step 2 of a run whose counters all differ. Returns the trainer and its batches to come."""
    random = np.random.default_rng(shards)
    config = config_of(layers, shards, heads)
    files = {name: random.integers(0, config["n_vocab"], (count, 8)).tolist() for name, count in FILES.items()}
    Path("data").mkdir()
    for name, records in files.items():
        contents = tfrecords(records, packed=name != "a.tfrecords")
        Path("data", name).write_bytes(zlib.compress(contents) if "zstd" in name else contents)
    Path("data/run.index").write_text("".join(f"gs://bucket/{name}\n" for name in files))
    Path("config.json").write_text(json.dumps(config))
    batches = 3 * [records[i : i + 4] for records in files.values() for i in range(0, len(records) - 3, 4)]

    trainer = Trainer(config, random_parameters(config, random))
    for batch in batches[:3]:
        trainer.step(batch)
    trainer.schedule_step = 1
    for batch in batches[:2]:
        trainer.step(batch)
    trainer.save("run", 2, ["gs://bucket/z.tfrecords"], 0)
    return trainer, batches[2:9]


FILES = {"z.tfrecords": 7, "a.tfrecords": 9, "short.tfrecords": 3, "m.zstd": 4}


@pytest.mark.parametrize("layers, shards, heads", [(2, 3, 3), (1, 1, 2)])
def test_continuing_any_run_exactly(layers, shards, heads):
    trainer, batches = start_run(layers, shards, heads)
    pawl(*RESUME, "out=whole")
    assert [record["step"] for record in logged("whole")] == list(range(3, 10))
    for record, batch in zip(logged("whole"), batches, strict=True):
        assert record["lr"] == pytest.approx(trainer.rate())
        assert (record["loss"], record["grad_l2"]) == pytest.approx(trainer.step(batch), rel=2e-5)
    wanted = logits_of(trainer.config, trainer.parameters, torch.tensor(batches[0])[:, :-1]).detach()
    assert_near(logits_in_transformers("whole/model", [row[:-1] for row in batches[0]]), wanted, 1e-4)

    for stop in (3, 4, 7):
        pawl(*RESUME, "out=broken", f"stop.step={stop}", "threads=2")
        shutil.rmtree("run", ignore_errors=True)
    pawl(*RESUME, "out=broken")
    for name in ("model.safetensors", "optimizer.safetensors"):
        assert (
            Path("broken/checkpoints/step-9", name).read_bytes() == Path("whole/checkpoints/step-9", name).read_bytes()
        )


def test_steps_that_are_not_whole_are_passed_over():
    start_run()
    pawl(*RESUME, "out=clean", "stop.step=3")
    for step in (5, 8):
        shutil.copytree("run/step_2", f"run/step_{step}")
    cut("run/step_5/shard_1/15.npz", 100)
    meta = json.loads(Path("run/meta.json").read_text())
    Path("run/meta.json").write_text(json.dumps(meta | {"checkpoints": [1, 2, 5]}))
    said = pawl(*RESUME, "out=new", "stop.step=3").stderr
    assert said.count("passing over run/step_8") == 1 and said.count("step_5/shard_1/15.npz") == 1
    pawl(*RESUME, "resume_from=run/step_2/", "out=named", "stop.step=3")
    assert logged("new")[0]["loss"] == logged("named")[0]["loss"] == logged("clean")[0]["loss"]


def test_the_place_in_the_data():
    trainer, batches = start_run()
    assert "after record 4 of data/a.tfrecords" in pawl(*RESUME, "out=half", "optim.batch_size=2", "stop.step=3").stderr
    assert "from its beginning" in pawl(*RESUME, "out=other", "data.train=data/m.zstd", "stop.step=3").stderr

    shutil.rmtree("run")
    trainer.save("run", 2, ["z.tfrecords", "a.tfrecords", "short.tfrecords"], 0)  # the very end of an epoch
    Path("data/run.index").write_text("\ufeff" + "".join(f"data/{name} \r\n\r\n" for name in FILES))
    pawl(*RESUME, "out=wrapped", "stop.step=3")
    assert logged("wrapped")[0]["loss"] == pytest.approx(trainer.step(batches[2])[0], rel=2e-5)


def test_fine_tuning_starts_afresh_and_says_how_to_resume():
    start_run()
    words = ["model.name=run", "model.config=config.json", "data.train=data/run.index", "optim.batch_size=4"]
    assert "resume_from=run" in pawl("train", *words, "optim.total_steps=2", "out=new").stderr
    assert [record["step"] for record in logged("new")] == [1, 2]
    assert not logged("new", "eval")  # no record is held out


def test_a_longer_run_keeps_the_configs_schedule():
    start_run()
    pawl(*RESUME, "out=new")
    said = pawl("train", "./config.json", "resume_from=./run/", "optim.total_steps=10", "out=new").stderr
    assert f"after step 9 stays {logged('new')[-1]['lr']:.4g}" in said


def test_validation_sets():
    start_run()
    Path("data/val.index").write_text("data/short.tfrecords")
    change_config(val_set={"mine": "val.index"}, val_batches=10, val_every=4)
    pawl(*RESUME, "out=new")
    assert [(record["step"], record["examples"]) for record in logged("new", "eval")] == [
        (2, 3),
        (4, 3),
        (8, 3),
        (9, 3),
    ]


def test_plain_text_with_gpt2s_tokenizer(hub_model):
    hub_model("openai-community/gpt2", weights=False)
    config = config_of(1, 2, 2, n_vocab=50400, train_set="book.txt", total_steps=2)
    Path("config.json").write_text(json.dumps(config))
    write_step("step_9", [*random_parameters(config, np.random.default_rng(0)).values(), 9], 2)
    Path("data").mkdir()
    Path("data/book.txt").write_text("Too short.\n")
    assert "too short" in refusal("train", "config.json", "model.name=step_9", "out=new")
    Path("data/book.txt").write_text("The quick brown fox jumps over the lazy dog.\n" * 9)
    pawl("train", "config.json", "model.name=step_9", "out=new")
    assert [record["step"] for record in logged("new")] == [1, 2]

    made = pawl_json("generate", "step_9", "Hi", "model.config=config.json", "generate.max_new_tokens=1")[0]
    pawl("convert", "step_9", "out", "model.config=config.json")
    assert made["ids"] == [logits_in_transformers("out", [[17250]])[0, -1].argmax().item()]
    assert Path("out/tokenizer.json").exists()


def replace_array(path, change):
    first, *rest = np.load(path).values()
    np.savez(path, *change(first), *rest)


def change_meta(old, new):
    Path("run/meta.json").write_text(Path("run/meta.json").read_text().replace(old, new))


def make_slim():
    arrays = read_step("run/step_2", 2)
    shutil.rmtree("run")
    write_step("run/step_2", arrays[len(arrays) * 2 // 3 :], 2)


NPZ = "run/step_2/shard_1/12.npz"
FAULTS = {
    "the last shard missing": (
        lambda: shutil.rmtree("run/step_2/shard_1"),
        CONVERT,
        ["shard_1 is missing", "2 shards"],
    ),
    "the first shard missing": (lambda: shutil.rmtree("run/step_2/shard_0"), RESUME, ["shard_0 is missing"]),
    "a file missing": (lambda: Path(NPZ).unlink(), CONVERT, [NPZ]),
    "a cut npz": (lambda: cut(NPZ, 700), CONVERT, [NPZ, "cut short"]),
    "an empty npz": (lambda: cut(NPZ, 0), RESUME, [NPZ, "cut short"]),
    "a changed value": (lambda: flip_byte(NPZ, 200), CONVERT, [NPZ, "CRC"]),
    "another shape": (lambda: replace_array(NPZ, lambda a: [a[:1]]), CONVERT, [NPZ, "out_proj", "[1, 12]", "[6, 12]"]),
    "another type": (lambda: replace_array(NPZ, lambda a: [a.astype("f8")]), CONVERT, [NPZ, "'<f8'"]),
    "another variant": (
        lambda: replace_array("run/step_2/shard_0/0.npz", lambda a: [a, a]),
        CONVERT,
        ["52 arrays", "rotary"],
    ),
    "no config": (lambda: None, CONVERT[:-1], ["model.config="]),
    "no settings": (lambda: None, ["train", "resume_from=run"], ["CONFIG.json"]),
    "another vocabulary": (lambda: change_config(n_vocab=28), CONVERT, ["wte.weight", "[26, 12]", "[28, 12]"]),
    "other heads": (lambda: change_config(n_heads=3), CONVERT, ["3 heads", "2 shards"]),
    "another task": (lambda: None, ["train", "model.name=t5-tiny", "data.train=data/run.index"], ["task=lm"]),
    "more layers": (lambda: change_config(layers=2), RESUME, ["transformer.h.1."]),
    "other positions": (lambda: change_config(pe="t5"), CONVERT, ["config.json", "pe ", "rotary"]),
    "other shards": (lambda: change_config(cores_per_replica=1), RESUME, ["2 shards", "cores_per_replica is 1"]),
    "a rate in words": (lambda: change_config(lr="low"), RESUME, ["config.json: lr", '"low"']),
    "a broken meta.json": (lambda: cut("run/meta.json", 20), RESUME, ["run/meta.json", "step_N"]),
    "a slim run": (make_slim, RESUME, ["slim", "model.name="]),
    "shards that do not divide": (lambda: None, [*CONVERT, "cores_per_replica=13"], ["2 heads"]),
    "a run in a bucket": (lambda: None, [*RESUME, "resume_from=gs://b/run"], ["cp -r gs://b/run ."]),
    "a step in a bucket": (lambda: None, ["convert", "gs://b/step_1", "out"], ["cp -r gs://b/step_1 ."]),
    "a config in a bucket": (lambda: None, ["train", "gs://b/c.json"], ["cp -r gs://b/c.json ."]),
    "a copy to a bucket": (lambda: None, ["convert", "run", "gs://b/new", CONVERT[-1]], ["gs://b/new", "writes only"]),
    "a run to a bucket": (lambda: None, [*RESUME, "out=gs://b/new"], ["gs://b/new", "writes only"]),
    "heads that do not divide": (lambda: change_config(n_heads=5), CONVERT, ["n_heads", "divisor of d_model"]),
    "data in a bucket": (lambda: Path("data/m.zstd").unlink(), RESUME, ["line 4", "cp -r gs://bucket/m.zstd data"]),
    "no index": (lambda: Path("data/run.index").unlink(), RESUME, ["data/run.index"]),
    "a bad checksum": (lambda: flip_byte("data/z.tfrecords", 30), RESUME, ["z.tfrecords, record 1", "checksum"]),
    "one in a dropped record": (lambda: flip_byte("data/z.tfrecords", -1), RESUME, ["record 7", "checksum"]),
    "a bad length": (lambda: flip_byte("data/z.tfrecords", 0), RESUME, ["record 1", "checksum of its length"]),
    "a cut record": (lambda: cut("data/z.tfrecords", -3), RESUME, ["record 7", "cut short"]),
    "another feature": (
        lambda: Path("data/z.tfrecords").write_bytes(tfrecords([[1] * 8] * 4, b"ids")),
        RESUME,
        ['no feature "text"'],
    ),
    "a large id": (
        lambda: Path("data/z.tfrecords").write_bytes(tfrecords([[26] * 8] * 4)),
        RESUME,
        ["id 26", "vocabulary of 26"],
    ),
    "less than a batch": (lambda: None, [*RESUME, "data.train=data/short.tfrecords"], ["too short", "batch"]),
    "a place beyond the file": (lambda: change_meta('"file_idx": 0', '"file_idx": 2'), RESUME, ["a.tfrecords", "12"]),
    "a key without effect": (lambda: None, [*RESUME, "optim.name=sgd", "optim.bias_copies=2"], ["adamw_torch"]),
}


def test_bad_input_is_refused_with_its_cause(monkeypatch, tmp_path):
    (tmp_path / "sound").mkdir()
    monkeypatch.chdir("sound")
    start_run()
    for name, (spoil, words, causes) in FAULTS.items():
        monkeypatch.chdir(shutil.copytree(tmp_path / "sound", tmp_path / name))
        spoil()
        said = refusal(*words[:2], *(["out=out"] if words[0] == "train" else []), *words[2:]).splitlines()[-1]
        assert all(cause in said for cause in causes), f"{name}: {said}"
        assert {path.name for path in Path().iterdir()} == {"config.json", "data", "run"}, name
