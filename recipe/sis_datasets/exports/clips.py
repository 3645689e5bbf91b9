"""Stored media as files."""

from __future__ import annotations

import re
from typing import Any

from ..audio import Transcode, codec
from ..audio.value import AudioValue
from ..columns.features import AUDIO, Feature, kind
from ..errors import DataError

_SIGNATURES = {
    "wav": rb"(RIFF|RF64)....WAVE",
    "flac": rb"fLaC",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "sph": rb"NIST_1A",
    "m4a": rb"....ftypM4A",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_SIGNED = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()), re.S)


def extension(data: bytes | memoryview, path: str | None) -> str:
    """The bytes count before the path, which a function may have left as it was."""
    signed = _SIGNED.match(data)
    if signed and signed.lastgroup:
        return signed.lastgroup
    named = re.search(r"\.([A-Za-z0-9]{1,5})\Z", path or "")
    return named[1].lower() if named else "bin"


def file_stem(row: int, name: str) -> str:
    """The row's number keeps paths apart, so that the name can be cut down to harmless characters."""
    return f"{row:08d}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[-80:]}"


def encoded(value: Any, feature: Feature, *, ogg: bool = False) -> tuple[bytes, float]:
    """A clip's bytes and seconds. They are copied, unless a cast or `ogg` asks for another form."""
    if value is None:
        raise DataError("its audio is null")
    feature = feature if kind(feature) == "Audio" else AUDIO
    audio = AudioValue.of(value, feature)
    clip = audio.clip()
    as_cast = (feature.get("sampling_rate", clip.samplerate), feature.get("num_channels", clip.channels))
    if as_cast == (clip.samplerate, clip.channels) and (not ogg or codec.form_of(clip) in ("ogg", "opus")):
        return audio.data(), clip.frames / clip.samplerate
    result = Transcode(format="ogg" if ogg else None, duration_column="seconds")({"audio": audio})
    return result["audio"]["bytes"], result["seconds"]
