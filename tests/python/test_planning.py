"""pawl plan and pawl profile, against the runs that they describe."""

import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from harness import PAWL, launcher, pawl, pawl_json, refusal, run_command
from model_zoo import tiny_model
from table_reference import VOCABULARY, write_questions
from tiny_runs import ON_TEXT, TINY, files_of, write_text
from torch.utils.flop_counter import FlopCounterMode

# From the formulas in Lingvo's source.
PARAMETERS = {
    "DenseLm8B2x2": 8_852_168_704,
    "DenseLm128B8x8": 137_702_416_384,
    "DenseLm1T16x16": 1_100_041_175_040,
    "DenseLM13B32x32": 12_757_652_480,
    "DenseLm175B32x32": 174_366_928_896,
    "DenseLm12kWide41BAdam8x8": 43_905_527_808,
}


def plan(*words, **options):
    return pawl_json("plan", *words, **options)[0]


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_are_counted_even_if_they_do_not_fit(name):
    found = plan(f"model.name={name}", "plan.memory_gb=16", status=2)
    assert found["parameters"] == PARAMETERS[name] and not found["fits"]
    assert found["memory"]["weights"] == pytest.approx(4 * PARAMETERS[name], rel=1e-6)


def test_a_refusal_has_the_figures_and_the_smallest_mesh_that_fits():
    words = ["model.name=DenseLm128B8x8", "plan.memory_gb=16"]
    done = pawl("plan", *words, "plan.devices=8", status=2)
    assert "138B parameters need 1.0 TiB" in done.stderr and "107 GiB is free over all 8 ranks" in done.stderr
    data, tensor = map(int, re.search(r"smallest mesh.*mesh.data=(\d+) mesh.tensor=(\d+)", done.stdout).groups())
    assert plan(*words, f"mesh.data={data}", f"mesh.tensor={tensor}")["fits"]
    for narrower in (1, 2, 4, 8, 16, 32):
        assert not plan(*words, f"plan.devices={data * tensor // 2}", f"mesh.tensor={narrower}", status=2)["fits"]
    assert not plan("model.name=DenseLm1T16x16")["fits"]  # of this machine, that is no error
    assert "8x1, 4x2, 2x4, 1x8" in refusal("plan", *words, "plan.devices=8", "mesh.tensor=3")


def test_odd_requests_get_true_answers():
    assert plan("model.name=t5-tiny", "plan.devices=16384", "plan.memory_gb=1e6", "mesh.tensor=16384")["fits"]
    assert "DenseLm1T" not in refusal("plan", "model.name=DenseLm128B8x8", "mesh.tensor=65536", "plan.memory_gb=1")
    assert "the most is 65536" in refusal("plan", "mesh.data=65536", "mesh.tensor=2")
    Path("recipe.yaml").write_text("mesh: {data: 1}")
    assert "file, and mesh.tensor=1 need 1 rank, but plan.devices" in refusal("plan", "recipe.yaml", "plan.devices=2")
    assert "give vocab.size" in pawl("plan", "model.name=gpt2-tiny", "data.train=text.txt").stderr


def test_flops_equal_pytorchs_count():
    model = tiny_model("t5-1.1", vocab_size=3000, d_model=64, d_ff=256)
    model.config.save_pretrained("start")
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(3, 20, dtype=torch.long), labels=torch.ones(3, 6, dtype=torch.long)).loss.backward()
    words = ["task=ft", "model.name=start", "model.overwrite.tie_word_embeddings=false", "optim.batch_size=3"]
    found = plan(*words, "data.max_seq_len=20", "data.max_target_len=6")
    assert found["flops_per_rank"] == pytest.approx(counter.get_total_flops(), rel=0.002)  # less the masked scores
    assert found["parameters"] == model.num_parameters()


def test_traffic_is_that_of_the_gradients_and_the_weights():
    words = ["model.name=gpt2-124m", "mesh.data=4", "plan.memory_gb=80", "plan.tflops=1", "plan.network_gb=2"]
    kept, sharded = plan(*words), plan(*words, "mesh.shard_weights=always")
    others = 4 * kept["parameters"] * 3 / 4
    assert kept["traffic_per_rank"] == {"data": pytest.approx(2 * others, rel=0.01), "tensor": 0}
    assert sharded["traffic_per_rank"]["data"] >= 2.9 * others
    assert sharded["memory"]["weights"] == pytest.approx(kept["memory"]["weights"] / 4, rel=0.01)
    assert kept["seconds_per_step"] == pytest.approx(kept["flops_per_rank"] / 1e12 + 2 * others / 2e9, rel=0.01)


