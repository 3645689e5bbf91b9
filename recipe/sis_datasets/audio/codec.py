"""Bytes to samples and back. Samples are floats of shape (frames, channels)."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Iterator

import numpy as np
import soundfile

from ..errors import BadValue

OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
LOSSY = ("OGG", "MP3")
_CONTAINERS = {"wav": "WAV", "flac": "FLAC", "ogg": "OGG", "opus": "OGG"}
_BLOCK = 65_536  # one large write of Vorbis overflows libvorbis's stack
_MAX_SAMPLES = 2**31
_MP3_SLACK = 3 * 1152  # an MP3's stated length includes its encoder's padding
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def open_clip(data: bytes) -> soundfile.SoundFile:
    try:
        clip = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError as error:
        raise BadValue(f"the audio cannot be decoded: {error.error_string} ({len(data)} bytes)") from None
    # libsndfile quietly reads a cut WAV or Ogg as a shorter clip.
    stated = re.search(r"^ *(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", clip.extra_info, re.MULTILINE)
    if stated and int(stated[2]) + 8 < int(stated[1]) < 0x7FFF0000:  # larger means: written to a pipe
        raise BadValue(f"the audio is cut off: its header states {stated[1]} bytes of samples, and {stated[2]} follow")
    if clip.format == "OGG" and max(end for _, end in _ogg_pages(data)) > len(data):
        raise BadValue("the audio is cut off inside an Ogg page")
    return clip


def form_of(clip: soundfile.SoundFile) -> str | None:
    """The clip's format in the words of `Transcode`, or None for one that it does not write."""
    if clip.format in ("WAV", "WAVEX"):
        return "wav" if clip.subtype.startswith("PCM") or clip.subtype in ("FLOAT", "DOUBLE") else None
    return {("OGG", "VORBIS"): "ogg", ("OGG", "OPUS"): "opus"}.get((clip.format, clip.subtype)) or (
        "flac" if clip.format == "FLAC" else None
    )


def read(clip: soundfile.SoundFile, start: int = 0, stop: int | None = None) -> np.ndarray:
    wanted = max(min(clip.frames, clip.frames if stop is None else stop) - start, 0)
    if wanted * clip.channels > _MAX_SAMPLES:
        raise BadValue("the audio's header states no length, or more than 2**31 samples")
    dtype = "float64" if clip.subtype in ("PCM_32", "DOUBLE") else "float32"
    try:
        if wanted and clip.seekable() and clip.tell() != start:
            clip.seek(start)
        samples = clip.read(wanted, dtype, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise BadValue(f"the audio cannot be decoded to its end: {error.error_string}") from None
    slack = max(_MP3_SLACK, wanted // 50) if clip.format in LOSSY else 0
    if len(samples) < wanted - min(slack, wanted // 3):
        raise BadValue(f"the audio is cut off: its header states {wanted} frames, and {len(samples)} decode")
    return samples


def with_channels(samples: np.ndarray, channels: int | None) -> np.ndarray:
    have = samples.shape[1]
    if channels in (None, have):
        return samples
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


def encode(samples: np.ndarray, rate: int, form: str, depth: str = "PCM_16", quality: float | None = None) -> bytes:
    """The same samples always give the same bytes. `depth` counts for wav and flac."""
    if not len(samples) and form != "wav":
        raise BadValue(f"the audio has no samples, which {form} cannot hold")
    if not np.isfinite(samples).all():
        raise BadValue("the audio holds NaN or infinite samples")
    subtype = {"ogg": "VORBIS", "opus": "OPUS"}.get(form, depth)
    sink, level = io.BytesIO(), None if quality is None else 1 - quality
    try:
        with soundfile.SoundFile(
            sink, "w", rate, samples.shape[1], subtype, format=_CONTAINERS[form], compression_level=level
        ) as clip:
            for at in range(0, len(samples), _BLOCK):
                clip.write(_quantised(samples[at : at + _BLOCK], subtype))
    except soundfile.LibsndfileError as error:
        raise BadValue(f"{samples.shape[1]} channels at {rate} Hz cannot be {form}: {error.error_string}") from None
    data = bytearray(sink.getbuffer())
    if form in ("ogg", "opus"):
        _fix_serial(data)
    elif subtype in ("FLOAT", "DOUBLE") and (peak := data.find(b"PEAK", 0, 128)) > 0:
        data[peak + 12 : peak + 16] = bytes(4)  # a time stamp
    return bytes(data)


def depth_for(subtype: str, form: str) -> str:
    """The depth that keeps what a source of this subtype holds."""
    if subtype not in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
        return "PCM_16"
    return subtype if form == "wav" else "PCM_24"


def exact_depth(samples: np.ndarray) -> str:
    scaled = samples * 32768
    if (scaled == np.clip(np.rint(scaled), -32768, 32767)).all():
        return "PCM_16"
    return "FLOAT" if (samples.astype(np.float32) == samples).all() else "DOUBLE"


def _quantised(samples: np.ndarray, subtype: str) -> np.ndarray:
    """Resampling overshoots on loud clips, and libsndfile would let that wrap around."""
    if not subtype.startswith("PCM"):
        return samples if subtype in ("FLOAT", "DOUBLE") else np.clip(samples, -1, 1)
    bits = int(subtype[4:])
    full = 2 ** (bits - 1)
    whole = np.clip(np.rint(samples.astype(np.float64 if bits > 16 else samples.dtype) * full), -full, full - 1)
    return whole.astype(np.int16) if bits == 16 else whole.astype(np.int32) << (32 - bits)


def _ogg_pages(data: bytes | bytearray) -> Iterator[tuple[int, int]]:
    start = data.find(b"OggS")
    while data[start : start + 4] == b"OggS":
        segments = data[start + 26] if start + 26 < len(data) else 0
        end = start + 27 + segments + sum(data[start + 27 : start + 27 + segments])
        yield start, end
        start = end


def _fix_serial(data: bytearray) -> None:
    """Replace the stream's random serial number, which changes each page's checksum too."""
    for start, end in _ogg_pages(data):
        struct.pack_into("<I", data, start + 14, 1)
        struct.pack_into("<I", data, start + 22, 0)
        # Ogg's CRC is zlib's with all bits mirrored, and without the inversions.
        mirrored = zlib.crc32(data[start:end].translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        data[start + 22 : start + 26] = mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)
