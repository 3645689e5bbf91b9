import bz2
import gzip
import json
import os
import random
import signal
import tarfile
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, prepare
from sis_datasets.sources.archives import streams
from sis_datasets.sources.archives.model import AccessPoint, Boundary
from support import data
from support.hub import COMMIT, REPO
from support.miniatures import packed, rows_by_split, sound
from support.servers import serving
from support.speech import noise, record, same


def flushed(content, level):
    """As pigz writes it."""
    packer = zlib.compressobj(level, wbits=31)
    pieces = (content[at : at + 50_000] for at in range(0, len(content), 50_000))
    return b"".join(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces) + packer.flush()


def joined(compress):
    """As bgzip and pbzip2 write it."""
    return lambda content, level: b"".join(
        compress(content[at : at + 70_000], level) for at in range(0, len(content), 70_000)
    )


PACKERS = [("gzip", gzip.compress), ("gzip", flushed), ("gzip", joined(gzip.compress))]
PACKERS += [("bz2", lambda content, level: bz2.compress(content, 1)), ("bz2", joined(bz2.compress))]


def in_chunks(stored, size):
    return (stored[at : at + size] for at in range(0, len(stored), size))


@settings(max_examples=30)
@given(st.sampled_from(PACKERS), st.integers(1, 9), st.integers(0, 999), st.sampled_from([7, 1000, 1 << 18]))
def test_from_each_access_point_comes_the_rest_of_the_stream(packer, level, seed, chunk):
    (codec, compress), rng = packer, random.Random(seed)
    kinds = [rng.randbytes, bytes, lambda size: bytes(rng.choices(b"abcdefgh ", k=size))]
    content = b"".join(rng.choice(kinds)(rng.randrange(1, 8000 if chunk < 10 else 90_000)) for _ in range(8))
    stored, points, found = compress(content, level), [], b""
    for piece in streams.unpacked(codec, in_chunks(stored, chunk), AccessPoint(), boundaries=True):
        if isinstance(piece, Boundary):
            points.append(piece.point())
        else:
            found += piece
    assert found == content and points
    for point in [AccessPoint(), points[len(points) // 2], points[-1]]:
        for boundaries in (False, True):
            pieces = streams.unpacked(codec, in_chunks(stored[point.bit // 8 :], chunk), point, boundaries=boundaries)
            assert b"".join(piece for piece in pieces if isinstance(piece, bytes)) == content[point.unpacked :]


def corpus(count):
    """About 100 kB for each clip. The texts come last."""
    clips = {f"c/{n:03d}.wav": data.clip(6 + n / 100, seed=n) for n in range(count)}
    return clips | {name.replace("wav", "txt"): f"clip {name}" for name in clips}


def arguments(archive, **options):
    return {"load_dataset_opts": {"data_dir": archive}, "num_proc": 1, **options}


def check(out, files):
    found = {f"c/{row['id']}.wav": (row["audio"]["bytes"], row["text"]) for row in rows_by_split(out)["train"]}
    assert found == {name: (content, f"clip {name}") for name, content in files.items() if name.endswith("wav")}


def rows_by_bucket(out):
    return [
        bucket["rows"] for bucket in json.loads((out / "stats.json").read_text())["splits"]["train"]["buckets"].values()
    ]


@pytest.mark.parametrize("name, passes", [("a.zip", 1.2), ("a.tar", 1.3), ("a.tar.gz", 2.5), ("a.tar.bz2", 2.9)])
@pytest.mark.parametrize("balance", ["round_robin", "even"])
def test_all_buckets_together_fetch_an_archive_once_or_twice(tmp_path, serve, name, passes, balance):
    (archive,) = data.write(tmp_path / "repo", {name: packed(name, files := corpus(40 if "bz2" in name else 120))})
    hub = serve(tmp_path / "repo")
    prepare("transcripts", out=tmp_path / "out", **arguments(f"{hub.url}/plain/{name}", concurrent=8, balance=balance))
    check(tmp_path / "out", files)
    assert min(rows_by_bucket(tmp_path / "out")) > 0
    assert sum(hub.sent.values()) < passes * os.path.getsize(archive)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_on_the_hub_survives_dropped_connections(tmp_path, serve, name):
    data.write(tmp_path / "repo", {f"data/{name}": packed(name, files := corpus(12))})
    serve(tmp_path / "repo", "drop")
    options = arguments(f"hf://datasets/{REPO}/data/{name}", concurrent=2, source_cache=tmp_path / "cache")
    prepare("transcripts", out=tmp_path / "out", **options)
    check(tmp_path / "out", files)
    assert COMMIT in (tmp_path / "out/plan.jsonl").read_text()


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_a_server_without_ranges_sends_an_archive_twice_and_its_signature_is_not_stored(tmp_path, name):
    data.write(tmp_path, {name: packed(name, files := corpus(12))})
    whole_replies = []

    class Counting(SimpleHTTPRequestHandler):
        def copyfile(self, source, sink):
            whole_replies.extend([] if self.headers.get("Range") in ("bytes=0-0", "bytes=0-15") else [self.path])
            super().copyfile(source, sink)

    with serving(partial(Counting, directory=tmp_path)) as url:
        prepare("transcripts", out=tmp_path / "out", **arguments(f"{url}/{name}?token=s3cret", concurrent=4))
    check(tmp_path / "out", files)
    assert sorted(rows_by_bucket(tmp_path / "out")) == [0, 0, 0, 12] and len(whole_replies) == 2
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_a_killed_planning_goes_on_within_the_archive_and_makes_the_same_plan(tmp_path, serve):
    (archive,) = data.write(tmp_path / "repo", {"a.tar.gz": packed(".gz", files := corpus(200))})
    hub, size = serve(tmp_path / "repo"), os.path.getsize(archive)
    command = ["run", "transcripts", "--data-dir", f"{hub.url}/plain/a.tar.gz", "--concurrent", 2, "--num-proc", 1]
    hub.held_from = size * 4 // 5
    process = data.start_cli(*command, "--out", tmp_path / "out", start_new_session=True)
    data.wait_for(lambda: hub.held and list((tmp_path / "out/tables").glob(".notes/*/2")))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    hub.released.set()
    hub.asked.clear()
    data.cli(*command, "--out", tmp_path / "out")
    check(tmp_path / "out", files)
    assert int(hub.asked[1][1].removeprefix("bytes=").partition("-")[0]) > size // 3
    data.cli(*command, "--out", tmp_path / "unbroken")
    plans = [data.lines_in(tmp_path / out / "plan.jsonl")[1:] for out in ("out", "unbroken")]
    assert plans[0] == plans[1] and sorted(os.listdir(tmp_path / "out/tables")) == sorted(
        os.listdir(tmp_path / "unbroken/tables")
    )


def test_kills_within_an_archive_change_no_byte(tmp_path):
    (archive,) = data.write(tmp_path, {"a.tar.gz": packed(".gz", corpus(90))})
    command = ["run", "transcripts", "--data-dir", archive, "--max-shard-size", "1MB"]
    command += ["--map", "support.functions:logged", "--num-proc", 2]
    data.cli(*command, "--out", tmp_path / "unbroken")
    calls, out = tmp_path / "calls", tmp_path / "killed"
    for count in (40, 80):
        process = data.start_cli(*command, "--out", out, env={"CALLS": calls, "DELAY": 0.03}, start_new_session=True)
        data.wait_for(lambda count=count: len(data.lines_in(calls)) >= count)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    data.cli(*command, "--out", out, env={"CALLS": calls})
    assert data.shards_of(out) == data.shards_of(tmp_path / "unbroken") and data.lines_in(calls).count("000") == 1


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_an_archive_that_is_cut_off_is_refused_even_when_skipping(tmp_path, name, kept):
    stored = packed(name, corpus(4)).rstrip(b"\0")
    (archive,) = data.write(tmp_path, {name: stored[: int(len(stored) * kept)]})
    with pytest.raises(DataError, match=f"{name}: .*finish or repeat"):
        prepare("transcripts", out=tmp_path / "out", **arguments(archive, on_error="skip"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.tar.bz2"])
def test_a_flipped_byte_is_noticed(tmp_path, name):
    stored = bytearray(packed(name, corpus(4)))
    stored[len(stored) // 2] ^= 4
    (archive,) = data.write(tmp_path, {name: bytes(stored)})
    with pytest.raises(DataError, match=f"{name}.*(damaged|cannot be unpacked)"):
        prepare("transcripts", out=tmp_path / "out", **arguments(archive))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_links_are_followed_and_no_name_leads_out(tmp_path, name):
    files = {"./one.wav": sound(0.1, "wav"), "../../one.txt": "first", "two.wav": (tarfile.LNKTYPE, "one.wav")}
    files |= {"two.txt": "second", "loop": (tarfile.SYMTYPE, "."), "a/b": (tarfile.SYMTYPE, "../a")}
    (archive,) = data.write(tmp_path, {name: packed(name, files)})
    prepare("transcripts", out=tmp_path / "out", **arguments(archive))
    found = [(row["id"], row["text"], row["seconds"]) for row in rows_by_split(tmp_path / "out")["train"]]
    assert found == [("one", "first", 0.1), ("two", "second", 0.1)]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_recording_too_large_to_hold_is_cut_as_a_file_would_be(tmp_path, name):
    whole = record(tmp_path / "long.wav", 2200)
    assert len(noise(2200)) * 2 > 32 << 20
    lines = "".join(f"long 1 ann {start} {start + 1} words\n" for start in (0, 1000, 2199))
    files = {"long.wav": (tmp_path / "long.wav").read_bytes(), "long.stm": lines}
    (archive,) = data.write(tmp_path, {name: packed(name, files)})
    prepare("transcripts", out=tmp_path / "out", **arguments(archive, concurrent=2, balance="even"))
    rows = rows_by_split(tmp_path / "out")["train"]
    assert [same(row, whole[int(row["start"]) * 8000 :][:8000]) for row in rows] == [True] * 3
