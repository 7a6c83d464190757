"""Made-up text, and a model small enough to train on it in a blink."""

from pathlib import Path
from random import Random

SIZES = {"d_model": 24, "d_ff": 40, "d_kv": 8, "num_layers": 1, "num_decoder_layers": 1}
TINY_SHAPE = [f"model.overwrite.{key}={size}" for key, size in SIZES.items()]
TINY = ["model.name=t5-tiny", *TINY_SHAPE, "optim.batch_size=4", "optim.warmup_steps=2", "optim.total_steps=6"]
ON_TEXT = ["train", *TINY, "data.train=text.txt", "vocab.size=60", "data.input_length=24"]
ON_PAIRS = [
    "train",
    "task=ft",
    "model.name=t5-tiny",
    "model.random_init=true",
    *TINY_SHAPE,
    "model.overwrite.vocab_size=50",
]


def sentences(count, seed=0):
    random = Random(seed)
    words = ["".join(random.choices("abcdefghijklmno", k=random.randint(2, 7))) for _ in range(80)]
    return [" ".join(random.choices(words, k=random.randint(15, 40))) + "." for _ in range(count)]


def write_text(path="text.txt", count=200, seed=0):
    Path(path).write_text("".join(line + "\n" for line in sentences(count, seed)))


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def tensors_of(run, step):
    """The bytes of a checkpoint's weights and optimizer state."""
    files = files_of(Path(run) / "checkpoints" / f"step-{step}")
    return files["model.safetensors"], files["optimizer.safetensors"]
