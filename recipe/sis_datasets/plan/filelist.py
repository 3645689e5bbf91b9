"""A split's files by column, as the plan stores them. Objects are made only for the files that are reached."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..transport.source import SourceFile


class Columns(NamedTuple):
    prefix: str
    names: list[str]
    sizes: list[int | None]
    stamps: list[str | None]
    numbers: list[int]
    extras: list[Any] | None

    @classmethod
    def of(cls, sources: list[SourceFile], numbers: Sequence[int]) -> Columns:
        chosen = sources if len(numbers) == len(sources) else [sources[number] for number in numbers]
        urls, sizes, stamps, extras = (list(map(itemgetter(field), chosen)) for field in (0, 1, 2, 4))
        prefix = os.path.commonprefix([min(urls), max(urls)]) if urls else ""
        names = list(map(itemgetter(slice(len(prefix), None)), urls))
        return cls(prefix, names, sizes, stamps, list(numbers), extras if any(extras) else None)


class FileList:
    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = Columns(*columns)
        self.numbers, self.sizes = self._columns.numbers, self._columns.sizes

    def weights(self) -> list[int | None]:
        extras = self._columns.extras
        return [(extra or {}).get("weight", size) for size, extra in zip(self.sizes, extras)] if extras else self.sizes

    def are_local(self) -> bool:
        return self._columns.prefix.startswith("/")

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> SourceFile:
        prefix, names, sizes, stamps, numbers, extras = self._columns
        return SourceFile(
            prefix + names[index], sizes[index], stamps[index], numbers[index], extras[index] if extras else None
        )

    def __iter__(self) -> Iterator[SourceFile]:
        return self.between(0, len(self))

    def between(self, start: int, stop: int) -> Iterator[SourceFile]:
        return map(self.__getitem__, range(start, stop))
