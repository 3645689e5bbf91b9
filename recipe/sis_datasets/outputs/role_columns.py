"""A role as one column, also where the corpora of a mix have it in different ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from ..columns import buffers, roles
from ..columns.build import strings
from ..columns.cast import cast_exactly
from ..columns.features import FLOAT64, NULL, STRING, Feature, Features, arrow_type, kind, show
from ..columns.widen import widen_all
from ..errors import SpecError, TypeConflict
from .corpus import ROLES, Corpus


def joined_column(role: str) -> str:
    return f"<{role}>"


_JOINED = {joined_column(role): role for role in ROLES}


def role_of(column: str) -> str | None:
    """The role, if `column` is a joined one."""
    return _JOINED.get(column)


class RoleColumns:
    """
    Where one corpus has `text` and another `sentence`, `find("text")` gives the *joined* column ``<text>``. It is
    stored nowhere, and is read like any other.
    """

    def __init__(self, corpora: Sequence[Corpus], features: Features) -> None:
        self._corpora, self._features = corpora, features

    def columns(self, role: str) -> list[str]:
        """The stored ones that play the role in any corpus."""
        return list(dict.fromkeys(name for corpus in self._corpora for name in corpus.columns(role)))

    def find(self, role: str) -> str | None:
        names = self.columns(role)
        if not names:
            return None
        # A corpus without the role has no column of a usual name, but may use any other name for something else.
        is_everyones = all(corpus.columns(role) for corpus in self._corpora) or names[0] in roles.USUAL_NAMES[role]
        return names[0] if len(names) == 1 and is_everyones else joined_column(role)

    def resolve(self, column: str) -> str:
        """What a user means by a column's name. ``speaker`` is that role, whatever each corpus calls it."""
        found = self.find(column) if column in ROLES else None
        if found and column not in self._features:
            return found
        if not found or column not in roles.USUAL_NAMES[column]:
            return column
        # A column that only other corpora had stays behind as nulls, where `select` has left their rows out.
        return column if not role_of(found) and any(column in each.namesakes for each in self._corpora) else found

    def has(self, column: str) -> bool:
        return bool(role_of(column) or roles.path_of(column, self._features))

    def feature(self, column: str) -> Feature:
        """Also of a field such as ``json.speaker``, and of a joined column."""
        if not (role := role_of(column)):
            return roles.feature_at(column, self._features)
        if role in ("duration", "start"):
            return FLOAT64
        own = [roles.feature_at(name, self._features) for name in self.columns(role)]
        if role in ("name", "speaker", "recording"):
            return STRING
        try:
            return reduce(widen_all, ({role: feature} for feature in own))[role]
        except TypeConflict:
            found = ", ".join(f"{name!r} is {show(feature)}" for name, feature in zip(self.columns(role), own))
            raise SpecError(f"the corpora's {role} columns differ: {found}. Make them alike with add_columns") from None

    def stored(self, columns: Iterable[str]) -> list[str]:
        """Those to read for these."""
        each = (self.columns(role) if (role := role_of(column)) else [column] for column in columns)
        return list(dict.fromkeys(name for names in each for name in names))

    def joined(self, batch: pa.RecordBatch, columns: Sequence[str], corpus: np.ndarray) -> pa.RecordBatch:
        """
        :param batch: with the columns that `stored` names
        :param corpus: the number of each row's
        """
        arrays = [self._joined(batch, name, corpus) if role_of(name) else batch[name] for name in columns]
        return pa.record_batch(arrays, list(columns))

    def _joined(self, batch: pa.RecordBatch, column: str, corpus: np.ndarray) -> pa.Array:
        role, feature = _JOINED[column], self.feature(column)
        names, rows = self.columns(role), batch.num_rows
        arrays = [self._as(batch[name], name, feature) for name in names]
        chosen = np.full(rows, -1)
        for number, each in enumerate(self._corpora):
            for at in map(names.index, each.columns(role)):
                valid = buffers.valid_mask(arrays[at])
                chosen[(corpus == number) & (chosen < 0) & (True if valid is None else valid)] = at
        places = np.maximum(chosen, 0) * rows + np.arange(rows)
        return pa.concat_arrays(arrays).take(buffers.numbers(places, chosen >= 0))

    def _as(self, array: pa.Array, name: str, wanted: Feature) -> pa.Array:
        own = roles.feature_at(name, self._features)
        if own == NULL:
            return pa.nulls(len(array), arrow_type(wanted))
        if wanted == STRING and kind(own) == "ClassLabel":
            labels = buffers.values_of(array, np.int64)
            valid = buffers.valid_mask(array)
            known = (labels >= 0) & (True if valid is None else valid)
            return strings(own["names"], name).take(buffers.numbers(np.where(known, labels, 0), known))
        if wanted in (STRING, FLOAT64) and roles.is_number(own):
            return array.cast(arrow_type(wanted), safe=False)
        return cast_exactly(array, wanted, name)
