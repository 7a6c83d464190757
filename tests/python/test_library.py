"""The C library: single steps against PyTorch in double precision, and whole calls against the command."""

import ctypes
import json
import locale
from ctypes import byref, c_double, c_size_t, c_void_p
from pathlib import Path
from random import Random

import lm_reference
import pytest
import t5_reference
import torch
from harness import ROOT, logged, pawl, pawl_json, run_command
from libpawl import PLACES, batch_of, call, library, opened, strings
from safetensors.torch import load_file
from t5_reference import relative_error, trained_weights
from table_reference import HEADS, model_class, saved_model, write_rows
from tiny_runs import ON_TEXT, files_of, write_text

RATE = 2**30  # one plain step at this rate leaves the gradient, with all its digits, in the weights
ONE_STEP = f"model.name=start optim.name=sgd optim.base_lr={RATE} optim.total_steps=1 out=run"
NO_ID, NO_LABEL = -1, -100
T5S = {
    "t5": {},
    "t5-1.0": {"feed_forward_proj": "relu", "tie_word_embeddings": True},
    "longt5": {"model_type": "longt5", "encoder_attention_type": "transient-global", "global_block_size": 4},
}
LMS = {
    "gpt2": {},
    "gptj": {},
    "gemma3_text": {},
    "dense_lm": {"position_encoding": "learned", "feed_forward_proj": "relu", "attention_logit_cap": 1.5},
}


def start_model(family, random):
    if family in T5S:
        return t5_reference.saved_model("start", t5_reference.random_config(random, **T5S[family]))
    return lm_reference.saved_model("start", lm_reference.random_config(random, family, **LMS[family]))


def random_example(random, members, vocabulary, width):
    lengths = {"enc": random.randint(1, 40), "dec": random.randint(2, 40)}
    example = {}
    for member in members:
        length = lengths.get(member[:3], lengths["dec"])
        if member.endswith(("embeddings", "states")):
            example[member] = torch.randn(length, width).double()
            continue
        example[member] = torch.randint(vocabulary, (length,))
        if member == "labels" or member.replace("ids", "embeddings") in members:
            example[member][random.randrange(length)] = NO_LABEL if member == "labels" else NO_ID
    return example


def embedded(table, example, stack):
    ids = example.get(f"{stack}_ids")
    own = 0 if ids is None else table(ids.clamp(min=0)) * (ids != NO_ID)[:, None]
    return (own + example.get(f"{stack}_embeddings", 0)).requires_grad_()


def reference_pass(model, example):
    """The value at each place that the example passes through, and the sum of its labels' losses."""
    at, has_encoder = {}, getattr(model.config, "is_encoder_decoder", False)
    table = model.embedding if isinstance(model, lm_reference.DenseLm) else model.get_input_embeddings()
    if "encoder_states" in example:
        at["encoder_states"] = example["encoder_states"].requires_grad_()
    elif has_encoder:
        at["encoder_embeddings"] = embedded(table, example, "encoder")
        at["encoder_states"] = model.encoder(inputs_embeds=at["encoder_embeddings"][None]).last_hidden_state[0]
    if not any(member.startswith(("decoder", "labels")) for member in example):
        return at, 0
    if not any(member.startswith("decoder") for member in example):
        example = example | {"decoder_ids": model._shift_right(example["labels"])}
    x = at["decoder_embeddings"] = embedded(table, example, "decoder")

    def swap_in_states(_module, _inputs, output):
        at["decoder_states"] = output[0]
        return at["decoder_states"][None]

    if has_encoder:
        with model.decoder.final_layer_norm.register_forward_hook(swap_in_states):
            output = model(
                encoder_outputs=(at["encoder_states"][None],), decoder_inputs_embeds=x[None], use_cache=False
            )
    elif isinstance(model, lm_reference.DenseLm):
        with table.register_forward_hook(lambda *_: x[None]), model.norm.register_forward_hook(swap_in_states):
            output = model(torch.zeros(1, len(x), dtype=torch.long))
    else:
        last_norm = model.transformer.ln_f if hasattr(model, "transformer") else model.model.norm
        with last_norm.register_forward_hook(swap_in_states):
            output = model(inputs_embeds=x[None])
    has_loss = "labels" in example
    return at, torch.nn.functional.cross_entropy(
        output.logits[0], example["labels"], reduction="sum"
    ) if has_loss else 0


