"""
Ready-made steps for `select` and `SelectJob`. Each can also be called on a `datasets.Dataset` or `DatasetDict`.

Whatever is random follows from a keyed hash of a row's name or group, so it is the same for any bucket count and any
version of any library.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ..errors import SpecError
from ..steps.filter import Filter
from ..store.layout import SPLIT_NAME
from ..traits import hashed_fields
from ..views.choosing import Chooser

if TYPE_CHECKING:
    import numpy as np

    from ..views.candidates import Candidates

__all__ = ["Filter", "HoldOut", "Mix", "Shuffle", "Sort", "Take", "Unique", "Without"]


@dataclass(frozen=True)
class _ReadyMade(Chooser):
    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self)

    def __str__(self) -> str:
        named = {field.name for field in fields(self) if field.default is not MISSING or field.kw_only}
        shown = (f"{name}={v!r}" if name in named else repr(v) for name, v in self.__sis_state__().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def __call__(self, dataset: Any) -> Any:
        from .on_datasets import apply

        return apply(self, dataset)

    def _check(self, *columns: str) -> None:
        """The seed if there is one, and the fields that name a column."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if type(state.get("seed", 0)) is not int:
            raise SpecError(f"{type(self).__name__}: seed must be a whole number, not {state['seed']!r}")
        optional = {field.name for field in fields(self) if field.default is None}
        for name in columns:
            if not isinstance(state[name], str) and not (state[name] is None and name in optional):
                raise SpecError(f"{type(self).__name__}: {name} must name a column, not {state[name]!r}")


