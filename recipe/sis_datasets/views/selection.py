"""Runs the steps of `choose`, and records what each has left out."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SisDatasetsError
from ..steps.filter import Filter
from .candidates import Candidates
from .choosing import Chooser, label_of, on_each_split
from .left_out import LeftOut, hashes_by_corpus

log = logging.getLogger("sis_datasets")


@dataclass
class Selection:
    splits: dict[str, Candidates]
    is_dict: bool
    parents: list[str]
    steps: list[str] = field(default_factory=list)
    dropped: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # as `Notes.dropped`
    left_out: list[tuple[LeftOut, np.ndarray]] = field(default_factory=list)

    def apply(self, steps: list[Any], scratch: Path) -> None:
        for number, step in enumerate(steps, 1):
            label = label_of(step)
            self.steps.append(f"{label}, step {number}" if label in self.steps else label)
            self.splits = on_each_split(step, self.splits, partial(_apply, self, step, scratch))
        for name in [name for name in self.dropped if name not in self.splits]:  # it has been divided since
            self.dropped.setdefault(next(iter(self.splits)), {}).update(self.dropped.pop(name))
        for name in (name for name, rows in self.splits.items() if rows.pool.size and not len(rows)):
            log.warning("no row is left in the split %s", name)


def _apply(selection: Selection, step: Any, scratch: Path, split: str, rows: Candidates) -> Any:
    label = selection.steps[-1]
    try:
        result = _positions(step, rows, split, scratch)
    except SisDatasetsError as error:
        raise error.within(label if len(selection.splits) == 1 else f"{label}, split {split}")  # noqa: B904
    gone = np.ones(len(rows), bool)
    for positions in result.values() if isinstance(result, dict) else [result]:
        gone[positions] = False
    if gone.any():
        dropped = rows.at(np.flatnonzero(gone))
        selection.dropped.setdefault(split, {})[label] = [len(dropped), total_microseconds(dropped)]
        selection.left_out += hashes_by_corpus(dropped, label, split)
    if not isinstance(result, dict):
        return rows.at(result)
    selection.is_dict = True
    return {name: rows.at(positions) for name, positions in result.items()}


def _positions(step: Any, rows: Candidates, split: str, scratch: Path) -> np.ndarray | dict[str, np.ndarray]:
    if isinstance(step, Chooser):
        return step.choose(rows)
    if isinstance(step, Filter) and step.columns is not None:
        return np.flatnonzero(rows.mapped(step.columns, lambda batch: step.meets(batch.column), bool))
    from .functions import chosen_by

    return chosen_by(step, rows, split, scratch)


def total_microseconds(rows: Candidates) -> int | None:
    found = rows.microseconds()
    return None if found is None else int(found.sum(where=found > 0))