def compare_micro_batch(trainer, model, examples, weight):
    """With a loss of our own at every place. Both sides are left with the gradients added to their totals."""
    passes = [reference_pass(model, example) for example in examples]
    labels = sum(int((example["labels"] != NO_LABEL).sum()) for example in examples if "labels" in example)
    loss, our_loss = sum(total for _, total in passes) / max(labels, 1), c_double()
    batch = batch_of(**{member: [example[member] for example in examples] for member in examples[0]})
    call("forward", trainer, byref(batch), weight, byref(our_loss))
    assert our_loss.value == pytest.approx(loss.item() if labels else 0, rel=1e-5)

    total, values = weight * loss, {place: [at[place] for at, _ in passes] for place in passes[0][0]}
    for place, rows in values.items():
        theirs = torch.cat(rows)
        ours, slope = torch.empty(theirs.shape), torch.randn(theirs.shape) / theirs.numel()
        call("read", trainer, PLACES.index(place), ours, ours.numel())
        assert relative_error(ours, theirs) < 1e-5, place
        for share in (0.25, 0.75):
            call("add_gradient", trainer, PLACES.index(place), slope * share, slope.numel())
        total = total + (theirs * slope).sum()
        for row in rows:
            row.retain_grad()
    total.backward()
    call("backward", trainer)
    for place, rows in values.items():
        theirs = torch.cat([row.grad for row in rows])
        ours = torch.empty(theirs.shape)
        call("read_gradient", trainer, PLACES.index(place), ours, ours.numel())
        assert relative_error(ours, theirs) < 1e-4, place


PAIRS, TEXT = "encoder_ids labels", "decoder_ids labels"
MIXED = "encoder_ids encoder_embeddings decoder_ids decoder_embeddings labels"


@pytest.mark.parametrize(
    ("family", "micro_batches", "settings"),
    [
        ("t5", [PAIRS, "encoder_embeddings decoder_embeddings labels", MIXED], ""),
        ("t5", ["encoder_states labels"], ""),
        ("t5", ["encoder_ids"], ""),
        ("t5", ["encoder_embeddings", "encoder_states decoder_ids", PAIRS], "optim.recompute=layers"),
        ("t5-1.0", [MIXED, MIXED], ""),
        ("longt5", [MIXED, "encoder_states labels"], ""),
        ("gpt2", [TEXT, "decoder_ids decoder_embeddings labels", "decoder_embeddings"], ""),
        ("gptj", [TEXT, "decoder_embeddings labels"], "optim.recompute=layers"),
        ("gemma3_text", [TEXT, "decoder_ids decoder_embeddings labels"], "optim.recompute=layers"),
        ("dense_lm", [TEXT, "decoder_ids decoder_embeddings"], ""),
    ],
)
def test_states_and_gradients_are_pytorchs(family, micro_batches, settings):
    random = Random(repr((family, micro_batches)))
    model = start_model(family, random)
    with opened("trainer", settings=f"{ONE_STEP} {settings}") as trainer:
        width = library().pawl_model_width(library().pawl_trainer_model(trainer))
        for members in micro_batches:
            sizes = members.split(), model.config.vocab_size, width
            examples = [random_example(random, *sizes) for _ in range(random.randint(2, 4))]
            compare_micro_batch(trainer, model, examples, weight=random.uniform(0.2, 1))
        call("update", trainer, None)
        call("trainer_save", trainer)
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        if weight.grad is None:
            assert torch.equal(after[name], weight), name
        else:
            assert relative_error((weight.detach() - after[name]) / RATE, weight.grad) < 1e-4, name


