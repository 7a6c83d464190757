"""Training under mpirun, against the same run in one process."""

import os
import signal
from pathlib import Path

import pytest
import yaml
from bpe_pipelines import trained_tokenizer
from endless_runs import assert_goes_on_as_unbroken, saved_step, start_endless, steady_log
from family_runs import FAMILIES, GPT, LLAMA, PAIRS, RECIPE, T5, losses_of, overwrite, recipe_for, write_pairs
from harness import PAWL, is_stopped, launcher, logged, pawl, pawl_json, refusal, run_command, wait_until
from safetensors.torch import load_file
from tiny_runs import ON_TEXT, TINY_SHAPE, files_of, sentences, tensors_of, write_text

MESHES = {
    "2x1": (2, []),
    "1x2": (2, ["mesh.tensor=2"]),
    "3x1": (3, ["mesh.shard_weights=always", "optim.grad_acc=4"]),
    "2x2": (4, ["mesh.tensor=2", "mesh.shard_weights=always"]),
}


def assert_tensors_alike(path, other, tolerance):
    ours, theirs = load_file(path), load_file(other)
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        # A key's bias moves no softmax, so its gradient is rounding alone.
        assert (ours[name] - tensor).norm() <= tolerance * tensor.norm() or "key.bias" in name, name


@pytest.mark.parametrize("family", FAMILIES)
def test_every_mesh_gives_the_one_process_run(family):
    words = recipe_for(family)
    pawl(*words, "out=one")
    for name, (ranks, mesh) in MESHES.items():
        pawl(*words, *mesh, f"out={name}", ranks=ranks)
        assert losses_of(name) == pytest.approx(losses_of("one"), abs=2e-5), name
        assert losses_of(name, "eval") == pytest.approx(losses_of("one", "eval"), abs=2e-5), name
        for key in ("grad_l2", "weights_l2"):
            assert [r[key] for r in logged(name)] == pytest.approx([r[key] for r in logged("one")], rel=1e-4), name
        # After one step the optimizer's state is the gradient and its square, scaled.
        state = "checkpoints/step-1/optimizer.safetensors"
        assert_tensors_alike(f"{name}/{state}", f"one/{state}", 1e-4)


@pytest.mark.parametrize("family", ["t5", "gptj", "dense R", "tapas", "muon"])
def test_an_exact_run_keeps_its_bytes_through_any_number_of_ranks(family):
    words = [*recipe_for(family), "mesh.exact=true", "optim.grad_acc=4"]
    pawl(*words, "out=one")
    pawl(*words, "out=moved", "stop.step=4", ranks=4)
    said = pawl("train", "out=moved", "stop.step=8", "mesh.shard_weights=always", ranks=3).stderr
    assert "rounding" not in said and "some ranks wait" in said
    pawl("train", "out=moved", "stop.step=10")
    pawl("train", "out=moved", "mesh.shard_weights=auto", ranks=2)
    assert tensors_of("moved", 12) == tensors_of("one", 12) and files_of("moved/model") == files_of("one/model")
    assert steady_log("moved") == steady_log("one")


def test_exact_takes_the_given_split_even_if_it_was_raised_before():
    write_text()
    pawl(*ON_TEXT, "out=run", "stop.step=2", ranks=2)
    assert "changes from 2 to 1" in pawl("train", "out=run", "mesh.exact=true", "optim.grad_acc=1", ranks=2).stderr


def test_any_mesh_continues_any_checkpoint():
    write_text()
    words = [*ON_TEXT, "optim.total_steps=12", "optim.base_lr=1e-3", "model.overwrite.dropout_rate=0.1"]
    pawl(*words, "out=one")
    pawl(*words, "out=moved", "stop.step=3", "mesh.tensor=2", ranks=4)
    assert "rounding" not in pawl("train", "out=moved", "stop.step=5", ranks=4).stderr
    assert yaml.safe_load(Path("moved/config.yaml").read_text())["mesh"]["tensor"] == 2
    assert (
        "mesh.tensor changes from 2 to 3" in pawl(*words, "out=moved", "stop.step=7", "mesh.tensor=3", ranks=3).stderr
    )
    assert (
        "optim.grad_acc changes from 2 to 3"
        in pawl(*words, "out=moved", "stop.step=9", "mesh.tensor=1", ranks=3).stderr
    )
    pawl("train", "out=moved")
    assert losses_of("moved") == pytest.approx(losses_of("one"), abs=2e-5)
    assert [record["lr"] for record in logged("moved")] == [record["lr"] for record in logged("one")]


