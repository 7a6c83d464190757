"""Corpora through the program: inspect against SentencePiece, and training that must end on the same bytes."""

import csv
import gzip
import json
import lzma
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import sentencepiece
from harness import PAWL, Process, logged, pawl, pawl_json, refusal
from mock_hub import MockHub
from tiny_runs import ON_TEXT

SHAPE = dict(d_model=8, d_kv=4, d_ff=8, num_heads=1, num_layers=1, num_decoder_layers=1)


def documents(count, words=40):
    chance = random.Random(count)
    lexicon = ["".join(chance.choices("abcdefgé", k=chance.randint(1, 7))) for _ in range(300)]
    return [" ".join(chance.choices(lexicon, k=chance.randint(1, words))) for _ in range(count)]


def as_jsonl(texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


@pytest.fixture
def pieces():
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(documents(300)),
        model_prefix="spiece",
        vocab_size=100,
        minloglevel=2,
        **dict(pad_id=0, eos_id=1, unk_id=2, bos_id=-1),
    )
    return sentencepiece.SentencePieceProcessor(model_file="spiece.model")


def train(out, *words, text=True, **options):
    Path("bytes").mkdir(exist_ok=True)
    Path("bytes/tokenizer_config.json").write_text('{"tokenizer_class": "ByT5Tokenizer"}')
    shape = [f"model.overwrite.{key}={value}" for key, value in SHAPE.items()]
    recipe = "model.name=t5-tiny model.tokenizer=bytes optim.batch_size=128 eval.steps=1 threads=1"
    recipe += " data.input_length=64 optim.total_steps=20" * text
    return pawl("train", *recipe.split(), *shape, f"out={out}", *words, **options)


def weights(out):
    return Path(out, "model/model.safetensors").read_bytes()


def test_inspect_counts_what_sentencepiece_does(pieces):
    texts = ["a b", "c </s> שלום", *documents(200), " ".join(documents(3000))]
    assert len(texts[-1]) > 4 * 65536  # so that it is tokenised in pieces
    Path("corpus.jsonl").write_bytes(as_jsonl(texts))
    ids = [token for text in texts for token in pieces.encode(text, add_eos=True)]
    (found,) = pawl_json("inspect", "corpus.jsonl", "model.tokenizer=spiece.model", "threads=3")
    assert (found["documents"], found["bytes"], found["tokens"]) == (203, len("".join(texts).encode()), len(ids))
    assert found["unknown_share"] == ids.count(2) / len(ids) > 0
    assert found["sound"] and len(found["examples"]) == 3
    assert found["examples"][0]["text"].replace(" </s>", "</s>") == "a b</s>"
    assert "<unk>" in found["examples"][1]["text"]

    (plain,) = pawl_json("inspect", "*.jsonl")
    assert (plain["documents"], plain["tokens"], plain["examples"][1]) == (203, None, {"text": texts[1]})
    assert "model.tokenizer=" in pawl("inspect", "corpus.jsonl").stdout
    assert pawl_json("inspect", "[corpus.jsonl,corpus.jsonl]")[0]["documents"] == 406


def test_inspect_names_bad_records_and_knows_pairs():
    rows = ['{"input_ids": [5, 6, 1], "labels": [7, -100]}', '{"input_ids": [5], "labels": []}', "{"]
    Path("pairs.jsonl").write_text("\n".join(rows))
    (found,) = pawl_json("inspect", "pairs.jsonl", "data.max_seq_len=2", status=2)
    assert (found["task"], found["documents"], found["cut_sources"], found["bad_records"]) == ("ft", 1, 1, 2)
    assert found["examples"] == [{"source": "5 6", "target": "7 -100"}] and not found["sound"]
    assert "pairs.jsonl, line 2" in refusal("inspect", "pairs.jsonl")
    Path("empty.txt").touch()
    assert "empty" in refusal("inspect", "empty.txt")
    assert "missing.txt" in refusal("inspect", "missing.txt")
    assert "hf://datasets/" in refusal("inspect", "https://huggingface.co/datasets/allenai/c4")


