"""The names in an output folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import OutputError

FORMAT_VERSION = 2  # of plans, log records and manifests. Format 2 only adds to format 1, so both are read alike
SHARD_VERSION = 1

PLAN = "plan.jsonl"
STATS = "stats.json"
CODE = "functions.json"
STORE = ".store"
MANIFEST = "manifest.json"
BAD_ROWS = "bad_rows.jsonl"
DROPPED = "dropped.jsonl"
UNITS = "units.jsonl"
TABLES = "tables"
STATE = "state.json"
INFO = "dataset_info.json"
DATASET_DICT = "dataset_dict.json"
SHARED = ".shared"  # what is built once for all buckets, such as the index of a Lookup
OLD_CODE = ".old-code"  # buckets that are being made again
SET_ASIDE = ".set-aside"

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


def check_version(version: int, where: Path | str) -> None:
    if version > FORMAT_VERSION:
        raise OutputError(f"{where}: its format {version} comes from a newer release of sis-datasets. Please upgrade")
