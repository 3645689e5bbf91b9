"""`split="train+dev[:10%]"`: which files, and which of their rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ..errors import SpecError
from ..transport.source import SourceFile
from .found import Found

# A file's row count; with False, only if it is known without reading the file.
Count = Callable[[SourceFile, bool], "int | None"]


class SplitSlice(NamedTuple):
    name: str
    start: str
    stop: str


def parse(split: str) -> list[SplitSlice]:
    parts = [re.fullmatch(r"\s*([\w.-]+)(?:\[(-?\d+%?|):(-?\d+%?|)\])?\s*", text) for text in split.split("+")]
    if not all(parts):
        raise SpecError(f"split={split!r} is not understood. Examples: 'train', 'train+dev', 'train[:5]', 'test[10%:]'")
    return [SplitSlice(*part.groups("")) for part in parts if part]


def needed(split: str | None, available: list[str], where: str) -> list[str]:
    names = [part.name for part in parse(split)] if split else available
    if names == ["all"] and "all" not in available:
        return available
    if unknown := [name for name in names if name not in available]:
        raise SpecError(f"{where}: there is no split {unknown[0]!r}, only {available}")
    return list(dict.fromkeys(names))


def select(found: Found, split: str, count: Count) -> None:
    parts = parse(split)
    if [part.name for part in parts] == ["all"] and "all" not in found.splits:
        parts = [parts[0]._replace(name=name) for name in found.splits]
    files: list[SourceFile] = []
    slices: list[list[int | None]] = []
    for part in parts:
        kept, start, stop = _sliced(found.splits[part.name], part, count)
        slices.append([len(files), len(files) + len(kept), start, stop])
        files += kept
    found.splits, found.is_dict = {split if len(parts) > 1 else parts[0].name: files}, False
    found.slices = slices if any(part.start or part.stop for part in parts) else None


def _sliced(files: list[SourceFile], part: SplitSlice, count: Count) -> tuple[list[SourceFile], int, int | None]:
    if not part.start and not part.stop:
        return files, 0, None
    relative = any(mark in part.start + part.stop for mark in "%-")
    total = sum(count(file, True) or 0 for file in files) if relative else 0

    def row(text: str) -> int:
        number = int(text.rstrip("%"))
        if text.endswith("%") and abs(number) > 100:
            raise SpecError(f"{part.name}: {text} is not a percentage")
        number = round(number * total / 100) if text.endswith("%") else number
        return max(total + number, 0) if text.startswith("-") else number

    start, stop = row(part.start or "0"), row(part.stop) if part.stop else None
    while len(files) > 1 and start and (rows := count(files[0], False)) is not None and rows <= start:
        files, start, stop = files[1:], start - rows, None if stop is None else max(stop - rows, 0)
    return files, start, stop
