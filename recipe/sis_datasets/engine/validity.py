"""Compares what stored work was made from with what is there now, and answers: keep, redo from here, or refuse.

It was made from the options, the plan, the source's items and the code. A refusal is an error that names the
difference. Nothing here changes anything.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from ..describe import Description
from ..errors import DataError, OutputError, SourceError, SpecError
from ..plan.filelist import FileList
from ..plan.found import Item
from ..plan.planfile import Plan, difference
from ..sources.base import local_stamp
from ..sources.registry import source_of
from ..spec import DEFAULTS, Spec
from ..store.header import Header, read_header
from ..store.model import BAD, OUT, SOURCE, TRACK_KINDS, Cursor, State
from ..transport.source import is_remote
from . import code
from .task import Job

log = logging.getLogger("sis_datasets")


class Verdict(NamedTuple):
    """What to discard before a bucket goes on. The default keeps all."""

    shards_to_keep: Mapping[str, int] = {}  # of these tracks. The others stay whole
    from_start: bool = False
    transform: bool = False  # the transform's result, and all that was made of it
    old_code: bool = False  # the rows that other code has made
    calls: bool = False  # the finished calls of unwritten units


def changed_options(header: Header, spec: Spec, ignored: Iterable[str] = ()) -> str | None:
    ignored = {*ignored, *([DEFAULTS] if header.format < 2 else [])}
    old, new = (
        {key: text for key, text in each.items() if key not in ignored} for each in (header.spec, spec.identity)
    )
    return difference(old, new)


def check_options(plan: Plan, spec: Spec) -> None:
    if changed := changed_options(plan.header, spec):
        raise SpecError(f"{plan.root} was prepared with other options: {changed}. Use another folder, or restart")


def changed_manifests(plan: Plan) -> list[str]:
    """The local files that planning has read and that differ now. One that is gone does no harm."""
    local = ((url, [size, stamp]) for url, size, stamp in plan.header.inputs if not is_remote(url))
    return [url for url, then in local if local_stamp(url) not in (None, then)]


def check_plan_stands(plan: Plan) -> None:
    """For a process that has outlived a restart."""
    header = read_header(plan.root)
    if not header or header.id != plan.header.id:
        raise OutputError(f"{plan.root} was restarted with another plan while this process ran, so it stops")


def is_of_other_plan(plan: Plan, state: State) -> bool:
    return state.notes.plan not in (None, plan.header.id)


def judge_finished(job: Job, bucket: int, state: State) -> Verdict:
    if is_of_other_plan(job.plan, state):
        log.warning("bucket %d was made under an earlier plan, so it is made again", bucket)
        return Verdict(from_start=True)
    if _judge_code(job, bucket, state):
        return Verdict(old_code=True)
    _refuse_skipped_rows(job.spec, sum(track.at.bad for track in state.splits.values()))
    items = job.plan.files(bucket)
    changed = [change for split in items for change in _changed_items(job.plan, state, split, items[split])]
    edited = [item.url for item, surely in changed if surely]
    if edited:
        raise SourceError(f"{_some(edited)} changed since it was prepared. Restart to read it again")
    if changed:
        touched = _some([item.url for item, _ in changed])
        log.warning("%s a new modification time. If the content has changed too, restart", touched)
    return Verdict()


def judge(job: Job, bucket: int, items: dict[str, FileList], state: State) -> Verdict:
    """For a bucket that is not finished."""
    if is_of_other_plan(job.plan, state):
        log.warning("bucket %d was begun under an earlier plan, so it starts again", bucket)
        return Verdict(from_start=True)
    if _judge_code(job, bucket, state):
        return Verdict(old_code=True)
    _refuse_skipped_rows(job.spec, sum(len(track.entries[BAD]) for track in state.tracks.values()))
    if state.notes.repaired or state.notes.sealed:
        return Verdict()
    verdict = _judge_items(job.plan, items, state)
    versions = state.notes.code
    if versions and not code.is_same(versions[-1], code.of(job.spec)):
        verdict = verdict._replace(calls=True)
        if _transform_has_changed(job.spec, state):
            log.warning("bucket %d: the transform has changed, so it runs again, and all that follows it", bucket)
            whole = job.spec.stages_bucket  # a row-wise one has run before the staging
            return verdict._replace(transform=whole, from_start=verdict.from_start or not whole)
    return verdict


def _refuse_skipped_rows(spec: Spec, count: int) -> None:
    if count and not spec.skip_bad_rows:
        raise DataError(f"{count:,} rows were skipped here under on_error='skip'. Keep that option, or restart")


def _judge_code(job: Job, bucket: int, state: State) -> bool:
    """True if rows of other code are to be redone. If they stay, that is said."""
    current = code.of(job.spec)
    rows = code.old_rows(state, current)
    if rows is None or job.redo_old_code:
        return rows is not None
    old = next(version for version in reversed(state.notes.code) if not code.is_same(version, current))
    if state.notes.sealed or not _transform_has_changed(job.spec, state):
        message = "bucket %d: %s has changed. Its %d rows from other code stay; --redo-old-code makes them again"
        log.warning(message, bucket, code.what_changed(old, current), rows)
    return False


def _transform_has_changed(spec: Spec, state: State) -> bool:
    """Only where staged rows rest on it. Otherwise it is code like any other."""
    if not any(name.startswith(SOURCE) for name in state.tracks):
        return False
    last = state.notes.code[-1]
    if last.details:
        return last.details["transform"] != spec.code_details["transform"]
    description = Description()
    description.text(spec.transforms)
    return any(name in description.code for name in code.changed_names(last, code.of(spec)))


def _judge_items(plan: Plan, items: dict[str, FileList], state: State) -> Verdict:
    """An item that was replaced is read again from its start, and all before its shard stays."""
    keep, calls = {}, False
    for split, listed in items.items():
        name = next((kind + split for kind in TRACK_KINDS if kind + split in state.tracks), None)
        cursor = state.tracks[name].at.cursor if name else Cursor()
        begun = takewhile(lambda item: item.number < cursor.file + bool(cursor.row), listed)  # noqa: B023
        calls = calls or bool(state.notes.partial and any(_changed_items(plan, state, split, listed)))
        changed = next((item for item, _ in _changed_items(plan, state, split, begun)), None)
        if not name or not changed:
            continue
        log.warning("%s has changed since it was read, so the shards from there on are made again", changed.url)
        if not name.startswith(OUT):
            return Verdict(from_start=True)
        shards = enumerate(state.tracks[name].shards)
        keep[name] = max((i for i, s in shards if not s.skip and s.start.cursor[:2] <= (changed.number, 0)), default=0)
    return Verdict(keep, calls=calls)


def _changed_items(plan: Plan, state: State, split: str, items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    """Those that are no longer as they were read, and whether that is surely more than a new time."""
    source, stamps = source_of(plan.header.builder), state.notes.stamps.get(split, {})
    for item in items:
        then, now = stamps.get(str(item.number), [item.size, item.stamp]), source.stamp(item)
        if now and now != then:
            yield item, now[0] != then[0] or not now[1].isdigit()  # a stamp that is no time is a digest


def _some(urls: list[str]) -> str:
    urls = list(dict.fromkeys(urls))
    more = f" and {len(urls) - 5:,} more" if len(urls) > 5 else ""
    return f"{', '.join(urls[:5])}{more} {'has' if len(urls) == 1 else 'have'}"
