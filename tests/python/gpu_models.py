"""The models and batches that gpu_full_size.py checks. A new family is one row of MODELS."""

from random import Random
from typing import NamedTuple


class Model(NamedTuple):
    kind: str  # one of gpu_full_size.KINDS
    config: dict
    batches: dict  # by name, each example's source and target length
    gigabytes: int  # of GPU memory, for pawl and PyTorch together


def ragged(examples, source_tokens, target_tokens, longest_source, longest_target):
    """Random lengths with these totals. Example 0 is as long as can be, and example 1 as short."""
    random = Random(0)

    def lengths(total, longest):
        rest = [random.randint(1, longest) for _ in range(examples - 2)]
        assert len(rest) <= total - longest - 1 <= len(rest) * longest
        while excess := sum(rest) + longest + 1 - total:
            i = random.randrange(len(rest))
            rest[i] = min(max(rest[i] - (1 if excess > 0 else -1), 1), longest)
        return [longest, 1, *rest]

    return list(zip(lengths(source_tokens, longest_source), lengths(target_tokens, longest_target), strict=True))


T5 = dict(model_type="t5", vocab_size=32128, d_model=768, d_ff=2048, d_kv=64, num_heads=12, num_layers=12)
T5 |= dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False, decoder_start_token_id=0)
LONG_T5 = T5 | dict(model_type="longt5", encoder_attention_type="transient-global", num_layers=4)
GPT2 = dict(model_type="gpt2", vocab_size=50257, n_embd=768, n_head=12, n_layer=12, n_positions=1024)
GPTJ = dict(model_type="gptj", vocab_size=50400, n_embd=4096, n_head=16, n_layer=2, n_positions=2048, rotary_dim=64)
DENSE = dict(model_type="dense_lm", vocab_size=32000, d_model=1024, d_ff=4096, d_kv=128, num_heads=8, num_layers=4)
DENSE |= dict(n_positions=1024, pad_token_id=0, eos_token_id=1, feed_forward_proj="gated-gelu")
DENSE |= dict(position_encoding="relative", attention_logit_cap=50)
TAPAS = dict(model_type="tapas", vocab_size=30522, hidden_size=768, intermediate_size=3072, num_attention_heads=12)
TAPAS |= dict(num_hidden_layers=12, max_position_embeddings=512, architectures=["TapasForQuestionAnswering"])


def llama(model_type, vocabulary, width, feed_forward, heads, kv_heads, head_dim, layers, **keys):
    sizes = dict(vocab_size=vocabulary, hidden_size=width, intermediate_size=feed_forward, num_hidden_layers=layers)
    sizes |= dict(num_attention_heads=heads, num_key_value_heads=kv_heads, head_dim=head_dim)
    usual = dict(max_position_embeddings=4096, tie_word_embeddings=True, bos_token_id=1, eos_token_id=1)
    return dict(model_type=model_type, **sizes) | usual | keys


# The layers of SmolLM2 135M, Qwen2.5 0.5B, Qwen3 0.6B, Mistral 7B (with a shorter window) and Gemma 3 270M.
LLAMA = llama("llama", 49152, 576, 1536, 9, 3, 64, 30, rope_theta=1e5)
QWEN2 = llama("qwen2", 151936, 896, 4864, 14, 2, 64, 4, rope_theta=1e6)
QWEN3 = llama("qwen3", 151936, 1024, 3072, 16, 8, 128, 4, rope_theta=1e6)
MISTRAL = llama("mistral", 32000, 4096, 14336, 32, 8, 128, 1, sliding_window=1000, tie_word_embeddings=False)
GEMMA3 = llama("gemma3_text", 262144, 640, 2048, 4, 1, 256, 6, sliding_window=512, query_pre_attn_scalar=256)

# A weight's gradient is a matmul whose depth is the number of tokens. cuBLASLt is reported to drop the last terms of a
# split sum from a depth of 11,528, when that is a little above a multiple of 64.
T5_BATCHES = {
    "full": [(512, 114)] * 128,
    "ragged": ragged(128, 720 * 64 + 1, 11528, 512, 114),
    "short": ragged(45, 11528, 2501, 512, 114),
}
# The last label of a pair is not an input, so these have 11,528 and 4,099 rows.
DOCUMENTS = {"ragged": ragged(20, 3000, 8548, 256, 768)}
FEW_DOCUMENTS = {"ragged": ragged(4, 1000, 3103, 512, 1536)}

MODELS = {
    "t5": Model("encoder-decoder", T5, T5_BATCHES, 70),
    "longt5": Model("encoder-decoder", LONG_T5, {"ragged": ragged(6, 11528, 1001, 4096, 400)}, 16),
    "gpt2": Model("decoder", GPT2, DOCUMENTS, 24),
    "gptj": Model("decoder", GPTJ, FEW_DOCUMENTS, 38),
    "dense_lm": Model("decoder", DENSE, DOCUMENTS, 16),
    "tapas": Model("tables", TAPAS, {"ragged": ragged(32, 5001, 401, 252, 24)}, 10),
    "llama": Model("decoder", LLAMA, DOCUMENTS, 32),
    "qwen2": Model("decoder", QWEN2, DOCUMENTS, 24),
    "qwen3": Model("decoder", QWEN3, DOCUMENTS, 24),
    "mistral": Model("decoder", MISTRAL, FEW_DOCUMENTS, 26),
    "gemma3_text": Model("decoder", GEMMA3, FEW_DOCUMENTS, 30),
}

TINY = dict(vocab_size=99, d_model=32, d_ff=40, d_kv=16, num_heads=2, num_layers=1, n_embd=32, n_head=2, n_layer=1)
TINY |= dict(rotary_dim=8, hidden_size=32, intermediate_size=40, num_attention_heads=2, num_hidden_layers=1)
TINY |= dict(num_key_value_heads=1, head_dim=16, sliding_window=8)


def shrunk(model):
    """For a rehearsal in the emulation."""
    config = {key: TINY.get(key, value) for key, value in model.config.items()}
    return model._replace(config=config, batches={"ragged": ragged(4, 50, 25, 24, 12)})
