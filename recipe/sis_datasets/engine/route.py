"""Which passes a bucket needs. With no staging, that is one per split, from the source to the final shards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import FunctionError, SisDatasetsError, SpecError
from ..spec import MapOptions
from ..steps.base import WorkerStep
from ..steps.batch_calls import BatchSetting
from ..steps.chain import MakeMap, map_steps
from ..steps.loading import Loading
from ..steps.map import MapStep
from ..store.layout import CALLS
from ..store.model import MAPPED, OUT, SOURCE, Position, Track
from ..store.writer import BATCH_BYTES
from ..traits import TakesBatches
from . import probing
from .loop import run_pass
from .remaking import mend
from .reuse import recall_step
from .run import BucketRun, Pass, Rewind
from .staged import StagedFeed, track_feed

if TYPE_CHECKING:
    from ..steps.cutting import CutStep
    from .whole_bucket import Transformed, WholeBucket

_STAGING_SHARE = 0.5
_PIECES_FOR_BATCHES = 16  # times the usual size, so that a `Batched` step finds segments of like length


def fill(task: BucketRun) -> Rewind | None:
    """Bring all of the bucket's tracks to their end."""
    spec, state = task.spec, task.state
    passes = {split: _source_pass(task, split) for split in task.items}
    is_dict, staged = (
        task.job.plan.header.is_dict,
        state.notes.staged or any(n.startswith(SOURCE) for n in state.tracks),
    )
    options = None if staged or spec.stages_bucket else _options_from_columns(task, passes)

    staged = options is None or options.exact_batches
    if staged:
        if any(track.at.cursor.is_in_source for track in state.tracks.values()) and not _began_staged(task):
            return Rewind("its options now need the source staged", staged=True)
        _spread(passes, 0, _STAGING_SHARE)
        for split, one in passes.items():
            rewind = _run(task, replace(one, track=SOURCE + split), f"staging {split}")
            if rewind:
                return rewind
        passes, is_dict, dataset = _after_staging(task, passes)
        options = _call_map_opts(task, dataset)

    assert options is not None
    state.notes.is_dict = is_dict
    state.notes.origins = {split: _origin_of(task, one) for split, one in passes.items()}
    for split, one in passes.items():
        _add_map(task, one, options)
        state.tracks.setdefault(OUT + split, Track(at=one.start))
    counts = {split: _shard_count(task, split) for split in passes}
    _spread(passes, _STAGING_SHARE if staged else 0, 1)
    for split, one in passes.items():
        rewind = _write_split(task, one, counts[split])
        if rewind:
            return rewind
    return None


def _run(task: BucketRun, one: Pass, phase: str) -> Rewind | None:
    task.reporter.phase = phase
    track = task.state.tracks.setdefault(one.track, Track(at=one.start))
    return (None if track.done else run_pass(task, one)) or mend(task, one)


def _began_staged(task: BucketRun) -> bool:
    return task.state.notes.repaired or any(name.startswith(SOURCE) for name in task.state.tracks)


def _loading(task: BucketRun) -> list[Any]:
    shape = task.shape
    loader = shape.source.loader(shape.options, task.spec, task.scratch)
    return [Loading(loader, shape.features, shape.columns)] if loader else []


def _source_pass(task: BucketRun, split: str) -> Pass:
    """With the steps that come before `map_func`."""
    feed, spec = task.feed(split), task.spec
    steps: list[WorkerStep] = [MapStep([loading], MapOptions()) for loading in _loading(task)]
    if spec.transforms and not spec.stages_bucket:
        from ..steps.transform import TransformStep

        steps.append(TransformStep(spec, split, list(task.items) if task.job.plan.header.is_dict else None))
    return Pass(split, feed, steps, feed)


def _add_map(task: BucketRun, one: Pass, options: MapOptions) -> None:
    spec, functions, one.shown_at = task.spec, list(task.spec.map_funcs), len(one.steps)
    if one.source and one.steps and not spec.transforms:  # the loader joins the row functions
        functions, one.steps, one.shown_at = [*_loading(task), *functions], [], 0
        one.promised = None
    common: dict[str, Any] = {"bucket": task.bucket, "buckets": spec.buckets, "roles": task.job.roles}
    make: MakeMap = partial(MapStep, **common)
    one.parent = parent_columns = (
        task.shape.source.parent_columns(task.items[one.split][0]) if one.source and task.items[one.split] else None
    )
    if parent_columns:
        from ..steps.adding import AddStep

        make = partial(AddStep, parent_columns=parent_columns, replaced=task.state.notes.replaced, **common)
    steps = map_steps(
        functions, options, make, _batch_setting(task, one), partial(_cut_step, task), borrowing=bool(parent_columns)
    )
    if parent_columns and (recall := recall_step(task, steps, parent_columns)):
        steps.insert(0, recall)
    for step in steps:
        step.across_items = step.across_items or not one.source
        step.numbers_rows = step.numbers_rows or (bool(spec.transforms) and len(steps) == 1)
    one.steps = [*one.steps, *steps]
    if isinstance(one.feed, StagedFeed):
        one.feed = replace(one.feed, unit_bytes=one.feed.unit_bytes * task.shape.unit_scale)
    if options.exact_batches and isinstance(one.feed, StagedFeed):
        rest = one.feed.count % options.batch_size if options.batch_size and options.drop_last_batch else 0
        one.feed = replace(one.feed, count=one.feed.count - rest, exact=True)
        one.start = one.start._replace(dropped=one.start.dropped + rest)


def _batch_setting(task: BucketRun, one: Pass) -> BatchSetting:
    folder = task.attempt.store / CALLS / f"{one.split}-{task.job.code_tag}"
    has_repeats = any(inherited["has_repeats"] for inherited in task.job.plan.header.inherited.values())
    return BatchSetting(folder, has_repeats, *task.job.workers)


