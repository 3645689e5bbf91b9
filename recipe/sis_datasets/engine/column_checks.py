"""Finds a misspelt column within the first rows, and tells of a function that answers only now and then."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Sequence

from ..errors import SpecError
from ..sources.survey import survey
from ..steps.base import Observed
from ..steps.map import DECLARED, REMOVED
from ..store.model import State
from .flow import SOURCE_COLUMNS, Flow
from .pending import PendingUnit
from .run import BucketRun, Pass

log = logging.getLogger("sis_datasets")
_FIRST_ROWS = 256
_OPTIONS = {SOURCE_COLUMNS: "load_dataset_opts", REMOVED: "remove_columns", DECLARED: "map_opts['features']"}


class ColumnChecks:
    """Keeps `Notes.unseen` up to date during a pass."""

    def __init__(self, task: BucketRun, one: Pass) -> None:
        self._task, self._notes = task, task.state.notes
        wanted = {option: names for step in one.steps for option, names in step.wanted_columns().items() if names}
        if one.source:
            declared = task.shape.features if "features" in task.spec.load_opts else None
            wanted[SOURCE_COLUMNS] = task.shape.columns or list(declared or ())
        self._notes.unseen = {option: list(names) for option, names in wanted.items()} | self._notes.unseen
        self._options = [option for option in wanted if option != DECLARED and self._notes.unseen[option]]
        self.gate = _FIRST_ROWS if self._options and one.steps else None

    def check(self, flow: Flow, pending: PendingUnit | None) -> None:
        observed = flow.observed
        seen = observed.columns
        if pending and pending.unit.reused:  # the earlier run has looked for the same columns
            theirs = pending.unit.reused.unseen
            seen |= {
                (option, name)
                for option in theirs
                for name in self._notes.unseen.get(option, ())
                if name not in theirs[option]
            }
        self._notes.unseen = {
            option: [name for name in names if (option, name) not in seen]
            for option, names in self._notes.unseen.items()
        }
        self._warn_of_silence(observed)
        if self._options and (flow.at_gate or (pending and len(pending.unit.rows))):
            # A step that no row has reached yet has seen no column, and can tell nothing.
            reached = [
                option for option in self._options if option == SOURCE_COLUMNS or any(o == option for o, _ in seen)
            ]
            for option in reached:
                self._look_for(option, sorted({name for other, name in seen if other == option}))
                self._options.remove(option)
            flow.open_gate()

    def _look_for(self, option: str, real: list[str]) -> None:
        """Other items may still bring the columns, so as many as can be had quickly are asked."""
        task, names = self._task, self._notes.unseen[option]
        if not names:
            return
        found, complete = survey(task.shape, task.job.plan, task.client, task.attempt.home / "survey", names)
        absent, real = [name for name in names if name not in found], found if option == SOURCE_COLUMNS else real
        if not absent:
            return
        others = [name for name in real if name not in task.spec.load_opts.get("columns", ())] or real
        alike = any(difflib.get_close_matches(name.lower(), [other.lower() for other in others]) for name in absent)
        message = f"{_OPTIONS.get(option, option)} names the columns {absent}, but the rows have {real}"
        if complete or (alike and not task.shape.source.has_members):
            raise SpecError(message)
        log.warning("%s so far. Unless a later file brings them, that is an error at the end", message)

    def _warn_of_silence(self, observed: Observed) -> None:
        for function in observed.silent & observed.answering:
            if self._task.job.is_news(f"silence of {function}"):
                log.warning(
                    "%s returns None for some rows and a dict for others. None keeps a row as it is, and new columns"
                    " are null there. To drop rows, use Filter",
                    function,
                )


def check_all_seen(states: Sequence[State]) -> None:
    """An option that names a column is wrong if no bucket has met that column."""
    filled = [state for state in states if any(track.at.rows_in for track in state.tracks.values())]
    has_rows = any(track.rows for state in filled for track in state.splits.values())
    for option, names in filled[0].notes.unseen.items() if filled else ():
        absent = [name for name in names if all(name in state.notes.unseen.get(option, ()) for state in filled)]
        if absent and (has_rows or option not in (REMOVED, DECLARED)):
            real = list(
                {name: 0 for state in filled for track in state.splits.values() for name in track.features or ()}
            )
            raise SpecError(
                f"{_OPTIONS.get(option, option)} names the columns {absent}, which no row has."
                f" The others are {[name for name in real if name not in absent]}"
            )
