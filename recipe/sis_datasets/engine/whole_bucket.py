"""`transform` on a whole staged bucket. Its result is kept, so that even an unseeded shuffle survives a rerun."""

from __future__ import annotations

import logging
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from .. import chance, files, formats
from ..columns.features import Features
from ..columns.rows import LOST, Rows
from ..errors import FunctionError, SisDatasetsError, SpecError
from ..files.folders import sync_all
from ..hf import convert, iterables, transforms
from ..redact import redact
from ..steps.failures import is_rows_fault
from ..store.layout import SPLIT_NAME
from ..store.manifest import fingerprint_of
from ..store.model import SOURCE, Position, Track
from ..store.reader import Damage, ShardReader, places_of
from ..store.writer import TrackWriter, batch_limit
from . import rewinding
from .run import BucketRun
from .staged import StagedFeed, keys_in
from .validity import Verdict

log = logging.getLogger("sis_datasets")


@dataclass
class Transformed:
    splits: dict[str, datasets.Dataset]
    is_dict: bool

    def as_given(self) -> Any:
        return convert.bundle(self.splits, self.is_dict)


class WholeBucket:
    """
    Each attempt has a folder of its own for the caches of `datasets`. A cache from a killed attempt would stand in
    for calls that a later part of the transform relies on, and would hide the rows' lineage.
    """

    def __init__(self, task: BucketRun) -> None:
        self._spec, self._attempt, self._is_dict = task.spec, task.attempt, task.job.plan.header.is_dict
        self._sources = {split: task.state.tracks[SOURCE + split] for split in task.items}
        self._all = task.attempt.store / "transform"
        self._folder = self._all / f"{task.attempt.id}-{task.state.notes.generation}"

    def staged(self) -> dict[str, datasets.Dataset]:
        """The staged splits. They are opened through links, beside which `datasets` then keeps its caches."""
        self._make_folder()
        found, first = {}, 0
        for split, track in self._sources.items():
            links = [self._folder / f"staged-{shard.digest}.arrow" for shard in track.shards]
            for shard, link in zip(track.shards, links):
                _check(self._attempt.folder / shard.file)
                link.unlink(missing_ok=True)
                link.symlink_to(os.path.relpath(self._attempt.folder / shard.file, self._folder))
            fingerprint = fingerprint_of(shard.digest for shard in track.shards)
            found[split] = transforms.mark(convert.memory_mapped(links, split, fingerprint), first)
            first += track.rows
        return found

    def _make_folder(self) -> None:
        for folder in (self._all, self._folder):  # no parents: a replaced writer must not bring back the store
            folder.mkdir(exist_ok=True)

    def kept(self) -> Transformed | None:
        name = self._attempt.state.notes.transformed
        try:
            return Transformed(*pickle.loads((self._all / name).read_bytes())) if name else None
        except Exception as error:
            log.warning("the kept result of the transform cannot be read (%r), so it and the map run again", error)
            rewinding.apply(self._attempt, Verdict(transform=True))
            return None

    def discard_earlier(self) -> None:
        """What attempts that kept no result have left."""
        others = [path for path in self._all.glob("*-*") if path.is_dir() and path != self._folder]
        for path in () if self._attempt.replaced else others:
            files.discard(path)

    def on_rows(self, firsts: Mapping[str, Rows]) -> Transformed:
        self._make_folder()
        return self.apply({split: convert.in_memory(r.table, r.features) for split, r in firsts.items()}, quiet=True)

    def keep(self, result: Transformed) -> Transformed:
        path = self._folder / f"result-{files.unique()}.pickle"
        # Tables on disk pickle as their paths, so a filter or a shuffle costs only its indices.
        files.write_new(path, [pickle.dumps((result.splits, result.is_dict))])
        sync_all(self._folder)
        files.sync(self._all)
        self._attempt.state.notes.transformed = path.relative_to(self._all).as_posix()
        return result

    def apply(self, given: dict[str, datasets.Dataset], *, quiet: bool = False) -> Transformed:
        spec, first = self._spec, next(iter(given))
        if spec.load_opts.get("streaming"):
            given = {split: convert.iterable(dataset) for split, dataset in given.items()}
        numbers = chance.own_numbers(self._attempt.folder.name) if spec.buckets > 1 else nullcontext()
        may_see_a_part = quiet or spec.transform_scope == "bucket" or formats.follows_0_2()
        with self._as_users_code(), numbers, chance.in_users_forks():
            result = transforms.apply(
                spec.transforms,
                convert.bundle(given, self._is_dict),
                by_rows=False,
                buckets=1 if may_see_a_part else spec.buckets,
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
                writer.append([rows], Position(rows_out=track.at.rows_out + len(rows)))
            writer.finish(track.features or (convert.features_of_dataset(dataset) if dataset.features else {}))
        finally:
            writer.close()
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


def _check(shard: Path) -> None:
    """`datasets` maps it without a look at its hashes."""
    try:
        with ShardReader(shard) as reader:
            for slot in reader.slots():
                reader.batch(slot)
    except Damage as error:
        raise error.within(f"{shard} is damaged, so restart its bucket") from None


def _rows_of(dataset: datasets.Dataset, places: np.ndarray | None) -> Callable[[int, int], Rows]:
    features: Features = convert.features_of_dataset(dataset)
    form, arrow = convert.format_of(dataset), dataset.with_format("arrow")

    def rows(start: int, stop: int) -> Rows:
        table = arrow[start:stop].replace_schema_metadata()
        if places is None:
            return Rows(table, features, np.zeros(len(table), np.int64), np.full(len(table), LOST), format=form)
        return Rows(table, features, places[start:stop], keys=keys_in(table), format=form)

    return rows


def starts_after(before: dict[str, Position], counts: dict[str, int]) -> dict[str, Position]:
    """The totals after a transform. If it changed the splits, what it dropped is booked on the first."""
    if list(before) != list(counts):
        first, *others = counts
        moved, old = sum(counts[split] for split in others), list(before.values())
        before = {split: Position(rows_in=counts[split], rows_out=counts[split]) for split in others}
        before[first] = Position(
            rows_in=max(sum(at.rows_in for at in old) - moved, 0),
            rows_out=max(sum(at.rows_out for at in old) - moved, 0),
            bad=sum(at.bad for at in old),
            unread=sum(at.unread for at in old),
        )
    return {
        split: Position(rows_in=at.rows_in, dropped=max(at.rows_out - counts[split], 0), bad=at.bad, unread=at.unread)
        for split, at in before.items()
    }
