"""Natural Instructions: the real tasks' prompts against a rendering of the benchmark's rules over transformers'
tokenizer, faulty task files, and nanoT5's command line."""

import json
import shutil
import string
from collections import Counter
from pathlib import Path

import pytest
from harness import fed_batches, logged, pawl, pawl_json, refusal
from tiny_runs import TINY_SHAPE, tensors_of
from tokenizer_folders import byt5
from transformers import AutoTokenizer

DEFAULTS = {
    "add_task_name": False,
    "add_task_definition": True,
    "num_pos_examples": 2,
    "num_neg_examples": 0,
    "add_explanation": False,
    "max_seq_len": 1024,
}
EVERYTHING = {"add_task_name": True, "num_pos_examples": 3, "num_neg_examples": 2, "add_explanation": True}
TK_INSTRUCT = [
    {"num_pos_examples": 0},
    {"add_task_definition": False},
    {},
    {"num_neg_examples": 2},
    {"add_explanation": True},
]


def line(label, text):
    text = f"{label}: {text.strip()}"
    return text + ("\n" if text[-1] in string.punctuation else ".\n")


def prompt_of(tokenizer, name, task, instance, options):
    options = DEFAULTS | options
    limit = options["max_seq_len"]
    head = line("Definition", task["Definition"][0]) + "\n" if options["add_task_definition"] else ""
    cue = "Now complete the following example -\n" + line("Input", instance["input"]) + "Output: "
    for kind, count in ("Positive", options["num_pos_examples"]), ("Negative", options["num_neg_examples"]):
        for number, example in enumerate(task[f"{kind} Examples"][:count], 1):
            block = (
                f" {kind} Example {number} -\n" + line("Input", example["input"]) + line(" Output", example["output"])
            )
            if options["add_explanation"] and "explanation" in example:
                block += line(" Explanation", example["explanation"])
            if len(tokenizer(head + block + "\n" + cue).input_ids) > limit:
                break
            head += block + "\n"
    prompt = (f"{name}. " if options["add_task_name"] else "") + head + cue
    ids = tokenizer(prompt).input_ids
    if len(ids) <= limit:
        return prompt
    return tokenizer.clean_up_tokenization(tokenizer.decode(ids[:limit], skip_special_tokens=True))


@pytest.fixture(scope="module")
def t5(hub_model):
    folder = hub_model("google-t5/t5-small", weights=False)
    return folder, AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def tasks(shared):
    folder = shared / "data/natural-instructions/tasks"
    return folder, {path.stem: json.loads(path.read_text()) for path in sorted(folder.iterdir())}


def examples_of(split, batches, t5, tasks, **options):
    Path("all_tasks.txt").write_text("\n".join(tasks[1]))
    words = [f"data.{key}={json.dumps(value)}" for key, value in options.items()]
    fixed = ["task=ft", f"model.name={t5[0]}", f"data.{split}=all_tasks.txt", f"data.task_dir={tasks[0]}"]
    return fed_batches(split, batches, *fixed, *words, "optim.batch_size=10000")


@pytest.mark.parametrize(
    "options",
    [{}, EVERYTHING, EVERYTHING | {"max_seq_len": 300}, {"add_task_definition": False, "max_seq_len": 60}],
    ids=["defaults", "everything", "some examples fit", "cut"],
)
def test_prompts_follow_the_benchmark(t5, tasks, options):
    tokenizer, each = t5[1], 4
    (batch,) = examples_of("valid", 1, t5, tasks, max_num_instances_per_task=each, max_target_len=12, **options)
    wanted = [(name, task, task["Instances"][i]) for i in range(each) for name, task in tasks[1].items()]
    assert len(batch) == 24 * each
    for example, (name, task, instance) in zip(batch, wanted, strict=True):
        prompt = prompt_of(tokenizer, name, task, instance, options)
        assert (example["task"], example["prompt"], example["references"]) == (name, prompt, instance["output"])
        limit = (DEFAULTS | options)["max_seq_len"]
        assert example["source"] == tokenizer(prompt, truncation=True, max_length=limit).input_ids
        assert example["target"] in tokenizer(instance["output"], truncation=True, max_length=12).input_ids


