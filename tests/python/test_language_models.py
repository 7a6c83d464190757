"""GPT-2, GPT-J and the dense LM: against transformers and PyTorch, and as task=lm's users meet them."""

import gzip
import json
import math
from pathlib import Path
from random import Random

import pytest
import torch
import yaml
from harness import logged, pawl, pawl_json, refusal
from lm_reference import DenseLm, completion_loss, next_token_loss, random_config, rows_of, saved_model
from safetensors.torch import load_file, save_file
from t5_reference import relative_error, trained_weights, write_pairs
from tiny_runs import files_of, sentences, tensors_of, write_text
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-4
FAMILY_R = {"feed_forward_proj": "gated-gelu", "position_encoding": "relative", "attention_logit_cap": 0}
FAMILY_P = {"feed_forward_proj": "relu", "position_encoding": "learned", "attention_logit_cap": 1.5}
SHAPES = {
    "gpt2": ("gpt2", {}),
    "gpt2 untied": ("gpt2", {"tie_word_embeddings": False, "n_inner": 37, "activation_function": "gelu"}),
    "gpt2 over depth": ("gpt2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
    "gptj": ("gptj", {}),
    "gptj tied": ("gptj", {"tie_word_embeddings": True, "n_inner": 50, "activation_function": "relu"}),
    "gptj long": ("gptj", {"n_positions": 300, "n_embd": 32, "n_head": 2, "rotary_dim": 16}),
    "dense R": ("dense_lm", FAMILY_R | {"n_positions": 300}),
    "dense P": ("dense_lm", FAMILY_P),
}
PRESETS = ["gpt2-tiny", "gptj-tiny", "DenseLmTinyR", "DenseLmTinyP"]
ON_TEXT = ["train", "data.train=text.txt", "vocab.size=300", "data.input_length=24", "optim.batch_size=4", "threads=1"]


def start_model(shape, **fixed):
    random = Random(shape)
    model_type, keys = SHAPES[shape]
    config = random_config(random, model_type, **keys | fixed)
    return saved_model("start", config), config, random


def check_gradients(model, loss, out, *words):
    # One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
    rate = 2**30
    step = f"optim.total_steps=1 optim.name=sgd optim.base_lr={rate} optim.lr_scheduler=constant optim.grad_clip=0"
    pawl("train", "model.name=start", "data.valid=none", "threads=1", *step.split(), *words, f"out={out}")
    assert logged(out)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    after = trained_weights(out)
    assert after.keys() == dict(model.named_parameters()).keys()
    for name, weight in model.named_parameters():
        assert relative_error((weight.detach() - after[name]) / rate, weight.grad) < TOLERANCE, name


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """A folder with a tokenizer that task=lm has trained."""
    folder = tmp_path_factory.mktemp("vocabulary")
    write_text(folder / "text.txt")
    pawl(*ON_TEXT, "model.name=gpt2-tiny", f"data.train={folder}/text.txt", "optim.total_steps=1", f"out={folder}/run")
    return folder / "run" / "model"


@pytest.mark.parametrize("shape", SHAPES)
def test_loss_and_gradients_of_completions(shape):
    model, config, random = start_model(shape)
    half = config["n_positions"] // 2
    lengths = [(1, 1), (half + 1, half), *((random.randint(1, half), random.randint(1, half)) for _ in range(3))]
    ids = range(2, config["vocab_size"])
    pairs = [{"input_ids": random.choices(ids, k=m), "labels": random.choices(ids, k=n)} for m, n in lengths]
    pairs[1]["labels"][3] = 1  # the dense LM's end token, which hides nothing within a pair
    loss = completion_loss(model, pairs)
    loss.backward()
    words = ["task=ft", f"data.train={write_pairs('pairs.jsonl', pairs)}", "data.max_target_len=150"]
    check_gradients(model, loss, "whole", *words, "optim.batch_size=5")
    check_gradients(model, loss, "split", *words, "optim.batch_size=5", "optim.grad_acc=3", "optim.recompute=layers")


@pytest.mark.parametrize("shape", ["gpt2", "gptj", "dense R", "dense P"])
def test_loss_and_gradients_of_running_text(shape, vocabulary):
    model, *_ = start_model(shape, n_positions=48, vocab_size=311, eos_token_id=0)
    documents = [text[:length] for text, length in zip(sentences(9), [90, 1, 1, 20, 150, 7, 60, 30, 99], strict=True)]
    text = "<|endoftext|>".join(document.replace(" ", "\n  ", 1) for document in documents)
    Path("text.txt").write_text(text + "<|endoftext|>\n")  # short enough to be one piece, which keeps its order
    *whole, rest = rows_of(AutoTokenizer.from_pretrained(vocabulary), [text], 48)
    rows = torch.stack(whole)
    assert (rows[:, 1:-1] == 0).sum() > 4 and 1 < len(rest) < 49
    loss = next_token_loss(model, rows, z_weight=0.01)
    loss.backward()
    words = [f"model.tokenizer={vocabulary}", "data.train=text.txt", f"optim.batch_size={len(rows)}"]
    check_gradients(model, loss, "run", *words, "optim.z_loss=0.01", "optim.grad_acc=2")

    (result,) = pawl_json("eval", "start", words[0], "data.valid=text.txt", "threads=1")
    total = sum(next_token_loss(model, row[None]).item() * (len(row) - 1) for row in [*whole, rest])
    assert result["tokens"] == 48 * len(rows) + len(rest) - 1
    assert result["loss"] == pytest.approx(total / result["tokens"], rel=1e-5)


def test_the_dense_recipe_on_synthetic_input():
    """Lingvo's loss, Adafactor and rate, written out, from the weights that the preset starts with."""
    words = ["train", "model.name=DenseLmTinyR", "data.train=synthetic", "model.overwrite.vocab_size=200", "threads=1"]
    words += ["data.input_length=20", "optim.batch_size=2"]
    pawl(*words, "optim.total_steps=1", "optim.base_lr=0", "out=start")
    pawl(*words, "optim.total_steps=3", "out=run")
    model, start = DenseLm(json.loads(Path("start/model/config.json").read_text())).double(), trained_weights("start")
    model.load_state_dict(start)

    means = {}
    for t, record in enumerate(logged("run")):
        model.zero_grad()
        loss = next_token_loss(model, torch.ones(2, 21, dtype=torch.long), z_weight=1e-4)
        loss.backward()
        assert (record["lr"], record["loss"]) == pytest.approx((0.01, loss.item()), rel=TOLERANCE)
        keep = 1 - (t + 1) ** -0.8
        for name, w in model.named_parameters():
            square = w.grad**2 + 1e-30
            factored = w.dim() == 2 and min(w.shape) >= 128
            now = [square.mean(1), square.mean(0)] if factored else [square]
            m = means[name] = [keep * a + (1 - keep) * b for a, b in zip(means.get(name, now), now, strict=True)]
            update = w.grad / (torch.outer(*m) / m[0].mean() if factored else m[0]).sqrt()
            w.data -= 0.01 * max(w.data.square().mean().sqrt(), 1e-3) * update / max(1, update.square().mean().sqrt())
    assert t == 2
    after = trained_weights("run")
    for name in ("embedding.weight", "blocks.0.feed_forward.wo.weight", "blocks.1.attention.norm.weight"):
        assert relative_error(after[name] - start[name], model.state_dict()[name] - start[name]) < 1e-3, name

    deviations = {"embedding": 1, "attention.q": (128 * 32) ** -0.5, "attention.o": 128**-0.5, "forward.wo": 256**-0.5}
    for role, deviation in deviations.items():
        weight = next(weight for name, weight in start.items() if name.endswith(f"{role}.weight"))
        assert weight.std().item() == pytest.approx(deviation, rel=0.03), role
        assert (weight.abs().max() <= deviation * 3**0.5) == (role == "forward.wo"), "only that one is uniform"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_stopped_run_ends_on_the_same_bytes(preset):
    write_text()
    words = [*ON_TEXT, f"model.name={preset}", "optim.total_steps=4", "optim.grad_acc=2"]
    if preset.startswith("gpt"):
        words += [f"model.overwrite.{site}_pdrop=0.1" for site in ("embd", "attn", "resid")]
    pawl(*words, "out=unbroken")
    pawl(*words, "stop.step=2")
    pawl(*words, "threads=3")
    run = f"runs/{preset}-lm"
    assert tensors_of(run, 4) == tensors_of("unbroken", 4)
    assert [record["loss"] for record in logged(run)] == [record["loss"] for record in logged("unbroken")]
    assert pawl_json("eval", run)[0]["loss"] == pytest.approx(logged(run, "eval")[-1]["loss"], rel=1e-6)

    assert pawl_json("inspect", f"{run}/model")[0]["tokenizer_size"] == 300
    pawl("convert", run, "copy")
    assert files_of("copy").items() <= files_of(f"{run}/model").items()


def test_the_same_command_finds_its_run_after_the_model_is_gone(vocabulary):
    start_model("gpt2", vocab_size=300)
    write_text(count=20)
    words = ["train", "model.name=start", f"model.tokenizer={vocabulary}", "data.train=text.txt", "optim.total_steps=2"]
    pawl(*words, "stop.step=1")
    Path("start").rename("elsewhere")
    pawl(*words)
    assert [record["step"] for record in logged("runs/start-lm")] == [1, 2]


@pytest.mark.parametrize("preset", ["gpt2-tiny", "gptj-tiny"])
def test_transformers_opens_what_we_write(preset):
    write_text(count=60)
    text = sentences(1)[0]
    Path("one.txt").write_text(text)
    pawl(*ON_TEXT, f"model.name={preset}", "optim.total_steps=3", "optim.base_lr=0.01", "out=run")
    tokenizer = AutoTokenizer.from_pretrained("run/model")
    model, report = AutoModelForCausalLM.from_pretrained("run/model", output_loading_info=True)
    assert not any(report.values())
    (row,) = rows_of(tokenizer, [text], 256)
    (result,) = pawl_json("eval", "run/model", "data.valid=one.txt")
    assert result["loss"] == pytest.approx(next_token_loss(model, row[None]).item(), rel=1e-5)
    prompt = tokenizer(text[:12], return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=8)[0, prompt.input_ids.shape[1] :].tolist()
    assert pawl_json("generate", "run/model", text[:12], "generate.max_new_tokens=8")[0]["ids"] == expected


def test_a_null_end_token_stays_none():
    start_model("gpt2", eos_token_id=None)
    pawl("convert", "start", "new")
    config = json.loads(Path("new/config.json").read_text())
    assert (config["bos_token_id"], config["eos_token_id"]) == (50256, None)


def test_shards_keep_the_ids_of_their_tokenizer():
    write_text(count=60)
    pawl(*ON_TEXT, "model.name=gptj-tiny", "optim.total_steps=1", "out=run")
    pawl("convert", "run", "theirs/step_0", "cores_per_replica=1")
    assert "warning" not in pawl("convert", "theirs", "back").stderr
    assert json.loads(Path("back/config.json").read_text()) == json.loads(Path("run/model/config.json").read_text())


@pytest.mark.parametrize("mask_type", [torch.uint8, torch.bool, torch.float32])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_old_files_convert_to_the_same_weights(file, mask_type):
    _, config, _ = start_model("gpt2")
    clean = load_file("start/model.safetensors")
    old = {name.removeprefix("transformer."): weight for name, weight in clean.items()}
    old["lm_head.weight"] = old["wte.weight"].clone()
    for layer in range(config["n_layer"]):
        old[f"h.{layer}.attn.bias"] = torch.ones(1, 1, 64, 64).tril().to(mask_type)
        old[f"h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    save = save_file if file == "model.safetensors" else torch.save
    Path("start/model.safetensors").unlink()
    save(old, f"start/{file}")
    pawl("convert", "start", "new")
    torch.testing.assert_close(load_file("new/model.safetensors"), clean, rtol=0, atol=0)

    save(old | {"wpe.weight": old["wpe.weight"].to(torch.uint8)}, f"start/{file}")
    assert "wpe.weight holds bytes" in refusal("convert", "start", "quantised")


@pytest.mark.parametrize(
    "words, message",
    [
        ("model.name=gpt2-tiny task=pt", "task=pt needs an encoder, and gpt2-tiny has none"),
        ("model.name=t5-tiny task=lm", "task=lm needs a model without an encoder"),
        ("model.name=gpt2-tiny data.mlm_probability=0.2", "no effect under task=lm"),
        ("model.name=gpt2-tiny model.head_init=unit", "model.head_init has no effect on gpt2-tiny"),
        ("model.name=gptj-tiny data.input_length=257", "has positions for only 256 tokens"),
        ("model.name=DenseLmTinyP data.input_length=257", "has positions for only 256 tokens"),
        ("model.name=gpt2-tiny data.input_length=256", "one example takes 257"),
        ("model.name=gpt2-tiny model.overwrite.n_head=5", "n_head must be a divisor of n_embd, not 5"),
        ("model.name=gptj-tiny model.overwrite.rotary_dim=34", "rotary_dim must be even, and at most"),
        ("model.name=gptj-tiny model.overwrite.n_head=0", "n_head must be a whole number"),
        ("model.name=gpt2-tiny model.overwrite.add_cross_attention=true", "add_cross_attention must be false"),
        ("model.name=gpt2-tiny data.train=synthetic optim.epochs=1", "no end for optim.epochs"),
        ("model.name=gpt2-tiny data.train=synthetic vocab.size=60", "no text for vocab.size"),
        ("model.name=gpt2-tiny data.input_length=8 optim.bias_copies=2 out=runs/named", "on a whole GPT-J"),
        ("model.name=gpt2-tiny data.input_length=8 optim.position_bias_lr=0.1", "without position biases that train"),
        ("model.name=gpt2-tiny data.input_length=8 optim.name=sgd optim.head_lr=0.1", "head_lr has no effect"),
        ("model.name=t5-tiny data.train=synthetic", "synthetic is for task=lm"),
    ],
)
def test_refusals(words, message, vocabulary):
    write_text(count=1)
    assert message in refusal("train", "data.train=text.txt", f"model.tokenizer={vocabulary}", *words.split())
    assert not Path("runs").exists()


def test_a_model_that_does_not_fit_is_offered_one_of_its_family():
    message = refusal("train", "model.name=DenseLm1T16x16", "data.train=synthetic")
    assert "the largest preset that fits is model.name=Dense" in message


def test_a_typed_key_beats_a_presets_recipe():
    words = "model.name=DenseLmTinyP model.overwrite.vocab_size=9 data.train=synthetic optim.batch_size=1"
    pawl("train", *words.split(), "optim.total_steps=1", "optim.z_loss=0", "out=run")
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (settings["task"], settings["data"]["input_length"]) == ("lm", 256)
    assert [settings["optim"][key] for key in ("name", "lr_scheduler", "z_loss")] == ["adafactor", "inverse_sqrt", 0]


def test_gpt2s_end_marker_is_one_end_token(hub_model):
    folder = hub_model("distilbert/distilgpt2")
    texts = ["One.<|endoftext|>Two.", "Closed.<|endoftext|>", "Closed too.<|endoftext|>\n", "Open.\n"]
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    joined = "One.<|endoftext|>Two.<|endoftext|>Closed.<|endoftext|>Closed too.<|endoftext|>Open.\n"
    (row,) = rows_of(AutoTokenizer.from_pretrained(folder), [joined], 96)
    (result,) = pawl_json("eval", folder, "data.valid=texts.jsonl", "data.input_length=96")
    expected = next_token_loss(AutoModelForCausalLM.from_pretrained(folder).eval(), row[None]).item()
    assert (result["tokens"], result["loss"]) == (len(row) - 1, pytest.approx(expected, rel=TOLERANCE))


def test_distilgpt2_gives_transformers_perplexity(hub_model, shared):
    folder = hub_model("distilbert/distilgpt2")
    with gzip.open(shared / "data/text/books-valid.txt.gz", "rt") as books:
        text = "".join([line for line in books if len(line) > 200][:8])
    assert len(text) > 3000, "pawl reads it in several pieces"
    Path("text.txt").write_text(text)
    model = AutoModelForCausalLM.from_pretrained(folder).double().eval()
    rows = rows_of(AutoTokenizer.from_pretrained(folder), [text], 96)
    with torch.no_grad():
        total = sum(next_token_loss(model, row[None]).item() * (len(row) - 1) for row in rows)

    (result,) = pawl_json("eval", folder, "data.valid=text.txt", "data.input_length=96")
    assert result["tokens"] == sum(len(row) - 1 for row in rows)
    assert result["perplexity"] == pytest.approx(math.exp(total / result["tokens"]), rel=TOLERANCE)
