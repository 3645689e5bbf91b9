"""A unit on its way through the steps, and the results that it has gathered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from ..columns.features import Features
from ..columns.rows import Rows
from ..sources.units import Unit
from ..steps.base import Observed
from ..steps.dropping import Dropped
from ..steps.inputs import InputNotes
from ..store.versions import FileVersion


class Slice(NamedTuple):
    """A step's result for some of a unit's rows."""

    stop: int  # the input row after its last
    rows: Rows
    dropped: tuple[Dropped, ...] = ()
    observed: Observed = Observed()
    opened: tuple[FileVersion, ...] = ()
    inputs: InputNotes | None = None
    recalled: tuple[Rows, ...] = ()


Saved = dict[Any, list[dict[int, Slice]]]  # by unit, by step, and by first input row


@dataclass(eq=False)
class PendingUnit:
    """The segments of a long recording go on in pieces, each as one of these. The unit's own is the last."""

    unit: Unit
    slices: list[dict[int, Slice]]
    rows: Rows  # the input of the current step, and at last the result
    step: int = 0
    edges: Sequence[int] = ()
    todo: list[tuple[int, int]] = field(default_factory=list)
    left: int = -1  # input rows without a result; -1 until the step has begun
    first_index: int = 0
    numbered: int = 0  # rows that went into the step that numbers them
    inputs: list[Features] = field(default_factory=list)  # of each step that it has entered with rows
    running: int = 0  # slices in workers
    failure: BaseException | None = None
    ends_unit: bool = True
    is_being_cut: bool = False

    @property
    def key(self) -> Any:
        return tuple(self.unit.end[:3]), len(self.unit.rows)

    @property
    def done(self) -> list[Slice]:
        return [slices[start] for slices in self.slices for start in sorted(slices)]

    @property
    def observed(self) -> Observed:
        return reduce(or_, (done.observed for done in self.done), Observed())

    @property
    def recalled(self) -> list[Rows]:
        return [rows for done in self.done for rows in done.recalled]
