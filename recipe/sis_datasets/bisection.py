"""Finds the rows that spoil a run of rows, by halving the run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Spoiled(Exception):
    """An attempt has failed, and single rows may be to blame."""

    def __init__(self, cause: Any) -> None:
        self.cause = cause


def bisect(
    rows: range, attempt: Callable[[range], T], blame: Callable[[int, Any], T], join: Callable[[range, Any, list[T]], T]
) -> T:
    """
    :param attempt: gives the result of some rows, or raises `Spoiled`
    :param blame: gives the result of one row that is spoiled on its own, from the cause
    :param join: gives the result of spoiled rows, from the cause and the results of their two halves
    """
    try:
        return attempt(rows)
    except Spoiled as spoiled:
        cause = spoiled.cause
    if len(rows) == 1:
        return blame(rows[0], cause)
    middle = len(rows) // 2
    return join(rows, cause, [bisect(half, attempt, blame, join) for half in (rows[:middle], rows[middle:])])
