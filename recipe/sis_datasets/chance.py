"""Random numbers of its own for each forked process. A fork copies a generator's state, and so repeats its numbers."""

from __future__ import annotations

import gc
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_UNSEEDED = 1 << 96  # NumPy takes 128 bits from the system where it is given no seed
_watching: list[int | None] = []  # for each `in_users_forks`, torch's seed at its start


def reseed(salt: object) -> None:
    """
    For a new worker. The shared generators of NumPy and torch get seeds that follow from their state and `salt`, so a
    seed at the top of a recipe still makes a run repeatable. Python sees to its own.
    """
    if random := sys.modules.get("numpy.random"):
        random.seed(_mixed(random.bytes(16), salt))
        _renew_unseeded(random)
    if torch := _torch():
        torch.manual_seed(_mixed(torch.randint(1 << 62, ()).item(), salt)[0])


@contextmanager
def in_users_forks() -> Iterator[None]:
    """For code that may fork by itself, as `Dataset.map(num_proc=2)` does. What it has seeded is left alone."""
    torch = _torch()
    _watching.append(torch and torch.initial_seed())
    try:
        yield
    finally:
        _watching.pop()


def _after_fork() -> None:
    if not _watching:
        return
    if random := sys.modules.get("numpy.random"):
        _renew_unseeded(random)
    if (torch := _torch()) and torch.initial_seed() == _watching[-1]:
        torch.default_generator.seed()


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "manual_seed") else None


def _mixed(drawn: object, salt: object) -> list[int]:
    return list(memoryview(hashlib.sha256(repr([drawn, salt]).encode()).digest()).cast("I"))


def _renew_unseeded(random: Any) -> None:
    """Such as a module's `RNG = default_rng()`."""
    kinds = set(random.BitGenerator.__subclasses__())
    for bits in [each for each in gc.get_objects() if type(each) in kinds]:
        entropy = getattr(bits._seed_seq, "entropy", None)
        if isinstance(entropy, int) and entropy >= _UNSEEDED:
            bits.state = type(bits)().state


os.register_at_fork(after_in_child=_after_fork)
