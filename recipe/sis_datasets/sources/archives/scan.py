"""
Lists an archive, and copies out the few files that planning must read.

The scan of a large tar takes hours, so it writes notes as it goes, and a rerun begins after the last. A note follows
from the archive alone and appears whole, so two planners at once do no harm.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgpack
import xxhash

from ... import files
from ...errors import DataError, SourceError
from ...store.layout import NOTES
from ...store.versions import look_at
from ...transport.source import ItemFacts, is_remote
from ..base import Planning
from ..items import as_damage
from .model import AccessPoint, ArchivedFile
from .stored import StoredArchive
from .walk import ArchiveLink, Parts, StretchStart, walk

_STRETCHES_A_NOTE = 16
FIRST_FILES, FIRST_BYTES = 2000, 64 << 20
_LINK_STEPS = 4


class LocalSpan(NamedTuple):
    """A part of a local file."""

    path: str
    offset: int
    size: int


class ScannedFile(NamedTuple):
    name: str
    file: ArchivedFile
    copy: LocalSpan | None


@contextmanager
def _naming(archive: StoredArchive) -> Iterator[None]:
    try:
        with as_damage(archive.file.url):
            yield
    except DataError as error:
        cause = "it is a web page" if archive.head.lstrip().startswith(b"<") else error
        raise DataError(f"{archive.file.url}: {cause}. If it is a download, finish or repeat that") from None


def first_files(archive: StoredArchive, is_last: Callable[[str], object]) -> list[str]:
    """The first names, up to one that `is_last` accepts. Of a tar, only those that come early."""
    names = []
    with _naming(archive):
        for step in walk(archive, lambda name, parts: None):
            if isinstance(step, StretchStart) or isinstance(step[1], ArchiveLink):
                continue
            names.append(step[0])
            is_far = len(names) > FIRST_FILES or step[1].offset > FIRST_BYTES
            if is_last(step[0]) or (is_far and archive.codec != "zip"):
                break
    return names


class ArchiveScan:
    """
    :param is_wanted: whether to copy the file of this name
    :param purpose: tells scans apart that want other files
    """

    def __init__(
        self, archive: StoredArchive, is_wanted: Callable[[str], object], purpose: object, planning: Planning
    ) -> None:
        self.archive, self._is_wanted, self._planning = archive, is_wanted, planning
        version = archive.file if is_remote(archive.file.url) else look_at(archive.file.url)
        key = repr((version, purpose, archive.has_ranges)) if archive.file.stamp else files.unique()
        self._folder = planning.tables / NOTES / xxhash.xxh3_64_hexdigest(key.encode())
        self._folder.mkdir(parents=True, exist_ok=True)

    def _paths(self) -> Iterator[Path]:
        return takewhile(Path.exists, (self._folder / str(number) for number in count()))

    def _notes(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        return ((path, _read(path)) for path in self._paths())

    def run(self) -> None:
        done = list(self._paths())
        following = _read(done[-1])["next"] if done else StretchStart()
        if following is None:
            return
        number, header, point = following
        with _naming(self.archive), closing(_NoteWriter(self._folder, self._is_wanted)) as notes:
            for step in walk(self.archive, notes.keep, StretchStart(number, header, AccessPoint(*point))):
                if not isinstance(step, StretchStart):
                    notes.add(*step)
                    self._planning.lister.counted(1)
                    continue
                if len(notes.starts) == _STRETCHES_A_NOTE:
                    self._check_unchanged()
                    notes.publish(step)
                notes.starts.append(step)
            self._check_unchanged()
            notes.publish(None)

    def _check_unchanged(self) -> None:
        url = self.archive.file.url
        if not is_remote(url) and look_at(url)[:3] != self.archive.file[:3]:
            raise SourceError(f"{url} changed while it was read. If it is still arriving, run again once it is whole")

    def _listed(self) -> Iterator[ScannedFile]:
        for path, note in self._notes():
            for name, file, copied_to in note["files"]:
                copy = None if copied_to is None else LocalSpan(f"{path}.texts", copied_to, file[1])
                yield ScannedFile(name, ArchivedFile(*file), copy)

    def files(self) -> Iterator[ScannedFile]:
        """A file comes again under each name that a link gives it, also a link to its folder."""
        links: dict[str, list[str]] = {}
        for _, note in self._notes():
            for name, target in note["links"]:
                links.setdefault(target, []).append(name)
        for found in self._listed():
            yield found
            names = [found.name]
            for _ in range(_LINK_STEPS if links else 0):
                names = [other for name in names for other in _linked(name, links)]
                yield from (found._replace(name=name) for name in names)

    @cached_property
    def _points(self) -> list[list[Any]]:
        """For each stretch, as `ItemFacts` has it. The windows become a table of the plan."""
        points = []
        with open(draft := self._planning.draft(), "wb") as windows:
            for _, note in self._notes():
                for _, _, (unpacked, bit, _, window) in note["starts"]:
                    points.append([windows.tell(), windows.write(window), unpacked, bit])
        table = self._planning.keep(draft)
        return [[table, *point] for point in points]

    def facts(self, file: ArchivedFile) -> ItemFacts:
        """What a task needs to begin at this file's stretch."""
        facts = ItemFacts(codec=self.archive.codec)
        if self.archive.codec not in (None, "zip"):
            facts["point"] = self._points[file.stretch]
        return facts if self.archive.has_ranges else facts | {"whole": True}


def _linked(name: str, links: dict[str, list[str]]) -> Iterator[str]:
    target = name
    while target:
        # A link into its own target would give names without end.
        yield from (link + name[len(target) :] for link in links.get(target, ()) if not link.startswith(f"{target}/"))
        target = posixpath.dirname(target)


def _read(path: Path) -> dict[str, Any]:
    return msgpack.unpackb(path.read_bytes(), unicode_errors="surrogateescape")


class _NoteWriter:
    def __init__(self, folder: Path, is_wanted: Callable[[str], object]) -> None:
        self._folder, self._is_wanted = folder, is_wanted
        self._draft = files.draft_of(folder / "texts")
        self._copied_to: int | None = None
        self._begin()

    def _begin(self) -> None:
        self._texts: BinaryIO = open(self._draft, "wb")
        self.starts: list[StretchStart] = []
        self._files: list[Any] = []
        self._links: list[tuple[str, str]] = []

    def close(self) -> None:
        self._texts.close()
        self._draft.unlink(missing_ok=True)

    def keep(self, name: str, parts: Parts) -> None:
        self._copied_to = self._texts.tell() if self._is_wanted(name) else None
        if self._copied_to is not None:
            self._texts.writelines(parts)

    def add(self, name: str, file: ArchivedFile | ArchiveLink) -> None:
        if isinstance(file, ArchiveLink):
            self._links.append((name, file.target))
        else:
            self._files.append((name, file, self._copied_to))

    def publish(self, following: StretchStart | None) -> None:
        path = self._folder / str(self.starts[0].number // _STRETCHES_A_NOTE if self.starts else 0)
        self._texts.close()
        files.publish(self._draft, Path(f"{path}.texts"), durable=os.path.getsize(self._draft) > 0)
        note = {"starts": self.starts, "files": self._files, "links": self._links, "next": following}
        files.replace(path, msgpack.packb(note, unicode_errors="surrogateescape"))
        self._begin()