@pytest.mark.parametrize(("ranks", "tensor"), [(1, 1), (2, 1), (2, 2)])
def test_the_plan_is_what_training_allocates(ranks, tensor):
    write_text()
    words = [*ON_TEXT[1:], "model.overwrite.d_ff=4000", f"mesh.data={ranks // tensor}", f"mesh.tensor={tensor}"]
    found = plan(*words)
    said = pawl("train", *words, "out=run", ranks=ranks).stderr
    allocated = re.search(r"weights (.*), optimizer (.*), gradients and activations (.*)\)", said).groups()
    memory = found["memory"]
    planned = [memory["weights"], memory["optimizer"], memory["gradients"] + memory["activations"]]
    for text, size in zip(allocated, planned, strict=True):
        assert float(text.split()[0]) * 1024 ** "bKMG".index(text.split()[1][0]) == pytest.approx(size, rel=0.05)
    stored = sum(path.stat().st_size for path in Path("run/checkpoints/step-6").glob("*.safetensors"))
    assert found["checkpoint_bytes"] == pytest.approx(stored, rel=0.01)
    assert found["micro_batches"] == yaml.safe_load(Path("run/config.yaml").read_text())["optim"]["grad_acc"]


def test_a_run_is_planned_and_profiled_as_it_would_continue():
    write_text()
    pawl(*ON_TEXT, "optim.grad_acc=2", "stop.step=2", "out=run")
    before, fresh = files_of("run"), plan(*ON_TEXT[1:], "optim.grad_acc=2")
    for words in (["out=run"], ["resume_from=run"]):
        found = plan(*words)
        assert all(found[key] == fresh[key] for key in ("parameters", "micro_batches", "flops_per_rank"))
        for mesh in ([], ["mesh.tensor=2"]):
            assert "decoder.block." in pawl("profile", *words, *mesh).stdout
    assert files_of("run").keys() - before.keys() == {"trace.json"} and before.items() <= files_of("run").items()
    assert plan("out=run", "plan.devices=4")["micro_batches"] == 4
    assert "is fixed" in refusal("plan", "out=run", "optim.batch_size=9")
    assert "lost holds no checkpoint" in refusal("plan", "out=lost")
    assert "no folder lost" in refusal("plan", "resume_from=lost")
    assert "eval_only" in refusal("plan", "out=run", "eval_only=true")


def test_an_estimate_keeps_stored_adapters():
    write_text()
    pawl(*ON_TEXT, "out=base")
    words = ["data.input_length=24", "optim.batch_size=2"]
    pawl("train", "model.name=base", "lora.rank=2", "data.train=text.txt", *words, "optim.total_steps=1", "out=run")
    words += ["model.name=run", "mesh.data=2"]
    (found,) = pawl_json("profile", *words)
    flops = sum(row["gflops"] * row["seconds"] * 1e9 for row in found["ops"])
    assert flops == pytest.approx(plan(*words)["flops_per_rank"])


def test_questions_shape_the_plan_for_tables():
    write_questions(20, ["class_index"])
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    words = ["model.name=tapas-2x128", "model.tokenizer=vocab.txt"]
    bare, asked = plan(*words), plan(*words, "data.train=questions.tsv")
    assert (bare["task"], bare["source_tokens"], bare["batch_size"]) == ("tables", 512, 8)
    assert asked["source_tokens"] < 64 and asked["batch_size"] == 4


