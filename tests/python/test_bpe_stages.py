"""The tokenizers of SmolLM2, Qwen, Llama 3, Llama 2, Mistral and Gemma, against the tokenizers library."""

import json
import random
from pathlib import Path

import pytest
import torch
from bpe_pipelines import LINE_ENDS, PARTS, PIPELINES, byte_level, isolating, scrambled, trained_tokenizer
from harness import fed_batches, pawl, pawl_json, refusal
from lm_reference import saved_model
from token_ids import assert_same, encode, lines_of
from tokenizer_folders import byt5, t5_v1_1, write
from tokenizers import (
    BertWordPieceTokenizer,
    Regex,
    Tokenizer,
    decoders,
    normalizers,
    pre_tokenizers,
)
from transformers import AutoTokenizer


@pytest.fixture(scope="module")
def lines(shared):
    return [line for path in sorted((shared / "data/text/udhr").glob("*.txt")) for line in lines_of(path)[:12]]


def trained(name, lines):
    """A small tokenizer with that pipeline, saved in `start` beside a model."""
    tokenizer = trained_tokenizer(name, lines)
    config = {"model_type": "llama", "vocab_size": tokenizer.get_vocab_size(), "hidden_size": 8, "num_hidden_layers": 1}
    saved_model("start", config | {"num_attention_heads": 2, "intermediate_size": 8, "initializer_range": 0.5})
    tokenizer.save("start/tokenizer.json")
    return tokenizer


def ids_of(folder, text):
    return pawl_json("vocab", "encode", folder, text)[0]["ids"]


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_are_tokenizers_before_and_after_saving(name, lines):
    tokenizer = trained(name, lines)
    lines = lines + [scrambled(seed, 5).replace("\r", "").replace("\n", "") for seed in range(300)]
    expected = [encoding.ids for encoding in tokenizer.encode_batch(lines)]
    assert_same(lines, encode("start", lines), expected)
    text = scrambled(name)
    assert ids_of("start", text) == tokenizer.encode(text).ids

    pawl("convert", "start", "copy")
    copy = AutoTokenizer.from_pretrained("copy")
    assert copy(text).input_ids == ids_of("copy", text) == tokenizer.encode(text).ids
    assert_same(lines, copy(lines).input_ids, expected)
    assert copy.decode(expected[0][1:]) == tokenizer.decode(expected[0])


@pytest.mark.parametrize("name", ["llama 2", "mistral"])
def test_a_long_document_has_one_prefix_and_answers_keep_their_spaces(name, lines):
    tokenizer = trained(name, lines)
    text = "\n".join(f"line {number} of the text" for number in range(400))  # read in several pieces
    Path("text.txt").write_text(text)
    (result,) = pawl_json("eval", "start", "data.valid=text.txt", "data.input_length=2048")
    rows = torch.tensor([*tokenizer.encode(text).ids, 2]).split(2049)
    assert result["tokens"] == sum(len(row) - 1 for row in rows)

    (answer,) = pawl_json("generate", "start", "Everyone", "generate.max_new_tokens=60")
    pieces = [tokenizer.id_to_token(id) for id in answer["ids"] if id > 2]
    spelt = b"".join(bytes([int(p[3:5], 16)]) if p.startswith("<0x") else p.replace("▁", " ").encode() for p in pieces)
    assert " " in answer["text"] and answer["text"] == spelt.decode(errors="replace").replace("\0", "")


