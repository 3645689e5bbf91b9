"""A small Hub and CDN on loopback, which misbehaves as told."""

import hashlib
import json
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO, COMMIT = "lab/corpus", "c0ffee" * 6 + "1234"

# What happens to each data file's successive downloads.
FAULTS = {
    "drop": ["cut"] * 5,
    "drop-twice": ["cut", "cut-at-once"],
    "reset": ["reset"] * 3,
    "no-status": ["hang-up"] * 2,
    "stall": ["stall"],
    "503": ["503"] * 2,
    "429": ["retry-after", "rate-limit"],
    "ignore-range": ["cut", "whole"],
    "expired-url": ["cut-and-expire"],
    "short-clean": ["short"],
    "api-503": [],
    "flip": ["flip"],
    "changed": ["cut-and-change"],
}


class Hub:
    """Serves `folder` as the repo REPO, and as plain files under /plain/."""

    def __init__(self, folder, fault=None, *, repo=REPO, token=None, page=1000, latency=0.0, bytes_per_second=None):
        self.folder, self.fault, self.token, self.page = Path(folder), fault, token, page
        self.repo, self.latency, self.bytes_per_second = repo, latency, bytes_per_second
        self.counts, self.sent = Counter(), Counter()
        self.changed, self.signatures, self.not_before, self.scripts = set(), Counter(), {}, {}
        self.closed, self.lock = threading.Event(), threading.Lock()
        self.asked = []  # each body's file and Range header
        self.held = 0  # the bodies that wait now
        self.held_from, self.released = None, threading.Event()  # bytes from this offset on wait for `released`
        self.refusal = None  # the status and headers of the answer to each resolve
        self.etag = None  # a function that makes each reply's
        self.link_host = None  # of a listing's next page
        self.paths = sorted(p.relative_to(self.folder).as_posix() for p in self.folder.rglob("*") if p.is_file())
        self.entries = {path: self._entry(path) for path in self.paths}
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.cdn = (
            f"http://{host}:{s.server_port}" for host, s in zip(("127.0.0.1", "localhost"), self._servers)
        )

    def _entry(self, path):
        data = (self.folder / path).read_bytes()
        entry = {"type": "file", "path": path, "size": len(data)}
        entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        if not path.endswith((".md", ".jsonl", ".csv")):
            entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        return entry

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def plain_urls(self, suffix=".tar"):
        return [f"{self.url}/plain/{path}" for path in self.paths if path.endswith(suffix)]

    def next_step(self, path):
        with self.lock:
            script = self.scripts.setdefault(path, [] if path.endswith(".md") else list(FAULTS.get(self.fault, [])))
            return script.pop(0) if script else None


