"""What libsndfile cannot read, through PyAV. The samples lie where a player has them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import formats
from ..errors import BadValue, MissingDecoder
from .decoders import BLOCK, Decoder
from .layout.data import AudioStream, Data
from .layout.ogg import opus_frames

_JITTER = 0.1  # seconds by which timestamps may differ from the count of samples, as in FFmpeg's resampler
_LONGEST_GAP = 3600
_FFMPEG_SLACK = 0.15  # seconds of an encoder's delay and padding, which a container may count
_FFMPEG_FORMATS = re.compile(
    rb"(?P<mp4>....(?:ftyp|moov|mdat|wide|free))|(?P<matroska>\x1aE\xdf\xa3)|(?P<aac>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<amr>#!AMR)|(?P<asf>0&\xb2u\x8ef\xcf\x11)|(?P<ogg>OggS.{24}(?:\x7fFLAC|Speex))",
    re.DOTALL,
)


def ffmpeg_format(head: bytes) -> str | None:
    """Named to FFmpeg, which would otherwise also take a playlist and open what that lists."""
    found = _FFMPEG_FORMATS.match(head)
    return found.lastgroup if found else None


class Ffmpeg(Decoder):
    """The first audio stream of what libsndfile cannot read, through PyAV."""

    def __init__(self, data: Data, part: AudioStream, container: str, for_segments: bool) -> None:
        self._data, self._part, self._container, self._for_segments = data, part, container, for_segments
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
            raise MissingDecoder(f"{self.format} audio needs PyAV. Install sis-datasets with its [av] extra") from None
        try:
            file = self._data.open(self._part.pieces)
            with av.open(file, "r", format=self._container, metadata_errors="ignore") as container:
                if not container.streams.audio:
                    return
                stream, frames = container.streams.audio[0], 0
                for samples in self._on_timeline(container, stream):
                    frames += len(samples)
                    yield samples
                stated = self._stated_seconds(container, stream) + self._lead
        except av.FFmpegError as error:
            raise self._data.failure or BadValue(f"the audio cannot be decoded: {error.strerror}") from None
        if self._data.failure:
            raise self._data.failure
        seconds = frames / (self.samplerate or 1)
        if seconds < stated - _FFMPEG_SLACK:
            raise BadValue(f"the audio is cut off: its header states {stated:.2f} s, and {seconds:.2f} s decode")

    def _on_timeline(self, container: Any, stream: Any) -> Iterator[np.ndarray]:
        """With silence before a late start and in each gap."""
        is_timed = self._container in ("mp4", "matroska") and not formats.follows_0_2()
        first = origin = (container.start_time or 0) / 1e6
        self.late_start = first if is_timed and self._container == "mp4" and first > _FFMPEG_SLACK else 0.0
        frames, self._lead = 0, 0.0
        for frame, skipped in self._frames(container, stream):
            samples, reached = self._samples(frame, stream)[skipped:], frames / frame.sample_rate
            gap = frame.time - origin - reached if is_timed and frame.time is not None else 0
            if gap > _LONGEST_GAP:
                raise BadValue(f"the audio's timestamps have a gap of {gap:,.0f} s after {reached:.2f} s")
            if gap > _JITTER:
                silence = round(gap * self.samplerate)
                self._lead, frames = self._lead if frames else gap, frames + silence
                yield from (np.zeros((min(silence - at, BLOCK), self.channels)) for at in range(0, silence, BLOCK))
            elif gap < -_JITTER:
                begins_anew = frame.time < first + _JITTER  # as the next of joined files does
                if self._for_segments and not begins_anew:
                    raise BadValue(
                        f"the audio's timestamps fall behind its samples at {reached:.2f} s, so later times are unsure."
                        " Decode it with `ffmpeg -af aresample=async=1` for a player's, or without for the samples'"
                    )
                origin += gap
            frames += len(samples)
            yield samples

    def _frames(self, container: Any, stream: Any) -> Iterator[tuple[Any, int]]:
        """Each with the samples to leave out. Of Opus in WebM below 48 kHz, FFmpeg drops too little pre-skip."""
        head = stream.codec_context.extradata or b""
        is_opus = self._container == "matroska" and head.startswith(b"OpusHead") and not formats.follows_0_2()
        left = int.from_bytes(head[10:12], "little") if is_opus else 0
        for packet in container.demux(stream):
            frames = packet.decode()
            if left > 0 and packet.size:
                left -= opus_frames(bytes(packet)[:2]) - sum(frame.samples for frame in frames)
            for frame in frames:
                skipped = min(max(left, 0), frame.samples)
                left -= skipped
                yield frame, skipped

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
