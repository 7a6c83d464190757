"""Models and data sets from the hub: faults against a server on loopback, and one real download."""

import fnmatch
import gzip
import json
import os
import random
import shutil
import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Process, pawl, preloading, refusal, run_command, wait_until
from huggingface_hub import HfFileSystem, hf_hub_download, scan_cache_dir, snapshot_download
from mock_hub import MockHub, entry

TOKEN = "hf_madeUpForThisTest"
WEIGHTS = random.Random(0).randbytes(300_000)
SMALL = {"config.json": b"{}", "spiece.model": b"pieces" * 500, "tokenizer_config.json": b"{ }"}
UNWANTED = {"README.md": b"hello", "tf_model.h5": b"other", "onnx/config.json": b"[]", "pytorch_model.bin": b"older"}
WITH_WEIGHTS = SMALL | {"model.safetensors": WEIGHTS, "README.md": b"hello"}  # the card names their licence
MODEL = SMALL | UNWANTED | {"model.safetensors": WEIGHTS}
BUSY = {"status": 503, "headers": {"Retry-After": 0}}
SHARD = 10_000
SHARDS = {f"en/c4-train.{i:05}.json.gz": bytes([i]) * SHARD for i in range(5)}
OTHERS = {"README.md": b"hello", "en/c4-validation.json.gz": b"v", "en/old/c4-train.a b#.json": b"o", "he/a.txt": b"h"}


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) and name != "HF_ENDPOINT":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))


@pytest.fixture
def hub(own_home, monkeypatch):
    with MockHub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.publish("models/me/tiny", MODEL)
        server.publish("datasets/me/c4", SHARDS | OTHERS)
        yield server


class Client(Process):
    def __init__(self, cache_bytes=10 * SHARD, **env):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        super().__init__([BUILD / "hub_client", str(cache_bytes)], env=os.environ | env, **pipes)

    def ask(self, line):
        print(line, file=self.stdin)
        return json.loads(self.stdout.readline())

    def get(self, line):
        answer = self.ask(line)
        assert "error" not in answer, answer
        return answer["result"]


def ask(line, **env):
    with Client(**env) as client:
        return client.ask(line)


def fetched(line, **env):
    with Client(**env) as client:
        return {path.name: path.read_bytes() for path in Path(client.get(line)).iterdir()}


def cached_shards():
    # Unlike Path.rglob, os.walk passes over a folder that is evicted while it looks.
    names = [name for _, _, files in os.walk("home/assets") for name in files]
    return sorted(int(name.split(".")[1]) for name in fnmatch.filter(names, "c4-train.*.gz"))


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    assert fetched("config me/tiny") == SMALL
    assert fetched("weights me/tiny") == fetched("weights me/tiny") == WITH_WEIGHTS
    assert sorted(hub.downloads()) == sorted(WITH_WEIGHTS)


@pytest.mark.parametrize("index", ["model.safetensors.index.json", "pytorch_model.bin.index.json"])
def test_shards_follow_their_index(hub, index):
    def publish(*names):
        files = SMALL | {"one": b"1", "two": b"2", index: json.dumps({"weight_map": dict(enumerate(names))}).encode()}
        hub.publish("models/me/big", files | {"stale": b"3"})
        return files

    for name, words in [
        ("../../escaped", "leaves its folder"),
        ("/escaped", "leaves its folder"),
        ("three", "not have"),
    ]:
        publish("one", name)
        answer = ask("weights me/big")
        assert answer["status"] == 2 and words in answer["error"]
    files = publish("one", "two", "one")
    assert fetched("weights me/big") == fetched("weights me/big", HF_HUB_OFFLINE="1") == files


@pytest.mark.parametrize("lie", [{"path": "../config.json"}, {"path": "/config.json"}, {"oid": "../" * 13 + "x"}])
def test_a_listing_cannot_leave_the_cache(hub, lie):
    hub.faults["/tree/"] = [{"entries": [entry("config.json", b"{}") | lie]}]
    assert ask("config me/tiny")["status"] == 2
    assert not hub.downloads()


def test_huggingface_hub_reads_our_cache(hub):
    folder = ask("weights me/tiny")["result"]
    found = hf_hub_download("me/tiny", "model.safetensors", cache_dir="home/hub", local_files_only=True)
    assert Path(found).parent.samefile(folder)
    scan = scan_cache_dir("home/hub")
    assert not scan.warnings and scan.size_on_disk == sum(map(len, WITH_WEIGHTS.values()))


def test_we_read_huggingface_hubs_cache(hub):
    options = dict(cache_dir="theirs", endpoint=hub.url, token=False)
    folder = snapshot_download("me/tiny", **options)
    shard = hf_hub_download("me/c4", min(SHARDS), repo_type="dataset", **options)
    hub.requests.clear()
    assert Path(ask("weights me/tiny", HF_HUB_CACHE="theirs", HF_HUB_OFFLINE="yes")["result"]).samefile(folder)
    assert not hub.requests
    with Client(HF_HUB_CACHE="theirs") as client:
        assert Path(client.get("weights me/tiny")).samefile(folder)
        client.get("open hf://datasets/me/c4/en/c4-train.*")
        assert Path(client.get("acquire 0")).samefile(shard) and client.get("release 0")
    assert not hub.downloads() and Path(shard).exists()


def test_revisions(hub):
    first = hub.refs["models/me/tiny", "main"]
    assert fetched("config me/tiny") == SMALL
    hub.publish("models/me/tiny", {"config.json": b"new"})
    hub.publish("models/me/tiny", {"config.json": b"proposed"}, "refs/pr/1")
    assert fetched("config me/tiny") == {"config.json": b"new"}
    assert fetched("config me/tiny@refs/pr/1") == {"config.json": b"proposed"}
    assert fetched(f"config me/tiny@{first}") == SMALL
    assert "neither model.safetensors" in ask("weights me/tiny")["error"]
    for name in ("me/tiny@../../x", "me/../tiny", "a/b/c", "me/tiny@"):
        assert "not a hub id" in ask(f"config {name}")["error"]


def test_the_cache_stands_in_for_the_network(hub):
    assert "HF_HUB_OFFLINE" in ask("config me/tiny", HF_HUB_OFFLINE="1")["error"]
    folder = ask("config me/tiny")["result"]
    assert ask("weights me/tiny", HF_HUB_OFFLINE="1")["status"] == 2
    hub.faults["/"] = [BUSY]
    answer = ask("config me/tiny")
    assert answer["result"] == folder and "using the copy in the cache" in answer["warning"]


@pytest.mark.parametrize("status, words", [(404, "check the spelling"), (401, "HF_TOKEN"), (403, "HF_TOKEN")])
@pytest.mark.parametrize("where", ["/api/", "/resolve/"])
def test_a_refusal_is_one_sentence(hub, status, words, where):
    hub.faults[where] = [{"status": status}] * 2
    said = refusal("convert", "me/tiny", "out", env={"HF_TOKEN": TOKEN})
    assert said.count("\n") == 1 and "me/tiny" in said and words in said and TOKEN not in said
    assert not Path("out").exists() and not list(Path().rglob("*.incomplete"))


def test_passing_faults_are_retried(hub):
    hub.faults = {"/revision/": [{"status": 500}, BUSY], "model.s": [{"status": 429, "headers": {"Retry-After": 1}}]}
    start = time.monotonic()
    answer = ask("weights me/tiny")
    assert Path(answer["result"], "model.safetensors").read_bytes() == WEIGHTS
    assert time.monotonic() - start >= 1.25 and "trying again in 1 s" in answer["note"]


def test_lasting_faults_fail(hub):
    hub.faults["/"] = [BUSY] * 5 + [{"status": 429, "headers": {"RateLimit": '"api";r=0;t=7200'}}]
    answer = ask("config me/tiny")
    assert answer["status"] == 1 and "503" in answer["error"]
    assert "2.0 hours" in ask("config me/tiny")["error"]


def test_a_cut_body_is_resumed_even_by_another_process(hub):
    hub.faults["model.s"] = [{"cut_at": 1000}] + [BUSY] * 4 + [{"cut_at": 500}]
    assert ask("weights me/tiny")["status"] == 1
    assert not list(Path().rglob("model.safetensors"))
    assert fetched("weights me/tiny")["model.safetensors"] == WEIGHTS
    assert hub.headers("Range", "model.s") == [None] + ["bytes=1000-"] * 5 + ["bytes=1500-"]


