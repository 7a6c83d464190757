"""Small tokenizers with the pipelines of SmolLM2, Qwen, Llama, Mistral and Gemma."""

import json
import random

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN

LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPACES = normalizers.Replace(" ", "▁")
PARTS = [" ", " ", "   ", "\n", "\r\n", "\t", "\u00a0", "\u180e", "\x04", "▁", "'s", "'LL", "'ſ", "the", "Everyone"]
PARTS += ["e\u0301", "\u1100\u1161", "中", "1", "1948", "٣", "½", ".", "?!", "😀", "<s>", "</s>", "<user>", "unmerged"]
LINE_ENDS = [".\n", "?!\n", ".\n\n\n", "\n \n", "  \n", "中。\n", "the\n"]


def isolating(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(*splits, space=False, regex=False):
    return pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(add_prefix_space=space, use_regex=regex)])


# The normalizer, the pre-tokenizer and BPE's options.
FALLBACK = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
PIPELINES = {
    "qwen": (normalizers.NFC(), byte_level(isolating(QWEN)), {}),
    "llama 3": (None, byte_level(isolating(LLAMA3)), {"ignore_merges": True}),
    "tekken": (None, byte_level(isolating(TEKKEN)), {"ignore_merges": True}),
    "gpt-2": (None, pre_tokenizers.ByteLevel(add_prefix_space=False), {}),
    "smollm2": (None, byte_level(pre_tokenizers.Digits(individual_digits=True), regex=True), {}),
    "several": (None, byte_level(pre_tokenizers.Digits(), isolating(r"\p{P}+"), space=True, regex=True), {}),
    "llama 2": (normalizers.Sequence([normalizers.Prepend("▁"), SPACES]), None, FALLBACK),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "always": (None, pre_tokenizers.Metaspace(prepend_scheme="always", split=False), FALLBACK),
    "gemma": (SPACES, pre_tokenizers.Split(" ", "merged_with_previous"), FALLBACK),
}


def scrambled(seed, count=2000):
    return "".join(random.Random(seed).choices(PARTS, k=count))


def trained_tokenizer(name, lines):
    normalizer, splitter, options = PIPELINES[name]
    learner = Tokenizer(models.BPE())
    learner.normalizer, learner.pre_tokenizer = normalizer, splitter
    alphabet = (
        {"limit_alphabet": 90} if options is FALLBACK else {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    )
    texts = lines[::3] + [scrambled(seed, 9).replace("<", "") for seed in range(300)] + LINE_ENDS * 100
    learner.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=700, show_progress=False, **alphabet))
    learnt = json.loads(learner.to_str())["model"]
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] if options is FALLBACK else []
    pieces = dict.fromkeys(["<unk>", "<s>", "</s>", *pieces, *learnt["vocab"], "unmerged", "Ġunmerged"])
    merges = [tuple(merge) for merge in learnt["merges"] if "merge" not in "".join(merge)]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, splitter, decoders.ByteLevel()
    if options is FALLBACK:
        strip = [] if name == "gemma" else [decoders.Strip(" ", left=1)]
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
        )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.add_tokens(["<user>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer
