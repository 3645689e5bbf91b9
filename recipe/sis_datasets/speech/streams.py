"""A clip's samples a block at a time, as they are and as a model wants them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..audio import codec
from ..audio.clip import Clip
from ..audio.value import AudioValue
from ..errors import BadValue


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
    if for_segments and clip.late_start:
        raise BadValue(
            f"it starts at {clip.late_start:.2f} s by its timestamps, and players differ in whether that time counts."
            " Decode it with ffmpeg, and add `-copyts -af aresample=first_pts=0` if it does"
        )
    dtype = "int16" if clip.subtype in ("PCM_16", "ULAW", "ALAW") else None
    return SampleStream(clip.blocks(0, None, dtype), clip.samplerate, clip.format, clip.subtype)


def for_model(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    """Mono float32 at the rate `target`."""
    floats = codec.within_scale(_finite(codec.floats(block)) for block in blocks)
    mono = (codec.with_channels(block, 1).astype(np.float32, copy=False) for block in floats)
    return (block[:, 0] for block in (mono if rate == target else codec.resampled(mono, rate, target)))


def _finite(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise BadValue("the audio holds NaN or infinite samples")
    return samples
