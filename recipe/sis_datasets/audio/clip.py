"""Encoded audio that is open for decoding. It gives all of its samples, or raises `BadValue`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import numpy as np

from ..errors import BadValue
from . import layout
from .decoders import BLOCK, Decoder, InCells, Sndfile
from .ffmpeg import Ffmpeg, ffmpeg_format
from .layout.data import AudioStream, Data
from .layout.mpeg import after_tags

MAX_SAMPLES = 2**31  # in one array


class Clip:
    """A file's streams, one after the other. The attributes are named as in soundfile."""

    def __init__(self, content: bytes | IO[bytes], *, for_segments: bool = False) -> None:
        self.data = data = Data(content)
        container = ffmpeg_format(data.read(after_tags(data, 0), 40))
        parts = layout.parts_of(data, container, for_segments=for_segments)
        self._decoders = [_decoder(data, part, container, for_segments) for part in parts]
        self.mended = len(parts) > 1 or parts[0].mended  # other programs may read another length
        first = self._decoders[0]
        self.format, self.subtype = first.format, first.subtype
        self.samplerate, self.channels, self.leaps = first.samplerate, first.channels, first.leaps
        self.late_start = first.late_start
        self.dtype = "float64" if self.subtype in ("PCM_32", "DOUBLE") else "float32"
        self.fits_int16 = self.subtype in ("PCM_16", "ULAW", "ALAW")
        for other in self._decoders:
            if (other.samplerate, other.channels) != (self.samplerate, self.channels):
                raise BadValue(
                    f"the audio changes from {self.channels} channels at {self.samplerate} Hz"
                    f" to {other.channels} at {other.samplerate} Hz"
                )

    @property
    def known_frames(self) -> int | None:
        """The length, if it takes no decoding."""
        lengths = [decoder.frames for decoder in self._decoders]
        return None if None in lengths else sum(filter(None, lengths))

    @property
    def frames(self) -> int:
        return sum(map(self._length, self._decoders))

    def _length(self, decoder: Decoder) -> int:
        at = 0
        while decoder.frames is None:
            at += len(decoder.read(at, BLOCK, self.dtype))
        return decoder.frames

    def refuse_late_start(self, subject: str) -> None:
        """For segments, whose times would be unsure. `subject` is what the message calls this clip."""
        if self.late_start:
            raise BadValue(
                f"{subject} starts at {self.late_start:.2f} s by its timestamps, and players differ in whether that"
                " time counts. Decode it with ffmpeg, and add `-copyts -af aresample=first_pts=0` if it does"
            )

    def ends_by(self, frame: int) -> bool:
        """Decodes up to `frame` at most."""
        known = self.known_frames
        return not len(self.read(frame, frame + 1)) if known is None else known <= frame

    def blocks(self, start: int = 0, stop: int | None = None, dtype: str | None = None) -> Iterator[np.ndarray]:
        """The frames from `start` to `stop` or the end, in arrays of shape (frames, channels). None is empty."""
        base = 0
        for decoder in self._decoders:
            while stop is None or start < stop:
                count = BLOCK if stop is None else min(stop - start, BLOCK)
                block = decoder.read(start - base, count, dtype or self.dtype)
                start += len(block)
                if len(block):
                    yield block
                if len(block) < count:
                    break
            else:
                return
            base += self._length(decoder)

    def read(self, start: int = 0, stop: int | None = None, dtype: str | None = None) -> np.ndarray:
        """As `blocks`, in one array."""
        known = self.known_frames
        if known is None:
            return np.concatenate([np.empty((0, self.channels), dtype or self.dtype), *self.blocks(start, stop, dtype)])
        count = max(min(known, known if stop is None else stop) - start, 0)
        if count * self.channels > MAX_SAMPLES:
            raise BadValue("the audio has more than 2**31 samples, which is the limit for one array")
        if len(self._decoders) == 1:
            return self._decoders[0].read(start, count, dtype or self.dtype)
        samples, filled = np.empty((count, self.channels), dtype or self.dtype), 0
        for block in self.blocks(start, stop, dtype):
            samples[filled : filled + len(block)] = block
            filled += len(block)
        return samples


def _decoder(data: Data, part: AudioStream, container: str | None, for_segments: bool) -> Decoder:
    if container:
        return Ffmpeg(data, part, container, for_segments)
    return InCells(data, part) if for_segments and part.entry else Sndfile(data, part)


def is_sequential(path: str) -> bool:
    """Whether the file is in a codec whose samples are right only if all before them were decoded."""
    with suppress(OSError), open(path, "rb") as file:  # whoever opens it next says what is wrong
        data = Data(file)
        head = data.read(after_tags(data, 0), 40)
        return head.startswith(b"OggS") or ffmpeg_format(head) is not None
    return False
