"""Tiny models of each kind that pawl loads. This file runs under both transformers 4 and 5."""

import torch
import transformers

SIZES = dict(vocab_size=384, d_model=24, d_kv=5, d_ff=40, num_heads=3, num_layers=2, decoder_start_token_id=0)
UNTIED = dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False)
FAMILIES = {
    "t5-1.0": ("t5", dict(feed_forward_proj="relu")),
    "t5-1.1": ("t5", dict(UNTIED, relative_attention_num_buckets=8, relative_attention_max_distance=6)),
    "mt5": ("mt5", UNTIED),
    "umt5": ("umt5", UNTIED),
    "byt5": ("t5", dict(UNTIED, num_layers=3, num_decoder_layers=1)),
    "codet5": ("t5", dict(feed_forward_proj="relu", bos_token_id=1, eos_token_id=2)),
}
SOURCE, TARGET = [5, 17, 300, 9, 44, 8, 120, 31, 77, 1], [33, 4, 250, 6, 19, 1]


def tiny_model(family, **changes):
    model_type, keys = FAMILIES[family]
    keys = SIZES | keys | changes
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **keys)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    if keys.get("tie_word_embeddings") is False:  # version 5 ties every new model
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) / 5)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:  # or else every norm would equal every other
                parameter.uniform_(0.5, 1.5)
    return model.eval()


def output_of(model):
    return model(input_ids=torch.tensor([SOURCE]), labels=torch.tensor([TARGET]))


def logits_of(model):
    return output_of(model).logits.tolist()


def load_whole(folder):
    """Loads a folder in which no tensor is missing or left over."""
    # Version 5's other attentions let umT5's decoder see ahead.
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(report.values()), report
    return model
