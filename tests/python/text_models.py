"""Tiny random models that read and write bytes, and files of rows for them."""

import json
from pathlib import Path

import torch
import transformers
from tokenizer_folders import byt5

BYTES = dict(vocab_size=384, eos_token_id=1, pad_token_id=0)
DECODER = dict(BYTES, bos_token_id=1, initializer_range=0.2)
CONFIGS = {
    "t5": dict(BYTES, d_model=24, d_kv=7, d_ff=40, num_heads=3, num_layers=2, decoder_start_token_id=0),
    "gpt2": dict(DECODER, n_embd=24, n_head=3, n_layer=2, n_positions=64),
    "qwen3": dict(DECODER, hidden_size=24, intermediate_size=40, num_hidden_layers=2, head_dim=8)
    | dict(
        num_attention_heads=4, num_key_value_heads=2, use_sliding_window=True, sliding_window=5, max_window_layers=1
    ),
}


def text_model(family):
    """Saves one in the folder `model`, and returns it with its tokenizer."""
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    byt5("model")
    model.save_pretrained("model")
    return model, transformers.ByT5Tokenizer()


@torch.no_grad()
def log_likelihood(model, tokenizer, prompt, answer, ends=True):
    source, target = tokenizer(prompt).input_ids, tokenizer(answer, add_special_tokens=ends).input_ids
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
    else:
        logits = model(torch.tensor([source[:-1] + target[:-1]])).logits[0, -len(target) :]
    return logits.double().log_softmax(-1)[range(len(target)), target].sum().item()


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]
