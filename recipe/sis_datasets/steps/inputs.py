"""What functions have looked at in their rows. Rows that are equal in that have the same result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..columns import roles
from ..columns.features import Features

RoleNames = Mapping[str, Sequence[str]]  # by role, the columns that play it in any corpus of the source


@dataclass
class Asked:
    """What a function has asked its rows for."""

    columns: set[str] = field(default_factory=set)  # also those that the rows lack
    roles: set[str] = field(default_factory=set)
    all_names: bool = False  # it has gone through the names, so a further column may change its result

    def add(self, other: Asked) -> None:
        self.columns |= other.columns
        self.roles |= other.roles
        self.all_names |= other.all_names


@dataclass
class InputNotes:
    """What a step of `add_columns` has learned of some rows, for their keys."""

    asked: Asked = field(default_factory=Asked)
    digests: list[tuple[str, np.ndarray, np.ndarray]] = field(default_factory=list)  # a column, places, and theirs
    drops: list[tuple[str, int, float | None]] = field(default_factory=list)  # a step, a place, and the seconds


class Inputs(NamedTuple):
    """`Asked`, held against the columns that there were."""

    present: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    are_all: bool = False

    @classmethod
    def of(cls, asked: Asked, features: Features) -> Inputs:
        names = sorted(asked.columns | (features.keys() if asked.all_names else set()))
        present, absent = (tuple(n for n in names if (n in features) == wanted) for wanted in (True, False))
        return cls(present, absent, tuple(sorted(asked.roles)), asked.all_names)

    @property
    def asked(self) -> Asked:
        return Asked({*self.present, *self.absent}, set(self.roles), self.are_all)

    def fit(self, features: Features) -> bool:
        """Whether a function would get the same answers from rows with these columns."""
        return Inputs.of(self.asked, features) == self

    def columns(self, features: Features, stored: RoleNames) -> list[str]:
        """Those whose values count. A null adds nothing to a key, so another corpus's columns of a role do no harm."""
        playing = (name for role in self.roles for name in role_columns(role, features, stored))
        return list(dict.fromkeys([*self.present, *(roles.path_of(name, features)[0] for name in playing)]))


def role_columns(role: str, features: Features, stored: RoleNames) -> list[str]:
    """The columns or fields that play a role. In a mix there may be several, and the first that is not null counts."""
    usual, known = roles.find(role, features, nested=True), stored.get(role, ())
    names = [*known, usual] if role == "duration" else [usual, *known]  # those are known to be seconds
    return list(dict.fromkeys(name for name in names if name and roles.path_of(name, features)))


def keys_of(columns: Iterable[str], digests: Callable[[str], np.ndarray], stamps: np.ndarray) -> np.ndarray:
    """:param stamps: of the files that each row names"""
    return sum(map(digests, columns), stamps)
