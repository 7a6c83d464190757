"""LongT5 against transformers, recomputation, and what long inputs need of lengths and sentinels."""

import json
import re
from pathlib import Path
from random import Random

import pytest
import torch
import yaml
from harness import in_little_memory, logged, pawl, pawl_json, refusal
from model_zoo import load_whole
from safetensors.torch import load_file
from t5_reference import check_gradients, loss_on, random_config, saved_model, write_pairs
from tiny_runs import ON_TEXT, TINY_SHAPE, files_of, tensors_of, write_text
from transformers import AutoTokenizer

KINDS = ["local", "transient-global"]
LONG_TINY = ["model.name=long-t5-tglobal-tiny", *TINY_SHAPE]
TO_GLOBAL = ["model.overwrite.model_type=longt5", "model.add_config.encoder_attention_type=transient-global"]


def long_config(random, kind, radius, block):
    keys = {"encoder_attention_type": kind, "local_radius": radius, "global_block_size": block}
    return random_config(random, model_type="longt5", num_layers=2, **keys)


def pairs_of(random, lengths, vocabulary=40):
    def ids(count):
        return [random.randrange(2, vocabulary) for _ in range(count)]

    return [{"input_ids": ids(length), "labels": ids(random.randint(1, 9))} for length in lengths]


def settings_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


# Block sizes are powers of two, because transformers numbers blocks by a running sum of 1 / size in floats.
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("radius", "block", "lengths"), [(5, 4, [37, 3, 1, 22, 7]), (127, 16, [301, 15, 141, 17])])
def test_loss_and_gradients_at_lengths_that_fill_no_block(kind, radius, block, lengths):
    random = Random(radius)
    model = saved_model("start", long_config(random, kind, radius, block))
    pairs = pairs_of(random, lengths)
    write_pairs("pairs.jsonl", pairs)
    check_gradients(model, pairs, "whole")
    check_gradients(model, pairs, "one-by-one", f"optim.grad_acc={len(pairs)}", "optim.recompute=layers")


@pytest.mark.parametrize("kind", ["local", "tglobal"])
def test_transformers_loads_what_was_pre_trained_and_generates_alike(kind):
    write_text()
    reach = ["model.overwrite.local_radius=3", "model.overwrite.global_block_size=4"]
    pawl(*ON_TEXT, f"model.name=long-t5-{kind}-tiny", *reach, "out=run")
    model, tokenizer = load_whole("run/model"), AutoTokenizer.from_pretrained("run/model")
    assert type(model).__name__ == "LongT5ForConditionalGeneration"

    prompts = [*Path("text.txt").read_text().splitlines()[:2], "a"]
    pairs = [{"input_ids": tokenizer(prompt).input_ids, "labels": [7, 9, 1]} for prompt in prompts]
    (result,) = pawl_json("eval", "run/model", "task=ft", f"data.valid={write_pairs('pairs.jsonl', pairs)}")
    assert result["loss"] == pytest.approx(loss_on(model, pairs).item(), rel=1e-4)
    answers = pawl_json("generate", "run", "generate.max_new_tokens=6", stdin="\n".join(prompts))
    expected = [model.generate(torch.tensor([pair["input_ids"]]), max_new_tokens=6)[0, 1:].tolist() for pair in pairs]
    assert [answer["ids"] for answer in answers] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_what_transformers_saves_loads_even_without_its_config(kind):
    random = Random(kind)
    config = long_config(random, kind, 127, 16) | {"relative_attention_max_distance": 128}
    model = saved_model("start", config).float()
    model.save_pretrained("saved")
    pairs = pairs_of(random, [150, 40])
    words = ["task=ft", f"data.valid={write_pairs('pairs.jsonl', pairs)}"]
    expected = pytest.approx(loss_on(model, pairs).item(), rel=1e-4)
    assert pawl_json("eval", "saved", *words)[0]["loss"] == expected
    Path("saved/config.json").unlink()
    assert pawl_json("eval", "saved", *words)[0]["loss"] == expected


def test_long_t5_starts_from_t5_weights():
    random = Random(0)
    model = saved_model("t5", random_config(random, num_layers=2))
    pairs = pairs_of(random, [128, 30])
    words = ["task=ft", f"data.valid={write_pairs('pairs.jsonl', pairs)}"]

    # Within the radius, local attention is T5's.
    assert "no tensor starts fresh" in pawl("convert", "t5", "local", "model.overwrite.model_type=longt5").stderr
    assert pawl_json("eval", "local", *words)[0]["loss"] == pytest.approx(loss_on(model, pairs).item(), rel=1e-4)

    said = pawl("convert", "t5", "global", *TO_GLOBAL).stderr
    assert re.search("global_relative_attention_bias starts fresh.*global_input_layer_norm as a copy", said)
    after = {name.replace("TransientGlobal", ""): weight for name, weight in load_whole("global").named_parameters()}
    for name, weight in load_file("t5/model.safetensors").items():
        assert torch.equal(after.pop(name), weight), name
        if name.startswith("encoder.") and name.endswith("layer.0.layer_norm.weight"):
            assert torch.equal(after.pop(name.replace("layer_norm", "SelfAttention.global_input_layer_norm")), weight)
    assert list(after) == ["encoder.block.0.layer.0.SelfAttention.global_relative_attention_bias.weight"]

    train = ["train", "task=ft", "data.train=pairs.jsonl", "optim.total_steps=2"]
    pawl(*train, "model.name=t5", *TO_GLOBAL, "stop.step=1", "out=direct")
    pawl(*train, "model.name=t5", *TO_GLOBAL, "out=direct")
    pawl(*train, "model.name=global", "out=converted")
    assert tensors_of("direct", 2) == tensors_of("converted", 2)
    assert "LocalSelfAttention" in refusal("eval", "global", *words, "model.overwrite.encoder_attention_type=local")


