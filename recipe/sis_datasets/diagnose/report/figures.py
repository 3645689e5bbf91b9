"""What a split, or one corpus in it, holds."""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..html import BINS
from .error_rates import RateFigures, rate_figures
from .facts import Group, RowFacts
from .parts import Parts

_NAMED_SPEAKERS, _LISTED_WORDS, _RANDOM_ROWS = 10, 200, 3
_TAIL = 0.999


@dataclass
class Histogram:
    """Bins of equal width from 0 to `end`. The last also holds all beyond, so that one outlier hides nothing."""

    counts: list[int]
    end: float
    least: float
    median: float
    most: float


@dataclass
class Speaker:
    name: str
    rows: int
    hours: float | None


@dataclass
class Words:
    """Of a held-out split. Words are what white space separates."""

    running: int
    unseen: int  # the running words that no training split has
    unseen_distinct: int
    commonest: dict[str, int]


@dataclass
class Figures:
    rows: int
    hours: float | None  # None without durations
    speakers: int | None
    sampling_rates: dict[str, int]  # rows by value, as the next two
    channels: dict[str, int]
    codecs: dict[str, int]
    durations: Histogram | None
    characters_per_second: Histogram | None
    by_speaker: list[float]  # hours, or rows without durations, at evenly spaced ranks from the largest speaker down
    largest_speakers: list[Speaker]
    alphabet: dict[str, int]  # rare characters first
    words: Words | None
    error_rates: dict[str, RateFigures]  # for wer and cer, where the rows have them
    examples: list[int]  # row numbers
    corpora: dict[str, Figures] = field(default_factory=dict)


def of_split(parts: Parts, facts: RowFacts, split: str) -> Figures:
    span = parts.splits[split]
    groups = facts.grouped(span)
    figures = _figures(parts, facts, np.arange(span.start, span.stop), [(split, number) for number in groups])
    for number, rows in sorted(groups.items(), key=lambda group: str(facts.corpora.values[group[0]])):
        if number:
            figures.corpora[facts.corpora.values[number]] = _figures(parts, facts, rows, [(split, number)])
    return figures


def _figures(parts: Parts, facts: RowFacts, rows: np.ndarray, groups: list[Group]) -> Figures:
    seconds, characters = facts.seconds[rows], facts.characters[rows]
    timed, spoken = ~np.isnan(seconds), (seconds > 0) & (characters > 0)
    speakers, by_speaker, largest = _speakers(parts, facts, rows, seconds if timed.any() else None)
    alphabet = sum((facts.alphabets[group] for group in groups), Counter[str]())
    chosen = np.random.default_rng(0).choice(len(rows), min(_RANDOM_ROWS, len(rows)), replace=False)
    rates = {name: rate_figures(rows, values[rows], seconds) for name, values in facts.rates.items()}
    return Figures(
        rows=len(rows),
        hours=float(seconds[timed].sum()) / 3600 if timed.any() else None,
        speakers=speakers,
        sampling_rates=_rows_by(facts, rows, "sampling_rate"),
        channels=_rows_by(facts, rows, "channels"),
        codecs=_rows_by(facts, rows, "codec"),
        durations=_histogram(seconds[timed]),
        characters_per_second=_histogram(characters[spoken] / seconds[spoken]),
        by_speaker=by_speaker,
        largest_speakers=largest,
        alphabet=dict(sorted(alphabet.items(), key=lambda entry: entry[::-1])),
        words=_words(facts, groups),
        error_rates={name: found for name, found in rates.items() if found},
        examples=sorted(rows[chosen].tolist()),
    )


def _rows_by(facts: RowFacts, rows: np.ndarray, key: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for form, count in zip(facts.forms.values, np.bincount(facts.form[rows]).tolist()):
        if form and count:
            counts[str(form._asdict()[key])] += count
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def _histogram(values: np.ndarray) -> Histogram | None:
    if not len(values):
        return None
    least, median, tail, most = np.quantile(values, [0, 0.5, _TAIL, 1], method="nearest").tolist()
    end = max(min(tail, 10 * median or tail), 0.01)
    return Histogram(np.histogram(np.minimum(values, end), BINS, (0, end))[0].tolist(), end, least, median, most)


def _speakers(
    parts: Parts, facts: RowFacts, rows: np.ndarray, seconds: np.ndarray | None
) -> tuple[int | None, list[float], list[Speaker]]:
    order = np.argsort(facts.speaker[rows])
    speakers = facts.speaker[rows[order]]
    unnamed = np.searchsorted(speakers, 0, "right")
    if unnamed == len(rows):
        return None, [], []
    starts = np.concatenate([[unnamed], unnamed + 1 + np.flatnonzero(np.diff(speakers[unnamed:]))])
    counts = np.diff(starts, append=len(rows))
    amounts = counts if seconds is None else np.add.reduceat(np.nan_to_num(seconds[order], copy=False), starts) / 3600
    ranked = np.argsort(-amounts, kind="stable")
    top = ranked[:_NAMED_SPEAKERS].tolist()
    speaking = rows[order[starts[top]]].tolist()
    largest = [
        Speaker(str(parts.fetch(row).speaker), int(counts[at]), None if seconds is None else float(amounts[at]))
        for at, row in zip(top, speaking)
    ]
    ranks = np.linspace(0, len(ranked) - 1, min(len(ranked), BINS)).round().astype(int)
    return len(ranked), amounts[ranked[ranks]].tolist(), largest


def _words(facts: RowFacts, groups: list[Group]) -> Words | None:
    tallies = [facts.words[group] for group in groups if group in facts.words]
    if not tallies:
        return None
    unseen: Counter[str] = Counter()
    for tally in tallies:
        unseen.update({word: count for word, count in tally.items() if word in facts.unseen})
    commonest = heapq.nsmallest(_LISTED_WORDS, unseen.items(), key=lambda entry: (-entry[1], entry[0]))
    return Words(sum(tally.total() for tally in tallies), unseen.total(), len(unseen), dict(commonest))
