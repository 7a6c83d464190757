"""Token ids against SentencePiece, tokenizers and transformers 4 and 5; and models whose vocabulary was changed."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizer_folders as make
import torch
import transformers
from harness import pawl, pawl_json, refusal, under_transformers4
from safetensors.torch import load_file, save_file
from token_ids import assert_same, encode, lines_of, printed_ids
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

PROMPTS = [
    "",
    "The <extra_id_0> walks in <extra_id_1> park <extra_id_99>.",
    "  Everyone has   the right\tto life, liberty and security. ",
    "One</s>two <pad> <unk>",
    "It's 1948; they'll say “naïve ﬁancé”... ☃☃ 😀",
    "כל בני אדם נולדו בני חורין",
    "a<user>b <user> c  <tool>  d, sandy and  and.",
]


def by_sentencepiece(folder, lines):
    return sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode(lines, add_eos=True)


def by_tokenizers(path, lines):
    return [encoding.ids for encoding in Tokenizer.from_file(str(path)).encode_batch_fast(lines)]


def by_transformers5(folder, lines):
    return transformers.AutoTokenizer.from_pretrained(folder)(lines).input_ids


def scrambles(count, seed):
    """Short texts made of what tokenizers treat specially."""
    parts = [
        " ",
        " ",
        "  ",
        "\t",
        "\u00a0",
        "\u3000",
        "\u180e",
        "▁",
        "'s",
        "'LL",
        "the",
        "and",
        "é",
        "中",
        "42",
        "٣",
        "?!",
    ]
    parts += ["<user>", "<us", "<tool>", "</s>", "<extra_id_1>", "<extra_id_10>", "<mask>", "_", "😀"]
    rng = random.Random(seed)
    return ["".join(rng.choices(parts, k=rng.randrange(1, 9))) for _ in range(count)]


@pytest.fixture(scope="module")
def languages(shared):
    files = sorted((shared / "data/text/udhr").glob("*.txt"))
    assert len(files) == 19
    return {path.stem: lines_of(path) for path in files}


@pytest.fixture(scope="module")
def sample(shared, languages):
    return sum(languages.values(), []) + lines_of(shared / "data/text/wiki-valid.txt.gz")[:300]


@pytest.fixture(scope="module")
def all_text(shared, languages):
    return sum(map(lines_of, sorted((shared / "data/text").glob("*.txt.gz"))), sum(languages.values(), []))


@pytest.fixture(scope="module")
def corpus(languages, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(languages["eng"] + languages["heb"]) + "\n")
    return path


SAVE_UNDER_4 = """
import sys
from transformers import AddedToken, AutoTokenizer
for name, fast in ("t5", True), ("t5", False), ("umt5", True), ("codet5", True), ("byt5", False):
    tokenizer = AutoTokenizer.from_pretrained(f"{sys.argv[1]}/{name}", use_fast=fast)
    tokenizer.add_tokens(["<user>", AddedToken("<tool>", lstrip=True, rstrip=True)])
    tokenizer.save_pretrained(f"{sys.argv[1]}/{name}-saved-by-4{'' if fast else '-slow'}")
