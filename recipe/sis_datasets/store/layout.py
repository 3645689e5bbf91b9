"""The names in an output folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

SHARD_VERSION = 1

PLAN = "plan.jsonl"
STATS = "stats.json"
CODE = "functions.json"
STORE = ".store"
CALLS = "calls"  # in there: the results of a `Batched` step that are not committed yet
MANIFEST = "manifest.json"
BAD_ROWS = "bad_rows.jsonl"
DROPPED = "dropped.jsonl"
UNITS = "units.jsonl"
FILES = "files.jsonl"
TABLES = "tables"
NOTES = ".notes"  # in there, of a planning that is not over
STATE = "state.json"
INFO = "dataset_info.json"
DATASET_DICT = "dataset_dict.json"
SHARED = ".shared"  # what is built once for all buckets, such as the index of a Lookup
OLD_CODE = ".old-code"  # buckets that are being made again
BLOCK_HASHES = ".block-hashes"
SET_ASIDE = ".set-aside"
CLAIM = ".planning"  # of the process that lists the sources
HELD = ".held"  # the links to the shards that a view refers to
SELECTION = "selection.json"  # beside the buckets that `select` has made
TOUCHED = ".touched"  # what has been learned of files whose times have changed
REPLANNED = "plan.json"  # in there
# In an output whose tasks cannot be given the flags.
REDO_MARK, KEEP_MARK = ".redo-old-code", ".keep-old-code"

BUCKET_NAME = re.compile(r"dataset(?:_shard_(\d+))?")
SPLIT_NAME = re.compile(r"\w[\w.-]*")
SHARD_NAME = re.compile(r"data-(\d+)-of-(\d+)\.arrow")


def bucket_name(bucket: int, concurrent: int | None) -> str:
    return "dataset" if concurrent is None else f"dataset_shard_{bucket}"


def shard_name(index: int, count: int) -> str:
    return f"data-{index:05d}-of-{count:05d}.arrow"


def is_finished(folder: Path | str) -> bool:
    """These files are written last."""
    return os.path.exists(os.path.join(folder, STATE)) or os.path.exists(os.path.join(folder, DATASET_DICT))


def is_bucket(folder: Path) -> bool:
    """Whether this package has written the folder, or is writing it."""
    if (folder / STORE).is_dir():
        return True
    try:
        with open(folder / MANIFEST, "rb") as stream:
            return b'"notes"' in stream.read(64)  # corpora have files of that name too
    except OSError:
        return False
