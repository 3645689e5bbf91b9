"""The files that a bucket's rows were made from, and which of them have changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...plan.filelist import FileList
from ...plan.found import Item
from ...plan.planfile import Plan
from ...sources.registry import source_of
from ...store import records
from ...store.entries import Entry
from ...store.model import FILES, TRACK_KINDS, Cursor, State
from ...store.versions import FileVersion
from ...threads import threaded_where_slow
from ...transport.source import is_remote
from .today import CurrentFiles

Reads = dict[str, dict[int, list[FileVersion]]]  # by split and item


class Change(NamedTuple):
    split: str
    item: int
    url: str
    sure: bool = True  # or else only its time is known to differ
    gone: bool = False


def entry_of(noted: Iterable[tuple[int, FileVersion]]) -> Entry:
    return {"files": [[item, *version] for item, version in noted]}


def reads_in(entries: Iterable[Entry]) -> Reads:
    """A file is noted when its reading begins, and again once it has a digest."""
    found: dict[str, dict[int, dict[object, FileVersion]]] = {}
    hashed: dict[object, FileVersion] = {}
    for entry in entries:
        items = found.setdefault(entry["split"], {})
        for item, *fields in entry["files"]:
            version, known = FileVersion(*fields), items.setdefault(item, {})
            key = version.url, version.stamp
            if key not in known or not known[key].digest:
                known[key] = version
            if version.digest and version.spans is None:
                hashed[version[:3]] = version

    def completed(version: FileVersion) -> FileVersion:
        return hashed.get(version[:3], version) if version.spans is None and not version.digest else version

    return {
        split: {item: list(map(completed, known.values())) for item, known in items.items()}
        for split, items in found.items()
    }


def reads_of(folder: Path) -> Reads:
    return reads_in(records.read(folder, FILES))


def first_track(state: State, split: str) -> str | None:
    """The one that the source is read into."""
    return next((kind + split for kind in TRACK_KINDS if kind + split in state.tracks), None)


def is_empty(item: Item) -> bool:
    """A parent's last task may write such a part again, to give it the columns of the others."""
    return item.facts.get("samples") == 0


def changes(
    plan: Plan, items: Mapping[str, FileList], state: State, reads: Reads, today: CurrentFiles
) -> Iterator[Change]:
    """Also the files that are gone, if others that the rows name are still there."""
    noted = [(split, item, then) for split, own in reads.items() for item, files in own.items() for then in files]
    unrecorded: list[tuple[str, int, FileVersion]] = []
    source, own_files, empty = source_of(plan.header.builder), set(), set()
    for split, listed in items.items():
        stamps, recorded = state.notes.stamps.get(split, {}), reads.get(split, {})
        for item in _begun(state, split, listed):
            own_files.add(item.url)
            if plan.header.parents and is_empty(item):
                empty.add((split, item.number))
                continue
            if item.checksum or any(version.url == item.url for version in recorded.get(item.number, ())):
                continue
            # Formats 1 and 2 knew only sizes and times. An earlier output's rows have a fingerprint instead.
            stamp = stamps.get(str(item.number)) or [item.size, item.stamp]
            if source.file_of(item):
                unrecorded.append((split, item.number, FileVersion(item.url, *stamp)))
            elif source.stamp(item) not in (None, stamp):
                yield Change(split, item.number, item.url)
    noted = [each for each in noted if each[:2] not in empty] + unrecorded
    urls = list(dict.fromkeys(then.url for _, _, then in noted))
    versions = dict(zip(urls, threaded_where_slow(today.version, urls)))
    some_are_left = any(now and now.size is not None for url, now in versions.items() if url not in own_files)
    for split, number, then in noted:
        now = versions[then.url]
        if now and today.differs(then, now):
            yield Change(split, number, then.url, bool(then.digest) or then.size != now.size or is_remote(then.url))
        elif now and now.size is None and then.size is not None and some_are_left and then.url not in own_files:
            yield Change(split, number, then.url, gone=True)


def _begun(state: State, split: str, items: FileList) -> Iterable[Item]:
    name = first_track(state, split)
    if state.notes.sealed or state.notes.repaired or state.notes.partial:
        return items
    cursor = state.tracks[name].at.cursor if name else Cursor()
    return takewhile(lambda item: item.number < cursor.file + bool(cursor.row), items)
