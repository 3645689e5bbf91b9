"""NIST's STM: ``recording channel speaker start end <label> text``."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..entries import Wrong
from .records import TextFile, TextRecord
from .times import seconds_in

_IGNORED, _GAP = "ignore_time_segment_in_scoring", "inter_segment_gap"
_TAG = re.compile(r"<\S*>")
_WORD = re.compile(r"(?i)<[a-z_-]{3,}>")  # such as <laugh>, unless each line has a tag
_NEVER_A_LABEL = re.compile(r"(?i)<(unk|(spoken_)?noise|sil|laugh\w*)>")
_LETTERS = "abcdefgh"


def _fields(file: TextFile) -> Iterator[tuple[int, list[str]]]:
    return ((number, line.split()) for number, line in file.lines() if not line.startswith(";;"))


def recordings_in(file: TextFile) -> set[str]:
    return {fields[0] for _, fields in _fields(file)}


def read(file: TextFile) -> Iterator[TextRecord]:
    from_zero = {fields[0] for _, fields in _fields(file) if fields[1:2] == ["0"]}
    has_labels = all(_TAG.fullmatch(fields[5]) for _, fields in _fields(file) if fields[5:])
    for number, fields in _fields(file):
        try:
            if record := _record(number, fields, int(fields[0] not in from_zero), has_labels):
                yield record
        except Wrong as error:
            yield TextRecord(number, problem=str(error))


def _record(line: int, fields: list[str], first_channel: int, has_labels: bool) -> TextRecord | None:
    if len(fields) < 5:
        raise Wrong(f"it has {len(fields)} fields, and not recording, channel, speaker, start, end and text")
    recording, channel, speaker, start, end, *words = fields
    is_label = words and _TAG.fullmatch(words[0]) and not (_NEVER_A_LABEL if has_labels else _WORD).fullmatch(words[0])
    label = words.pop(0)[1:-1] if is_label else None
    said = " ".join(words)
    if said.lower() == _IGNORED or (speaker == _GAP and not said):
        return None
    return TextRecord(
        line,
        said,
        [recording],
        start=seconds_in(start, "start"),
        end=seconds_in(end, "end"),
        speaker=speaker,
        channel=channel_of(channel, first_channel),
        more={"stm_label": label},
        row={"channel": channel},
    )


def channel_of(name: str, first: int) -> int:
    """Counted from 0."""
    if len(name) == 1 and name.lower() in _LETTERS:
        return _LETTERS.index(name.lower())
    if not (name.isdecimal() and len(name) < 6):
        raise Wrong(f"its channel is {name!r:.60}, and not a number or a letter")
    return int(name) - first