def altered(data):
    """Other bytes of the same length, in the middle of a tar's first member."""
    return data[:1000] + bytes([data[1000] ^ 1]) + data[1001:]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass

    def shutdown_request(self, request):
        request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, value=None, **headers):
        body = b"" if value is None else json.dumps(value).encode()
        self.begin(status, Content_Length=len(body), **headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        path = unquote(url.path).replace(f"/datasets/{hub.repo}", f"/datasets/{REPO}")
        self.hub, self.query = hub, parse_qs(url.query) | parse_qs(form)
        time.sleep(hub.latency)
        if path == "/oauth/token":
            return self.answer(200, {"access_token": hub.token, "expires_in": 30 * 86400, "token_type": "bearer"})
        if path.startswith(f"/api/datasets/{REPO}"):
            return self.api(path.removeprefix(f"/api/datasets/{REPO}").strip("/").split("/", 2), url.path)
        if path.startswith(f"/datasets/{REPO}/resolve/"):
            return self.resolve(path.split("/", 6)[6])
        kind, _, name = path[1:].partition("/")
        if kind not in ("plain", "cdn") or name not in hub.entries:
            return self.answer(401 if path.startswith(("/api", "/datasets")) else 404)
        hub.counts["token at cdn"] += kind == "cdn" and "Authorization" in self.headers
        if kind == "cdn" and self.query["Signature"] != [f"s3cr3t{hub.signatures[name]}"]:
            return self.answer(403)
        return self.body(name)

    do_HEAD = do_POST = do_GET

    def api(self, parts, url):
        hub = self.hub
        hub.counts["api"] += 1
        if hub.fault == "api-503" and hub.counts["api"] % 2 and parts[0] == "tree":
            return self.answer(503)
        if parts[0] == "paths-info":
            folders = {path.rpartition("/")[0] for path in hub.paths}
            asked = [
                hub.entries.get(p) or (p in folders and {"type": "directory", "path": p, "oid": "0"})
                for p in self.query["paths"]
            ]
            return self.answer(200, [entry for entry in asked if entry])
        if parts[0] != "tree":
            if parts[1:2] not in ([], ["main"], [COMMIT]):
                return self.answer(404, X_Error_Code="RevisionNotFound")
            return self.answer(200, {"id": REPO, "sha": COMMIT})
        prefix, start = f"{parts[2]}/" if parts[2:] else "", int(self.query.get("cursor", [0])[0])
        below = [path for path in hub.paths if path.startswith(prefix)] if prefix else hub.paths
        more = (
            f'<{hub.link_host or hub.url}{url}?recursive=true&cursor={start + hub.page}>; rel="next"'
            if start + hub.page < len(below)
            else None
        )
        return self.answer(
            200 if below else 404, [hub.entries[path] for path in below[start : start + hub.page]], Link=more
        )

    def resolve(self, name):
        hub = self.hub
        hub.counts["resolve"] += 1
        if hub.refusal:
            return self.answer(hub.refusal[0], **hub.refusal[1])
        if hub.token and name != "README.md" and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401, X_Error_Code="GatedRepo")
        if name not in hub.entries or (hub.fault == "404" and name != "README.md"):
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        entry, location = hub.entries[name], f"{hub.cdn}/cdn/{quote(name)}?Signature=s3cr3t{hub.signatures[name]}"
        linked = f'"{entry.get("lfs", entry)["oid"]}"'
        return self.answer(
            302, Location=location, X_Linked_Etag=linked, X_Linked_Size=entry["size"], X_Repo_Commit=COMMIT
        )

    def body(self, name):
        hub = self.hub
        hub.counts["too early"] += time.monotonic() < hub.not_before.get(name, 0)
        step = hub.next_step(name) if self.command == "GET" else None
        if step in ("retry-after", "rate-limit"):
            hub.not_before[name] = time.monotonic() + 1
            return self.answer(
                429, **({"Retry_After": 1} if step == "retry-after" else {"RateLimit": '"resolvers";r=0;t=1'})
            )
        self.close_connection = step is not None
        if step in ("503", "hang-up"):
            return self.answer(503, Connection="close") if step == "503" else None
        size, etag = hub.entries[name]["size"], f'"{"new" if name in hub.changed else "old"}"'
        etag = hub.etag() if hub.etag else etag
        first, _, last = self.headers.get("Range", "bytes=-").removeprefix("bytes=").partition("-")
        ranged = bool(first) and step != "whole" and self.headers.get("If-Range", etag) == etag
        start, end = (int(first), min(int(last or size) + 1, size)) if ranged else (0, size)
        if ranged and start >= size:
            return self.answer(416, Content_Range=f"bytes */{size}")
        span = f"bytes {start}-{end - 1}/{size}" if ranged else None
        length, closing = None if step == "short" else end - start, "close" if step else None
        self.begin(206 if ranged else 200, ETag=etag, Content_Range=span, Content_Length=length, Connection=closing)
        if self.command == "GET":
            hub.asked.append((name, self.headers.get("Range")))
            self.send_bytes(name, step, start, end)

    def hold(self):
        hub = self.hub
        with hub.lock:
            hub.held += 1
        hub.released.wait()
        with hub.lock:
            hub.held -= 1

    def send_bytes(self, name, step, start, end):
        hub = self.hub
        with open(hub.folder / name, "rb") as file:
            if name in hub.changed or step == "flip":
                data = altered(file.read())[start:end]
            else:
                data = file.seek(start) is not None and file.read(end - start)
        if step not in (None, "whole", "flip"):
            data = data[: 0 if step == "cut-at-once" else len(data) // 4 // 512 * 512 or len(data) // 4]
        hub.signatures[name] += step == "cut-and-expire"
        hub.changed |= {name} if step == "cut-and-change" else set()
        began = time.monotonic()
        for at in range(0, len(data), 1 << 18):
            chunk = data[at : at + (1 << 18)]
            if hub.held_from is not None and start + at + len(chunk) > hub.held_from:
                self.hold()
            if hub.bytes_per_second:
                time.sleep(max(began + (at + len(chunk)) / hub.bytes_per_second - time.monotonic(), 0))
            with hub.lock:
                hub.sent[name] += len(chunk)
            self.wfile.write(chunk)
        if step == "reset":
            time.sleep(0.02)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if step == "stall":
            with suppress(OSError):
                self.connection.recv(1)
