"""The readers, on files that Python's own libraries, zstandard and pyarrow wrote."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import os
import random
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zstandard
from harness import BUILD, run_command

PIECES = ["word", "Text", " ", ", ", ";", "|", "\t", '"', '""', "\\", "\n", "é", "שלום", "中", "😀", "\u2028", "]", "{"]
PACKERS = {"": bytes, ".gz": gzip.compress, ".zst": zstandard.compress, ".xz": lzma.compress, ".bz2": bz2.compress}


def run(path, *options, env=None):
    command = [BUILD / "print_records", path, *map(str, options)]
    return run_command(command, capture_output=True, env=os.environ | (env or {}))


def read(path, *options):
    done = run(path, *options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(path, *options):
    done = run(path, *options)
    assert done.returncode == 2 and str(path).encode() in done.stderr, done.stderr
    return done.stderr.decode()


def write(name, contents):
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return name


def documents(seed, count=60):
    """Full of what each format must escape, with no empty line inside."""
    rng = random.Random(seed)
    texts = ("".join(rng.choices(PIECES, k=rng.randint(0, 12))) for _ in range(count))
    return ["\n".join(line if line.strip(" \t") else "x" for line in text.split("\n")) for text in texts]


def table(texts, header=("id", "text", "source"), **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **({"lineterminator": "\n"} | dialect))
    writer.writerow(header)
    writer.writerows([{"id": i, "source": "web"}.get(name, text) for name in header] for i, text in enumerate(texts))
    return out.getvalue()


def arrow_table(texts, **options):
    out = io.BytesIO()
    pyarrow.csv.write_csv(pa.table({"text": texts, "id": range(len(texts))}), out, pyarrow.csv.WriteOptions(**options))
    return out.getvalue().decode()


def rows(texts):
    return [{"id": i, "text": text, "meta": {"tags": ["]", 1.5]}} for i, text in enumerate(texts)]


FORMS = {
    "paragraphs.txt": lambda texts: "\n\n".join(texts) + "\n",
    "escaped.jsonl": lambda texts: "".join(json.dumps(row) + "\n" for row in rows(texts)),
    "c4-train.00000-of-01024.json": lambda texts: "".join(
        json.dumps(r, ensure_ascii=False) + "\n" for r in rows(texts)
    ),
    "no-suffix": lambda texts: "".join(json.dumps({"TEXT": text}) + "\n" for text in texts),
    "array.json": lambda texts: json.dumps(rows(texts)) + "\n",
    "indented.json": lambda texts: json.dumps(rows(texts), indent=2, ensure_ascii=False) + "\n",
    "strings.json": lambda texts: json.dumps(texts) + "\n",
    "jq.json": lambda texts: "".join(json.dumps(row, indent=2) + "\n" for row in rows(texts)),
    "compact-braces.json": lambda texts: "".join("{" + json.dumps(row, indent=1)[2:] + "\n" for row in rows(texts)),
    "joined.jsonl": lambda texts: "".join(json.dumps(r) + ("" if r["id"] % 7 == 2 else "\n") for r in rows(texts)),
    "plain.csv": table,
    "one-column.csv": lambda texts: table(texts, header=["text"]),
    "all-quoted.csv": lambda texts: table(texts, quoting=csv.QUOTE_ALL),
    "semicolons.csv": lambda texts: "sep=;\n" + table(texts, delimiter=";", header=["id", "Text "]),
    "spaced.csv": lambda texts: "id, text\n" + "".join("0, " + table([t], header=["text"])[5:] for t in texts),
    "bars.csv": lambda texts: table(texts, delimiter="|"),
    "tabs.csv": lambda texts: table(texts, delimiter="\t"),
    "titled.csv": lambda texts: "Export of May,,\n,,\n" + table(texts) + ",,\n",
    "joined.csv": lambda texts: table(texts[:20]) + "\ufeff" + table(texts[20:]),
    "pandas.tsv": lambda texts: table(texts, delimiter="\t"),
    "one-column.tsv": lambda texts: "My corpus\n" + table(texts, delimiter="\t", header=["text"]),
    "arrow.csv": arrow_table,
    "arrow.tsv": lambda texts: arrow_table(texts, delimiter="\t"),
}
SAVINGS = {
    "as it is": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank ends": lambda text: "\n \n" + text + "\n\n",
    "no final newline": lambda text: text[:-1],
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_documents(name):
    for seed, (saving, change) in enumerate(SAVINGS.items()):
        texts = documents(f"{name}{seed}")
        suffix, pack = list(PACKERS.items())[seed % len(PACKERS)]
        path = write((name + suffix).upper() if seed % 2 else name + suffix, pack(change(FORMS[name](texts)).encode()))
        assert read(path) == texts, saving
        assert read(path, "--slices", seed + 2) == texts, saving


@pytest.mark.parametrize("suffix", [".gz", ".zst", ".xz", ".bz2"])
def test_members_are_joined_and_damage_is_named(suffix):
    pack = zstandard.ZstdCompressor(write_checksum=True).compress if suffix == ".zst" else PACKERS[suffix]
    texts = [f"line {i} {'long ' * (i % 50)}" for i in range(5000)]
    data = "\n".join(texts).encode()
    stored = pack(data[:300_001]) + pack(b"") + pack(data[300_001:])
    assert read(write("a.txt" + suffix, stored)) == texts
    assert read(write("misnamed.txt", stored), "--slices", 3) == texts
    for length in (7, len(stored) // 3, len(stored) - 1):
        assert "cut short" in refusal(write("cut.txt" + suffix, stored[:length]))
    checksum = {".gz": -8, ".zst": -2, ".xz": -12, ".bz2": -3}[suffix]
    flipped = bytearray(stored)
    flipped[checksum] ^= 1
    assert "damaged" in refusal(write("flipped.txt" + suffix, flipped))
    assert "damaged" in refusal(write("more.txt" + suffix, stored + b"and then some other bytes"))


def test_gzip_padding_and_a_long_zstd_window():
    assert read(write("a.txt.gz", gzip.compress(b"one\n") + bytes(512))) == ["one"]
    parameters = zstandard.ZstdCompressionParameters(window_log=28, hash_log=10, chain_log=10)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    assert read(write("a.txt.zst", packer.compress(b"one\n") + packer.flush())) == ["one"]


@pytest.mark.parametrize("name", ["paragraphs.txt", "array.json", "escaped.jsonl", "plain.csv"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_other_encodings_are_refused_with_advice_that_works(name, encoding):
    texts = ["one\ntwo", "three", "café €"]
    path = write(name, FORMS[name]([*texts[:2], "caf?"]).replace("?", "é €").encode(encoding))
    message = refusal(path)
    assert "not UTF-8" in message
    assert read(path, "--encoding", re.search(r"data\.encoding=([\w-]+)", message)[1]) == texts


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030", "shift_jis"])
def test_characters_may_straddle_blocks(encoding):
    texts = [f"{i} " + "中文" * (i % 90) for i in range(9000)]
    path = write("a.txt.gz", gzip.compress("\r\n".join(texts).encode(encoding), 1))
    assert read(path, "--encoding", encoding, "--slices", 3) == texts


def test_escaped_characters_of_every_plane():
    texts = ["".join(chr(plane << 16 | low) for low in range(0xD7FF, 0xE100, 0x100)) for plane in range(1, 17)]
    texts.append(r"\ud836\udc00 is no escape")
    write("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts).encode())
    assert read("a.jsonl") == texts


def test_a_wrong_encoding_is_named():
    assert "line 2: the text is not in UTF-16" in refusal(
        write("a.txt", "a\nb".encode("utf-16")[:-1]), "--encoding", "UTF-16"
    )
    assert b"data.encoding=klingon is not a known encoding" in run("a.txt", "--encoding", "klingon").stderr


def test_excel_unicode_text_is_a_table():
    texts = documents(1)
    path = write("Book1.txt", table(texts, delimiter="\t", lineterminator="\r\n").encode("utf-16"))
    assert [row["text"] for row in read(path, "--rows", "--encoding", "UTF-16")] == texts


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", ""])
def test_a_file_as_a_document_is_what_python_reads(ending):
    rng = random.Random(ending)
    lines = [rng.choice(["", " ", "\tif é:", "中😀" * 40]) + ending for _ in range(40_000)]
    expected = io.StringIO("".join(lines), newline=None).read()
    path = write("a.py", "\ufeff" + "".join(lines))
    for slices in (1, 7):
        fragments = read(path, "--documents", "files", "--slices", slices)
        assert "".join(fragments) == expected and max(len(part.encode()) for part in fragments) <= 2**20 + 8
    if ending:
        stored = [line.encode() for line in lines]
        write(path, b"".join([*stored[:999], b"caf\xe9" + ending.encode(), *stored[999:]]))
        fragments = read(path, "--documents", "files", "--skip-bad")
        assert fragments.count(None) == 1 and "".join(filter(None, fragments)) == expected


def test_parallel_files():
    write("a.en", "one\n\ntwo\n\nfour")
    write("a.de.gz", gzip.compress(b"eins\r\n \r\nzwei\r\ndrei\r\nvier\r\n\r\n"))
    pairs = [("one", "eins"), ("two", "zwei"), ("", "drei"), ("four", "vier")]
    assert read("a.en", "--target", "a.de.gz", "--slices", 3) == [{"source": s, "target": t} for s, t in pairs]
    write("short.de", "eins\n\nzwei\n")
    assert "a.en has 5 lines but short.de has 3" in refusal("a.en", "--target", "short.de")
    assert "short.de has 3 lines but a.en has 5" in refusal("short.de", "--target", "a.en")


@pytest.mark.parametrize("name", ["array.json", "indented.json", "jq.json", "escaped.jsonl", "plain.csv"])
def test_a_bad_record_loses_no_other(name):
    """A quote or bracket goes missing in two places. Either reading stops, or the other records are all there."""
    texts = [f"text {i}" for i in range(12)]
    stored = FORMS[name](texts).replace("\n1,text", '\n1,"text').replace("text 1,", 'text 1",')
    rng = random.Random(name)
    for _ in range(25):
        harmed = list(stored)
        marks = [i for i in range(2, len(stored) - 2) if stored[i] in '"{}[]']
        for at in rng.sample(marks, 2):
            harmed[at] = ""
        done = run(write(name, "".join(harmed)), "--skip-bad")
        assert done.returncode == 2 or len(done.stdout.splitlines()) >= len(texts), "".join(harmed)


def test_other_files_are_named():
    assert "not UTF-8" in refusal(write("a.txt", random.Random(0).randbytes(4096)))


def test_glue_quotes_are_ordinary_characters(shared):
    for path in (shared / "data/glue/QNLI").glob("*.tsv"):
        with open(path, newline="", encoding="utf-8") as file:
            expected = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        assert read(path, "--rows") == expected
    assert '"index", "question", "sentence", "label"' in refusal(path)


def test_sqa_quotes_are_special(shared):
    for path in (shared / "data/tables/wtq-sqa-format").glob("*.tsv"):
        with open(path, newline="", encoding="utf-8") as file:
            assert read(path, "--rows") == list(csv.DictReader(file, delimiter="\t"))


def test_shared_text_has_the_documents_that_it_says(shared):
    path = shared / "data/text/books-valid.txt.gz"
    assert read(path) == gzip.decompress(path.read_bytes()).decode().strip("\n").split("\n\n")
    path = shared / "data/text/udhr/fuf_adlm.txt"
    assert read(path) == path.read_text().splitlines()


@pytest.mark.parametrize(
    "kind, options",
    [
        (pa.string(), dict(row_group_size=700)),
        (pa.large_string(), dict(compression="zstd", use_dictionary=False, data_page_version="2.0")),
        (pa.binary(), dict(compression="gzip")),
        (pa.dictionary(pa.int32(), pa.string()), dict(compression="none")),
    ],
)
def test_parquet_gives_the_same_documents(duckdb, kind, options):
    texts = documents(0, 5000)
    stored = [None, ""] + [text.replace("\n", "\r\n") for text in texts]
    pq.write_table(pa.table({"id": range(len(stored)), "Text": pa.array(stored, kind)}), "A.PARQUET", **options)
    assert read("A.PARQUET") == texts
    assert read("A.PARQUET", "--slices", 3) == texts


def test_parquet_rows(duckdb):
    widths = {
        str(kind): pa.array([100, None], kind)
        for kind in map(pa.type_for_alias, ["i1", "i2", "i4", "u1", "u2", "u4", "u8"])
    }
    columns = {"input_ids": [[5, -100, 1], []], "pair": [{"en": "yes", "he": "כן"}, None], "ok": [True, False]}
    data = pa.table(widths | columns | {"score": pa.array([0.5, -2], pa.float32()), "mean": [0.1, 3.0]})
    pq.write_table(data.append_column("day", [[datetime.date(2024, 2, 29), None]]), "a.parquet")
    first, second = data.to_pylist()
    assert read("a.parquet", "--rows") == [first | {"day": "2024-02-29"}, second | {"day": None}]
    assert 'row 1: "input_ids" is a list' in refusal("a.parquet", "--column", "input_ids")
    assert '"input_ids", "pair"' in refusal("a.parquet") and "data.text_column" in refusal("a.parquet")


def test_parquet_values_are_spelt_as_python_prints_them(duckdb):
    moment = datetime.datetime(2024, 2, 29, 13, 5, 9)
    values = [
        moment.date(),
        moment,
        moment.time(),
        decimal.Decimal("12.50"),
        decimal.Decimal("0.50"),
        decimal.Decimal("-0.05"),
    ]
    columns = {f"c{i}": [value] for i, value in enumerate(values)}
    columns |= {"bytes": ["café".encode()], "zoned": [moment.replace(tzinfo=datetime.UTC)]}
    texts = dict(zip(columns, [*map(str, values), "café", "2024-02-29 13:05:09+00"], strict=True))
    nested = {"all": [[{'a "b"': {name: column[0] for name, column in columns.items()}, "n": 1}]]}
    others = {"map": pa.array([[(1, moment.date())]], pa.map_(pa.int8(), pa.date32())), "raw": [b"a\xff"]}
    pq.write_table(pa.table(columns | nested | others), "a.parquet")
    expected = texts | {"all": [{'a "b"': texts, "n": 1}], "map": {"1": "2024-02-29"}, "raw": "a\\xff"}
    assert json.loads(run("a.parquet", "--rows", env={"TZ": "Asia/Tokyo"}).stdout) == expected

    rng = random.Random(0)
    reals = [0.1, 3.0, -0.0, 1e-5, 1e16, 1e5] + [rng.uniform(-1, 1) * 10.0 ** rng.randint(-9, 20) for _ in range(200)]
    columns = {"f": pa.array(reals, pa.float32()), "d": reals, "u": pa.array([2**64 - 1] * len(reals), pa.uint64())}
    pq.write_table(pa.table(columns), "a.parquet")
    lines = [json.dumps({"f": float(str(np.float32(real))), "d": real, "u": 2**64 - 1}) for real in reals]
    assert run("a.parquet", "--rows").stdout.decode().splitlines() == lines


def test_parquet_columns_are_matched_as_in_csv(duckdb):
    columns = {"meta": [{"a": [1], "b": 2}], "Text": ["upper"], "text": ["lower"], "file_row_number": [0]}
    pq.write_table(pa.table({name: column * 4 for name, column in columns.items()}), "a.parquet")
    assert read("a.parquet", "--slices", 2) == ["lower"] * 4 and read("a.parquet", "--column", "Text") == ["upper"] * 4
    assert list(read("a.parquet", "--rows")[0]) == list(columns)
    assert "more than one column" in refusal("a.parquet", "--column", "TEXT")


def test_parquet_names_stay_text(duckdb):
    column = 'it\'s "text"; --'
    Path("text=other").mkdir()
    for name in ("text=other/it's [a]*.parquet.gz", "text=other/it's a.parquet.gz"):
        pq.write_table(pa.table({column: [name]}), name)
    name = "text=other/it's [a]*.parquet.gz"
    assert read(name, "--column", column) == [name]
    assert read(name, "--rows") == [{column: name}]


def test_damaged_parquet(duckdb):
    pq.write_table(pa.table({"text": documents(0, 9000)}), "a.parquet", row_group_size=3000, compression="gzip")
    stored = Path("a.parquet").read_bytes()
    assert "cut short" in refusal(write("cut.parquet", stored[:-9]))
    assert "not Parquet" in refusal(write("text.parquet", "just some lines\nof text\n"))
    last = pq.read_metadata("a.parquet").row_group(2).column(0).data_page_offset
    assert "damaged" in refusal(write("holed.parquet", stored[:last] + b"\xff" * 64 + stored[last + 64 :]))


def test_without_duckdb_the_message_says_how_to_get_it():
    pq.write_table(pa.table({"text": ["one"]}), "a.parquet")
    done = run("a.parquet", env={"PAWL_DUCKDB": "absent"})
    assert done.returncode == 1 and b"libduckdb=" in done.stderr and done.stderr.count(b"\n") == 1
