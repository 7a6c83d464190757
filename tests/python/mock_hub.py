"""A hub on the loopback interface, faithful enough for huggingface_hub itself, that can be told to misbehave."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 3
LARGE = 2000  # files from this size are kept in LFS


def entry(path, data):
    found = {"type": "file", "path": path, "size": len(data)}
    found["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if len(data) >= LARGE:
        found["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return found


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, cut_at=None, pause=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])
            if pause and pause.wait(20):
                self.wfile.write(body[cut_at:])

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, dict(self.headers)))
        fault = next((queue.pop(0) for word, queue in hub.faults.items() if word in self.path and queue), {})
        if self.headers.get("Authorization") in hub.expired:
            return self.answer(401, b"no")
        if "wait" in fault:
            fault["wait"].wait(20)
        if "status" in fault:
            return self.answer(fault["status"], b"no", fault.get("headers"))
        if "redirect" in fault:
            return self.answer(302, headers={"Location": fault["redirect"] + self.path})
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        if parts[0] == "api":
            parts.pop(0)
        elif parts[0] != "datasets":
            parts.insert(0, "models")
        name, (verb, revision, *rest) = "/".join(parts[:3]), parts[3:]
        commit = hub.refs.get((name, revision), revision)
        if (name, commit) not in hub.commits:
            return self.answer(404)
        files, path = hub.commits[name, commit], "/".join(rest)
        if verb == "revision":
            self.answer(200, json.dumps({"id": "/".join(parts[1:3]), "sha": commit}).encode())
        elif verb == "tree":
            self.list_folder(files, path + "/" if path else "", fault)
        elif path in files:
            self.send_file(path, files[path], commit, fault)
        else:
            self.answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def list_folder(self, files, prefix, fault):
        query = parse_qs(urlsplit(self.path).query)
        entries = {}
        for path in reversed([path for path in files if path.startswith(prefix)]):
            folder, below, _ = path.removeprefix(prefix).partition("/")
            if below:
                entries[folder] = {"type": "directory", "path": prefix + folder, "oid": "0" * 40, "size": 0}
            if not below or query["recursive"][0].lower() == "true":
                entries[path] = entry(path, files[path])
        start = int(query.get("cursor", [0])[-1])
        listing = fault.get("entries", list(entries.values()))
        link = f'<{fault.get("next", self.server.url)}{self.path}&cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if start + PAGE < len(listing) else {}
        self.answer(200 if listing else 404, json.dumps(listing[start : start + PAGE]).encode(), headers)

    def send_file(self, path, data, commit, fault):
        described = entry(path, data)
        headers = {"ETag": f'"{described.get("lfs", described)["oid"]}"', "X-Repo-Commit": commit}
        start = 0 if fault.get("no_ranges") else int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.answer(
            206 if start else 200, fault.get("body", data)[start:], headers, fault.get("cut_at"), fault.get("pause")
        )


class MockHub(ThreadingHTTPServer):
    """`faults` maps a word of the URL to what goes wrong with the next requests that hold it."""

    def __init__(self, like=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.refs, self.commits = (like.refs, like.commits) if like else ({}, {})
        self.requests, self.faults, self.expired = [], {}, set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def publish(self, name, files, revision="main"):
        """`name` is "models/OWNER/NAME" or "datasets/OWNER/NAME". Returns the commit."""
        commit = self.refs[name, revision] = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[name, commit] = files
        return commit

    def downloads(self):
        gets = [path for method, path, _ in self.requests if method == "GET" and "/resolve/" in path]
        return [unquote(path.rsplit("/", 1)[1]) for path in gets]

    def headers(self, name, word=""):
        return [headers.get(name) for _, path, headers in self.requests if word in path]
