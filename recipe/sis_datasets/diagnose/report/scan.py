"""The one reading of all rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...console import Meter
from ...engine.workers import granted_cpus
from ...outputs.split import PartsReader
from ...threads import in_order
from . import clips, texts
from .facts import REPEAT, RowFacts, hashes
from .parts import Parts, ReportedPart


def scan(parts: Parts, deep: bool) -> RowFacts:
    facts, done = RowFacts(parts.rows, parts.rate_types), 0

    def measure(found: tuple[ReportedPart, slice, pa.RecordBatch]) -> tuple[str, int]:
        _measure(facts, parts, *found, deep)
        return found[0].stored.name, len(found[2])

    with Meter("reading") as meter:
        # The held-out splits come first, so that only their words need to be kept.
        for held_out in (True, False):
            own = [part for part in parts.filled if (part.stored.name in parts.held_out) == held_out]
            for split, rows in in_order(measure, _identified(facts, own), max(granted_cpus(), 2)):
                done += rows
                meter.show(done / parts.rows, split)
    return facts


def _identified(facts: RowFacts, parts: list[ReportedPart]) -> Iterator[tuple[ReportedPart, slice, pa.RecordBatch]]:
    """The batches, whose names are noted here in the reading thread, since in a view that reads too."""
    reader = PartsReader([part.stored for part in parts])
    for part in parts:
        for start, batch in reader.batches(part.stored, 0, list(part.columns.values())):
            rows = slice(part.first + start, part.first + start + len(batch))
            facts.marks[rows] = REPEAT * part.repeats(start, len(batch))
            if "name" in part.columns:
                facts.name[rows] = hashes(part.names(start, batch))
            yield part, rows, batch


def _measure(facts: RowFacts, parts: Parts, part: ReportedPart, rows: slice, batch: pa.RecordBatch, deep: bool) -> None:
    columns = {role: batch[name] for role, name in part.columns.items()}
    if "corpus" in columns:
        facts.corpus[rows] = list(map(facts.corpora, columns["corpus"].to_pylist()))
    if "speaker" in columns:
        speakers = columns["speaker"].dictionary_encode(null_encoding="encode")
        named = [None if speaker == "" else speaker for speaker in speakers.dictionary.to_pylist()]
        facts.speaker[rows] = hashes(named)[buffers.values_of(speakers.indices, np.int32)]
    if "duration" in columns:
        facts.seconds[rows] = _amounts(columns["duration"])
    for name in facts.rates.keys() & columns:
        facts.rates[name][rows] = _amounts(columns[name])
    if "audio" in columns:
        clips.measure(facts, rows, columns["audio"], part.stored.feature(part.columns["audio"]), deep)
    if "text" in columns:
        texts.measure(facts, rows, columns["text"])
        _tally(facts, parts, part.stored.name, facts.corpus[rows], columns["text"])


def _amounts(column: pa.Array) -> np.ndarray:
    """NaN for what is null, negative or infinite."""
    values = buffers.values_of(column.cast(pa.float64(), safe=False), np.float64)
    valid = buffers.valid_mask(column)
    return np.where(np.isfinite(values) & (values >= 0) & (True if valid is None else valid), values, np.nan)


def _tally(facts: RowFacts, parts: Parts, split: str, corpus: np.ndarray, column: pa.Array) -> None:
    numbers = np.unique(corpus).tolist()
    for number in numbers:
        own = column if len(numbers) == 1 else column.filter(buffers.numbers(corpus == number))
        texts.tally(facts, (split, number), own, held_out=split in parts.held_out, training=split in parts.training)
