"""RETURNN's OggZip: NAME.zip with the clips under NAME/, and their list as a Python literal in NAME.txt."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from ..engine.workers import granted_cpus
from ..errors import DataError, OutputError
from ..outputs import BucketSplit
from ..threads import in_order
from .clips import encoded, file_stem
from .file_format import BucketWriter, FileFormat, NamedBatch
from .file_sink import FileSink
from .names import Naming
from .options import OggZipOptions
from .segments import decimal


def sink(out: Path, **options: Any) -> FileSink:
    return FileSink(OggZip(**options), out)


def first_channels(path: str) -> int:
    """Those of the clip that one of our zips begins with."""
    with open(path, "rb") as file:
        found = re.search(rb"(?s)OggS.{24}(?:OpusHead.|\x01vorbis....)(.)", file.read(4096))
    return found[1][0] if found else 1


class OggZip(OggZipOptions, FileFormat):
    suffix = ".zip"
    threads: int | None = None  # by default one for each CPU

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        return _ZipWriter(source, stem.name, self)

    def identity_of(self, path: Path) -> str | None:
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.comment.decode(errors="replace")
        except zipfile.BadZipFile as error:
            raise OutputError(f"{path} is damaged ({error}). Remove it, and run this again") from None


class _ZipWriter(BucketWriter):
    """A chunk's note has, for each clip, its entry in the list, its offset, its CRC and its size."""

    audio: str

    def __init__(self, source: BucketSplit, stem: str, options: OggZip) -> None:
        self.audio = source.column("audio", "audio_column", options.audio_column)
        self.text = source.column("text", "text_column", options.text_column)
        super().__init__(source, Naming.of(source, options.name_column, options.corpus_name), [self.audio, self.text])
        self.stem, self.threads = stem, options.threads or granted_cpus()

    def _clip(self, row: int, name: str, audio: Any, text: Any) -> tuple[dict[str, Any], bytes]:
        with self.source.at(row, name):
            if not isinstance(text, str):
                raise DataError(f"it needs a text, but its {self.text} is {text!r:.60}")
            data, seconds = encoded(audio, self.source.feature(self.audio), ogg=True)
        return {"text": text, "duration": seconds, "file": f"{file_stem(row, name)}.ogg", "seq_name": name}, data

    def write(self, chunk: NamedBatch, file: BinaryIO, notes: Sequence[Any]) -> Any:
        audio, texts = chunk.batch[self.audio].to_pylist(), chunk.batch[self.text].to_pylist()
        rows = zip(count(chunk.first), chunk.names, audio, texts)
        with closing(in_order(lambda row: self._clip(*row), rows, self.threads)) as clips:
            return [[entry, *_append(file, f"{self.stem}/{entry['file']}", data)] for entry, data in clips]

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        clips = [clip for note in notes for clip in note]
        members = [_member(f"{self.stem}/{entry['file']}", *place) for entry, *place in clips]
        listing = "[\n" + "".join(_literal(**entry) for entry, *_ in clips) + "]\n"
        members.append(_member(f"{self.stem}.txt", *_append(file, f"{self.stem}.txt", listing.encode())))
        with zipfile.ZipFile(file, "w") as archive:
            archive.filelist, archive.comment = members, self.identity.encode()


def _literal(text: str, duration: float, file: str, seq_name: str) -> str:
    return f"{{'text': {text!r}, 'duration': {decimal(duration)}, 'file': {file!r}, 'seq_name': {seq_name!r}}},\n"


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
