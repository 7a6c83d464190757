"""The built program, stopped and damaged in every way that a user could meet, against one unbroken run."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import PAWL, ROOT, Process, pawl, pawl_json, refusal, run_command, wait_for_work, wait_until

STORED = ROOT / "tests/stored-runs"
MANIFEST = "pawl-manifest.json"
SHAPE = "{d_model: 16, d_ff: 24, d_kv: 8, num_heads: 2, num_layers: 1, vocab_size: 68, dropout_rate: 0.1}"
TINY = [
    "train",
    "model.name=t5-tiny",
    f"model.overwrite={SHAPE}",
    f"model.tokenizer={STORED}/v1/run/checkpoints/step-5",
    f"data.train={STORED}/corpus.txt",
    f"data.valid={STORED}/corpus.txt",
    "data.input_length=24",
    "optim.batch_size=4",
    "optim.warmup_steps=4",
    "eval.steps=2",
    "threads=1",
]
# An epoch is about ten steps.
SHORT = [*TINY, "optim.total_steps=30", "checkpoint.every_steps=10", "eval.every_steps=10"]
ENDLESS = [*TINY, "optim.total_steps=100000000", "checkpoint.every_steps=25", "eval.every_steps=40"]
# A step of many seconds, made of many short ops.
SLOW = [
    *TINY,
    "optim.total_steps=100",
    "model.overwrite.d_model=512",
    "model.overwrite.d_ff=4096",
    "optim.batch_size=4000",
    "optim.grad_acc=500",
]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def untouched_state(folder):
    """Changes if anything is written, even the same bytes again."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return files_of(folder), {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def log_of(path):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return [{key: value for key, value in line.items() if "seconds" not in key} for line in lines]


def result_of(run):
    """The finished model, the last weights and optimizer state, and the log."""
    log = log_of(Path(run, "metrics.jsonl"))
    last = files_of(Path(run, f"checkpoints/step-{log[-1]['step']}"))
    state = json.loads(last.pop(MANIFEST))["state"]
    return files_of(Path(run, "model")), last, state["data_cursor"], log


def assert_goes_on_as_unbroken():
    """For an ENDLESS run, which cannot finish by itself while a test is slow to stop it."""
    stop = f"stop.step={saved_step() + 5}"
    pawl(*ENDLESS, "out=run", stop)
    pawl(*ENDLESS, "out=unbroken", stop, "checkpoint.every_steps=0", "checkpoint.keep_best=false")
    assert result_of("run") == result_of("unbroken")
    assert not list(Path("run").rglob(".*.pawl-*"))


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    pawl(*SHORT, f"out={run}")
    return run


@pytest.fixture
def launch():
    """Starts pawl in the background, with only the signals in `ignored` ignored."""
    processes = []

    def start(*words, ignored=()):
        def set_signals():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
                signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        processes.append(Process([PAWL, *words], preexec_fn=set_signals, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def logged_lines():
    log = Path("run/metrics.jsonl")
    return log.read_bytes().count(b"\n") if log.exists() else 0


def wait_for_lines(count, process):
    wait_until(lambda: logged_lines() >= count, process)


def saved_step():
    (report,) = pawl_json("inspect", "run")
    return report["step"]


@pytest.mark.parametrize("optimizer", ["adamwscale", "adamw", "adafactor", "sgd", "muon"])
def test_resumes_mid_file_across_epochs_and_on_other_thread_counts(optimizer):
    command = [*SHORT, f"optim.name={optimizer}", "optim.weight_decay=0.01" if "adam" in optimizer else "seed=1"]
    pawl(*command, "out=unbroken")
    for stop, threads in [(1, 2), (7, 3), (10, 1), (11, 2), (24, 3)]:
        last = pawl_json(*command, "out=run", f"stop.step={stop}", f"threads={threads}")[-1]
        assert (last["status"], last["step"]) == ("stopped", stop)
    pawl(*command, "out=run")
    assert result_of("run") == result_of("unbroken")


def test_signals_at_random_moments(launch):
    chance = random.Random(3)
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGKILL, signal.SIGKILL] * 3
    chance.shuffle(numbers)
    for number in numbers:
        lines = logged_lines() + chance.randint(1, 30)
        process = launch(*ENDLESS, "out=run", f"checkpoint.background={chance.choice(['true', 'false'])}")
        wait_for_lines(lines, process)
        time.sleep(chance.random() * 0.002)  # so that the signal lands anywhere in a step
        process.send_signal(number)
        said = process.communicate()[1]
        assert "damaged" not in said
        if number == signal.SIGKILL:
            assert process.returncode == -number
        else:
            assert process.returncode == 128 + number, said
            assert "To continue" in said
            assert saved_step() == log_of("run/metrics.jsonl")[-1]["step"]
    assert_goes_on_as_unbroken()


def test_signals_during_start_up(short_run, launch):
    chance = random.Random(4)
    for attempt in range(12):
        process = launch(*SHORT, f"out=run{attempt}")
        if attempt % 2:
            time.sleep(chance.random() * 0.02)
        else:
            wait_until(Path(f"run{attempt}").exists, process)
        process.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM]))
        process.communicate()
        pawl(*SHORT, f"out=run{attempt}")
        assert result_of(f"run{attempt}") == result_of(short_run)


