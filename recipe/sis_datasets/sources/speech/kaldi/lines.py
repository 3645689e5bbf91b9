"""Kaldi's files, whose lines are a key and a value. Arrow splits them, and their texts wait on disk."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns import buffers
from ....threads import in_order
from ....transport.source import SourceFile
from ...files.blocks import Block, as_array, is_utf8
from ...files.lines import Lines
from ..manifests import Manifests

_PARSERS = 2


class TextSpool:
    """Texts by their numbers. Memory holds only their offsets."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)
        self._file.write(b" ")  # an empty file cannot be mapped
        self._ends = [np.ones(1, np.int64)]
        self._mapped: tuple[mmap.mmap, pa.Array] | None = None

    def close(self) -> None:
        self._file.close()

    def append(self, texts: pa.Array) -> None:
        """A null becomes an empty text."""
        offsets = buffers.offsets_of(texts).astype(np.int64)
        self._ends.append(offsets[1:] + (self._file.tell() - offsets[0]))
        if offsets[-1]:
            self._file.write(texts.buffers()[2][offsets[0] : offsets[-1]])
        self._mapped = None

    def _array(self) -> pa.Array:
        if not self._mapped:
            self._file.flush()
            self._ends = [np.concatenate(self._ends)]
            memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            parts = [None, pa.py_buffer(self._ends[0]), pa.py_buffer(memory)]
            self._mapped = memory, pa.Array.from_buffers(pa.large_string(), len(self._ends[0]) - 1, parts)
        return self._mapped[1]

    def release(self) -> None:
        """What has been read would count as our memory."""
        if self._mapped:
            self._mapped[0].madvise(mmap.MADV_DONTNEED)

    def __getitem__(self, numbers: range) -> pa.Array:
        self.release()
        return self._array()[numbers.start : numbers.stop]

    def take(self, numbers: np.ndarray) -> pa.Array:
        """Null for a number below 0."""
        return self._array().take(buffers.numbers(np.maximum(numbers, 0), numbers >= 0))


class SplitLines(NamedTuple):
    """The lines of a block that are not blank."""

    places: np.ndarray
    raw: pa.Array  # without the spaces around them
    words: pa.Array  # a list for each, in which what is no UTF-8 is replaced
    garbled: np.ndarray

    @classmethod
    def of(cls, block: Block, most_splits: int | None) -> SplitLines:
        found = Lines.of(block)
        raw, places = pc.ascii_trim_whitespace(as_array(found.data, found.ends)), found.places
        if not (filled := np.diff(buffers.offsets_of(raw)) > 0).all():
            raw, places = raw.filter(buffers.numbers(filled)), places[filled]
        texts, garbled = raw, np.zeros(len(raw), bool)
        if not is_utf8(found.data):
            given = raw.view(pa.binary()).to_pylist()
            mended = [line.decode(errors="replace").encode() for line in given]
            garbled = np.array([line != other for line, other in zip(given, mended)])
            texts = buffers.joined(pa.string(), list(map(len, mended)), b"".join(mended))
        return cls(places, raw, pc.ascii_split_whitespace(texts, max_splits=most_splits), garbled)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(buffers.offsets_of(self.words))

    def word(self, index: int) -> pa.Array:
        """Null where a line has fewer."""
        there = self.counts > index
        return self.words.values.take(buffers.numbers((buffers.offsets_of(self.words)[:-1] + index) * there, there))


class KeyedFile(NamedTuple):
    """One file's records. Their numbers run through all files of a split."""

    manifest: int
    records: range
    places: np.ndarray
    garbled: np.ndarray
    more: list[Any]  # for each block, what its reader has found besides


class Records:
    def __init__(self, manifests: Manifests) -> None:
        self.manifests = manifests
        self.keys, self.values = TextSpool(manifests.planning.tables), TextSpool(manifests.planning.tables)
        self._count = 0

    def close(self) -> None:
        self.keys.close()
        self.values.close()

    def release(self) -> None:
        self.keys.release()
        self.values.release()

    def read(self, file: SourceFile | None, fields: Callable[[SplitLines], Any] | None = None) -> KeyedFile:
        """:param fields: for a file whose value is one word. It reads the words after that"""

        def parse(block: Block) -> tuple[SplitLines, pa.Array, pa.Array, Any]:
            lines = SplitLines.of(block, None if fields else 1)
            return lines, lines.word(0), lines.word(1), fields and fields(lines)

        first, places, garbled, more = self._count, [np.empty(0, np.int64)], [np.empty(0, bool)], []
        for lines, keys, values, found in in_order(parse, self.manifests.blocks(file) if file else (), _PARSERS):
            self.keys.append(keys)
            self.values.append(values)
            self._count += len(keys)
            places.append(lines.places)
            garbled.append(lines.garbled)
            more.append(found)
        number = self.manifests.number(file) if file else -1
        return KeyedFile(number, range(first, self._count), np.concatenate(places), np.concatenate(garbled), more)


def first_alike(keys: pa.Array) -> np.ndarray:
    """For each key, the index of the first that equals it."""
    return positions(keys, keys)


def positions(wanted: pa.Array, keys: pa.Array) -> np.ndarray:
    """The index of each wanted key's first occurrence among `keys`, or -1."""
    # Kaldi asks for sorted files with the same keys, which need no table of them in memory.
    if wanted.equals(keys) and not keys.null_count and buffers.unpack(pc.less(keys[:-1], keys[1:]), 1).all():
        return np.arange(len(keys))
    found = pc.index_in(wanted, keys)
    valid = buffers.valid_mask(found)
    return np.where(True if valid is None else valid, buffers.values_of(found, np.int32), -1).astype(np.int64)
