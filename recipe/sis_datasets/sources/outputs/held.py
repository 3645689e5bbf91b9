"""The shards that a view refers to: how they are recorded, linked and checked."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from ... import files
from ...columns.features import Features
from ...errors import OutputError
from ...store import blocks
from ...store.layout import BLOCK_HASHES
from ...store.reader import Damage, ShardReader

log = logging.getLogger("sis_datasets")

FOLDER = ".held"  # in a view's bucket
SELECTION = "selection.json"  # beside the buckets that `select` has made
CORPUS = "corpus"
COPY = "__copy__"  # in a view's own shards: how often the row has occurred before in its split
ABSENT = -1  # as a reference: the row has nothing in this layer


def reference_column(layer: int) -> str:
    """A reference is a place: the held shard's number, then the row in that shard."""
    return f"__ref{layer}__"


class Held(NamedTuple):
    """A shard, and what it gives to the rows that refer to it."""

    path: str
    digest: str  # as in its manifest. Of a file that `datasets` wrote: of all its bytes, or "" until it is held
    size: int
    rows: int
    columns: tuple[str, ...]
    bucket: str  # where it was first stored
    file: str  # and its name there
    first: bool = True  # it holds the rows as they were first stored, and not columns that were added
    corpus: str | None = None  # the value of the column `corpus`, which is in no file
    prefix: str = ""  # before the names of its rows
    stamp: str | None = None  # the time of a file that `datasets` wrote. It has no trailer to tell what it is

    @property
    def content(self) -> str:
        """Equal for two names of the same bytes."""
        return self.digest or os.path.realpath(self.path)

    @property
    def block_hashes(self) -> str | None:
        """Their file: beside the buckets of the view that holds the shard, or where it was first stored."""
        view = os.path.dirname(self.path.rpartition(f"/{FOLDER}/")[0])
        paths = (os.path.join(folder, BLOCK_HASHES, self.digest) for folder in (view, self.bucket) if folder)
        return None if self.stamp else next(filter(os.path.isfile, paths), None)

    def without(self, columns: Iterable[str]) -> Held:
        return self._replace(columns=tuple(name for name in self.columns if name not in columns))


class ViewSplit(NamedTuple):
    features: Features  # of the columns that the held shards give. Those of the view's own shards come on top
    held: list[Held]
    layers: int  # references per row: one to its first shard, and one for each time that columns were added


@dataclass(frozen=True)
class View:
    """`Notes.view` of one bucket."""

    splits: dict[str, ViewSplit]
    chosen: bool  # `select` has set the order, so the order of the source says nothing
    durations: tuple[str, ...] = ()  # a row's seconds are in the first of these columns that is not null

    def to_json(self) -> dict[str, Any]:
        """What many entries have in common is written once, and named by its number."""
        shared: dict[str, int] = {}

        def number(value: Any) -> int:
            return shared.setdefault(json.dumps(value), len(shared))

        def entry(held: Held) -> list[Any]:
            gives = number([held.columns, held.first, held.corpus, held.prefix])
            root, name = os.path.split(held.bucket)
            return [held.digest, held.size, held.rows, gives, number(root), number(name), number(held.file), held.stamp]

        splits = {
            name: {"features": number(split.features), "layers": split.layers, "held": list(map(entry, split.held))}
            for name, split in self.splits.items()
        }
        values = list(map(json.loads, shared))
        return {"chosen": self.chosen, "durations": list(self.durations), "splits": splits, "shared": values}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], folder: Path) -> View:
        shared, home = record["shared"], str(folder / FOLDER)

        def held(digest: str, size: int, rows: int, gives: int, root: int, name: int, file: int, stamp: Any) -> Held:
            columns, first, corpus, prefix = shared[gives]
            path, bucket = f"{home}/{digest}.arrow", f"{shared[root]}/{shared[name]}"
            return Held(path, digest, size, rows, tuple(columns), bucket, shared[file], first, corpus, prefix, stamp)

        splits = {
            name: ViewSplit(shared[split["features"]], [held(*entry) for entry in split["held"]], split["layers"])
            for name, split in record["splits"].items()
        }
        return cls(splits, record["chosen"], tuple(record["durations"]))

    @property
    def files(self) -> list[Held]:
        """Each held file once."""
        return list({held.path: held for split in self.splits.values() for held in split.held}.values())


def digest_of_bytes(path: str) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def check(held: Held, reader: ShardReader, *, deep: bool = False) -> None:
    """Raises `Damage` unless the file is the one that was recorded. With `deep`, all its bytes are read."""
    if reader.size != held.size:
        cause = "truncated" if reader.size < held.size else "changed bytes"
        raise Damage(cause, f"it has {reader.size:,} bytes, and had {held.size:,}")
    if held.stamp is None:
        found = reader.as_shard("")
        same = found is not None and found.digest == held.digest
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


def opened(held: Held, name: str | None = None) -> ShardReader:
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
        self._first: dict[str, Held] = {}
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

    def hold(self, shards: Iterable[Held], bucket: Path) -> list[Held]:
        """Link the shards into a view's bucket. It can be repeated, also by several processes at once."""
        folder = bucket / FOLDER
        linked = [self._hold(held, folder) for held in shards]
        if linked:
            files.sync(folder)
        return linked

    def _hold(self, held: Held, folder: Path) -> Held:
        first = self._first.get(held.content)
        digest = first.digest if first else held.digest or digest_of_bytes(held.path)
        linked = held._replace(path=f"{folder}/{digest}.arrow", digest=digest)
        if not os.path.exists(linked.path):
            folder.mkdir(parents=True, exist_ok=True)
            if os.path.islink(linked.path):
                os.unlink(linked.path)
            self.link(held.path, linked.path, first.path if first else None)
        if not first:
            with opened(linked, held.path):
                self._first[held.content] = linked
            blocks.share(held.block_hashes, folder.parents[1], digest)
        return linked