print("null")
"""


@pytest.fixture(scope="module")
def folders(languages, corpus, hub_model, tmp_path_factory):
    """A tokenizer folder of each family and layout, by name."""
    root = tmp_path_factory.mktemp("tokenizers")
    lines = sum((languages[name] for name in ("eng", "heb", "rus", "fra")), [])
    make.t5_v1_1(root / "t5", lines)
    make.mt5(root / "mt5", lines)
    make.umt5(root / "umt5", lines)
    make.codet5(root / "codet5", lines)
    make.byt5(root / "byt5")
    make.train_spiece(root / "default-ids", lines)
    pawl("vocab", "train", root / "ours", f"data.train={corpus}", "vocab.size=600")
    under_transformers4(SAVE_UNDER_4, root)
    for name in "t5", "mt5", "codet5", "byt5":
        source = "codet5-saved-by-4" if name == "codet5" else name  # version 5 cannot read the hub's layout of it
        tokenizer = transformers.AutoTokenizer.from_pretrained(root / source)
        tokenizer.add_tokens(["<user>", AddedToken("<tool>", lstrip=True, rstrip=True)])
        tokenizer.save_pretrained(root / f"{name}-saved-by-5")
    found = {folder.name: folder for folder in root.iterdir()}
    return found | {"flan": hub_model("google/flan-t5-small", weights=False)}


def test_unigram_ids_are_sentencepieces_on_all_the_text(hub_model, all_text):
    folder = hub_model("google-t5/t5-small", weights=False)
    reference = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    pairs = zip(encode(folder, all_text), reference.encode(all_text, add_eos=True), strict=True)
    different = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
    # SentencePiece's own versions, 0.1.97 in pawl and 0.2 here, round differently between S + SS and SS + S.
    assert len(different) <= 6
    for ours, theirs in different:
        assert sorted(ours) == sorted(theirs) and reference.decode(ours) == reference.decode(theirs)


def test_bpe_ids_are_tokenizers_on_all_the_text(hub_model, all_text):
    folder = hub_model("openai-community/gpt2", weights=False)
    assert_same(all_text, encode(folder, all_text), by_tokenizers(folder / "tokenizer.json", all_text))


def test_byte_ids_are_the_bytes_plus_three_on_all_the_text(all_text):
    ours = np.fromstring(" ".join(printed_ids(make.byt5("byt5"), all_text)), dtype=np.int16, sep=" ")
    text = np.frombuffer("".join(line + "\n" for line in all_text).encode(), dtype=np.uint8).astype(np.int16)
    assert np.array_equal(ours, np.where(text == ord("\n"), 1, text + 3))


def test_250_000_pieces_give_sentencepieces_ids_in_19_languages(hub_model, sample):
    folder = hub_model("FacebookAI/xlm-roberta-base", weights=False)
    reference = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.bpe.model"))
    # Its tokenizer.json numbers the pieces from one higher, with unknown at 3, between <s> and </s>.
    expected = [[0, *(id + 1 if id else 3 for id in ids), 2] for ids in reference.encode(sample)]
    assert_same(sample, encode(folder, sample), expected)


@pytest.mark.parametrize("name", ["t5", "mt5", "umt5", "default-ids", "ours", "flan"])
def test_a_lone_spiece_model_gives_sentencepieces_ids(folders, sample, name):
    assert_same(sample, encode(folders[name] / "spiece.model", sample), by_sentencepiece(folders[name], sample))


def test_a_vocabulary_that_we_train_has_no_ties_for_the_references_to_disagree_on(folders, languages):
    lines = languages["eng"] + languages["heb"] + ["1" * n + " " + "e" * n + "ll" * n for n in range(1, 40)]
    lines += [" ".join(lines) * 3, "".join(lines).replace(" ", "")[:6000], "中" * 50_000 + "the"]
    assert_same(lines, encode(folders["ours"], lines), by_transformers5(folders["ours"], lines))


def test_vocab_json_and_merges_txt_give_tokenizers_ids(hub_model, sample):
    original = hub_model("FacebookAI/roberta-base", weights=False)
    shutil.copytree(original, "roberta", ignore=shutil.ignore_patterns("tokenizer.json", "*.safetensors"))
    lines = sample + ["ab" * 100_000, " " * 100_000 + "x", "=" * 100_001]
    assert_same(lines, encode("./roberta", lines), by_tokenizers(original / "tokenizer.json", lines))


SAVED = ["t5-saved-by-4", "t5-saved-by-4-slow", "codet5-saved-by-4", "byt5-saved-by-4-slow"]
SAVED += [f"{name}-saved-by-5" for name in ("t5", "mt5", "codet5", "byt5")]
FAMILIES = ["t5", "mt5", "codet5", "byt5", "ours", "flan"]


@pytest.mark.parametrize("name", [name for name in FAMILIES + SAVED if name != "codet5"])
def test_prompts_get_transformers_ids(folders, name):
    assert_same(PROMPTS, encode(folders[name], PROMPTS), by_transformers5(folders[name], PROMPTS))


def test_the_hubs_layout_of_codet5_gets_the_ids_of_transformers_4(folders, sample):
    lines = sample + [prompt for prompt in PROMPTS if "<user>" not in prompt]
    converted = folders["codet5-saved-by-4"] / "tokenizer.json"
    assert_same(lines, encode(folders["codet5"], lines), by_tokenizers(converted, lines))


def test_the_hubs_layout_of_umt5_gets_tokenizers_ids(folders):
    folder, prompts = folders["umt5-saved-by-4"], [*PROMPTS, "a <extra_id_299>"]
    assert_same(prompts, encode(folder, prompts), by_tokenizers(folder / "tokenizer.json", prompts))


def pipelines(folders):
    """Every arrangement of stages that pawl accepts."""
    squeeze, to_mark = (normalizers.Replace(Regex(" {2,}"), content) for content in " ▁")
    for scheme in "always", "first", "never":
        for extra in [], [squeeze], [normalizers.Strip(left=False, right=True), to_mark]:
            tokenizer = Tokenizer.from_file(str(folders["ours"] / "tokenizer.json"))
            tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, *extra])
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
            yield tokenizer
    for normalised in True, False:
        tokenizer = Tokenizer.from_file(str(folders["ours"] / "tokenizer.json"))
        tokenizer.normalizer = tokenizer.normalizer if normalised else None
        yield tokenizer
    for space in True, False:
        tokenizer = Tokenizer.from_file(str(folders["codet5-saved-by-4"] / "tokenizer.json"))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
        yield tokenizer


def test_scrambled_text_gets_tokenizers_ids_under_every_pipeline(folders):
    for seed, tokenizer in enumerate(pipelines(folders)):
        tokenizer.add_tokens(["<user>", AddedToken("<us", normalized=False), AddedToken("and", single_word=True)])
        tokenizer.add_tokens([AddedToken("<tool>", lstrip=True, rstrip=True, normalized=seed % 2 == 0)])
        tokenizer.save("tokenizer.json")
        lines = scrambles(400, seed)
        assert_same(lines, encode("./tokenizer.json", lines), by_tokenizers("tokenizer.json", lines))


def tiny_model(folder, tokenizer_folder, rows, pad=0, end=1):
    """A T5 1.1 with its own head, beside a copy of the tokenizer."""
    shape = {"vocab_size": rows, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": end}
    config = {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, **shape, **ids}
    torch.manual_seed(rows)
    weights = transformers.T5ForConditionalGeneration(transformers.T5Config(**config)).state_dict()
    weights = {name: value.clone() for name, value in weights.items() if "embed_tokens" not in name}
    shutil.copytree(tokenizer_folder, folder, ignore=shutil.ignore_patterns("*.safetensors", "generation_config.json"))
    save_file({**weights, "lm_head.weight": torch.randn(rows, 8)}, folder / "model.safetensors", {"format": "pt"})
    return make.write(folder, config=config)


ADDED = ["<user>", "<tool>", "{", "<extra_id_100>"]
REWRITTEN = FAMILIES + ["umt5", "default-ids", "t5-saved-by-5", "codet5-saved-by-5"]
TRIMMED = ["mt5", "codet5", "flan", "umt5", "default-ids", "t5-saved-by-5"]


@pytest.fixture(scope="module")
def written(folders, corpus, tmp_path_factory):
    """written[name, "original" | "copy" | "grown" | "trimmed"] is a model's folder; pawl wrote all but the first."""
    root = tmp_path_factory.mktemp("models")
    found = {}
    for name in REWRITTEN:
        pad, end = encode(folders[name], ["<pad>"])[0][-2:]
        rows = 32128 if name == "flan" else 1536
        original = found[name, "original"] = tiny_model(root / name, folders[name], rows, pad, end)
        commands = {"copy": (["convert"], []), "grown": (["vocab", "add"], [f"vocab.add={json.dumps(ADDED)}"])}
        if name in TRIMMED:
            commands["trimmed"] = ["vocab", "trim"], [f"data.train={corpus}"]
        for change, (command, keys) in commands.items():
            found[name, change] = root / f"{name}-{change}"
            pawl(*command, original, found[name, change], *keys)
    return found