def test_inspect_tells_a_tokenizer_from_data(pieces):
    Path("corpus.txt").write_text("\n".join(documents(300)))
    pawl("vocab", "train", "mine", "data.train=corpus.txt", "vocab.size=60", "vocab.sentinels=5")
    for path in "mine", "mine/tokenizer.json":
        (found,) = pawl_json("inspect", path)
        assert (found["kind"], found["tokenizer_size"], found["sentinels"]) == ("tokenizer", 65, 5)
    assert pawl_json("inspect", "spiece.model")[0]["tokenizer_size"] == 200
    assert pawl_json("inspect", ".")[0]["documents"] == 300


def test_unknown_text_is_warned_of_once(pieces):
    Path("known.txt").write_text("\n".join(documents(300)))
    Path("foreign.txt").write_text("abc שלום עולם\n" * 300)
    words = ["model.tokenizer=spiece.model", "optim.total_steps=2"]
    assert "unknown" not in train("known", *words, "data.train=known.txt").stderr
    assert train("foreign", *words, "data.train=foreign.txt").stderr.count("unknown to the vocabulary") == 1
    assert "which is high" in pawl("inspect", "foreign.txt", words[0]).stdout


def test_a_run_inside_its_data_folder_continues():
    Path("corpus.txt").write_text("\n".join(documents(500)))
    train("runs/here", "data.train=.", "stop.step=3")
    train("runs/here", "data.train=.")
    pawl("convert", "runs/here", "converted")
    train("apart", "data.train=corpus.txt")
    assert weights("runs/here") == weights("apart")
    assert pawl_json("inspect", ".")[0]["files"] == 1


