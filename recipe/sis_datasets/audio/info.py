"""A clip's length and kind. Both functions raise `BadValue` for audio that is no audio, cut off or has a gap."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..errors import MissingDecoder
from .clip import Clip

_WAV = struct.Struct("<4sI8sIHHIIHH4sI")
_CODECS = {"VORBIS": "vorbis", "OPUS": "opus", "MPEG_LAYER_III": "mp3", "MPEG_LAYER_II": "mp2", "MPEG_LAYER_I": "mp1"}


class Info(NamedTuple):
    frames: int
    rate: int
    channels: int
    codec: str  # wav, flac, vorbis, opus, mp3, aac, sphere, ...

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def measure(data: bytes) -> Info:
    """The true length, whatever the header states. It decodes only where nothing else tells, as in m4a and WebM."""
    clip = Clip(data)
    return Info(clip.frames, clip.samplerate, clip.channels, _codec(clip))


def from_headers(data: bytes) -> Info | None:
    """As `measure`, or None where that would decode the clip."""
    if found := _of_plain_wav(data):
        return found
    try:
        clip = Clip(data)
    except MissingDecoder:
        return None
    frames = clip.known_frames
    return None if frames is None else Info(frames, clip.samplerate, clip.channels, _codec(clip))


def _of_plain_wav(data: bytes) -> Info | None:
    """For the usual header, if all its numbers agree. Opening a clip in libsndfile takes many times as long."""
    size = len(data) - _WAV.size
    if size <= 0:
        return None
    *marks, channels, rate, per_second, width, bits, data_mark, data_size = _WAV.unpack_from(data)
    is_usual = [*marks, data_mark, data_size] == [b"RIFF", len(data) - 8, b"WAVEfmt ", 16, 1, b"data", size]
    if not is_usual or bits != 16 or channels not in (1, 2) or not 0 < rate < 1 << 20:
        return None
    agrees = width == 2 * channels and per_second == rate * width and not size % width
    return Info(size // width, rate, channels, "wav") if agrees else None


def _codec(clip: Clip) -> str:
    if clip.subtype in _CODECS:
        return _CODECS[clip.subtype]
    if clip.format in ("MP4", "MATROSKA", "ASF", "OGG"):
        return clip.subtype.lower()
    return {"WAVEX": "wav", "NIST": "sphere"}.get(clip.format, clip.format.lower())