def test_kills_inside_saves(launch):
    caught = 0
    for _ in range(12):
        process = launch(*ENDLESS, "out=run", "checkpoint.every_steps=1", "checkpoint.background=false")
        wait_for_lines(logged_lines() + 2, process)
        wait_until(lambda: any(Path("run/checkpoints").glob(".step-*")), process)
        process.kill()
        process.communicate()
        caught += any(Path("run/checkpoints").glob(".step-*"))
        pawl("inspect", "run")
    assert caught > 0
    assert_goes_on_as_unbroken()


def interrupt_twice(process, seconds_apart):
    """The process is frozen in between, so that its save cannot end first. Returns what it said after the first."""
    wait_for_lines(logged_lines() + 30, process)
    process.send_signal(signal.SIGINT)
    next(line for line in process.stderr if "stopping to save" in line)
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds_apart)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    said = process.stderr.read()
    assert process.wait() == 130
    return said


def test_an_interrupt_that_comes_twice_still_saves(launch):
    for _ in range(3):
        assert "stopped and saved" in interrupt_twice(launch(*ENDLESS, "out=run"), 0)


def test_a_later_interrupt_exits_at_once_and_harms_nothing(launch):
    assert any("quit without saving" in interrupt_twice(launch(*ENDLESS, "out=run"), 1.05) for _ in range(10))
    assert_goes_on_as_unbroken()


def test_a_signal_drops_the_step_in_flight(launch):
    process = launch(*SLOW, "eval.every_steps=0", "out=run")
    next(line for line in process.stderr if "run folder" in line)
    wait_for_work(process, cpu_seconds=0.3)  # well into the first step
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert logged_lines() == 0


def test_an_ignored_hangup_stays_ignored(launch):
    process = launch(*ENDLESS, "out=run", ignored=[signal.SIGHUP])
    wait_for_lines(1, process)
    process.send_signal(signal.SIGHUP)
    wait_for_lines(logged_lines() + 50, process)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM


def test_saves_by_the_clock(launch):
    process = launch(*ENDLESS, "out=run", "checkpoint.every_minutes=0.001", "checkpoint.every_steps=0", "eval.steps=0")
    wait_until(lambda: len(list(Path("run/checkpoints").glob("step-*"))) >= 3, process)
    for _ in range(10):  # while checkpoints come and go
        assert saved_step() > 0


def test_a_second_pawl_is_refused_and_a_dead_one_is_no_obstacle(launch):
    first = launch(*ENDLESS, "out=run")
    wait_for_lines(100, first)
    assert "another pawl" in refusal(*ENDLESS, "out=run")
    assert first.poll() is None
    first.kill()
    assert pawl_json(*ENDLESS, "out=run", "stop.minutes=0.0001")[-1]["status"] == "stopped"


def flip_a_byte(path, chance):
    data = bytearray(path.read_bytes())
    # The manifest's second line is the format version, where a flip can read as a newer format.
    data[chance.randrange(30 if path.name == MANIFEST else 0, len(data))] ^= 1 << chance.randrange(8)
    path.write_bytes(data)


def truncate(path, chance):
    os.truncate(path, chance.choice([0, path.stat().st_size - 1, chance.randrange(path.stat().st_size)]))


def delete(path, _):
    path.unlink()


