"""RETURNN's OggZip: NAME.zip with the clips under NAME/, and their list as a Python literal in NAME.txt."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from ..audio import Transcode, codec
from ..audio.value import AudioValue
from ..columns.features import AUDIO, Feature, kind
from ..errors import DataError
from ..sources.outputs.stored import Stored
from .base import BucketPart, Chunk, Exporter

_TO_OGG = Transcode(format="ogg", duration_column="seconds")


@dataclass
class OggZip(Exporter):
    audio_column: str | None = None
    text_column: str | None = None
    name_column: str | None = None
    threads: int = 1
    suffix = ".zip"

    def part(self, source: Stored, target: Path) -> BucketPart:
        return _Part(source, target.stem, self)

    def identity_of(self, path: Path) -> str | None:
        with zipfile.ZipFile(path) as archive:
            return archive.comment.decode()


class _Part(BucketPart):
    def __init__(self, source: Stored, stem: str, options: OggZip) -> None:
        self.audio = source.column("audio", "audio_column", options.audio_column)
        self.text = source.column("text", "text_column", options.text_column)
        super().__init__(source, source.column("name", "name_column", options.name_column), [self.audio, self.text])
        self.stem, self.threads = stem, options.threads

    def _clip(self, row: int, name: str, values: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
        audio, text, feature = values[self.audio], values[self.text], self.source.features[self.audio]
        with self.source.at(row, name):
            if audio is None or not isinstance(text, str):
                raise DataError(f"it needs a text, not {text!r:.60}" if audio else "its audio is null")
            data, seconds = _ogg(audio, feature if kind(feature) == "Audio" else AUDIO)
        # The row's number keeps paths apart, so that the name can be cut down to harmless characters.
        file = f"{row:08d}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[-80:]}.ogg"
        return {"text": text, "duration": seconds, "file": file, "seq_name": name}, data

    def write(self, chunk: Chunk, file: BinaryIO, notes: Sequence[Any]) -> Any:
        with ThreadPoolExecutor(self.threads) as pool:
            clips = pool.map(self._clip, count(chunk.first), chunk.names, chunk.batch.to_pylist())
            return [[entry, *_append(file, f"{self.stem}/{entry['file']}", data)] for entry, data in clips]

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        clips = [clip for note in notes for clip in note]
        members = [_member(f"{self.stem}/{entry['file']}", *place) for entry, *place in clips]
        listing = "[\n" + "".join(f"{entry!r},\n" for entry, *_ in clips) + "]\n"
        members.append(_member(f"{self.stem}.txt", *_append(file, f"{self.stem}.txt", listing.encode())))
        with zipfile.ZipFile(file, "w") as archive:
            archive.filelist, archive.comment = members, self.identity.encode()


def _ogg(value: Any, feature: Feature) -> tuple[bytes, float]:
    audio = AudioValue.of(value, feature)
    clip = audio.clip()
    as_cast = (feature.get("sampling_rate", clip.samplerate), feature.get("num_channels", clip.channels))
    if codec.form_of(clip) in ("ogg", "opus") and as_cast == (clip.samplerate, clip.channels):
        return audio.data(), clip.frames / clip.samplerate
    result = _TO_OGG({"audio": audio})
    return result["audio"]["bytes"], result["seconds"]


def _member(name: str, offset: int, crc: int, size: int) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)  # dated 1980, so that the bytes never differ
    info.external_attr = 0o100644 << 16
    info.header_offset, info.CRC, info.file_size, info.compress_size = offset, crc, size, size
    return info


def _append(file: BinaryIO, name: str, data: bytes) -> tuple[int, int, int]:
    """`ZipFile.writestr` would write a header that is wrong at first, which a twin process could publish."""
    place = file.tell(), zlib.crc32(data), len(data)
    file.writelines([_member(name, *place).FileHeader(), data])
    return place
