"""GGUF files, as llama.cpp reads them."""

import json
import shutil
from pathlib import Path
from random import Random

import gguf
import llama_cpp
import lm_reference
import numpy
import pytest
import t5_reference
import torch
from bpe_pipelines import PARTS, trained_tokenizer
from conftest import unavailable
from harness import pawl, pawl_json, refusal
from safetensors.torch import load_file, save_file
from tiny_runs import sentences
from tokenizer_folders import byt5, t5_v1_1

TEXT = " ".join(sentences(30))
PROMPT = TEXT[:60]
SIZES = {"hidden_size": 64, "intermediate_size": 72, "num_hidden_layers": 2, "initializer_range": 0.12}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256, "rope_theta": 300.0}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 8, "sliding_window_pattern": 2}

# The tokenizer, the model type and the rest of the config.
DECODERS = {
    "llama 3": ("llama", {"rope_scaling": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "smollm2": ("llama", {"tie_word_embeddings": True}),
    "llama 2": ("mistral", {"head_dim": 8, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "qwen": ("qwen2", {"rope_scaling": {"rope_type": "yarn", "attention_factor": 1.3, **SCALED}}),
    "tekken": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma3_text", GEMMA | {"rope_local_base_freq": 50.0, "tie_word_embeddings": False}),
    "gpt-2": ("gpt2", {"n_inner": 96, "tie_word_embeddings": False}),
}


@pytest.fixture
def with_llama_cpp():
    if not llama_cpp.PROGRAMS.is_dir():
        unavailable("llama.cpp is not installed")


def write_decoder(name, **changes):
    model_type, keys = DECODERS[name]
    tokenizer = trained_tokenizer(name, sentences(30))
    ids = {"vocab_size": tokenizer.get_vocab_size() + 3, "bos_token_id": 1, "eos_token_id": 2}
    shutil.rmtree("start", ignore_errors=True)
    lm_reference.saved_model("start", SIZES | ids | {"model_type": model_type} | keys | changes)
    pipeline = json.loads(tokenizer.to_str())
    model = pipeline["model"]
    if model["byte_fallback"]:  # one that comes from SentencePiece lists every way to make a piece
        pieces = dict.fromkeys("".join(merge) for merge in model["merges"])
        halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
        model["merges"] = [pair for pair in halves if model["vocab"].keys() >= set(pair)]
    Path("start/tokenizer.json").write_text(json.dumps(pipeline))


def write_t5(**changes):
    sizes = dict(vocab_size=384, d_model=32, d_kv=12, d_ff=64, num_layers=2, num_decoder_layers=1)
    config = t5_reference.random_config(Random(0), **sizes | {"relative_attention_max_distance": 128} | changes)
    shutil.rmtree("start", ignore_errors=True)
    t5_reference.saved_model("start", config)
    t5_v1_1("start", sentences(30))
    Path("start/config.json").write_text(json.dumps(config))


def ids_of(model, text):
    return pawl_json("vocab", "encode", model, text)[0]["ids"]


def answer_of(model, prompt, tokens):
    return pawl_json("generate", model, prompt, f"generate.max_new_tokens={tokens}", "generate.template=none")[0][
        "text"
    ]


def fields_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.usefixtures("with_llama_cpp")
@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_is_the_same_model_in_llama_cpp(name):
    write_decoder(name)
    pawl("convert", "start", "f16.gguf")
    pawl("convert", "start", "q8_0.gguf", "dtype=q8_0")
    # llama.cpp has no NFC, and its own ideas of these rare letters and spaces.
    parts = [part for part in PARTS if part not in ("e\u0301", "\u1100\u1161", "'ſ", "\u180e")]
    if name in ("llama 2", "gemma"):  # SentencePiece has no normalized token, and none that no merge makes
        parts = [part for part in parts if part not in ("<user>", "unmerged")]
    text = "".join(Random(name).choices(parts, k=600)) + TEXT[:600]
    assert llama_cpp.tokenize("f16.gguf", text) == ids_of("start", text)
    answer = answer_of("start", PROMPT, 12)
    assert answer and llama_cpp.complete("f16.gguf", PROMPT, 12) == answer
    expected = llama_cpp.pawls_perplexity("start", TEXT, 8, begin=1)
    assert llama_cpp.perplexity("f16.gguf", TEXT, 8) == pytest.approx(expected, rel=1e-3)
    assert llama_cpp.perplexity("q8_0.gguf", TEXT, 8) == pytest.approx(expected, rel=1e-2)


@pytest.mark.usefixtures("with_llama_cpp")
@pytest.mark.parametrize(
    "keys", [{}, {"feed_forward_proj": "relu", "tie_word_embeddings": True}, {"model_type": "umt5"}], ids=str
)
def test_a_t5_is_the_same_model_in_llama_cpp(keys):
    write_t5(**keys)
    pawl("convert", "start", "t5.gguf")
    text = "  ab <extra_id_0> c…d\n{e}  " + TEXT[:600]
    assert llama_cpp.tokenize("t5.gguf", text) == ids_of("start", text)[:-1]
    answer = answer_of("start", PROMPT, 12)
    assert answer and llama_cpp.complete("t5.gguf", PROMPT, 12).lstrip().startswith(
        answer
    )  # it counts tokens otherwise


@pytest.mark.usefixtures("with_llama_cpp")
def test_adapters_are_merged_and_added_characters_are_kept():
    write_t5()
    text = "ab {c}\n  de…f"
    Path("pairs.jsonl").write_text(json.dumps({"input": "ab", "output": text}))
    words = ["data.valid=none", "lora.rank=2", "optim.total_steps=40", "optim.base_lr=0.03", "threads=1"]
    pawl("train", "task=ft", "model.name=start", "data.train=pairs.jsonl", *words, "out=run")
    pawl("convert", "run", "run.gguf", "dtype=bf16")
    assert llama_cpp.tokenize("run.gguf", text) == ids_of("run", text)[:-1]
    assert llama_cpp.complete("run.gguf", "ab", 40).strip() == answer_of("run", "ab", 40) == text


def test_the_file_has_ggmls_values_the_template_and_the_end_tokens():
    write_decoder("qwen")
    tensors = load_file("start/model.safetensors")
    weight = tensors["lm_head.weight"]
    weight *= torch.logspace(-8, 4, len(weight))[:, None]  # through f16's subnormal numbers
    save_file(tensors, "start/model.safetensors", {"format": "pt"})
    Path("start/chat_template.jinja").write_text("é{{ messages }}")
    Path("start/README.md").write_text("---\nlicense: mit\n---\n")
    generation = {"eos_token_id": [5, 2, 7], "do_sample": True, "temperature": 0.5}
    Path("start/generation_config.json").write_text(json.dumps(generation))
    for dtype, name in {"f16": "F16", "bf16": "BF16", "q8_0": "Q8_0", "fp32": "F32"}.items():
        assert pawl_json("convert", "start", f"new/{dtype}.gguf", f"dtype={dtype}")[0]["dtype"] == dtype
        (head,) = (tensor for tensor in gguf.GGUFReader(f"new/{dtype}.gguf").tensors if tensor.name == "output.weight")
        assert head.tensor_type.name == name
        assert numpy.array(head.data).tobytes() == gguf.quantize(weight.numpy(), head.tensor_type).tobytes()
    fields = fields_of("new/f16.gguf")
    assert [fields[f"tokenizer.ggml.{end}_token_id"] for end in ("eos", "eot", "eom")] == [2, 5, 7]
    assert fields["tokenizer.chat_template"] == "é{{ messages }}"
    assert (fields["general.license"], fields["general.sampling.temp"]) == ("mit", 0.5)

    weight[0, 0] = 1e5
    save_file(tensors, "start/model.safetensors", {"format": "pt"})
    assert "output.weight holds a value that is too large" in refusal("convert", "start", "new/large.gguf")
    assert "new/f16.gguf already exists" in refusal("convert", "start", "new/f16.gguf")
    assert len(list(Path("new").iterdir())) == 4


def test_what_llama_cpp_would_compute_differently_is_refused_by_name():
    def refused(*words):
        return refusal("convert", "start", "x.gguf", *words)

    write_decoder("gemma")
    assert "hidden_activation must be gelu_pytorch_tanh" in refused("model.overwrite.hidden_activation=relu")
    assert "layer_types must be a repeated" in refused("model.overwrite.layer_types=[full_attention,sliding_attention]")
    trained_tokenizer("several", sentences(30)).save("several.json")
    assert "its pre_tokenizer is not that of" in refused("model.tokenizer=several.json")
    Path("start/tokenizer.json").unlink()
    assert "needs a tokenizer" in refused()
    assert "f16 and q8_0 are for a file that ends in .gguf" in refusal("convert", "start", "x", "dtype=f16")
    write_decoder("gpt-2", model_type="gptj", rotary_dim=4)
    assert "its model_type is gptj" in refused()
    write_t5()
    assert "model_type must be t5, mt5 or umt5" in refused("model.overwrite.model_type=longt5")
    assert "max_distance must be 128" in refused("model.overwrite.relative_attention_max_distance=64")
    assert "its tokenizer is ByT5's" in refused(f"model.tokenizer={byt5('bytes')}")
    assert not list(Path().glob("*x.gguf*"))
