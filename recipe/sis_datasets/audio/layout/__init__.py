"""
Where a file's audio really is. libsndfile believes a header, and stops at the first of several joined files. So each
format's structure is walked here, without decoding, and the decoder is shown parts whose headers are right.
"""

from __future__ import annotations

from . import chunked, flac, mp4, mpeg, ogg
from .data import AudioStream, Data


def parts_of(data: Data, container: str | None, *, for_segments: bool = False) -> list[AudioStream]:
    """
    Raises `BadValue` for audio that is cut off or has a gap.

    :param container: FFmpeg's name of the format, if that will decode it
    """
    if container not in (None, "ogg"):
        return mp4.parts(data) if container == "mp4" else [AudioStream([range(data.size)])]
    start = mpeg.after_tags(data, 0)
    head = data.read(start, 22)
    if head[8:16] == b"WAVEfmt " and head[20:] == b"\x55\0":  # an MP3 with a WAV's header
        start = data.find(b"data", start) + 8
    if head.startswith(b"fLaC"):
        return flac.parts(data, start)
    if head.startswith(b"OggS"):
        return ogg.parts(data, start, for_segments=for_segments)
    found = chunked.parts(data, start) or mpeg.parts(data, start)
    return found or [AudioStream([range(data.size)])]