OBSERVE = """
import torch, transformers

def observe(folder, prompts, text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    seen = {"ids": tokenizer(prompts).input_ids, "size": len(tokenizer), "pad": tokenizer.pad_token_id}
    if text:
        model = transformers.T5ForConditionalGeneration.from_pretrained(folder).eval()
        batch = tokenizer([text], return_tensors="pt")
        with torch.no_grad():
            seen["logits"] = model(**batch, labels=batch.input_ids[:, :3].clone()).logits[0].tolist()
    return seen
"""
OBSERVE_UNDER_4 = OBSERVE + "import json, sys\nprint(json.dumps([observe(*case) for case in json.loads(sys.argv[1])]))"
SENTENCE = "Everyone has the right to life, liberty and the security of person."


@pytest.fixture(scope="module")
def observed(written):
    """observed[version][name, change]: what that version of transformers makes of a folder that pawl wrote."""
    keys = [key for key in written if key[1] != "original"]
    cases = [(str(written[key]), PROMPTS, SENTENCE if key[0] in TRIMMED else None) for key in keys]
    scope = {}
    exec(OBSERVE, scope)
    by_version = {4: under_transformers4(OBSERVE_UNDER_4, json.dumps(cases)), 5: [scope["observe"](*c) for c in cases]}
    return {version: dict(zip(keys, results, strict=True)) for version, results in by_version.items()}


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("name", REWRITTEN)
def test_transformers_gives_our_ids_from_the_files_that_we_write(folders, written, observed, name, version):
    assert encode(written[name, "copy"], PROMPTS) == encode(folders[name], PROMPTS)
    for (which, change), seen in observed[version].items():
        if which == name:
            config = json.loads((written[name, change] / "config.json").read_text())
            assert_same(PROMPTS, encode(written[name, change], PROMPTS), seen["ids"])
            assert seen["size"] <= config["vocab_size"]
            assert seen["pad"] == config["pad_token_id"] == config["decoder_start_token_id"]
            assert seen["ids"][0][-1] == config["eos_token_id"]


