"""`transform` on a whole staged bucket. Its result is kept, so that even an unseeded shuffle survives a rerun."""

from __future__ import annotations

import logging
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np

from .. import files
from ..columns.features import Features
from ..columns.rows import LOST, Rows
from ..errors import FunctionError, SisDatasetsError, SpecError
from ..hf import convert, iterables, transforms
from ..redact import redact
from ..spec import Spec
from ..steps.base import is_rows_fault
from ..store.layout import SPLIT_NAME
from ..store.log import Attempt
from ..store.manifest import fingerprint_of
from ..store.model import Position, Track
from ..store.reader import places_of
from ..store.writer import TrackWriter, batch_limit
from .staged_feed import StagedFeed, keys_in

log = logging.getLogger("sis_datasets")


@dataclass
class Transformed:
    splits: dict[str, datasets.Dataset]
    is_dict: bool

    def as_given(self) -> Any:
        return convert.bundle(self.splits, self.is_dict)


class WholeBucket:
    def __init__(self, spec: Spec, attempt: Attempt, sources: Mapping[str, Track], is_dict: bool) -> None:
        self._spec, self._attempt, self._sources, self._is_dict = spec, attempt, sources, is_dict
        self._folder = attempt.store / "transform"

    def staged(self) -> dict[str, datasets.Dataset]:
        """The staged splits. Their links lie in a folder of their own, where `datasets` then keeps its caches."""
        self._folder.mkdir(exist_ok=True)
        found, first = {}, 0
        for split, track in self._sources.items():
            links = [self._folder / f"staged-{shard.digest}.arrow" for shard in track.shards]
            for shard, link in zip(track.shards, links):
                files.link(self._attempt.folder / shard.file, link)
            fingerprint = fingerprint_of(shard.digest for shard in track.shards)
            found[split] = transforms.mark(convert.memory_mapped(links, split, fingerprint), first)
            first += track.rows
        return found

    def load(self) -> Transformed | None:
        if not (name := self._attempt.state.notes.transformed):
            return None
        try:
            return Transformed(*pickle.loads((self._folder / name).read_bytes()))
        except Exception as error:
            log.warning("the kept result of the transform cannot be read (%r), so it and the map run again", error)
            return None

    def run(self, on_first_rows: Callable[[], Transformed]) -> Transformed:
        try:
            result = self.apply(self.staged())
        except FunctionError:
            if any(track.rows for track in self._sources.values()):
                raise
            # from_generator and select fail without rows, and an empty bucket needs only the columns.
            result = on_first_rows()
            result.splits = {split: dataset.select([]) for split, dataset in result.splits.items()}
        name = f"result-{files.unique()}.pickle"
        # Tables on disk pickle as their paths, so a filter or a shuffle costs only its indices.
        files.write_new(self._folder / name, [pickle.dumps((result.splits, result.is_dict))])
        for parent, _, names in os.walk(self._folder):
            for path in (*(os.path.join(parent, name) for name in names), parent):
                with suppress(FileNotFoundError):  # a scratch file of a process that we have replaced
                    files.sync(path)
        self._attempt.state.notes.transformed = name
        return result

    def apply(self, given: dict[str, datasets.Dataset], *, quiet: bool = False) -> Transformed:
        spec, first = self._spec, next(iter(given))
        if spec.load_opts.get("streaming"):
            given = {split: convert.iterable(dataset) for split, dataset in given.items()}
        with self._as_users_code():
            result = transforms.apply(
                spec.transforms,
                convert.bundle(given, self._is_dict),
                by_rows=False,
                buckets=1 if quiet else spec.buckets,
            )
            splits = {str(name): part for name, part in result.items()} if isinstance(result, dict) else {first: result}
            if isinstance(result, dict) and not (splits and all(map(SPLIT_NAME.fullmatch, splits))):
                raise SpecError(f"the transform returned the splits {list(splits)}, which cannot be folder names")
            return Transformed({name: self._on_disk(part) for name, part in splits.items()}, isinstance(result, dict))

    @contextmanager
    def _as_users_code(self) -> Iterator[None]:
        try:
            # Otherwise from_generator writes to HF_HOME, and answers from there with another bucket's rows.
            with convert.replaced(datasets.config, {"HF_DATASETS_CACHE": self._folder / "cache"}):
                yield
        except Exception as error:
            if isinstance(error, SisDatasetsError) or (isinstance(error, OSError) and not is_rows_fault(error)):
                raise
            trace = redact("".join(traceback.format_exception(error)))
            raise FunctionError(f"the transform failed: {type(error).__name__}: {error}\n{trace}") from error

    def _on_disk(self, dataset: Any) -> datasets.Dataset:
        if isinstance(dataset, datasets.Dataset):
            return dataset
        track, attempt = Track(), self._attempt
        writer = TrackWriter(attempt, track, {}, str, 1 << 62)
        try:
            for table, features in iterables.tables(dataset):
                rows = Rows(table, features, np.zeros(len(table), np.int64), np.full(len(table), LOST))
                writer.append(rows, Position(rows_out=track.at.rows_out + len(rows)))
            writer.finish(lambda: convert.features_of_dataset(dataset) if dataset.features else {})
        finally:
            writer.abandon()
        path = self._folder / f"result-{files.unique()}.arrow"
        os.rename(attempt.folder / track.shards[0].file, path)
        return convert.memory_mapped([path], None, track.shards[0].digest)

    def feeds(self, result: Transformed) -> dict[str, tuple[StagedFeed, str | None]]:
        """Each split's feed, and the source split whose files its lineage counts in."""
        names = list(self._sources)
        places = np.concatenate([places_of(self._attempt.folder, track.shards)[0] for track in self._sources.values()])
        borders = np.cumsum([track.rows for track in self._sources.values()])
        feeds = {}
        for split, dataset in result.splits.items():
            parents = transforms.parents_of(dataset)
            origins = np.unique(np.searchsorted(borders, [] if parents is None else parents, "right"))
            origin = names[origins[0]] if len(origins) == 1 else None
            rows = _rows_of(dataset, places[parents] if origin else None)
            size = dataset.data.nbytes * len(dataset) // max(dataset.data.num_rows, 1)
            feed = StagedFeed(
                len(dataset), size, convert.features_of_dataset(dataset), rows, batch_limit(self._spec.shard_bytes)
            )
            feeds[split] = feed, origin
        return feeds


def _rows_of(dataset: datasets.Dataset, places: np.ndarray | None) -> Callable[[int, int], Rows]:
    features: Features = convert.features_of_dataset(dataset)
    form, arrow = convert.format_of(dataset), dataset.with_format("arrow")

    def rows(start: int, stop: int) -> Rows:
        table = arrow[start:stop].replace_schema_metadata()
        if places is None:
            return Rows(table, features, np.zeros(len(table), np.int64), np.full(len(table), LOST), format=form)
        return Rows(table, features, places[start:stop], keys=keys_in(table), format=form)

    return rows
