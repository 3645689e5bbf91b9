"""What the parts of the engine are given: one process's run, one attempt at one bucket, and one pass over one split."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..columns.features import Features
from ..columns.rows import LOST, ROW_BITS, ROW_MASK, BadRow
from ..outputs.corpus import ROLES
from ..outputs.reading.picking import Picker
from ..plan.filelist import FileList
from ..plan.planfile import Plan
from ..sources.base import ParentColumns
from ..sources.chunks import Chunker
from ..sources.feed import SourceFeed
from ..sources.file_recorder import FileRecorder
from ..sources.shaping import Shape
from ..sources.units import Unit
from ..spec import Spec
from ..steps.base import WorkerStep
from ..steps.inputs import RoleNames
from ..store.log import Attempt
from ..store.model import Cursor, Position, State
from ..transport.client import Client
from .inherited import InheritedIds
from .reporter import Reporter
from .staged import StagedFeed
from .step_pool import StepPool, Workers
from .validity import replanning
from .validity.code import CurrentCode, tag

# Commits come soon at first, so that even a short attempt gets somewhere.
FIRST_COMMIT_SECONDS, COMMIT_SECONDS = 0.5, 15.0


@dataclass
class Run:
    """What all buckets that one process runs have in common."""

    spec: Spec
    plan: Plan
    workers: Workers
    code: CurrentCode
    redo_old_code: bool = False
    redo_unfinished: bool = False  # as `resume` asks, which has withdrawn the buckets that it means
    is_new: bool = False  # this process has made the plan
    may_skip: bool = True  # whether the user can turn on_error='skip' on for these rows
    shows_progress: bool = True
    pickers: dict[str, Picker] = field(default_factory=dict)  # of the shards that an earlier output's buckets share
    said: set[str] = field(default_factory=set)  # the warnings that were given

    @property
    def duration_columns(self) -> list[str]:
        """Those to prefer to the usual names: what a function makes, then what the source knows."""
        header = self.plan.header
        corpora = (corpus for inherited in header.inherited.values() for corpus in inherited["corpora"])
        known = [header.duration_column, *(name for corpus in corpora for name in corpus.get("duration", ()))]
        return list(dict.fromkeys(name for name in (*self.spec.duration_columns, *known) if name))

    @cached_property
    def roles(self) -> RoleNames:
        """As the outputs that the rows come from have stored them."""
        corpora = [each for inherited in self.plan.header.inherited.values() for each in inherited["corpora"]]
        found = {role: list(dict.fromkeys(name for each in corpora for name in each.get(role, ()))) for role in ROLES}
        return found | {"duration": self.duration_columns}

    @cached_property
    def code_tag(self) -> str:
        return tag(self.code.code)

    def is_news(self, warning: str) -> bool:
        news = warning not in self.said
        self.said.add(warning)
        return news


@dataclass
class BucketRun:
    """One attempt at one bucket."""

    job: Run
    bucket: int
    items: dict[str, FileList]
    attempt: Attempt
    client: Client
    reporter: Reporter
    shape: Shape
    interval: float = field(default_factory=lambda: FIRST_COMMIT_SECONDS)  # until the next commit
    reads_early: bool = True  # until a download has had to take bytes back
    recorders: dict[str, FileRecorder] = field(default_factory=lambda: defaultdict(FileRecorder))  # by split
    _inherited: dict[str, InheritedIds] = field(default_factory=dict)  # by track

    @property
    def spec(self) -> Spec:
        return self.job.spec

    @property
    def state(self) -> State:
        return self.attempt.state

    @property
    def scratch(self) -> Path:
        return self.attempt.store / "scratch"

    def feed(self, split: str, items: FileList | None = None) -> SourceFeed:
        """Of the bucket's items, or of these others."""
        folder = f"{'spool' if items is None else 'probe'}-{list(self.items).index(split)}"
        chunker = Chunker(self.shape, self.client, self.attempt.store / folder, self.attempt.claimed)
        chunker.versions = dict(self.state.notes.versions.get(split, {}) if items is None else {})
        chunker.recorder = self.recorders[split] if items is None else None
        chunker.confirmed = replanning.confirmed(self.job.plan)
        chunker.shared[Picker] = self.job.pickers
        return SourceFeed(chunker, self.items[split] if items is None else items)

    @contextmanager
    def pool(self, steps: Sequence[WorkerStep]) -> Iterator[StepPool]:
        progress = (
            self.bucket,
            [(name, track.at.rows_in, track.at.rows_out) for name, track in self.state.tracks.items()],
        )
        with self.reporter.paused():
            pool = StepPool(steps, self.job.workers, self.spec.skip_bad_rows, self.job.duration_columns, progress)
        try:
            yield pool
        finally:
            pool.close()

    def inherited_ids(self, one: Pass) -> InheritedIds:
        if one.track not in self._inherited:
            self._inherited[one.track] = InheritedIds(self, one)
        return self._inherited[one.track]

    def commit(self) -> None:
        self.attempt.commit()
        self.reporter.committed()


@dataclass
class Pass:
    """One run of the loop: a feed's units through steps into a track."""

    split: str
    feed: SourceFeed | StagedFeed
    steps: list[WorkerStep]
    origin: SourceFeed | None  # whose items its lineage counts in
    start: Position = Position()  # the totals of earlier passes
    promised: Features | None = None  # the columns that a `map_opts` function was shown, if not with all rows
    shown_at: int = 0  # the step whose input `promised` tells of
    earlier_steps: list[WorkerStep] = field(default_factory=list)  # those that its feed has been through
    parent: ParentColumns | None = None  # of rows that only refer to another output's
    track: str = ""
    shard_rows: list[int] | None = None  # of each shard, where `num_shards` decides
    share: tuple[float, float] = (0, 0)  # the part of the bucket's progress that it spans

    @property
    def source(self) -> SourceFeed | None:
        """The feed, if that is the source itself."""
        return self.origin if self.origin is self.feed else None

    @property
    def call_rows(self) -> int:
        """Units are cut at multiples of this."""
        return next((step.call_rows for step in self.steps if step.fills_calls), 1)

    def units(self, start: Cursor, stop: Cursor | None = None) -> Generator[Unit, None, None]:
        """With `stop`, no file is fetched before its rows are asked for."""
        if not self.source:
            return self.feed.units(start, stop, self.call_rows)
        return self.source.units(start, stop, self.call_rows, lazy=stop is not None, padded=bool(self.steps))

    def url_of(self, number: int) -> str:
        return self.origin.url_of(number) if self.origin else "the transform's result"

    def named(self, row: BadRow) -> BadRow:
        """With its file and position."""
        if row.place == LOST or not self.origin:
            return replace(row, file="the transform's result", position="a row of unknown origin")
        url, place = self.url_of(row.place >> ROW_BITS), row.place & ROW_MASK
        where = self.origin.shape.source.position(url, place)
        if row.kind == "file":
            where = f"from {where} on" if place else "from its start"
        return replace(row, file=url, position=where)


class Rewind(NamedTuple):
    """Why a pass has given up, and where the bucket goes on from."""

    reason: str
    from_start: bool = True  # or else from the last commit
    staged: bool = False  # whether the source must be staged from now on
    replaced: tuple[str, ...] = ()  # more of a parent's columns that added ones replace
