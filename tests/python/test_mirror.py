"""checkpoint.mirror, through rclone, against SeaweedFS's S3 server and an emulator of Google's, both on loopback."""

import contextlib
import json
import os
import shutil
import socket
import socketserver
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
from conftest import unavailable
from gcp_storage_emulator.server import create_server
from harness import Process, command_output, logged, pawl, refusal, run_command, wait_until
from tiny_runs import ON_TEXT, files_of, write_text

PROGRAMS = f"{Path.home()}/.cache/pawl/buckets/bin:{os.environ['PATH']}"
KEY, SECRET = "test-key", "test-secret-0123456789"
RUN = [*ON_TEXT, "checkpoint.every_steps=2", "checkpoint.keep_last=1", "eval.steps=0", "threads=1", "out=run"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Relay(socketserver.BaseRequestHandler):
    """Passes bytes on, but drops a connection a few bytes into the body of an upload whose path has `server.cut`."""

    def handle(self):
        with socket.create_connection(self.server.target) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=self.answer, args=[upstream], daemon=True).start()
            cuts = False
            while data := self.request.recv(1 << 16):
                if data.startswith(b"PUT "):
                    path = data.split()[1].decode().partition("?")[0]
                    self.server.uploads.append(path)
                    cuts = bool(self.server.cut) and self.server.cut in path
                head, _, body = data.partition(b"\r\n\r\n") if data.startswith(b"PUT ") else (b"", b"", data)
                if cuts and body:
                    upstream.sendall(data[: len(head) + 10])
                    upstream.shutdown(socket.SHUT_RDWR)
                    return
                upstream.sendall(data)

    def answer(self, upstream):
        with contextlib.suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.request.sendall(data)


def rclone(*words):
    options = ["--s3-env-auth", "--s3-provider=Other", f"--s3-endpoint={os.environ['AWS_ENDPOINT_URL']}"]
    return ["rclone", "--quiet", *options, *words]


def bucket_files(folder):
    return set(command_output(rclone("lsf", "-R", "--files-only", f":s3:runs/{folder}"), text=True).split())


def isolate(patch, home, variables):
    """Leaves rclone no credentials, settings or proxies but these."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "RCLONE_")) or "proxy" in name.lower():
            patch.delenv(name)
    usual = {"PATH": PROGRAMS, "HOME": home, "RCLONE_RETRIES": 1, "RCLONE_LOW_LEVEL_RETRIES": 1}
    for name, value in (usual | variables).items():
        patch.setenv(name, str(value))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The relay in front of the server. The environment names it and its keys, so that nothing looks further."""
    if not (shutil.which("weed", path=PROGRAMS) and shutil.which("rclone", path=PROGRAMS)):
        unavailable("SeaweedFS and rclone are not installed")
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    command = ["weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=20"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.peers=none"]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    with pytest.MonkeyPatch.context() as patch, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.target, relay.cut, relay.uploads = True, ("127.0.0.1", ports[0]), None, []
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        isolate(patch, folder, variables)
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        with Process(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as weed:

            def listens():
                with socket.socket() as probe:
                    return probe.connect_ex(relay.target) == 0

            wait_until(listens, weed)
            first_upload = rclone("copy", folder / "s3.json", ":s3:runs/other-files")
            wait_until(lambda: run_command(first_upload, capture_output=True).returncode == 0, weed)
            yield relay
            weed.kill()
        relay.shutdown()


def losses(run):
    return [record["loss"] for record in logged(run)]


def test_an_empty_machine_continues_from_the_last_whole_upload(server):
    write_text()
    pawl(*RUN, "out=unbroken")
    words = [*RUN, "checkpoint.mirror=s3://runs/vanishing"]
    said = pawl(*words, "stop.step=2").stderr
    assert server.uploads[-1] == "/runs/vanishing/checkpoints/step-2/pawl-manifest.json"

    for server.cut in ("step-4/optimizer.safetensors", "step-4/pawl-manifest.json"):
        shutil.rmtree("run")
        said += (last := pawl(*words, "stop.step=4", status=1).stderr)
        assert "restoring the run up to step 2" in last and "s3://runs/vanishing is not up to date" in last
    server.cut = None
    shutil.rmtree("run")
    assert "restoring the run up to step 2" in pawl(*words).stderr
    assert files_of("run/model") == files_of("unbroken/model") and losses("run") == losses("unbroken")
    assert bucket_files("vanishing") == files_of("run").keys() - {".pawl-run"}
    assert SECRET not in said and not any(SECRET.encode() in contents for contents in files_of("run").values())


def test_saves_that_outrun_the_uploads_leave_the_same_checkpoints_in_both_places(server):
    write_text()
    words = ["optim.total_steps=150", "checkpoint.every_steps=1", "checkpoint.keep_every=70", "stop.step=149"]
    assert "not up to date" not in pawl(*RUN, *words, "checkpoint.mirror=s3://runs/quick").stderr
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step-140", "step-149", "step-70"]
    assert bucket_files("quick") == files_of("run").keys() - {".pawl-run"}


def test_a_bucket_keeps_to_its_own_run(server):
    write_text()
    pawl(*RUN, "stop.step=1")
    assert "holds s3.json, which pawl did not write" in refusal(*RUN, "checkpoint.mirror=s3://runs/other-files")
    pawl(*RUN, "stop.step=1", "checkpoint.mirror=s3://runs/kept")
    server.uploads.clear()
    pawl("train", "resume_from=run", "out=branch", "stop.step=2")
    assert "holds another run than branch" in refusal("train", "out=branch", "checkpoint.mirror=s3://runs/kept")
    assert not server.uploads


def test_a_bucket_that_cannot_be_used_is_told_before_step_1(server):
    write_text()
    words = [*RUN, "checkpoint.mirror=s3://runs/refused"]
    said = pawl(*words, status=1, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"}).stderr
    assert "cannot list s3://runs/refused" in said and "wrong-secret" not in said
    assert "needs the program rclone" in refusal(*words, env={"PATH": "/nowhere"})
    assert "hunter2" not in refusal(*RUN, "checkpoint.mirror=s3://me:hunter2@runs/x")
    assert not Path("run").exists()


def test_an_empty_machine_continues_from_google_cloud_storage(monkeypatch):
    if not shutil.which("rclone", path=PROGRAMS):
        unavailable("rclone is not installed")
    (port,) = free_ports(1)
    address = f"127.0.0.1:{port}"
    # Without credentials to look for, rclone asks no other host.
    anonymous = {"RCLONE_GCS_ANONYMOUS": "true", "RCLONE_GCS_ENV_AUTH": "false", "GCE_METADATA_HOST": address}
    isolate(monkeypatch, Path.cwd(), {"RCLONE_GCS_ENDPOINT": f"http://{address}/storage/v1/", **anonymous})
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="runs")
    emulator.start()
    try:
        write_text()
        pawl(*RUN, "out=unbroken")
        words = [*RUN, "checkpoint.mirror=gs://runs/vanishing"]
        pawl(*words, "stop.step=2")
        shutil.rmtree("run")
        assert "restoring the run up to step 2" in pawl(*words).stderr
        assert files_of("run/model") == files_of("unbroken/model") and losses("run") == losses("unbroken")
        with urllib.request.urlopen(f"http://{address}/storage/v1/b/runs/o") as listing:
            stored = {item["name"].removeprefix("vanishing/") for item in json.load(listing)["items"]}
        assert stored == files_of("run").keys() - {".pawl-run"}
        assert "cannot list gs://misspelt" in pawl(*RUN, "checkpoint.mirror=gs://misspelt", "out=new", status=1).stderr
    finally:
        emulator.stop()
