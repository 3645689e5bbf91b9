"""`Lookup`: a table's columns, added to each row by key."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ..errors import DataError, SpecError
from ..spec import Access, canonical_load_opts, check_choice
from ..traits import Prepares, StatesTypes, Versioned, hashed_fields

if TYPE_CHECKING:
    from .index import Index


@runtime_checkable
class _Delayed(Protocol):
    """A path or variable of Sisyphus."""

    def get(self) -> Any: ...


@dataclass(frozen=True)
class Lookup(Prepares, StatesTypes, Versioned):
    """
    A `map_func` that adds to each row the columns of the `table` row whose `key` equals the row's `on`.
    Keys are compared as text. The table is indexed once per job, and all workers map that index.

    :param table: an earlier job's output, or any file, glob or URL that `prepare` reads; or a list of these
    :param key: the table's column of unique keys
    :param on: the row's column, or a function of the row
    :param columns: the table's columns to add; by default all but `key`
    :param missing: for a row without a match, ``"error"`` or ``"null"``
    :param table_opts: `load_dataset_opts` for the table, such as ``{"quoting": 3}`` or ``{"split": "train"}``
    """

    table: Any
    _: KW_ONLY
    key: str
    on: str | Callable[[Mapping[str, Any]], Any] = "__key__"
    columns: Sequence[str] | None = None
    missing: str = "error"
    table_opts: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, "error", "null")
        if not isinstance(self.key, str) or not (isinstance(self.on, str) or callable(self.on)):
            raise SpecError("Lookup: key must name a column, and on must name a column or be a function")
        columns = self.columns
        object.__setattr__(
            self, "columns", columns if columns is None else [columns] if isinstance(columns, str) else list(columns)
        )
        object.__setattr__(self, "table_opts", dict(self.table_opts) if self.table_opts else None)
        tables = self.table.values() if isinstance(self.table, Mapping) else self.table
        tables = list(tables) if isinstance(self.table, Mapping | list | tuple) else [tables]
        tables = [str(table) if isinstance(table, Path) else table for table in tables]
        object.__setattr__(self, "table", tables[0] if len(tables) == 1 else tables)

    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self, table_opts=canonical_load_opts(self.table_opts or {}) or None)

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def _paths(self) -> list[str]:
        tables = self.table if isinstance(self.table, list) else [self.table]
        return [os.fspath(table.get() if isinstance(table, _Delayed) else table) for table in tables]

    def _version(self) -> Any:
        from .index import stamps_of

        return [[file[1:3] for file in found] for found in stamps_of(self._paths())]

    def _options(self) -> dict[str, Any]:
        return self.__sis_state__()

    def _label(self, name: str, number: int) -> str:
        return f"the table of Lookup {number} ({name})"

    def _tables(self, access: Access, avoid: str, known: list[Any]) -> list[tuple[str, list[Any]]]:
        """Rows that were made with another table count as rows of other code."""
        from .index import files_of

        return [(path, files_of(path, access, avoid)) for path in self._paths()]

    def _get_ready(self, shared: Path, access: Access) -> Index:
        """Called once before the workers are forked."""
        from .index import open_index

        options = dict(self.table_opts or {})
        self.__dict__["_index"] = index = open_index(self._paths(), self.key, self.columns, options, shared, access)
        return index

    @property
    def _ready(self) -> Index:
        if "_index" not in self.__dict__:  # called by hand, outside a job
            scratch = tempfile.mkdtemp(prefix="sis-datasets-")
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)
            self._get_ready(Path(scratch), Access())
        return self.__dict__["_index"]

    def _column_types(self) -> dict[str, Any]:
        return self._ready.features

    def __call__(self, row: Mapping[str, Any]) -> dict[str, Any]:
        index = self._ready
        if isinstance(self.on, str) and self.on not in row:
            raise SpecError(f"Lookup: the row has no column {self.on!r}, only {list(row)}. Set on=")
        wanted = row[self.on] if isinstance(self.on, str) else self.on(row)
        if isinstance(wanted, list):
            raise SpecError("Lookup takes one row at a time. Leave batched out of map_opts")
        if (found := None if wanted is None else index.find(str(wanted))) is not None:
            return found
        if self.missing == "null":
            return dict.fromkeys(index.features)
        raise DataError(
            f"the key {wanted!r} is not in the column {self.key!r} of {index.name}, whose keys look like"
            f" {index.examples()}. Make on= a function that gives such keys, or set missing='null'"
        )
