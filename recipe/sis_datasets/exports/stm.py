"""The lines of an STM, which sclite scores a recognition against."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..errors import DataError
from . import scoring
from .merge_sort import merge_sorted
from .segments import Utterance, one_word, words_of

LABEL = ';; LABEL "d0" "default0" "all other segments of category 0"\n'
_TAG = re.compile(r"(?<!\S)\[\S*\](?!\S)")
_ALTERNATIVES = re.compile(r"(?<!\S)\{ [^{}]* \}(?!\S)")
_BRIEF = 0.1  # seconds. In a shorter segment, two decimals could leave a word outside


def checked(segment: Utterance) -> Utterance:
    """With its speaker and its text as a line holds them."""
    if one_word("recording", segment.recording).startswith(";;"):
        raise DataError(f"an STM takes the recording {segment.recording!r} for a comment")
    segment.times()
    speaker = one_word("speaker", "_".join((segment.speaker or segment.recording).split()))
    return segment._replace(speaker=speaker, text=words_of(segment))


def for_scoring(segment: Utterance) -> Utterance:
    """i6_core's CTM lacks tags such as [noise] by default, and has a stand-in where no word is left. Both may count."""
    segment = checked(segment)
    text = segment.text or ""
    if "{" in text and "{" in _ALTERNATIVES.sub("", text):
        raise DataError(f"sclite takes a brace for the start of alternatives. Remove it from the text {text!r:.60}")
    if "[" not in text and text:
        return segment
    optional = _TAG.sub(lambda tag: "" if "/" in tag[0] else f"{{ {tag[0]} / @ }}", text)
    return segment._replace(
        text=optional if _TAG.sub("", text).strip() else f"{optional} {{ <empty-sequence> / @ }}".strip()
    )


def scoring_lines(segments: Callable[[], Iterable[Utterance]], scratch: Path) -> Iterator[str]:
    for row in scoring.placed(segments, scratch):
        yield _line(row.segment, one_word("recording", row.recording), 0, row.start, row.end)


def recorded_lines(segments: Callable[[], Iterable[Utterance]], scratch: Path) -> Iterator[str]:
    rows = ((s.recording, s.channel or 0, *s.times(), number, tuple(s)) for number, s in enumerate(segments()))
    for recording, channel, start, end, _, segment in merge_sorted(rows, scratch):
        yield _line(Utterance._make(segment), recording, channel, start, end)


def _line(segment: Utterance, recording: str, channel: int, start: float, end: float) -> str:
    """The label keeps a first word in ``<>`` from being taken for one."""
    return f"{recording} {channel + 1} {segment.speaker} {times_of(start, end)} <d0> {segment.text}\n"


def times_of(start: float, end: float) -> str:
    return f"{start:.6f} {end:.6f}" if round(end - start, 6) < _BRIEF else f"{start:5.2f} {end:5.2f}"
