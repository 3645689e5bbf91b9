"""The local files that rows name by path, and that their results may therefore depend on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from ..columns.features import MEDIA, STRING, Feature, holds, list_of, value
from ..columns.media import lacks_bytes, paths_in
from ..columns.rows import ROW_BITS, Rows
from ..spec import Spec
from ..transport.source import is_remote
from .base import Lender
from .witness import Witness

_FILE_NAME = re.compile(r"[^\n\0]{1,4000}\.[A-Za-z]\w{1,6}")
_TEXTS = (STRING, value("large_string"), list_of(STRING))
_TRIED_ROWS = 8
# Code with none of these in its names most likely wants only the path, which is no reason to read terabytes.
_OPENS = re.compile(r"(?i)open|read|load|audio|image|video|soundfile|info|subprocess|system|transcode")


class NamedFiles:
    def __init__(self, spec: Spec, witness: Witness, lender: Lender | None) -> None:
        """:param lender: has the columns, if the rows only refer to it"""
        self._spec, self._witness, self._lender = spec, witness, lender

    def note(self, rows: Rows, source: str) -> None:
        """:param source: the file that the rows are from"""
        if self._lender:
            texts = {name: feature for name, feature in self._lender.features.items() if feature in _TEXTS}
            wanted = {name: texts[name] for name in texts if name in self._mentioned and self._opens}
            table = pa.table({name: self._lender.column(rows.table, name) for name in wanted})
            rows = Rows(table, wanted, rows.places)
        for name, feature in rows.features.items():
            if holds(feature, MEDIA):
                if any(lacks_bytes(chunk, feature) for chunk in rows.table[name].chunks):
                    self._witness.note_named(_paths(rows, name, feature, ""))
            elif feature not in _TEXTS:
                continue
            elif name in self._spec.path_columns:
                self._witness.note_named(_paths(rows, name, feature, ""))
            elif name in self._mentioned and (folder := self._folder_of(rows, name, source)) is not None:
                self._witness.note_named(_paths(rows, name, feature, folder), hashing=self._opens)

    @cached_property
    def _mentioned(self) -> set[str]:
        """The strings in the user's code and its arguments. A text column counts only if it is among them."""
        return set[str]().union(*(reach.strings for reach in self._spec.reach.values()))

    @cached_property
    def _opens(self) -> bool:
        return any(_OPENS.search(name) for reach in self._spec.reach.values() for name in reach.names)

    @cached_property
    def _folders(self) -> list[str]:
        return sorted(text for text in self._mentioned if "\0" not in text and text != "/" and os.path.isdir(text))

    def _folder_of(self, rows: Rows, column: str, source: str) -> str | None:
        """Where the column's paths start, if it holds paths."""
        cells = rows.table[column].slice(0, _TRIED_ROWS).to_pylist()
        names = [text for cell in cells for text in _texts(cell) if _FILE_NAME.fullmatch(text)]
        beside = os.path.dirname(source)
        for folder in ["", *self._folders, beside, os.path.join(beside, "clips")] if names else ():
            if any(os.path.isfile(os.path.join(folder, name)) for name in names):
                return folder
        return None


def _texts(cell: str | list[str | None] | None) -> list[str]:
    return [text for text in (cell if isinstance(cell, list) else [cell]) if text]


def _paths(rows: Rows, column: str, feature: Feature, folder: str) -> Iterator[tuple[int, str]]:
    start = os.path.abspath(folder)
    for item, cell in zip((rows.places >> ROW_BITS).tolist(), rows.table[column].to_pylist()):
        paths = _texts(cell) if feature in _TEXTS else paths_in(cell, feature)
        yield from ((item, os.path.join(start, path)) for path in paths if not is_remote(path))