def test_tk_instruct_draws_each_layout(t5, tasks):
    (batch,) = examples_of("valid", 1, t5, tasks, max_num_instances_per_task=2, tk_instruct=True)
    drawn = set()
    for number, example in enumerate(batch):
        name = example["task"]
        task = tasks[1][name]
        prompts = [prompt_of(t5[1], name, task, task["Instances"][number // 24], layout) for layout in TK_INSTRUCT]
        drawn.add(prompts.index(example["prompt"]))
    assert drawn == set(range(5))


TASK = {
    "Definition": ["Say it."],
    "Positive Examples": [{"input": "a", "output": "b", "explanation": "c"}],
    "Negative Examples": [],
}
TINY = ["task=ft", "model.name=t5-tiny", "model.tokenizer=bytes", "model.random_init=true", *TINY_SHAPE]


def write_layout(instances=120):
    """As nanoT5 keeps it. Instance i of a task has the input i, and the task's name and i as its output."""
    byt5(Path("bytes"))
    Path("data/tasks").mkdir(parents=True)
    Path("data/splits/default").mkdir(parents=True)
    for split, names in ("train", "abc"), ("test", "de"):
        Path(f"data/splits/default/{split}_tasks.txt").write_text("".join(name + "\n" for name in names))
        for name in names:
            rows = [{"input": str(i), "output": [f"{name}{i}"]} for i in range(instances)]
            Path(f"data/tasks/{name}.json").write_text(json.dumps(TASK | {"Instances": rows}, indent=1))


def targets_of(split, batches, *words):
    found = fed_batches(split, batches, *TINY, "optim.batch_size=1000", *words)
    return [[bytes(i - 3 for i in example["target"][:-1]).decode() for example in batch] for batch in found]


def test_training_draws_instances_and_testing_takes_the_first():
    write_layout()
    first, second = targets_of("train", 2, "data.max_num_instances_per_task=30")
    assert Counter(target[0] for target in set(first)) == {"a": 30, "b": 30, "c": 30}
    assert sorted(first) == sorted(second) and first != second
    assert max(int(target[1:]) for target in first) >= 100
    assert set(first) != set(*targets_of("train", 1, "data.max_num_instances_per_task=30", "seed=1"))
    tested = [f"{name}{i}" for i in range(100) for name in "de"]
    assert targets_of("valid", 2, "data.max_num_instances_per_task=110") == [tested]


def test_nanot5s_command_trains_resumes_and_predicts():
    write_layout(instances=5)
    Path("ft.yaml").write_text(
        "mode: ft\nprecision: 'no'\nmodel: {klass: hf_t5}\n"
        "data: {exec_file_path: ./ni_dataset.py, data_dir: ./data/splits/default, task_dir: ./data/tasks}\n"
    )
    quick = ["threads=1", "data.max_target_len=4"]
    pawl("train", *TINY, *quick, "out=whole")
    assert [record["step"] for record in logged("whole")] == [1, 2, 3, 4]  # 8 and 7 examples, twice
    assert set(logged("whole", "eval")[0]["tasks"]) == {"d", "e"}
    pawl("train", "ft.yaml", *TINY, *quick, "out=broken", "stop.step=1")
    shutil.move("data", "moved")
    pawl("train", "out=broken", "data.data_dir=moved/splits/default", "data.task_dir=moved/tasks")
    assert tensors_of("broken", 4) == tensors_of("whole", 4)

    again = ["train", "task=ft", "model.name=whole/model", "data.data_dir=moved", *quick]
    assert pawl_json(*again, "eval_only=true")[0]["loss"] == logged("whole", "eval")[-1]["loss"]
    assert pawl_json(*again, "predict_only=true")[0]["rougeL"] == logged("whole", "eval")[-1]["rougeL"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"input": "2",', '"input": "2"', "line 28: broken JSON"),
        ('"input": "2",', '"in": "2",', 'line 26: "input" is missing (item 3 of "Instances")'),
        ('"b1"', "7", 'line 20: "output" holds a number, not text'),
        ('"b1"', "", 'line 20: "output" is an empty list'),
        ('"output": "b"', '"output": ["b"]', 'line 6: "output" is a list, not text (item 1 of "Positive Examples")'),
        ('"Say it."', "", 'line 2: "Definition" is an empty list'),
        ('"Instances"', '"Cases"', 'line 1: "Instances" is missing'),
        ('"Instances": [', '"Instances": [], "Cases": [', 'line 13: "Instances" is an empty list'),
        ("Say", "S\xe4y", "line 3: the text is not UTF-8"),
    ],
)
def test_a_malformed_task_is_named_with_its_line(old, new, words):
    write_layout(instances=3)
    path = Path("data/tasks/b.json")
    path.write_text(path.read_text().replace(old, new), encoding="latin-1")
    assert f"b.json, {words}" in refusal("train", *TINY)
    assert f"b.json, {words}" in refusal("inspect", "data")
    assert not Path("runs").exists()


def test_faulty_lists_and_blank_answers():
    write_layout(instances=3)
    path = Path("data/tasks/b.json")
    path.write_text(path.read_text().replace('"b1"', '" "'))
    done = pawl("inspect", "data", "--json")
    assert json.loads(done.stdout)["documents"] == 14
    assert "b.json, line 20: an instance with an empty output has no target, and is left out" in done.stderr

    assert "data.template has no effect" in refusal("train", *TINY, "data.template=qnli")
    assert "chooses the layouts" in refusal("train", *TINY, "data.tk_instruct=true", "data.num_pos_examples=1")
    for contents, words in [
        ("\n", "line 1: the list is empty"),
        ("d\n\nf\n", "line 3: there is no task file"),
        ("d\nd\n", "line 2: d is listed twice"),
    ]:
        Path("data/splits/default/test_tasks.txt").write_text(contents)
        assert f"test_tasks.txt, {words}" in refusal("train", *TINY)
