"""Labels and choices by likelihood, against transformers."""

import json
import re
from pathlib import Path
from random import Random

import pytest
import torch
import transformers
from harness import logged, pawl, pawl_json, refusal
from sklearn.metrics import accuracy_score, f1_score
from text_models import log_likelihood, read_rows, text_model, write_rows

LABELS = ["bad", "ban", "banal", "fine", "fine again"]  # they share beginnings, and one begins another


def labelled(count, labels=LABELS, seed=0):
    random = Random(seed)
    texts = ["".join(random.choices("hijk lmno", k=random.randint(3, 20))) + "x" for _ in range(count)]
    return [{"text": text, "label": labels[i % len(labels)]} for i, text in enumerate(texts)]


def trained(rows, *words):
    write_rows("train.jsonl", rows)
    words = ["model.name=model", "data.train=train.jsonl", "out=run", "optim.total_steps=2", "threads=1", *words]
    return pawl("train", *words)


def softmax_of(model, tokenizer, prompt, labels, ends=True):
    scores = torch.tensor([log_likelihood(model, tokenizer, prompt, label, ends) for label in labels])
    return pytest.approx(dict(zip(labels, scores.softmax(0).tolist(), strict=True)), rel=2e-4, abs=1e-30)


@pytest.mark.parametrize("family", ["t5", "gpt2", "qwen3"])
def test_probabilities_are_the_softmax_of_transformers_log_likelihoods(family):
    model, tokenizer = text_model(family)
    prompts = [row["text"] for row in labelled(20)]
    words = ["generate", "model", "threads=1", f"data.labels={json.dumps(LABELS)}"]
    for prompt, answer in zip(prompts, pawl_json(*words, stdin="\n".join(prompts)), strict=True):
        assert answer["probabilities"] == softmax_of(model, tokenizer, prompt, LABELS)
        assert answer["text"] == max(LABELS, key=answer["probabilities"].get)


@pytest.mark.parametrize(("family", "end"), [("t5", ""), ("gpt2", "\n")])
def test_a_classifier_answers_with_its_labels_everywhere(family, end):
    _, tokenizer = text_model(family)
    held_out = labelled(25, seed=1)
    write_rows("valid.jsonl", held_out)
    done = trained(labelled(40), "data.valid=valid.jsonl")
    assert "likeliest of 5 labels" in done.stderr and "with label_accuracy" in done.stdout
    (result,) = pawl_json("eval", "run", "out=scored", "threads=1")
    scored = read_rows("scored/predictions.jsonl")
    wanted, made = [row["label"] for row in held_out], [row["prediction"] for row in scored]
    assert result["label_accuracy"] == pytest.approx(100 * accuracy_score(wanted, made))
    assert result["macro_f1"] == pytest.approx(100 * f1_score(wanted, made, average="macro"))
    assert {"label_accuracy", "macro_f1", "exact_match", "rouge1", "rougeL"} <= logged("run", "eval")[-1].keys()

    write_rows("capitals.jsonl", [dict(row, label=row["label"].upper()) for row in held_out])
    done = pawl("eval", "run", "data.valid=capitals.jsonl", "threads=1", "--json")
    assert json.loads(done.stdout)["macro_f1"] == result["macro_f1"] and "cannot get them right" not in done.stderr
    for path in "train.jsonl", "run/model":
        assert pawl_json("inspect", path, "task=ft")[0]["labels"] == LABELS
    card = Path("run/model/README.md").read_text()
    assert all(f'"{label}"' in card for label in LABELS) and "text-classification" in card and "rouge" not in card

    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    model, text = kind.from_pretrained("run/model"), held_out[0]["text"]
    (answer,) = pawl_json("generate", "run/model", text, "threads=1")
    assert answer["probabilities"] == softmax_of(model, tokenizer, text + end, LABELS)
    assert scored[0]["probabilities"] == softmax_of(model, tokenizer, text + end, LABELS)
    (free,) = pawl_json("generate", "run/model", text, "data.labels=none", "generate.max_new_tokens=2", "threads=1")
    assert "probabilities" not in free


def test_only_a_closed_set_of_targets_is_taken_for_labels():
    def labels_of(rows, *words):
        write_rows("train.jsonl", rows)
        words = ["plan", "model.name=model", "data.train=train.jsonl", "data.valid=none", "plan.tflops=1", *words]
        found = re.search(r"likeliest of \d+ labels, (\[.*\])", pawl(*words, "threads=1").stderr)
        return found and json.loads(found[1])

    text_model("t5")
    two = labelled(40, ["yes", "no"])
    assert labels_of(two) == ["no", "yes"]
    assert labels_of(labelled(40, [1, 0])) == ["0", "1"]
    assert labels_of([{"text": "first", "label": "yes "}, *two, {"text": "odd", "label": "?"}]) == ["?", "no", "yes"]
    assert labels_of([{"text": "first", "label": "Yes"}, *two]) == ["no", "yes"]
    assert labels_of([{"text": "first", "label": "ΝΈΟΣ"}, *labelled(40, ["νέος", "да"])]) == ["νέος", "да"]
    assert labels_of(labelled(40, ["a", "A"])) == ["A", "a"]
    assert labels_of(two, "data.template=yes or no? {text}") == ["no", "yes"]
    assert labels_of(labelled(3, [1, 0]), "data.labels=[2,1,0]") == ["2", "1", "0"]
    assert not labels_of(two, "data.labels=none")
    assert not labels_of(labelled(40, ["same"]))
    assert not labels_of(labelled(10))  # too few rows to tell
    assert not labels_of(labelled(5) * 20)  # a few answers, copied
    assert not labels_of(labelled(200, ["none"]) + labelled(5))  # mostly unanswerable
    assert not labels_of([dict(row, text=f"{row['text']} in {row['label']}") for row in labelled(40, ["Rome", "Oslo"])])
    assert not labels_of(labelled(40, ["a" * 101, "b"]))

    write_rows("train.jsonl", two)
    start = ["train", "model.name=model", "data.train=train.jsonl", "data.valid=none"]
    assert 'the target "no", which is not one of data.labels' in refusal(*start, "data.labels=[yes,never]")
    assert "two or more labels" in refusal("generate", "model", "a", "data.labels=yes")
    assert "twice" in refusal("generate", "model", "a", "data.labels=yes,no,yes")


