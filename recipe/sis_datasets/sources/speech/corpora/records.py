"""A file of text, and what it says of one utterance."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from ....errors import Ambiguous, DataError
from ....transport.source import SourceFile
from ...archives.scan import LocalSpan
from ...base import Reading
from ...files import text
from ...files.base import ENCODING_HINT
from ...files.blocks import is_utf8
from ...files.compression import Plain
from ...items import as_damage
from .names import stem_of

_HEAD_BYTES = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")


class TextRecord(NamedTuple):
    line: int = 0
    text: str | None = None
    audio: Sequence[str] = ()  # the names that its audio may have. With none, that of the text's file
    id: str | None = None  # where the corpus has its own
    recording: str | None = None
    start: float | None = None
    end: float | None = None
    speaker: str | None = None
    channel: int | None = None
    more: dict[str, Any] | None = None  # further columns
    row: dict[str, Any] | None = None  # its fields as they are written, for `audio`
    splits: Sequence[str] | None = None  # where the file's path does not tell
    problem: str | None = None  # makes it a bad row
    dropped: str | None = None


@dataclass
class TextFile:
    name: str  # for messages
    place: str  # where it lies, or would lie unpacked
    span: LocalSpan
    options: dict[str, Any]  # the user's, such as `encoding`

    @property
    def stem(self) -> str:
        return stem_of(self.place)

    @property
    def ending(self) -> str:
        return os.path.splitext(self.place)[1].lower()

    @contextmanager
    def reading(self, **options: Any) -> Iterator[Reading]:
        """For our readers of files. Damage is told with the file's name."""
        with open(self.span.path, "rb", buffering=0) as stream:
            reading = Reading("", SourceFile(self.name, self.span.size), options | self.options)
            reading.read_at = partial(self._read_at, stream.fileno())
            self._check_encoding(reading.read_at)
            try:
                with as_damage(self.name):
                    yield reading
            except DataError as error:
                raise error if self.name in str(error) else error.within(self.name) from None

    def _check_encoding(self, read_at: Callable[[int, int], bytes]) -> None:
        """One `encoding` holds for all files, and one such as cp1252 would turn any bytes into wrong letters."""
        encoding = self.options.get("encoding")
        if not encoding or codecs.lookup(encoding).name.startswith("utf"):
            return
        head = read_at(0, _HEAD_BYTES)
        is_unicode = not head.isascii() and is_utf8(head if len(head) < _HEAD_BYTES else head.rpartition(b"\n")[0])
        if is_unicode or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Ambiguous(f"{self.name} is in Unicode, and not in {encoding}. Save all texts as UTF-8, as with iconv")

    def _read_at(self, descriptor: int, offset: int, size: int) -> bytes:
        return os.pread(descriptor, max(min(size, self.span.size - offset), 0), self.span.offset + offset)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.reading() as reading, Plain(reading) as plain:
            yield plain.stream

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """All, without their ends."""
        with self.open() as stream:
            decoded = io.TextIOWrapper(stream, self.options.get("encoding", "utf-8"), "surrogateescape")
            for number, line in enumerate(text.lines(decoded), 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise DataError(
                        f"line {number}: {ENCODING_HINT}. If the other texts are UTF-8, save this one so too"
                    )
                yield number, line.rstrip("\n")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, stripped."""
        return ((number, line.strip()) for number, line in self.numbered_lines() if line.strip())


RecordReader = Callable[[TextFile], Iterator[TextRecord]]