def slices_of(path):
    """For each rank, every slice with the categories of those around it."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    slices = {name: [] for name in names.values()}
    for pid, name in names.items():
        around = []
        for event in sorted((e for e in events if e["ph"] == "X" and e["pid"] == pid), key=lambda e: e["ts"]):
            end = event["ts"] + event["dur"]
            while around and around[-1][0] <= event["ts"]:
                around.pop()
            assert not around or end <= around[-1][0], event
            slices[name].append(event | {"within": [category for _, category in around]})
            if event["cat"] in ("step", "layer"):
                around.append((end, event["cat"]))
    return slices


def named(slices, name):
    return [event for event in slices if event["name"] == name]


def test_a_profile_accounts_for_the_step():
    write_text()
    words = [*ON_TEXT[1:], "model.overwrite.d_ff=4000"]
    (found,) = pawl_json("profile", *words, "out=run")
    assert not found["estimate"] and found["waits"]["save"] > 0 and found["waits"]["communication"] == 0
    assert sum(row["seconds"] for row in found["layers"]) == pytest.approx(sum(row["seconds"] for row in found["ops"]))
    assert 0.5 < sum(row["share"] for row in found["layers"]) <= 1
    flops = sum(row["gflops"] * row["seconds"] * 1e9 for row in found["ops"])
    assert flops == pytest.approx(plan(*words)["flops_per_rank"])
    passes = {(row["name"], row["pass"]) for row in found["ops"]}
    assert {("attention", "forward"), ("attention_grad", "backward"), ("adam", "update")} <= passes
    assert ("attention_grad", "forward") not in passes
    (layer,) = named(found["layers"], "decoder.block.0.layer.2")
    assert min(layer["forward"], layer["backward"], layer["update"]) > 0

    assert list(files_of("run")) == ["trace.json"]
    Path("run/trace.json").write_text("another program's")
    assert "decoder.block.0.layer.2" in pawl("profile", *words, "out=run").stdout
    assert Path("run/trace.json.old").read_text() == "another program's"
    Path("run/trace.json.old").unlink()
    pawl("train", *words, "out=run")


def test_a_trace_nests_ops_in_layers_in_steps_for_each_rank():
    (found,) = pawl_json("profile", *TINY, "data.input_length=24", "mesh.tensor=2", "out=run", ranks=4)
    assert found["waits"]["communication"] > 0
    ranks = slices_of("run/trace.json")
    assert list(ranks) == [f"rank {rank}" for rank in range(4)]
    for slices in ranks.values():
        assert len(named(slices, "step")) == 3 and named(slices, "all_reduce") and named(slices, "all_to_all")
        assert all(event["within"] == ["step", "layer"] for event in slices if event["cat"] in ("op", "communication"))
        # No rank can end a step before rank 0 begins it, so the clocks agree at least that well.
        for step, first in zip(named(slices, "step"), named(ranks["rank 0"], "step"), strict=True):
            assert first["ts"] < step["ts"] + step["dur"] and step["ts"] < first["ts"] + first["dur"]


def test_training_traces_a_range_of_steps_and_keeps_its_bytes():
    write_text()
    words = [*ON_TEXT, "checkpoint.every_steps=3", "eval.every_steps=4"]
    pawl(*words, "out=plain")
    pawl(*words, "profile.first_step=3", "profile.steps=2", "out=traced")
    assert files_of("traced/model") == files_of("plain/model")
    slices = slices_of("traced/trace.json")["rank 0"]
    assert len(named(slices, "step")) == 2 and named(slices, "save") and len(named(slices, "evaluation")) == 1
    assert "nothing is traced" in pawl(*words, "profile.first_step=7", "out=late").stderr


def test_a_model_that_does_not_fit_is_estimated_from_one_block():
    words = ["model.name=DenseLmTinyR", "model.overwrite.num_layers=40", "model.overwrite.vocab_size=99"]
    words += ["data.input_length=16", "plan.memory_gb=0.03"]
    done = pawl("profile", *words, "--json")
    found = json.loads(done.stdout)
    mesh = plan(*words, status=2)["smallest_mesh"]
    assert found["estimate"] and found["mesh"] == mesh and "does not fit in one process" in done.stderr
    assert named(found["layers"], "blocks.*.attention")[0]["repeats"] == 40
    whole = plan(*words, f"mesh.data={mesh['data']}", f"mesh.tensor={mesh['tensor']}")
    assert sum(row["gflops"] * row["seconds"] * 1e9 for row in found["ops"]) == pytest.approx(whole["flops_per_rank"])
    assert "An estimate" in pawl("profile", *words).stdout
    launched = run_command([*launcher(2)[:-1], "1", PAWL, "profile", *words], capture_output=True)
    assert b"An estimate" in launched.stdout


def test_a_model_that_fits_only_the_described_machine_is_estimated():
    words = ["profile", "model.name=DenseLmTinyR", "model.overwrite.vocab_size=99", "data.input_length=4"]
    words += ["optim.batch_size=1", "plan.memory_gb=100", "threads=1"]
    assert "plan.memory_gb has no effect" in pawl(*words).stderr
    sizes = ["model.overwrite.num_layers=100", "model.overwrite.d_ff=20000"]
    done = run_command(["prlimit", "--as=1000000000", PAWL, *words, *sizes], capture_output=True, text=True)
    assert "An estimate" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["model.name=tapas-2x128", "model.head=masked_lm"],
        ["model.name=tapas-2x128", "model.head=wtq"],
        ["model.name=gptj-tiny", "lora.rank=2"],
    ],
)
def test_any_model_is_profiled_without_data(words):
    done = pawl("profile", *words, "optim.batch_size=2", "profile.steps=1", ranks=2)
    assert "warning" not in done.stderr and "Measured" in done.stdout


def test_typed_keys_that_matter_only_in_training_get_a_note():
    words = [*TINY, "data.input_length=24", "stop.step=3", "eval.steps=2", "profile.steps=1"]
    assert "only in training: profile.steps, eval.steps, stop.step\n" in pawl("plan", *words).stderr
    assert "only in training: eval.steps, stop.step\n" in pawl("profile", *words).stderr
    assert "only in training" not in pawl("plan", *TINY).stderr


def test_no_ranks_part_grows_with_the_mesh():
    words = ["plan", "model.name=DenseLm128B8x8", "mesh.tensor=16", "plan.memory_gb=80", "plan.tflops=150"]
    plans = []
    for devices in (128, 2048):
        (plan,) = pawl_json(*words, f"plan.devices={devices}", f"optim.batch_size={devices}", "plan.disk_gb=0.5")
        plans.append(plan)
        even = plan["checkpoint_bytes"] / devices
        assert even <= plan["save"]["bytes_per_rank"] <= 1.5 * even
        assert plan["save"]["seconds"] == pytest.approx(plan["save"]["bytes_per_rank"] / 0.5e9)
    small, large = plans
    assert large["tokens_per_second"] > 10 * small["tokens_per_second"]
    for key in ("tokens_per_second_per_rank", "flops_per_rank"):
        assert large[key] <= small[key], key
    assert large["memory"]["total"] <= small["memory"]["total"]
