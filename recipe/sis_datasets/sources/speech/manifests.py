"""Opens manifests, and reads their lines or JSON objects as a stream."""

from __future__ import annotations

import io
import json
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from ...errors import DataError, NotFound
from ...plan import local
from ...plan.listing import join
from ...redact import public_name, redact
from ...store.versions import FileVersion
from ...transport.reader import Download
from ...transport.source import SourceFile, is_remote
from ..base import Planning, Reading
from ..files.blocks import Block, blocks
from ..files.compression import open_plain
from ..files.json import values as json_values
from ..items import as_damage
from .entries import Wrong, place_of

MAX_ENTRY_BYTES = 64 << 20


class Manifests:
    """The files that planning has read, by their numbers."""

    def __init__(self, planning: Planning) -> None:
        self.planning = planning
        self.files: list[SourceFile] = []
        self.names: list[str] = []
        self.absent: list[str] = []  # those that would have been read if they had been there
        self.text_files: list[FileVersion] = []  # that entries name, also those that are not there
        self._numbers: dict[str, int] = {}

    def number(self, file: SourceFile) -> int:
        if self._numbers.setdefault(file.url, len(self.files)) == len(self.files):
            self.files.append(file)
            self.names.append(file.url)
        return self._numbers[file.url]

    def beside(self, file: SourceFile, name: str) -> SourceFile | None:
        url = join(file.url.rpartition("/")[0] + "/", name)
        with suppress(NotFound):
            for found in self.planning.lister.find([url])[url]:
                return found
        self.absent += [] if is_remote(url) else [url]
        return None

    def place(self, manifest: int | str, line: int) -> str:
        return place_of(self.names, manifest, line)

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[BinaryIO]:
        try:
            with as_damage(file.url), open_plain(self.planning.spool.fetch(file).path) as stream:
                yield stream
        except DataError as error:
            raise error if file.url in str(error) else error.within(file.url) from None

    def lines(self, file: SourceFile) -> Iterator[tuple[int, bytes]]:
        """Those that are not blank, stripped, with their numbers from 1."""
        with self.open(file) as stream:
            text = io.TextIOWrapper(stream, "latin-1")  # for its line ends. One line that is no UTF-8 is one bad row
            for number, line in enumerate(iter(partial(text.readline, MAX_ENTRY_BYTES), ""), 1):
                if len(line) == MAX_ENTRY_BYTES:
                    raise DataError(f"line {number} is longer than the limit of {MAX_ENTRY_BYTES >> 20} MiB")
                if number == 1 and line.startswith(("\xff\xfe", "\xfe\xff")):
                    raise DataError("it is UTF-16. Save it as UTF-8")
                if stripped := line.encode("latin-1").removeprefix(BOM_UTF8).strip():
                    yield number, stripped

    def blocks(self, file: SourceFile) -> Iterator[Block]:
        with self.open(file) as stream:
            if stream.read(2) in (BOM_UTF16_LE, BOM_UTF16_BE):
                raise DataError("it is UTF-16. Save it as UTF-8")
            yield from blocks(Reading(self.planning.spool.fetch(file).path, file._replace(extra=None)))

    def objects(self, file: SourceFile) -> Generator[tuple[int, dict[str, Any] | Wrong], None, None]:
        """Those of a JSON list or of JSON lines, with the lines that they begin in."""
        with self.open(file) as stream:
            is_lines = json_values.is_lines(stream.read(1 << 16).decode(errors="replace"))
        if is_lines:
            yield from ((number, _parsed(line)) for number, line in self.lines(file))
            return
        with self.open(file) as stream:
            values = json_values.rows_by_line(io.TextIOWrapper(stream, "utf-8-sig"))
            yield from ((number, _checked(value, may_be_broken=True)) for number, value in values)

    def text_file(self, candidates: list[str]) -> str:
        """The words in the first of these files that is there."""
        for url in candidates:
            file = self.described(url)
            self.text_files.append(FileVersion(public_name(url), *(file[1:3] if file else ())))
            if not file:
                continue
            try:
                return " ".join(line.decode() for _, line in self.lines(file))
            except (DataError, UnicodeError) as error:
                raise Wrong(f"its text file {public_name(url)} cannot be read: {redact(str(error))}") from None
            finally:
                self.planning.spool.release(file)
        raise Wrong(f"it has no text: there is no {' and no '.join(map(public_name, candidates))}")

    def described(self, url: str) -> SourceFile | None:
        if not is_remote(url):
            return None if "\0" in url else local.describe(url)
        with suppress(NotFound):
            url = self.planning.lister.pinned(url)
            return SourceFile(url, *Download(self.planning.lister.client, url).describe())
        return None


def _parsed(line: bytes) -> dict[str, Any] | Wrong:
    try:
        return _checked(json_values.parse(line.decode()), may_be_broken=b"\\ud" in line or b"\\uD" in line)
    except ValueError as error:
        return Wrong(f"it is not JSON in UTF-8: {error}")


def _checked(value: Any, *, may_be_broken: bool) -> dict[str, Any] | Wrong:
    if may_be_broken:
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeError:
            return Wrong("it holds text that is not valid Unicode")
    return value if isinstance(value, dict) else Wrong(f"it is {value!r:.60}, and not a JSON object")