def test_a_folder_of_any_formats_trains_like_one_file():
    texts = documents(500)
    Path("all.txt").write_text("\n".join(texts))
    Path("parts").mkdir()
    Path("parts/README.txt").write_text("not data")
    Path("parts/0.json.gz").write_bytes(gzip.compress(as_jsonl(texts[:120])))
    Path("parts/1.JSON.xz").write_bytes(lzma.compress(json.dumps([{"text": text} for text in texts[120:300]]).encode()))
    with open("parts/2.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts[300:])])
    train("one", "data.train=all.txt")
    train("many", "data.train=parts")
    assert weights("one") == weights("many")


def test_a_bad_record_in_streamed_data_saves_and_then_goes_on():
    texts = documents(1500)
    data = ["data.train=corpus.jsonl", "data.index_gb=0.00004", "optim.total_steps=30"]

    def write(value):
        Path("corpus.jsonl").write_bytes(as_jsonl(texts[:1310]) + b'{"text": %s}\n' % value + as_jsonl(texts[1310:]))

    write(b"null")
    train("unbroken", *data)
    write(b"oops")
    assert "corpus.jsonl, line 1311" in train("indexed", data[0], status=2).stderr and not Path("indexed").exists()
    for out in "skipped", "repaired":
        assert "corpus.jsonl, " in train(out, *data, status=2).stderr
        assert list(Path(out, "checkpoints").glob("step-*"))
    assert "skipped a bad record" in train("skipped", *data, "data.on_error=skip").stderr
    write(b"null")
    assert "taken as repaired" in train("repaired", *data).stderr
    assert weights("skipped") == weights("repaired") == weights("unbroken")


def test_damage_that_hides_the_rest_of_a_file_is_never_skipped():
    whole = json.dumps([{"text": text} for text in documents(500)], indent=1)
    Path("cut.json").write_text(whole[: len(whole) // 2])
    Path("open.json").write_text(whole.replace('"text": "', '"text": ["', 10))
    for name in "cut.json", "open.json":
        assert name in train("run", f"data.train={name}", "data.on_error=skip", status=2).stderr


def test_a_file_that_is_replaced_during_a_run_is_named():
    Path("corpus.jsonl").write_bytes(original := as_jsonl(documents(500)))
    train("run", "data.train=corpus.jsonl", "optim.total_steps=100000000", "stop.step=1")
    with Process([PAWL, "train", "out=run"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert "[train]" in run.stdout.readline()
            Path("other.jsonl").write_bytes(original.replace(b" a", b" b"))
            Path("other.jsonl").replace("corpus.jsonl")
            said = run.communicate()[1]
        finally:
            run.kill()
    assert run.returncode == 2 and "corpus.jsonl has changed" in said and "is saved" in said
    assert "corpus.jsonl has" in refusal("train", "out=run")
    Path("corpus.jsonl").write_bytes(original)
    pawl("train", "out=run", "stop.minutes=0.0001")


def test_inspect_and_training_agree():
    texts = documents(400)
    with open("pairs.csv", "w", newline="") as file:
        rows = [(number, text, text[:150]) for number, text in enumerate([*texts, *texts[:100]])]
        csv.writer(file).writerows([("rating", "question", "answer"), *rows, (0, "no answer", "")])
    words = ["task=ft", "data.on_error=skip", "data.max_seq_len=100"]
    trained = train("run", *words, "model.random_init=true", "data.train=pairs.csv", "optim.epochs=1", text=False)
    (found,) = pawl_json("inspect", "pairs.csv", "model.name=run", *words, status=2)
    training, held_out, copies = (found[part]["documents"] for part in ("training", "held_out", "held_out_copies"))
    assert training + held_out + copies == found["documents"] == 500 and held_out + copies in (50, 51) and copies > 0
    assert f"{training} pairs to train on and {held_out} to evaluate on; {copies} more are copies" in trained.stderr
    assert found["bad_records"] == 1 and "(1 of 1): pairs.csv, line 502" in trained.stderr
    assert found["unused_columns"] == ["rating"] and 'does not see the column "rating"' in trained.stderr
    assert (len(logged("run")), logged("run", "eval")[-1]["examples"]) == (-(-training // 128), held_out)
    source, target = re.search(r'source  (".*")\n  target  (".*")', trained.stderr).groups()
    assert any(text.startswith(json.loads(target)[:20].removesuffix("</s>")) for text in texts) and "</s>" in source


def test_a_trained_vocabulary_has_every_file():
    Path("corpus").mkdir()
    Path("corpus/a.txt").write_text("\n".join(documents(4000)))
    Path("corpus/z.txt").write_text("\n".join(f"שלום עולם {number}" for number in range(300)))
    pawl("vocab", "train", "mine", "data.train=corpus", "vocab.size=200")
    assert pawl_json("inspect", "corpus/z.txt", "model.tokenizer=mine")[0]["unknown_share"] == 0


def test_an_edit_in_the_middle_of_a_streamed_file_is_noticed():
    text = "\n".join(documents(300)).encode() + b"\n"
    text *= 3 * 2**20 // len(text)
    Path("big.txt").write_bytes(text)
    train("run", "data.train=big.txt", "data.index_gb=0.0001", "stop.step=1")
    middle = text.index(b"a", len(text) // 2)
    Path("big.txt").write_bytes(text[:middle] + b"b" + text[middle + 1 :])
    assert "differs from the run's" in refusal("train", "out=run")
    Path("big.txt").write_bytes(text)
    pawl("train", "out=run")


@pytest.mark.parametrize("limit", ["data.index_gb=9", "data.index_gb=0.00004"])
def test_pairs_that_are_sorted_by_label_are_learned(limit):
    def write(name, count):
        chance = random.Random(count)
        rows = [f"{chance.choice(cues)}{chance.random():.6f},{label}\n" for cues, label in labels for _ in range(count)]
        Path(name).write_text("text,label\n" + "".join(rows))

    labels = ("abc", "n"), ("xyz", "p")
    write("sorted.csv", 5000)
    write("fresh.csv", 100)
    words = ["task=ft", "model.random_init=true", "model.overwrite.d_model=16", "optim.batch_size=16", "eval.steps=-1"]
    words += ["data.train=sorted.csv", "data.valid=fresh.csv", "optim.epochs=1", "optim.base_lr=1e-2"]
    train("run", *words, limit, text=False)
    assert logged("run", "eval")[-1]["exact_match"] == 100


def test_a_hub_data_set_trains_like_its_copy_and_stays_pinned(tmp_path):
    texts = documents(900)
    files = {f"en/c4-train.{i}.json.gz": gzip.compress(as_jsonl(texts[300 * i :][:300])) for i in range(3)}
    files |= {"en/c4-validation.0.json.gz": gzip.compress(as_jsonl(documents(30))), "README.md": b"about"}
    Path("c4/en").mkdir(parents=True)
    for name, contents in files.items():
        Path("c4", name).write_bytes(contents)
    train("local", "data.train=c4")

    with MockHub() as hub:
        env = dict(HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "home"), HF_TOKEN="", no_proxy="127.0.0.1")
        env |= dict(HF_HUB_CACHE=str(tmp_path / "home/hub"), HF_HUB_OFFLINE="0")
        hub.publish("datasets/me/c4", files)
        (found,) = pawl_json("inspect", "hf://datasets/me/c4/en/c4-train.*", env=env)
        assert (found["files"], found["files_read"], found["documents"]) == (3, 1, 300)
        train("streamed", "data.train=hf://datasets/me/c4", "stop.step=7", env=env)
        hub.publish("datasets/me/c4", files | {"en/c4-train.1.json.gz": gzip.compress(as_jsonl(["changed"]))})
        train("streamed", "data.train=hf://datasets/me/c4", env=env)
    assert weights("streamed") == weights("local")


def test_paragraphs_are_told_of_and_a_stray_empty_line_changes_nothing():
    lines = documents(200)
    Path("stray.txt").write_text("\n".join([*lines[:99], "", *lines[99:]]))
    Path("spaced.txt").write_text("".join(line + "\n" * (1 + number % 2) for number, line in enumerate(lines)))
    assert [pawl_json("inspect", name)[0]["documents"] for name in ("stray.txt", "spaced.txt")] == [200, 100]
    told = "spaced.txt has empty lines"
    assert told in pawl("inspect", "stray.txt,spaced.txt").stderr
    assert (
        pawl("inspect", "stray.txt").stderr == pawl("inspect", "spaced.txt", "data.documents=paragraphs").stderr == ""
    )
    run = [*ON_TEXT, "data.train=spaced.txt", "out=run"]
    assert pawl(*run, "stop.step=1").stderr.count(told) == 1 and told not in pawl(*run).stderr


def test_many_shards_on_the_hub_are_read_a_group_at_a_time(tmp_path):
    texts = documents(4800)
    files = {f"train-{i:02}.jsonl": as_jsonl(texts[60 * i :][:60]) for i in range(80)}
    with MockHub() as hub:
        env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=str(tmp_path / "hub"), HF_TOKEN="", HF_HUB_OFFLINE="0")
        env |= dict(HF_ASSETS_CACHE=str(tmp_path / "assets"), no_proxy="127.0.0.1")
        hub.publish("datasets/me/many", files)
        words = ["data.train=hf://datasets/me/many", "optim.total_steps=70"]
        train("broken", *words, "stop.step=1", env=env)
        fetched = {path.name for path in Path("assets").rglob("train-*.jsonl")}
        assert {f"train-{i:02}.jsonl" for i in range(0, 80, 10)} <= fetched and len(fetched) <= 48
        train("broken", *words, "stop.step=17", env=env)
        shutil.rmtree("assets")
        train("broken", *words, env=env)
        train("unbroken", *words, env=env)
        assert len(list(Path("assets").rglob("train-*.jsonl"))) == 80
    assert weights("broken") == weights("unbroken")


@pytest.mark.parametrize("header", ["table_file,question,answer_text\n", "source\ttarget\r\n\r\n", "a,b"])
def test_a_header_alone_is_called_that(header):
    Path("data.csv").write_text(header)
    assert "data.csv, line 1: the file has a header, and no row" in refusal("inspect", "data.csv")


def test_questions_and_their_tables_may_have_another_encoding():
    Path("towns.csv").write_text("town,size\nKöln,3\nBern,1\n", encoding="cp1252")
    Path("q.csv").write_text("table_file,question,answer_text\ntowns.csv,größte?,Köln\n", encoding="cp1252")
    assert "data.encoding=WINDOWS-1252" in refusal("inspect", "q.csv", "task=tables")
    (found,) = pawl_json("inspect", "q.csv", "data.encoding=WINDOWS-1252")
    assert (found["usable"], found["examples"][0]["cells"]) == (1, ["Köln"])


def test_resume_from_calls_a_score_held_out_only_under_the_same_split():
    Path("corpus.txt").write_text("\n".join(documents(300)))
    train("parent", "data.train=corpus.txt", "optim.total_steps=2")
    further = ["train", "resume_from=parent", "optim.total_steps=4"]
    assert "may have trained" not in pawl(*further, "seed=1", "data.input_length=32", "out=same").stderr
    assert "may have trained" in pawl(*further, "data.valid=0.5", "stop.step=3", "out=other").stderr
    pawl("train", "out=other")
    assert logged("same", "eval")[-1]["trained_on"] == 0
    for record in logged("other", "eval")[-1], pawl_json("eval", "other")[0]:
        assert "trained_on" not in record
    assert "held-out" not in Path("other/model/README.md").read_text()