def test_bf16_gradients_are_as_near_as_autocasts():
    random = Random(3)
    model = start_model("t5", random)
    examples = [random_example(random, MIXED.split(), model.config.vocab_size, model.config.d_model) for _ in range(4)]
    batch = batch_of(**{member: [example[member] for example in examples] for member in examples[0]})
    ours = torch.empty(batch.arrays["encoder_embeddings"].shape)
    with opened("trainer", settings=f"{ONE_STEP} precision=bf16") as trainer:
        call("forward", trainer, byref(batch), int((batch.arrays["labels"] != NO_LABEL).sum()), None)
        call("backward", trainer)
        call("read_gradient", trainer, PLACES.index("encoder_embeddings"), ours, ours.numel())

    def gradient(dtype):
        cast = [{k: v.to(dtype) if v.is_floating_point() else v for k, v in example.items()} for example in examples]
        passes = [reference_pass(model.to(dtype), example) for example in cast]
        return torch.cat([torch.autograd.grad(loss, at["encoder_embeddings"])[0] for at, loss in passes])

    exact = gradient(torch.double)
    with torch.autocast("cpu", torch.bfloat16):
        assert 1e-4 < relative_error(ours, exact) < 1.5 * relative_error(gradient(torch.float), exact)


def test_what_got_no_gradient_does_not_decay():
    random = Random(0)
    model = start_model("t5", random)
    example = random_example(random, ["encoder_states", "labels"], model.config.vocab_size, model.config.d_model)
    with opened("trainer", settings="model.name=start optim.weight_decay=0.5 optim.base_lr=0.1") as trainer:
        compare_micro_batch(trainer, model, [example], weight=1)
        call("update", trainer, None)
        call("model_save", library().pawl_trainer_model(trainer), "after")
    after = load_file("after/model.safetensors")
    for name, weight in model.named_parameters():
        assert torch.equal(after[name].double(), weight) == name.startswith("encoder."), name


def test_adapters_train_and_gradients_pass_through_the_frozen_model():
    from peft import LoraConfig, get_peft_model, set_peft_model_state_dict

    random = Random(1)
    model = start_model("t5", random)
    sizes = MIXED.split(), model.config.vocab_size, model.config.d_model
    examples = [random_example(random, *sizes) for _ in range(3)]
    words = "model.name=start lora.rank=2 optim.name=sgd optim.base_lr=0.5 out=run"
    with opened("trainer", settings=words) as trainer:
        compare_micro_batch(trainer, model, examples, weight=1)  # they start by changing nothing
        call("update", trainer, None)
        call("trainer_save", trainer)
    with opened("model", "run") as adapted:
        call("model_save", adapted, "copy")
    factors = load_file("copy/adapter_model.safetensors")
    assert factors and all(factor.any() for factor in factors.values())
    set_peft_model_state_dict(get_peft_model(model, LoraConfig(r=2, lora_alpha=8, target_modules=["q", "v"])), factors)
    with opened("trainer", settings=words) as trainer:
        compare_micro_batch(trainer, model, examples, weight=1)


