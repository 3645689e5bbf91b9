"""What the buckets have committed at one moment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import OutputError, SpecError
from ..sources.outputs.held import SELECTION
from ..sources.outputs.stored import NoOutput, Stored, buckets_of, is_dict, splits_in
from ..store import layout
from ..store.header import read_header
from ..store.manifest import check_sizes
from ..store.model import OUT, Position, Shard, State, Track
from ..store.notes import Notes
from ..store.output import Watcher, is_bucket
from ..store.shard import types_of

BUILDER = "select"  # in the notes of what `select` has made


class Bucket(NamedTuple):
    number: int
    folder: Path
    state: State
    finished: bool


def snapshot(dirs: Any) -> list[Bucket]:
    """:param dirs: any output, or a list of them"""
    try:
        folders = buckets_of(dirs)
    except NoOutput as error:
        raise OutputError(f"{error}, or it has not been planned yet") from None
    buckets = list(map(bucket_at, folders.values()))
    if not buckets:
        raise SpecError("no output is given")
    return buckets


def bucket_at(folder: Path) -> Bucket:
    """A split's folder shows as its bucket with that split alone, and a `save_to_disk` folder as one of ours."""
    if not is_bucket(folder) and is_bucket(folder.parent):
        bucket = bucket_at(folder.parent)
        tracks = {name: track for name, track in bucket.state.tracks.items() if name == OUT + folder.name}
        return bucket._replace(state=State(tracks, replace(bucket.state.notes, is_dict=False)))
    named = layout.BUCKET_NAME.fullmatch(folder.name)
    number = int(named[1] or 0) if named else 0
    if layout.is_finished(folder) and not is_bucket(folder) and not (named and read_header(folder.parent)):
        return Bucket(number, folder, _saved_state(folder), True)
    watcher = Watcher(folder)
    state = watcher.state()
    if watcher.finished:
        check_sizes(folder, state)
    return Bucket(number, folder, state, watcher.finished)


def _saved_state(folder: Path) -> State:
    state = State(notes=Notes(is_dict=is_dict(folder)))
    for split in splits_in(folder):
        stored = Stored(folder, split)
        shards = [
            Shard(
                s.path,
                s.rows,
                s.size,
                0,
                f"{s.path} {s.stamp}",
                0,
                Position(),
                0,
                Position(),
                types_of(stored.features),
            )
            for s in stored.resolver.held
        ]
        state.tracks[OUT + split] = Track(shards, features=stored.features, done=True)
    return state


def require_one_version(buckets: Iterable[Bucket]) -> None:
    versions: dict[Path, str | None] = {}
    for bucket in (bucket for bucket in buckets if bucket.state.notes.builder == BUILDER and bucket.state.notes.view):
        root, version = bucket.folder.parent, bucket.state.notes.plan
        if (root / SELECTION).exists() and versions.setdefault(root, version) != version:
            raise OutputError(f"{root} holds buckets of two selections. Run the right one with restart")


def require_finished(buckets: Iterable[Bucket], advice: str = "") -> None:
    buckets = list(buckets)
    require_one_version(buckets)
    if open_ := [bucket for bucket in buckets if not bucket.finished]:
        numbers = ", ".join(str(bucket.number) for bucket in open_[:20]) + (", ..." if len(open_) > 20 else "")
        raise OutputError(
            f"{open_[0].folder.parent}: these buckets are not finished: {numbers} ({open_[0].folder.name}){advice}"
        )


def splits_of(buckets: list[Bucket]) -> tuple[list[str], bool]:
    """The output's splits, and whether they make a `DatasetDict`. A transform may differ from the plan in both."""
    known = [bucket.state for bucket in buckets if bucket.state.splits]
    if known:
        names = list(dict.fromkeys(split for state in known for split in state.splits))
        return names, len(names) > 1 or any(state.notes.is_dict for state in known)
    header = read_header(buckets[0].folder.parent)
    return (list(header.splits), header.is_dict) if header else (["train"], False)
