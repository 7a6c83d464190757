"""Real chat templates, small tokenizers with their markers, and random conversations."""

import re
import sys
from pathlib import Path

from conftest import unavailable
from tiny_runs import sentences
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

MARKER = r"<\|\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"
WEATHER = {"name": "weather", "description": 'The "sky", in °C.'}
WEATHER["parameters"] = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where"}, "days": {"type": "integer", "description": "N"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": WEATHER}]


def real_templates():
    """Those that TRL ships, by name."""
    folder = Path(sys.prefix) / "templates/trl/chat_templates"
    if not folder.is_dir():
        unavailable("scripts/python-env has not installed TRL's templates")
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.jinja"))}


def chat_tokenizer(folder, template, *others, metaspace=False):
    """Its special tokens are the markers of all the templates."""
    markers = sorted({marker for text in (template, *others) for marker in re.findall(MARKER, text or "")})
    if metaspace:
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        )
        extra = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        extra = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(sentences(30), trainers.BpeTrainer(vocab_size=340, show_progress=False, **extra))
    if metaspace:
        tokenizer = Tokenizer.from_str(re.sub(r'"added_tokens":\[.*?\],', '"added_tokens":[],', tokenizer.to_str()))
    tokenizer.add_special_tokens(["<s>", "</s>", *markers])
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    wrapped.save_pretrained(folder)
    return wrapped


def turn(role, content, **more):
    return {"role": role, "content": content} | more


def random_conversation(random, tools=False, odd=False):
    """With `odd`, the messages have what templates trim, split or escape."""
    parts = ["abc", "hello", "a b", "dog.", "Né", "中"]
    parts += ["\n", "  ", '"', "'", "\\", "{{ 1 }}", "<&>", "😀", "<think>\nhm\n</think>\n\n", "\x1f"] * odd

    def text():
        return "".join([*random.choices(parts, k=random.randint(0, 3)), "no", *random.choices(parts, k=odd)])

    messages = [turn("system", text())] * random.randint(0, 1)
    for _ in range(random.randint(1, 3)):
        messages.append(turn("user", text()))
        if tools and random.random() < 0.7:
            arguments = {"city": text(), "days": random.choice([2, 0.5, None, True, [1, {"a": 1e-7}]])}
            call = {"type": "function", "id": "abc123xyz", "function": {"name": "weather", "arguments": arguments}}
            messages.append(turn("assistant", "", tool_calls=[call]))
            messages.append(turn("tool", text(), name="weather", tool_call_id="abc123xyz"))
        messages.append(turn("assistant", text()))
    return {"messages": messages} | ({"tools": TOOLS} if tools else {})
