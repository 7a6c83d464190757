"""The Python package's Model, against transformers and the command."""

import _thread
import json
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas
import pawl
import pytest
import torch
from chat_models import chat_tokenizer, real_templates, turn
from harness import pawl_json
from libpawl import PROTOTYPES
from lm_reference import saved_model
from pawl import _ffi
from table_reference import HEADS, model_class
from table_reference import saved_model as saved_tapas
from text_models import log_likelihood, text_model, write_rows

PROMPTS = ["a ratchet", "é", "turns one way\nonly"]
ENDLESS = {"min_new_tokens": 500_000, "max_new_tokens": 500_000}


def close(ours, theirs):
    np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-4)


def test_the_bindings_have_the_types_of_the_header():
    scalars = {"void": "v", "int": "i", "int64_t": "l", "size_t": "z", "double": "d"}

    def letter(declaration):
        return "p" if "*" in declaration else scalars[declaration.split()[0]]

    declared = {
        name.removeprefix("pawl_"): {"pawl_error *": "e", "const char *": "s"}.get(result, letter(result))
        + "".join(letter(parameter) for parameter in parameters.split(",") if parameter != "void")
        for result, name, parameters in PROTOTYPES
    }
    assert declared == _ffi.PROTOTYPES


@pytest.mark.parametrize("family", ["t5", "gpt2", "qwen3"])
@torch.no_grad()
def test_arrays_are_those_of_transformers(family):
    theirs, tokenizer = text_model(family)
    model = pawl.load("model", threads=1)
    seeded = random.Random(0)
    # More than one batch of them, and more rows than the head takes at once.
    sources, targets = ([seeded.choices(range(3, 384), k=seeded.randint(1, 32)) for _ in range(40)] for _ in "st")
    logits, states = model.logits(sources, targets), model.hidden_states(sources)
    sums, _ = model.log_likelihoods(sources, targets)
    for e, (source, target) in enumerate(zip(sources, targets, strict=True)):
        if family == "t5":
            output = theirs(torch.tensor([source]), labels=torch.tensor([target]))
            expected, read = output.logits[0], output.encoder_last_hidden_state[0]
        else:
            output = theirs(torch.tensor([source + target[:-1]]), output_hidden_states=True)
            expected, read = output.logits[0, -len(target) :], output.hidden_states[-1][0, : len(source)]
        close(logits[e], expected)
        close(states[e], read)
        close(sums[e], expected.log_softmax(-1)[range(len(target)), target].sum())
    if family != "t5":
        close(model.logits(sources[:2])[1], theirs(torch.tensor(sources[1:2])).logits[0])
    close(model.embed(sources), [rows.mean(0) for rows in states])
    close(model.embed("aé"), model.embed(["aé"])[0])
    close(model.embed(sources, pooling="last"), [rows[-1] for rows in states])

    greedy = model.complete(["ab"], max_new_tokens=4)[0]["ids"]
    assert model.log_likelihoods(["ab"] * 2, [greedy, [*greedy[:-1], greedy[-1] ^ 1]])[1].tolist() == [True, False]
    for special in (True, False):
        assert model.tokenize("aé", special) == tokenizer.encode("aé", add_special_tokens=special)
    assert model.detokenize(np.array(model.tokenize("aé"))) == "aé"

    choices = [["yes", "no, never"], ["yes", "no, never"], ["[a]", "1", "😀"]]
    scores = model.score(PROMPTS, choices)
    for prompt, own, row in zip(PROMPTS, choices, scores, strict=True):
        close(row, [log_likelihood(theirs, tokenizer, prompt, choice) for choice in own] + [-np.inf] * (3 - len(own)))
    close(model.score(PROMPTS[:2], choices[0]), scores[:2, :2])
    close(model.score(PROMPTS[2], choices[2]), scores[2])

    state_dict = theirs.state_dict()
    assert len(model.weights) == len(list(theirs.parameters()))
    assert all(np.array_equal(weight, state_dict[name]) for name, weight in model.weights.items())


def test_text_is_the_commands_whole_or_streamed():
    text_model("gpt2")
    options = {"max_new_tokens": 30, "temperature": 1.0, "seed": 7}
    words = ["generate.max_new_tokens=30", "generate.temperature=1", "seed=7", "generate.input=jsonl"]
    expected = pawl_json("generate", "model", *words, stdin="".join(json.dumps(prompt) + "\n" for prompt in PROMPTS))
    texts = [answer["text"] for answer in expected]
    with pawl.load(Path("model")) as model:
        samples = [model.generate("a", max_new_tokens=30, temperature=1) for _ in range(3)]
        assert len(set(samples)) == 3 and samples[0] == model.generate("a", **options | {"seed": 2137})
        assert model.complete(PROMPTS, **options) == expected
        assert model.complete(PROMPTS[0], **options) == expected[0]
        assert model.generate(pandas.Series(PROMPTS), **options) == texts and model.generate([]) == []
        pieces = list(model.stream(PROMPTS[0], **options))
        assert len(pieces) > 3 and "".join(pieces) == model.generate(PROMPTS[0], **options) == texts[0]
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(lambda _: model.generate(PROMPTS, **options), range(6))) == [texts] * 6

        rows = [{"text": "one", "n": 1}, {"text": None, "n": 2}, {"text": "two", "n": 3}]
        write_rows("rows.jsonl", rows)
        expected = pawl_json("predict", "model", "rows.jsonl", "data.labels=a,b")
        assert [row["prediction"] is None for row in expected] == [False, True, False]
        for data in ("rows.jsonl", rows, iter(rows)):
            assert model.predict(data, labels=["a", "b"]) == expected
        frame = model.predict(pandas.DataFrame(rows, index=[7, 7, 2]), labels=["a", "b"])
        pandas.testing.assert_frame_equal(frame, pandas.DataFrame(expected, index=[7, 7, 2]))
    with pytest.raises(pawl.InputError, match="closed"):
        model.generate("a")


def test_a_chat_gives_the_commands_replies():
    config = {"model_type": "llama", "vocab_size": 384, "hidden_size": 16, "intermediate_size": 24}
    saved_model("model", config | {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2})
    chat_tokenizer("model", real_templates()["qwen2_5"])
    asked, options = ["Tea?", "Milk?", "Sugar?"], {"max_new_tokens": 8, "temperature": 0.8, "system": "Be brief."}
    words = [f"generate.{key}={value}" for key, value in options.items()]
    expected = [reply["text"] for reply in pawl_json("chat", "model", *words, stdin="\n".join(asked))]
    model, messages = pawl.load("model"), []
    for question, reply in zip(asked, expected, strict=True):
        messages.append(turn("user", question))
        assert model.chat(messages, **options) == reply
        messages.append(turn("assistant", reply))
    assert model.chat(asked[0], **options) != expected[0]
    options["seed"] = 2137
    assert model.chat(messages[:3], **options) == "".join(model.stream(messages[:3], **options)) == expected[1]
    assert model.chat(asked[0], **options) == expected[0] != model.chat(asked[0], max_new_tokens=1)
    with pytest.raises(pawl.InputError, match="give them to chat"):
        model.generate(messages)
    for wrong in ([], messages, [{"role": "user"}], [1], [turn("nobody", "a")], [turn("user", 3)] * 1001):
        with pytest.raises(pawl.InputError):
            model.chat(wrong)


def test_a_frame_is_asked_as_its_file_is():
    saved_tapas(model_class("sqa"), output_bias=1.0, **HEADS["sqa"])
    frame = pandas.DataFrame({"name": ["ann", "bob"], "town": ["oslo", "lima"], "score": [12, 7]})
    frame.to_csv("people.csv", index=False)
    questions = ["who is from lima", "what is the score"]
    expected = pawl_json("ask", "start", "people.csv", stdin="\n".join(questions))
    model = pawl.load("start")
    assert model.ask(frame.set_index("name"), questions) == model.ask("people.csv", questions) == expected
    assert model.ask(frame.to_dict("records"), questions[0]) == expected[0]


def test_generation_can_be_cancelled_while_other_threads_run():
    text_model("t5")
    model = pawl.load("model", threads=1)
    before = model.generate("a", max_new_tokens=5)
    for _ in model.stream("a", **ENDLESS, temperature=1):
        break
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.generate("a", **ENDLESS, num_beams=2)
    timer.join()
    assert not any(thread.name == "pawl" for thread in threading.enumerate())
    assert model.generate("a", max_new_tokens=5) == before
    with pytest.raises(pawl.InputError):
        model.generate("a", top_k=-1)
    handle = weakref.ref(model._handle)
    del model
    assert not handle()  # its memory does not wait for the garbage collector


def test_any_value_gives_a_result_or_an_exception():
    text_model("gpt2")
    model, seeded = pawl.load("model", threads=1), random.Random(0)
    odd = [
        None,
        "",
        "a",
        "a\0b",
        "\ud800",
        "x" * 70,
        b"a",
        -1,
        0,
        2**70,
        0.5,
        float("nan"),
        True,
        time,
        np.zeros((2, 2)),
    ]
    odd += [{}, {"messages": 1}, {"prompt": [1]}, [], [[]], [[384]], [[-1]], [[2**31]], [[1] * 65], [[1], [2]]]
    odd += [[value] for value in odd]
    calls = [model.score, model.logits, model.hidden_states, model.log_likelihoods, model.embed, model.tokenize]
    calls += [model.ask, model.predict, model.chat, lambda ids, _: model.detokenize(ids)]
    calls += [
        lambda a, b: model.generate(a, max_new_tokens=2, stop_strings=b),
        lambda a, b: model.generate("a", top_k=a),
    ]
    outcomes = set()
    for call in calls:
        for first in odd:
            try:
                call(first, seeded.choice([None, first, seeded.choice(odd)]))
                outcomes.add(None)
            except (ValueError, TypeError) as error:
                outcomes.add(type(error))
    assert {None, pawl.InputError, TypeError} <= outcomes
    with pytest.raises(pawl.InputError, match="example 1 has 65 tokens, and the model has only 64 positions"):
        model.logits([[1], [1] * 65])
