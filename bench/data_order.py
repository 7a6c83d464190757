"""Sorted data against the same data shuffled, indexed and streamed: pairs that are sorted by label, and a folder
with one file for each of two made-up languages. A small model trains for one epoch, and is scored on fresh examples
of both kinds. It exits 1 if sorted data trains worse.

python bench/data_order.py [--pairs 128000] [--lines 60000]
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

from measure import BUILD, PAWL, print_header, print_row, records_of, verdict

TARGET_POINTS, TARGET_LOSS = 2.0, 0.02  # the most by which the sorted data may be worse: in accuracy, and as a share
T5 = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 1}
GPT = {"n_embd": 32, "n_head": 2, "n_layer": 1}


def pawl(*words: str) -> list[dict[str, float]]:
    return records_of(PAWL, *words, "--json")


def made_up_words(letters: str, count: int) -> list[str]:
    chance = random.Random(letters)
    return ["".join(chance.choices(letters, k=chance.randint(3, 8))) for _ in range(count)]


def reviews(count: int, chance: random.Random) -> list[str]:
    """Rows whose label shows in a tenth of their words, sorted by it."""
    words = made_up_words("abcdefghijklmnop", 340)
    plain, cues = words[:300], {"bad": words[300:320], "good": words[320:]}
    return [
        " ".join(chance.choice(cues[label] if chance.random() < 0.1 else plain) for _ in range(24)) + f",{label}\n"
        for label in cues
        for _ in range(count // 2)
    ]


def language(letters: str, count: int, chance: random.Random) -> list[str]:
    """Lines in which each word is followed by one of three others."""
    words, lines = made_up_words(letters, 150), []
    for _ in range(count):
        numbers = [chance.randrange(150)]
        while len(numbers) < 20:
            numbers.append((7 * numbers[-1] + chance.randrange(3)) % 150)
        lines.append(" ".join(words[number] for number in numbers) + "\n")
    return lines


def score(words: list[str], shape: dict[str, int], data: str, streamed: bool, key: str) -> float:
    size = sum(path.stat().st_size for path in [Path(data), *Path(data).glob("*")] if path.is_file())
    limit = [f"data.index_gb={size / 4e9}"] if streamed else []  # eight rounds
    overwrite = [f"model.overwrite.{name}={value}" for name, value in shape.items()]
    recipe = ["optim.epochs=1", "optim.base_lr=3e-3", "optim.lr_scheduler=constant", "optim.batch_size=32"]
    with tempfile.TemporaryDirectory(dir=".") as run:
        records = pawl("train", *words, *overwrite, *recipe, *limit, f"data.train={data}", f"out={run}")
    return [record[key] for record in records if key in record and record.get("split") == "eval"][-1]


def compare(name: str, words: list[str], shape: dict[str, int], data: tuple[str, str], key: str) -> bool:
    met = True
    for streamed in False, True:
        in_order, shuffled = (score(words, shape, path, streamed, key) for path in data)
        good = in_order <= shuffled * (1 + TARGET_LOSS) if key == "loss" else in_order >= shuffled - TARGET_POINTS
        print_row(name, "streamed" if streamed else "indexed", f"{in_order:.3f}", f"{shuffled:.3f}", verdict(good))
        met &= good
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=128_000)
    parser.add_argument("--lines", type=int, default=60_000)
    options = parser.parse_args()
    chance = random.Random(0)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        os.chdir(scratch)
        os.environ["HF_ASSETS_CACHE"] = f"{scratch}/cache"
        rows = reviews(options.pairs, chance)
        for name, some in (
            ("sorted", rows),
            ("shuffled", chance.sample(rows, len(rows))),
            ("fresh", reviews(1000, chance)),
        ):
            Path(f"{name}.csv").write_text("text,label\n" + "".join(some))
        Path("words.txt").write_text("".join(chance.sample(rows, 1000)).replace(",", " "))
        pawl("vocab", "train", "words", "data.train=words.txt", "vocab.size=360", "vocab.sentinels=0")

        Path("languages").mkdir()
        lines = {letters: language(letters, options.lines // 2, chance) for letters in ("abcdefgh", "αβγδεζηθ")}
        for number, some in enumerate(lines.values()):
            Path(f"languages/{number}.txt").write_text("".join(some))
        both = [line for some in lines.values() for line in some]
        Path("mixed.txt").write_text("".join(chance.sample(both, len(both))))
        Path("fresh.txt").write_text("".join(line for letters in lines for line in language(letters, 300, chance)))
        pawl("vocab", "train", "both", "task=lm", "data.train=mixed.txt", "vocab.size=1000")

        print_header("Data", "Order", "Sorted", "Shuffled", "Target")
        pairs = [
            "task=ft",
            "model.name=t5-tiny",
            "model.random_init=true",
            "model.tokenizer=words",
            "data.valid=fresh.csv",
        ]
        text = ["model.name=gpt2-tiny", "model.tokenizer=both", "data.input_length=64", "data.valid=fresh.txt"]
        met = compare("pairs, exact match", pairs, T5, ("sorted.csv", "shuffled.csv"), "exact_match")
        met &= compare("two languages, loss", text, GPT, ("languages", "mixed.txt"), "loss")
    sys.exit(not met)


if __name__ == "__main__":
    main()