@pytest.mark.parametrize("damage", [flip_a_byte, truncate, delete])
def test_damage_to_any_file_is_named_and_set_aside(short_run, damage):
    pawl(*SHORT, "out=stopped", "stop.step=25")
    names = sorted(os.listdir("stopped/checkpoints/step-25"))
    assert {"model.safetensors", "optimizer.safetensors", "spiece.model", "config.json", MANIFEST} <= set(names)
    for name in names:
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("stopped", "run")
        damage(Path("run/checkpoints/step-25", name), random.Random(name))
        damaged, before = files_of("run/checkpoints/step-25"), untouched_state("run")

        (report,) = pawl_json("inspect", "run", status=2)
        assert (report["sound"], report["step"]) == (False, 20)
        assert f"step-25/{name}" in report["checkpoints"][0]["problem"]
        assert f"step-25/{name}" in refusal("inspect", "run/checkpoints/step-25")
        assert f"step-25/{name}" in refusal("generate", "run/checkpoints/step-25", "a wheel")
        assert untouched_state("run") == before

        assert f"step-25/{name}" in pawl(*SHORT, "out=run").stderr
        assert result_of("run") == result_of(short_run)
        assert files_of("run/checkpoints/step-25.damaged") == damaged
        pawl("inspect", "run")


def test_with_no_sound_checkpoint_it_stops_every_time():
    pawl(*SHORT, "out=run", "stop.step=25")
    for path in Path("run/checkpoints").glob("*/optimizer.safetensors"):
        flip_a_byte(path, random.Random(0))
    before = untouched_state("run")
    for _ in range(2):
        assert "no sound checkpoint" in refusal(*SHORT, "out=run")
    refusal("inspect", "run")
    assert untouched_state("run") == before


def test_a_newer_format_is_refused():
    pawl(*SHORT, "out=run", "stop.step=25")
    manifest = Path("run/checkpoints/step-25", MANIFEST)
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 99'))
    before = untouched_state("run")
    assert "newer pawl" in refusal(*SHORT, "out=run")
    assert "newer pawl" in refusal("inspect", "run")
    assert untouched_state("run") == before


def test_file_times_mean_nothing(short_run):
    chance = random.Random(5)
    for stop in (9, 15, 22, 28):
        pawl(*SHORT, "out=run", f"stop.step={stop}")
        for path in Path("run").rglob("*"):
            os.utime(path, (chance.randrange(2**31), chance.randrange(2**31)))
    pawl(*SHORT, "out=run")
    assert result_of("run") == result_of(short_run)
    assert {"step-22", "step-28", "step-30"} <= set(os.listdir("run/checkpoints"))
    assert not {"step-9", "step-15"} & set(os.listdir("run/checkpoints"))


def test_moved_and_copied_folders_continue(short_run):
    pawl(*SHORT, "out=run", "stop.step=13")
    shutil.copytree("run", "a copy", ignore=shutil.ignore_patterns(".*"))
    os.renames("run", "far/away")
    for out in ("a copy", "far/away"):
        pawl("train", f"out={out}")
        assert result_of(out) == result_of(short_run)


def test_a_finished_run_changes_no_byte(short_run):
    shutil.copytree(short_run, "run")
    before = untouched_state("run")
    for changes in ([], ["threads=2", "checkpoint.keep_last=1"]):
        said = pawl(*SHORT, "out=run", *changes).stderr
        assert "optim.total_steps" in said and "model.name=" in said
    refusal(*SHORT, "out=run", "seed=1")
    assert untouched_state("run") == before


@pytest.mark.parametrize("name", [None, "model.safetensors", "config.json", MANIFEST])
def test_a_missing_or_damaged_model_is_written_again(short_run, name):
    shutil.copytree(short_run, "run")
    if name:
        flip_a_byte(Path("run/model", name), random.Random(6))
        assert f"model/{name}" in refusal("inspect", "run")
        assert f"model/{name}" in refusal("inspect", "run/model")
    else:
        shutil.rmtree("run/model")
    pawl(*SHORT, "out=run")
    assert Path("run/model.damaged").is_dir() == bool(name)
    shutil.rmtree("run/model.damaged", ignore_errors=True)
    assert files_of("run") == files_of(short_run)


