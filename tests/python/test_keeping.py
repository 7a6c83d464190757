"""A model loses nothing on its way through pawl: what goes in and what comes out are compared in transformers."""

import json
from pathlib import Path

import pytest
import torch
from harness import pawl, pawl_json
from tiny_runs import files_of, sentences
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

END = "<|endoftext|>"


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