@pytest.mark.parametrize("name", REWRITTEN)
def test_the_files_that_we_write_are_written_again_unchanged(written, name):
    for (which, change), folder in written.items():
        if which == name and change != "original":
            pawl("convert", folder, change)
            for file in folder.iterdir():
                assert file.read_bytes() == Path(change, file.name).read_bytes(), file


def token_ids(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()


@pytest.mark.parametrize("name", TRIMMED)
def test_a_trimmed_model_splits_its_corpus_as_before_and_keeps_its_logits(written, observed, corpus, name):
    whole, trimmed = written[name, "copy"], written[name, "trimmed"]
    old, new = token_ids(whole), token_ids(trimmed)
    origin = [old[token] for token in sorted(new, key=new.get)]
    assert len(new) < 0.9 * len(old)
    lines = lines_of(corpus) + ["a <extra_id_0> <extra_id_99>"]
    assert [[origin[id] for id in ids] for ids in encode(trimmed, lines)] == encode(whole, lines)
    for seen in observed.values():
        before, after = np.array(seen[name, "copy"]["logits"]), np.array(seen[name, "trimmed"]["logits"])
        np.testing.assert_allclose(after, before[:, origin], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["mt5", "flan", "umt5"])
def test_a_trimmed_spiece_model_agrees_with_its_tokenizer_json(written, corpus, name):
    folder, lines = written[name, "trimmed"], lines_of(corpus)
    assert_same(lines, encode(folder, lines), by_sentencepiece(folder, lines))


@pytest.mark.parametrize("name", TRIMMED)
def test_a_grown_model_keeps_the_logits_of_its_old_pieces(written, observed, name):
    old, new = token_ids(written[name, "copy"]), token_ids(written[name, "grown"])
    assert old.items() < new.items() and set(ADDED) <= set(new)
    for seen in observed.values():
        before, after = np.array(seen[name, "copy"]["logits"]), np.array(seen[name, "grown"]["logits"])
        np.testing.assert_allclose(after[:, : len(old)], before[:, : len(old)], rtol=1e-6, atol=1e-6)


def test_new_rows_are_the_mean_of_the_old_pieces_and_can_outgrow_the_embedding(written):
    source, words = written["flan", "trimmed"], ["libertylife", "everyoneright"]
    (result,) = pawl_json("vocab", "add", source, "grown", f"vocab.add=[{','.join(words)}]")
    before, after = load_file(source / "model.safetensors"), load_file("grown/model.safetensors")
    for name in "shared.weight", "lm_head.weight":
        means = [before[name][ids[:-1]].mean(0, keepdim=True) for ids in encode(source, words)]
        torch.testing.assert_close(after[name], torch.cat([before[name], *means]))
    assert (result["tokens"], result["sentinels"]) == (len(after["shared.weight"]), 100)


@pytest.mark.parametrize("name", ["flan", "codet5"])
def test_trimming_to_a_size_gives_that_size_and_loses_no_text(written, corpus, name):
    done = pawl("vocab", "trim", written[name, "copy"], "small", f"data.train={corpus}", "vocab.size=400")
    assert "split into smaller" in done.stderr
    texts = []
    for folder in written[name, "copy"], Path("small"):
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        texts.append(tokenizer.decode_batch(encode(folder, lines_of(corpus)), skip_special_tokens=False))
    assert tokenizer.get_vocab_size() == 400 + 100
    assert texts[0] == texts[1]
    too_few = refusal("vocab", "trim", written[name, "copy"], "none", f"data.train={corpus}", "vocab.size=10")
    assert "vocab.size=10 is too small" in too_few and not Path("none").exists()


@pytest.mark.parametrize(
    "stage, value, named",
    [
        ("normalizer", normalizers.Lowercase(), "Lowercase"),
        ("normalizer", normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()]), "Nmt"),
        ("normalizer", normalizers.Replace("``", '"'), "Replace"),
        ("pre_tokenizer", pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Digits()]), "Digits"),
        ("pre_tokenizer", pre_tokenizers.Metaspace(split=False), '"split": false'),
        ("model", models.WordPiece({"[UNK]": 0}), "WordPiece"),
        ("model", models.BPE({"a": 0}, []), "normalizer"),
    ],
)
def test_a_pipeline_that_we_lack_is_refused_by_name(folders, stage, value, named):
    tokenizer = Tokenizer.from_file(str(folders["ours"] / "tokenizer.json"))
    setattr(tokenizer, stage, value)
    tokenizer.save("tokenizer.json")
    message = refusal("vocab", "encode", "./tokenizer.json", "text")
    assert "tokenizer.json: pawl does not implement" in message and named in message


