"""Sequence names, and whose an existing export is."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..errors import DataError, OutputError


def name_text(value: Any) -> str:
    if value is None or isinstance(value, bool) or not isinstance(value, str | int):
        raise DataError(f"a sequence's name must be text or a whole number, not {value!r:.60}")
    return str(value)


def refuse_other(target: Path, found: str | None, identity: str) -> None:
    if found != identity:
        raise OutputError(f"{target} was exported from other rows or with other options. Use another folder")
