"""Which passes a bucket needs. With no staging, that is one per split, from source to final shards."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..columns.features import Features, declared
from ..columns.rows import Rows
from ..errors import DataError, FunctionError, SisDatasetsError, SpecError
from ..plan.filelist import FileList
from ..plan.planfile import Plan
from ..sources.chunks import Chunker
from ..sources.feed import SourceFeed
from ..sources.shaping import Shape
from ..spec import MapOptions
from ..steps.base import Restage, Stage
from ..store.model import MAPPED, OUT, SOURCE, Position, Track
from ..store.writer import TrackWriter, batch_limit
from .passes import Context, Feed, Pass
from .staged_feed import StagedFeed, track_feed

if TYPE_CHECKING:
    from .whole_bucket import Transformed, WholeBucket

log = logging.getLogger("sis_datasets")


@dataclass
class Input:
    """What goes into a split's last passes."""

    feed: Feed
    stages: list[Stage]
    origin: str | None  # the source split whose files its lineage counts in
    start: Position = Position()  # the totals of earlier passes
    promised: Features | None = None  # the columns that a `map_opts` function was shown


class Route:
    def __init__(self, context: Context, plan: Plan, bucket: int, sources: dict[str, FileList]) -> None:
        self._context, self._plan, self._bucket = context, plan, bucket
        self._spec, self._attempt = context.spec, context.attempt
        self._reading = Shape.of(self._spec, plan, context.workers.processes)
        self._is_dict = plan.header.is_dict
        self._whole = bool(self._spec.transforms) and self._spec.transform_scope == "bucket"
        self._unit_bytes = batch_limit(self._spec.shard_bytes)
        versions = self._attempt.state.notes.versions
        self._feeds = {
            split: self._source(files, f"spool-{i}", versions.get(split))
            for i, (split, files) in enumerate(sources.items())
        }
        self._done = 0.0

    def _source(self, files: FileList, spool: str, versions: Any = None) -> SourceFeed:
        chunker = Chunker(self._reading, self._context.client, self._attempt.store / spool, self._attempt.claimed)
        chunker.versions = dict(versions or {})
        return SourceFeed(chunker, files)

    def run(self) -> None:
        spec, notes = self._spec, self._attempt.state.notes
        self._expect(
            "source", spec.load_opts.get("columns") or (self._reading.features if "features" in spec.load_opts else ())
        )
        inputs = {split: Input(feed, self._row_stages(split), split) for split, feed in self._feeds.items()}
        options = None if self._whole or notes.staged else self._options_from_columns(inputs)
        if staged := options is None or options.exact_batches:
            inputs, dataset = self._stage(inputs)
            options = self._call_map_opts(dataset)
        assert options is not None
        if spec.map_funcs or options.remove_columns or options.features:
            self._add_map(inputs, options, staged)
        notes.is_dict, notes.origins = self._is_dict, {split: given.origin for split, given in inputs.items()}
        for split, given in inputs.items():
            self._attempt.state.tracks.setdefault(OUT + split, Track(at=given.start))
        counts = {split: self._shard_count(split) for split in inputs}
        shares = _shares(inputs, 1 - self._done)
        for split, given in inputs.items():
            self._finish_split(split, given, counts[split], shares[split])

    def _expect(self, option: str, names: Any) -> None:
        notes = self._attempt.state.notes
        notes.unseen = {option: list(names or ()), **notes.unseen}

    def _row_stages(self, split: str) -> list[Stage]:
        if not self._spec.transforms or self._whole:
            return []
        from ..steps.transform import TransformStage

        return [TransformStage(self._spec, split, list(self._feeds) if self._plan.header.is_dict else None)]

    def _add_map(self, inputs: dict[str, Input], options: MapOptions, staged: bool) -> None:
        from ..steps.map import MapStage

        # In a list, an earlier function may have added the column.
        self._expect("remove_columns", options.remove_columns if len(self._spec.map_funcs) < 2 else ())
        self._expect("map_features", declared(options.features))
        for given in inputs.values():
            given.stages.append(MapStage(self._spec, options, self._bucket, staged, given.promised))
            if options.exact_batches and isinstance(feed := given.feed, StagedFeed):
                rest = feed.count % options.batch_size if options.batch_size and options.drop_last_batch else 0
                given.feed = replace(feed, count=feed.count - rest, exact=True)
                given.start = given.start._replace(dropped=given.start.dropped + rest)

    def _shard_count(self, split: str) -> int | None:
        counts = self._spec.num_shards
        if counts is None or isinstance(counts, int):
            return counts
        if unknown := [name for name in counts if OUT + name not in self._attempt.state.tracks]:
            raise SpecError(f"num_shards names {unknown}, but the splits are {list(self._attempt.state.splits)}")
        return counts.get(split)

    def _options_from_columns(self, inputs: dict[str, Input]) -> MapOptions | None:
        """None if a `map_opts` function needs the rows."""
        if not callable(self._spec.map_opts):
            return self._spec.map_options()
        from ..hf import convert

        for split, given in inputs.items():
            given.promised = self._first_rows(split, given.stages).features
        shown = {split: convert.ColumnsOnly(given.promised or {}) for split, given in inputs.items()}
        try:
            return self._call_map_opts(lambda: convert.bundle(shown, self._is_dict))
        except convert.NeedsRows:
            return None

    def _call_map_opts(self, dataset: Callable[[], Any]) -> MapOptions:
        if not callable(self._spec.map_opts):
            return self._spec.map_options()
        from ..hf import convert

        try:
            with convert.audio_without_torch():
                return self._spec.map_options(dataset())
        except SisDatasetsError:
            raise
        except Exception as error:
            raise FunctionError(f"the map_opts function failed: {type(error).__name__}: {error}") from error

    def _stage(self, inputs: dict[str, Input]) -> tuple[dict[str, Input], Callable[[], Any]]:
        """Write the source to disk, and run a bucket-wide transform on it."""
        shares = _shares(inputs, 0.5)
        tracks = {}
        for split, given in inputs.items():
            self._context.reporter.phase = f"staging {split}"
            tracks[split] = self._write(SOURCE + split, given, shares[split])
        self._staged = tracks
        if not self._whole:
            folder = self._attempt.folder
            staged = {
                s: Input(track_feed(folder, t, self._unit_bytes), [], s, _carried(t.at)) for s, t in tracks.items()
            }
            return staged, lambda: self._as_given(self._whole_bucket.staged())
        self._context.reporter.phase = "transforming"
        if not (result := self._whole_bucket.load()):
            notes = self._attempt.state.notes
            if notes.transformed and not notes.repaired:
                raise Restage("the transform's result is lost")
            result = self._whole_bucket.run(self._transform_first_rows)
            self._context.commit()
        self._is_dict = result.is_dict
        feeds = self._whole_bucket.feeds(result)
        starts = _starts(
            {split: track.at for split, track in tracks.items()}, {s: f.count for s, (f, _) in feeds.items()}
        )
        return {
            split: Input(feed, [], origin, starts[split]) for split, (feed, origin) in feeds.items()
        }, result.as_given

    def _as_given(self, splits: dict[str, Any]) -> Any:
        from ..hf.convert import bundle

        return bundle(splits, self._is_dict)

    @cached_property
    def _whole_bucket(self) -> WholeBucket:
        from .whole_bucket import WholeBucket

        return WholeBucket(self._spec, self._attempt, self._staged, self._plan.header.is_dict)

    def _finish_split(self, split: str, given: Input, count: int | None, share: float) -> None:
        self._context.reporter.phase = f"writing {split}"
        shard_rows = None
        if count and count > 1:
            if given.stages or isinstance(given.feed, SourceFeed):  # the rows must be counted before they are cut
                share /= 2
                mapped = self._write(MAPPED + split, given, share)
                given = Input(
                    track_feed(self._attempt.folder, mapped, self._unit_bytes), [], given.origin, _carried(mapped.at)
                )
                if not (out := self._attempt.state.tracks[OUT + split]).shards:
                    out.at = given.start
            assert isinstance(given.feed, StagedFeed)
            base, more = divmod(given.feed.count, count)
            shard_rows = [base + (index < more) for index in range(count)]
        self._write(OUT + split, given, share, [1 << 62] if count == 1 else shard_rows)

    def _write(self, name: str, given: Input, share: float, shard_rows: Sequence[int] | None = None) -> Track:
        split = name.partition("/")[2]
        track = self._attempt.state.tracks.setdefault(name, Track(at=given.start))
        url_of = self._feeds[given.origin].url_of if given.origin else lambda number: "the transform's result"
        label = {"bucket": self._bucket, "concurrent": self._spec.concurrent, "split": split}
        writer = TrackWriter(self._attempt, track, label, url_of, self._spec.shard_bytes, shard_rows)
        one = Pass(self._context, given.feed, given.stages, url_of)
        if not track.done:
            one.write(name, writer, (self._done, self._done + share), lambda: self._features_without_rows(name, given))
        for index, shard in enumerate(track.shards):
            if shard.state == "void":
                self._context.reporter.phase = f"repairing {shard.file}"
                if not one.redo(writer, index):
                    raise Restage(f"{shard.file} cannot be made again from the same rows")
                self._context.commit()
        self._done += share
        return track

    def _first_rows(self, split: str, stages: Sequence[Stage]) -> Rows:
        """From our own files, or for an empty bucket from the split's first."""
        feed = self._feeds[split]
        rows = Pass(self._context, feed, stages, feed.url_of).first_rows()
        if len(rows) or (feed.items and feed.items[0].number == 0):
            return rows
        feed = self._source(self._plan.first_files(split), f"probe-{list(self._feeds).index(split)}")
        return Pass(self._context, feed, stages, feed.url_of).first_rows()

    def _features_without_rows(self, name: str, given: Input) -> Features:
        """The columns that this pass would have written if it had got rows."""
        split, last = name.partition("/")[2], given.stages[-1] if given.stages else None
        known = given.feed.features if isinstance(given.feed, StagedFeed) else self._reading.features
        if (stated := getattr(last, "features", None)) or (known and not given.stages):
            return stated or known or {}
        try:
            if self._whole and not name.startswith(SOURCE):
                rows = self._first_transformed(split, given.stages)
            else:
                earlier = self._row_stages(split) if isinstance(given.feed, StagedFeed) else []
                rows = self._first_rows(split, [*earlier, *given.stages])
        except (DataError, FunctionError) as error:
            log.warning("split %s has no rows here, and its columns cannot be learned: %s", split, error)
            rows = Rows.empty()
        if not rows.features and hasattr(
            last, "features_without_rows"
        ):  # as in `datasets`, where the function never runs
            source = known or (self._first_rows(split, given.stages[:-1]).features if split in self._feeds else {})
            return last.features_without_rows(source)  # type: ignore[union-attr]
        return rows.features

    def _transform_first_rows(self) -> Transformed:
        from ..hf import convert

        firsts = {name: self._first_rows(name, []) for name in self._feeds}
        return self._whole_bucket.apply(
            {n: convert.in_memory(r.table, r.features) for n, r in firsts.items()}, quiet=True
        )

    def _first_transformed(self, split: str, stages: Sequence[Stage]) -> Rows:
        result = self._transform_first_rows()
        if split not in result.splits:
            return Rows.empty()
        feed, _ = self._whole_bucket.feeds(result)[split]
        return Pass(self._context, feed, stages, str).first_rows()


def _shares(inputs: dict[str, Input], whole: float) -> dict[str, float]:
    """Divide a part of the progress among the splits, by size."""
    weights = {split: 1 + given.feed.size for split, given in inputs.items()}
    total = sum(weights.values())
    return {split: whole * weight / total for split, weight in weights.items()}


def _carried(at: Position) -> Position:
    return Position(rows_in=at.rows_in, dropped=at.dropped, bad=at.bad)


def _starts(before: dict[str, Position], counts: dict[str, int]) -> dict[str, Position]:
    """The totals after a transform. If it changed the splits, what it dropped is booked on the first."""
    if list(before) != list(counts):
        first, *others = counts
        moved = sum(counts[split] for split in others)
        rows_in, rows_out, bad = (
            sum(getattr(at, key) for at in before.values()) for key in ("rows_in", "rows_out", "bad")
        )
        before = {split: Position(rows_in=counts[split], rows_out=counts[split]) for split in others}
        before[first] = Position(rows_in=max(rows_in - moved, 0), rows_out=max(rows_out - moved, 0), bad=bad)
    return {s: _carried(at)._replace(dropped=max(at.rows_out - counts[s], 0)) for s, at in before.items()}
