"""One folder of an output, as it is at one moment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from .. import files
from ..errors import DataError, OutputError, SpecError
from ..store import layout, manifest
from ..store.header import read_header
from ..store.layout import is_bucket
from ..store.model import OUT, Position, Shard, State, Track
from ..store.notes import Notes
from ..store.reader import ShardReader
from ..store.shard import types_of
from ..store.watcher import Watcher
from .bucket_split import BucketSplit
from .held import HeldShard, HeldShards
from .reading.picking import Picker
from .row_ids import RowIds
from .view import View

DEFAULT_SPLIT = "train"


@dataclass
class Learned:
    """What the buckets of one `Output` have learned of the shards that they share."""

    pickers: dict[str, Picker] = field(default_factory=dict)  # by content
    missing: dict[Path, list[str]] = field(default_factory=dict)  # by table
    last_ids: tuple[object, RowIds] | None = None  # of one shard


class Bucket:
    """
    A bucket of ours, finished or not, a combined folder or a `save_to_disk` folder. It is read on first use.

    :param path: its folder, or that of one of its splits
    :param corpus: a name that the user has given to its rows
    """

    def __init__(self, path: Path, corpus: str | None = None, learned: Learned | None = None) -> None:
        self.path, self.corpus, self.learned = path, corpus, learned or Learned()
        self._parts: dict[str, BucketSplit] = {}

    @cached_property
    def only_split(self) -> str | None:
        """If `path` is the folder of one split of a bucket of ours."""
        return self.path.name if not is_bucket(self.path) and is_bucket(self.path.parent) else None

    @property
    def folder(self) -> Path:
        return self.path.parent if self.only_split else self.path

    @property
    def number(self) -> int:
        """In its own output."""
        named = layout.BUCKET_NAME.fullmatch(self.folder.name)
        return int(named[1] or 0) if named else 0

    @cached_property
    def root(self) -> Path:
        """The output that it belongs to. A folder that stands alone is its own."""
        beside = (self.folder.with_name(name).exists() for name in (layout.PLAN, layout.SELECTION))
        return self.folder.parent if layout.BUCKET_NAME.fullmatch(self.folder.name) and any(beside) else self.folder

    @cached_property
    def is_ours(self) -> bool:
        """Or else `save_to_disk` has written it."""
        folder = self.folder
        if is_bucket(folder) or not layout.is_finished(folder):
            return True
        return bool(layout.BUCKET_NAME.fullmatch(folder.name) and read_header(folder.parent))  # it has lost its index

    @property
    def is_finished(self) -> bool:
        """As of `state`, once that has been read."""
        return self._snapshot[1] if "_snapshot" in vars(self) else layout.is_finished(self.folder)

    @property
    def state(self) -> State:
        """What is committed."""
        return self._snapshot[0]

    @cached_property
    def _snapshot(self) -> tuple[State, bool]:
        if not self.is_ours:
            return self._saved_state(), True
        watcher = Watcher(self.folder)
        state = watcher.state()
        if self.only_split:
            tracks = {name: track for name, track in state.tracks.items() if name == OUT + self.only_split}
            state = State(tracks, replace(state.notes, is_dict=False))
        return state, watcher.finished

    @property
    def splits(self) -> list[str]:
        return list(self.state.splits)

    @property
    def is_dict(self) -> bool:
        """Whether it opens as a `DatasetDict`."""
        return self.state.notes.is_dict

    @cached_property
    def view(self) -> View | None:
        note = self.state.notes.view
        return View.from_json(note, self.folder) if note else None

    def require_finished(self) -> None:
        if not self._snapshot[1]:
            raise OutputError(f"{self.path} is not finished{self.lost_advice}")

    @property
    def lost_advice(self) -> str:
        """`select` publishes all buckets at once, so one that is not there will not come by waiting."""
        return ". It is lost, so run its select again" if (self.path.parent / layout.SELECTION).exists() else ""

    def answers_to(self, split: str) -> bool:
        """Whether its one split has no name that `datasets` could state, and so also goes by this one."""
        if self.is_dict or self.only_split:
            return False
        if not self.is_ours:
            return self._saved_name(self.folder) is None
        return split == DEFAULT_SPLIT and not any(map(manifest.is_hub_name, self.splits))

    def split(self, name: str | None = None) -> BucketSplit:
        """One split of a finished bucket. Without a name, its only one."""
        self.require_finished()
        if name is not None and name not in self.splits and self.answers_to(name):
            name = None
        name = one_split(name, self.splits, self.path)
        if name not in self._parts:
            if self.is_ours and not self._parts:
                manifest.check_sizes(self.folder, self.state)
            self._parts[name] = BucketSplit(self, name)
        return self._parts[name]

    def own_shards(self, split: str) -> list[HeldShard]:
        track, home = self.state.splits[split], str(self.folder)
        columns = tuple(track.features or {})
        if self.is_ours:
            return [
                HeldShard(f"{home}/{s.file}", s.digest, s.size, s.rows, columns, home, s.file) for s in track.shards
            ]
        return [shard._replace(columns=columns) for shard in self._saved_shards[split]]

    # Whether all its files are there

    def check_whole(self, *, shared: bool = True) -> None:
        """:param shared: also look for the shards that all buckets of a view share"""
        self.require_finished()
        manifest.check_sizes(self.folder, self.state)
        for path in self._missing_files(shared):
            way = "Restart its bucket" if path.endswith(".jsonl") else "Run `sis-datasets repair`"
            raise OutputError(f"{path} is missing. {way}")

    def _missing_files(self, shared: bool) -> Iterator[str]:
        state = self.state
        prefixes = [manifest.split_folder(state, split) for split in state.splits]
        prefixes = [f"{self.only_split}/"] if self.only_split else prefixes
        names = [prefix + name for prefix in prefixes for name in (layout.STATE, layout.INFO)]
        if any(track.at.bad for track in state.splits.values()):
            names.append(layout.BAD_ROWS)
        paths = (str(self.folder / name) for name in [*names, *state.notes.record_files])
        yield from (path for path in paths if not os.path.exists(path))
        for held in self.view.held if self.view else ():
            if not held.table:
                yield from _missing_shards(held)
            elif shared:
                if held.table not in self.learned.missing:
                    self.learned.missing[held.table] = _missing_shards(held)
                yield from self.learned.missing[held.table]

    # A folder that `save_to_disk` has written

    @cached_property
    def _saved_folders(self) -> dict[str, Path]:
        if index := files.read_json(self.folder / layout.DATASET_DICT):
            return {name: self.folder / name for name in index["splits"]}
        return {self._saved_name(self.folder) or DEFAULT_SPLIT: self.folder}

    @staticmethod
    def _saved_name(folder: Path) -> str | None:
        """Its folder's name counts first, since `train_test_split` leaves ``train`` in the state of both parts."""
        index = files.read_json(folder.parent / layout.DATASET_DICT)
        return folder.name if index and folder.name in index["splits"] else _saved_index(folder).get("_split")

    @cached_property
    def _saved_shards(self) -> dict[str, list[HeldShard]]:
        return {
            name: [_saved_shard(folder / entry["filename"]) for entry in _saved_index(folder)["_data_files"]]
            for name, folder in self._saved_folders.items()
        }

    def saved_fingerprint(self, split: str) -> str:
        return _saved_index(self._saved_folders[split])["_fingerprint"]

    def _saved_state(self) -> State:
        state = State(notes=Notes(is_dict=(self.folder / layout.DATASET_DICT).exists()))
        for name, held in self._saved_shards.items():
            with ShardReader(held[0].path) as reader:
                features = reader.features
            blank = Shard("", 0, 0, 0, "", 0, Position(), 0, Position(), types_of(features))
            shards = [blank._replace(file=s.path, rows=s.rows, size=s.size, digest=f"{s.path} {s.stamp}") for s in held]
            rows = sum(shard.rows for shard in held)
            state.tracks[OUT + name] = Track(shards, at=Position(rows_in=rows), features=features, done=True)
        return state


def one_split(split: str | None, available: list[str], where: Path) -> str:
    if split in available or (split is None and len(available) == 1):
        return split or available[0]
    problem = "choose a split" if split is None else f"there is no split {split!r}"
    raise SpecError(f"{where}: {problem}. The splits are {available}")


def _missing_shards(held: HeldShards) -> list[str]:
    return [shard.path for shard in held.shards if not os.path.exists(shard.path)]


def _saved_index(folder: Path) -> dict:
    index = files.read_json(folder / layout.STATE)
    if not isinstance(index, dict) or not index.get("_data_files"):
        raise OutputError(f"{folder / layout.STATE} is missing, or lists no shard. Run `sis-datasets verify`")
    return index


def _saved_shard(path: Path) -> HeldShard:
    try:
        info = path.stat()
        with ShardReader(path) as reader:
            rows = sum(slot.rows for slot in reader.slots())
    except FileNotFoundError:
        raise OutputError(f"{path} is missing. Run `sis-datasets verify`") from None
    except DataError as error:
        raise error.within(str(path)) from None
    return HeldShard(str(path), "", info.st_size, rows, (), str(path.parent), path.name, stamp=str(info.st_mtime_ns))
