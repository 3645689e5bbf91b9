"""
What our ready-made functions can do beyond a call. These are base classes, since a user's object may have attributes
of the same names by chance, as each torch module has `_version`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Versioned(ABC):
    """Its results also depend on something outside it, as those of a `Lookup` on its table."""

    @abstractmethod
    def _version(self) -> Any:
        """As format 2 has recorded it."""

    @abstractmethod
    def _tables(self, access: Any, avoid: str) -> list[tuple[str, list[Any]]]:
        """Each table's name, and the `FileVersion` of each of its files. No wildcard enters the folder `avoid`."""


class Prepares(ABC):
    """It builds something once for all buckets, before the workers are forked."""

    @abstractmethod
    def _get_ready(self, shared: Path, access: Any) -> Any: ...


class StatesTypes(ABC):
    """It knows the types of the columns that it adds."""

    @abstractmethod
    def _column_types(self) -> dict[str, Any]: ...


class Selects(ABC):
    """A `Filter`, to which the options of a map do not apply."""

    @abstractmethod
    def keeps(self, row: Mapping[str, Any]) -> bool: ...
