"""The real s3fs and gcsfs, against the few routes of their services that a reader uses."""

import gzip
import json
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest

from sis_datasets import RetryPolicy, SourceError, open_dataset, open_stream
from sis_datasets.transport import transfer
from support import data
from support.servers import serving

QUICK = RetryPolicy(max_wait=0.05, give_up_after=5, stall_timeout=2)
LINES = b'{"x": 1}\n' * 100
NOISE = np.random.default_rng(0).bytes(300_000)
OBJECTS = {
    **dict.fromkeys(["d/", "d/train/", "d/train_$folder$", "d/train/more", "empty/"], b""),
    **dict.fromkeys(["d/train/a.jsonl", "d/train/more/b.jsonl"], LINES),
    "large.tar": data.tar_bytes([("a.bin", NOISE)]),
}


class Store(BaseHTTPRequestHandler):
    """A bucket's name says how it behaves."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send(self, status, body, headers=(), pause=0.0):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        step = len(body) // 10 + 1
        for at in range(0, len(body) if self.command == "GET" else 0, step):
            self.wfile.write(body[at : at + step])
            time.sleep(pause)

    def content(self, body, pause=0.0):
        first, last = map(int, self.headers.get("Range", f"bytes=0-{len(body)}")[6:].split("-"))
        self.send(200 + 6 * ("Range" in self.headers), body[first : last + 1], {"ETag": '"e"'}, pause)

    def gcs(self, path):
        if "denied" in path:
            return self.send(403, json.dumps({"error": {"code": 403, "message": "lacks storage.objects.get"}}).encode())
        stored = gzip.compress(NOISE, mtime=0)[: -9 if "cut" in path else None] if "packed" in path else NOISE
        if "download" in path and "packed" in path:
            return self.send(200, stored, {"Content-Encoding": "gzip"})
        if "download" in path:
            return self.content(stored, 0.3)
        item = {"name": "a", "size": str(len(stored)), "generation": "1"}
        item |= {"contentEncoding": "gzip"} if "packed" in path else {}
        self.send(200, json.dumps({"kind": "storage#objects"} if path.endswith("/o") else item).encode())

    def s3_listing(self, prefix):
        below = [key[len(prefix) :] for key in OBJECTS if key.startswith(prefix)]
        entry = '<Contents><Key>{}</Key><Size>{}</Size><ETag>"e"</ETag></Contents>'
        body = "".join(entry.format(prefix + name, len(OBJECTS[prefix + name])) for name in below if "/" not in name)
        for folder in {name.partition("/")[0] for name in below if "/" in name}:
            body += f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
        self.send(200, f"<ListBucketResult><KeyCount>{len(below)}</KeyCount>{body}</ListBucketResult>".encode())

    def do_GET(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query)
        if "/storage/v1/" in path:
            self.gcs(path)
        elif path.startswith("/malformed"):
            self.send(400, b"")
        elif "list-type" in query:
            self.s3_listing(query.get("prefix", [""])[0])
        elif path.removeprefix("/b/") in OBJECTS:
            self.content(OBJECTS[path.removeprefix("/b/")])
        else:
            self.send(404, b"")

    do_HEAD = do_GET


@pytest.fixture
def store(monkeypatch):
    # Otherwise gcsfs asks Google what kind of bucket it is, and whether this machine is one of theirs.
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    with serving(Store) as url:
        yield {"s3": {"endpoint_url": url, "anon": True}, "gs": {"endpoint_url": url, "token": "anon"}}


@pytest.mark.parametrize("files", ["s3://b/d/train", "s3://b/d/train/", "s3://b/d/**"])
def test_a_folder_gives_its_files_and_no_marker(store, run, files):
    out = run("json", files, opts={"storage_options": store}, retry=QUICK)
    assert len(open_dataset(out)) == 200 and b'more"' not in (plan := next(out.glob("plan*")).read_bytes())
    assert b"$folder$" not in plan


def test_a_marker_that_has_its_folders_name_stands_for_the_folder(store, run):
    assert len(open_dataset(run("json", "s3://b/d/train/more", opts={"storage_options": store}))) == 100


def test_an_empty_folder_is_no_dataset(store, run):
    with pytest.raises(SourceError, match="s3://b/empty"):
        run("json", "s3://b/empty", opts={"storage_options": store}, retry=QUICK)


def test_a_large_object_arrives_in_ranges(store, run, monkeypatch):
    monkeypatch.setattr(transfer, "SMALLEST_PIECE", 1 << 16)
    assert open_dataset(run("webdataset", "s3://b/large.tar", opts={"storage_options": store}))[0]["bin"] == NOISE


@pytest.mark.parametrize(
    "url, more, cause",
    [
        ("gs://denied/a", {}, "storage.objects.get"),
        ("gs://packed-cut/a", {}, "does not unpack"),
        ("s3://b/large.tar", {"profile": "typo", "anon": False}, "typo"),
        ("s3://malformed/a", {}, "Bad Request"),
    ],
)
def test_a_permanent_error_is_not_retried(store, caplog, url, more, cause):
    with pytest.raises(SourceError, match=cause):
        open_stream(url, storage_options=store[url[:2]] | more, retry=QUICK).read()
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize("bucket", ["packed", "slow"])
def test_gcs_gives_an_object_that_is_stored_with_gzip_or_takes_longer_than_stall_timeout(store, bucket):
    assert open_stream(f"gs://{bucket}/a", storage_options=store, retry=QUICK).read() == NOISE