def _cut_step(task: BucketRun, function: Any) -> CutStep:
    from ..steps.cutting import CutStep

    functions = task.spec.map_funcs
    feeds_batches = any(isinstance(later, TakesBatches) for later in functions[functions.index(function) :])
    return CutStep(function, task.job.roles, BATCH_BYTES * (_PIECES_FOR_BATCHES if feeds_batches else 1))


def _options_from_columns(task: BucketRun, passes: dict[str, Pass]) -> MapOptions | None:
    """None if a `map_opts` function needs the rows."""
    if not callable(task.spec.map_opts):
        return task.spec.map_options()
    from ..hf import convert

    for split, one in passes.items():
        one.promised = probing.first_rows(task, split, one.steps).features
    shown = {split: convert.ColumnsOnly(one.promised or {}) for split, one in passes.items()}
    try:
        return _call_map_opts(task, partial(convert.bundle, shown, task.job.plan.header.is_dict))
    except convert.NeedsRows:
        for one in passes.values():
            one.promised = None
        return None


def _call_map_opts(task: BucketRun, dataset: Callable[[], Any]) -> MapOptions:
    if not callable(task.spec.map_opts):
        return task.spec.map_options()
    from ..hf import convert

    try:
        with convert.audio_without_torch():
            return task.spec.map_options(dataset())
    except SisDatasetsError:
        raise
    except Exception as error:
        raise FunctionError(f"the map_opts function failed: {type(error).__name__}: {error}") from error


def _after_staging(task: BucketRun, before: dict[str, Pass]) -> tuple[dict[str, Pass], bool, Callable[[], Any]]:
    """The passes over the staged rows, or over what a bucket-wide transform makes of them."""
    tracks, is_dict = {split: task.state.tracks[SOURCE + split] for split in before}, task.job.plan.header.is_dict
    earlier = next(iter(before.values())).steps
    if not task.spec.stages_bucket:
        passes = {split: _pass_over(task, one, tracks[split]) for split, one in before.items()}
        return passes, is_dict, partial(_staged_dataset, task)
    from .whole_bucket import WholeBucket, starts_after

    task.reporter.phase = "transforming"
    whole = WholeBucket(task)
    result = whole.kept()
    if not result:
        whole.discard_earlier()
        result = whole.keep(_transformed(task, whole, earlier))
        task.commit()
    feeds = whole.feeds(result)
    starts = starts_after({s: track.at for s, track in tracks.items()}, {s: f.count for s, (f, _) in feeds.items()})
    passes = {
        split: Pass(split, feed, [], before[origin].origin if origin else None, starts[split], earlier_steps=earlier)
        for split, (feed, origin) in feeds.items()
    }
    return passes, result.is_dict, result.as_given


def _transformed(task: BucketRun, whole: WholeBucket, earlier: list[WorkerStep]) -> Transformed:
    try:
        return whole.apply(whole.staged())
    except FunctionError:
        if any(task.state.tracks[SOURCE + split].rows for split in task.items):
            raise
    # from_generator and select fail without rows, and an empty bucket needs only the columns.
    result = whole.on_rows({split: probing.first_rows(task, split, earlier) for split in task.items})
    return replace(result, splits={split: dataset.select([]) for split, dataset in result.splits.items()})


def _staged_dataset(task: BucketRun) -> Any:
    from .whole_bucket import Transformed, WholeBucket

    return Transformed(WholeBucket(task).staged(), task.job.plan.header.is_dict).as_given()


def _pass_over(task: BucketRun, one: Pass, track: Track) -> Pass:
    """A pass without steps over what `one` has written into `track`."""
    at, feed = track.at, track_feed(task.attempt.folder, track, task.spec.shard_bytes)
    start = Position(rows_in=at.rows_in, dropped=at.dropped, bad=at.bad, unread=at.unread)
    return Pass(one.split, feed, [], one.origin, start, earlier_steps=[*one.earlier_steps, *one.steps])


def _origin_of(task: BucketRun, one: Pass) -> str | None:
    return next((split for split, items in task.items.items() if one.origin and one.origin.items is items), None)


def _shard_count(task: BucketRun, split: str) -> int | None:
    counts, splits = task.spec.num_shards, list(task.state.splits)
    if counts is None or isinstance(counts, int):
        return counts
    if unknown := [name for name in counts if name not in splits]:
        raise SpecError(f"num_shards names {unknown}, but the splits are {splits}")
    return counts.get(split)


def _write_split(task: BucketRun, one: Pass, shards: int | None) -> Rewind | None:
    phase, shard_rows = f"writing {one.split}", [1 << 62] if shards == 1 else None
    if shards and shards > 1 and (one.steps or one.source):  # the rows must be counted before they are cut
        start, stop = one.share
        rewind = _run(task, replace(one, track=MAPPED + one.split, share=(start, (start + stop) / 2)), phase)
        if rewind:
            return rewind
        one = _pass_over(task, one, task.state.tracks[MAPPED + one.split])
        one.share, out = ((start + stop) / 2, stop), task.state.tracks[OUT + one.split]
        out.at = out.at if out.shards else one.start
    if shards and shards > 1 and isinstance(one.feed, StagedFeed):
        base, more = divmod(one.feed.count, shards)
        shard_rows = [base + (index < more) for index in range(shards)]
    return _run(task, replace(one, track=OUT + one.split, shard_rows=shard_rows), phase)


def _spread(passes: dict[str, Pass], start: float, stop: float) -> None:
    """Divide a part of the progress among the splits, by size."""
    per_byte = (stop - start) / sum(1 + one.feed.size for one in passes.values())
    for one in passes.values():
        one.share = start, start + per_byte * (1 + one.feed.size)
        start = one.share[1]
