"""One stream's samples from any frame on, always the same as those of a straight decode."""

from __future__ import annotations

import numpy as np
import soundfile

from .. import formats
from ..errors import BadValue
from .layout.data import AudioStream, Data, Piece

BLOCK = 1 << 18  # frames
_LOST = 1 << 62  # as a decoder's position after an error, so that the next read starts anew
_NEAR = 16_384  # over fewer frames of FLAC, decoding on is quicker than a seek
_CELL, _CELL_OFFSET = 128 * 1152, 4 * 1152  # frames of MP3. The offset is what its decoder needs to warm up
_OGG_SLACK = 0.02  # seconds that a stream may lack, since a copy from WebM has times in whole milliseconds


class Decoder:
    """The names of formats and subtypes are soundfile's."""

    format: str
    subtype: str
    samplerate: int
    channels: int
    frames: int | None = None  # None until a decode has reached the end
    leaps = False  # whether it reaches a frame without decoding all before it
    late_start = 0.0  # seconds before the first sample, which some players count and others do not
    _at = 0
    _damage: tuple[int, str] | None = None  # a frame that cannot be reached, and why

    def read(self, start: int, count: int, dtype: str) -> np.ndarray:
        """Fewer than `count` frames only at the stream's end."""
        if self.frames is not None:
            count = min(count, self.frames - start)
        if count <= 0:
            return np.empty((0, self.channels), dtype)
        if self._damage and start + count >= self._damage[0]:
            raise BadValue(self._damage[1])
        try:
            if start != self._at:
                self._approach(start)
            while self._at < start and len(self._next(min(start - self._at, BLOCK), dtype)):
                pass
            return self._next(count, dtype)
        except BaseException as error:
            self._at = _LOST
            if isinstance(error, BadValue) and not self.leaps:  # or each later segment would decode up to it again
                self._damage = start + count, str(error)
            raise

    def _next(self, count: int, dtype: str) -> np.ndarray:
        samples = self._decode(count, dtype)
        self._at += len(samples)
        if len(samples) < count:
            self._ended()
        return samples

    def _approach(self, frame: int) -> None:
        """Go to `frame`, or to some place before it."""
        raise NotImplementedError

    def _decode(self, count: int, dtype: str) -> np.ndarray:
        raise NotImplementedError

    def _ended(self) -> None:
        self.frames = self._at


class _Straight(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which is slow, and changes the samples of a lossy stream."""
        return False


class Sndfile(Decoder):
    def __init__(self, data: Data, part: AudioStream) -> None:
        self._data, self._part = data, part
        file = self._file = self._open(part.pieces)
        self.format, self.subtype = file.format, file.subtype
        self.samplerate, self.channels = file.samplerate, file.channels
        self._stated = part.frames or file.frames
        self.frames = self._stated if part.counted else None
        self._seeks = part.seeks and self.format not in ("OGG", "MP3") and soundfile.SoundFile.seekable(file)
        self.leaps = self._seeks or part.entry is not None
        if self._stated >= 1 << 62:
            raise BadValue("the audio's header states no length")
        if self.format == "MP3" and not part.entry:  # with a free bit rate, the length is a guess
            self.frames = None

    def _open(self, pieces: list[Piece]) -> _Straight:
        try:
            file = _Straight(self._data.open(pieces))
            if file.subtype == "OPUS" and not formats.follows_0_2():
                file.seek(0)  # without it, a stream whose positions do not start at 0 keeps its pre-skip
            return file
        except soundfile.LibsndfileError as error:
            cause = f"the audio cannot be decoded: {error.error_string} ({self._data.size} bytes)"
            raise self._data.failure or BadValue(cause) from None  # in a variable, it would keep its callers' rows

    def _approach(self, frame: int) -> None:
        if 0 < frame - self._at < _NEAR and self.format == "FLAC":
            return
        if self._seeks and self._at != _LOST:
            self._seek(frame)
        elif self._part.entry:
            pieces, at = self._part.entry(frame)
            self._file, self._at = self._open(pieces), at
        elif frame < self._at:
            self._file, self._at = self._open(self._part.pieces), 0
            if self._seeks and frame:
                self._seek(frame)

    def _seek(self, frame: int) -> None:
        try:
            self._at = self._file.seek(frame)
        except soundfile.LibsndfileError:
            raise self._data.failure or BadValue(f"the audio is cut off or damaged near frame {frame}") from None

    def _decode(self, count: int, dtype: str) -> np.ndarray:
        try:
            samples = self._file.read(count, dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise BadValue(f"the audio cannot be decoded to its end: {error.error_string}") from None
        finally:
            if self._data.failure:
                raise self._data.failure
        lacking = self._stated - self._at - len(samples)
        is_rounded = self.format == "OGG" and 0 < lacking < _OGG_SLACK * self.samplerate and not formats.follows_0_2()
        return np.pad(samples, [(0, min(count - len(samples), lacking)), (0, 0)]) if is_rounded else samples

    def _ended(self) -> None:
        if self.frames is not None and self._at < self.frames:
            raise BadValue(f"the audio is cut off: its header states {self.frames} frames, and {self._at} decode")
        if not self._part.entry and self._at < self._stated * 0.98:
            raise BadValue(f"the audio is cut off: its header states {self._stated} frames, and {self._at} decode")
        super()._ended()


class InCells(Sndfile):
    """
    MP3 for segments. After a broken frame the decoder rounds otherwise, so its samples depend on where it began. This
    one begins anew at fixed places, and gives each worker and each rerun the same.
    """

    _cell = -1

    def read(self, start: int, count: int, dtype: str) -> np.ndarray:
        found = [np.empty((0, self.channels), dtype)]
        while count > 0:
            cell = max(start - _CELL_OFFSET, 0) // _CELL
            if cell != self._cell or start < self._at:
                self._cell = cell
                super()._approach(cell and cell * _CELL + _CELL_OFFSET)
            wanted = min(count, (cell + 1) * _CELL + _CELL_OFFSET - start)
            found.append(super().read(start, wanted, dtype))
            start, count = start + wanted, count - wanted if len(found[-1]) == wanted else 0
        return np.concatenate(found)

    def _approach(self, frame: int) -> None:
        """`read` has entered the frame's cell."""
