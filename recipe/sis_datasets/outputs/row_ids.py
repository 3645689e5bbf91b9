"""
Which row is which. A row's id is its corpus, its name and its repeat. The name is in a column, and the rest is here.

A view keeps that in hidden columns, and a plain copy of a view in the metadata of its batches.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..store.reader import Damage

CORPUS_NUMBER, REPEAT, ORIGIN = "__corpus__", "__copy__", "__origin__"  # the hidden columns
HIDDEN = CORPUS_NUMBER, REPEAT, ORIGIN  # in the order of the fields of `RowIds`
UNKNOWN = np.iinfo(np.int64).min  # as an origin: the row may be a repeat, but a function has hidden of which

_KEY = "sis_datasets_{}"
_TYPES = dict(zip(HIDDEN, ("<i4", "<i4", "<i8")))


class RowIds(NamedTuple):
    corpus: np.ndarray  # its number among the split's corpora
    repeat: np.ndarray  # 0 for NAME, 1 for NAME~2, and so on
    origin: np.ndarray  # equal for a row and its repeats

    @classmethod
    def joined(cls, parts: Sequence[RowIds]) -> RowIds:
        empty = [np.empty(0, dtype) for dtype in _TYPES.values()]
        return cls(*(np.concatenate(arrays) for arrays in zip(empty, *parts)))

    def at(self, rows: slice | np.ndarray) -> RowIds:
        return RowIds(*(array[rows] for array in self))

    def with_hidden(self, found: dict[str, np.ndarray]) -> RowIds:
        """With the stored values in place of these."""
        return RowIds(*(found.get(name, own).astype(_TYPES[name], copy=False) for name, own in zip(HIDDEN, self)))

    def hidden(self, names: Collection[str]) -> dict[str, np.ndarray]:
        return {name: array for name, array in zip(HIDDEN, self) if name in names}


def first_origin(content: str) -> int:
    """That of a shard's first row, from which the others count on."""
    return xxhash.xxh3_64_intdigest(content.encode(errors="surrogateescape")) >> 2


def encode(ids: RowIds, names: Collection[str]) -> dict[bytes, bytes]:
    """For a batch's metadata. zlib's checksum guards the values, since they are read without the rest of the batch."""
    packed = {name: zlib.compress(array.astype(_TYPES[name]).tobytes(), 1) for name, array in ids.hidden(names).items()}
    return {_KEY.format(name).encode(): base64.b64encode(data) for name, data in packed.items()}


def decode(metadata: Any) -> dict[str, np.ndarray]:
    keys = {name: _KEY.format(name).encode() for name in HIDDEN}
    try:
        return {
            name: np.frombuffer(zlib.decompress(base64.b64decode(metadata[key])), _TYPES[name])
            for name, key in keys.items()
            if metadata and key in metadata
        }
    except (ValueError, zlib.error):
        raise Damage("changed bytes", "the ids of a batch's rows are damaged") from None


def full_name(prefix: str, name: Any, repeat: int) -> str:
    """A row's name in every export, such as ``own/u17~2``."""
    return f"{prefix}{name}~{repeat + 1}" if repeat else f"{prefix}{name}"


def full_names(prefixes: Sequence[str], names: Sequence[Any], corpus: np.ndarray, repeat: np.ndarray) -> list[Any]:
    """As `full_name`, with the number of each row's corpus. What is neither text nor a whole number stays as it is."""
    return [
        full_name(prefixes[number], name, count) if type(name) in (str, int) else name
        for number, name, count in zip(corpus.tolist(), names, repeat.tolist())
    ]


def occurrences(values: np.ndarray) -> np.ndarray | None:
    """For each value, how many equal ones come before it. None if all are distinct."""
    ascending = np.sort(values)
    begins = np.append(True, ascending[1:] != ascending[:-1])
    if begins.all():
        return None
    del ascending
    counts, steps = np.empty(len(values), np.int64), np.arange(len(values))
    counts[np.argsort(values, kind="stable")] = steps - np.maximum.accumulate(steps * begins)
    return counts


def numbered_repeats(stored: np.ndarray, origins: np.ndarray, prefixes: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """
    The repeats of newly chosen rows. A row keeps its own where it first occurs, and then gets ones that are free.

    :param stored: equal for references to one row of one shard
    :param prefixes: equal for rows whose names have the same prefix
    """
    if not repeats.any():
        counts = occurrences(stored + prefixes)
        return repeats if counts is None else counts
    _, rows = np.unique(stored + prefixes, return_inverse=True)
    earlier = occurrences(rows * (int(repeats.max()) + 1) + repeats)
    if earlier is None:
        return repeats
    _, names = np.unique(np.where(origins == UNKNOWN, stored, origins) + prefixes, return_inverse=True)
    highest = np.zeros(names.max() + 1, np.int64)
    np.maximum.at(highest, names, repeats)
    again, repeats = np.flatnonzero(earlier), repeats.copy()
    turns = occurrences(names[again])
    repeats[again] = highest[names[again]] + 1 + (0 if turns is None else turns)
    return repeats
