"""A model loses nothing on its way through pawl: what goes in and what comes out are compared in transformers."""

import json
from pathlib import Path
from random import Random

import peft
import pytest
import torch
from harness import pawl, pawl_json, refusal
from huggingface_hub import ModelCard
from mock_hub import MockHub
from model_zoo import load_whole, tiny_model
from t5_reference import random_pairs, write_pairs
from tiny_runs import files_of, sentences
from tokenizer_folders import t5_v1_1
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoTokenizer, GPT2Config, GPT2LMHeadModel

END = "<|endoftext|>"
START = "decoder_start_token_id"


def edit(path, **changes):
    path = Path(path)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def read(path):
    return json.loads(Path(path).read_text())


def write_gpt2(folder="base", **tokenizer_config):
    torch.manual_seed(0)
    sizes = dict(vocab_size=320, n_embd=16, n_layer=1, n_head=2, n_positions=64, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(GPT2Config(**sizes, attn_pdrop=0.2)).save_pretrained(folder)
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(sentences(20), vocab_size=300, special_tokens=[END], show_progress=False)
    bpe.save_model(folder)
    edit(f"{folder}/tokenizer_config.json", tokenizer_class="GPT2Tokenizer", **tokenizer_config)
    return bpe


@pytest.mark.parametrize("place", ["config", "file", "list", "folder"])
def test_chat_templates_special_tokens_and_other_keys_are_kept(place):
    mask = {"__type": "AddedToken", "content": "<mask>", "lstrip": True, "normalized": False, "special": True}
    named = [{"name": "default", "template": "é{{ messages }}\n"}, {"name": "tool_use", "template": "{{ tools }}"}]
    template = named if place == "list" else "{{ bos_token }}"
    write_gpt2(chat_template=template, mask_token=mask, image_token="<image>", padding_side="left", own={"a": [1]})
    if place in ("file", "folder"):
        Path("base/chat_template.jinja").write_text(named[0]["template"])
    if place == "folder":
        Path("base/additional_chat_templates").mkdir()
        Path("base/additional_chat_templates/tool_use.jinja").write_text(named[1]["template"])
    pawl("convert", "base", "copy")
    pawl("convert", "copy", "again")
    assert files_of("copy") == files_of("again")
    before, after = AutoTokenizer.from_pretrained("base"), AutoTokenizer.from_pretrained("copy")
    for name in ("chat_template", "special_tokens_map", "added_tokens_decoder", "padding_side", "image_token"):
        assert getattr(after, name) == getattr(before, name), name
    assert after.init_kwargs["own"] == {"a": [1]}
    text = "ab <mask> c<image>"
    assert pawl_json("vocab", "encode", "copy", text)[0]["ids"] == after(text).input_ids == before(text).input_ids


@pytest.mark.parametrize("with_pipeline", [False, True])
def test_add_bos_token_counts_only_without_a_tokenizer_json(with_pipeline):
    bpe = write_gpt2(add_bos_token=True, add_eos_token=True)
    if with_pipeline:
        bpe.save("base/tokenizer.json")
    pawl("convert", "base", "copy")
    expected = AutoTokenizer.from_pretrained("base")("ab").input_ids
    assert (expected[0] == 0) != with_pipeline
    assert AutoTokenizer.from_pretrained("copy")("ab").input_ids == expected
    assert [pawl_json("vocab", "encode", name, "ab")[0]["ids"] for name in ("base", "copy")] == [expected] * 2


TRAIN = ["train", "task=ft", "data.train=pairs.jsonl", "data.valid=none", "optim.total_steps=2", "threads=1"]


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"], ["lora.rank=2", "lora.merge=true"]], ids=" ".join)
def test_a_run_keeps_the_dropout_the_licence_and_the_base(lora, monkeypatch, tmp_path):
    write_gpt2()
    write_pairs("pairs.jsonl", random_pairs(Random(0), 4, 39, 6, 5)[1:])
    Path("base/README.md").write_text("---\nlicense: other\nlicense_name: mine\nlanguage: en\n---\n# Old scores\n")
    Path("base/LICENSE.txt").write_bytes(b"\xa9 Someone\r\n")
    Path("base/license_plates.txt").write_text("private")
    with MockHub() as hub:
        use_hub(hub, monkeypatch, tmp_path)
        hub.publish("models/me/base", files_of("base"))
        words = [*TRAIN, *lora, "model.name=me/base", "model.overwrite.attn_pdrop=0", "model.overwrite.resid_pdrop=0.3"]
        pawl(*words, "out=unbroken")
        pawl(*words, "out=run", "stop.step=1")
        pawl("train", "out=run")
        assert files_of("run/model") == files_of("unbroken/model")
        pawl("convert", "run/checkpoints/step-1", "whole", *["lora.merge=true"][: len(lora)])
    config = AutoConfig.from_pretrained("whole")
    assert (config.embd_pdrop, config.attn_pdrop, config.resid_pdrop) == (0.1, 0.2, 0.3)
    for folder in ("run/model", "whole"):
        card = ModelCard.load(f"{folder}/README.md")
        assert (card.data.license, card.data.license_name, card.data.base_model) == ("other", "mine", "me/base")
        assert "Old scores" not in card.text
        assert Path(folder, "LICENSE.txt").read_bytes() == b"\xa9 Someone\r\n"

    pawl("convert", "base", "copy")
    assert Path("copy/README.md").read_text() == Path("base/README.md").read_text()
    assert not Path("copy/license_plates.txt").exists()


def use_hub(hub, monkeypatch, tmp_path):
    for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)


