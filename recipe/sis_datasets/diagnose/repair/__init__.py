"""Rebuilds indexes from shards, and has the next run redo our damaged shards. Nothing is deleted."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ... import files, jobdir
from ...errors import DataError, SpecError
from ...sources.files import mds
from ...store import layout, manifest
from ...store.model import State
from ...transport.source import is_remote
from ..findings import BAD_SAMPLE, CHANGED, STRAY, UNFINISHED, Problem
from ..shards import open_shards
from ..shards.mds import SHARD, MdsShards, shards_in
from ..shards.own import OwnBucket, OwnShards
from ..verify import report_on


@dataclass
class Repair:
    steps: list[tuple[str, Callable[[], object]]] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # what no step mends
    rerun: str | None = None
    stamp: str = field(default_factory=lambda: f"{time.strftime('%Y%m%d-%H%M%S')}-{files.unique()[:4]}")

    def set_aside(self, folder: Path, name: str) -> None:
        if os.path.lexists(folder / name):
            target = folder / layout.SET_ASIDE / self.stamp / name
            self.steps.append((f"move {folder / name} to {target.parent}", partial(_move, folder / name, target)))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(source, target)


def repair(out: str | os.PathLike[str], *, dry_run: bool = False) -> Repair:
    if is_remote(os.fspath(out)):
        raise SpecError("repair works on local folders only")
    plan = Repair()
    with open_shards(out, thorough=True) as shards:
        if isinstance(shards, OwnShards):
            _plan_own(plan, shards)
        elif isinstance(shards, MdsShards):
            _plan_mds(plan, shards)
        else:
            raise SpecError(f"repair mends our own outputs and MDS, and this is {shards.kind}")
    for _, action in () if dry_run else plan.steps:
        action()
    return plan


def _plan_own(plan: Repair, shards: OwnShards) -> None:
    shards.decode = False  # a clip that does not decode was so in the source, and would be again
    problems = report_on(shards, deep=True).problems
    redone = []
    for bucket in shards.buckets.values():
        folder = Path(bucket.location.base)
        own = [problem for problem in problems if problem.bucket == bucket.number and problem.cause != UNFINISHED]
        if own and (folder / ".combined").exists():
            plan.left.append(f"{folder} is made of links. Repair its buckets, then combine them again")
        elif own and (folder / layout.STORE).is_dir() and bucket.unfinished:
            plan.left.append(f"{folder} is still being prepared. Let it finish, then repair it")
        elif own and _plan_bucket(plan, bucket, own):
            redone.append(bucket.number)
    if redone:
        root = Path(shards.buckets[redone[0]].location.base).parent
        plan.set_aside(root, layout.STATS)
        if job := jobdir.job_of(root):
            plan.steps.append((f"mark the buckets {redone} of {job} as not run", partial(jobdir.reopen, job, redone)))
        plan.rerun = "Start the Sisyphus manager again" if job else "Run the same `sis-datasets run` or prepare() again"


def _plan_bucket(plan: Repair, bucket: OwnBucket, problems: list[Problem]) -> bool:
    """True if the bucket then needs a run."""
    folder, state = Path(bucket.location.base), bucket.state
    if not state:
        for name in sorted(os.listdir(folder), key=lambda name: name not in (layout.STATE, layout.DATASET_DICT)):
            if name != layout.SET_ASIDE:
                plan.set_aside(folder, name)
        plan.steps.append((f"{folder} has lost both its index and a shard, so all of it will be made again", bool))
        return True
    damaged = {problem.shard for problem in problems}
    void = [entry for entry in bucket.entries if entry.url in damaged]
    prefixes = [manifest.split_folder(state, split) for split in state.splits]
    # First the files that make it loadable, so that nobody reads a bucket with a shard gone.
    for name in (layout.DATASET_DICT, *(prefix + name for prefix in prefixes for name in (layout.STATE, layout.INFO))):
        plan.set_aside(folder, name)
    if bucket.rebuilt:
        plan.set_aside(folder, layout.MANIFEST)
    for problem in problems:
        if problem.cause == STRAY:
            plan.set_aside(folder, problem.shard[len(str(folder)) + 1 :])
    if not void and not bucket.unfinished:
        plan.steps.append(
            (f"write the index of {folder} from its shards", partial(manifest.write_index, folder, state))
        )
        return False
    plan.steps.append(
        (
            f"have the next run redo {', '.join(e.url for e in void)}",
            partial(_void, folder, state, {e.name for e in void}),
        )
    )
    for entry in void:
        plan.set_aside(folder, entry.name)
    return True


def _void(folder: Path, state: State, names: set[str]) -> None:
    for track in state.splits.values():
        track.shards = [shard._replace(state="void") if shard.file in names else shard for shard in track.shards]
    manifest.write_manifest(folder, state)


def _plan_mds(plan: Repair, shards: MdsShards) -> None:
    problems = report_on(shards, deep=True).problems
    if not problems:
        return
    location, folder = shards.location, Path(shards.location.base)
    # A new index would bless bytes that their old hash convicts.
    convicted = {problem.shard for problem in problems if problem.cause == CHANGED}
    plan.left += [str(p) for p in problems if p.cause == BAD_SAMPLE or "have a gap" in p.detail]
    old = {entry.name: entry for entry in shards.entries}
    entries: dict[str, Any] = {}
    for name in dict.fromkeys([*old, *shards_in(location)]):
        try:
            if location.url(name) in convicted:
                raise DataError("its bytes have changed")
            entries[name] = _describe(folder / name)
        except (DataError, FileNotFoundError) as error:
            listed = old[name].listed if name in old else None
            fate = "It keeps its entry" if listed else "It is left out of the index"
            plan.left.append(f"{folder / name}: {getattr(error, 'strerror', error)}. {fate}; restore or write it again")
            if listed:
                entries[name] = _relative(listed, lambda base: base.rpartition("/")[2])
    prefixes = {name[: name.rfind("/") + 1] for name in entries}
    indexes = {entry.index_name.removesuffix("index.json") for entry in shards.entries if entry.index_name} or {""}
    for prefix in sorted(prefixes | indexes, reverse=True):
        listed = [
            _relative(entry, partial(str.__add__, name[len(prefix) : name.rfind("/") + 1]))
            for name, entry in entries.items()
            if name.startswith(prefix)
        ]
        data, path = (
            json.dumps({"shards": listed, "version": 2}, sort_keys=True).encode(),
            folder / prefix / "index.json",
        )
        if not _holds(path, data):
            plan.set_aside(folder, f"{prefix}index.json")
            plan.steps.append((f"write {path} with {len(listed)} shards", partial(files.replace, path, data)))


def _holds(path: Path, data: bytes) -> bool:
    try:
        return files.read_json(path) == json.loads(data)
    except ValueError:
        return False


def _relative(entry: dict[str, Any], rename: Callable[[str], str]) -> dict[str, Any]:
    stored = {
        key: {**entry[key], "basename": rename(entry[key]["basename"])}
        for key in ("raw_data", "zip_data")
        if entry.get(key)
    }
    return {**entry, **stored}


def _describe(path: Path) -> dict[str, Any]:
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