def long_documents(seed, cuts_move):
    """Writes documents.jsonl. Its cuts fall beside whatever a pattern, a merge or an added token might join."""
    generator = random.Random(seed)
    # In a corpus <s> is ordinary text. ByT5's </s> takes the white space after it, but not across a cut.
    parts = [part for part in PARTS if part != "<s>" and (cuts_move or part != "</s>")]
    parts += [*LINE_ENDS, "?!\r\n", "。", "中文", "12345678"]
    runs = [" " * 70, "\n" * 70, "." * 70, "7" * 70]
    texts = [generator.choices(parts + runs * (number % 2), k=2500) for number in range(6)]
    if cuts_move:  # even from within a word, in a text without white space
        texts.append(generator.choices(["中", "文", "。", "the", "1948"], k=25000))
    documents = ["the" + "".join(text) + "the" for text in texts]
    Path("documents.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return [text.replace("\r\n", "\n") for text in documents]  # as every reader does


def ids_in_corpus(*words):
    batches = fed_batches("valid", 10**6, "task=lm", "data.valid=documents.jsonl", "data.input_length=256", *words)
    return [id for batch in batches for row in batch for id in row["source"] + row["target"]]


def assert_same_stream(ours, whole):
    """A last row of one token has nothing to predict."""
    at = next((at for at, id in enumerate(ours) if id != whole[at]), len(ours))
    assert ours[at - 3 : at + 5] == whole[at - 3 : min(at + 5, len(ours))], f"at token {at}"
    assert len(whole) - len(ours) == (len(whole) % 257 == 1)


@pytest.mark.parametrize("name", PIPELINES)
def test_the_pieces_of_long_documents_have_the_ids_of_the_whole(name, lines):
    tokenizer, documents = trained(name, lines), long_documents(name, cuts_move=name != "gpt-2")
    whole = [id for encoding in tokenizer.encode_batch(documents) for id in [*encoding.ids, 2]]
    assert_same_stream(ids_in_corpus("model.name=start"), whole)


@pytest.mark.parametrize("kind", ["unigram", "wordpiece", "bytes"])
def test_so_have_those_of_the_other_kinds(kind, lines):
    """Other tests compare their ids of a whole text with the references'."""
    if kind == "wordpiece":
        learner = BertWordPieceTokenizer()
        learner.train_from_iterator(lines, vocab_size=2000, show_progress=False)
        learner.save_model(str(write("words")))
    else:
        t5_v1_1("words", lines) if kind == "unigram" else byt5("words")
    documents = long_documents(kind, cuts_move=False)
    whole = [
        id
        for text in documents
        for id in map(int, pawl("vocab", "encode", "words", text).stdout.split("\n")[0].split())
    ]
    assert_same_stream(ids_in_corpus("model.name=llama-tiny", "model.tokenizer=words"), whole)


def test_the_begin_token_the_chat_template_and_gemmas_image_token(lines):
    tokenizer = trained("gemma", lines)
    tokenizer.post_processor = None
    tokenizer.add_special_tokens(["<image_soft_token>"])  # for which the embedding has no row
    tokenizer.save("start/tokenizer.json")
    config = {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    Path("start/tokenizer_config.json").write_text(json.dumps(config))
    Path("start/chat_template.jinja").write_text("{{ messages }}")
    pawl("convert", "start", "copy")
    copy = AutoTokenizer.from_pretrained("copy")
    assert copy("the").input_ids == [1, *tokenizer.encode("the").ids]
    assert (len(copy), copy.chat_template) == (tokenizer.get_vocab_size() - 1, "{{ messages }}")


@pytest.mark.parametrize(
    "name, stage, value, named",
    [
        ("qwen", "normalizer", normalizers.NFKC(), "NFKC"),
        ("qwen", "pre_tokenizer", byte_level(isolating(r"\w+")), r"expression \w+"),
        ("qwen", "pre_tokenizer", byte_level(isolating(r"\s+$")), r"expression \s+$"),
        ("qwen", "pre_tokenizer", byte_level(isolating(r"a*")), "can match an empty text"),
        ("qwen", "pre_tokenizer", byte_level(pre_tokenizers.Split(Regex("a"), "removed")), "Removed"),
        ("mistral", "pre_tokenizer", pre_tokenizers.Metaspace(), '"split": true'),
        ("llama 2", "normalizer", normalizers.Prepend("_"), "Prepend"),
        ("llama 2", "decoder", decoders.Metaspace(), "ByteFallback"),
    ],
)
def test_other_stages_are_refused_by_name(name, stage, value, named, lines):
    tokenizer = trained(name, lines)
    setattr(tokenizer, stage, value)
    tokenizer.save("tokenizer.json")
    message = refusal("vocab", "encode", "./tokenizer.json", "text")
    assert "pawl does not implement" in message and named in message


def test_smollm2_has_tokenizers_ids(hub_model, shared, lines):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    lines = lines + lines_of(shared / "data/text/wiki-valid.txt.gz")[:1000]
    assert_same(lines, encode(folder, lines), [encoding.ids for encoding in tokenizer.encode_batch(lines)])
    assert ids_of(folder, scrambled(0)) == tokenizer.encode(scrambled(0)).ids