def test_a_server_that_cannot_resume(hub):
    hub.faults["model.s"] = [{"cut_at": 1000}, {"no_ranges": True}]
    assert fetched("weights me/tiny")["model.safetensors"] == WEIGHTS
    assert hub.downloads().count("model.safetensors") == 2


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_wrong_bytes_are_never_kept(hub, name):
    wrong = {"body": MODEL[name][:-1] + b"?"}
    hub.faults["/" + name] = [wrong, wrong, {"body": MODEL[name] + b"?"}, wrong]
    assert "wrong checksum" in ask("weights me/tiny")["error"]
    assert not list(Path().rglob(name)) and not list(Path().rglob("*.incomplete"))
    assert "sent more" in ask("weights me/tiny")["error"]
    assert fetched("weights me/tiny")[name] == MODEL[name]


def test_a_cut_file_in_the_cache_is_fetched_again(hub):
    os.truncate(Path(ask("weights me/tiny")["result"], "model.safetensors"), 10)
    assert fetched("weights me/tiny")["model.safetensors"] == WEIGHTS


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, from_file):
    Path("token").write_text(TOKEN + "\r\n")
    with MockHub(like=hub) as elsewhere:
        hub.faults = {
            "model.s": [{"redirect": hub.url}, {"redirect": elsewhere.url}],
            "/tree/": [{"next": elsewhere.url}],
        }
        files = fetched("weights me/tiny", **({"HF_TOKEN_PATH": "token"} if from_file else {"HF_TOKEN": TOKEN}))
    assert files["model.safetensors"] == WEIGHTS and elsewhere.downloads() == ["model.safetensors"]
    assert set(hub.headers("Authorization")) == {f"Bearer {TOKEN}"}
    assert elsewhere.headers("Authorization", "/tree/") and set(elsewhere.headers("Authorization")) == {None}
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path("home").rglob("*") if path.is_file())


def test_two_processes_share_one_download(hub):
    large = WEIGHTS * 15
    hub.publish("models/me/large", {"model.safetensors": large})
    go = threading.Event()
    hub.faults["model.s"] = [{"wait": go}]
    with Client() as first, Client() as second:
        for client in (first, second):
            print("weights me/large", file=client.stdin)
        wait_until(lambda: len(hub.headers("Host", "/tree/")) == 2 and hub.downloads())
        go.set()
        for answer in (json.loads(client.stdout.readline()) for client in (first, second)):
            assert Path(answer["result"], "model.safetensors").read_bytes() == large
    assert hub.downloads() == ["model.safetensors"]
    assert ask("weights me/large", HF_HOME="another")["done"] == len(large)


def draft_sizes():
    return sorted(path.stat().st_size for path in Path("home").rglob("*.incomplete"))


@pytest.mark.parametrize("winner", [0, 1])
def test_locks_that_exclude_nobody_cost_only_a_second_download(hub, winner):
    lustre = preloading("int flock(int descriptor, int how) { return 0; }")
    pauses = [threading.Event(), threading.Event()]
    hub.faults["model.s"] = [{"cut_at": 1000, "pause": pause} for pause in pauses]
    assert fetched("config me/tiny") == SMALL
    with Client(**lustre) as first, Client(**lustre) as second:
        for count, client in enumerate((first, second), 1):
            print("weights me/tiny", file=client.stdin)
            wait_until(lambda count=count: draft_sizes() == [1000] * count)
        for number in (winner, 1 - winner):
            pauses[number].set()
            answer = json.loads((first, second)[number].stdout.readline())
            assert Path(answer["result"], "model.safetensors").read_bytes() == WEIGHTS
    assert hub.downloads().count("model.safetensors") == 2 and not draft_sizes()


def test_a_killed_download_is_resumed(hub):
    hub.faults["model.s"] = [{"cut_at": 1000, "pause": threading.Event()}]
    assert fetched("config me/tiny") == SMALL
    with Client() as client:
        print("weights me/tiny", file=client.stdin)
        wait_until(lambda: draft_sizes() == [1000])
        client.kill()
    assert fetched("weights me/tiny")["model.safetensors"] == WEIGHTS
    assert hub.headers("Range", "model.s") == [None, "bytes=1000-"] and not draft_sizes()


