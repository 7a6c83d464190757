"""A short run of every family, with awkward sizes."""

import json
from pathlib import Path
from random import Random

from harness import logged, pawl
from table_reference import VOCABULARY, write_questions
from tiny_runs import write_text


def overwrite(**keys):
    return f"model.overwrite={json.dumps(keys)}"


# Nothing divides evenly: not the heads, the widths, the vocabulary or the batch, and an epoch ends on one example.
RECIPE = ["train", "optim.batch_size=5", "optim.total_steps=12", "optim.base_lr=1e-3", "optim.weight_decay=0.1"]
RECIPE += ["optim.grad_clip=1", "checkpoint.keep_every=1", "threads=1"]
PAIRS = ["task=ft", "model.random_init=true", "data.train=pairs.jsonl", "data.valid=pairs.jsonl"]
TEXT = ["task=lm", "data.train=text.txt", "vocab.size=300", "data.input_length=40", "optim.warmup_steps=2"]
TABLES = ["task=tables", "model.name=tapas-2x128", "model.random_init=true", "model.tokenizer=vocab.txt"]
TABLES += ["data.train=questions.tsv", "data.valid=questions.tsv", "optim.warmup_steps=0"]
T5 = dict(vocab_size=151, d_model=22, d_kv=5, d_ff=67, num_heads=3, num_layers=2, dropout_rate=0.1)
GPT = dict(
    vocab_size=151, n_embd=24, n_head=3, n_inner=67, bos_token_id=1, eos_token_id=1, attn_pdrop=0.1, resid_pdrop=0.1
)
DENSE = dict(vocab_size=151, d_model=22, d_kv=5, d_ff=67, num_heads=3, eos_token_id=1)
LLAMA = dict(vocab_size=151, hidden_size=24, num_attention_heads=6, num_key_value_heads=3, intermediate_size=67)
LLAMA |= dict(head_dim=6, attention_dropout=0.1, bos_token_id=1, eos_token_id=1)
TRAINED_VOCABULARY = dict(vocab_size=307, eos_token_id=0)
TAPAS = dict(hidden_size=24, num_attention_heads=3, intermediate_size=67, vocab_size=len(VOCABULARY) + 1)
TAPAS |= dict(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
FAMILIES = {
    "t5": [*PAIRS, "model.name=t5-tiny", overwrite(**T5), "optim.name=adamwscale", "optim.label_smoothing=0.1"],
    "longt5": [
        *PAIRS,
        "model.name=long-t5-tglobal-tiny",
        overwrite(**T5, local_radius=3, global_block_size=4),
        "optim.recompute=layers",
    ],
    "gpt2": [*PAIRS, "model.name=gpt2-tiny", overwrite(**GPT), "optim.name=adafactor", "optim.min_factored_size=2"],
    "gptj": [
        *TEXT,
        "model.name=gptj-tiny",
        overwrite(**GPT | TRAINED_VOCABULARY, rotary_dim=4),
        "optim.name=adamw_torch",
        "optim.bias_copies=4",
    ],
    "llama": [*TEXT, "model.name=llama-tiny", overwrite(**LLAMA | TRAINED_VOCABULARY), "optim.name=adamw_torch"],
    "gemma3": [*PAIRS, "model.name=gemma3-tiny", overwrite(**LLAMA, sliding_window=4, pad_token_id=7)],
    "dense R": [
        *TEXT,
        "model.name=DenseLmTinyR",
        overwrite(**DENSE | TRAINED_VOCABULARY),
        "optim.name=adafactor",
        "optim.min_factored_size=20",
    ],
    "dense P": [*PAIRS, "model.name=DenseLmTinyP", overwrite(**DENSE | {"num_heads": 1}), "optim.z_loss=0.01"],
    "tapas": [*TABLES, overwrite(**TAPAS), "model.head=wikisql_supervised"],
    "tapas masked": [*TABLES, overwrite(**TAPAS), "model.head=masked_lm"],
    "adapters": [
        *PAIRS,
        "model.random_init=false",
        "model.name=base",
        "lora.rank=3",
        "lora.targets=all-linear",
        "lora.dropout=0.1",
    ],
}
# GPT-2 has fused matrices, and its adapters are cut along their rows, their columns or neither.
FAMILIES["muon"] = [*FAMILIES["gpt2"][:-2], "optim.name=muon"]
FAMILIES["muon adapters"] = [*FAMILIES["adapters"], "optim.name=muon"]


def write_pairs(pairs):
    Path("pairs.jsonl").write_text("".join(json.dumps({"input_ids": s, "labels": t}) + "\n" for s, t in pairs))


def recipe_for(family):
    random = Random(0)
    ids = [random.choices(range(2, 151), k=random.randint(1, most)) for most in [20, 9] * 11]
    write_pairs(zip(ids[::2], ids[1::2], strict=True))
    write_text()
    write_questions(11, ["aggregation"])
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    if family.endswith("adapters"):
        pawl(*RECIPE, *FAMILIES["gpt2"], "device=cpu", "out=whole")
        pawl("convert", "whole", "base", "dtype=bf16")
    return [*RECIPE, *FAMILIES[family]]


def losses_of(run, split="train"):
    return [record["loss"] for record in logged(run, split)]
