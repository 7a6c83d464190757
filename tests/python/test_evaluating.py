"""Scores and predictions, from pawl eval and during training."""

import json
import math
import re
import shutil
import signal
import subprocess
from pathlib import Path
from random import Random
from statistics import mean

import pytest
from harness import PAWL, ROOT, Process, logged, pawl, pawl_json, refusal, wait_for_work
from rouge_score.rouge_scorer import RougeScorer
from tiny_runs import TINY_SHAPE, files_of, tensors_of
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

CORPUS = ROOT / "tests/stored-runs/corpus.txt"
TOKENIZER = ROOT / "tests/stored-runs/v1/run/checkpoints/step-5"
TINY = ["train", "model.name=t5-tiny", *TINY_SHAPE, f"model.tokenizer={TOKENIZER}", "threads=1"]
PRETRAIN = [*TINY, f"data.train={CORPUS}", f"data.valid={CORPUS}", "data.input_length=24", "optim.batch_size=4"]
PRETRAIN += ["optim.warmup_steps=2", "optim.total_steps=6", "eval.steps=2"]


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def untimed(record, *others):
    return {key: value for key, value in record.items() if "seconds" not in key and key not in others}


def result_of(run):
    return files_of(Path(run, "predictions")), [untimed(record) for record in lines_of(Path(run, "metrics.jsonl"))]


