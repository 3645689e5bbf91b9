"""Learns columns from a few first rows: for a `map_opts` function, and for a split that has no rows here."""

from __future__ import annotations

import logging
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import reduce

from ..columns.features import Features
from ..columns.rows import Rows
from ..errors import DataError, FunctionError
from ..sources.base import LOAD
from ..sources.units import Unit
from ..steps.base import WorkerStep
from ..store.model import SOURCE, Cursor, Position, Track
from . import outcome
from .flow import Flow
from .nulls import with_remembered_types
from .run import BucketRun, Pass

log = logging.getLogger("sis_datasets")
_PROBE_UNITS = 4
_ROWS_FOR_A_MODEL = 2


class _FewRows(WorkerStep):
    """A model costs too much for a whole unit whose results nobody keeps."""

    call_rows, across_items = 1 << 62, True

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        return rows.slice(0, min(len(rows), _ROWS_FOR_A_MODEL))


def first_rows(task: BucketRun, split: str, steps: list[WorkerStep]) -> Rows:
    """From the bucket's own items, or for an empty bucket from the split's first."""
    feed = task.feed(split)
    rows = _first_result(task, Pass(split, feed, steps, feed))
    if len(rows) or (feed.items and feed.items[0].number == 0):
        return rows
    feed = task.feed(split, task.job.plan.first_files(split))
    return _first_result(task, Pass(split, feed, steps, feed))


def _first_result(task: BucketRun, one: Pass) -> Rows:
    rows, cursor = Rows.empty(), Cursor()
    steps = [each for step in one.steps for each in ([_FewRows(), step] if step.sizes_its_calls else [step])]
    one = replace(one, steps=steps)
    for _ in range(_PROBE_UNITS):
        with closing(one.feed.units(cursor, None, one.call_rows, lazy=True)) as units:  # ends the reader's threads
            unit = next(units, None)
        if unit is None:
            break
        cursor, unit = unit.end, unit._replace(rows=replace(unit.rows, bad=()))
        with task.pool(one.steps) as pool, Flow(_just(unit), pool, 0, {}) as flow:
            pending = next(filter(None, flow))
        if pending.failure:
            raise outcome.error_of(task, one, pending, Position())
        rows = one.steps[-1].completed(pending.rows, None) if one.steps and len(pending.rows) else pending.rows
        if len(rows):
            break
    return rows


def _just(unit: Unit) -> Generator[Unit, None, None]:
    yield unit


def final_features(task: BucketRun, one: Pass, track: Track) -> Features:
    """The track's columns. Without rows, those that it would have had."""
    if track.features is not None:
        return with_remembered_types(task.state.notes, one.track, track.features)
    known = task.shape.features if one.source else one.feed.features
    stated = one.steps[-1].features_without_rows({}) if one.steps else known
    if one.parent:
        return reduce(lambda features, step: step.features_without_rows(features), one.steps, Features())
    if stated:
        return stated
    if one.split in task.items and any(item.facts.get("whole") for item in task.job.plan.first_files(one.split)):
        return {}  # it would take a whole download, and the last check gives it its siblings' columns
    try:
        features = _probed(task, one).features
        if not features and not known and one.split in task.items:
            known = first_rows(task, one.split, []).features
    except (DataError, FunctionError) as error:
        log.warning("split %s has no rows here, and its columns cannot be learned: %s", one.split, error)
        features = {}
    if features:
        return features
    for step in one.steps:  # as in `datasets`, where the function never runs
        known = step.features_without_rows(known or {})
    return {name: feature for name, feature in (known or {}).items() if name != LOAD}


def _probed(task: BucketRun, one: Pass) -> Rows:
    if not task.spec.stages_bucket or one.track.startswith(SOURCE):
        return first_rows(task, one.split, [*one.earlier_steps, *one.steps])
    from .whole_bucket import WholeBucket

    whole = WholeBucket(task)
    result = whole.on_rows({split: first_rows(task, split, one.earlier_steps) for split in task.items})
    if one.split not in result.splits:
        return Rows.empty()
    return _first_result(task, Pass(one.split, whole.feeds(result)[one.split][0], one.steps, None))