def test_each_example_is_used_once_an_epoch():
    """At a rate of 0 the weights stand still, so an epoch's losses add up to the examples' own."""
    write_pairs(([2 + i, 3], [20 + i]) for i in range(11))
    words = [*RECIPE, *PAIRS, "model.name=t5-tiny", overwrite(**T5 | {"dropout_rate": 0}), "optim.base_lr=0"]
    pawl(*words, "optim.total_steps=6", "out=run", ranks=3)
    (evaluation,) = pawl_json("eval", "run")
    for epoch in (losses_of("run")[:3], losses_of("run")[3:]):
        assert 5 * epoch[0] + 5 * epoch[1] + epoch[2] == pytest.approx(11 * evaluation["loss"], rel=1e-6)


@pytest.mark.parametrize(("family", "beams", "mesh"), [("t5", 2, "2x2"), ("gptj", 1, "1x2"), ("llama", 1, "3x1")])
def test_split_weights_generate_the_same_text(family, beams, mesh):
    rows = [f"{line[:40]},{line[40:52]}.\n" for line in sentences(11)]
    Path("pairs.csv").write_text("question,answer\n" + "".join(rows))
    Path("bytes").mkdir()
    Path("bytes/tokenizer_config.json").write_text('{"tokenizer_class": "ByT5Tokenizer"}')
    words = [*RECIPE, *PAIRS, "data.train=pairs.csv", "data.valid=pairs.csv", "model.tokenizer=bytes"]
    sizes = {"t5": T5, "gptj": GPT | {"rotary_dim": 4}, "llama": LLAMA}[family] | {"vocab_size": 385}
    words += [
        f"model.name={family}-tiny",
        overwrite(**sizes),
        "optim.total_steps=2",
        "optim.warmup_steps=0",
        "eval.metrics=chrf",
    ]
    words += [f"generate.num_beams={beams}", "generate.max_new_tokens=6", "generate.min_new_tokens=6"]
    words += ["generate.temperature=1"] if beams == 1 else []  # an untrained model's best token is always the same
    pawl(*words, "out=one")
    pawl(*words, *MESHES[mesh][1], "out=split", ranks=MESHES[mesh][0])
    assert files_of("split/predictions") == files_of("one/predictions") != {}
    assert logged("split", "eval")[-1]["chrf"] == logged("one", "eval")[-1]["chrf"]


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_ranks_read_and_tokenize_as_one_process_does(family):
    Path("data").mkdir()
    for number in range(1, 32):  # the sources of a mixture have small windows
        write_text(f"data/{number}.txt", 20, number)
    Path("data/0.txt").write_text(" ".join(sentences(4000)))
    words = ["train", "model.name=t5-tiny", *TINY_SHAPE, "vocab.size=60"]
    if family == "gpt2":  # with tokens that span spaces, so that a piece is read with its neighbours
        Path("bpe").mkdir()
        trained_tokenizer("llama 2", sentences(300)).save("bpe/tokenizer.json")
        Path("bpe/tokenizer_config.json").write_text('{"eos_token": "</s>"}')
        words = ["train", "model.name=gpt2-tiny", overwrite(n_embd=8, n_head=1, n_layer=1), "model.tokenizer=bpe"]
    words += ["data.train=data/0.txt:1000," + ",".join(f"data/{number}.txt:1" for number in range(1, 32))]
    words += ["data.input_length=32", "optim.batch_size=64", "data.valid=none"]
    words += ["mesh.exact=true", "optim.grad_acc=2", "optim.total_steps=70", "threads=1"]
    pawl(*words, "out=one")
    own = [PAWL, *words, "out=two"]
    apart = ["env", "-C", "data"] if family == "t5" else []  # where the data's paths lead nowhere
    command = [*launcher(2)[:-1], "1", *own, ":", "-np", "1", *apart, *own]
    said = run_command(command, capture_output=True, text=True, check=True).stderr
    assert said.count("cannot read data/0.txt or its index, so rank 0 reads for them all") == bool(apart)
    assert tensors_of("one", 70) == tensors_of("two", 70) and steady_log("one") == steady_log("two")


