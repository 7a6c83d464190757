"""Llama, Mistral, Qwen2, Qwen3 and Gemma 3 against transformers."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest
import torch
from harness import logged, pawl, pawl_json, refusal, under_transformers4
from lm_reference import completion_loss, next_token_loss, rows_of, saved_model
from safetensors.torch import load_file, save_file
from t5_reference import relative_error, trained_weights, write_pairs
from tiny_runs import sentences, write_text
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-4
ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | ORIGINAL
YARN = {"rope_type": "yarn", "factor": 4.0} | ORIGINAL
SLIDING, FULL = "sliding_attention", "full_attention"
SHAPES = {
    "llama 2": ("llama", {"num_key_value_heads": None, "attention_bias": True, "mlp_bias": True, "pad_token_id": 5}),
    "llama 3": ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3, "head_dim": 32, "tie_word_embeddings": True}),
    "llama linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}, "num_key_value_heads": 1}),
    "mistral": ("mistral", {"sliding_window": 7, "head_dim": 10, "rms_norm_eps": 0.01}),
    "mistral full": ("mistral", {"sliding_window": None, "rope_parameters": YARN | {"rope_theta": 300.0}}),
    "qwen2": ("qwen2", {"sliding_window": 5, "max_window_layers": 1, "rope_scaling": YARN | {"attention_factor": 0.8}}),
    "qwen2 sliding": ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "qwen3": (
        "qwen3",
        {
            "head_dim": 24,
            "tie_word_embeddings": True,
            "rope_scaling": YARN | {"beta_fast": 4, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
        },
    ),
    "qwen3 listed": (
        "qwen3",
        {"head_dim": 8, "attention_bias": True, "use_sliding_window": True, "sliding_window": 2}
        | {"layer_types": [SLIDING, FULL, SLIDING]},
    ),
    "gemma3": (
        "gemma3_text",
        {"head_dim": 16, "query_pre_attn_scalar": 11, "sliding_window": 6, "sliding_window_pattern": 2}
        | {"rope_local_base_freq": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma3 listed": (
        "gemma3_text",
        {"head_dim": 6, "query_pre_attn_scalar": 6, "sliding_window": 9, "layer_types": [FULL, SLIDING, SLIDING]}
        | {"rope_parameters": {FULL: YARN | {"rope_theta": 900.0}, SLIDING: {"rope_theta": 30.0}}}
        | {"tie_word_embeddings": False},
    ),
}


def start_model(shape, **fixed):
    """The reference in double precision, with its config and weights in `start`."""
    random = Random(shape)
    model_type, keys = SHAPES[shape]
    kv_heads = random.randint(2, 3)
    heads = kv_heads * random.randint(2, 3)
    config = {"model_type": model_type, "vocab_size": random.randint(70, 300), "max_position_embeddings": 256}
    config |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "num_hidden_layers": 3}
    config |= {"hidden_size": heads * 2 * random.randint(2, 6), "intermediate_size": random.randint(5, 90)}
    config |= {"initializer_range": 0.15} | keys | fixed
    return saved_model("start", config), config, random


def check_gradients(model, config, random, *words, ranks=1):
    ids = range(config["vocab_size"])
    lengths = [(1, 1), (90, 60), (random.randint(1, 30), random.randint(1, 30))]
    pairs = [{"input_ids": random.choices(ids, k=m), "labels": random.choices(ids, k=n)} for m, n in lengths]
    pairs[1]["input_ids"][3:5] = 0, 5  # padding_idx, whose lookups have no gradient
    loss = completion_loss(model, pairs)
    loss.backward()
    # One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
    rate = 2**30
    step = f"optim.total_steps=1 optim.name=sgd optim.base_lr={rate} optim.lr_scheduler=constant optim.grad_clip=0"
    data = ["task=ft", f"data.train={write_pairs('pairs.jsonl', pairs)}", "data.valid=none", "optim.batch_size=3"]
    pawl("train", "model.name=start", "threads=1", *step.split(), *data, *words, "out=run", ranks=ranks)
    assert logged("run")[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    after = trained_weights("run")
    assert after.keys() == dict(model.named_parameters()).keys()
    for name, weight in model.named_parameters():
        assert relative_error((weight.detach() - after[name]) / rate, weight.grad) < TOLERANCE, name


@pytest.mark.parametrize("shape", SHAPES)
def test_loss_and_gradients(shape):
    check_gradients(*start_model(shape))


@pytest.mark.parametrize(
    "shape, kv_heads, words, ranks",
    [
        ("llama 2", 6, "mesh.tensor=2", 2),
        ("qwen3", 3, "mesh.tensor=2 optim.recompute=layers", 2),  # one rank has two groups, and the other one
        ("qwen3", 1, "mesh.tensor=2", 2),  # attention is then replicated
        ("gemma3", 2, "mesh.tensor=2 mesh.shard_weights=always", 4),
    ],
)
def test_loss_and_gradients_on_a_mesh(shape, kv_heads, words, ranks):
    start = start_model(shape, num_attention_heads=6, num_key_value_heads=kv_heads, hidden_size=36)
    check_gradients(*start, *words.split(), ranks=ranks)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """A run of a preset, with the tokenizer that it trained."""
    folder = tmp_path_factory.mktemp("vocabulary")
    write_text(folder / "text.txt")
    words = ["model.name=llama-tiny", "vocab.size=300", "data.input_length=24", "optim.batch_size=4", "threads=1"]
    pawl("train", *words, f"data.train={folder}/text.txt", "optim.total_steps=2", f"out={folder}/run")
    return folder / "run" / "model"


def greedy_ids(model, ids, count):
    return model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :].tolist()


@pytest.mark.parametrize("shape", SHAPES)
def test_generated_ids_and_what_transformers_reads_back(shape, vocabulary):
    model, *_ = start_model(shape, vocab_size=300, eos_token_id=0, pad_token_id=None)
    text = sentences(1)[0][:30]
    ids = AutoTokenizer.from_pretrained(vocabulary)(text).input_ids
    (result,) = pawl_json("generate", "start", text, f"model.tokenizer={vocabulary}", "generate.max_new_tokens=20")
    assert result["ids"] == greedy_ids(model, ids, 20)

    pawl("convert", "start", "copy")
    copy, report = AutoModelForCausalLM.from_pretrained("copy", output_loading_info=True, attn_implementation="eager")
    assert not any(report.values())
    row = torch.tensor([ids + result["ids"]])
    assert torch.equal(copy.double()(row).logits, model(row).logits)


LOGITS_UNDER_4 = """
import sys, torch, transformers
models = [transformers.AutoModelForCausalLM.from_pretrained(folder) for folder in sys.argv[1:]]
print([model(torch.arange(60)[None]).logits[0, -1].tolist() for model in models])
"""


def test_transformers_4_reads_the_rope_parameters_of_5():
    expected = {}
    for shape in "mistral full", "gemma3 listed":
        model, *_ = start_model(shape)
        model.config.save_pretrained("start")
        pawl("convert", "start", shape)
        shutil.rmtree("start")
        expected[shape] = model(torch.arange(60)[None]).logits[0, -1]
    for logits, wanted in zip(under_transformers4(LOGITS_UNDER_4, *expected), expected.values(), strict=True):
        assert relative_error(torch.tensor(logits), wanted) < TOLERANCE


def test_transformers_opens_a_preset(vocabulary):
    text = sentences(1)[0]
    Path("one.txt").write_text(text)
    (row,) = rows_of(AutoTokenizer.from_pretrained(vocabulary), [text], 256)
    expected = next_token_loss(AutoModelForCausalLM.from_pretrained(vocabulary), row[None]).item()
    assert pawl_json("eval", vocabulary, "data.valid=one.txt")[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3", "gemma3_text"])
def test_missing_keys_have_transformers_defaults(model_type):
    Path("config.json").write_text(json.dumps({"model_type": model_type}))
    (found,) = pawl_json("inspect", ".", status=2)  # for want of weights
    ours = AutoConfig.for_model(**found["config"]).to_dict() | {"architectures": None}
    assert AutoConfig.for_model(model_type).to_dict().items() <= ours.items()


def test_old_files_convert_to_the_same_weights():
    start_model("llama 3")
    clean = load_file("start/model.safetensors")
    old = clean | {"lm_head.weight": clean["model.embed_tokens.weight"].clone()}
    save_file(old | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)}, "start/model.safetensors")
    pawl("convert", "start", "new")
    torch.testing.assert_close(load_file("new/model.safetensors"), clean, rtol=0, atol=0)


@pytest.mark.parametrize(
    "model_type, keys, message",
    [
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, 'linear, llama3 or yarn, not "dynamic"'),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, 'linear, llama3 or yarn, not "longrope"'),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_scaling: low_freq_factor must be"),
        ("llama", {"rope_scaling": 2}, "rope_scaling: rope_type must be"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor must be 1"),
        ("llama", {"num_key_value_heads": 5}, "num_key_value_heads must be a divisor of num_attention_heads"),
        ("llama", {"head_dim": 7}, "head_dim must be even"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act must be"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "quantization_config must be null"),
        ("llama", {"is_causal": False}, "is_causal must be true"),
        ("mistral", {"layer_types": [FULL] * 32}, "layer_types must be absent"),
        ("mistral", {"sliding_window": 1}, "sliding_window must be a whole number from 2"),
        ("qwen2", {"layer_types": [SLIDING] * 32}, "use_sliding_window must be set"),
        ("qwen3", {"layer_types": ["linear_attention"] * 32}, "layer_types must be a list"),
        ("qwen3", {"layer_types": "all"}, "layer_types must be a list"),
        ("gemma3_text", {"final_logit_softcapping": 30}, "final_logit_softcapping must be null"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention must be false"),
        ("gemma3_text", {"rope_parameters": {SLIDING: YARN}}, "rope_parameters must be"),
    ],
)
def test_refusals(model_type, keys, message):
    Path("config.json").write_text(json.dumps({"model_type": model_type} | keys))
    assert message in refusal("inspect", ".")


def test_smollm2_gives_transformers_loss_and_text(hub_model):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = "In 1948, the United Nations declared that all human beings are born free and equal in dignity and rights."
    Path("one.txt").write_text(text)
    (row,) = rows_of(tokenizer, [text], 64)
    (result,) = pawl_json("eval", folder, "data.valid=one.txt", "data.input_length=64")
    assert result["loss"] == pytest.approx(next_token_loss(model, row[None]).item(), rel=1e-5)

    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
    expected = greedy_ids(model, tokenizer(prompt).input_ids, 20)
    (answer,) = pawl_json("generate", folder, prompt, "generate.max_new_tokens=20")
    assert answer["ids"] == expected and expected[-1] == tokenizer.eos_token_id
    assert answer["text"] == tokenizer.decode(expected[:-1])
    assert pawl("chat", folder, stdin=question[0]["content"]).stdout == answer["text"] + "\n"
