"""Greedy decoding with Flan-T5, in pawl and its peers by turns, at batch 1 and 16. All have the model loaded, and are
timed from the prompts' text to the answers' ids. It exits 1 if a target is missed.

In fp32 the peers are transformers and CTranslate2, and all must make the same ids. With --q8 the peer is CTranslate2 in
int8. Its answers may differ a little, so each side is credited with its own tokens.

python bench/decoding.py [--q8] [--rounds 3] [--threads N] [--model google/flan-t5-base]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ctranslate2
import torch
from generation import Answers, pawl_turn, read_bandwidth
from measure import (
    Verdicts,
    add_threads_option,
    conclude,
    print_header,
    print_row,
    speed_verdict,
    with_range,
)
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

# By batch size and peer.
FP32_TARGETS = {1: {"transformers": 2, "CTranslate2": 1}, 16: {"transformers": 1, "CTranslate2": 1}}
Q8_TARGETS = {1: {"CTranslate2": 2}, 16: {"CTranslate2": 2}}

SENTENCES = [
    "A ratchet lets a wheel turn one way, and a small catch keeps it from turning back.",
    "The train left the station an hour late because snow had covered the line during the night.",
    "She opened the window, looked out over the harbour, and counted the boats that had come home.",
    "Most of the village's children walk to school, although the road is long and steep.",
    "The committee will publish its report in the spring, after it has heard from the farmers.",
    "If the weather is good tomorrow, we will take the bicycles and ride along the river.",
    "He had never seen the sea before, and he stood on the beach until it grew dark.",
    "The museum is closed on Mondays, but the garden and the library stay open all week.",
]
PROMPTS = [
    f"Translate English to {language}: {' '.join(SENTENCES[(first + i) % 8] for i in range(1 + first % 3))}"
    for language in ("German", "French")
    for first in range(8)
]


def peer_turn(prompts: list[str], generate: Callable[[list[str]], Answers], batch: int) -> tuple[float, Answers]:
    generate(prompts[:1])
    started = time.perf_counter()
    answers = [ids for first in range(0, len(prompts), batch) for ids in generate(prompts[first : first + batch])]
    return time.perf_counter() - started, answers


def peer_generate(model: Any, tokenizer: Any, max_new_tokens: int, prompts: list[str]) -> Answers:
    with torch.inference_mode():
        made = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), max_new_tokens=max_new_tokens)
    end = tokenizer.eos_token_id
    return [ids[: ids.index(end) + 1] if end in ids else ids for ids in made[:, 1:].tolist()]


def ctranslate2_generator(options: argparse.Namespace, tokenizer: Any) -> Callable[[list[str]], Answers]:
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(options.model).convert(folder, force=True)
        compute_type = "int8" if options.q8 else "float32"
        translator = ctranslate2.Translator(folder, compute_type=compute_type, intra_threads=options.threads)

    def generate(prompts: list[str]) -> Answers:
        sources = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(prompts).input_ids]
        results = translator.translate_batch(
            sources, beam_size=1, max_decoding_length=options.max_new_tokens, return_end_token=True
        )
        return [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]

    return generate


def bytes_per_token(model: Any, q8: bool) -> int:
    """The weights that every new token passes through. The source's keys and values are made only once."""
    once = ("embed_tokens", "EncDecAttention.k", "EncDecAttention.v")
    weights = [weight for name, weight in model.decoder.named_parameters() if not any(part in name for part in once)]
    return int(sum(weight.numel() for weight in [*weights, model.lm_head.weight]) * (34 / 32 if q8 else 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--q8", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    add_threads_option(parser)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    model = AutoModelForSeq2SeqLM.from_pretrained(options.model).eval()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    peers: dict[str, Callable[[list[str]], Answers]] = {
        "transformers": partial(peer_generate, model, tokenizer, options.max_new_tokens),
        "CTranslate2": ctranslate2_generator(options, tokenizer),
    }
    words = [options.model, "device=cpu", f"threads={options.threads}"]
    words += [f"generate.max_new_tokens={options.max_new_tokens}", f"dtype={'q8_0' if options.q8 else 'auto'}"]
    targets = Q8_TARGETS if options.q8 else FP32_TARGETS
    weight_bytes = bytes_per_token(model, options.q8)

    print_header("Batch", "Tokens", "pawl, tokens a second (range)", *targets[1])
    verdicts: Verdicts = {}
    for batch, speeds in targets.items():
        prompts = PROMPTS[:6] if batch == 1 else PROMPTS
        rates: dict[str, list[float]] = {name: [] for name in ("pawl", *speeds)}
        bandwidths = []
        for _ in range(options.rounds):
            seconds, answers = pawl_turn(prompts, words, batch)
            tokens = sum(map(len, answers))
            rates["pawl"].append(tokens / seconds)
            for name in speeds:
                seconds, theirs = peer_turn(prompts, peers[name], batch)
                if answers != theirs and not options.q8:
                    sys.exit(f"pawl and {name} make different ids at batch {batch}")
                rates[name].append(sum(map(len, theirs)) / seconds)
            bandwidths.append(read_bandwidth(weight_bytes, options.threads))
        print_row(batch, tokens, *(with_range(found, ".0f") for found in rates.values()))

        ours = statistics.median(rates["pawl"])
        for name, target in speeds.items():
            verdicts |= speed_verdict(ours / statistics.median(rates[name]), f"{name} at batch {batch}", target)
        if batch == 1:
            bandwidth = statistics.median(bandwidths)
            share = ours * weight_bytes / bandwidth

    print(f"\nAt batch 1, pawl uses {share:.0%} of {bandwidth / 1e9:.1f} GB/s of memory bandwidth.")
    conclude(verdicts)


if __name__ == "__main__":
    main()
