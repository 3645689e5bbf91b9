"""A corpus's files, with those in archives where they would lie unpacked. They are on disk, as they may be millions."""

from __future__ import annotations

import marshal
import os
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import DataError
from ....transport.source import SourceFile
from ...archives.model import ArchivedFile
from ...archives.scan import ArchiveScan, LocalSpan
from ..locate import InArchive
from .names import folder_of, stem_of

AUDIO, TEXT, SPEAKERS = "audio", "text", "speakers"  # the kinds of files

_SCHEMA = """
PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF;
CREATE TABLE files (number INTEGER PRIMARY KEY, place, name, archive, size, stamp, inside, kind, key);
CREATE UNIQUE INDEX by_place ON files (kind, place, archive);
CREATE INDEX by_key ON files (kind, key, place);
CREATE INDEX by_name ON files (name);
CREATE TABLE labels (label, is_of_path, number, PRIMARY KEY (label, is_of_path, number)) WITHOUT ROWID;
CREATE TABLE spans (audio, span, text, PRIMARY KEY (audio, span)) WITHOUT ROWID;
"""
_LAST = chr(0x10FFFF)
_FIELDS = "number, place, name, archive, size, stamp, inside"


class TreeFile(NamedTuple):
    number: int
    place: str  # where it lies, or would lie unpacked
    name: str  # its path or URL, or its archive's and then its own
    archive: int  # from 1, or 0 for none
    size: int | None
    stamp: str | None
    inside: bytes | None

    @property
    def folder(self) -> str:
        return folder_of(self.place)

    @property
    def stem(self) -> str:
        return stem_of(self.place)

    @property
    def source(self) -> SourceFile:
        return SourceFile(self.name, self.size, self.stamp)

    @property
    def archived(self) -> ArchivedFile | None:
        return ArchivedFile(*marshal.loads(self.inside)[0]) if self.inside else None

    @property
    def copy(self) -> LocalSpan | None:
        return LocalSpan(*marshal.loads(self.inside)[1]) if self.inside else None

    @property
    def rank(self) -> int:
        """An archive is read in its own order."""
        return self.archive << 46 | archived.offset if (archived := self.archived) else 0


def folded(name: str) -> str:
    """As file systems that ignore letter case compare names. macOS also takes accents apart."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


class FileTree:
    """:param root: the folder below which the files lie, with its slash"""

    def __init__(self, root: str, draft: Path) -> None:
        self.root, self._draft = root, draft
        self.top = root  # or the one folder into which a lone archive unpacks
        self.is_one_archive = False
        self._database = sqlite3.connect(f"{draft.as_uri()}?nolock=1", uri=True)
        self._database.executescript(_SCHEMA)
        self.scans: list[ArchiveScan] = []
        self.archives: list[SourceFile] = []  # also those that were not needed
        self.counts: Counter[str] = Counter()  # by kind
        self.has_loose_audio = self.has_inner_archive = False
        self.audio_folders: set[str] = set()
        self.endings: Counter[str] = Counter()  # of all that is there
        self.examples: dict[str, str] = {}  # by ending

    def close(self) -> None:
        self._database.close()
        self._draft.unlink(missing_ok=True)

    def saw(self, place: str) -> None:
        ending = os.path.splitext(place)[1].lower()
        self.endings[ending] += 1
        self.examples.setdefault(ending, place.removeprefix(self.root))

    def add(
        self, kind: str, place: str, file: SourceFile, inside: ArchivedFile | None = None, copy: LocalSpan | None = None
    ) -> None:
        """One `inside` belongs to the last of `scans`. A later file of the same place replaces it, as in a tar."""
        packed = inside and marshal.dumps((tuple(inside), copy and tuple(copy)))
        key = folded(stem_of(place))
        row = place, file.url, len(self.scans) if inside else 0, file.size, file.stamp, packed, kind, key
        try:
            self._database.execute("INSERT OR REPLACE INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        except UnicodeError:
            raise DataError(f"{file.url!r}: its name is not UTF-8. Rename it") from None
        self.counts[kind] += 1
        if kind == AUDIO:
            self.has_loose_audio |= not inside
            self.audio_folders.add(folder_of(place))

    def _select(self, condition: str, *values: Any) -> Iterator[TreeFile]:
        return map(TreeFile._make, self._database.execute(f"SELECT {_FIELDS} FROM files WHERE {condition}", values))

    def files(self, kind: str) -> Iterator[TreeFile]:
        """In the order of their places."""
        return self._select("kind = ? ORDER BY place, archive", kind)

    def audio_called(self, stem: str, below: str = "") -> list[TreeFile]:
        """:param below: a folder. Thousands of others may each have a file of this name"""
        return list(
            self._select("kind = ? AND key = ? AND place BETWEEN ? AND ?", AUDIO, folded(stem), below, below + _LAST)
        )

    def has_loose(self, kind: str, place: str) -> bool:
        return any(self._select("kind = ? AND place = ? AND archive = 0", kind, place))

    def named(self, name: str) -> TreeFile | None:
        return next(self._select("name = ?", name), None)

    def in_archive(self, file: TreeFile) -> InArchive | None:
        if not (archived := file.archived):
            return None
        scan = self.scans[file.archive - 1]
        return InArchive(scan.archive.file._replace(extra=scan.facts(archived)), archived)

    def claim_label(self, label: str, file: TreeFile, *, is_of_path: bool) -> None:
        self._database.execute("INSERT INTO labels VALUES (?, ?, ?)", (folded(label), is_of_path, file.number))

    def is_label_shared(self, label: str, file: TreeFile, *, is_of_path: bool) -> bool:
        """Whether another file has claimed it. A path's label gives way to no name's."""
        query = "SELECT 1 FROM labels WHERE label = ? AND is_of_path >= ? AND number != ? LIMIT 1"
        return bool(self._database.execute(query, (folded(label), is_of_path, file.number)).fetchone())

    def claim_span(self, audio: TreeFile, span: object, text: TreeFile) -> TreeFile | None:
        """Returns the text that has claimed it before, which may be this one."""
        key = audio.number, repr(span)
        if self._database.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?)", (*key, text.number)).rowcount:
            return None
        return next(self._select("number = (SELECT text FROM spans WHERE audio = ? AND span = ?)", *key))

    def contents(self) -> str:
        """What is there, for a message."""
        kinds = (f"{n:,} such as {self.examples[ending]!r}" for ending, n in self.endings.most_common(6))
        return f"Of files there are {', '.join(kinds)}" if self.endings else "There are no files"