def test_any_mesh_answers_questions_over_tables_alike():
    words = recipe_for("tapas")
    pawl(*words, "out=one")
    for name in ("2x1", "2x2"):
        pawl(*words, *MESHES[name][1], f"out={name}", ranks=MESHES[name][0])
        assert files_of(f"{name}/predictions") == files_of("one/predictions") != {}
        assert logged(name, "eval")[-1]["denotation_accuracy"] == logged("one", "eval")[-1]["denotation_accuracy"]
    assert len(pawl_json("eval", "2x2", ranks=2)) == 1


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_killed_during_a_save_loses_nothing(victim):
    wide = "model.overwrite.d_ff=20000"
    job, ranks = start_endless(launcher(2), wide, "checkpoint.every_steps=1")
    wait_until(saved_step, job)
    while True:
        wait_until(lambda: list(Path("run/checkpoints").glob(".*partial/optimizer.safetensors")))
        os.kill(ranks[victim], signal.SIGSTOP)
        wait_until(lambda: is_stopped(ranks[victim]))
        if list(Path("run/checkpoints").glob(".*partial")):
            break
        os.kill(ranks[victim], signal.SIGCONT)
    os.kill(ranks[victim], signal.SIGKILL)
    job.communicate()
    assert job.returncode != 0
    wait_until(lambda: not Path(f"/proc/{ranks[1 - victim]}/fd/0").exists())
    assert_goes_on_as_unbroken(wide)


@pytest.mark.parametrize(("target", "number"), [("mpirun", signal.SIGUSR1), (0, signal.SIGTERM), (1, signal.SIGTERM)])
def test_a_signal_to_any_rank_saves_the_run(target, number):
    job, ranks = start_endless(launcher(2), "checkpoint.every_steps=20", "mesh.shard_weights=always")
    os.kill(ranks.get(target, job.pid), number)
    said = job.communicate()[1]
    assert job.returncode == 128 + number and said.count("stopped and saved") == 1
    assert "pawl: error" not in said
    assert saved_step() == logged("run")[-1]["step"]
    assert_goes_on_as_unbroken()


def test_a_failed_write_is_told_once_and_ends_every_rank():
    write_text()
    words = [*ON_TEXT, "model.overwrite.d_ff=60000", "out=run"]
    pawl(*words, "stop.step=2", ranks=2)
    before = files_of("run/checkpoints")
    command = [*launcher(2), "prlimit", "--fsize=40000000", PAWL, *words]  # the optimizer's file is larger
    done = run_command(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("pawl: error: step 6 could not be saved") == 1
    assert files_of("run/checkpoints") == before


def test_hosts_that_share_no_file_system_save_and_resume_through_rank_0():
    if run_command(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("a rank cannot be given a file system of its own here")
    write_text()
    Path("disk").mkdir()
    words = [*ON_TEXT, "model.overwrite.d_ff=2000", "checkpoint.every_steps=2", "mesh.exact=true", "optim.grad_acc=2"]
    apart = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none disk && exec "$0" "$@"']
    for stop in (3, 0):
        own = [PAWL, *words, f"stop.step={stop}", "out=disk/run"]
        command = [*launcher(2)[:-1], "1", *own, ":", "-np", "1", *apart, *own]
        done = run_command(command, capture_output=True, text=True)
        assert done.returncode == 0 and done.stderr.count("rank 0 saves for them all") == 1, done.stderr
    pawl(*words, "out=one")
    assert files_of("disk/run/model") == files_of("one/model") and tensors_of("disk/run", 6) == tensors_of("one", 6)


def test_a_model_too_large_for_one_process_trains_on_several():
    write_text()
    words = [
        *ON_TEXT,
        "model.overwrite.d_ff=20000",
        "model.overwrite.d_model=512",
        "optim.total_steps=1",
        "eval.steps=0",
    ]
    limited = ["env", "MALLOC_ARENA_MAX=1", "prlimit", "--as=1000000000", PAWL, *words, "threads=1", "out=run"]
    alone = run_command(limited, capture_output=True, text=True)
    assert alone.returncode == 2 and "does not fit in memory" in alone.stderr
    together = run_command([*launcher(4), *limited], capture_output=True, text=True)
    assert together.returncode == 0, together.stderr


def test_mistakes_are_told_once():
    write_text()
    said = refusal(*ON_TEXT, "mesh.data=3", ranks=4)
    assert said.count("pawl: error") == 1 and "4x1, 2x2, 1x4" in said
    assert refusal(*ON_TEXT, "data.train=lost.txt", ranks=2).count("lost.txt") == 1
    pawl("plan", "model.name=t5-tiny", env={"WORLD_SIZE": "2", "LOCAL_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"})
    assert not Path("runs").exists()


def test_an_error_on_another_rank_is_told_by_rank_0():
    write_text()
    words = [PAWL, *ON_TEXT]
    command = [*launcher(2)[:-1], "1", *words, ":", "-np", "1", "env", "PAWL_INSTRUCTION_SET=none", *words]
    done = run_command(command, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count('pawl: error: rank 1: "none" is not an instruction set') == 1
