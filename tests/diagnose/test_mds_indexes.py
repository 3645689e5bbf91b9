"""Merged MDS indexes that no longer match their folders. tests/peers has the cases that need the real library."""

import json
import shutil
import struct

import pytest

from sis_datasets import open_dataset, verify
from sis_datasets.diagnose.repair import repair
from support import data

CONFIG = {"column_encodings": ["str"], "column_names": ["text"], "column_sizes": [None], "compression": None}
CONFIG |= {"format": "mds", "hashes": [], "size_limit": 1 << 26, "version": 2}


def index(entries):
    return json.dumps({"version": 2, "shards": entries})


def merged(root, parts):
    """Each part is a folder, its one sample, and the folder that the merged index states."""
    head, entries = json.dumps(CONFIG).encode(), []
    for folder, word, stated in parts:
        sample, start = struct.pack("<I", len(word)) + word.encode(), 12 + len(head)
        shard = struct.pack("<3I", 1, start, start + len(sample)) + head + sample
        raw = {"basename": "shard.00000.mds", "bytes": len(shard), "hashes": {}}
        entry = {**CONFIG, "samples": 1, "zip_data": None, "raw_data": raw}
        data.write(root / folder, {"shard.00000.mds": shard, "index.json": index([entry])})
        entries.append({**entry, "raw_data": {**raw, "basename": f"{stated}/shard.00000.mds"}})
    data.write(root, {"index.json": index(entries)})
    return root


@pytest.mark.parametrize(
    "parts",
    [
        [("de/w0", "de", "w0"), ("en/w0", "en", "w0")],
        [("en/w0", "english", "w0"), ("de/w0", "de", "w0"), ("de/w1", "de2", "w1")],
        [("w0", "top", "w0"), ("a/b/w0", "deep", "w0")],
        [("renamed", "one", "old"), ("kept", "three", "kept")],
    ],
)
def test_shards_that_lie_elsewhere_keep_their_place_in_the_index(tmp_path, run, parts):
    root = merged(tmp_path / "mds", parts)
    assert not verify(root).ok
    assert not repair(root).left and verify(root, deep=True).ok and not repair(root).steps
    assert list(open_dataset(run(root))["text"]) == [word for _, word, _ in parts]


def test_a_shard_that_is_listed_twice_is_found_and_listed_once(tmp_path):
    root = merged(tmp_path, [("a", "word", "a")] * 2)
    assert "twice" in verify(root).problems[0].detail
    assert not repair(root).left and verify(root).rows == 1


def test_a_lost_part_is_named_and_keeps_its_entry(tmp_path):
    root = merged(tmp_path, [("a", "one", "a"), ("b", "other", "b")])
    shutil.rmtree(root / "b")
    assert "b/shard.00000.mds" in repair(root).left[0]
    assert [problem.cause for problem in verify(root).problems] == ["missing"] and not (root / "b").exists()
