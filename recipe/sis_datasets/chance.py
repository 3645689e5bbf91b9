"""
Random numbers of its own for each worker and bucket. A fork copies a generator's state, and a seed at the top of a
recipe gives each task the same one. Either way the numbers would repeat.
"""

from __future__ import annotations

import gc
import hashlib
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Seeds that large come from the system: NumPy takes 128 bits of it, and torch 53 or more.
_UNSEEDED, _UNSEEDED_IN_TORCH = 1 << 96, 1 << 32
_is_watching = False


def reseed(salt: object) -> None:
    """
    Generators that nobody has seeded start afresh. The shared ones get seeds that follow from their state and `salt`,
    so that a seed at the top of a recipe still makes a run repeatable.
    """
    _renew_unseeded()
    random.seed(repr([random.random(), salt]))
    if numpy := sys.modules.get("numpy.random"):
        # Not by `seed`, after which it would count as seeded.
        numpy.set_state(numpy.RandomState(_mixed(numpy.bytes(16), salt)).get_state())
    if (torch := _torch()) and torch.initial_seed() < _UNSEEDED_IN_TORCH:
        torch.manual_seed(_mixed(torch.randint(1 << 62, ()).item(), salt)[0])


@contextmanager
def own_numbers(salt: object) -> Iterator[None]:
    """
    `reseed` for a while, so that a bucket's numbers do not depend on which buckets this process has had before.

    Python's generator goes on from there. It may be unseeded, and then a second run must not repeat the first.
    """
    with ExitStack() as stack:
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        if torch := _torch():
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        reseed(salt)
        yield


@contextmanager
def in_users_forks() -> Iterator[None]:
    """For code that may fork by itself, as `Dataset.map(num_proc=2)` does. What was seeded is left alone."""
    global _is_watching
    before, _is_watching = _is_watching, True
    try:
        yield
    finally:
        _is_watching = before


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "manual_seed") else None


def _mixed(drawn: object, salt: object) -> list[int]:
    return list(memoryview(hashlib.sha256(repr([drawn, salt]).encode()).digest()).cast("I"))


def _renew_unseeded() -> None:
    """Also a module's `RNG = default_rng()`. After a fork, Python sees to its own."""
    if (torch := _torch()) and torch.initial_seed() >= _UNSEEDED_IN_TORCH:
        torch.seed()
    numpy = sys.modules.get("numpy.random")
    kinds = set(numpy.BitGenerator.__subclasses__()) if numpy else ()
    for bits in [each for each in gc.get_objects() if type(each) in kinds] if kinds else ():
        entropy = getattr(bits._seed_seq, "entropy", None)
        if isinstance(entropy, int) and entropy >= _UNSEEDED:
            bits.__setstate__(type(bits)().__getstate__())


os.register_at_fork(after_in_child=lambda: _renew_unseeded() if _is_watching else None)
