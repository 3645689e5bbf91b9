"""Tables with a value for each row. One process builds each, and all others map its file and so share its memory."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from .. import files
from ..files.claims import run_once

log = logging.getLogger("sis_datasets")

_VERSION = 1  # of all that the tables hold
_HASH_BYTES = 8


def cache_folder() -> Path:
    """Below that of `datasets`, whose import would take a second."""
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = os.environ.get("HF_DATASETS_CACHE") or os.path.join(home, "datasets")
    return Path(os.path.abspath(os.path.expanduser(folder)), "sis_datasets", "training")


def cached(name: str, made_from: Any, build: Callable[[], Mapping[str, pa.Array]]) -> pa.RecordBatch:
    """:param made_from: all that decides the values. The file is called by its hash, so it is never out of date"""
    key = xxhash.xxh3_128_hexdigest(json.dumps([_VERSION, made_from]).encode())
    path = cache_folder() / f"{name}-{key}.arrow"
    built = cache(lambda: pa.record_batch(dict(build())))
    try:
        if (found := _mapped(path)) is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            run_once(path.with_suffix(".claim"), path.exists, lambda: _write(path, built()))
            found = _mapped(path)
    except OSError as error:
        found = built()  # first, since the error may be the output's
        log.warning("%s cannot be cached (%s), so each process builds it. Set HF_DATASETS_CACHE", path, error.strerror)
    return built() if found is None else found


def _write(path: Path, table: pa.RecordBatch) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)
    data = sink.getvalue()
    files.remove_drafts(path.parent, re.escape(path.name))
    with files.drafted(path, replace=False) as draft:  # on NFS, a replaced file would be lost to those who map it
        files.write_new(draft, [data, xxhash.xxh3_64_digest(data)], durable=False)


def _mapped(path: Path) -> pa.RecordBatch | None:
    """None if the file is missing. A damaged one is removed."""
    try:
        with pa.memory_map(str(path)) as file:
            data, digest = file.read_buffer(max(file.size() - _HASH_BYTES, 0)), file.read()
    except FileNotFoundError:
        return None
    if xxhash.xxh3_64_digest(data) == digest:
        return pa.ipc.open_stream(data).read_next_batch()
    path.unlink(missing_ok=True)
    return None