@pytest.mark.parametrize("option, value", [("model_type", "bpe"), ("add_dummy_prefix", False)])
def test_a_sentencepiece_option_that_we_lack_is_refused_by_name(languages, option, value):
    make.train_spiece("odd", languages["eng"], **{option: value})
    assert option in refusal("vocab", "encode", "./odd", "text")


def test_encode_reads_lines_as_windows_saves_them_and_prints_pieces(folders):
    results = pawl_json("vocab", "encode", folders["byt5"], stdin="\ufeffa\r\n\r\nb")
    assert [result["ids"] for result in results] == [[100, 1], [1], [101, 1]]
    expected = {"ids": [37, 32099, 10681, 1], "pieces": ["▁The", "<extra_id_0>", "▁walks", "</s>"]}
    assert pawl_json("vocab", "encode", folders["flan"], "The <extra_id_0> walks") == [expected]


CODE = "def f(x):\n    if x:\r\n\t\treturn  x \n\n\n        pass\n"


def write_documents(path, documents):
    Path(path).write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return [f"data.train={path}", "data.valid=none"]


def test_a_language_models_vocabulary_has_the_merges_of_the_tokenizers_library(languages):
    documents = ["\n".join(lines) for lines in languages.values()] + [
        CODE.replace("\r", "") * 9,
        "aaaaaaa aaaa abababa =======",
    ]
    data = write_documents("text.jsonl", documents)
    pawl("vocab", "train", "ours", "task=lm", "vocab.size=6000", *data)

    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"special_tokens": ["<|endoftext|>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    theirs.train_from_iterator(documents, trainers.BpeTrainer(vocab_size=6000, show_progress=False, **options))
    ours, expected = json.loads(Path("ours/tokenizer.json").read_text())["model"], json.loads(theirs.to_str())["model"]
    assert ours["merges"] == expected["merges"] and ours["vocab"] == expected["vocab"]


ROUND_TRIP = """
import transformers

def round_trip(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(texts).input_ids
    return [ids, [tokenizer.decode(each) for each in ids]]
"""


def test_a_language_models_vocabulary_loses_nothing_in_transformers(languages):
    data = write_documents("text.jsonl", [*languages["eng"], *[CODE] * 9])
    brief = ["vocab.size=700", "data.input_length=16", "optim.batch_size=1", "optim.total_steps=1"]
    pawl("train", "model.name=gpt2-tiny", *data, *brief, "out=run")
    pawl("vocab", "train", "alone", "task=lm", "vocab.size=700", *data)
    assert Path("alone/tokenizer.json").read_bytes() == Path("run/model/tokenizer.json").read_bytes()
    pawl("vocab", "trim", "run", "trimmed", data[0], "vocab.size=400")
    pawl("vocab", "add", "run", "grown", "vocab.add=[<user>]")

    rng = random.Random(1)
    parts = [
        "\n",
        "\r\n",
        "\t",
        " ",
        "    ",
        " .",
        " 's",
        " n't",
        "▁",
        "Ġ",
        "\x01",
        "\x1c",
        "\x85",
        "\ufeff",
        "ﬁ",
        "e\u0301",
    ]
    parts += ["\u2028", "\u00a0", "👩‍👩‍👧", "the", "<user>", "</s>", "<|endoftext|>", "\U0010ffff"]
    texts = [CODE, "  both ends  ", "\n".join(lines[0] for lines in languages.values())]
    texts += ["".join(rng.choices(parts, k=60)) for _ in range(8)]
    folders, scope = ["run/model", "trimmed", "grown"], {}
    exec(ROUND_TRIP, scope)
    script = (
        ROUND_TRIP
        + "import json, sys\nprint(json.dumps([round_trip(f, json.loads(sys.argv[1])) for f in sys.argv[2:]]))"
    )
    for folder, under_4 in zip(folders, under_transformers4(script, json.dumps(texts), *folders), strict=True):
        ours = [list(map(int, pawl("vocab", "encode", folder, "--", text).stdout.split())) for text in texts]
        assert scope["round_trip"](folder, texts) == under_4 == [ours, texts]


def test_mistaken_commands_are_refused_and_leave_nothing(written, corpus, tmp_path):
    model, data = written["ours", "copy"], f"data.train={corpus}"
    for words, expected in [
        ([], "train, encode, trim or add"),
        (["train", "out", data, "vocab.size=50000"], "yields at most"),
        (["train", "out", data, "vocab.size=10"], "or more"),
        (["train", "out", data, "task=lm", "vocab.size=256"], "set vocab.size=257 or more"),
        (["train", "out", data, "task=lm", "vocab.size=50000"], "yields at most"),
        (["train", "out", data, "task=lm", "vocab.sentinels=5"], "no effect under task=lm"),
        (["train", "out", data, "task=ft"], "task=pt or task=lm"),
        (["train", "out", "data.train=missing.txt", "vocab.size=100"], "missing.txt"),
        (["trim", model], "usage: pawl vocab trim"),
        (["trim", model, "out"], "data.train="),
        (["trim", written["byt5", "copy"], "out", data], "bytes"),
        (["trim", model, "out", data, "vocab.add=[x]"], "vocab.add has no use"),
        (["add", model, "out", "vocab.add=[</s>]"], "already has"),
        (["add", model, "out=out", "vocab.add=<a>,<b>"], "in brackets"),
        (["encode", "t5-tiny", "text"], "preset"),
    ]:
        assert expected in refusal("vocab", *words)
    assert not list(tmp_path.iterdir())
