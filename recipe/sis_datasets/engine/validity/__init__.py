"""Whether stored rows are those that a fresh run would give now. Runs, `resume`, `status`, views and exports ask here.

Rows were made from the options, the plan, the files that were read and the code. The answer is: keep, redo from
here, or refuse. A refusal is an error that names the difference and the way on. Nothing here changes a row.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ... import formats
from ...errors import DataError, OutputError, SisDatasetsError, SpecError
from ...garbage import without_collection
from ...outputs import Output
from ...plan.filelist import FileList
from ...plan.planfile import Plan, difference, read_plan
from ...reach.definitions import changed_definitions
from ...spec import DEFAULTS, Spec
from ...store import layout, records
from ...store.header import Header, read_header
from ...store.layout import is_bucket
from ...store.log import Attempt
from ...store.manifest import read_manifest
from ...store.model import BAD, FILES, OUT, SOURCE, Cursor, State
from ...store.versions import ANY_ITEM
from ...store.watcher import Watcher
from ..usable import check_usable
from . import code, reads, refusals, replanning
from .asked import as_asked
from .code import CurrentCode
from .reads import Change
from .today import CurrentFiles

if TYPE_CHECKING:
    from ..run import Run

log = logging.getLogger("sis_datasets")
_LAMBDA = re.compile(r"(<lambda>):[0-9a-f]{16}")


class Verdict(NamedTuple):
    """What to discard before a bucket goes on. The default keeps all."""

    shards_to_keep: Mapping[str, int] = {}  # of these tracks. The others stay whole
    from_start: bool = False
    transform: bool = False  # the transform's result, and all that was made of it
    old_code: bool = False  # the rows that other code has made
    calls: bool = False  # the finished calls of unwritten units
    reads: Mapping[str, int] = {}  # by split, what was noted of this item's files and those of later ones


# The options and the plan


def changed_options(header: Header, spec: Spec, ignored: Iterable[str] = ()) -> str | None:
    is_current = formats.is_current(header.format)
    ignored = {*ignored} if formats.describes_lambda_defaults(header.format) else {*ignored, DEFAULTS}

    def compared(options: Mapping[str, str]) -> dict[str, str]:
        """In the current format a lambda is judged with the other code, and not by its bytecode."""
        kept = {key: text for key, text in options.items() if key not in ignored}
        return {key: _LAMBDA.sub(r"\1", text) for key, text in kept.items()} if is_current else kept

    return difference(compared(header.spec), compared(spec.identity if is_current else spec.early_identity))


def check_options(plan: Plan, spec: Spec) -> None:
    if changed := changed_options(plan.header, spec):
        raise SpecError(f"{plan.root} was prepared with other options: {changed}. Use another folder, or restart")


def check_plan_stands(plan: Plan) -> None:
    """For a process that has outlived a restart."""
    header = read_header(plan.root)
    if not header or header.id != plan.header.id:
        raise OutputError(f"{plan.root} was restarted with another plan while this process ran, so it stops")


def is_of_other_plan(plan: Plan, state: State) -> bool:
    return state.notes.plan not in (None, plan.header.id)


def why_plan_is_old(
    spec: Spec, plan: Plan, buckets: Sequence[int] | None, *, remote: bool = False, saving: bool = True
) -> str | None:
    """:param buckets: look only at what a task of these can afford to"""
    with (
        CurrentFiles.reaching(plan.root, spec if remote else None) as today,
        today.remembering("inputs", saving=saving),
    ):
        if changed := replanning.changed_inputs(spec, plan, buckets, today, saving=saving):
            return refusals.have(changed, "changed since the plan was made")
    if buckets is None and replanning.has_other_parents(spec, plan):
        return refusals.have(plan.header.parents, "changed since the plan was made")
    return None


def check_listing(spec: Spec, plan: Plan) -> None:
    """For the rerun of a finished output. A run under way keeps its plan."""
    if reason := refusals.of_growth(replanning.growth(spec, plan)):
        raise refusals.out_of_date(plan.root, reason)


# The code


def states_of(plan: Plan, buckets: Iterable[int] | None = None) -> dict[int, State]:
    """Those of this plan. One that cannot be read is reported by its own task."""
    states = {}
    for bucket in range(plan.header.concurrent or 1) if buckets is None else buckets:
        with suppress(OutputError):
            states[bucket] = Watcher(plan.folder(bucket)).state()
    return {bucket: state for bucket, state in states.items() if not is_of_other_plan(plan, state)}


def check_code(root: Path, current: CurrentCode, states: Mapping[int, State]) -> None:
    if not current.kept and (old := current.old_rows_by_bucket(states)):
        raise refusals.old_code(root, (name for bucket in old for name in current.what_changed(states[bucket])), old)


# One bucket, before it goes on


def judge_finished(job: Run, bucket: int, state: State) -> Verdict:
    if is_of_other_plan(job.plan, state):
        log.warning("bucket %d was made under an earlier plan, so it is made again", bucket)
        return Verdict(from_start=True)
    if job.redo_old_code and job.code.old_rows(state) is not None:
        return Verdict(old_code=True)
    check_code(job.plan.root, job.code, {bucket: state})
    _refuse_skipped_rows(job.spec, sum(track.at.bad for track in state.splits.values()))
    return Verdict()


def judge(job: Run, bucket: int, items: dict[str, FileList], attempt: Attempt) -> Verdict:
    """For a bucket that is not finished."""
    state = attempt.state
    if is_of_other_plan(job.plan, state):
        log.warning("bucket %d was begun under an earlier plan, so it starts again", bucket)
        return Verdict(from_start=True)
    if (job.redo_old_code or job.redo_unfinished) and job.code.old_rows(state) is not None:
        return Verdict(old_code=True)
    check_code(job.plan.root, job.code, {bucket: state})
    _refuse_skipped_rows(job.spec, sum(len(track.entries[BAD]) for track in state.tracks.values()))
    if state.notes.sealed or not state.tracks:
        return Verdict()
    entries = (
        records.read(attempt.folder, FILES) if state.notes.repaired else records.with_splits(attempt.entries(FILES))
    )
    with (today := CurrentFiles(job.plan.root)).remembering(attempt.folder.name):
        changes = reads.changes(job.plan, items, state, reads.reads_in(entries), today)
        verdict = _rewound(state, [change for change in changes if not change.gone])
    if state.notes.repaired or not state.notes.code or not job.code.differences(state.notes.code[-1]):
        return verdict
    staged = any(name.startswith(SOURCE) for name in state.tracks)
    if staged and job.spec.source is not None and job.code.differences(state.notes.code[-1], "source"):
        return Verdict(from_start=True)
    if staged and job.spec.transforms and job.code.differences(state.notes.code[-1], "transform"):
        log.warning("bucket %d: the transform has changed, so it runs again, and all that follows it", bucket)
        whole = job.spec.stages_bucket  # a row-wise one has run before the staging
        return verdict._replace(calls=True, transform=whole, from_start=verdict.from_start or not whole)
    return verdict._replace(calls=True)


def _refuse_skipped_rows(spec: Spec, count: int) -> None:
    if count and not spec.skip_bad_rows:
        raise DataError(f"{count:,} rows were skipped here under on_error='skip'. Keep that option, or restart")


def _rewound(state: State, changes: list[Change]) -> Verdict:
    """An item whose files have changed is read again from its start, and all before its shard stays."""
    keep, forgotten = dict[str, int](), dict[str, int]()
    for change in sorted(changes):
        if forgotten.setdefault(change.split, change.item) < change.item:
            continue
        name = reads.first_track(state, change.split)
        cursor = state.tracks[name].at.cursor if name else Cursor()
        if not name or name in keep or ((change.item, 0) >= cursor[:2] and not state.tracks[name].done):
            continue  # it was only read ahead
        log.warning("%s has changed since it was read, so the shards from there on are made again", change.url)
        if not name.startswith(OUT) or change.item == ANY_ITEM or state.notes.repaired:
            return Verdict(from_start=True)
        shards = enumerate(state.tracks[name].shards)
        keep[name] = max((i for i, s in shards if not s.skip and s.start.cursor[:2] <= (change.item, 0)), default=0)
    return Verdict(keep, calls=bool(changes), reads=forgotten)


# Finished buckets


def _changes(
    plan: Plan, states: Mapping[int, State], remote: Spec | None, *, saving: bool, gone: bool
) -> dict[int, list[Change]]:
    found = {}
    with CurrentFiles.reaching(plan.root, remote) as today:
        for bucket, items in zip(sorted(states), plan.each_bucket(states)):
            folder = plan.folder(bucket)
            with today.remembering(folder.name, saving=saving), without_collection():
                changes = reads.changes(plan, items, states[bucket], reads.reads_of(folder), today)
                found[bucket] = [change for change in changes if gone or not change.gone]
    return {bucket: changes for bucket, changes in found.items() if changes}


def check_files(
    plan: Plan, states: Mapping[int, State], remote: Spec | None = None, *, saving: bool = True, gone: bool = False
) -> None:
    """
    :param remote: says how to reach remote files, which are not looked at without it
    :param gone: whether a clip that was removed counts. A run under way may have its spent sources taken away
    """
    if found := _changes(plan, states, remote, saving=saving, gone=gone):
        changes = [change for own in found.values() for change in own]
        raise refusals.out_of_date(plan.root, refusals.of_changes(changes), () if plan.header.parents else found)


def check_buckets(root: Path, buckets: Collection[Path]) -> None:
    """Refuse these buckets if their code or their files have changed."""
    if not (plan := read_plan(root)):
        return
    numbers = [n for n in range(plan.header.concurrent or 1) if plan.folder(n) in buckets]
    states = states_of(plan, [number for number in numbers if layout.is_finished(plan.folder(number))])
    if current := code.latest(root):
        check_code(root, current, states)
    check_files(plan, states, saving=False)


def check_parents(plan: Plan, buckets: Sequence[int] | None) -> None:
    """`check_usable` of the outputs that a run reads. Its tasks leave that to the one that plans."""
    if buckets is None:
        outputs = filter(None, map(Output.find, plan.header.parents))
        check_usable(folder for output in outputs for folder in output.folders.values())


def why_out_of_date(
    output: Output, current: CurrentCode | None = None, seen: frozenset[Path] = frozenset()
) -> list[str]:
    """
    For a finished output, without its job's arguments. It runs none of the user's code, and asks no server.

    :param current: today's code, if the caller has loaded it
    :param seen: the outputs that were made from this one
    """
    states = {bucket: state for bucket, folder in output.folders.items() if (state := read_manifest(folder))}
    reasons = [*_of_views(output, states), *_of_parents(output, states, seen)]
    if not output.header:
        return reasons
    plan, latest = Plan(output.root, output.header), code.latest(output.root)
    if current and not current.kept and (old := current.old_rows_by_bucket(states)):
        reasons.append(refusals.of_code((name for b in old for name in current.what_changed(states[b])), old))
    elif latest and not current:
        today = CurrentFiles()
        tables = [table.url for table in latest.tables if today.differs(table, today.version(table.url))]
        if names := [*changed_definitions(latest.definitions), *tables]:
            reasons.append(f"the code has changed ({refusals.some(names)})")
    changes = _changes(plan, states, None, saving=False, gone=True)
    reasons.append(refusals.of_changes([change for own in changes.values() for change in own]))
    with as_asked(plan) as spec, suppress(SisDatasetsError):
        if spec:
            reasons.append(why_plan_is_old(spec, plan, None, saving=False) or "")
            reasons.append(refusals.of_growth(replanning.growth(spec, plan)))
    return list(dict.fromkeys(filter(None, reasons)))


def _of_parents(output: Output, states: Mapping[int, State], seen: frozenset[Path]) -> Iterator[str]:
    seen |= {*output.folders.values()}
    for parent in dict.fromkeys(parent for state in states.values() for parent in state.notes.parents):
        with suppress(SisDatasetsError):
            found = Output.find(parent)
            if (
                found
                and seen.isdisjoint(found.folders.values())
                and all(map(layout.is_finished, found.folders.values()))
            ):
                yield from (
                    f"it was made from {parent}, where {reason}" for reason in why_out_of_date(found, None, seen)
                )


def _of_views(output: Output, states: Mapping[int, State]) -> Iterator[str]:
    """What `select` and `combine` have made keeps its rows when a parent is made again."""
    taken: dict[str, set[str]] = {}
    views = (output.buckets[bucket].view for bucket in ([] if output.header else states))
    for held in {held for view in views if view for held in view.held}:
        for shard in held.shards:
            taken.setdefault(shard.bucket, set()).update([] if shard.stamp else [shard.digest])
    for state in states.values():
        for folder, digests in state.notes.combined_shards.items():
            taken.setdefault(folder, set()).update(digests)
    if remade := [folder for folder, digests in sorted(taken.items()) if _lacks(Path(folder), digests)]:
        yield refusals.have(remade, "been made again")


def _lacks(bucket: Path, digests: set[str]) -> bool:
    state = read_manifest(bucket) if layout.is_finished(bucket) and is_bucket(bucket) else None
    return bool(state and digests - {shard.digest for track in state.splits.values() for shard in track.shards})
