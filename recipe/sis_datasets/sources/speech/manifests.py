"""Opens manifests, and reads their lines or JSON objects as a stream."""

from __future__ import annotations

import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from ...errors import DataError, NotFound
from ...plan.listing import join
from ...transport.source import SourceFile, is_remote
from ..base import Planning
from ..files.compression import open_plain
from ..items import as_damage
from .entries import Wrong

MAX_ENTRY_BYTES = 64 << 20
_TOO_LONG = f"is longer than the limit of {MAX_ENTRY_BYTES >> 20} MiB"
_SPACE = re.compile(r"[\s,]*")


class Manifests:
    """The files that planning has read, by their numbers."""

    def __init__(self, planning: Planning) -> None:
        self.planning = planning
        self.files: list[SourceFile] = []
        self.absent: list[str] = []  # those that would have been read if they had been there
        self._numbers: dict[str, int] = {}

    def number(self, file: SourceFile) -> int:
        if self._numbers.setdefault(file.url, len(self.files)) == len(self.files):
            self.files.append(file)
        return self._numbers[file.url]

    def beside(self, file: SourceFile, name: str) -> SourceFile | None:
        url = join(file.url.rpartition("/")[0] + "/", name)
        with suppress(NotFound):
            for found in self.planning.lister.find([url])[url]:
                return found
        self.absent += [] if is_remote(url) else [url]
        return None

    def place(self, manifest: int, line: int) -> str:
        return f"{self.files[manifest].url}, line {line}"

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
            for number, line in enumerate(iter(partial(stream.readline, MAX_ENTRY_BYTES), b""), 1):
                if len(line) == MAX_ENTRY_BYTES:
                    raise DataError(f"line {number} {_TOO_LONG}")
                if number == 1 and line.startswith((b"\xff\xfe", b"\xfe\xff")):
                    raise DataError("it is UTF-16. Save it as UTF-8")
                if stripped := line.removeprefix(BOM_UTF8).strip():
                    yield number, stripped

    def objects(self, file: SourceFile) -> Generator[tuple[int, dict[str, Any] | Wrong], None, None]:
        """Those of a JSON list or of JSON lines, with the lines that they begin in."""
        with self.open(file) as stream:
            is_list = stream.read(4096).removeprefix(BOM_UTF8).lstrip().startswith(b"[")
        if not is_list:
            yield from ((number, _parsed(line)) for number, line in self.lines(file))
            return
        with self.open(file) as stream:
            yield from _listed(io.TextIOWrapper(stream, "utf-8-sig"))


def _parsed(line: bytes) -> dict[str, Any] | Wrong:
    try:
        text = line.decode()
        return _checked(json.loads(text), text)
    except (ValueError, RecursionError) as error:
        return Wrong(f"it is not JSON in UTF-8: {error}")


def _checked(value: Any, text: str) -> dict[str, Any] | Wrong:
    if "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeError:
            return Wrong("it holds text that is not valid Unicode")
    return value if isinstance(value, dict) else Wrong(f"it is {value!r:.60}, and not a JSON object")


def _listed(stream: io.TextIOBase) -> Iterator[tuple[int, dict[str, Any] | Wrong]]:
    decode, text = json.JSONDecoder().raw_decode, stream.read(1 << 20)
    at = text.index("[") + 1
    line = 1 + text.count("\n", 0, at)
    while True:
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]", at):
            if (text[at + 1 :] + stream.read(4096)).strip():
                raise DataError(f"more follows the end of the JSON list in line {line}")
            return
        try:
            value, end = decode(text, at)
        except (ValueError, RecursionError) as error:
            is_long = len(text) - at > MAX_ENTRY_BYTES
            more = "" if is_long else stream.read(max(len(text) - at, 1 << 20))
            if not more:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                limit = f", or {_TOO_LONG}" if is_long else ""
                raise DataError(f"the entry in line {line} is not JSON{limit}: {cause}") from None
            text, at = text[at:] + more, 0
            continue
        yield line, _checked(value, text[at:end])
        line, at = line + text.count("\n", at, end), end
