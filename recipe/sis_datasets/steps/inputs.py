"""What functions have looked at in their rows. Rows that are equal in that have the same result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..columns import roles
from ..columns.features import NULL, Features, kind
from ..sources.files.members import MEDIA_KINDS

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

    @classmethod
    def joined(cls, parts: Iterable[InputNotes | None]) -> InputNotes:
        notes = cls()
        for part in filter(None, parts):
            notes.asked.add(part.asked)
            notes.digests += part.digests
            notes.drops += part.drops
        return notes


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

    @classmethod
    def from_json(cls, value: list[Any]) -> Inputs:
        present, absent, roles, are_all = value
        return cls(tuple(present), tuple(absent), tuple(roles), are_all)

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
    """The columns or fields that play a role. There may be several, and the first that is not null counts."""
    usual, known = roles.find(role, features, nested=True), stored.get(role, ())
    names = [*known, usual] if role == "duration" else [usual, *known]  # those are known to be seconds
    if role == "audio" and "audio" not in features:  # a tar has a column for each format
        names += clip_columns(features)
    return list(dict.fromkeys(name for name in names if name and roles.path_of(name, features)))


def clip_columns(features: Features) -> list[str]:
    """Also those of a tar that have no type, since they are null in all these rows."""
    named = {
        name for name, each in features.items() if each == NULL and MEDIA_KINDS.get(name.rpartition(".")[2]) == "Audio"
    }
    return [name for name, feature in features.items() if name == "audio" or name in named or kind(feature) == "Audio"]


def keys_of(columns: Iterable[str], digests: Callable[[str], np.ndarray], stamps: np.ndarray) -> np.ndarray:
    """:param stamps: of the files that each row names"""
    return sum(map(digests, columns), stamps)
