"""MosaicML MDS: `index.json` against the shards, which describe themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...columns.features import BINARY
from ...errors import DataError
from ...sources.files import mds, saved
from ...store.reader import Damage
from ...transport.source import SourceFile
from ..findings import CHANGED, EDITED, MISSING, OVERWRITTEN, STRAY, TRUNCATED, Field, Problem, Sample
from . import fields
from .arrow import read_index
from .base import KEY_COLUMNS, ListedShard, ShardSet, undecodable
from .location import Location

SHARD = re.compile(r"(.*?(\d*)\.mds)(\.\w+)?")
_COLUMNS = ("column_names", "column_encodings", "column_sizes")
_EXTENSIONS = {"str": "txt", "json": "json", "jpeg": "jpg", "png": "png", "pkl": "pkl"}


def shards_in(location: Location, prefix: str = "") -> list[str]:
    """One file per shard: the compressed one where training has left the raw one beside it."""
    found = {m[1]: name for name in location.names if name.startswith(prefix) and (m := SHARD.fullmatch(name))}
    return list(found.values())


def open_mds(location: Location) -> MdsShards:
    found = MdsShards(location)
    indexes = saved.outermost([f"/{name}" for name in location.names if name.rpartition("/")[2] == "index.json"])
    indexes = [name[1:] for name in indexes] or ["index.json"]
    listed: set[str] = set()
    for name in indexes:
        prefix = name.removesuffix("index.json")
        try:
            index = read_index(location, name, found.problems)
            entries = None if index is None else saved.mds_entries(index, name)
            if index is not None and entries is None:
                raise DataError("it lists no shards")
            names = [[prefix + e[k]["basename"] for k in ("zip_data", "raw_data") if e.get(k)] for e in entries or ()]
            for candidate in (candidate for candidates in names for candidate in candidates):
                saved.inside(location.base, candidate, name)
        except (DataError, KeyError, TypeError) as error:
            found.problems.append(Problem(EDITED, location.url(name), f"it is not an MDS index: {error}"))
            entries = None
        if entries is None:
            found.add_unlisted(location, shards_in(location, prefix))
            listed.update(name for name in location.names if name.startswith(prefix))
        for entry, candidates in zip(entries or (), names if entries else ()):
            if listed.intersection(candidates):
                detail = f"it lists {candidates[0]} twice, so a reader would get those samples twice"
                found.problems.append(Problem(EDITED, location.url(name), detail))
            listed.update(candidates)
            present = (
                next((n for n in candidates if n in location.names), candidates[0])
                if len(candidates) > 1
                else candidates[0]
            )
            found.entries.append(ListedShard(location, present, "train", entry["samples"], entry, None, name))
    for name in shards_in(location):
        if name not in listed:
            found.problems.append(Problem(STRAY, location.url(name), "no index.json lists this shard"))
    return found


class MdsShards(ShardSet):
    def __init__(self, location: Location) -> None:
        super().__init__("MDS")
        self.location = location

    def add_unlisted(self, location: Location, names: list[str]) -> None:
        expected: dict[str, int] = {}
        for name in names:
            folder, number = name.rpartition("/")[0], int(SHARD.fullmatch(name)[2] or 0)  # type: ignore[index]
            if gap := number > expected.get(folder, 0):
                self.problems.append(
                    Problem(MISSING, location.url(name), "the numbers of the shards before it have a gap")
                )
            expected[folder] = number + 1
            self.entries.append(ListedShard(location, name, after_gap=gap))

    def count(self, entry: ListedShard) -> int:
        with entry.location.open(entry.file()) as stream:
            return mds.MdsShard(stream, entry.name).count

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        listed, packed = entry.listed, not entry.name.endswith(".mds")
        stored = listed and (listed["zip_data"] if packed else listed["raw_data"])
        if packed and stored and not deep:  # its header lies inside the compressed body
            if file.size != stored["bytes"]:
                cause = TRUNCATED if (file.size or 0) < stored["bytes"] else OVERWRITTEN
                yield entry.problem(cause, f"it has {file.size} bytes, and index.json states {stored['bytes']}")
            return
        with entry.location.open(file) as stream:
            try:
                shard = mds.MdsShard(stream, entry.name)
            except DataError as error:
                cut = stored and (file.size or 0) < stored["bytes"]
                yield entry.problem(TRUNCATED if cut else getattr(error, "cause", CHANGED), str(error))
                return
            entry.rows = shard.count if entry.rows is None else entry.rows
            whole = int((shard.offsets[1:] <= shard.size).sum())
            if shard.size != shard.offsets[-1]:
                cause = TRUNCATED if shard.size < shard.offsets[-1] else CHANGED
                detail = f"it has {shard.size} bytes, and its header states {shard.offsets[-1]}"
                yield entry.problem(cause, detail, whole if whole < shard.count else 0)
            elif listed:
                yield from self._against_index(entry, shard, deep)
            for row in range(whole) if deep else ():
                yield from undecodable(entry, _sample(shard, row))

    def _against_index(self, entry: ListedShard, shard: mds.MdsShard, deep: bool) -> Iterator[Problem]:
        raw, stated = entry.listed["raw_data"], entry.listed["samples"]
        hashes = shard.hashes(raw["hashes"]) if deep else raw["hashes"]
        facts = shard.size, shard.count, hashes
        twin = next(
            (e.name for e in self.entries if e is not entry and _facts(e.listed, deep) == facts[: 2 + deep]), None
        )
        said = f"index.json states {stated} samples in {raw['bytes']} bytes"
        said += f", and the shard has {shard.count} in {shard.size}"
        beyond = min(shard.count, stated) if shard.count < stated else 0
        if shard.size != raw["bytes"] or (hashes != raw["hashes"] and (twin or shard.count != stated)):
            yield entry.problem(OVERWRITTEN, said + (f", as is listed for {twin}" if twin else ""))
        elif shard.count != stated:
            yield entry.problem(EDITED, said, beyond)
        elif any(shard.config[key] != entry.listed.get(key) for key in _COLUMNS):
            yield entry.problem(EDITED, "its columns differ from those that index.json states")
        elif hashes != raw["hashes"]:
            yield entry.problem(CHANGED, f"it does not match its {', '.join(hashes)} in index.json")

    def read(self, entry: ListedShard, start: int, stop: int) -> Iterator[Sample]:
        with entry.location.open(entry.file()) as stream:
            shard = mds.MdsShard(stream, entry.name)
            if start >= shard.count and entry.rows and start < entry.rows:
                raise DataError(f"index.json states {entry.rows} samples, but the shard holds {shard.count}")
            yield from (_sample(shard, row) for row in range(start, min(stop, shard.count)))

    def find(self, entry: ListedShard, key: str) -> Iterator[int]:
        with entry.location.open(entry.file()) as stream:
            shard = mds.MdsShard(stream, entry.name)
            yield from (row for row in range(shard.count) if _sample(shard, row, KEY_COLUMNS).key == key)


def _facts(listed: Any, deep: bool) -> tuple[Any, ...] | None:
    return listed and (listed["raw_data"]["bytes"], listed["samples"], listed["raw_data"]["hashes"])[: 2 + deep]


def _sample(shard: mds.MdsShard, row: int, only: tuple[str, ...] | None = None) -> Sample:
    try:
        raw = shard.fields(row)
    except Damage:
        raise
    except DataError as error:
        return Sample(row, {"sample": replace(fields.of_value(shard.sample(row), BINARY), error=str(error))})
    found: dict[str, Field] = {}
    for name, (encoding, data) in raw.items():
        if only is None or name in only:
            found[name] = fields.guarded(
                data, _EXTENSIONS.get(encoding, "bin"), partial(mds.decode_field, name, encoding, data)
            )
    return Sample(row, found, next((str(found[name].value) for name in KEY_COLUMNS if name in found), None))
