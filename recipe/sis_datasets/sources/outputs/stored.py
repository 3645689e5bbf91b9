"""The one reader of finished outputs."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import files
from ...columns import buffers, roles
from ...columns.features import Feature, Features
from ...columns.rows import ROW_BITS, ROW_MASK
from ...errors import DataError, OutputError, SpecError
from ...store import layout, manifest
from ...store.model import State, Track
from ...store.output import find_output, is_bucket, one_split
from ...store.reader import ShardReader
from .held import COPY, SELECTION, Held, Linker, View, ViewSplit, reference_column
from .references import Resolver, references_in
from .windows import batches_of

_STEP = 1 << 18


class NoOutput(SpecError):
    """A path names no output, or none yet."""


def buckets_of(dirs: Any) -> dict[int, Path]:
    """The bucket folders of one output, or of a list or dict of outputs or buckets."""
    if not isinstance(dirs, str | os.PathLike):
        if not isinstance(dirs, Mapping | list | tuple):
            raise SpecError(f"expected an output's folder, a job's out_dirs or a list of these, not {dirs!r:.80}")
        listed = [dirs[key] for key in sorted(dirs)] if isinstance(dirs, Mapping) else dirs
        return dict(enumerate(folder for each in listed for folder in buckets_of(each).values()))
    path = Path(os.path.realpath(os.path.expanduser(dirs)))
    if output := find_output(path):
        return output.buckets
    if not layout.is_finished(path) and not is_bucket(path.parent):
        raise NoOutput(f"{os.fspath(dirs)}: no output of sis-datasets and no save_to_disk folder is here")
    if not path.exists() and layout.is_finished(path.parent):
        one_split(path.name, splits_in(path.parent), path.parent)
    return {0: path}


def splits_in(folder: Path) -> list[str]:
    """The splits of a finished bucket."""
    if index := files.read_json(folder / layout.DATASET_DICT):
        return index["splits"]
    if not (saved := files.read_json(folder / layout.STATE)):
        raise OutputError(f"{folder} is not finished")
    if is_bucket(folder):  # `state.json` has no name for a split such as dev-other
        state = manifest.read_manifest(folder)
        return list(state.splits) if state else [saved.get("_split") or "train"]
    return [folder.name if is_bucket(folder.parent) else saved.get("_split") or "train"]


def is_dict(folder: Path) -> bool:
    return (folder / layout.DATASET_DICT).exists()


def is_view(folder: Path) -> bool:
    """Also of a split's folder."""
    bucket = next(filter(is_bucket, (folder, folder.parent)), None)
    state = manifest.read_manifest(bucket) if bucket else None
    return bool(state and state.notes.view)


def outputs_of(folders: Iterable[Path]) -> list[str]:
    """The outputs that these buckets belong to, each once. A folder that stands alone is its own."""
    buckets = (folder.parent if not is_bucket(folder) and is_bucket(folder.parent) else folder for folder in folders)
    return list(dict.fromkeys(str(b.parent if _is_one_of_several(b) else b) for b in buckets))


def _is_one_of_several(bucket: Path) -> bool:
    beside = (bucket.with_name(name).exists() for name in (layout.PLAN, SELECTION))
    return bool(layout.BUCKET_NAME.fullmatch(bucket.name)) and any(beside)


def missing_files(folder: Path, state: State) -> list[str]:
    """Those of a finished bucket besides its shards."""
    tracks = state.splits
    names = [manifest.split_folder(state, split) + name for split in tracks for name in (layout.STATE, layout.INFO)]
    names += [layout.BAD_ROWS] * any(track.at.bad for track in tracks.values()) + state.notes.record_files
    paths = [str(folder / name) for name in dict.fromkeys(names)]
    paths += [held.path for held in View.from_json(state.notes.view, folder).files] if state.notes.view else []
    return [path for path in paths if not os.path.exists(path)]


def check_whole(folder: Path, state: State) -> None:
    manifest.check_sizes(folder, state)
    for path in missing_files(folder, state):
        way = "Restart its bucket" if path.endswith(".jsonl") else "Run `sis-datasets repair`"
        raise OutputError(f"{path} is missing. {way}")


class Origin(NamedTuple):
    """Where a row's first columns are stored."""

    shard: Held
    row: int


