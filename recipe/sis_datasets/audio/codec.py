"""Bytes to samples and back. Samples are floats of shape (frames, channels)."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator

import numpy as np
import soundfile

from ..errors import BadValue
from .clip import Clip
from .layout.ogg import fix_serial

OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
LOSSY = ("OGG", "MP3")
_CONTAINERS = {"wav": "WAV", "flac": "FLAC", "ogg": "OGG", "opus": "OGG"}
_BLOCK = 65_536  # one large write of Vorbis overflows libvorbis's stack
_MOST_CLIPPED = 0.02  # of the energy. A sine loses that much at a peak of 1.3
MAX_BYTES = 2**31 - 2**20  # of one value in a shard


def open_clip(data: bytes) -> Clip:
    return Clip(data)


def form_of(clip: Clip) -> str | None:
    """The clip's format in the words of `Transcode`. None if its bytes must not be passed on as one of these."""
    return None if clip.mended else form_for(clip.format, clip.subtype)


def form_for(format: str, subtype: str) -> str | None:
    if format in ("WAV", "WAVEX"):
        return "wav" if subtype.startswith("PCM") or subtype in ("FLOAT", "DOUBLE") else None
    return "flac" if format == "FLAC" else {("OGG", "VORBIS"): "ogg", ("OGG", "OPUS"): "opus"}.get((format, subtype))


def read(clip: Clip, start: int = 0, stop: int | None = None) -> np.ndarray:
    return clip.read(start, stop)


def floats(samples: np.ndarray) -> np.ndarray:
    return samples * np.float32(1 / 32768) if samples.dtype == np.int16 else samples


def finite(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise BadValue("the audio holds NaN or infinite samples")
    return samples


def within_scale(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """For floats that will be clipped at full scale. A few peaks may be, but not the waveform."""
    for block in blocks:
        peak = float(np.abs(block).max(initial=0))
        if 1 < peak < np.inf and _energy(block - block.clip(-1, 1)) > _MOST_CLIPPED * _energy(block):
            raise BadValue(
                f"its samples reach {peak:g}, where full scale is 1, and clipping would spoil them. Scale the array in"
                " a function before, such as by 1/32768 if it holds 16-bit values"
            )
        yield block


def _energy(samples: np.ndarray) -> float:
    return float(np.square(samples, dtype=np.float64).sum())


def with_channels(samples: np.ndarray, channels: int | None) -> np.ndarray:
    have = samples.shape[1]
    if channels in (None, have):
        return samples
    if (have, channels) == (2, 1):  # as the mean, in a fifth of its time
        return (samples[:, :1] + samples[:, 1:]) / 2
    if channels == 1:
        return samples.mean(axis=1, keepdims=True)
    if have == 1:
        return np.repeat(samples, channels or 1, axis=1)
    if channels == 2:  # the layout is unknown, so no channel is preferred
        return with_channels(with_channels(samples, 1), 2)
    raise BadValue(f"{have} channels cannot be mixed into {channels}")


def resample(samples: np.ndarray, rate: int, target: int | None) -> np.ndarray:
    if target in (None, rate) or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, rate, target)


def resampled(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    """The samples that `resample` gives for the joined blocks."""
    import soxr

    blocks = iter(blocks)
    if (block := next(blocks, None)) is None:
        return
    stream = soxr.ResampleStream(rate, target, block.shape[1], block.dtype)
    for following in blocks:
        yield stream.resample_chunk(block)
        block = following
    yield stream.resample_chunk(block, last=True)


def encode(samples: np.ndarray, rate: int, form: str, depth: str = "PCM_16", quality: float | None = None) -> bytes:
    """The same samples always give the same bytes. `depth` counts for wav and flac."""
    return encode_blocks([samples], rate, samples.shape[1], form, depth, quality)[0]


def encode_blocks(
    blocks: Iterable[np.ndarray], rate: int, channels: int, form: str, depth: str, quality: float | None = None
) -> tuple[bytes, int]:
    """The bytes, which do not depend on how the blocks are cut, and the count of frames. Blocks may be int16."""
    subtype = {"ogg": "VORBIS", "opus": "OPUS"}.get(form, depth)
    sink, level, frames = io.BytesIO(), None if quality is None else 1 - quality, 0
    try:
        with soundfile.SoundFile(
            sink, "w", rate, channels, subtype, format=_CONTAINERS[form], compression_level=level
        ) as clip:
            for block in _evenly(blocks):
                clip.write(_quantised(block, subtype))
                frames += len(block)
                if sink.tell() > MAX_BYTES:
                    raise BadValue(f"as {form}, the audio passes the limit of 2 GiB for one value. Cut it up")
    except soundfile.LibsndfileError as error:
        raise BadValue(f"{channels} channels at {rate} Hz cannot be {form}: {error.error_string}") from None
    if not frames and form != "wav":
        raise BadValue(f"the audio has no samples, which {form} cannot hold")
    with sink.getbuffer() as data:
        if form in ("ogg", "opus"):
            fix_serial(data)
        elif subtype in ("FLOAT", "DOUBLE") and (peak := bytes(data[:128]).find(b"PEAK")) > 0:
            data[peak + 12 : peak + 16] = bytes(4)  # a time stamp
    return sink.getvalue(), frames


def _evenly(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Vorbis's bytes depend on the sizes of the writes."""
    left = None
    for block in blocks:
        block = block if left is None else np.concatenate([left, block])
        whole = len(block) - len(block) % _BLOCK
        yield from (block[at : at + _BLOCK] for at in range(0, whole, _BLOCK))
        left = block[whole:] if whole < len(block) else None
    if left is not None:
        yield left


def depth_for(subtype: str, form: str) -> str:
    """The depth that keeps what a source of this subtype holds."""
    if subtype not in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
        return "PCM_16"
    return subtype if form == "wav" else "PCM_24"


def exact_depth(samples: np.ndarray) -> str:
    if samples.dtype == np.int16:
        return "PCM_16"
    scaled = samples * 32768
    if (scaled == np.clip(np.rint(scaled), -32768, 32767)).all():
        return "PCM_16"
    return "FLOAT" if (samples.astype(np.float32) == samples).all() else "DOUBLE"


def _quantised(samples: np.ndarray, subtype: str) -> np.ndarray:
    """Resampling overshoots on loud clips, and libsndfile would let that wrap around."""
    if samples.dtype == np.int16 and subtype == "PCM_16":
        return samples
    samples = finite(floats(samples))
    if not subtype.startswith("PCM"):
        return samples if subtype in ("FLOAT", "DOUBLE") else np.clip(samples, -1, 1)
    bits = int(subtype[4:])
    full = 2 ** (bits - 1)
    whole = np.multiply(samples, full, dtype=np.float64 if bits > 16 else samples.dtype)
    np.rint(whole, out=whole).clip(-full, full - 1, out=whole)
    return whole.astype(np.int16) if bits == 16 else whole.astype(np.int32) << (32 - bits)
