"""The local files that rows name by path, and that their results may therefore depend on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import xxhash

from ..columns import roles
from ..columns.digests import from_bytes, no_digests
from ..columns.features import MEDIA, STRING, Feature, Features, holds, kind, list_of, value
from ..columns.media import lacks_bytes, paths_in
from ..columns.rows import ROW_BITS, Rows
from ..reach.paths import folders_among
from ..spec import Spec
from ..transport.source import is_remote
from .base import ParentColumns
from .file_recorder import FileRecorder
from .units import FileStamps

_NAME = re.compile(r"[^\n\0]{1,1000}")
_ENDING = re.compile(r"\.[A-Za-z]\w{1,6}")
_TEXTS = (STRING, value("large_string"), list_of(STRING))
_TRIED_ROWS, _TRIED_UNITS, _MOST_ENDINGS, _MANY_STRINGS = 8, 20, 20, 2000
# Code with none of these in its names most likely wants only the path, which is no reason to read terabytes.
_OPENS = re.compile(r"(?i)open|read|load|audio|image|video|soundfile|info|subprocess|system|transcode")


class NamedFiles:
    def __init__(self, spec: Spec, recorder: FileRecorder, parent_columns: ParentColumns | None) -> None:
        """:param parent_columns: has the columns, if the rows only refer to it"""
        self._spec, self._recorder, self._parent = spec, recorder, parent_columns
        self._known: dict[tuple[str, str], tuple[list[tuple[str, str]], int]] = {}

    def note(self, rows: Rows, source: str) -> FileStamps | None:
        """:param source: the file that the rows are from"""
        items, stamps, paths = rows.places >> ROW_BITS, None, set[str]()
        for named, hashing in self._named(rows, source):
            self._recorder.note_named(((int(items[row]), path) for row, path in named), hashing=hashing)
            versions = (self._recorder.version_of(path) for _, path in named)
            digests = (xxhash.xxh3_128_digest(repr([v.url, v.size, v.digest or v.stamp]).encode()) for v in versions)
            stamps = no_digests(len(rows)) if stamps is None else stamps
            np.add.at(stamps, np.array([row for row, _ in named], int), from_bytes(b"".join(digests)))
            paths.update(path for _, path in named)
        return None if stamps is None else FileStamps(rows.places, stamps, frozenset(map(os.path.abspath, paths)))

    def _named(self, rows: Rows, source: str) -> Iterator[tuple[list[tuple[int, str]], bool]]:
        """For each column that names files: its rows' numbers with their paths, and whether those are to be hashed."""
        for name, feature in self._features(rows).items():
            if feature in _TEXTS and name in self._spec.path_columns:
                yield list(self._paths(rows, name, feature, "", "")), True
                continue
            if not self._parent and _has_bare_paths(rows, name):
                yield list(self._paths(rows, name, feature, "", "")), True
            for field in self._mentioned_in(name, feature) if name in self._mentioned else ():
                for folder, ending in self._ways(rows, field, os.path.dirname(source)):
                    yield list(self._paths(rows, field, STRING, folder, ending)), self._opens

    def _mentioned_in(self, name: str, feature: Feature) -> Iterator[str]:
        """The column itself or its fields, if they hold text or whole numbers and the code has their names."""
        if feature in _TEXTS or (kind(feature) == "Value" and "int" in feature["dtype"]):
            yield name
        for field in sorted(feature.keys() & self._mentioned) if kind(feature) == "struct" else ():
            yield from self._mentioned_in(f"{name}.{field}", feature[field])

    def _features(self, rows: Rows) -> Features:
        return self._parent.features if self._parent else rows.features

    def _cells(self, rows: Rows, name: str) -> list[Any]:
        column = roles.path_of(name, self._features(rows))[0]
        values = self._parent.column(rows.table, column) if self._parent else rows.table[column]
        return roles.values({column: values}, name, self._features(rows)).to_pylist()

    def _paths(self, rows: Rows, column: str, feature: Feature, folder: str, ending: str) -> Iterator[tuple[int, str]]:
        start = os.path.abspath(folder)
        for row, cell in enumerate(self._cells(rows, column)):
            paths = _texts(cell) if feature in _TEXTS else paths_in(cell, feature)
            yield from ((row, os.path.join(start, path + ending)) for path in paths if not is_remote(path))

    @cached_property
    def _mentioned(self) -> set[str]:
        """The strings in the user's code and its arguments. A text column counts only if it is among them."""
        return set[str]().union(*(reach.strings for reach in self._spec.reach.values()))

    @cached_property
    def _opens(self) -> bool:
        return any(_OPENS.search(name) for reach in self._spec.reach.values() for name in reach.names)

    @cached_property
    def _folders(self) -> list[str]:
        return folders_among({text for text in self._mentioned if "/" in text or len(self._mentioned) < _MANY_STRINGS})

    def _ways(self, rows: Rows, column: str, beside: str) -> list[tuple[str, str]]:
        """The folders and endings with which the column's texts name files."""
        known, tries = self._known.get((column, beside), ([], 0))
        if known or tries == _TRIED_UNITS:
            return known
        cells = self._cells(rows.slice(0, min(len(rows), _TRIED_ROWS)), column)
        names = [text for cell in cells for text in _texts(cell) if _NAME.fullmatch(text)]
        for ending in ["", *sorted(filter(_ENDING.fullmatch, self._mentioned))[:_MOST_ENDINGS]]:
            files = [name + ending for name in names if _ENDING.fullmatch(os.path.splitext(name + ending)[1])]
            folders = (*self._folders, beside, os.path.join(beside, "clips"))
            found = (each for each in folders if any(os.path.isfile(os.path.join(each, file)) for file in files))
            known += [(folder, ending) for folder in islice(found, 1)]
        self._known[column, beside] = known, tries + 1
        return known


def _has_bare_paths(rows: Rows, column: str) -> bool:
    feature = rows.features[column]
    return holds(feature, MEDIA) and any(lacks_bytes(chunk, feature) for chunk in rows.table[column].chunks)


def _texts(cell: Any) -> list[str]:
    return [str(text) for text in (cell if isinstance(cell, list) else [cell]) if text not in (None, "")]
