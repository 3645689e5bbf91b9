"""One stream's samples from any frame on, always the same as those of a straight decode."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

from ..errors import BadValue
from .layout.data import Data, Part, Piece

BLOCK = 1 << 18  # frames
_LOST = 1 << 62  # as a decoder's position after an error, so that the next read starts anew
_NEAR = 16_384  # over fewer frames of FLAC, decoding on is quicker than a seek
_CELL, _CELL_OFFSET = 128 * 1152, 4 * 1152  # frames of MP3. The offset is what its decoder needs to warm up
_FFMPEG_SLACK = 0.15  # seconds of an encoder's delay and padding, which a container may count
_FFMPEG_FORMATS = re.compile(
    rb"(?P<mp4>....(?:ftyp|moov|mdat|wide|free))|(?P<matroska>\x1aE\xdf\xa3)|(?P<aac>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<amr>#!AMR)|(?P<asf>0&\xb2u\x8ef\xcf\x11)|(?P<ogg>OggS.{24}(?:\x7fFLAC|Speex))",
    re.DOTALL,
)


class Decoder:
    """The names of formats and subtypes are soundfile's."""

    format: str
    subtype: str
    samplerate: int
    channels: int
    frames: int | None = None  # None until a decode has reached the end
    leaps = False  # whether it reaches a frame without decoding all before it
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
    def __init__(self, data: Data, part: Part) -> None:
        self._data, self._part = data, part
        file = self._file = self._open(part.pieces)
        self.format, self.subtype = file.format, file.subtype
        self.samplerate, self.channels = file.samplerate, file.channels
        self._stated = part.frames or file.frames
        self.frames = self._stated if part.counted else None
        self._seeks = self.format not in ("OGG", "MP3") and soundfile.SoundFile.seekable(file)
        self.leaps = self._seeks or part.entry is not None
        if self._stated >= 1 << 62:
            raise BadValue("the audio's header states no length")
        if self.format == "MP3" and not part.entry:  # with a free bit rate, the length is a guess
            self.frames = None

    def _open(self, pieces: list[Piece]) -> _Straight:
        try:
            return _Straight(self._data.open(pieces))
        except soundfile.LibsndfileError as error:
            problem = BadValue(f"the audio cannot be decoded: {error.error_string} ({self._data.size} bytes)")
            raise self._data.failure or problem from None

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
            return self._file.read(count, dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise BadValue(f"the audio cannot be decoded to its end: {error.error_string}") from None
        finally:
            if self._data.failure:
                raise self._data.failure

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


def ffmpeg_format(head: bytes) -> str | None:
    """Named to FFmpeg, which would otherwise also take a playlist and open what that lists."""
    found = _FFMPEG_FORMATS.match(head)
    return found.lastgroup if found else None


class Ffmpeg(Decoder):
    """The first audio stream of what libsndfile cannot read, through PyAV."""

    def __init__(self, data: Data, part: Part, container: str) -> None:
        self._data, self._part, self._container = data, part, container
        self.format = container.upper()
        self.samplerate = self.channels = 0
        self._restart()
        if self._left is None:
            raise BadValue(f"the audio cannot be decoded: this {self.format} file has no samples")

    def _restart(self) -> None:
        self._blocks, self._at = self._decoded(), 0
        self._left = next(self._blocks, None)

    def _decoded(self) -> Iterator[np.ndarray]:
        try:
            import av
        except ImportError:
            raise BadValue(f"{self.format} audio needs PyAV. Install sis-datasets with its [av] extra") from None
        try:
            file = self._data.open(self._part.pieces)
            with av.open(file, "r", format=self._container, metadata_errors="ignore") as container:
                if not container.streams.audio:
                    return
                stream, frames = container.streams.audio[0], 0
                for frame in container.decode(stream):
                    frames += frame.samples
                    yield self._samples(frame, stream)
                stated = self._stated_seconds(container, stream)
        except av.FFmpegError as error:
            raise self._data.failure or BadValue(f"the audio cannot be decoded: {error.strerror}") from None
        if self._data.failure:
            raise self._data.failure
        seconds = frames / (self.samplerate or 1)
        if seconds < stated - _FFMPEG_SLACK:
            raise BadValue(f"the audio is cut off: its header states {stated:.2f} s, and {seconds:.2f} s decode")

    def _stated_seconds(self, container: Any, stream: Any) -> float:
        if self._container == "mp4":
            return float((stream.duration or 0) * stream.time_base)
        if self._container != "matroska":
            return 0  # FFmpeg only guesses
        begin = float((stream.start_time or 0) * stream.time_base)
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3]) - begin
        return (container.duration or 0) / 1e6 - begin if len(container.streams) == 1 else 0

    def _samples(self, frame: Any, stream: Any) -> np.ndarray:
        shape, samples = (frame.sample_rate, frame.layout.nb_channels), frame.to_ndarray()
        if not self.samplerate:
            self.samplerate, self.channels = shape
            self.subtype = "PCM_24" if samples.dtype == np.int32 else stream.codec_context.codec.canonical_name.upper()
        if shape != (self.samplerate, self.channels):
            raise BadValue(f"the audio changes from {self.channels} channels at {self.samplerate} Hz to others")
        samples = samples.T if frame.format.is_planar else samples.reshape(-1, self.channels)
        if samples.dtype == np.uint8:
            return (samples - 128.0) / 128
        return samples if samples.dtype.kind == "f" else samples / -float(np.iinfo(samples.dtype).min)

    def _approach(self, frame: int) -> None:
        if frame < self._at:
            self._restart()

    def _decode(self, count: int, dtype: str) -> np.ndarray:
        samples, filled = np.empty((count, self.channels), dtype), 0
        while filled < count and self._left is not None:
            taken = self._left[: count - filled]
            samples[filled : filled + len(taken)] = taken
            filled += len(taken)
            self._left = self._left[len(taken) :] if len(taken) < len(self._left) else next(self._blocks, None)
        return samples[:filled]