class Stored:
    """
    One split of one finished bucket, of any output.

    :param folder: a bucket, a combined or `save_to_disk` folder, or the folder of one of their splits
    """

    def __init__(self, folder: Path, split: str | None) -> None:
        if not layout.is_finished(folder):
            raise OutputError(f"{folder} is not finished")
        if index := files.read_json(folder / layout.DATASET_DICT):
            split = one_split(split, index["splits"], folder)
            folder = folder / split
        saved = files.read_json(folder / layout.STATE)
        if not isinstance(saved, dict) or not saved.get("_data_files"):
            raise OutputError(f"{folder / layout.STATE} is missing, or lists no shard. Run `sis-datasets verify`")
        self.folder, self.fingerprint = folder, saved["_fingerprint"]
        self.bucket = folder.parent if not is_bucket(folder) and is_bucket(folder.parent) else folder
        self.state: State | None = manifest.read_manifest(self.bucket) if is_bucket(self.bucket) else None
        named = folder.name if index or self.bucket != folder else saved["_split"]
        if not named and self.state:  # `state.json` has no name for a split such as dev-other or train+dev
            named, split = next(iter(self.state.splits)), None if split == "train" else split
        self.split: str = one_split(split, [named], folder) if named else split or "train"
        self.track: Track | None = None  # as the manifest has it, if there is one
        self.track_name = self.split
        self.view: View | None = None
        if self.state:
            self._open_ours(self.state)
        else:
            self._own = [_foreign(folder / entry["filename"]) for entry in saved["_data_files"]]
            with ShardReader(self._own[0].path) as reader:
                self.features: Features = reader.features
            self._own = [shard._replace(columns=tuple(self.features)) for shard in self._own]
        self.rows = sum(shard.rows for shard in self._own)

    def _open_ours(self, state: State) -> None:
        manifest.check_sizes(self.bucket, state)
        tracks = state.splits
        name = one_split(self.split, list(tracks), self.bucket) if state.notes.is_dict else next(iter(tracks))
        self.track, self.track_name = tracks[name], name
        track = self.track
        self.features = self._own_features = track.features or {}
        columns, bucket = tuple(self.features), str(self.bucket)
        self._own = [
            Held(f"{bucket}/{s.file}", s.digest, s.size, s.rows, columns, bucket, s.file) for s in track.shards
        ]
        if state.notes.view:
            self.view = View.from_json(state.notes.view, self.bucket)
            self._viewed = self.view.splits[name]
            self.features = {**self._viewed.features, **added_columns(self.features, self._viewed)}
            shards = [shard.digest for shard in (*self._own, *self._viewed.held)]
            gives = json.dumps([self.features, [(s.columns, s.prefix) for s in self._viewed.held]])
            self.fingerprint = manifest.fingerprint_of([*shards, gives])

    @cached_property
    def size(self) -> int:
        """The bytes of these rows. For a view, an estimate from the mean row of each shard."""
        if not self.view:
            return sum(shard.size for shard in self._own)
        means = np.array([*(shard.size / max(shard.rows, 1) for shard in self.resolver.held), 0])  # last: `ABSENT`
        steps = range(0, self.rows, _STEP)
        return int(sum(means[self.references(first, first + _STEP) >> ROW_BITS].sum() for first in steps))

    def feature(self, column: str) -> Feature:
        """Also of a field such as ``json.speaker``."""
        return roles.feature_at(column, self.features)

    @cached_property
    def durations(self) -> list[str]:
        """The columns of seconds. There are several where the corpora of a view differ."""
        noted = [self.state.notes.duration_column if self.state else None, *(self.view.durations if self.view else ())]
        names = [name for name in noted if name and roles.path_of(name, self.features)]
        names = [name for name in dict.fromkeys(names) if roles.is_number(self.feature(name))]
        return names or list(filter(None, [roles.find("duration", self.features, nested=True)]))

    def find(self, role: str) -> str | None:
        """The column of the ``name``, ``text``, ``speaker``, ``duration`` or ``audio``, if there is one."""
        if role == "duration":
            return next(iter(self.durations), None)
        return roles.find(role, self.features, nested=True)

    def column(self, role: str, option: str, given: str | None) -> str:
        """As `find`, for a column that is needed, and that the option called `option` may have named."""
        try:
            return roles.require(role, self.features, option, given or self.find(role))
        except SpecError as error:
            raise error.within(str(self.folder)) from None

    def batches(self, start: int = 0, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.RecordBatch]]:
        """
        Each batch with its first row's number, from row `start` on. The cuts after that are the same on
        every read of the same `columns`, and the bytes of other columns are not touched.
        """
        names = list(dict.fromkeys(self.features if columns is None else columns))
        if self.view:
            for first, batch in batches_of(self, names, start):
                if first + batch.num_rows > start:
                    yield max(first, start), batch.slice(max(start - first, 0))
            return
        first = 0
        for number, shard in enumerate(self._own):
            edges = (first + self.resolver.picker(number).firsts).tolist() if first + shard.rows > start else []
            for begin, end in zip(edges, edges[1:]):
                if end > start:
                    yield max(begin, start), self.between(begin, end, names).slice(max(start - begin, 0))
            first += shard.rows

    def between(self, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """A few rows."""
        return self.resolver.batch(self.references(start, stop), list(self.features if columns is None else columns))

    def names(self, first: int, batch: pa.RecordBatch, column: str) -> list[Any]:
        """The names of one batch's rows. In a view they are ``CORPUS/NAME``, and repeats end in ``~2``, ``~3``."""
        names = batch[column].to_pylist()
        if not self.renames:
            return names
        stop = first + len(names)
        if column == self.find("name"):  # another corpus may have its names in another column
            for other in (n for n in roles.USUAL_NAMES["name"] if n in self.features and None in names):
                found = self.between(first, stop, [other])[other].to_pylist()
                names = [theirs if name is None else name for name, theirs in zip(names, found)]
        thin = self.thin(first, stop)
        prefixes = [self._viewed.held[number].prefix for number in (references_in(thin)[0] >> ROW_BITS).tolist()]
        copies = thin[COPY].to_pylist() if COPY in thin.schema.names else [0] * len(names)
        return [
            f"{prefix}{name}{f'~{copy + 1}' if copy else ''}" if type(name) in (str, int) else name
            for prefix, name, copy in zip(prefixes, names, copies)
        ]

    @cached_property
    def renames(self) -> bool:
        """Whether `names` may differ from the values of their column."""
        if not self.view:
            return False
        return COPY in self._own_features or any(shard.prefix for shard in self._viewed.held)

    @contextmanager
    def at(self, row: int, name: Any) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise error.within(f"{self.folder}, row {row}, name {name!r}") from None

    def origin(self, row: int) -> Origin:
        place = int(self.references(row, row + 1)[0, 0])
        return Origin(self.resolver.held[place >> ROW_BITS], place & ROW_MASK)

    @cached_property
    def resolver(self) -> Resolver:
        """For `references` and `thin`. Its `held` are all the shards that the rows need, with the bucket's own."""
        if not self.view:
            return Resolver(self._own, self.features)
        added = added_columns(self._own_features, self._viewed)
        own = [shard._replace(columns=tuple(added), first=False) for shard in self._own] if added else []
        return Resolver([*(shard.without(added) for shard in self._viewed.held), *own], self.features)

    @property
    def layers(self) -> int:
        return self._viewed.layers + (len(self.resolver.held) > len(self._viewed.held)) if self.view else 1

    def references(self, start: int, stop: int) -> np.ndarray:
        return references_in(self.thin(start, stop)) if self.view else self._own_places(start, stop)[None]

    def thin(self, start: int, stop: int) -> pa.RecordBatch:
        """What a view of these rows has to store: references, and which repeat each row is."""
        places = self._own_places(start, stop)
        if not self.view:
            return pa.record_batch([buffers.numbers(places)], [reference_column(0)])
        hidden = [name for name in self._own_features if is_hidden(name, self._viewed)]
        thin = self._own_resolver.batch(places[None], hidden).replace_schema_metadata()
        if self.layers == self._viewed.layers:
            return thin
        places = places + (len(self._viewed.held) << ROW_BITS)
        return thin.append_column(reference_column(self._viewed.layers), buffers.numbers(places))

    @cached_property
    def _own_resolver(self) -> Resolver:
        return Resolver(self._own, self._own_features)

    def _own_places(self, start: int, stop: int) -> np.ndarray:
        rows = np.arange(start, min(stop, self.rows))
        numbers = np.searchsorted(self._own_firsts, rows, "right") - 1
        return (numbers << ROW_BITS) + rows - self._own_firsts[numbers]

    @cached_property
    def _own_firsts(self) -> np.ndarray:
        return np.cumsum([0, *(shard.rows for shard in self._own)])


def is_hidden(column: str, viewed: ViewSplit) -> bool:
    return column == COPY or column in map(reference_column, range(viewed.layers))


def added_columns(own: Features, viewed: ViewSplit) -> Features:
    """Those that show, among the columns of a view's own shards."""
    return {name: feature for name, feature in own.items() if not is_hidden(name, viewed)}


def _foreign(path: Path) -> Held:
    try:
        info = path.stat()
        with ShardReader(path) as reader:
            rows = sum(slot.rows for slot in reader.slots())
    except FileNotFoundError:
        raise OutputError(f"{path} is missing. Run `sis-datasets verify`") from None
    except DataError as error:
        raise error.within(str(path)) from None
    return Held(str(path), "", info.st_size, rows, (), str(path.parent), path.name, stamp=str(info.st_mtime_ns))


def hold(splits: Mapping[str, Stored], bucket: Path, without: Collection[str] = ()) -> dict[str, Any]:
    """
    Link what these rows need into a new bucket, whose shards will hold their `thin` rows. It can be repeated.

    :param without: the columns that the new view is not to show
    :return: its `Notes.view`
    """
    linker, viewed = Linker(), {}
    for name, stored in splits.items():
        features = {column: feature for column, feature in stored.features.items() if column not in without}
        held = linker.hold([shard.without(without) for shard in stored.resolver.held], bucket)
        viewed[name] = ViewSplit(features, held, stored.layers)
    chosen = any(stored.view and stored.view.chosen for stored in splits.values())
    durations = tuple(dict.fromkeys(name for stored in splits.values() for name in stored.durations))
    return View(viewed, chosen, durations).to_json()
