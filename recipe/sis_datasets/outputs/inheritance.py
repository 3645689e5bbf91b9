"""The corpora and roles of an output that is being written. They follow from its columns, and from its parents'."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..columns.features import Features
from ..store.header import Header
from ..store.model import State
from .bucket_split import BucketSplit
from .corpus import Corpus, any_of
from .row_ids import CORPUS_NUMBER, ORIGIN, REPEAT
from .split import Split


class Inheritance(NamedTuple):
    """What the rows of earlier outputs bring along."""

    corpora: list[Corpus]
    columns: list[str]
    has_repeats: bool

    @classmethod
    def of(cls, parts: Sequence[BucketSplit]) -> Inheritance:
        split = Split(parts)
        columns = dict.fromkeys(name for part in split.filled for name in part.features)
        return cls(split.corpora, list(columns), REPEAT in split.hidden_ids)

    @classmethod
    def planned(cls, header: Header, split: str | None) -> Inheritance | None:
        """:param split: the source's. None stands for all, since a transform may have mixed them"""
        records = [record for name, record in header.inherited.items() if split in (None, name)]
        if not records:
            return None
        corpora = dict.fromkeys(Corpus.from_json(corpus) for record in records for corpus in record["corpora"])
        columns = dict.fromkeys(name for record in records for name in record["columns"])
        return cls(list(corpora), list(columns), any(record["has_repeats"] for record in records))

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "corpora": [corpus.to_json() for corpus in self.corpora]}

    @property
    def hidden_ids(self) -> list[str]:
        """The parts of the rows' ids that a plain copy must store."""
        return [CORPUS_NUMBER] * (len(self.corpora) > 1) + [REPEAT, ORIGIN] * self.has_repeats

    def after_functions(self, features: Features, written: Collection[str], measured: Sequence[str]) -> list[Corpus]:
        return [corpus.after_functions(self.columns, features, written, measured) for corpus in self.corpora]


def corpora_of_plain(header: Header, origin: str | None, features: Features) -> list[Corpus]:
    """
    Those of a split that is no view. Of several, the last is for rows whose corpus a function has hidden.

    :param origin: the source's split that its rows came from, if that is known
    """
    inherited = Inheritance.planned(header, origin)
    if not inherited:
        return [Corpus.by_usual_names(features, filter(None, [*header.measured, header.duration_column]))]
    has_functions = bool(header.spec.keys() & {"transform", "map_func"})
    corpora = inherited.after_functions(features, features if has_functions else (), header.measured)
    return [*corpora, any_of(corpora)] if len(corpora) > 1 and has_functions else corpora


def note_plain(state: State, header: Header) -> None:
    """Store each split's corpora in the notes of a bucket that is no view."""
    notes = state.notes
    notes.corpora, notes.row_ids = {}, {}
    for split, track in state.splits.items():
        origin = notes.origins.get(split, split)
        notes.corpora[split] = [corpus.to_json() for corpus in corpora_of_plain(header, origin, track.features or {})]
        inherited = Inheritance.planned(header, origin)
        if inherited and inherited.hidden_ids:
            notes.row_ids[split] = inherited.hidden_ids
