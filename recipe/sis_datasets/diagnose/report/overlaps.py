"""Values that repeat within a split, and those that training shares with a held-out split."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .facts import REPEAT, RowFacts
from .finding import EXAMPLES, Finding, Remedy, spread
from .parts import Parts


def findings(parts: Parts, facts: RowFacts) -> Iterator[Finding]:
    for split in parts.splits:
        yield from _repeated(parts, facts, "repeated names", "name", facts.name, split)
        yield from _repeated(parts, facts, "repeated audio", "audio", facts.audio, split)
    for training in parts.training:
        for held_out in parts.held_out:
            yield from _shared(parts, "shared audio", "audio", facts.audio, training, held_out)
            yield from _shared(parts, "shared speakers", "speaker", facts.speaker, training, held_out)
            yield from _shared(parts, "shared texts", "text", facts.text, training, held_out)


def _repeated(parts: Parts, facts: RowFacts, kind: str, role: str, values: np.ndarray, split: str) -> Iterator[Finding]:
    if role not in parts.columns:
        return
    span = parts.splits[split]
    values = np.where(facts.marks[span.start : span.stop] & REPEAT, 0, values[span.start : span.stop])
    ordered = np.sort(values)
    again = ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)]
    if not len(again):
        return
    pairs = [np.flatnonzero(values == value)[:2] + span.start for value in spread(np.unique(again), EXAMPLES // 2)]
    detail = f"In {split}, these rows have the {role} of an earlier row. Each example follows that row."
    if len(facts.corpora.values) > 2 and role == "name" or facts.marked(REPEAT).any():
        detail += " Take the step before corpora are mixed or rows repeated."
    step = Remedy(f"Unique({parts.columns[role]!r})")
    yield Finding(kind, len(again), detail, step, _in_order(pairs))


def _shared(parts: Parts, kind: str, role: str, values: np.ndarray, training: str, held_out: str) -> Iterator[Finding]:
    if role not in parts.columns:
        return
    spans = parts.splits[held_out], parts.splits[training]
    held, trained = (values[span.start : span.stop] for span in spans)
    distinct, counts = np.unique(held[held != 0], return_counts=True)
    ordered = np.sort(trained)
    in_training = np.searchsorted(ordered, distinct, "right") - np.searchsorted(ordered, distinct, "left")
    if not in_training.any():
        return
    pairs = [
        np.array([spans[0][np.argmax(held == value)], spans[1][np.argmax(trained == value)]])
        for value in spread(distinct[in_training > 0], EXAMPLES // 2)
    ]
    detail = (
        f"These rows of {training} have the same {role} as {counts[in_training > 0].sum():,} of the {len(held):,} rows"
        f" of {held_out}. Each example follows such a row."
    )
    step = Remedy(f"Without(dirs, on={parts.columns[role]!r}, split={held_out!r})", split=training)
    yield Finding(kind, int(in_training.sum()), detail, step, _in_order(pairs))


def _in_order(pairs: list[np.ndarray]) -> list[int]:
    return [row for pair in sorted(pair.tolist() for pair in pairs) for row in pair]