def mean_rouge(name, predictions):
    scorer = RougeScorer([name], use_stemmer=True)
    scores = [scorer.score_multi(line["references"], line["prediction"])[name].fmeasure for line in predictions]
    return pytest.approx(100 * mean(scores), abs=1e-9)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two tasks: say the first words again, or the last."""
    folder, random = tmp_path_factory.mktemp("pairs"), Random(0)
    words = sorted(set(CORPUS.read_text().lower().split()), key=lambda word: (len(word), word))[10:14]
    for name, count, part in [("first", 70, slice(2)), ("last", 9, slice(-1, None))]:
        texts = [random.choices(words, k=3) for _ in range(count)]
        pairs = [{"source": " ".join([name, *text]), "target": " ".join(text[part])} for text in texts]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return f"[{folder}/first.jsonl:1,{folder}/last.jsonl:1]"


@pytest.fixture(scope="module")
def tune(data):
    words = [*TINY, "task=ft", "model.random_init=true", f"data.train={data}", f"data.valid={data}"]
    words += ["data.max_seq_len=32", "data.max_target_len=12", "model.overwrite.dropout_rate=0.1"]
    return [*words, "optim.base_lr=0.01", "optim.total_steps=60", "eval.every_steps=20", "checkpoint.final=last"]


@pytest.fixture(scope="module")
def tuned(tune, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned") / "run"
    pawl(*tune, f"out={run}")
    return run


def test_logged_scores_are_those_of_the_saved_predictions(tuned):
    records = logged(tuned, "eval")
    assert sorted(files_of(tuned / "predictions")) == [f"step-{step}.jsonl" for step in (0, 20, 40, 60)]
    assert 0 < records[-1]["rougeL"] < 100
    for record in records:
        predictions = lines_of(tuned / f"predictions/step-{record['step']}.jsonl")
        assert [task["examples"] for task in record["tasks"].values()] == [70, 9]
        assert record["examples"] == len(predictions) == 79
        for name in ("rouge1", "rouge2", "rougeL"):
            assert record[name] == mean_rouge(name, predictions)
            for task, scores in record["tasks"].items():
                assert scores[name] == mean_rouge(name, [line for line in predictions if line["task"] == task])


@pytest.mark.parametrize("beams", [1, 3])
def test_predictions_are_transformers(tuned, beams):
    pawl("eval", tuned, "out=scored", "eval.steps=2", f"generate.num_beams={beams}")
    predictions = lines_of("scored/predictions.jsonl")
    tokenizer = AutoTokenizer.from_pretrained(tuned / "model")
    prompts = tokenizer([line["source"] for line in predictions], padding=True, return_tensors="pt")
    made = AutoModelForSeq2SeqLM.from_pretrained(tuned / "model").generate(
        **prompts, max_new_tokens=12, num_beams=beams
    )
    assert len(predictions) == 16
    assert [line["prediction"] for line in predictions] == tokenizer.batch_decode(made, skip_special_tokens=True)


def test_eval_repeats_the_runs_last_evaluation_and_nanot5s_keys_take_a_half_each(tuned):
    (whole,) = map(untimed, pawl_json("eval", tuned, "out=scored", "threads=2"))
    assert whole == untimed(logged(tuned, "eval")[-1], "step")
    assert Path("scored/predictions.jsonl").read_bytes() == (tuned / "predictions/step-60.jsonl").read_bytes()
    (loss,) = map(untimed, pawl_json("train", f"model.name={tuned}", "eval_only=true"))
    (scores,) = map(untimed, pawl_json("train", f"model.name={tuned}", "predict_only=true"))
    assert loss | scores == whole and loss.keys() & scores.keys() == {"split", "examples", "trained_on", "compared"}
    assert [untimed(record) for record in pawl_json("eval", tuned, "eval.metrics=none")] == [loss]
    overall, *tasks = pawl("eval", tuned).stdout.splitlines()
    assert f"Rougel --> {whole['rougeL']:.3f}" in overall
    assert [line.split()[0] for line in tasks] == list(whole["tasks"])


@pytest.mark.parametrize("change", ["eval.steps=0", "eval.metrics=none", "generate.num_beams=4", "generate.top_p=0.9"])
def test_evaluating_changes_no_byte_of_training(tune, tuned, change):
    pawl(*tune, "out=run", "eval.steps=1", change)
    assert tensors_of("run", 60) == tensors_of(tuned, 60)
    assert list(map(untimed, logged("run"))) == list(map(untimed, logged(tuned)))


def test_predictions_go_back_with_the_log(tune, tuned):
    pawl(*tune, "out=run", "stop.step=10")
    shutil.copytree("run/checkpoints", "early")
    pawl(*tune, "out=run", "stop.step=45")
    shutil.rmtree("run/checkpoints")
    shutil.copytree("early", "run/checkpoints")
    Path("run/predictions/.step-50.jsonl.pawl-draft").write_text("half")
    Path("run/predictions/step-40.jsonl.mine").write_text("a copy")
    pawl("train", "out=run", "stop.step=21", "threads=2")
    assert sorted(files_of("run/predictions")) == ["step-0.jsonl", "step-20.jsonl", "step-40.jsonl.mine"]
    Path("run/predictions/step-40.jsonl.mine").unlink()
    pawl("train", "out=run", "threads=1")
    assert result_of("run") == result_of(tuned)


def test_predictions_that_cannot_be_saved_do_not_end_the_run(tune, tuned):
    pawl(*tune, "out=run", "stop.step=1")
    shutil.rmtree("run/predictions")
    Path("run/predictions").write_text("in the way")
    assert "the predictions of step 20 are not saved" in pawl("train", "out=run", "threads=1").stderr
    assert logged("run", "eval")[-1]["rougeL"] == logged(tuned, "eval")[-1]["rougeL"]


def test_a_signal_ends_generation_and_the_evaluation_is_made_up():
    command = [*PRETRAIN, "out=run", "eval.every_steps=1", "eval.metrics=rougeL", "optim.base_lr=0"]
    endless = ["generate.max_new_tokens=30000", "eval.steps=500"]
    with Process([PAWL, *command, *endless], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "run folder" in line)
        wait_for_work(process, cpu_seconds=0.5)  # well into generation
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert logged("run", "eval") == []
    pawl(*command, "generate.max_new_tokens=5")
    assert [record["step"] for record in logged("run", "eval") if "rougeL" in record] == list(range(7))


def test_the_clock_generates_only_for_named_metrics(tune):
    often = [*tune, "optim.total_steps=3", "eval.every_minutes=1e-9", "eval.steps=1"]
    pawl(*often, "out=auto")
    pawl(*often, "out=named", "eval.metrics=[rougeL,accuracy]")
    assert ["rougeL" in record for record in logged("auto", "eval")] == [True, False, False, True]
    assert ["label_accuracy" in record for record in logged("named", "eval")] == [True] * 4


def test_pretraining_is_scored_only_on_request():
    pawl(*PRETRAIN, "out=run")
    assert "rougeL" not in logged("run", "eval")[0] and not Path("run/predictions").exists()
    (record,) = pawl_json("eval", "run", "eval.metrics=rougeL", "out=scored")
    predictions = lines_of("scored/predictions.jsonl")
    assert "tasks" not in record and record["rougeL"] == mean_rouge("rougeL", predictions)
    text = "".join(CORPUS.read_text().split())
    for line in predictions:
        before = line["source"].split("<extra_id_0>")[0]
        hidden = "".join(line["references"][0].split())
        assert hidden and "".join(before.split()) + hidden[0] in text and "extra_id" not in hidden


def test_answers_may_be_as_long_as_targets_unless_limited(tune):
    pawl(*tune, "out=run", "optim.total_steps=1", "optim.base_lr=0", "data.max_target_len=50", "eval.steps=1")
    pawl("eval", "run", "out=short", "generate.max_new_tokens=20", "eval.steps=1")
    full, short = lines_of("run/predictions/step-1.jsonl"), lines_of("short/predictions.jsonl")
    pairs = [(a["prediction"], b["prediction"]) for a, b in zip(full, short, strict=True)]
    assert all(a.startswith(b) for a, b in pairs) and any(len(a) > len(b) for a, b in pairs)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["eval.metrics=rougeL,meteor"], "no metric 'meteor'"),
        (["eval.metrics=[auto,f1]"], "auto or none alone"),
        (["eval.metrics=f1", "eval.steps=0"], "eval.metrics has no effect"),
        (["generate.num_beams=2"], "generate.num_beams has no effect"),
        (["eval.metrics=f1", "generate.num_beams=1024", "generate.max_new_tokens=1000000"], "does not fit in memory"),
        (["eval_only=true", "predict_only=true"], "exclude each other"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(words, reason):
    assert reason in refusal(*PRETRAIN, "out=run", *words)
    assert not Path("run").exists()


def test_predictions_with_nowhere_to_go_are_refused_before_scoring(tuned):
    Path("file").touch()
    assert "cannot create file" in refusal("eval", tuned, "out=file/scored")
    assert "no text is scored" in refusal("eval", tuned, "out=scored", "eval.metrics=none")


def test_given_keys_take_the_place_of_the_runs():
    Path("pairs.csv").write_text("left,right\n" + "the,and\n" * 3)
    pawl(*PRETRAIN, "out=base", "eval.steps=0")
    words = ["data.valid=pairs.csv", "data.template={left}", "data.target_column=right", "generate.max_new_tokens=2"]
    assert pawl_json("eval", "base", *words)[0]["examples"] == 3
    pawl("train", "task=ft", "model.name=base", "data.train=pairs.csv", *words, "generate.top_k=5", "out=run")
    pawl("eval", "run", "data.source_column=right", "data.target_template={left}", "generate.num_beams=2", "out=back")
    assert {(line["source"], *line["references"]) for line in lines_of("back/predictions.jsonl")} == {("and", "the")}
    assert "there is no run runs/typo" in refusal("eval", "runs/typo")


def test_a_pretrained_run_is_scored_on_the_tasks_that_it_would_be_tuned_on():
    pawl(*PRETRAIN, "out=base", "eval.steps=0")
    words = ["train", "task=ft", "model.name=base", "predict_only=true", "generate.max_new_tokens=2"]
    assert "no data for this task" in refusal(*words)
    Path("data/splits/default").mkdir(parents=True), Path("data/tasks").mkdir()
    for split in ("train", "test"):
        Path(f"data/splits/default/{split}_tasks.txt").write_text("echo\n")
    task = {"Definition": "Say it.", "Positive Examples": [], "Instances": [{"input": "the", "output": "the"}]}
    Path("data/tasks/echo.json").write_text(json.dumps(task))
    assert list(pawl_json(*words)[0]["tasks"]) == ["echo"]


def test_a_file_under_two_templates_is_two_tasks(tuned):
    Path("pairs.csv").write_text("left,right\n" + "the,and\u2603\n" * 3)
    sources = [
        {"path": "pairs.csv", "template": "{left}", "target_column": "right"},
        {"path": "pairs.csv", "template": "{right}", "target_column": "left", "cap": 2},
    ]
    done = pawl("eval", tuned, f"data.valid={json.dumps(sources)}", "--json")
    tasks = json.loads(done.stdout)["tasks"]
    assert {name: task["examples"] for name, task in tasks.items()} == {"pairs.csv": 3, "pairs.csv (source 2)": 2}
    assert (
        done.stderr.count("vocabulary lacks") == 1 and "100% of the validation targets in pairs.csv have" in done.stderr
    )


def write_numbered(path, numbers):
    Path(path).write_text("source,target\n" + "".join(f"the {'a ' * n}end,the\n" for n in numbers))


def fields_of(line):
    return dict(field.split(" --> ") for field in line.split("] ", 1)[1].split(" | ") if " --> " in field)


@pytest.mark.parametrize(
    "first, shared, basis",
    [
        (20, 0, "10 held-out examples"),
        (17, 3, "10 validation examples (3 of the 10 validation records were trained on)"),
        (5, 10, "10 examples of the training data"),
    ],
)
def test_every_score_says_what_it_rests_on(first, shared, basis):
    write_numbered("train.csv", range(20))
    write_numbered("valid.csv", range(first, first + 10))
    words = ["task=ft", "model.random_init=true", "data.train=train.csv", "data.valid=valid.csv", "out=run"]
    done = pawl(*TINY, *words, "optim.total_steps=2", "eval.every_steps=1", "generate.max_new_tokens=2")
    assert done.stderr.count(f"also has {shared} of the 10 validation records") == bool(shared)
    for line in [line for line in done.stdout.splitlines() if "[eval]" in line][-1], pawl("eval", "run").stdout:
        assert (fields_of(line)["Examples"], fields_of(line).get("Trained_on", "0")) == ("10", str(shared))
    (checkpoint, *_) = pawl_json("inspect", "run")[0]["checkpoints"]
    for record in *logged("run", "eval"), *pawl_json("eval", "run"), checkpoint:
        assert (record["examples"], record["trained_on"]) == (10, shared)
    assert pawl_json("eval", "run", "eval.steps=1")[0]["examples"] == 8

    pawl("report", "run")
    page = re.sub(r"<script type=.module.*", "", Path("report.html").read_text(), flags=re.S)
    for text in pawl("inspect", "run").stdout, Path("run/model/README.md").read_text(), page:
        assert basis in text and bool(re.search("held.out", text, re.I)) == (shared == 0)


def test_other_data_is_compared_with_what_the_run_trained_on():
    write_numbered("all.csv", range(40))
    write_numbered("other.csv", range(36, 46))
    words = ["task=ft", "model.random_init=true", "data.train=all.csv", "data.valid=none", "optim.total_steps=1"]
    pawl(*TINY, *words, "out=run")
    scoring = ["task=ft", "eval.metrics=none"]
    for model in "run", "run/model", "run/checkpoints/step-1":
        (record,) = pawl_json("eval", model, "data.valid=other.csv", *scoring)
        assert (record["trained_on"], record["compared"]) == (4, 10)
    (record,) = pawl_json("eval", "run", "data.train=all.csv", *scoring)
    assert record["trained_on"] == record["examples"] > 0

    Path("all.csv").unlink()
    done = pawl("eval", "run", "data.valid=other.csv", "--json", *scoring)
    assert "trained_on" not in json.loads(done.stdout) and "all.csv" not in done.stderr


def test_a_score_that_only_some_tasks_have_gives_its_own_count(tuned):
    Path("a.csv").write_text("source,target\n" + "the,and\n" * 3)
    Path("b.csv").write_text("source,target\n" + "the,אב\n" * 2)
    (record,) = pawl_json("eval", tuned, "data.valid=[a.csv:1,b.csv:1]")
    assert (record["examples"], record["unicode_rougeL_examples"]) == (5, 2) and "rougeL_examples" not in record


def test_a_language_model_reports_perplexity_on_text_and_scores_on_pairs(data):
    words = [f"data.train={CORPUS}", f"data.valid={CORPUS}", f"model.tokenizer={TOKENIZER}", "data.input_length=16"]
    pawl(
        "train", "model.name=gpt2-tiny", *words, "optim.batch_size=2", "optim.total_steps=1", "eval.steps=1", "out=run"
    )
    shutil.copytree("run/model", "model", ignore=shutil.ignore_patterns("pawl-*"))
    (alone,) = pawl_json("eval", "model", f"data.valid={CORPUS}", "eval.steps=1")
    for record in (alone, *logged("run", "eval")):
        assert record["perplexity"] == pytest.approx(math.exp(record["loss"]), rel=1e-12)
    assert "task=lm has none" in refusal("eval", "run", "eval.metrics=rougeL")

    words = [f"data.valid={data}", "data.max_seq_len=32", "data.max_target_len=8", "eval.steps=1"]
    (record,) = pawl_json("eval", "model", *words, "out=scored")
    assert "perplexity" not in record
    assert record["rougeL"] == mean_rouge("rougeL", lines_of("scored/predictions.jsonl"))
