"""Each kind of damage, done to the second of a folder's shards or to its index."""

import json
import os
import shutil


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.write_bytes(data)


def swap(first, second):
    first.rename(spare := first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


def miscount(index):
    value = json.loads(index.read_text())
    shard = (value.get("shards") or value["splits"]["train"]["shards"])[1]
    shard["samples" if "samples" in shard else "rows"] += 1
    index.write_text(json.dumps(value))


# What is done, the cause that `verify` should give, and whether that takes --deep.
DAMAGE = {
    "truncation": (lambda shards, index: os.truncate(shards[1], shards[1].stat().st_size // 2), "truncated", False),
    "flipped byte": (lambda shards, index: flip(shards[1], shards[1].stat().st_size // 2), "changed bytes", True),
    "bad header": (lambda shards, index: flip(shards[1], 2), "bad header", False),
    "swapped shards": (lambda shards, index: swap(shards[1], shards[-1]), "overwritten under a stale index", False),
    "overwritten shard": (
        lambda shards, index: shutil.copyfile(shards[-1], shards[1]),
        "overwritten under a stale index",
        False,
    ),
    "deleted shard": (lambda shards, index: shards[1].unlink(), "missing", False),
    "lost index": (lambda shards, index: index.unlink(), "missing", False),
    "half-written index": (lambda shards, index: os.truncate(index, index.stat().st_size // 2), "truncated", False),
    "wrong count": (lambda shards, index: miscount(index), "index edited by hand", False),
}
OF_THE_INDEX = ("lost index", "half-written index", "wrong count")
