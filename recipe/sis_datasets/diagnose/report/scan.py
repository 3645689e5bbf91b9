"""The one reading of all rows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...console import Meter
from ...engine.workers import granted_cpus
from ...outputs.split import PartsReader
from ...threads import in_order
from . import clips, texts
from .clip_log import ClipLog
from .clips import ClipMeasure
from .facts import REPEAT, RowFacts, hashes
from .parts import Parts, ReportedPart


class _ScannedBatch(NamedTuple):
    part: ReportedPart
    rows: slice
    columns: dict[str, pa.Array]  # by role
    clips: list[ClipMeasure] | None  # if they are measured already


def scan(parts: Parts, deep: bool, logs: Path | None = None) -> RowFacts:
    """:param logs: the folder of `ClipLog`s. Clips that it lacks are measured here"""
    facts, done = RowFacts(parts.rows, parts.rate_types), 0

    def measure(batch: _ScannedBatch) -> _ScannedBatch:
        _measure(facts, parts, batch, deep)
        return batch

    with Meter("reading") as meter:
        # The held-out splits come first, so that only their words need to be kept.
        for held_out in (True, False):
            own = [part for part in parts.filled if (part.stored.name in parts.held_out) == held_out]
            for batch in in_order(measure, _batches(facts, own, deep, logs), max(granted_cpus(), 2)):
                done += batch.rows.stop - batch.rows.start
                meter.show(done / parts.rows, batch.part.stored.name)
    return facts


def _batches(facts: RowFacts, parts: list[ReportedPart], deep: bool, logs: Path | None) -> Iterator[_ScannedBatch]:
    """
    Names are noted here in the reading thread, since in a view that reads too. So are the clips' headers: that is
    Python's work, and threads would only fight for the interpreter.
    """
    reader = PartsReader([part.stored for part in parts])
    for part in parts:
        logged = ClipLog(logs, part, deep).read() if logs and "audio" in part.columns else []
        is_logged = len(logged) == part.stored.rows
        wanted = {role: name for role, name in part.columns.items() if role != "audio" or not is_logged}
        for start, batch in reader.batches(part.stored, 0, list(wanted.values())):
            rows = slice(part.first + start, part.first + start + len(batch))
            facts.marks[rows] = REPEAT * part.repeats(start, len(batch))
            if "name" in part.columns:
                facts.name[rows] = hashes(part.names(start, batch))
            columns = {role: batch[name] for role, name in wanted.items()}
            measures = logged[start : start + len(batch)] if is_logged else None
            if "audio" in columns and not deep:
                measures = clips.measured(columns.pop("audio"), deep)
            yield _ScannedBatch(part, rows, columns, measures)


def _measure(facts: RowFacts, parts: Parts, batch: _ScannedBatch, deep: bool) -> None:
    part, rows, columns, measures = batch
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
        measures = clips.measured(columns["audio"], deep)
    if measures:
        clips.note(facts, rows, measures, part.stored.feature(part.columns["audio"]))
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