def test_an_extended_run_has_no_model_until_it_ends(short_run):
    shutil.copytree(short_run, "run")
    pawl(*SHORT, "out=run", "optim.total_steps=70", "stop.step=35")
    assert not Path("run/model").exists()
    pawl(*SHORT, "out=run", "optim.total_steps=70")
    weights = Path("run/model/model.safetensors").read_bytes()
    assert weights == Path("run/checkpoints/step-70/model.safetensors").read_bytes()
    assert files_of("run/checkpoints/step-30") == files_of(short_run / "checkpoints/step-30")


def test_an_edited_config_is_obeyed_or_refused():
    config = Path("run/config.yaml")
    pawl(*SHORT, "out=run", "optim.total_steps=4")
    written = config.read_text()
    for old, new, words, message in [
        ("seed: 2137", "seed: 1", [], "seed is 1 here but was 2137"),
        ("total_steps: 4", "total_steps: 6", ["optim.total_steps=4"], "the command gives 4"),
        ("total_steps: 4", "total_steps: 6", ["optim.epochs=1"], "optim.total_steps"),
        ("seed:", "threads: 2\nseed:", [], "does not save threads"),
        ("seed:", "sede:", [], "unknown key sede"),
    ]:
        config.write_text(written.replace(old, new))
        before = untouched_state("run")
        assert message in refusal("train", "out=run", *words)
        assert untouched_state("run") == before

    config.write_text(written.replace("total_steps: 4", "total_steps: 6"))
    pawl("train", "out=run", "stop.step=5", "threads=1")
    shutil.rmtree("run/checkpoints/step-5")  # as if it had been killed before that save
    pawl("train", "out=run", "threads=1")
    assert Path("run/checkpoints/step-6").is_dir() and "total_steps: 6" in config.read_text()


def test_an_edit_before_the_first_checkpoint_is_not_erased():
    with Process([PAWL, *ENDLESS, "checkpoint.every_steps=0", "eval.every_steps=0", "out=run"]) as process:
        wait_until(Path("run/config.yaml").exists, process)
        process.kill()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("total_steps: 100000000", "total_steps: 2"))
    assert "may have been edited" in refusal(*ENDLESS, "out=run")
    pawl("train", config, "out=run", "threads=1")
    assert Path("run/checkpoints/step-2").is_dir()


def test_someone_elses_folder_is_refused():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine: true\n")
    before = untouched_state("run")
    assert "config.yaml" in refusal(*SHORT, "out=run")
    assert untouched_state("run") == before


def test_failed_writes_do_not_stop_training_and_a_failed_last_save_exits_1(short_run):
    pawl(*SHORT, "out=run", "stop.step=5")
    before = files_of("run/checkpoints")
    limit = len(before["step-5/model.safetensors"]) + 1  # the optimizer's file is twice as large
    done = run_command(
        [PAWL, *SHORT, "out=run"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "try again" in done.stderr and "File too large" in done.stderr.splitlines()[-1]
    assert log_of("run/metrics.jsonl")[-1]["step"] == 30
    assert files_of("run/checkpoints") == before and os.listdir("run/checkpoints") == ["step-5"]
    pawl(*SHORT, "out=run")
    assert result_of("run") == result_of(short_run)


def test_inspect_describes_checkpoints_models_and_weights(short_run):
    from safetensors.numpy import load_file, save_file

    weights = load_file(short_run / "model/model.safetensors")
    shapes = {name: list(tensor.shape) for name, tensor in weights.items()}
    for path, kind in [
        ("checkpoints/step-30", "checkpoint"),
        ("model", "model"),
        ("model/model.safetensors", "weights"),
    ]:
        (report,) = pawl_json("inspect", short_run / path)
        assert (report["kind"], report["sound"]) == (kind, True)
        assert {tensor["name"]: tensor["shape"] for tensor in report["tensors"]} == shapes
    (report,) = pawl_json("inspect", short_run)
    assert (report["finished"], report["step"], report["model"]["status"]) == (True, 30, "sound")
    assert report["checkpoints"][0]["held_out_loss"] == log_of(short_run / "metrics.jsonl")[-1]["loss"]

    weights["shared.weight"][3, 3] = float("nan")
    save_file(weights, "nan.safetensors")
    assert "shared.weight" in refusal("inspect", "nan.safetensors")
    os.truncate("nan.safetensors", 5000)
    assert "nan.safetensors" in refusal("inspect", "nan.safetensors")
