"""Data that format version 1 read in its own way, for the runs in tests/stored-runs/v1/cases. Those runs hold checksums
of these files, so a case must never change.

A batch of pairs is a whole epoch, so its loss shows which pairs were trained on, whatever their order."""

import bz2
import json
import os
from contextlib import contextmanager
from unittest import mock

from harness import ROOT
from mock_hub import MockHub

BYTES = "model.tokenizer=bytes model.overwrite.vocab_size=384 "
T5 = (
    "task=ft model.name=t5-tiny model.random_init=true eval.metrics=none optim.batch_size=1000 "
    "model.overwrite.d_model=4 model.overwrite.d_ff=4 model.overwrite.d_kv=4 model.overwrite.num_heads=1 "
    "model.overwrite.num_layers=1 model.overwrite.num_decoder_layers=1 model.overwrite.dropout_rate=0 "
) + BYTES
GPT = (
    "model.name=gpt2-tiny data.input_length=32 optim.batch_size=4 model.overwrite.n_embd=4 model.overwrite.n_head=1 "
    "model.overwrite.n_layer=1 model.overwrite.n_positions=32 "
) + BYTES
TAPAS = (
    "task=tables model.name=tapas-2x128 model.tokenizer=wordpiece model.random_init=true data.max_seq_len=32 "
    "optim.batch_size=20 model.overwrite.vocab_size=78 model.overwrite.hidden_size=4 "
    "model.overwrite.intermediate_size=4 model.overwrite.num_hidden_layers=1 model.overwrite.num_attention_heads=1 "
    "model.overwrite.max_position_embeddings=32 "
)
COMMON = "optim.name=sgd optim.total_steps=3 optim.warmup_steps=1 checkpoint.keep_last=1"
SKIP = "data.on_error=skip "


def lines(rows):
    return "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)


def question(i):
    return {"question": f"q{i}", "answer": f"a{i * i}"}


def varying_columns():
    rows = [{"input": f"i{i}", "output": f"o{i}"} if i % 7 == 3 else question(i) for i in range(500)]
    return {"v.jsonl": lines(rows)}, T5 + "data.train=v.jsonl"


def odd_pairs():
    """Each odd row is a record more or less today, or another pair."""
    odd_rows = [
        question(0) | {"context": "a second source"},
        {"question": "q", "answers": {"text": ["as in SQuAD"]}},
        {"text": "t", "label": "['a printed list']"},
        {"prompt": "[{'role': 'user', 'content': 'a chat'}]", "response": "r"},
        *(f'{{"text": "t", "label": {number}}}' for number in ("1.50", "1e3", "-0", "123456789012345678901234")),
        json.dumps(question(1)) + json.dumps(question(2)),
    ]
    items = [json.dumps(question(3)), '{"question": "q", [{"x": 1}]}', "\ufeff" + json.dumps(question(4))]
    files = {
        "d/a.jsonl": lines([question(6), *odd_rows]),
        "d/b.json": f"[{', '.join([*items, json.dumps(question(5))])}]",
        "d/c.csv": lines(["source,target", "s,t", '"stray,quotes', "join,these", 'three",rows', "u,v"]),
        "d/d.csv": lines(["source,target", r'"an \"escaped\" quote",t', "w,x"]),
        "d/e.tsv": lines(["source\ttarget", '"s\tt', 's"\tt', "y\tz"]),
        "d/f.csv": lines(["no,such", "column,here"]),
        "d/g.jsonl": lines([{"input_ids": [5, 6], "labels": [7]}]),
        "d/h.jsonl": lines([question(9)] * 50),  # one of these copies is held out
        "d/i.jsonl": lines(map(question, range(100, 200))),  # the cap ends within it
    }
    return files, T5 + SKIP + 'data.train=[{"path":"d","cap":120}]'


def parquet():
    """The file has floats, bytes, decimals, dates in a list, a map, and names that differ only in case."""
    template = "data.template={text}{bytes}{decimal}{dates.0}{map}{Text_1} data.target_column=float"
    return {"odd.parquet": (ROOT / "tests/stored-runs/data/odd.parquet").read_bytes()}, (
        T5 + SKIP + "data.train=odd.parquet " + template
    )


def hub_text():
    """Too many shards to download at once. Every other one has paragraphs, and the end marker is ordinary text."""
    shards = {
        f"hub/train-{shard:02}.txt": lines(f"{shard} {i} </s> x" + "\n" * (shard % 2 * (i == 3)) for i in range(30))
        for shard in range(20)
    }
    return shards, GPT + "data.train=hf://datasets/me/text"


def skipped_bzip2():
    text = lines(f"line {i}" for i in range(400))
    files = {"d/a.txt": bz2.compress(text[:999].encode()), "d/b.txt": text}
    return files, GPT + SKIP + "data.train=d"


def tfrecords():
    from mtj_reference import tfrecords as encoded

    def shard(start, count):
        return encoded([[3 + (i * i + 7 * k) % 300 for k in range(33)] for i in range(start, start + count)])

    files = {"d/a.tfrecords": shard(0, 9), "d/b.tfrecords": shard(9, 6), "v.tfrecords": shard(15, 3)}
    return files, GPT + "data.train=d data.valid=v.tfrecords"


def instructions():
    task = {"Definition": ["Do"], "Positive Examples": [], "Negative Examples": []}
    files = {
        f"data/tasks/{name}.json": json.dumps(
            task | {"Instances": [{"input": str(i), "output": [f"{name}{i}"]} for i in range(12)]}
        )
        for name in "abc"
    }
    lists = {"data/splits/default/train_tasks.txt": "a\nb\n", "data/splits/default/test_tasks.txt": "c\n"}
    return files | lists, T5 + "data.max_num_instances_per_task=5"


def tables():
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789")
    vocabulary = ["[PAD]", "[EMPTY]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *("##" + c for c in letters)]
    files = {f"t/{i}.csv": f"name,n\nx{i},1\ny,2\n" for i in range(55)}
    files["t/0.csv"] = 'name\tn\nx0\t5" a\ny\t"c, d"\nz\t"e"\n'  # version 1 took its quotes off
    rows = [json.dumps({"table_file": f"t/{i}.csv", "question": "who", "answer_text": f"x{i}"}) for i in range(55)]
    rows[5] *= 2
    files |= {"q.jsonl": lines(rows), "wordpiece/vocab.txt": lines(vocabulary)}
    return files, TAPAS + SKIP + "data.train=q.jsonl"


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (varying_columns, odd_pairs, parquet, hub_text, skipped_bzip2, tfrecords, instructions, tables)
}


@contextmanager
def prepared(name, folder):
    """Writes the case's files into `folder`, serves those under hub/, and gives its recipe."""
    files, recipe = CASES[name]()
    files["bytes/tokenizer_config.json"] = '{"tokenizer_class": "ByT5Tokenizer"}'
    served = {}
    for path, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        if path.startswith("hub/"):
            served[path.removeprefix("hub/")] = data
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
    with MockHub() as hub:
        hub.publish("datasets/me/text", served)
        with mock.patch.dict(os.environ, HF_ENDPOINT=hub.url, HF_HOME=str(folder / "home"), no_proxy="127.0.0.1"):
            yield f"{recipe} {COMMON}".split()
