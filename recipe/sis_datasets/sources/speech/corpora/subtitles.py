"""
SRT and WebVTT. pysubs2 reads each cue's times and styles.

It is shown one cue at a time. Given a whole file, it adds a cue with a damaged time line to the text before it, and so
it does with WebVTT's notes and cue names.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import pysubs2

from .records import TextFile, TextRecord

_TIME = r"(?:(\d{1,2}):)?(\d{1,2}):(\d{1,2})[.,](\d{1,3})"
_TIMES = re.compile(rf"\s*{_TIME}\s*-+>\s*{_TIME}(\s.*)?")
_MEANT_AS_TIMES = re.compile(
    r"\s*-?\d[\d:.,; ]*(-+ ?>|[–—→]>?)\s*[-\d].*:.*|\s*\d+:\d+:\d+[.,]\d+\s*\W*[\d\s:.,]*|.*-->\s*\d+:.*"
)
_INNER_TIME = re.compile(r"<\d[\d:.]*>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_MARKUP = re.compile(r"(?is)\{\\[^}]*\}|<rt>.*?</rt>|</?(font|span|c|v|lang|ruby|i|b|u)([.\s][^>]*)?>")
_BREAK = re.compile(r"(?i)\\N|<br\s*/?>")
_NO_CUE = ("WEBVTT", "NOTE", "STYLE", "REGION")
_BLINK = 0.011  # seconds


@dataclass
class _Cue:
    line: int
    times: str
    lines: list[str] = field(default_factory=list)


def read(file: TextFile) -> Iterator[TextRecord]:
    lines = list(file.numbered_lines())
    is_vtt = any(line.startswith("WEBVTT") for _, line in lines[:3])
    cues = _vtt_cues(lines) if is_vtt else _srt_cues(lines)
    records = [_record(cue) for cue in cues]
    if not any(record.text or record.problem for record in records):
        yield TextRecord(problem="it holds no cue with a text")
    for record in _unrolled(records):
        if record.problem or record.text:
            yield record


def _is_time_line(line: str) -> bool:
    return bool(_TIMES.fullmatch(line) or _MEANT_AS_TIMES.fullmatch(line))


def _srt_cues(lines: list[tuple[int, str]]) -> list[_Cue]:
    """People leave out blank lines and add some, so a cue runs up to the next one's number or times."""
    filled = [(number, line.strip()) for number, line in lines if line.strip()]
    cues: list[_Cue] = []
    is_numbered = False
    for at, (number, line) in enumerate(filled):
        precedes_times = at + 1 < len(filled) and _is_time_line(filled[at + 1][1])
        follows_blank = not at or filled[at - 1][0] < number - 1
        if _is_time_line(line):
            cues.append(_Cue(number, line))
        elif line.isdecimal() and precedes_times and (is_numbered or not cues):
            is_numbered = True
        elif line.isdecimal() and follows_blank and (not cues or (is_numbered and cues[-1].lines)):
            cues.append(_Cue(number, ""))
        elif cues:
            cues[-1].lines.append(line)
    return cues


def _vtt_cues(lines: list[tuple[int, str]]) -> list[_Cue]:
    cues: list[_Cue] = []
    for is_filled, run in groupby(lines, lambda numbered: bool(numbered[1])):
        block = [(number, line.strip()) for number, line in run if line.strip()]
        if not is_filled or not block:
            continue
        starts = [at for at, (_, line) in enumerate(block) if _is_time_line(line)]
        if not block[0][1].startswith(_NO_CUE) and (not starts or starts[0] > 1):  # one line may name the cue
            cues.append(_Cue(block[0][0], ""))
        for start, stop in zip(starts, [*starts[1:], len(block)]):
            cues.append(_Cue(*block[start], [line for _, line in block[start + 1 : stop]]))
    return cues


def _record(cue: _Cue) -> TextRecord:
    if not (found := _TIMES.fullmatch(cue.times)):
        shown = f"its times are {cue.times!r:.60}, and" if cue.times else "it has no times, which are written"
        return TextRecord(cue.line, problem=f"{shown} {'not ' * bool(cue.times)}as in 00:01:02,500 --> 00:01:04,000")
    times = "{}:{}:{},{} --> {}:{}:{},{}".format(*found.groups("0"))
    # In one line, with a mark at its start, and so escaped, no part of the text is taken for a number, a time or a tag.
    said = _INNER_TIME.sub("", r"\N".join(cue.lines)).replace(":", "&#58;").replace("< ", "&lt; ")
    (event,) = pysubs2.SSAFile.from_string(f"{times}\n\\N{said}", "srt", keep_unknown_html_tags=True)
    voices = {html.unescape(name).strip() for name in _VOICE.findall(event.text)}
    words = html.unescape(_BREAK.sub("\n", _MARKUP.sub("", event.text))).strip()
    speaker = voices.pop() if len(voices) == 1 else None
    return TextRecord(cue.line, words, start=event.start / 1000, end=event.end / 1000, speaker=speaker)


def _unrolled(records: list[TextRecord]) -> Iterator[TextRecord]:
    """YouTube's captions roll: a line comes again for a blink, and then once more above the next one."""
    texts = [(record.text or "").split("\n") for record in records]
    blinks = (
        at for at, each in enumerate(records) if at and each.text and (each.end or 0) - (each.start or 0) < _BLINK
    )
    rolls = any(texts[at] == texts[at - 1][-1:] for at in blinks)
    for at, record in enumerate(records):
        repeats = rolls and at and texts[at][0] == texts[at - 1][-1]
        yield record._replace(text="\n".join(texts[at][1:])) if repeats else record