def test_the_hub_gives_named_templates_and_no_weights_of_an_unknown_architecture(monkeypatch, tmp_path):
    write_gpt2()
    files = files_of("base") | {"chat_template.jinja": b"{{ a }}", "additional_chat_templates/rag.jinja": b"{{ b }}"}
    with MockHub() as hub:
        use_hub(hub, monkeypatch, tmp_path)
        hub.publish("models/me/new", files | {"config.json": b'{"model_type": "mamba"}'})
        for command in (["convert", "me/new", "copy"], ["generate", "me/new", "ab"]):
            assert "me/new: model_type is mamba, and pawl knows only t5" in refusal(*command)
        assert "model.safetensors" not in hub.downloads()
        hub.publish("models/me/known", files)
        pawl("convert", "me/known", "copy")
    assert AutoTokenizer.from_pretrained("copy").chat_template == {"default": "{{ a }}", "rag": "{{ b }}"}


@pytest.mark.parametrize(
    ("in_config", "in_generation_config"),
    [
        ({START: 5}, {START: 7}),
        ({START: 5}, None),
        ({}, {START: 7}),
        ({}, {"bos_token_id": 9}),
        ({START: 5}, {"bos_token_id": 9}),
        ({"bos_token_id": 9}, None),
    ],
)
def test_the_decoder_starts_where_transformers_does(in_config, in_generation_config):
    write_gpt2()  # for its tokenizer
    tiny_model("t5-1.1", eos_token_id=0).save_pretrained("base")
    config = {key: value for key, value in read("base/config.json").items() if key != START}
    Path("base/config.json").write_text(json.dumps(config | in_config))
    Path("base/generation_config.json").unlink()
    if in_generation_config:
        edit("base/generation_config.json", **in_generation_config, repetition_penalty=1.5)
    pawl("convert", "base", "copy")
    source = torch.tensor([pawl_json("vocab", "encode", "base", "ab")[0]["ids"]])
    expected = load_whole("base").generate(source, max_new_tokens=6)[0].tolist()
    assert load_whole("copy").generate(source, max_new_tokens=6)[0].tolist() == expected
    for name in ("base", "copy"):
        assert pawl_json("generate", name, "ab", "generate.max_new_tokens=6")[0]["ids"] == expected[1:]


def write_t5_and_pairs(rows):
    """A T5 whose vocabulary has only letters, and targets full of other characters."""
    t5_v1_1("base", sentences(30))
    size = len(AutoTokenizer.from_pretrained("base"))
    tiny_model("t5-1.1", vocab_size=size + rows).save_pretrained("base")
    random = Random(0)
    parts = ["ab", "c", " ", " ", "  ", "{", "}", "<", "\n", "\t", "…", "\u00a0", "e\u0301", "😀", "."]
    targets = ["{" * (i % 2) + "a" + "".join(random.choices(parts, k=9)) + "b" for i in range(24)]
    rows = [json.dumps({"input": f"a {'b' * i}", "output": target}) for i, target in enumerate(targets)]
    Path("pairs.jsonl").write_text("\n".join(rows))
    return targets


@pytest.mark.parametrize(("lora", "spare_rows"), [([], 0), (["lora.rank=2"], 0), (["lora.rank=2"], 28)])
def test_a_t5_gets_the_characters_of_its_targets(lora, spare_rows):
    targets = write_t5_and_pairs(spare_rows)
    words = [*TRAIN, *lora, "model.name=base"]
    assert r'characters (vocab.add_missing): "\t" "\n" "<" "{" "}"' in pawl(*words, "out=unbroken").stderr
    pawl(*words, "out=run", "stop.step=1")
    pawl("train", "out=run")
    assert files_of("run/model") == files_of("unbroken/model")

    before, after = AutoTokenizer.from_pretrained("base"), AutoTokenizer.from_pretrained("run/model")
    labels = after(targets).input_ids
    assert after.batch_decode(labels, skip_special_tokens=True) == targets
    assert [pawl_json("vocab", "encode", "run", target)[0]["ids"] for target in targets[:6]] == labels[:6]
    for text in (*sentences(3), "ab <extra_id_0> cd"):
        assert after(text).input_ids == before(text).input_ids

    model = peft.AutoPeftModelForSeq2SeqLM.from_pretrained("run/model") if lora else load_whole("run/model")
    sources = after([f"a {'b' * i}" for i in range(len(targets))]).input_ids
    losses = [
        model(input_ids=torch.tensor([s]), labels=torch.tensor([t])).loss.item() * len(t)
        for s, t in zip(sources, labels, strict=True)
    ]
    (result,) = pawl_json("eval", "run", "data.valid=pairs.jsonl", "eval.metrics=none")
    assert result["loss"] == pytest.approx(sum(losses) / sum(map(len, labels)), rel=1e-5)


def test_characters_are_added_once_and_only_if_wanted():
    write_t5_and_pairs(0)
    pawl(*TRAIN, "model.name=base", "out=run")
    assert "vocabulary gains" not in pawl(*TRAIN, "model.name=run", "out=again").stderr
    assert "vocabulary lacks" in pawl(*TRAIN, "model.name=base", "vocab.add_missing=false", "out=plain").stderr


@pytest.mark.parametrize(("question", "added"), [("ab " * 99 + "<", '"{"'), ("a <", '"<" "{"')])
def test_a_t5_gets_the_characters_of_every_reply_and_of_questions_that_would_lose_much(question, added):
    write_t5_and_pairs(0)
    turns = zip(["user", "assistant"] * 2, [question, "b", "c", "a {"], strict=True)
    Path("pairs.jsonl").write_text(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}))
    said = pawl(*TRAIN, "model.name=base", "out=run").stderr
    assert f"(vocab.add_missing): {added}\n" in said and "data: 2 " in said