def test_files_are_copied_where_there_are_no_links(hub):
    no_links = preloading("#include <errno.h>\nint symlink(const char *a, const char *b) { errno = EPERM; return -1; }")
    assert fetched("weights me/tiny", **no_links) == WITH_WEIGHTS
    assert not any(path.is_symlink() for path in Path("home").rglob("*"))
    assert hf_hub_download("me/tiny", "model.safetensors", cache_dir="home/hub", local_files_only=True)


def test_an_expired_token_does_not_hide_a_public_model(hub):
    hub.expired.add(f"Bearer {TOKEN}")
    answer = ask("weights me/tiny", HF_TOKEN=TOKEN)
    assert Path(answer["result"], "model.safetensors").read_bytes() == WEIGHTS
    assert "rejected the token" in answer["warning"] and TOKEN not in answer["warning"]


def test_a_gated_listing_is_asked_for_again(hub):
    hub.faults["/tree/"] = [{"entries": [entry("he/a.txt", b"h") | {"oid": "*" * 40}]}]
    assert "set HF_TOKEN" in ask("open hf://datasets/me/c4/he/*")["error"]
    assert not list(Path("home").rglob("*.json"))
    assert ask("open hf://datasets/me/c4/he/*", HF_TOKEN=TOKEN)["result"] == ["he/a.txt"]


def test_a_file_beyond_plain_http_is_refused_at_once(hub):
    hub.faults["/tree/"] = [{"entries": [entry("model.safetensors", WEIGHTS) | {"size": 50 * 10**9 + 1}]}]
    assert "Xet" in ask("weights me/tiny")["error"] and not hub.downloads()


