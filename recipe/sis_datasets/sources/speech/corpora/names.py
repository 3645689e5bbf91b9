"""What a file's name tells."""

from __future__ import annotations

import os
import re

from ...files.members import MEDIA_KINDS

TRANSCRIPT_ENDINGS = (".txt", ".lab", ".stm", ".srt", ".vtt", ".textgrid")
_AUDIO_ENDINGS = frozenset(
    [*(f".{ending}" for ending, kind in MEDIA_KINDS.items() if kind == "Audio"), ".mp4", ".mkv", ".mov", ".3gp"]
)
_PAPERWORK = re.compile(r"(?i)(read_?me|licen[cs]e|copying|notice|changelog|citation)([-_.].*)?")


def is_audio(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _AUDIO_ENDINGS


def is_paperwork(path: str) -> bool:
    return bool(_PAPERWORK.fullmatch(path.rpartition("/")[2]))
