"""The one reading of all rows."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...console import Meter
from ...engine.workers import granted_cpus
from . import clips, texts
from .facts import REPEAT, Facts, hashes
from .parts import Part, Parts


def scan(parts: Parts, deep: bool) -> Facts:
    facts, threads, done = Facts(parts.rows), granted_cpus(), 0
    with ThreadPoolExecutor(threads) as pool, Meter("reading") as meter:
        # The held-out splits come first, so that only their words need to be kept.
        for held_out in (True, False):
            running: deque[Future[None]] = deque()
            for part in (part for part in parts.filled if (part.stored.split in parts.held_out) == held_out):
                for start, batch in part.batches():
                    rows = slice(part.first + start, part.first + start + len(batch))
                    _identify(facts, part, rows, batch)
                    running.append(pool.submit(_measure, facts, parts, part, rows, batch, deep))
                    if len(running) > threads:
                        running.popleft().result()
                    done += len(batch)
                    meter.show(done / parts.rows, part.stored.split)
            for future in running:
                future.result()
    return facts


def _identify(facts: Facts, part: Part, rows: slice, batch: pa.RecordBatch) -> None:
    """In the reading thread, since in a view it reads too."""
    start = rows.start - part.first
    facts.marks[rows] = REPEAT * part.repeats(start, len(batch))
    if "name" in part.columns:
        facts.name[rows] = hashes(part.names(start, batch), facts.corpora(part.corpus))


def _measure(facts: Facts, parts: Parts, part: Part, rows: slice, batch: pa.RecordBatch, deep: bool) -> None:
    columns = {role: batch[name] for role, name in part.columns.items()}
    if part.corpus is None and "corpus" in columns:
        facts.corpus[rows] = list(map(facts.corpora, columns["corpus"].to_pylist()))
    else:
        facts.corpus[rows] = facts.corpora(part.corpus)
    if "speaker" in columns:
        speakers = columns["speaker"].dictionary_encode(null_encoding="encode")
        named = [None if speaker == "" else speaker for speaker in speakers.dictionary.to_pylist()]
        facts.speaker[rows] = hashes(named)[buffers.values_of(speakers.indices, np.int32)]
    for name in part.durations:
        facts.seconds[rows] = np.where(np.isnan(facts.seconds[rows]), _seconds(batch[name]), facts.seconds[rows])
    if "audio" in columns:
        clips.measure(facts, rows, columns["audio"], part.stored.feature(part.columns["audio"]), deep)
    if "text" in columns:
        texts.measure(facts, rows, columns["text"])
        _tally(facts, parts, part.stored.split, facts.corpus[rows], columns["text"])


def _seconds(column: pa.Array) -> np.ndarray:
    seconds = buffers.values_of(column.cast(pa.float64(), safe=False), np.float64)
    valid = buffers.valid_mask(column)
    return np.where(np.isfinite(seconds) & (seconds >= 0) & (True if valid is None else valid), seconds, np.nan)


def _tally(facts: Facts, parts: Parts, split: str, corpus: np.ndarray, column: pa.Array) -> None:
    numbers = np.unique(corpus).tolist()
    for number in numbers:
        own = column if len(numbers) == 1 else column.filter(buffers.numbers(corpus == number))
        texts.tally(facts, (split, number), own, held_out=split in parts.held_out, training=split in parts.training)
