"""What a corpus's columns are for. That is decided when an output is written, and stored with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..columns import roles
from ..columns.features import Features

ROLES = tuple(roles.USUAL_NAMES)
CORPUS = "corpus"  # the column that `select` gives to the rows of named corpora


class Corpus(NamedTuple):
    """
    Rows that share their roles and the prefix of their names. A role has one column, or none. It has several only
    where a function may have filled another corpus's column for these rows. The first that is not null then counts.
    """

    prefix: str = ""  # such as ``own/``
    name: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    speaker: tuple[str, ...] = ()
    duration: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    recording: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    channel: tuple[str, ...] = ()
    namesakes: tuple[str, ...] = ()  # its own columns that are called as a role which they do not play

    @classmethod
    def by_usual_names(cls, features: Features, durations: Iterable[str] = (), prefix: str = "") -> Corpus:
        """:param durations: the columns that are known to hold seconds"""
        found = {role: roles.find(role, features, nested=True) for role in ROLES}
        found["duration"] = roles.duration_column(features, durations)
        return cls(prefix, **{role: (column,) for role, column in found.items() if column})._with_namesakes(features)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Corpus:
        return cls(record.get("prefix", ""), **{key: tuple(record[key]) for key in record.keys() - {"prefix"}})

    def to_json(self) -> dict[str, Any]:
        return {key: value if key == "prefix" else list(value) for key, value in self._asdict().items() if value}

    def columns(self, role: str) -> tuple[str, ...]:
        return getattr(self, role)

    def after_functions(
        self, before: Collection[str], after: Features, written: Collection[str], measured: Sequence[str]
    ) -> Corpus:
        """
        The roles in an output that was made from this corpus's rows.

        :param before: the columns that the functions were given, also those of other corpora
        :param written: those of `after` that they may have filled
        :param measured: those that a `Transcode` has filled with seconds
        """
        found = {role: self._columns_after(role, before, after, written) for role in ROLES}
        if seconds := [name for name in measured if name in after]:
            found["duration"] = (seconds[0],)
        own = {*self.namesakes, *(name for role in ROLES for name in self.columns(role))}
        return Corpus(self.prefix, **found)._with_namesakes([n for n in after if n in own or n not in before])

    def _with_namesakes(self, own: Collection[str]) -> Corpus:
        return self._replace(namesakes=tuple(role for role in ROLES if role in own and role not in self.columns(role)))

    def _columns_after(
        self, role: str, before: Collection[str], after: Features, written: Collection[str]
    ) -> tuple[str, ...]:
        kept = [name for name in self.columns(role) if _may_play(role, name, after)]
        if kept and role == "duration":  # known to be seconds, which another column need not be
            return tuple(kept)
        is_lost = bool(self.columns(role)) and not kept
        ahead: list[str] = []
        for name in _usual_columns(role, after):
            if name in kept:
                break
            outer = roles.path_of(name, after)[0]
            if outer not in before:
                return (*ahead, name)
            if outer in written or is_lost:
                ahead.append(name)
        return (*(ahead[:1] if role == "duration" else ahead), *kept)


def any_of(corpora: Sequence[Corpus]) -> Corpus:
    """For rows of which a function has hidden the corpus."""
    columns = {role: dict.fromkeys(name for corpus in corpora for name in corpus.columns(role)) for role in ROLES}
    return Corpus("", **{role: tuple(names) for role, names in columns.items()})


def _may_play(role: str, name: str, features: Features) -> bool:
    if not roles.path_of(name, features):
        return False
    return role not in ("duration", "start") or roles.is_number(roles.feature_at(name, features))


def _usual_columns(role: str, features: Features) -> list[str]:
    """All that could play the role, the likeliest first."""
    found, left = [], dict(features)
    while name := roles.find(role, left, nested=True):
        found.append(name)
        del left[roles.path_of(name, left)[0]]
    return found
