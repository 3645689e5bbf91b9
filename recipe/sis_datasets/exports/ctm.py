"""The lines of a CTM that sclite scores against the STM of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import scoring, stm
from .segments import Utterance, one_word

_NO_WORD = "@"  # sclite needs a line for each recording, and does not count this one


def lines(segments: Callable[[], Iterable[Utterance]], scratch: Path) -> Iterator[str]:
    """The words share their segment's time evenly."""
    for row in scoring.placed(segments, scratch):
        recording, words = one_word("recording", row.recording), (row.segment.text or _NO_WORD).split()
        start, end = map(float, stm.times_of(row.start, row.end).split())
        step = (end - start) / len(words)
        yield "".join(f"{recording} 1 {start + n * step:.6f} {step:.6f} {word}\n" for n, word in enumerate(words))
