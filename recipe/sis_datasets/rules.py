"""
Which release's rules make the rows in hand.

A release may read a value otherwise than the one before it. All rows of an output follow the rules that it was begun
under, and its plan's format tells which those are. This is a state of the process, since it must reach the reading
threads and the audio values inside a user's function.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

_formats: list[int] = []


@contextmanager
def of_format(number: int) -> Iterator[None]:
    """The oldest counts, so that a `Lookup`'s table is read by the rules of the output that it serves."""
    _formats.append(number)
    try:
        yield
    finally:
        _formats.remove(number)


def before(number: int) -> bool:
    """Whether the output was begun in an earlier format. Release 0.1.0 wrote format 1, and 0.2.0 format 2."""
    return min(_formats, default=number) < number