def test_the_commands_read_a_run_of_the_step_api():
    random = Random(2)
    model = start_model("t5", random)
    pairs = t5_reference.random_pairs(random, 3, model.config.vocab_size)
    batch = batch_of(
        encoder_ids=[torch.tensor(pair["input_ids"]) for pair in pairs],
        labels=[torch.tensor(pair["labels"]) for pair in pairs],
    )
    loss, held_out, own, own_gradient = c_double(), c_double(), torch.ones(3), torch.ones(3)
    with opened("trainer", settings="model.name=start optim.base_lr=0.01 optim.z_loss=0.1 out=run") as trainer:
        call("trainer_add_parameter", trainer, "gain", 1, 3, own, own_gradient)
        call("forward", trainer, byref(batch), 1, byref(loss))
        call("backward", trainer)
        call("update", trainer, None)
        call("evaluate", trainer, byref(batch), byref(held_out))
        call("trainer_save", trainer)
    assert [record["loss"] for record in logged("run")] == [loss.value]
    assert pawl_json("inspect", "run")[0]["sound"]
    (scores,) = pawl_json("eval", "run", f"data.valid={t5_reference.write_pairs('pairs.jsonl', pairs)}")
    assert scores["loss"] == pytest.approx(held_out.value, rel=1e-5)
    said = pawl("train", "resume_from=run", "data.train=pairs.jsonl", "optim.total_steps=2", "out=on").stderr
    assert "continuing from step 1" in said and "starts fresh" not in said


def taken(pointers):
    texts = [ctypes.string_at(pointer).decode() for pointer in pointers]
    for pointer in pointers:
        library().pawl_free(pointer)
    return texts


@pytest.mark.parametrize("decoding", ["generate.num_beams=3", "generate.top_k=5 seed=4 generate.template=a:{x}"])
def test_tokens_and_generated_text_are_the_commands(decoding):
    run, prompts = str(ROOT / "tests/stored-runs/v1/run"), ["the <extra_id_0> turns", "one", "naïve"]
    texts, ids, count = (c_void_p * len(prompts))(), ctypes.POINTER(ctypes.c_int32)(), c_size_t()
    with opened("model", run) as model:
        call("generate", model, strings(*prompts), len(prompts), strings(*decoding.split()), texts)
        call("tokenize", model, prompts[0], byref(ids), byref(count))
    expected = pawl_json("generate", run, "precision=fp32", *decoding.split(), stdin="\n".join(prompts))
    assert taken(texts) == [answer["text"] for answer in expected]
    assert ids[: count.value] == pawl_json("vocab", "encode", run, prompts[0])[0]["ids"]


def test_a_conversation_is_the_commands():
    saved_model(model_class("sqa"), output_bias=1.0, **HEADS["sqa"])
    write_rows("people.csv", [["name", "town"], ["ann", "oslo"], ["bob", "lima"]])
    questions = ["who is from lima", "what is the town of ann", "", "what is the town of ann"]
    answers, details = (c_void_p * 4)(), (c_void_p * 4)()
    with opened("model", "start") as model:
        call("ask", model, "people.csv", strings(*questions), 4, answers, details)
    expected = pawl_json("ask", "start", "people.csv", "precision=fp32", stdin="\n".join(questions))
    assert [json.loads(line) for line in taken(details) if line] == expected
    assert taken(answers) == [expected[0]["answer"], expected[1]["answer"], "", expected[2]["answer"]]
    assert expected[1] != expected[2]


@pytest.fixture
def decimal_comma(monkeypatch, tmp_path):
    Path("comma.def").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n')
    run_command(["localedef", "--quiet", "--force", "-i", "comma.def", "./comma"], capture_output=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    locale.setlocale(locale.LC_NUMERIC, "comma")
    yield
    assert locale.localeconv()["decimal_point"] == ","
    locale.setlocale(locale.LC_NUMERIC, "C")


@pytest.mark.usefixtures("decimal_comma")
def test_a_run_is_the_commands_whatever_the_programs_locale():
    write_text()
    words = [*ON_TEXT[1:], "optim.base_lr=0.015", "model.overwrite.dropout_rate=0.25", "checkpoint.every_steps=3"]
    pawl("train", *words, "out=command")
    complete = ctypes.c_int()
    call("train", strings(*words, "out=library"), None, None, byref(complete))
    assert complete.value == 1
    assert Path("library/config.yaml").read_text() == Path("command/config.yaml").read_text()
    for name in ("config.json", "model.safetensors"):
        assert files_of("library/model")[name] == files_of("command/model")[name]
