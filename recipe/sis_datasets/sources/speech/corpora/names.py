"""What a file's name tells."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from ...files.builders import AUDIO_CONTAINERS
from ...files.members import MEDIA_KINDS

TRANSCRIPT_ENDINGS = (".txt", ".lab", ".stm", ".srt", ".vtt", ".textgrid")
_AUDIO_ENDINGS = frozenset(
    f".{ending}" for ending in (*(each for each, kind in MEDIA_KINDS.items() if kind == "Audio"), *AUDIO_CONTAINERS)
)
_PAPERWORK = re.compile(r"(?i)(read_?me|licen[cs]e|copying|notice|changelog|citation)([-_.].*)?")

_SPLIT_WORDS = "(?P<train>train|training)|(?P<validation>dev|val|valid|validation)|(?P<test>test|eval)"
_SPLIT = re.compile(rf"(?i)(?:{_SPLIT_WORDS})(?:[-_.\d].*| ?set| ?data)?")
_LANGUAGE = r"\.[a-z]{%s}([-_][a-z0-9]{2,4})*"


def folder_of(place: str) -> str:
    """With its slash."""
    return place[: place.rfind("/") + 1]


def stem_of(place: str) -> str:
    return os.path.splitext(place.rpartition("/")[2])[0]


def is_audio(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _AUDIO_ENDINGS


def is_paperwork(path: str) -> bool:
    return bool(_PAPERWORK.fullmatch(path.rpartition("/")[2]))


def split_called(name: str) -> str | None:
    """As `datasets` calls it."""
    found = _SPLIT.fullmatch(name)
    return next(split for split, word in found.groupdict().items() if word) if found else None


def audio_stems(place: str, endings: Collection[str] = ()) -> list[str]:
    """
    Those that a transcript may be named after. ``talk.en.srt`` and ``talk.wav.txt`` are that of ``talk``, and
    ``talk.notes.txt`` is not.

    :param endings: further ones that may stand before the last
    """
    stem, ending = os.path.splitext(place.rpartition("/")[2])
    shorter, inner = os.path.splitext(stem)
    language = _LANGUAGE % ("2,3" if ending.lower() in (".srt", ".vtt") else "2")
    is_ending = (
        is_audio(stem)
        or inner.lower() in (*endings, ".transcript", ".cc")
        or re.fullmatch(language, inner, re.IGNORECASE)
    )
    return [stem, shorter] if is_ending else [stem]