def test_a_real_t5_keeps_its_skill_under_transient_global_attention(hub_model):
    prompt = "translate English to German: The house is wonderful, and the garden behind it is full of old trees."
    words = ["generate", hub_model("google/flan-t5-small"), prompt, "generate.max_new_tokens=5"]
    assert pawl(*words, *TO_GLOBAL).stdout == pawl(*words).stdout


def test_default_lengths_do_not_cut_long_inputs():
    write_pairs("pairs.jsonl", pairs_of(Random(0), [3000]))
    words = ["task=ft", "model.random_init=true", "model.overwrite.vocab_size=50", "data.train=pairs.jsonl"]
    train = ["train", *words, *LONG_TINY, "optim.total_steps=1", "data.valid=none"]
    assert "cut" not in pawl(*train, "out=whole").stderr
    assert settings_of("whole")["data"]["max_seq_len"] == 16384
    assert "cut" not in pawl("eval", "whole/model", "task=ft", "data.valid=pairs.jsonl").stderr
    assert "cut" in pawl(*train, "data.max_seq_len=1024", "out=typed").stderr


def sentinels_of(run):
    tokenizer = AutoTokenizer.from_pretrained(Path(run, "model"))
    ids = [tokenizer.encode(f"<extra_id_{number}>", add_special_tokens=False) for number in range(300)]
    return [only for only, *more in ids if not more]


def test_long_inputs_get_the_sentinels_that_they_need():
    write_text()
    one_step = ["data.train=text.txt", "optim.total_steps=1", "optim.batch_size=1", "eval.steps=0"]
    pawl("train", *LONG_TINY, *one_step, "vocab.size=60", "out=trained")
    assert settings_of("trained")["data"]["input_length"] == 4096
    assert sentinels_of("trained") == list(range(60 + 226, 59, -1))
    too_few = refusal("train", *LONG_TINY, *one_step, "vocab.size=60", "vocab.sentinels=100", "out=few")
    assert "vocab.sentinels=227" in too_few

    pawl(*ON_TEXT, "out=short")
    longer = ["train", *one_step, "model.name=short", "data.input_length=2048"]
    for random_init in ("false", "true"):
        said = pawl(*longer, f"model.random_init={random_init}", f"out={random_init}").stderr
        assert "100 sentinels become 114" in said
        assert sentinels_of(random_init) == sentinels_of("short") + list(range(160, 174))

    Path("bytes").mkdir()
    Path("bytes/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "ByT5Tokenizer"}))
    assert "can take no more" in refusal("train", *LONG_TINY, *one_step, "model.tokenizer=bytes", "out=none")


def test_a_mixture_of_objectives_resumes_to_the_same_bytes():
    write_text()
    mixed = [*ON_TEXT, "data.objective=spans:2,word_spans,prefix_lm,typos"]
    pawl(*mixed, "out=unbroken")
    pawl(*mixed, "stop.step=3", "out=broken")
    pawl("train", "threads=1", "out=broken")
    assert tensors_of("broken", 6) == tensors_of("unbroken", 6)
    pawl(*ON_TEXT, "out=spans")
    assert logged("spans")[0]["loss"] != logged("unbroken")[0]["loss"]


def test_the_planner_recomputes_when_memory_needs_it_and_no_byte_changes():
    write_text()
    deep = [
        "model.overwrite.d_model=8",
        "model.overwrite.d_ff=3000",
        "model.overwrite.num_layers=12",
        "model.overwrite.num_heads=1",
    ]
    words = [
        *ON_TEXT,
        *deep,
        "threads=1",
        "data.input_length=1024",
        "optim.batch_size=1",
        "optim.total_steps=1",
        "eval.steps=0",
    ]
    assert (
        "optim.recompute=layers would fit"
        in in_little_memory(*words, "optim.recompute=none", "out=no", kib=300000).stderr
    )
    planned = in_little_memory(*words, "out=planned", kib=300000)
    assert planned.returncode == 0, planned.stderr
    assert re.search(r"computed again.*optim.recompute", planned.stderr)
    pawl(*words, "optim.recompute=none", "out=kept")
    assert tensors_of("planned", 1) == tensors_of("kept", 1)
    assert "optim.recompute" not in pawl(*ON_TEXT, "out=small").stderr


def test_adapters_on_long_t5_are_recomputed_to_the_same_bytes():
    random = Random(0)
    saved_model("start", long_config(random, "transient-global", 5, 4))
    write_pairs("pairs.jsonl", pairs_of(random, [37, 3, 22]))
    words = ["train", "task=ft", "model.name=start", "data.train=pairs.jsonl", "optim.total_steps=3", "lora.rank=2"]
    for choice in ("none", "layers"):
        pawl(*words, "lora.dropout=0.2", "lora.targets=[q,k,v,o,wo]", f"optim.recompute={choice}", f"out={choice}")
    assert files_of("layers/model") == files_of("none/model")
