"""Archives and globs, against Python's zipfile, tarfile and glob."""

import glob
import gzip
import io
import json
import os
import random
import re
import resource
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, pawl, pawl_json, refusal, run_command

MEMBERS = {
    "set/train/b.txt": b"bee\n" * 3000,
    "set/train/\u00e9t\u00e9.txt": b"summer\n",
    "set/train/a.jsonl": b'{"text": "ay"}\n',
    "set/valid.txt": b"held out\n",
    "set/README.md": b"paperwork\n",
    "set/cover.png": b"\x89PNG",
    "set/.DS_Store": b"\0",
    "set/model/tokenizer_config.json": b"{}",
    "set/model/merges.txt": b"a b\n",
    "__MACOSX/set/._valid.txt": b"\0",
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))


def run(name, *flags, **options):
    command = [BUILD / "print_listing", name, *flags]
    return run_command(command, capture_output=True, text=True, errors="surrogateescape", **options)


def listed(name, *flags, **options):
    done = run(name, *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def contents(name, split="train"):
    return [(path, Path(local).read_bytes()) for path, local in listed(name)[split].items()]


def refused(name, *flags):
    done = run(name, *flags)
    assert done.returncode == 2 and done.stderr.count("\n") == 1, done.stderr + done.stdout
    return done.stderr


def write_files(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


def pack(name, members, method=zipfile.ZIP_DEFLATED):
    Path(name).parent.mkdir(exist_ok=True)
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(name, "w", method) as archive:
            for member, data in members.items():
                archive.writestr(member, data)
    else:
        compression = {".tgz": "gz", ".gz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(Path(name).suffix, "")
        with tarfile.open(name, f"w:{compression}") as archive:
            for member, data in members.items():
                header = tarfile.TarInfo(member)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    if name.endswith(".zst"):
        import pyarrow

        Path(name).write_bytes(pyarrow.compress(Path(name).read_bytes(), "zstd", asbytes=True))
    return Path(name).read_bytes()


@pytest.mark.parametrize("name", ["d.zip", "D.ZIP", "d.tar", "d.tgz", "d.tar.gz", "d.tar.bz2", "d.tar.xz", "d.tar.zst"])
def test_an_archive_stands_for_the_folder_of_its_members(name):
    pack(name, MEMBERS)
    write_files("folder", MEMBERS)
    for split in ("train", "validation"):
        expected = [(path.replace("folder", name), data) for path, data in contents("folder", split)]
        assert contents(name, split) == expected and len(expected) == (3 if split == "train" else 1)
    assert list(listed(name)["left_out"]) == [f"{name}/set/cover.png"]


def test_archives_are_found_in_folders_globs_and_each_other():
    inner = pack("inner.zip", {"c.txt": b"c\n"})
    pack("d/train.zip", {"a.txt": b"a\n", "more.zip": inner})
    pack("d/test.tgz", {"b.txt": b"b\n"})
    for name in ("d", "d/*"):
        assert contents(name) == [("d/train.zip/a.txt", b"a\n"), ("d/train.zip/more.zip/c.txt", b"c\n")]
        assert list(listed(name)["test"]) == ["d/test.tgz/b.txt"]
    assert contents("d/test.tgz") == [("d/test.tgz/b.txt", b"b\n")]


def test_a_name_can_lead_into_an_archive():
    pack("d.zip", MEMBERS | {"set/x.en": b"cat\n", "set/x.de": b"Katze\n", "set/y.src": b"a\n", "set/y.tgt": b"b\n"})
    assert contents("d.zip/set/valid.txt") == [("d.zip/set/valid.txt", b"held out\n")]
    assert len(contents("d.zip/set/train")) == 3
    assert [path for path, _ in contents("*.zip/**/*.jsonl")] == ["./d.zip/set/train/a.jsonl"]
    assert "d.zip/**/*.{en,de}" in refused("d.zip", "--pairs")
    assert list(listed("d.zip/**/*.{en,de}", "--pairs")["train"]) == ["d.zip/set/x.en"]
    assert list(listed("d.zip/set/y.src", "--pairs")["train"]) == ["d.zip/set/y.src"]
    assert "no file matches" in refused("d.zip/absent.txt")


def test_an_archive_beside_its_own_contents_is_not_read_twice():
    files = {"a.txt": b"a\n", "b.txt": b"b\n"}
    for folder in ("here", "below/data"):
        write_files(folder, files)
        pack(f"{Path(folder).parts[0]}/data.tar.gz", files | {"c.txt": b"c\n"})
        assert sorted(data for _, data in contents(Path(folder).parts[0])) == [b"a\n", b"b\n", b"c\n"]
    write_files("set", {"train.csv": b"text\na\n", "model.tar.gz": b"never opened"})
    assert list(listed("set")["left_out"]) == ["set/model.tar.gz"]


@pytest.mark.parametrize("name", ["d.zip", "d.tar"])
def test_no_member_is_written_outside_the_cache_entry(name, tmp_path):
    names = [
        "../../../../up.txt",
        f"{tmp_path}/absolute.txt",
        "back\\..\\slash.txt",
        "a",
        "a/b.txt",
        "x" * 300 + ".txt",
    ]
    pack(name, {member: b"text\n" for member in names})
    if name == "d.tar":
        with tarfile.open(name, "a") as archive:
            link = tarfile.TarInfo("link.txt")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / name)
            archive.addfile(link)
    assert [data for _, data in contents(name)] == [b"text\n"] * len(names)
    (entry,) = Path("cache/pawl/archives").glob("[0-9]*")
    assert {path.parent for path in Path().rglob("*.txt")} == {entry}
    assert list(listed(name)["left_out"]) == (["d.tar/link.txt"] if name == "d.tar" else [])


def test_names_in_an_old_encoding_are_kept():
    Path("d.zip").write_bytes(pack("d.zip", {"cafX.txt": b"a\n", "b.txt": b"b\n"}).replace(b"cafX", b"caf\x82"))
    pack("d.tar", {"caf\udce9.txt": b"a\n", "b.txt": b"b\n"})
    for name in ("d.zip", "d.tar"):
        assert [data for _, data in contents(name)] == [b"b\n", b"a\n"]


@pytest.mark.parametrize("name", ["d.zip", "d.tar.gz", "d.tar.bz2", "d.tar.xz"])
def test_damage_is_refused_or_changes_no_text(name):
    rng = random.Random(1)
    members = {f"{i}.txt": rng.randbytes(400).hex().encode() for i in range(3)}
    whole = pack(name, members)
    for _ in range(12):
        at = rng.randrange(8, len(whole))
        Path(name).write_bytes(whole[:at])
        assert name in refused(name)
        Path(name).write_bytes(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
        if run(name).returncode == 0:
            assert [data for _, data in contents(name)] == list(members.values())
        else:
            assert name in refused(name)


def test_a_tar_must_be_whole():
    whole = pack("d.tar", {"a.txt": b"a\n", "b.txt": b"b\n"})
    for length in (0, 100, 513, 1024, 1100, 2048):
        Path("d.tar").write_bytes(whole[:length])
        assert "cut short" in refused("d.tar")
    packed = gzip.compress(whole + bytes(1 << 20))
    Path("d.tgz").write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert "damaged gzip" in refused("d.tgz")
    Path("d.tar").write_bytes(whole + pack("more.tar", {"c.txt": b"c\n", "a.txt": b"newer\n"}))
    assert [data for _, data in contents("d.tar")] == [b"newer\n", b"b\n", b"c\n"]


def test_encrypted_and_boundless_archives_are_refused():
    data = bytearray(pack("d.zip", {"a.txt": b"a" * 40}))
    data[6] |= 1
    data[data.index(b"PK\1\2") + 8] |= 1
    Path("d.zip").write_bytes(data)
    assert "is encrypted" in refused("d.zip")
    header = tarfile.TarInfo("a.txt")
    header.size = 2 << 30
    Path("d.tgz").write_bytes(gzip.compress(header.tobuf() + bytes(1 << 20)))
    assert "expands to more than 1" in refused("d.tgz")
    nested = b"a\n"
    for depth in range(4):
        nested = pack("d.zip", {"inner.zip" if depth else "a.txt": nested})
    assert "inside 3 others" in refused("d.zip")


def test_an_archive_is_unpacked_once_and_again_if_the_cache_is_lost():
    text = b"0123456789\n" * 400_000
    pack("d.tar", {"a.txt": text})
    assert "unpacking d.tar" in run("d.tar").stderr
    shutil.copy("d.tar", "copy.tar")
    assert "unpacking" not in run("copy.tar").stderr
    (local,) = listed("d.tar")["train"].values()
    for lose in (lambda: os.truncate(local, 5), lambda: os.remove(local), lambda: shutil.rmtree("cache")):
        lose()
        assert contents("d.tar") == [("d.tar/a.txt", text)]
    before = os.stat("d.tar")
    pack("d.tar", {"a.txt": text.replace(b"5", b"x")})
    os.utime("d.tar", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert b"5" not in contents("d.tar")[0][1]


def test_more_archives_than_the_soft_limit_on_open_files():
    for i in range(60):
        pack(f"d/{i}.zip", {"a.txt": b"%d\n" % i})
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert len(listed("d", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, hard)))["train"]) == 60


def test_a_glob_matches_what_pythons_does():
    rng = random.Random(2)
    for _ in range(80):
        folders = rng.choices(["a", "b", "ab", ".h"], k=rng.randrange(4))
        name = rng.choice(["x", "xy", "README", ".z"]) + rng.choice([".py", ".txt", ".md", ".xml"])
        write_files("d", {"/".join([*folders, name]): b"text\n"})
    for _ in range(40):
        folders = rng.choices(["*", "**", "a*", "?", "[ab]", "a"], k=rng.randrange(3))
        pattern = "/".join(["d", *folders, rng.choice(["*.py", "x*", "README*", "*.[mx]*l", "x?.*", "*.md"])])
        expected = sorted(set(glob.glob(pattern, recursive=True)))
        assert list(listed(pattern)["train"]) == expected if expected else "no file matches" in refused(pattern)


def test_a_run_is_the_same_from_an_archive_and_resumes_without_the_cache():
    lines = [line for line in (ROOT / "LICENSE").read_bytes().splitlines(keepends=True) if line.strip()]
    members = {
        "set/a.txt": b"".join(lines[20::2]),
        "set/b.md": b"".join(lines[21::2]),
        "set/eval.txt": b"".join(lines[:20]),
    }
    write_files(".", members)
    pack("set.zip", members)
    recipe = "model.name=t5-tiny vocab.size=200 data.input_length=32 optim.batch_size=4 optim.total_steps=4 threads=1"
    pawl("train", *recipe.split(), "data.train=set", "out=folder")
    pawl("train", *recipe.split(), "data.train=set.zip", "out=packed", "stop.step=2")
    shutil.rmtree("cache")
    pawl("train", *recipe.split(), "data.train=set.zip", "out=packed")
    assert Path("packed/model/model.safetensors").read_bytes() == Path("folder/model/model.safetensors").read_bytes()


def test_the_advice_for_two_languages_leads_to_their_pairs():
    pack("d.tgz", {"train.en": b"cat\ndog\n", "train.de": b"Katze\nHund\n"})
    assert "add task=ft" in refusal("inspect", "d.tgz")
    name = re.search(r"write '(.*?)' for de to en", refusal("inspect", "d.tgz", "task=ft"))[1]
    shown = pawl("inspect", name).stdout
    assert re.findall(r'(source|target) +"(\w+)"', shown)[:2] == [("source", "Katze"), ("target", "cat")]


def test_inspect_counts_what_is_read_and_what_is_left_out():
    files = {f"src/{i}.py": b"x = %d\n" % i for i in range(30)}
    write_files("d", files | {"package.json": b'{\n "name": "x"\n}\n', "logo.png": b"", "Turing test.txt": b"a\n"})
    (found,) = pawl_json("inspect", "d")
    assert (found["files"], found["held_out_files"], found["left_out_files"]) == (31, 0, 2)
