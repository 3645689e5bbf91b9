"""A map that stores only what its functions return. The other columns stay in the parent, and are read on demand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .. import formats
from ..columns import buffers, roles
from ..columns.build import Built
from ..columns.features import NULL, Features
from ..columns.rows import Rows, concat
from ..errors import SpecError
from ..sources.base import ParentColumns
from ..spec import MapOptions
from . import dropping
from .base import Observed, Reply, Request
from .inputs import InputNotes, RoleNames
from .map import DECLARED, MapStep
from .results import Columns, Given


@dataclass
class _Borrowed(Given):
    parent_columns: ParentColumns
    notes: InputNotes | None  # gets the digests of what is read
    read: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    def column(self, name: str) -> pa.ChunkedArray:
        if name in self.rows.features:
            return self.rows.table[name]
        if name not in self.read:
            self.read[name] = self.parent_columns.column(self.rows.table, name)
            if self.notes:
                self.notes.digests.append((name, self.rows.places, self.digests(name)))
        return self.read[name]

    def take(self, indices: np.ndarray) -> Given:
        return _Borrowed(self.rows.take(indices), self.features, self.parent_columns, self.notes)


class AddStep(MapStep):
    """
    A column of the parent that is replaced in one row must be stored for all of the bucket's rows.

    :param replaced: those of which that is known from the start
    """

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        options: MapOptions,
        bucket: int,
        buckets: int,
        roles: RoleNames,
        parent_columns: ParentColumns,
        replaced: Collection[str],
    ) -> None:
        super().__init__(functions, options, bucket, buckets, roles)
        self._parent, self._replaced, self._references = parent_columns, replaced, parent_columns.references
        self._shown = [name for name in parent_columns.features if name not in options.remove_columns]
        self._notes: InputNotes | None = None  # while it runs
        self.keys_rows = True

    def given(self, rows: Rows) -> Given:
        own = {name: feature for name, feature in rows.features.items() if name not in self._references}
        notes = None if self.options.batched else self._notes  # such rows get no keys
        return _Borrowed(rows, {**self._parent.features, **own}, self._parent, notes)

    def run(self, request: Request, rank: int) -> Reply:
        # The names are for the records of bad and dropped rows, and are not stored.
        name = roles.find("name", self._parent.features)
        keys = list(map(str, self.given(request.rows).column(name).to_pylist())) if name else None
        self._notes = notes = InputNotes()
        reply = super().run(request._replace(rows=replace(request.rows, keys=keys)), rank)
        self._notes, notes.asked = None, self.asked
        observed = reply.observed | Observed.of_columns(DECLARED, self._parent.features)
        rows = None if reply.rows is None else replace(reply.rows, keys=None)
        return reply._replace(rows=rows, observed=observed, inputs=notes)

    def _recorded(self, step: str, rows: Rows, gone: dict[int, float]) -> tuple[dropping.Dropped, ...]:
        assert self._notes
        self._notes.drops += ((step, int(rows.places[at]), None if np.isnan(s) else s) for at, s in gone.items())
        return super()._recorded(step, rows, gone)

    def stored(self, given: Given, columns: Columns, aligned: bool) -> Rows:
        rows = given.rows
        if not self.options.format and (deleted := [name for name in self._shown if name not in columns]):
            raise SpecError(f"it deletes the columns {deleted}. To hide them, name them in remove_columns")
        if clashing := [name for name in columns if name in self._references]:
            raise SpecError(f"{clashing[0]} cannot be the name of a column, since a view needs it")
        own: dict[str, Built] = {}
        for name, built in columns.items():
            if built and not self._is_as_before(given, name, built):
                own[name] = built
            elif name in rows.features or name in self._replaced:
                own[name] = buffers.one_chunk(given.column(name)), given.features[name]
        if wrong := {name: len(array) for name, (array, _) in own.items() if len(array) != len(rows)}:
            raise SpecError(f"an added column needs one value for each of the {len(rows)} rows, but it gave {wrong}")
        table = rows.table.select(list(self._references))
        for name, (array, _) in own.items():
            table = table.append_column(name, array)
        features = self._references | {name: feature for name, (_, feature) in own.items()}
        return rows.derive(table, features, np.arange(len(rows)))

    def _is_as_before(self, given: Given, name: str, built: Built) -> bool:
        return built[1] == NULL and name in self._shown and given.column(name).null_count == len(given.rows)

    def joined(self, parts: Sequence[Rows]) -> Rows:
        replaced = [name for name in self._shown if any(name in part.features for part in parts)]
        return concat([self._with(part, replaced) for part in parts])

    def completed(self, rows: Rows, written: Features | None) -> Rows:
        rows = self._with(rows, [name for name in self._shown if name in (written or ())])
        # Replaced ones first, so that the order does not depend on which slice had them.
        names = list(
            dict.fromkeys([*self._references, *(n for n in self._shown if n in rows.features), *rows.features])
        )
        return replace(rows, table=rows.table.select(names), features={name: rows.features[name] for name in names})

    def _with(self, rows: Rows, names: list[str]) -> Rows:
        """With the parent's values in those of these columns that the rows lack."""
        for name in names if len(rows) else ():
            if name not in rows.features:
                table = rows.table.append_column(name, self._parent.column(rows.table, name))
                rows = replace(rows, table=table, features={**rows.features, name: self._parent.features[name]})
        return rows

    def replaced_late(self, rows: Rows, written: Features | None) -> tuple[str, ...]:
        return tuple(name for name in self._shown if written and name in rows.features and name not in written)

    def seconds(self, rows: Rows, preferred: Sequence[str]) -> np.ndarray | None:
        features = self.given(rows).features
        name = roles.duration_column(features, preferred)
        return dropping.seconds_of(self._with(rows, roles.path_of(name, features)[:1]), preferred) if name else None

    def features_without_rows(self, before: Features) -> Features:
        return self._references | ({} if formats.follows_0_2() else before | self.typing.stated)