@pytest.mark.parametrize(("family", "end"), [("t5", ""), ("gpt2", "\n")])
def test_each_row_is_answered_by_one_of_its_own_choices(family, end):
    model, tokenizer = text_model(family)
    options = [["cork", "iron"], ["a", "b", "c", "d"], ["x", "y", "z"]]
    write_rows("quiz.jsonl", [{"question": "Which?", "choices": own, "answer": own[1]} for own in options])
    (result,) = pawl_json("eval", "model", "data.valid=quiz.jsonl", "out=scored", "threads=1")
    scored = read_rows("scored/predictions.jsonl")
    for own, row in zip(options, scored, strict=True):
        letters = list("ABCD"[: len(own)])
        prompt = "Which?" + "".join(f"\n{a}. {b}" for a, b in zip(letters, own, strict=True)) + end
        assert row["probabilities"] == softmax_of(model, tokenizer, prompt, letters, ends=False)
    assert result["label_accuracy"] == pytest.approx(100 * sum(row["prediction"] == "B" for row in scored) / 3)

    trained(read_rows("quiz.jsonl"), "data.valid=none")
    assert json.loads(Path("run/model/generation_config.json").read_text())["pawl_labels"] == "choices"
    (answer,) = pawl_json("generate", "run", "Why?\nA. so\nB. no", "threads=1")
    assert list(answer["probabilities"]) == ["A", "B"]


def test_a_prompt_that_fills_the_context_makes_room_for_the_labels():
    model, tokenizer = text_model("gpt2")
    prompt = "hijk" * 16
    (answer,) = pawl_json("generate", "model", prompt, "data.labels=ab,cde", "threads=1")
    assert answer["probabilities"] == softmax_of(model, tokenizer, prompt[3:], ["ab", "cde"])


def tickets(count=24):
    return [
        {"ticket_id": 1000 + i, "created": f"2026-01-{1 + i // 9:02} 07:00:00", "ref": f"T-{i}"}
        | {"body": row["text"] + " and a good deal more to say", "team": row["label"]}
        for i, row in enumerate(labelled(count, ["left", "right"]))
    ]


def test_one_text_and_one_label_beside_ids_and_dates_need_no_keys():
    text_model("t5")
    said = trained(tickets(), "stop.step=1").stderr
    assert 'the source is "body"' in said and 'the target is "team"' in said
    assert "run/checkpoints takes" in trained(tickets()).stderr
    Path("run").rename("chosen")
    trained(tickets(), "data.source_column=body", "data.target_column=team")
    for name in ("model.safetensors", "generation_config.json"):
        assert Path("run/model", name).read_bytes() == Path("chosen/model", name).read_bytes()
    write_rows("few.jsonl", tickets(3))  # too few to choose by
    assert "label_accuracy" in pawl_json("eval", "chosen", "few.jsonl", "threads=1")[0]
    for words in ([], ["data.target_column=team"]):
        assert 'the source is "body"' in pawl("inspect", "train.jsonl", "model.name=model", *words).stderr


@pytest.mark.parametrize(
    "more",
    [
        lambda i: {"urgency": i % 3},
        lambda i: {"price": i * 1.5},
        lambda i: {"remark": f"a second text that is number {i}"},
        lambda i: {"text": f"running text, number {i}"},
    ],
)
def test_doubtful_columns_are_named_with_their_keys(more):
    text_model("t5")
    write_rows("a.jsonl", [row | more(i) for i, row in enumerate(tickets())])
    said = refusal("train", "model.name=model", "data.train=a.jsonl", "out=run")
    assert all(part in said for part in ('"body", "team"', "data.target_column"))


def test_only_squads_answers_are_normalized():
    text_model("t5")
    row, words = {"question": "Who?", "context": "A cat."}, ['data.labels=["The cat!", "a Cat"]', "threads=1"]
    for target, score in [({"answers": {"text": ["cat"]}}, 100), ({"answer": "cat"}, 0)]:
        write_rows("a.jsonl", [row | target])
        assert pawl_json("eval", "model", "a.jsonl", *words)[0]["exact_match"] == score
