"""A table on disk with its keys' sorted hashes. It is memory-mapped, so all workers of a node share one copy."""

from __future__ import annotations

import json
import os
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from .. import files
from ..columns import buffers
from ..columns.cast import cast_exactly
from ..columns.features import STRING, Features
from ..describe import digest
from ..engine import job
from ..engine.bucket import run_bucket
from ..engine.listing import client_for
from ..engine.validity.today import impatient
from ..errors import BadValue, DataError, SisDatasetsError, SourceError, SpecError
from ..outputs import Output
from ..plan import local
from ..plan.listing import Lister
from ..plan.patterns import expand_braces
from ..redact import public_name
from ..sources.files.builders import builder_of
from ..spec import Access, Spec, make_spec
from ..steps.values import to_python
from ..store import layout, manifest
from ..store.reader import Damage, ShardReader
from ..store.versions import FileVersion, look_at
from ..transport.source import is_remote

_HASHES = "hashes.npy"


def _mapped(shard: Path) -> list[pa.RecordBatch]:
    try:
        with ShardReader(pa.memory_map(str(shard))) as reader:
            return [batch.data for batch in reader.batches()]
    except Damage as error:
        raise error.within(f"its index is damaged, so remove {shard.parents[2]}") from None


class Index:
    def __init__(self, folder: Path, name: str, key: str, columns: Sequence[str] | None) -> None:
        self.name, self._key = name, key
        state = manifest.read_manifest(folder)
        assert state
        if len(state.splits) > 1:
            raise SpecError(f"it has the splits {list(state.splits)}. Choose one with table_opts={{'split': ...}}")
        (track,) = state.splits.values()
        everything = track.features or {}
        if key not in everything:
            raise SpecError(f"it has no column {key!r}, only {list(everything)}")
        self.features: Features = {name: everything[name] for name in columns or everything if columns or name != key}
        self._batches = [batch for shard in track.shards for batch in _mapped(folder / shard.file)]
        self._firsts = np.cumsum([0, *map(len, self._batches)]).tolist()
        if not (folder / _HASHES).exists():
            self._build(folder / _HASHES)
        self._hashes, self._rows = np.asarray(np.load(folder / _HASHES, mmap_mode="r"))

    def _keys(self, batch: pa.RecordBatch) -> pa.Array:
        try:
            text = cast_exactly(batch[self._key], STRING, self._key)
        except BadValue as error:
            raise SpecError(f"its keys cannot be compared as text: {error}") from None
        return text.view(pa.binary())

    def _build(self, path: Path) -> None:
        hashes, rows = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for first, batch in zip(self._firsts, self._batches):
            keys = self._keys(batch)
            keys, valid = keys.to_pylist(), buffers.valid_mask(keys)
            numbers = np.arange(first, first + len(batch), dtype=np.uint64)
            rows.append(numbers if valid is None else numbers[valid])
            present = keys if valid is None else [key for key in keys if key is not None]
            hashes.append(np.fromiter(map(xxhash.xxh3_64_intdigest, present), np.uint64, len(present)))
        table = np.stack([np.concatenate(hashes), np.concatenate(rows)])
        del hashes, rows
        table = table[:, np.argsort(table[0], kind="stable")] if table.size else table
        seen: dict[str, int] = {}
        twins = np.flatnonzero(table[0, 1:] == table[0, :-1])
        for row in table[1, np.union1d(twins, twins + 1)].tolist():
            if (earlier := seen.setdefault(key := self._key_at(row), row)) != row:
                raise DataError(f"the key {key!r} is repeated, in rows {earlier} and {row} (counted from 0)")
        with files.drafted(path) as draft, open(draft, "wb") as stream:
            np.save(stream, np.ascontiguousarray(table))

    def _row(self, row: int) -> pa.RecordBatch:
        index = bisect_right(self._firsts, row) - 1
        return self._batches[index].slice(row - self._firsts[index], 1)

    def _key_at(self, row: int) -> str:
        return str(self._row(row)[self._key][0].as_py())

    def find(self, key: str) -> dict[str, Any] | None:
        wanted = np.uint64(xxhash.xxh3_64_intdigest(key.encode(errors="surrogatepass")))
        at = int(self._hashes.searchsorted(wanted))
        while at < len(self._hashes) and self._hashes[at] == wanted:
            row = self._row(int(self._rows[at]))
            if self._keys(row)[0].as_py() == key.encode():
                return {name: to_python(row[name], feature)[0] for name, feature in self.features.items()}
            at += 1
        return None

    def examples(self) -> list[str]:
        return [self._key_at(row) for row in range(min(self._firsts[-1], 3))]


def _table_spec(
    tables: list[str], key: str, columns: Sequence[str] | None, options: dict[str, Any], access: Access
) -> Spec:
    if columns:
        options["columns"] = list(dict.fromkeys([key, *columns]))
    path: Any = tables
    if len(tables) > 1 and not all(map(os.path.isdir, tables)):
        path, options["data_files"] = builder_of(tables[0]) or "arrow", tables
    reach = {"token": access.token, "storage_options": access.storage_options}
    shared: dict[str, Any] = {
        "retry": access.retry,
        "source_cache": access.cache,
        "source_cache_size": access.cache_bytes,
    }
    return make_spec(path, load_dataset_opts={**reach, **options}, **shared)


def stamps_of(tables: list[str]) -> list[Any]:
    """The sizes and times of the local tables' files."""
    return [local.find(str(Path(table).absolute()), int, None) for table in tables if not is_remote(table)]


def files_of(table: str, access: Access, avoid: str) -> list[FileVersion]:
    """Those whose bytes tell one version of the table from another. None if it is gone, or on the Hub."""
    if table.startswith(("hf://", "pipe:")):
        return []
    if is_remote(table):
        with suppress(SourceError), client_for(impatient(replace(make_spec(table), access=access))) as client:
            return [FileVersion(*file[:3]) for file in Lister(client).find_all({"": [table]})[""]]
        return []
    path = os.path.abspath(table)
    if os.path.isdir(path) and (Output.find(path) or layout.is_finished(path)):  # its index holds a fingerprint
        folders = Output.open(path).folders.values()
        return [
            look_at(str(index)) for f in folders for index in (*f.glob(layout.STATE), *f.glob(f"[!.]*/{layout.STATE}"))
        ]
    return [look_at(file.url) for pattern in expand_braces(path) for file in local.find(pattern, int, avoid)]


def open_index(
    tables: list[str], key: str, columns: Sequence[str] | None, options: dict[str, Any], shared: Path, access: Access
) -> Index:
    name = ", ".join(map(public_name, tables[:3]))
    try:
        spec = _table_spec(tables, key, columns, options, access)
        # A local table that was corrected gets a new index.
        stamps = [files_of(table, access, str(shared.parent)) for table in tables]
        root = shared / f"lookup-{digest(json.dumps([spec.identity, key, stamps]).encode())}"
        table = replace(job.start(spec, root, [0]), may_skip=False)
        plan = table.plan
        if not layout.is_finished(plan.folder(0)):
            run_bucket(table, 0, patient=True)
        return Index(plan.folder(0), name, key, columns)
    except SisDatasetsError as error:
        raise error.without_place("bucket 0").within(f"the Lookup table {name}")  # noqa: B904
