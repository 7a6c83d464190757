"""What may change when a run is continued, and what happens when a run goes wrong."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import logged, pawl, pawl_json, refusal
from safetensors.numpy import load_file, save_file
from tiny_runs import ON_PAIRS, ON_TEXT, TINY, files_of, sentences, tensors_of, write_text

RUN = [*ON_TEXT, "model.overwrite.dropout_rate=0.1"]


@pytest.fixture(autouse=True)
def text(in_scratch_folder):
    write_text()


def losses(run):
    return [(record["step"], record["loss"]) for record in logged(run)]


def test_stops_leave_the_schedule_alone():
    pawl(*RUN, "out=whole")
    assert pawl_json(*RUN, "stop.step=2", "out=run")[-1] == {"status": "stopped", "step": 2, "out": "run"}
    before = files_of("run")
    assert "stop.step=2 is already reached" in pawl(*RUN, "stop.step=2", "out=run").stderr
    assert files_of("run") == before
    assert pawl_json(*RUN, "stop.minutes=1e-9", "out=run")[-1]["step"] == 3
    assert pawl_json("train", "out=run", "stop.step=99")[-1]["status"] == "complete"
    assert (tensors_of("run", 6), losses("run")) == (tensors_of("whole", 6), losses("whole"))


@pytest.mark.parametrize(
    ("change", "values"),
    [
        ("seed=1", ["1", "2137"]),
        ("optim.base_lr=0.5", ["0.5", "0.02"]),
        ("optim.batch_size=5", ["5", "4"]),
        ("optim.total_steps=5", ["5", "6"]),
        ("model.overwrite.d_ff=41", ["41", "40"]),
        ("model.name=t5-v1_1-small", ["t5-v1_1-small", "t5-tiny"]),
        ("data.input_length=25", ["25", "24"]),
        ("data.train=other.txt", ["other.txt"]),
    ],
)
@pytest.mark.parametrize("stop", [2, 6])
def test_a_changed_recipe_is_refused_by_name(change, values, stop):
    write_text("other.txt", seed=1)
    pawl(*RUN, f"stop.step={stop}", "out=run")
    before = files_of("run")
    message = refusal(*RUN, change, "out=run")
    assert all(word in message for word in [change.split("=")[0], *values])
    assert message.index("fresh out=") < message.index("resume_from")
    assert files_of("run") == before


def test_placement_may_change():
    pawl(*RUN, "out=whole")
    pawl(*RUN, "stop.step=2", "out=run")
    os.rename("text.txt", "moved.txt")
    quiet = ["data.train=moved.txt", "threads=3", "logging.every_steps=1", "eval.every_steps=1", "data.on_error=skip"]
    assert "rounding" not in pawl(*RUN, *quiet, "stop.step=4", "out=run").stderr
    assert losses("run") == losses("whole")[:4]
    assert "equal to rounding" in pawl("train", "optim.grad_acc=2", "out=run").stderr
    assert [loss for _, loss in losses("run")] == pytest.approx([loss for _, loss in losses("whole")], rel=1e-5)


def test_a_finished_run_is_extended_on_the_longer_schedule():
    pawl(*RUN, "optim.total_steps=10", "out=long")
    pawl(*RUN, "out=run")
    message = pawl(*RUN, "out=run").stderr
    assert "optim.total_steps" in message and "model.name=run" in message
    message = pawl(*RUN, "optim.total_steps=10", "out=run").stderr
    rates = [record["lr"] for record in logged("long")]
    assert f"{rates[6]:.4g} instead of 1e-05" in message
    assert [record["lr"] for record in logged("run")][6:] == rates[6:]
    assert files_of("run/model")["model.safetensors"] == tensors_of("run", 10)[0]


def test_resume_from_keeps_what_was_not_changed():
    write_text("other.txt", seed=1)
    pawl(*RUN, "out=whole")
    pawl(*RUN, "stop.step=3", "out=parent")
    before = files_of("parent")
    pawl("train", "resume_from=parent", "out=same")
    assert (tensors_of("same", 6), losses("same")) == (tensors_of("whole", 6), losses("whole")[3:])

    pawl(*RUN, "resume_from=parent/checkpoints/step-3", "optim.base_lr=0.001", "stop.step=4", "out=slower")
    assert losses("slower") == losses("whole")[3:4]
    assert logged("slower")[0]["lr"] < 0.001
    assert "starts fresh" in pawl("train", "resume_from=parent", "optim.name=adafactor", "out=factored").stderr
    assert "from its beginning" in pawl("train", "resume_from=parent", "data.train=other.txt", "out=other").stderr
    assert "raise it" in refusal("train", "resume_from=whole", "out=nothing")
    assert "vocab.size is 70 here but was 60" in refusal("train", "resume_from=parent", "vocab.size=70", "out=nothing")
    assert "no folder nowhere" in refusal("train", "resume_from=nowhere", "out=nothing")
    Path("pairs.jsonl").write_text('{"input_ids": [3], "labels": [4]}\n' * 9)
    tuning = ["train", "resume_from=parent", "task=ft", "data.train=pairs.jsonl", "out=tuned"]
    assert pawl_json(*tuning)[-1]["step"] == 3 + 2 * 2
    assert pawl_json(*tuning, "optim.epochs=3")[-1]["step"] == 3 + 3 * 2
    assert files_of("parent") == before

    shutil.rmtree("parent")
    pawl(*RUN, "resume_from=parent/checkpoints/step-3", "optim.base_lr=0.001", "out=slower")
    assert [step for step, _ in losses("slower")] == [4, 5, 6]


def poisoned_model(bad_ids):
    """A model that overflows on any source that holds one of these ids."""
    Path("pairs.jsonl").write_text("".join(json.dumps({"input_ids": [i], "labels": [2]}) + "\n" for i in range(10, 18)))
    pawl(
        *ON_PAIRS, "data.train=pairs.jsonl", "optim.total_steps=1", "model.overwrite.feed_forward_proj=relu", "out=seed"
    )
    os.mkdir("poisoned")
    shutil.copy("seed/model/config.json", "poisoned")
    weights = load_file("seed/model/model.safetensors")
    weights["shared.weight"][:, 0] = -100
    weights["shared.weight"][bad_ids, 0] = 100
    weights["encoder.block.0.layer.1.DenseReluDense.wi.weight"][0, 0] = 1e10
    weights["encoder.block.0.layer.1.DenseReluDense.wo.weight"][0, 0] = 1e30
    save_file(weights, "poisoned/model.safetensors", {"format": "pt"})
    return [
        "train",
        "task=ft",
        "model.name=poisoned",
        "model.overwrite.dropout_rate=0",
        "data.train=pairs.jsonl",
        "optim.batch_size=1",
        "optim.base_lr=0",
        "seed=1",  # under which a sound pair comes first
    ]


def all_finite(run):
    return all(np.isfinite(t).all() for path in Path(run).rglob("*.safetensors") for t in load_file(path).values())


def test_a_non_finite_step_is_skipped_logged_and_used_up():
    words = [*poisoned_model([13]), "optim.epochs=1"]
    message = pawl(*words, "out=whole").stderr
    (skipped,) = [record for record in logged("whole") if record.get("skipped")]
    assert skipped["loss"] is None
    assert f"step {skipped['step']} has a non-finite" in message
    assert len(logged("whole")) == 8 and all_finite("whole")

    for step in (skipped["step"] - 1, skipped["step"]):
        pawl(*words, f"stop.step={step}", "out=run")
    assert tensors_of("run", skipped["step"]) == tensors_of("run", skipped["step"] - 1)
    pawl(*words, "out=run")
    assert tensors_of("run", 8) == tensors_of("whole", 8)


def test_a_skipped_step_changes_nothing_under_muon():
    """Through adapters, since steps in proportion to the poisoned matrices would spoil every later one."""
    muon = ["optim.name=muon", "lora.rank=2", "optim.base_lr=1e-3", "optim.weight_decay=0.1"]
    words = [*poisoned_model([13]), *muon, "optim.epochs=1", "out=run"]
    saved = {}
    for step in range(1, 9):
        pawl(*words, f"stop.step={step}")
        saved[step] = [path.read_bytes() for path in sorted(Path(f"run/checkpoints/step-{step}").glob("*.safetensors"))]
    unchanged = [step for step in range(2, 9) if saved[step] == saved[step - 1]]
    assert unchanged == [record["step"] for record in logged("run") if record.get("skipped")]
    assert len(unchanged) == 1 and all_finite("run")


def test_a_diverged_run_stops_and_keeps_its_good_checkpoints():
    wild = ["optim.name=sgd", "optim.base_lr=1e38", "optim.grad_clip=0", "optim.warmup_start=0", "optim.total_steps=50"]
    for _ in range(2):
        message = pawl(*RUN, *wild, "checkpoint.every_steps=1", "out=run", status=1).stderr
        assert "diverged" in message
        assert [record.get("skipped") for record in logged("run")][-6:] == [None] + [True] * 5
        assert Path("run/checkpoints/step-1").is_dir() and not Path("run/model").exists() and all_finite("run")


WILD = [*RUN, "optim.name=sgd", "optim.base_lr=1e20", "optim.grad_clip=0", "out=run"]


def test_a_run_that_ends_on_non_finite_steps_is_not_complete():
    assert "diverged" in pawl(*WILD, "optim.total_steps=4", status=1).stderr
    assert not Path("run/model").exists()


def test_stops_among_non_finite_steps_prune_nothing():
    for step in range(1, 5):
        pawl(*WILD, "optim.total_steps=20", "checkpoint.keep_last=1", f"stop.step={step}")
    assert logged("run")[1]["skipped"] and Path("run/checkpoints/step-1").is_dir()
    assert "not finite" in pawl("eval", "run", status=1).stderr


def test_a_step_saved_again_at_a_bad_record_keeps_its_marks():
    lines = [json.dumps({"text": sentence}) + "\n" for sentence in sentences(3000)]
    Path("deep.jsonl").write_text("".join(lines[:2900]) + "broken\n" + "".join(lines[2900:]))
    pawl("vocab", "train", "pieces", "data.train=text.txt", "vocab.size=60")
    words = ["train", *TINY, "model.tokenizer=pieces", "data.train=deep.jsonl", "data.input_length=24"]
    words += ["optim.batch_size=128", "checkpoint.keep_last=1", "data.index_gb=0.00004"]  # streamed, so checked late
    assert "broken JSON" in refusal(*words, "optim.total_steps=999", "out=probe")
    last = logged("probe")[-1]["step"]

    pawl(*words, f"optim.total_steps={last}", "out=run")
    assert "broken JSON" in refusal(*words, "optim.total_steps=999", "out=run")
    manifest = json.loads(Path(f"run/checkpoints/step-{last}/pawl-manifest.json").read_text())
    assert (manifest["finished"], manifest["held_out_loss"]) == (True, logged("run", "eval")[-1]["loss"])
    assert "text.txt" in refusal("train", "out=run", "data.train=text.txt"), "other data passes for a repair"
    pawl("train", "out=run", "data.on_error=skip", f"stop.step={last + 1}")
    assert sorted(os.listdir("run/checkpoints")) == sorted([f"step-{last}", f"step-{last + 1}"])


def test_eval_of_a_run_notices_changed_data():
    pawl(*RUN, "out=run")
    write_text(seed=1)
    assert "data.valid=" in refusal("eval", "run")
    assert pawl_json("eval", "run", "data.valid=text.txt")[0]["examples"] > 0


def test_a_new_user_s_slips_are_answered_with_the_right_words():
    write_text("short.txt", 9)
    assert "data.valid=0.2" in pawl(*ON_TEXT, "data.train=short.txt", "out=run").stderr
    assert "nothing was held out" in refusal("eval", "run")
    assert "a run after out=" in refusal("train", "run")
    assert "data goes after data.train=" in refusal("train", "short.txt")
    assert "short.txt task=ft" in refusal("train", "model.name=run", "data.train=short.txt")
    assert "the nearest is optim.base_lr" in refusal("train", "--learning_rate", "3e-4")
    assert "comes before the question" in refusal("ask", "run", "who won?")
