"""A look at the first files, so that planning fails on what no task could read."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import DataError
from ...plan.found import Found, Item
from ...transport.source import is_remote
from ..base import Builder, Planning, Reading
from ..items import as_damage, read_item
from . import tar
from .base import HeldBytes
from .builders import builder_of
from .compression import Plain
from .planned import by_ranges, reading_for

_HEAD_BYTES = 64 << 10
_TRIED_UNDER_SKIP = 8
_KNOWN = {
    rb"PAR1": "Parquet",
    rb"ARROW1|\xff{4}": "Arrow",
    rb"(?s:.{257})ustar": "a tar",
    rb"RIFF....WAVE|fLaC\0|OggS\0|ID3[\2-\4]": "audio",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
}
_NAMES = {"parquet": "Parquet", "arrow": "Arrow", "webdataset": "a tar", "json": "JSON", "csv": "CSV", "text": "text"}


def _what(head: bytes) -> str | None:
    return next((name for pattern, name in _KNOWN.items() if re.match(pattern, head)), None)


def _is_text(head: bytes) -> bool:
    return _what(head) in (None, "a web page")


_FITS: dict[str, Callable[[bytes], bool]] = {
    "parquet": lambda head: head.startswith(b"PAR1"),
    "arrow": lambda head: _what(head) == "Arrow" or b"\0" in head[2:4],  # old streams begin with a length
    "webdataset": lambda head: tar.is_header(head[:512]) or _what(head) == "a tar",
    "json": lambda head: _is_text(head) and (not head.strip() or bool(re.search(rb"(?m)^\W*[{\[]", head))),
    "csv": lambda head: _what(head) is None and not re.match(rb'\s*\[?\s*\{\s*"[^"]*"\s*:', head),
    "text": _is_text,
}


def check_format(found: Found, options: Mapping[str, Any], planning: Planning) -> None:
    """Where bad rows are skipped, one file of another kind is only damaged, and several are a wrong builder."""
    listed = (file for items in found.splits.values() for file in islice(items, planning.spec.max_files))
    files = list(listed if planning.spec.skip_bad_rows else islice(listed, 1))
    tried = files[:: max(len(files) // _TRIED_UNDER_SKIP, 1)]
    heads = []
    for file in tried if found.builder in _FITS and "encoding" not in options else ():
        heads.append(_head(file, found.builder, planning))
        if not heads[-1] or _FITS[found.builder](heads[-1]):
            return
    if heads and (_what(heads[0]) or builder_of(files[0].url) != found.builder or not planning.spec.skip_bad_rows):
        what = _what(heads[0]) or f"something else: it begins with {heads[0][:24]!r}"
        raise DataError(f"{files[0].url} is not {_NAMES[found.builder]}, but {what}")


def _head(file: Item, builder: str, planning: Planning) -> bytes:
    """Empty if it cannot be had. A remote file is taken at its name, which saves a request."""
    if not file.size or file.url.startswith("pipe:") or (is_remote(file.url) and builder_of(file.url) == builder):
        return b""
    try:
        with as_damage(file.url), by_ranges(file, planning) as stream:
            stored = stream.read(_HEAD_BYTES)
            with Plain(Reading("", file, read_at=HeldBytes(stored))) as plain:
                return plain.stream.read(1024)
    except DataError:
        return b""


def read_first_rows(source: Builder, found: Found, options: Mapping[str, Any], planning: Planning) -> None:
    """Raises what no `on_error` could skip, such as a missing module or a filter on a column that is not there."""
    first = next((item for items in found.splits.values() for item in items), None)
    if first is None or first.size is None or is_remote(first.url):
        return
    reading = reading_for(first, options, planning)
    reading.threads, reading.scratch = 1, Path()
    with closing(read_item(source, reading)) as pieces:
        any(map(len, islice(pieces, 2)))
