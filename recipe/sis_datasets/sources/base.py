"""What a kind of source must answer, and what it is given for that."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import xxhash

from .. import files
from ..columns.features import Features
from ..columns.rows import Rows
from ..columns.sift import PIECE_BYTES
from ..plan.found import Found, Item
from ..plan.listing import Lister
from ..spec import Spec
from ..store.versions import Spans
from ..transport.source import SourceFile, is_remote
from ..transport.spool import Ranges, Spool

# Two columns that a source may add to its rows. Neither is stored, and no function of the user's sees them.
WEIGHT = "__weight__"  # int64: the bytes that a row will have once it is loaded, by which units are cut
LOAD = "__load__"  # whatever the source's loader needs to know

Stamp = list[Any]  # a size and a time
Loader = Callable[[MutableMapping[str, Any]], "Mapping[str, Any] | str"]  # the values, or why the row is dropped


@dataclass
class Planning:
    """What a source may use while it lists its items."""

    spec: Spec
    lister: Lister
    spool: Spool  # for files that planning itself must read
    tables: Path  # the output's folder of kept tables

    def draft(self) -> Path:
        """Where to write a table that the tasks will need."""
        self.tables.mkdir(exist_ok=True)
        return files.draft_of(self.tables / "draft")

    def keep(self, draft: Path) -> str:
        """Give a finished draft its name in `Reading.tables`. That follows from its bytes, so it never changes."""
        digest = xxhash.xxh3_128()
        with open(draft, "rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        name = f"{digest.hexdigest()}.table"
        files.publish(draft, self.tables / name)
        files.sync(self.tables)
        return name


@dataclass
class Reading:
    """The request to read one item."""

    path: str  # its file on local disk, or "" if it has none
    file: Item
    options: Mapping[str, Any] = field(default_factory=dict)  # `Found.options`, and the user's
    features: Features | None = None
    columns: Sequence[str] | None = None
    start: int = 0  # the first place that is wanted
    spellings: dict[str, str] = field(default_factory=dict)  # each column's name as first seen, by its lower case
    fetch: Callable[[SourceFile], str] = lambda file: file.url  # for files that this one refers to
    names: Callable[[Iterable[str]], None] = lambda paths: None  # is told of such local files that are read otherwise
    shared: dict[Any, Any] = field(default_factory=dict)  # lives from item to item
    piece_bytes: int = PIECE_BYTES  # for rows that are large
    threads: int = 1  # how many a reader may keep busy. They must have ended when its generator has
    tables: Path = Path()  # holds what `Planning.keep` has named
    scratch: Path = Path()  # a folder of this bucket that outlives a kill; it may not exist yet
    spec: Spec | None = None
    read_at: Callable[[int, int], bytes] | None = None  # offset and size; instead of `path`, for a file that arrives
    reached: int | None = None  # set by the reader: the bytes of the stored file that its rows so far came from

    def spelled(self, name: str) -> str:
        return self.spellings.setdefault(name.lower(), name)

    def wants(self, column: str) -> bool:
        return self.columns is None or column in self.columns


@dataclass
class Preview:
    """What one split will hold."""

    rows: int = 0
    bad_rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # by reason
    first: list[tuple[str, str | None]] = field(default_factory=list)  # ids and texts


class ParentColumns(Protocol):
    """The columns of another output, by reference."""

    @property
    def features(self) -> Features: ...

    @property
    def references(self) -> Features:
        """The columns by which a row refers to its parent."""

    def column(self, references: pa.Table, name: str) -> pa.ChunkedArray: ...


class Builder(Protocol):
    """A kind of source, such as Parquet files. `registry.SOURCES` lists them by the name that a plan stores."""

    unit: str = "row"  # what a place in an item counts
    has_members: bool = False  # a row is made of an archive's members, so any item may bring a new column
    same_columns: bool = False  # all rows of an item have the columns of its first rows
    lists_items: bool = True  # or else it lists `manifests`, which name the items
    has_segments: bool = False  # the workers load its audio, so its units are light on their way there
    has_zips: bool = False
    reads_early: bool = False  # `read` can use `Reading.read_at`

    def find(self, planning: Planning) -> Found | None:
        """The items by split, or None if the spec's `path` names no source of this kind."""
        return None

    def read(self, reading: Reading) -> Iterator[Rows]:
        """
        An item's rows, with places that count within it. They must be cut alike on every read; those that end before
        `reading.start` may be left out. A damaged row is a `BadRow`, and damage that ends the item a `DataError`.
        """

    def manifests(self, planning: Planning) -> list[str]:
        """Those that `find` would read."""
        return []

    def complete(self, found: Found, planning: Planning) -> None:
        """Check the options and finish the items, once only the wanted splits are left."""
        return None

    def count(self, item: Item, found: Found, planning: Planning) -> int | None:
        """The item's rows, if they are known without reading it."""
        return item.facts.get("samples")

    def pieces(self, item: Item, weight: int, found: Found, planning: Planning) -> list[Item]:
        """For ``balance="even"``: consecutive ranges of about `weight`, each with its own as ``extra["weight"]``."""
        return [item]

    def file_of(self, item: Item) -> SourceFile | None:
        """The file that must be on local disk before `read` is called."""
        return item if item.size is not None or is_remote(item.url) else None

    def files_of(self, item: Item) -> list[str]:
        """The other files that the plan has found for the item."""
        return []

    def plans_by(self, item: Item, options: Mapping[str, Any]) -> bool:
        """Whether the plan may be another if the file's bytes are."""
        return False

    def is_surveyed(self, options: Mapping[str, Any]) -> bool:
        """Whether that is so for all files."""
        return False

    def reads_bytes(self, columns: Sequence[str] | None) -> bool:
        """Whether these columns depend on what the items' files hold."""
        return True

    def spans(self, reading: Reading) -> Spans | None:
        """The bytes of the file that decide the item's rows, if those are not all."""
        return None

    def stamp(self, item: Item) -> Stamp | None:
        """What ``[item.size, item.stamp]`` would be if it were listed now. None if it is gone, or cannot change."""
        return None if item.size is None or is_remote(item.url) else local_stamp(item.url)

    def ranges(self, options: Mapping[str, Any], columns: Sequence[str] | None) -> Ranges | None:
        """Tells which bytes of a remote file `read` will touch, if that may be few."""
        return None

    def loader(self, options: Mapping[str, Any], spec: Spec, scratch: Path) -> Loader | None:
        """
        A row function for work that is too heavy for the reading thread. It runs in the workers before all others,
        and gets a unit's rows of one item in order. The row functions after it get its values as they are.
        """
        return None

    def parent_columns(self, item: Item) -> ParentColumns | None:
        """For rows that only refer to another output's: where the functions get the other columns from."""
        return None

    def view(self, items: Mapping[str, Iterable[Item]], spec: Spec, folder: Path) -> dict[str, Any] | None:
        """For such rows: make the bucket's `folder` hold what they refer to, and say what that is."""
        return None

    def content(self, item: Item, options: Mapping[str, Any], tables: Path) -> Any:
        """For `reuse`: all besides its file's bytes that decides the item's rows and their places."""
        return item.extra, options

    def preview(self, items: Sequence[Item], tables: Path) -> Preview | None:
        """For `plan`, where planning knows the rows."""
        return None

    def position(self, url: str, place: int) -> str:
        return f"{self.unit} {place}"


def local_stamp(path: str) -> Stamp | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [info.st_size, str(info.st_mtime_ns)]
