"""A clip's samples a block at a time, as they are and as a model wants them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..audio import codec
from ..audio.clip import Clip
from ..audio.value import AudioValue


class SampleStream(NamedTuple):
    blocks: Iterable[np.ndarray]  # (frames, channels), of floats or int16
    rate: int
    format: str
    subtype: str


def stream_of(audio: AudioValue, *, for_segments: bool = False) -> SampleStream:
    if assigned := audio.assigned():
        samples, rate = assigned
        return SampleStream([samples], rate, "WAV", codec.exact_depth(samples))
    clip = Clip(audio.data(), for_segments=for_segments)
    if for_segments:
        clip.refuse_late_start("it")
    dtype = "int16" if clip.fits_int16 else None
    return SampleStream(clip.blocks(0, None, dtype), clip.samplerate, clip.format, clip.subtype)


def for_model(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    """Mono float32 at the rate `target`."""
    floats = codec.within_scale(codec.finite(codec.floats(block)) for block in blocks)
    mono = (codec.with_channels(block, 1).astype(np.float32, copy=False) for block in floats)
    return (block[:, 0] for block in (mono if rate == target else codec.resampled(mono, rate, target)))