def _amount(what: str, value: Any) -> float:
    """One spelling for one meaning, since job hashes are made of it."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise SpecError(f"{what} must be a number from 0 on, not {value!r}")
    return int(value) if value == int(value) else float(value)


def _amounts(step: str, example: str, given: Any) -> dict[str, float]:
    """Sorted, since Sisyphus does not hash the order of a dict."""
    if not isinstance(given, Mapping) or not given or not all(isinstance(name, str) for name in given):
        raise SpecError(f"{step} takes a dict such as {example}, not {given!r}")
    return {name: _amount(f"{step}: the value for {name!r}", given[name]) for name in sorted(given)}


@dataclass(frozen=True)
class Shuffle(_ReadyMade):
    """
    All rows in a random order.

    :param name_column: whose hash decides; by default the row's name, or without one its position
    """

    seed: int
    _: KW_ONLY
    name_column: str | None = None

    def __post_init__(self) -> None:
        self._check("name_column")

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.shuffled(rows, self.seed, self.name_column)


@dataclass(frozen=True)
class Sort(_ReadyMade):
    """All rows by the values of `column`. Equal ones keep their order, and nulls come last."""

    column: str
    descending: bool = False

    def __post_init__(self) -> None:
        self._check("column")
        object.__setattr__(self, "descending", bool(self.descending))

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.sorted_by(rows, self.column, self.descending)


@dataclass(frozen=True, kw_only=True)
class Take(_ReadyMade):
    """
    A random subset, which stops at the first row or group that reaches the amount. One that would take it beyond twice
    the amount is passed over, as long as others can fill it. The rows keep their order.

    :param hours: the amount; or else `rows`, or a `fraction` of the rows
    :param by: a column, or a role such as ``speaker``. Rows with one value are taken together or not at all
    """

    hours: float | None = None
    rows: int | None = None
    fraction: float | None = None
    by: str | None = None
    seed: int = 0
    name_column: str | None = None
    duration_column: str | None = None

    def __post_init__(self) -> None:
        self._check("by", "name_column", "duration_column")
        given = [name for name in ("hours", "rows", "fraction") if getattr(self, name) is not None]
        if len(given) != 1:
            raise SpecError(f"Take needs one of hours, rows and fraction, and got {' and '.join(given) or 'none'}")
        object.__setattr__(self, given[0], _amount(f"Take: {given[0]}", getattr(self, given[0])))
        if isinstance(self.rows, float):
            raise SpecError(f"Take: rows must be a whole number, not {self.rows}")
        if (self.fraction or 0) > 1:
            raise SpecError(f"Take: fraction runs from 0 to 1, and {self.fraction} is more than there is. Mix repeats")

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.taken(rows, self)


@dataclass(frozen=True)
class HoldOut(_ReadyMade):
    """
    Makes a random split for each entry of `hours`, and leaves the rest as ``train``. Each is filled as by `Take`.
    The rows keep their order.

    :param hours: such as ``{"dev": 5, "test": 5}``
    :param by: a column, or a role such as ``speaker``. Rows with one value stay in one split
    :param per: a column or role, such as ``corpus``. The rows with each of its values give those hours
    """

    hours: Mapping[str, float]
    _: KW_ONLY
    by: str | None = None
    per: str | None = None
    seed: int = 0
    name_column: str | None = None
    duration_column: str | None = None

    divides = True

    def __post_init__(self) -> None:
        self._check("by", "per", "name_column", "duration_column")
        object.__setattr__(self, "hours", _amounts("HoldOut", "{'dev': 5, 'test': 5}", self.hours))
        if odd := [name for name in self.hours if name == "train" or not SPLIT_NAME.fullmatch(name)]:
            raise SpecError(f"HoldOut: {odd[0]!r} cannot name a held-out split. It becomes a folder, beside train")

    def choose(self, rows: Candidates) -> dict[str, np.ndarray]:
        from . import rules

        return rules.held_out(rows, self)


@dataclass(frozen=True)
class Unique(_ReadyMade):
    """Keeps the first of the rows with equal values in `column`, and all with a null. Audio counts by its bytes."""

    column: str

    def __post_init__(self) -> None:
        self._check("column")

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.first_of_each(rows, self.column)


@dataclass(frozen=True)
class Without(_ReadyMade):
    """
    Drops the rows whose value occurs in another output, to keep a test set out of a training. A null matches nothing.

    :param dirs: any output, or a list of them
    :param on: the column, which both must have. Audio counts by its bytes
    :param split: of `dirs`; by default all
    """

    dirs: Any
    _: KW_ONLY
    on: str
    split: str | None = None

    def __post_init__(self) -> None:
        self._check("on")
        if not (folders := _folders(self.dirs)):
            raise SpecError("Without needs an output")
        object.__setattr__(self, "dirs", folders)

    def __str__(self) -> str:
        more = f" and {len(self.dirs) - 1} more" if len(self.dirs) > 1 else ""
        split = "" if self.split is None else f", split={self.split!r}"
        return f"Without({self.dirs[0]}{more}, on={self.on!r}{split})"

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.not_in(rows, self.dirs, self.on, self.split)


def _folders(dirs: Any) -> list[Any]:
    if isinstance(dirs, Mapping | list | tuple):
        listed = [dirs[key] for key in sorted(dirs)] if isinstance(dirs, Mapping) else dirs
        return [folder for each in listed for folder in _folders(each)]
    if not isinstance(dirs, str | os.PathLike):
        raise SpecError(f"Without takes an output's folder or a job's out_dirs, not {dirs!r:.80}")
    return [str(dirs) if isinstance(dirs, PurePath) else dirs]


@dataclass(frozen=True)
class Mix(_ReadyMade):
    """
    Repeats or thins each corpus: 2.5 gives each row twice, and a random half of them once more. The repeats come after
    all first occurrences, so a `Shuffle` usually follows.

    :param factors: by the value of the column ``corpus``. A corpus that is not named stays as it is
    """

    factors: Mapping[str, float]
    _: KW_ONLY
    seed: int = 0
    name_column: str | None = None

    def __post_init__(self) -> None:
        self._check("name_column")
        object.__setattr__(self, "factors", _amounts("Mix", "{'own': 2.5, 'voice': 0.5}", self.factors))

    def choose(self, rows: Candidates) -> np.ndarray:
        from . import rules

        return rules.mixed(rows, self)
