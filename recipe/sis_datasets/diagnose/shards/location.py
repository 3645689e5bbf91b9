"""A folder of somebody's shards, local or remote, read by ranges."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from ...errors import NotFound
from ...plan.listing import Lister, join
from ...transport.reader import Download
from ...transport.source import SourceFile, is_remote
from ...transport.spool import Spool
from ...transport.stream import RangeFile


class Location:
    def __init__(self, lister: Lister, base: str) -> None:
        self.lister, self.base = lister, base.rstrip("/") or "/"
        self.remote = is_remote(base)

    def url(self, name: str) -> str:
        return f"{self.base}/{name}" if name else self.base

    def below(self, name: str) -> Location:
        return Location(self.lister, self.url(name))

    @cached_property
    def names(self) -> list[str]:
        """All files below the folder. Plain HTTP cannot list, so there it has none."""
        if self.base.startswith("http"):
            return []
        if not self.remote:
            found = []
            for parent, folders, names in os.walk(self.base):
                folders[:] = [folder for folder in folders if not folder.startswith(".")]
                found += [
                    os.path.join(parent, name)[len(self.base) + 1 :] for name in names if not name.startswith(".")
                ]
            return sorted(found)
        pattern = join(self.base, "**")
        return [file.url[len(self.base) + 1 :] for file in self.lister.find([pattern])[pattern]]

    def text(self, name: str) -> str | None:
        return self.lister.text(self.url(name))

    def file(self, name: str) -> SourceFile | None:
        if not self.remote and not os.path.isfile(self.url(name)):
            return None
        try:
            return next(iter(self.lister.find([self.url(name)])[self.url(name)]), None)
        except NotFound:
            return None

    def open(self, file: SourceFile) -> BinaryIO:
        if not self.remote:
            return open(file.url, "rb", buffering=0)
        return cast(BinaryIO, RangeFile(Download(self.lister.client, file.url, file.size).read, file.size or 0))

    def open_arrow(self, file: SourceFile, *, mapped: bool = False) -> Any:
        if self.remote:
            return pa.PythonFile(self.open(file), "r")
        return pa.memory_map(file.url) if mapped and file.size else pa.OSFile(file.url)

    @contextmanager
    def on_disk(self, file: SourceFile) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as scratch:
            yield Spool(self.lister.client, Path(scratch)).fetch(file).path