def test_each_variable_for_certificate_authorities(hub, monkeypatch):
    variables = dict(SSL_CERT_FILE="ca/a.pem", SSL_CERT_DIR="ca", REQUESTS_CA_BUNDLE="ca", CURL_CA_BUNDLE="ca/a.pem")
    for name in variables:
        monkeypatch.delenv(name, raising=False)
    Path("ca").mkdir()
    request = (
        "req -x509 -newkey ed25519 -nodes -keyout key -out ca/a.pem -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    for command in (request, "rehash ca"):
        run_command(["openssl", *command.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca/a.pem", "key")
    with MockHub(like=hub, tls=tls) as secure:
        secure.publish("models/me/one", {"config.json": b"{}"})
        monkeypatch.setenv("HF_ENDPOINT", secure.url)
        assert "certificate" in ask("config me/one")["error"]
        for name, path in variables.items():
            assert fetched("config me/one", HF_HOME=name, **{name: path}) == {"config.json": b"{}"}


def test_a_real_download(hub_model, request):
    theirs = hub_model("google-t5/t5-small", weights=False)
    request.getfixturevalue("own_home")
    ours = fetched("config google-t5/t5-small")
    assert {"config.json", "spiece.model"} <= ours.keys()
    assert all(data == (theirs / name).read_bytes() for name, data in ours.items())


@pytest.mark.parametrize("pattern", ["en/c4-train.*", "en/c4-train.0000[13].*", "*/*.txt", "**/c4-train.*", "en/**"])
def test_patterns_match_as_in_huggingface_hub(hub, pattern):
    system = HfFileSystem(endpoint=hub.url, token=False, skip_instance_cache=True)
    found = system.glob(f"datasets/me/c4@main/{pattern}", detail=True)
    expected = sorted(path.split("/", 3)[3] for path, info in found.items() if info["type"] == "file")
    assert expected and ask(f"open hf://datasets/me/c4/{pattern}")["result"] == expected


def test_addresses(hub):
    hub.publish("datasets/me/c4", {"en/0.parquet": b"p"}, "refs/convert/parquet")
    assert ask("open hf://datasets/me/c4")["result"] == sorted(SHARDS | OTHERS)
    assert ask("open hf://datasets/me/c4/he/")["result"] == ask("open hf://datasets/me/c4/he/a.txt")["result"]
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet"):
        assert ask(f"open hf://datasets/me/c4@{revision}/en")["result"] == ["en/0.parquet"]
    for rest in ("datasets/me/c4/en/*.csv", "datasets/me/c4/fr", "datasets/me/c5", "me/c4", "datasets/me/c4/../x", ""):
        assert ask(f"open hf://{rest}")["status"] == 2
    with Client() as client:
        client.get("open hf://datasets/me/c4/en/old")
        assert Path(client.get("acquire 0")).read_bytes() == b"o"


def test_a_pinned_data_set_needs_no_network(hub):
    url = "hf://datasets/me/c4/en/c4-train.*"
    first = ask(f"open {url}")
    hub.publish("datasets/me/c4", {"en/c4-train.new": b"new"})
    assert ask(f"open {url}")["result"] == ["en/c4-train.new"]
    hub.requests.clear()
    assert ask(f"open {url} {first['commit']}") == first and not hub.requests


def test_shards_are_fetched_ahead_within_the_limit(hub):
    with Client(cache_bytes=2 * SHARD) as client:
        client.get("open hf://datasets/me/c4/en/c4-train.*")
        for i in range(4):
            assert Path(client.get(f"acquire {i}")).read_bytes() == bytes([i]) * SHARD
            client.get(f"prefetch {i + 1}")
            wait_until(lambda i=i: cached_shards() == [i, i + 1])
            client.get(f"release {i}")
    assert hub.downloads() == [Path(name).name for name in SHARDS]


def test_a_shard_in_use_is_never_removed(hub):
    with Client(cache_bytes=SHARD) as first, Client(cache_bytes=SHARD) as second:
        for client in (first, second):
            client.get("open hf://datasets/me/c4/en/c4-train.*")
        assert first.get("acquire 0") == first.get("acquire 0")
        first.get("release 0")
        second.get("prefetch 2")
        second.get("acquire 1")
        assert cached_shards() == [0, 1]
        second.get("release 1")
        assert cached_shards() == [0]


def test_a_failed_or_stalled_prefetch_harms_nothing(hub):
    never = threading.Event()
    hub.faults = {"00000": [{"status": 404}], "00001": [{"wait": never}]}
    with Client() as client:
        client.get("open hf://datasets/me/c4/en/c4-train.*")
        client.get("prefetch 0")
        client.get("prefetch 1")
        wait_until(lambda: len(hub.downloads()) == 2)
        client.get("acquire 0")
    never.set()
    assert client.returncode == 0 and cached_shards() == [0]


def train(*words, **options):
    recipe = "data.input_length=32 optim.batch_size=8 optim.total_steps=12 optim.warmup_steps=2 threads=1"
    return pawl("train", *recipe.split(), *words, **options)


def test_a_run_streams_a_data_set_and_keeps_to_its_commit(hub):
    lines = [line for line in (ROOT / "LICENSE").read_text().splitlines() if line.strip()]
    rows = [json.dumps({"text": line, "url": "none"}) + "\n" for line in lines]
    shards = {f"en/c4-train.{i:05}.json.gz": gzip.compress("".join(rows[i::4]).encode()) for i in range(4)}
    hub.publish("datasets/me/c4", shards)
    Path("en").mkdir()
    for name, data in shards.items():
        Path(name).write_bytes(data)
    model = ["model.name=t5-tiny", "vocab.size=200"]
    train(*model, "data.train=en", "out=local")

    streamed = [*model, "data.train=hf://datasets/me/c4/en/c4-train.*", "data.cache_gb=0.000005", "out=streamed"]
    hub.faults["00002"] = [{"cut_at": 100}, BUSY]
    train(*streamed, "stop.step=5", env={"HF_TOKEN": TOKEN})
    assert 0 < len(cached_shards()) < len(shards)
    hub.publish("datasets/me/c4", {"en/c4-train.00000.json.gz": gzip.compress(b'{"text": "all new"}')})
    shutil.rmtree("home")
    train(*streamed)
    assert Path("streamed/model/model.safetensors").read_bytes() == Path("local/model/model.safetensors").read_bytes()
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path("streamed").rglob("*") if path.is_file())

    hub.publish("models/me/trained", {path.name: path.read_bytes() for path in Path("local/model").iterdir()})
    fresh = ["model.name=me/trained", "model.random_init=true", "data.train=en", "out=fresh"]
    train(*fresh, "stop.step=1")
    assert "spiece.model" in hub.downloads() and "model.safetensors" not in hub.downloads()
    shutil.rmtree("home")
    hub.requests.clear()
    train(*fresh, "stop.step=2")
    assert not hub.requests
