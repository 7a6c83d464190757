"""WordPiece's ids against transformers' BertTokenizer and TapasTokenizer. PAWL_EXHAUSTIVE=1 compares all the text."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
import transformers
from harness import refusal
from token_ids import assert_same, encode, lines_of

PARTS = [" ", " ", "\t", "\u00a0", "\u2028", "\u200d", "\x07", "\ufffd", "\u0301", "The", "un", "able", "É", "İ", "ß"]
PARTS += ["ΟΔΟΣ", "Σ", "中", "한", "42", "$", "—", "'", ".", "##", "😀", "x" * 50, "é" * 50, "\u2260"]


@pytest.fixture(scope="module")
def lines(shared):
    everything = bool(os.environ.get("PAWL_EXHAUSTIVE"))
    files = sorted((shared / "data/text/udhr").glob("*.txt"))
    assert len(files) == 19
    files += sorted((shared / "data/text").glob("*.txt.gz" if everything else "wiki-valid.txt.gz"))
    rng = random.Random(1)
    scrambles = ["a " + "".join(rng.choices(PARTS, k=rng.randrange(1, 7))) for _ in range(500)]
    return scrambles + [line for path in files for line in lines_of(path)[: None if everything else 12]]


@pytest.fixture(scope="module")
def bert(hub_model):
    return hub_model("google-bert/bert-base-uncased", weights=False)


def vocabulary_folder(bert, empty="[unused0]", line_end="\n", **config):
    Path("words").mkdir()
    text = (bert / "vocab.txt").read_text().replace("[unused0]", empty)
    Path("words/vocab.txt").write_text(text, newline=line_end)
    Path("words/tokenizer_config.json").write_text(json.dumps(config))
    return "words"


def test_berts_tokenizer_json(bert, lines):
    shutil.copy(bert / "tokenizer.json", ".")
    lines = [*lines, "a [MASK] b[SEP]"]
    assert_same(
        lines, encode("tokenizer.json", lines), transformers.AutoTokenizer.from_pretrained(bert)(lines).input_ids
    )


@pytest.mark.parametrize(
    "config", [{"do_lower_case": False}, {"strip_accents": False, "tokenize_chinese_chars": False}]
)
def test_vocab_txt_follows_its_config(bert, lines, config):
    folder = vocabulary_folder(bert, line_end="\r\n", **config)
    assert_same(lines, encode(folder, lines), transformers.BertTokenizer.from_pretrained(folder)(lines).input_ids)


@pytest.mark.parametrize("config", [{}, {"do_lower_case": False}])
def test_a_vocabulary_with_the_empty_token_is_tapas(bert, lines, config):
    folder = vocabulary_folder(bert, "[EMPTY]", **config)
    theirs = transformers.TapasTokenizer.from_pretrained(folder)
    expected = [[101, *theirs.convert_tokens_to_ids(theirs.tokenize(line)), 102] for line in lines]
    assert_same(lines, encode(folder, lines), expected)


def test_a_repeated_token_is_refused_by_line():
    Path("vocab.txt").write_text("[PAD]\n[UNK]\na\na\n")
    assert "vocab.txt: line 4" in refusal("vocab", "encode", "./vocab.txt", "a")
