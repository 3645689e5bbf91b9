"""Parts of a recording as values that are encoded only when their bytes are needed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..columns.features import AUDIO, Feature
from . import codec
from .clip import Clip
from .value import AudioValue, Sound


class Samples(NamedTuple):
    """Decoded frames, and what they were decoded from."""

    array: np.ndarray  # (frames, channels), of floats or int16
    rate: int
    format: str
    subtype: str

    @property
    def form(self) -> str:
        """One that holds them without loss."""
        return "flac" if self.format == "FLAC" else "wav"


class Cutter:
    """Reads parts of a clip. If their starts ascend, no frame is decoded twice, even where they overlap."""

    def __init__(self, clip: Clip) -> None:
        self.clip = clip
        self._dtype = "int16" if clip.fits_int16 and clip.known_frames else clip.dtype
        self._start, self._held = 0, np.empty((0, clip.channels), self._dtype)

    def cut(self, start: int, stop: int | None) -> Samples:
        """Shorter where the clip ends."""
        clip, end = self.clip, self._start + len(self._held)
        if not self._start <= start < end:
            held = clip.read(start, stop, self._dtype)
        elif stop is not None and stop <= end:
            held = self._held[start - self._start :]
        else:
            held = np.concatenate([self._held[start - self._start :], clip.read(end, stop, self._dtype)])
        self._start, self._held = start, held
        return Samples(held if stop is None else held[: stop - start], clip.samplerate, clip.format, clip.subtype)


class SegmentValue(AudioValue):
    """Behaves as a value with lossless bytes. `Transcode` takes its samples, so those bytes are often never made."""

    def __init__(self, samples: Samples, name: str, feature: Feature = AUDIO) -> None:
        self._samples: Samples | None = None
        super().__init__(None, f"{name}.{samples.form}", feature)
        self._samples = samples

    @property
    def samples(self) -> Samples | None:
        """None once other bytes are assigned."""
        return self._samples

    def _encode(self) -> None:
        if samples := self._samples:
            as_integers = samples.subtype in ("PCM_24", "PCM_32") and samples.format in ("FLAC", "WAV", "WAVEX")
            depth = samples.subtype if as_integers else codec.exact_depth(samples.array)
            dict.__setitem__(self, "bytes", codec.encode(samples.array, samples.rate, samples.form, depth))

    def _filled(self) -> SegmentValue:
        if dict.get(self, "bytes") is None:
            self._encode()
        return self

    def __getitem__(self, key: str) -> Any:
        if key == "bytes":
            self._filled()
        elif self._samples and key == "sampling_rate" and key not in self:
            return self.feature.get("sampling_rate") or self._samples.rate
        elif self._samples and key == "array" and key not in self:
            if self._array is None:
                return self._decoded(np.array(codec.floats(self._samples.array)), self._samples.rate)
            return self._array
        return super().__getitem__(key)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "bytes":
            self._samples = self._array = None
            super().__setitem__(key, value)
        else:
            dict.__setitem__(self, key, value)

    def sound(self) -> Sound:
        samples = self._samples
        if samples is None or "array" in self:
            return super().sound()
        # A lossy recording's segments become FLAC unless a format is asked for, so that none loses twice.
        form = None if samples.format == "OGG" else codec.form_for(samples.format, samples.subtype)

        def blocks(dtype: str | None) -> list[np.ndarray]:
            return [samples.array if dtype else codec.floats(samples.array)]

        return Sound(blocks, samples.rate, samples.array.shape[1], samples.subtype, form)

    # What reads a dict without `__getitem__`. With its own `__iter__`, `dict(value)` and `**value` do use that.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def __eq__(self, other: object) -> bool:
        return dict(self) == (dict(other) if isinstance(other, SegmentValue) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def items(self) -> Any:
        return dict.items(self._filled())

    def values(self) -> Any:
        return dict.values(self._filled())

    def pop(self, key: str, *default: Any) -> Any:
        if key == "bytes":
            self._filled()._samples = None
        return super().pop(key, *default)

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value
