"""TAPAS's heads, losses and recipe, against transformers."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from harness import BUILD, command_output, logged, pawl, pawl_json, refusal
from t5_reference import trained_weights
from table_reference import HEADS, TRAIN, VARIANTS, model_class, saved_model, write_questions


def encodings():
    command = [BUILD / "print_tables", "start", "transformers", "96", "print", "questions.tsv"]
    return [json.loads(line) for line in command_output(command).splitlines()]


def floats(values):
    return torch.tensor([[math.nan if value is None else value for value in values]])


def loss_of(model, index, example):
    """One example at a time: padding would count towards column 0."""
    inputs = {key: torch.tensor([example[key]]) for key in ("input_ids", "token_type_ids", "labels")}
    if isinstance(model, transformers.TapasForSequenceClassification):
        return model(**inputs | {"labels": torch.tensor([index % 3])}).loss
    if not model.config.select_one_column:  # there transformers needs real numbers
        inputs["labels"] = inputs["labels"].float()
    numbers = {key: floats(example[key]) for key in ("numeric_values", "numeric_values_scale")}
    answer = floats([example["number"]])[0]
    return model(**inputs, **numbers, float_answer=answer, aggregation_labels=torch.tensor([index % 4])).loss


def masked_loss(model, words):
    printed = command_output([BUILD / "print_pairs", "train", "1", *words])
    examples = json.loads(printed)
    total = 0
    for example in examples:
        labels = torch.tensor([example["target"]])
        output = model(torch.tensor([example["source"]]), None, torch.tensor([example["types"]]), labels=labels)
        total = total + output.loss * (labels >= 0).sum()
    return total / sum(label >= 0 for example in examples for label in example["target"])


def labels_for(name, keys):
    if name == "tabfact":
        return ["class_index"]
    return (
        ["float_answer"]
        if "use_answer_as_supervision" in keys
        else ["aggregation"] * ("num_aggregation_labels" in keys)
    )


@pytest.mark.parametrize("name", [*HEADS, *VARIANTS])
def test_loss_and_gradients_however_the_batch_is_split(name):
    keys = (HEADS | VARIANTS)[name]
    model = saved_model(model_class(name), **keys)
    write_questions(12, labels_for(name, keys))
    # One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
    rate = 2**30
    step = [*TRAIN, "data.valid=none", "data.max_seq_len=96", "optim.batch_size=12", "optim.total_steps=1"]
    step += ["data.long_tables=truncate"] * (name == "merged cells")  # or no cells would merge
    step += ["optim.name=sgd", f"optim.base_lr={rate}", "optim.grad_clip=0", "optim.weight_decay=0"]
    if name == "masked_lm":
        step += ["model.head=masked_lm"]
        loss = masked_loss(model, step[1:])
    else:
        loss = sum(loss_of(model, i, example) for i, example in enumerate(encodings())) / 12
    loss.backward()
    gradients = {key: torch.zeros_like(w) if w.grad is None else w.grad for key, w in model.named_parameters()}
    norm = math.hypot(*(gradient.norm().item() for gradient in gradients.values()))

    # The second run also shows that the head's preset holds the published values.
    named = [f"model.head={name}"] * (name in HEADS)
    for out, words in (("whole", []), ("split", ["optim.grad_acc=5", "optim.recompute=layers", *named])):
        pawl(*step, *words, f"out={out}")
        (record,) = logged(out)
        assert record["loss"] == pytest.approx(loss.item(), rel=1e-5)
        after = trained_weights(out)
        assert after.keys() == gradients.keys()
        for key, weight in model.named_parameters():
            error = ((weight.detach() - after[key]) / rate - gradients[key]).norm()
            # A key's bias moves no softmax, so its gradient is rounding alone.
            assert error <= 1e-4 * gradients[key].norm() + 1e-6 * norm, key
    _, report = type(model).from_pretrained("split/model", output_loading_info=True)
    assert not any(report.values())


def test_berts_optimizer_and_schedule():
    model = saved_model(transformers.TapasForQuestionAnswering)
    write_questions(4)
    recipe = ["optim.batch_size=4", "optim.total_steps=6", "optim.warmup_steps=2", "optim.base_lr=1e-3"]
    pawl(*TRAIN, *recipe, "optim.weight_decay=0.5", "data.valid=none", "out=run")
    examples, moments = encodings(), {}
    for step, record in enumerate(logged("run")):
        model.zero_grad()
        loss = sum(loss_of(model, i, example) for i, example in enumerate(examples)) / 4
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = 1e-3 * (step / 2 if step < 2 else 1 - step / 6)
        assert (record["loss"], record["lr"]) == pytest.approx((loss.item(), rate), rel=1e-4)
        for name, weight in model.named_parameters():
            if weight.grad is not None:
                mean, square = moments.get(name, (0, 0))
                mean, square = moments[name] = 0.9 * mean + 0.1 * weight.grad, 0.999 * square + 0.001 * weight.grad**2
                decay = 0 if "bias" in name or "LayerNorm" in name else 0.5
                weight.data -= rate * (mean / (square.sqrt() + 1e-6) + decay * weight.data)
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        assert (weight - after[name]).abs().mean() < 1e-4, name


def test_a_hundred_questions_are_learned_with_no_settings():
    saved_model(transformers.TapasForQuestionAnswering, std=0.02)
    write_questions(100, across_columns=False)
    assert "by heart" not in pawl(*TRAIN, "out=run").stderr
    optim = yaml.safe_load(Path("run/config.yaml").read_text())["optim"]
    assert optim["batch_size"] == 8 and optim["total_steps"] >= 500
    last = f"run/checkpoints/step-{optim['total_steps']}"  # ten held-out questions choose the best by chance
    assert pawl_json("eval", last, "data.valid=questions.tsv")[0]["sqa_all"] >= 90
    *_, question, table, _, answer = Path("questions.tsv").read_text().splitlines()[1].split("\t")
    assert str([pawl_json("ask", last, table, question)[0]["answer"]]) == answer


@pytest.mark.parametrize(
    ("labels", "architecture", "operators"),
    [
        ([], "QuestionAnswering", 0),
        (["float_answer"], "QuestionAnswering", 4),
        (["class_index"], "SequenceClassification", 0),
    ],
)
def test_the_head_follows_the_data_and_resumes_exactly(labels, architecture, operators):
    saved_model(transformers.TapasForMaskedLM)
    write_questions(12, labels)
    words = [*TRAIN, "optim.epochs=2", "model.overwrite.hidden_dropout_prob=0.1"]
    pawl(*words, "out=whole", "threads=1")
    pawl(*words, "out=parts", "stop.step=5", "threads=2")
    pawl(*words, "out=parts")
    assert Path("whole/model/model.safetensors").read_bytes() == Path("parts/model/model.safetensors").read_bytes()
    model, report = getattr(transformers, "TapasFor" + architecture).from_pretrained(
        "whole/model", output_loading_info=True
    )
    assert not any(report.values()) and model.config.num_aggregation_labels == operators


@pytest.mark.parametrize(
    ("kind", "keys", "labels", "said"),
    [
        ("tabfact", {"disable_per_token_loss": True}, [], "the questions call for model.head=sqa"),
        ("wikisql_supervised", HEADS["wikisql_supervised"], [], "the questions call for model.head=sqa"),
        ("sqa", {}, ["float_answer"], "sums, averages and counts; model.head=wtq can"),
    ],
)
def test_a_model_of_another_task_trains(kind, keys, labels, said):
    saved_model(model_class(kind), **keys)
    write_questions(8, labels)
    assert said in pawl(*TRAIN, "optim.total_steps=1", "out=run").stderr


def test_adapters_train_and_merge():
    model = saved_model(transformers.TapasForQuestionAnswering)
    write_questions(12)
    pawl(*TRAIN, "lora.rank=2", "lora.merge=true", "optim.epochs=2", "out=run")
    after = trained_weights("run")
    changed = {name.split(".")[-2] for name, weight in model.named_parameters() if (weight != after[name]).any()}
    assert changed == {"query", "value"}
    assert "heads frozen" in refusal(*TRAIN, "lora.rank=2", "model.head=wtq", "out=other")


def test_refusals():
    saved_model(transformers.TapasForQuestionAnswering)
    write_questions(4)
    for words, message in [
        (["optim.epochs=0"], "no update"),
        (["optim.total_steps=0"], "optim.total_steps"),
        (["optim.total_steps=1", "optim.warmup_steps=1"], "no update"),
        (["model.head=masked_lm", "data.max_seq_len=2"], "no text fits in 2 tokens"),
        (["model.head=squad"], "wikisql_supervised"),
        (["model.name=t5-tiny"], "TAPAS or BERT"),
        (["model.name=tapas-2x128"], "model.random_init=true"),
        (["optim.label_smoothing=0.1"], "no effect"),
    ]:
        assert message in refusal(*TRAIN, *words, "out=run")
        assert not Path("run").exists()
    assert "pawl ask" in refusal("generate", "start", "who")
