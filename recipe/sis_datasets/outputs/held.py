"""The shards that a view refers to: how they are recorded, linked and checked."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from .. import files
from ..errors import OutputError
from ..store import blocks
from ..store.layout import BLOCK_HASHES, HELD
from ..store.reader import Damage, ShardReader
from .row_ids import first_origin

T = TypeVar("T")

log = logging.getLogger("sis_datasets")

Pairs = tuple[tuple[str, str], ...]


class HeldShard(NamedTuple):
    """A shard, and what it gives to the rows that refer to it."""

    path: str
    digest: str  # as in its manifest. Of a file that `datasets` wrote: of all its bytes, or "" until it is held
    size: int
    rows: int
    columns: tuple[str, ...]  # as they show
    bucket: str  # where it was first stored
    file: str  # and its name there
    first: bool = True  # it holds the rows as they were first stored, and not columns that were added
    constants: Pairs = ()  # columns that are in no file, each with its one value
    renamed: Pairs = ()  # columns, each with its other name in the file
    corpus: int = 0  # the number of its rows' corpus, unless they state their own
    stamp: str | None = None  # the time of a file that `datasets` wrote. It has no trailer to tell what it is

    @property
    def content(self) -> str:
        """Equal for two names of the same bytes."""
        return self.digest or os.path.realpath(self.path)

    @property
    def block_hashes(self) -> str | None:
        """Their file: in the output of the view that holds the shard, or where it was first stored."""
        holder = self.path.rpartition(f"/{HELD}/")[0]
        folders = (holder, os.path.dirname(holder), self.bucket)
        paths = (os.path.join(folder, BLOCK_HASHES, self.digest) for folder in folders if folder)
        return None if self.stamp else next(filter(os.path.isfile, paths), None)

    def name_in_file(self, column: str) -> str:
        return dict(self.renamed).get(column, column)

    def without(self, hidden: Collection[str]) -> HeldShard:
        return self._replace(
            columns=tuple(name for name in self.columns if name not in hidden),
            constants=tuple(pair for pair in self.constants if pair[0] not in hidden),
            renamed=tuple(pair for pair in self.renamed if pair[0] not in hidden),
        )

    def renaming(self, old: str, new: str) -> HeldShard:
        if old not in self.columns:
            return self
        others = self.without([old])._replace(columns=tuple(new if name == old else name for name in self.columns))
        if old in dict(self.constants):
            return others._replace(constants=(*others.constants, (new, dict(self.constants)[old])))
        return others._replace(renamed=(*others.renamed, (new, self.name_in_file(old))))

    def with_constant(self, column: str, value: str) -> HeldShard:
        return self._replace(columns=(*self.columns, column), constants=(*self.constants, (column, value)))


class HeldShards:
    """
    A list of held shards that never changes. All buckets of a shuffled view have the same one, so whatever follows
    from it is computed once and not for each bucket.

    :param table: the file that lists them, if the buckets of an output share it
    :param hidden: the columns that this file gives and these shards do not
    """

    def __init__(self, shards: Iterable[HeldShard], table: Path | None = None, hidden: Iterable[str] = ()) -> None:
        self.shards, self.table, self.hidden = tuple(shards), table, tuple(hidden)
        self._known: dict[object, Any] = {}

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def without(self, columns: Iterable[str]) -> HeldShards:
        names = tuple(sorted(self._columns.intersection(columns)))

        def make() -> HeldShards:
            return HeldShards((shard.without(names) for shard in self.shards), self.table, (*self.hidden, *names))

        return self._once(("without", names), make) if names else self

    def labelled(self, column: str, value: str, moved_to: str) -> HeldShards:
        """With a column of one value. A column that has had its name is now called `moved_to`."""

        def label(shard: HeldShard) -> HeldShard:
            shard = shard.renaming(column, moved_to)
            return shard.with_constant(column, value) if shard.first else shard

        return self._once(("labelled", column, value, moved_to), lambda: HeldShards(map(label, self.shards)))

    def sizes_of(self, columns: frozenset[str]) -> tuple[int, int]:
        """Of the shards that give any of these: their bytes, and the sum of those times each one's mean row."""

        def make() -> tuple[int, int]:
            giving = [shard for shard in self.shards if shard.rows and not columns.isdisjoint(shard.columns)]
            return sum(s.size for s in giving), sum(s.size * s.size // s.rows for s in giving)

        return self._once(columns, make)

    @cached_property
    def _columns(self) -> set[str]:
        return {name for shard in self.shards for name in shard.columns}

    @cached_property
    def mean_row_bytes(self) -> np.ndarray:
        return np.array([shard.size / max(shard.rows, 1) for shard in self.shards])

    @cached_property
    def corpus_numbers(self) -> np.ndarray:
        return np.array([shard.corpus for shard in self.shards], np.int32)

    @cached_property
    def first_origins(self) -> np.ndarray:
        return np.array([first_origin(shard.content) for shard in self.shards], np.int64)


class ShardNumbers:
    """Gives each distinct held shard of many lists one number."""

    def __init__(self) -> None:
        self.shards: list[HeldShard] = []
        self._numbers: dict[tuple[object, ...], int] = {}
        self._of_lists: dict[HeldShards, np.ndarray] = {}

    def of(self, lists: Iterable[HeldShards]) -> list[np.ndarray]:
        lists = list(lists)
        for each in lists:
            if each not in self._of_lists:
                self._of_lists[each] = np.fromiter(map(self._number, each.shards), np.int64)
        return [self._of_lists[each] for each in lists]

    def _number(self, shard: HeldShard) -> int:
        key = shard.content, shard.columns, shard.constants, shard.renamed, shard.first
        number = self._numbers.setdefault(key, len(self.shards))
        if number == len(self.shards):
            self.shards.append(shard)
        return number


def digest_of_bytes(path: str) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def check(held: HeldShard, reader: ShardReader, *, deep: bool = False) -> None:
    """Raises `Damage` unless the file is the one that was recorded. With `deep`, all its bytes are read."""
    if reader.size != held.size and not _has_digest(reader, held):
        cause = "truncated" if reader.size < held.size else "changed bytes"
        raise Damage(cause, f"it has {reader.size:,} bytes, and had {held.size:,}")
    if held.stamp is None:
        same = _has_digest(reader, held)
    else:
        # `save_to_disk` writes over a file in place, and so over every link to it.
        same = not (deep and held.digest) and str(os.stat(held.path).st_mtime_ns) == held.stamp
        same = same or digest_of_bytes(held.path) == held.digest
    if not same:
        raise Damage("changed bytes", "it is not the shard that was recorded")
    if deep and held.stamp is None:
        reader.check_ends()
        for slot in reader.slots():
            reader.batch(slot)


def _has_digest(reader: ShardReader, held: HeldShard) -> bool:
    """Shards of the same rows share a digest and so a link, though their trailers may differ in length."""
    with suppress(Damage):
        return held.stamp is None and (found := reader.as_shard("")) is not None and found.digest == held.digest
    return False


def opened(held: HeldShard, name: str | None = None) -> ShardReader:
    """The checked shard, or an error that says what to do. `name` is its path as the user knows it."""
    if not os.path.exists(held.path):
        gone = f"is a symbolic link to {os.readlink(held.path)}, which is" if os.path.islink(held.path) else "is"
        raise OutputError(f"{held.path} {gone} missing. Run `sis-datasets verify`")
    reader = ShardReader(held.path)
    try:
        check(held, reader)
    except Damage as error:
        reader.__exit__()
        raise OutputError(f"{name or held.path}: {error}. Run `sis-datasets verify`") from None
    return reader


class Linker:
    """Gives shards further names. Each is checked under its first new name, where nobody can replace it any more."""

    def __init__(self) -> None:
        self._first: dict[str, HeldShard] = {}
        self.symbolic = False

    def link(self, source: str, target: str, checked: str | None = None) -> None:
        """:param checked: another name of the same file, which is preferred, but may lie in a draft"""
        source = os.path.realpath(source)
        try:
            files.link(Path(os.path.realpath(checked or source)), Path(target))  # outlives the removal of the source
        except FileNotFoundError:
            raise OutputError(f"{source} is missing. Run `sis-datasets verify`") from None
        except OSError as error:  # another file system or user, too many links, or none across folders as on AFS
            if not os.path.lexists(target):
                os.symlink(source, target)
            if not self.symbolic:
                log.warning(
                    "%s cannot get a hard link (%s), so symbolic links are used. Keep the folders that they point to",
                    source,
                    error.strerror,
                )
            self.symbolic = True

    def hold(self, shards: Iterable[HeldShard], holder: Path, root: Path) -> list[HeldShard]:
        """
        Link the shards into a view. It can be repeated, also by several processes at once.

        :param holder: a bucket of the output `root`, or that itself
        """
        folder = holder / HELD
        linked = [self._hold(held, folder, root) for held in shards]
        if linked:
            files.sync(folder)
        return linked

    def _hold(self, held: HeldShard, folder: Path, root: Path) -> HeldShard:
        first = self._first.get(held.content)
        digest = first.digest if first else held.digest or digest_of_bytes(held.path)
        linked = held._replace(path=f"{folder}/{digest}.arrow", digest=digest, size=(first or held).size)
        if not os.path.exists(linked.path):
            folder.mkdir(parents=True, exist_ok=True)
            if os.path.islink(linked.path):
                os.unlink(linked.path)
            self.link(held.path, linked.path, first.path if first else None)
        if not first:
            with opened(linked, held.path):
                self._first[held.content] = linked
            blocks.share(held.block_hashes, root, digest)
        return linked
