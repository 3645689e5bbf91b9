"""A source file as the plan pins it, and what every kind of origin answers."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict

from ..errors import SourceError
from .stop import Stop


class ItemFacts(TypedDict, total=False):
    """What planning has learned of an item. The plan stores it as JSON, so the keys must stay."""

    samples: int  # its rows, where they are known without reading it
    weight: int  # its share of the work in bytes, where that is not its size
    # A range of a file, or of an earlier output
    range: list[Any]  # from and to, in bytes, row groups, batches or rows as the format has it. None is the end
    first: int  # the place of its first row
    offset: int  # of its first byte
    split: str
    spans: list[list[Any]]  # each a `Span`
    # A shard that an index lists
    digest: str  # ours
    bytes: int  # MDS, unpacked
    hashes: dict[str, str]  # MDS
    # A clip in a folder
    recording: str  # its name, for `Segment`
    label: int
    metadata: int  # the number of its table
    row: int  # in that table
    files: Any  # the files that its row names, by column. Of a builder of `datasets`, a list of all
    # A zip, and a file inside one while it is planned
    members: str | None  # the table that lists them. None if the zip is damaged
    zip: SourceFile
    member: int
    # A recording of a manifest
    table: str
    at: int  # the offset of its segments in that table
    is_file: bool
    # Recordings that lie together in an archive
    codec: str | None  # "zip", a tar's compression, or None
    stored: list[list[int]]  # the bytes of the archive that it takes to get them
    point: list[Any]  # an access point: its window's table, offset and size, its unpacked offset, and its stored bit
    whole: bool  # the server gives no ranges


class SourceFile(NamedTuple):
    url: str  # a local path, or a URL without its secrets
    size: int | None = None
    stamp: str | None = None  # sha256:HEX or git:HEX if the source lists one, else a time or version
    number: int = 0  # its place in the split
    extra: ItemFacts | None = None

    @property
    def facts(self) -> ItemFacts:
        return self.extra or {}

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def checksum(self) -> str | None:
        return self.stamp if self.stamp and self.stamp.startswith(("sha256:", "git:")) else None

    @property
    def is_part_of_archive(self) -> bool:
        """Whether only some ranges of it are fetched."""
        return "stored" in self.facts and not self.facts.get("whole")


def is_remote(url: str) -> bool:
    return url.startswith("pipe:") or ("://" in url and not url.startswith(("/", "file://")))


def checksum_named(digits: str) -> str | None:
    """The Hub and its cache name a file by its sha256, or by its git hash if it is small."""
    kind = {64: "sha256", 40: "git"}.get(len(digits))
    return f"{kind}:{digits}" if kind and re.fullmatch("[0-9a-f]+", digits) else None


class Checksum:
    """Computes a checksum of the kind that a listing gave, or else sha256."""

    def __init__(self, like: str | None, size: int | None) -> None:
        self._kind = "git" if like and like.startswith("git:") else "sha256"
        self._hash = hashlib.sha1(b"blob %d\0" % (size or 0)) if self._kind == "git" else hashlib.sha256()
        self.update = self._hash.update

    @property
    def value(self) -> str:
        return f"{self._kind}:{self._hash.hexdigest()}"


@dataclass
class Response:
    chunks: Iterator[bytes]
    start: int = 0  # an origin may answer from an earlier byte than was asked for
    size: int | None = None  # of the whole file
    version: str | None = None
    checksum: str | None = None
    framed: bool = True  # whether a clean end proves that nothing is missing
    end: int | None = None  # where it ends, if the origin has honoured the range


class Withdrawn(SourceError):
    """Bytes that were handed out before their file's checksum was known are wrong."""


class Arriving(Protocol):
    """A download that is read while it goes on. Nothing made of its bytes may be committed until it is `checked`."""

    @property
    def checked(self) -> bool:
        """Whether all of it has arrived, and what was handed out is right. Never waits."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Waits for these bytes. Fewer only at the file's end."""

    def confirm(self) -> None:
        """Waits until it is `checked`. Raises `Withdrawn`, or the download's own error."""


class Origin(Protocol):
    """One try at a file. A fault that may pass is raised as `Transient`."""

    name: str

    def open(self, start: int, end: int, version: str | None, stop: Stop) -> AbstractContextManager[Response]: ...

    def describe(self, stop: Stop) -> Response:
        """What can be learned of the file without reading it."""
