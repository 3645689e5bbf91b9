"""MDS indexes, written anew from the shards."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ... import files
from ...errors import DataError
from ...sources.files import mds
from ..findings import BAD_SAMPLE, CHANGED
from ..shards.mds import SHARD, MdsShards, shards_in
from ..verify import report_on
from .steps import Repair

Listed = dict[str, Any]  # a shard's entry in index.json


def plan_mds(plan: Repair, shards: MdsShards) -> None:
    problems = report_on(shards, deep=True).problems
    if not problems:
        return
    folder = Path(shards.location.base)
    plan.left += [str(p) for p in problems if p.cause == BAD_SAMPLE or "have a gap" in p.detail]
    # A new index would bless bytes that their old hash convicts.
    convicted = {problem.shard for problem in problems if problem.cause == CHANGED}
    entries: dict[str, Listed] = {}
    for name, listed in _found_again(shards).items():
        try:
            if shards.location.url(name) in convicted:
                raise DataError("its bytes have changed")
            entries[name] = _describe(folder / name)
        except (DataError, FileNotFoundError) as error:
            fate = "It keeps its entry" if listed else "It is left out of the index"
            plan.left.append(f"{folder / name}: {getattr(error, 'strerror', error)}. {fate}; restore or write it again")
            if listed:
                entries[name] = _relative(listed, posixpath.basename)
    for prefix in _indexed_folders(shards, list(entries)):
        inside = [
            _relative(entry, partial(str.__add__, _folder_of(name).removeprefix(prefix)))
            for name, entry in entries.items()
            if name.startswith(prefix)
        ]
        path, data = (
            folder / prefix / "index.json",
            json.dumps({"shards": inside, "version": 2}, sort_keys=True).encode(),
        )
        if not _holds(path, data):
            plan.set_aside(folder, f"{prefix}index.json")
            plan.steps.append((f"write {path} with {len(inside)} shards", partial(files.replace, path, data)))


def _found_again(shards: MdsShards) -> dict[str, Listed | None]:
    """Every shard's path with its old entry, in the order of the index. One that has moved keeps its place."""
    folder, known = Path(shards.location.base), {entry.name for entry in shards.entries}
    unlisted: dict[str, Listed | None] = {name: None for name in shards_in(shards.location) if name not in known}
    for name in unlisted:
        with suppress(DataError):
            unlisted[name] = _describe(folder / name)
    found: dict[str, Listed | None] = {}
    for entry in shards.entries:
        name = entry.name
        if name in found or not (folder / name).exists():
            alike = [other for other, described in unlisted.items() if _is_same(described, entry.listed)]
            name = min(alike, key=lambda other: not other.endswith(f"/{entry.name}"), default=name)
            unlisted.pop(name, None)
        found[name] = entry.listed
    return found | dict.fromkeys(unlisted)


def _is_same(described: Listed | None, listed: Listed | None) -> bool:
    if not described or not listed:
        return False
    listed = _relative(listed, posixpath.basename)
    return all(described[key] == listed[key] for key in ("samples", "raw_data"))


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _indexed_folders(shards: MdsShards, names: list[str]) -> list[str]:
    """Those of the shards, and those above them that have or had a merged index. The inner ones come first."""
    location, own = shards.location, set(map(_folder_of, names))
    merged = {_folder_of(name) for name in location.names if posixpath.basename(name) == "index.json"}
    merged = {prefix for prefix in merged if any(inner.startswith(prefix) for inner in own)}
    read = {_folder_of(entry.index_name) for entry in shards.entries if entry.index_name} or {""}
    return sorted((prefix for prefix in own | merged | read if os.path.isdir(location.url(prefix))), reverse=True)


def _holds(path: Path, data: bytes) -> bool:
    try:
        return files.read_json(path) == json.loads(data)
    except ValueError:
        return False


def _relative(entry: Listed, rename: Callable[[str], str]) -> Listed:
    stored = {
        key: {**entry[key], "basename": rename(entry[key]["basename"])}
        for key in ("raw_data", "zip_data")
        if entry.get(key)
    }
    return {**entry, **stored}


def _describe(path: Path) -> Listed:
    """A shard's entry, as its writer would have made it."""
    with open(path, "rb") as stream:
        shard = mds.MdsShard(stream, path.name)
        if shard.size != shard.offsets[-1]:
            raise DataError(f"it has {shard.size} bytes, and its header states {shard.offsets[-1]}")
        algorithms, raw_name = shard.config.get("hashes") or [], SHARD.fullmatch(path.name)[1]  # type: ignore[index]
        raw = {"basename": raw_name, "bytes": shard.size, "hashes": shard.hashes(algorithms)}
        packed = {"basename": path.name, "bytes": path.stat().st_size, "hashes": mds.hashes_of(stream, algorithms)}
        return {
            **shard.config,
            "samples": shard.count,
            "raw_data": raw,
            "zip_data": packed if raw_name != path.name else None,
        }
