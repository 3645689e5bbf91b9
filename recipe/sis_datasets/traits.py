"""
What our ready-made functions can do beyond a call. These are base classes, since a user's object may have attributes
of the same names by chance, as each torch module has `_version`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NamedTuple


def hashed_fields(step: Any, **replaced: Any) -> dict[str, Any]:
    """A dataclass's `__sis_state__`. Defaults stay out of the hash, so that a new field changes no job's id."""
    values = ((field, replaced.get(field.name, getattr(step, field.name))) for field in fields(step))
    return {field.name: value for field, value in values if field.default is MISSING or value != field.default}


class Versioned(ABC):
    """Its results also depend on something outside it, as those of a `Lookup` on its table."""

    @abstractmethod
    def _version(self) -> Any:
        """As format 2 has recorded it."""

    @abstractmethod
    def _tables(self, access: Any, avoid: str, known: list[Any]) -> list[tuple[str, list[Any]]]:
        """
        The name of each such thing, and the `FileVersion` of each of its files.

        :param avoid: a folder that no wildcard enters
        :param known: the versions that the output's last run has found
        """

    @abstractmethod
    def _label(self, name: str, number: int) -> str:
        """For messages, and to find it again in the next run."""

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """Its state, without what `_tables` tells."""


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


class CallSize(NamedTuple):
    """The most that a call may have. None is no limit."""

    seconds: float | None  # its rows times its longest
    rows: int | None


class TakesBatches(ABC):
    """It takes many rows at once, and each row's result depends on that row alone."""

    _loads_its_own = False  # model, in the user's code

    @abstractmethod
    def __call__(self, batch: Mapping[str, list[Any]]) -> Any:
        """For a call by hand."""

    @abstractmethod
    def _call_size(self, gpus: int) -> CallSize: ...

    def _gpus_here(self) -> int:
        """How many of this machine's it would use, where no job says what was granted."""
        return 0

    def _set_up(self, rank: int, gpus: int) -> None:  # noqa: B027
        """Called once in each worker."""

    def _prepare(self, batch: Any, in_threads: Callable[[Any, Sequence[Any]], list[Any]]) -> Any:
        """Work that needs no model. It runs during the call before, and may use `in_threads` as `map`."""
        return None

    @abstractmethod
    def _run(self, batch: Any, prepared: Any, *arguments: Any, **options: Any) -> Mapping[str, Any] | None: ...


class CutsRecordings(ABC):
    """It makes more of one row than memory should hold at once."""

    @abstractmethod
    def __call__(self, row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The rows of a recording's segments, each with a `SegmentValue` as ``audio``."""
