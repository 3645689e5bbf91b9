"""
Batches by duration, for any number of ranks.

An epoch is one sequence of rows with cuts in it, and the ranks take consecutive batches in each step. Evening the steps
only adds cuts. So what has been taken is always a beginning of that sequence, and one number says how much.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import xxhash

from ..columns.buffers import in_ranges
from ..errors import DataError, SpecError

_VERSION = 1  # of the rules by which an epoch is ordered and cut
_BIN_SHIFT = 18  # leaves 5 bits of a float32's fraction: 32 bins an octave, and so about 1% of padding
_LEAST_SECONDS = 1e-3  # so that a batch of empty clips has an end


class DurationBatches:
    """
    Lists of indices, as a data loader's `batch_sampler`. Each row comes once in an epoch, and all ranks take the same
    number of steps.

        batches.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            ...
            state = batches.state_dict(steps=step)      # from any rank, and for any `world_size`

    :param dataset: anything with `durations`, the seconds of each row
    :param seconds: the most that a batch's rows times its longest may be. A longer clip is a batch of its own
    :param seed: the same on all ranks
    """

    __module__ = "sis_datasets.training"  # as it is pickled

    def __init__(self, dataset: Any, *, seconds: float, rank: int = 0, world_size: int = 1, seed: int = 0) -> None:
        self.world_size = _whole("world_size", world_size, 1)
        self.rank = _whole("rank", rank, 0, self.world_size - 1)
        self.seconds, self.seed = _positive("seconds", seconds), _whole("seed", seed)
        durations = _checked(dataset.durations)
        self._data = xxhash.xxh3_64_hexdigest(durations.data) + str(getattr(dataset, "fingerprint", ""))
        self._bins = _bins_of(durations)
        self._sizes = _batch_sizes(durations, self._bins, self.seconds)
        self.epoch = 0
        self._go_to(0, 0)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch to iterate. That of a loaded state goes on where it was."""
        if _whole("epoch", epoch) != self.epoch:
            self._go_to(int(epoch), 0)

    def __len__(self) -> int:
        """The steps of this epoch, or after `load_state_dict` those that are left."""
        return (len(self._edges) - 1) // self.world_size

    def __iter__(self) -> Iterator[list[int]]:
        rows, starts, stops = self._rows, self._edges[:-1], self._edges[1:]
        for start, stop in zip(starts[self.rank :: self.world_size], stops[self.rank :: self.world_size]):
            yield rows[start:stop].tolist()

    def state_dict(self, *, steps: int) -> dict[str, Any]:
        """
        :param steps: the batches that this rank has trained on since the epoch began or the state was loaded. The
            sampler cannot know, since a loader reads ahead
        """
        taken = int(self._edges[_whole("steps", steps, 0, len(self)) * self.world_size])
        return {**self._settings(), "epoch": self.epoch, "rows_taken": taken}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on after the rows that all ranks had taken, however many ranks those were."""
        settings = self._settings()
        if not isinstance(state, Mapping) or not state.keys() >= {*settings, "epoch", "rows_taken"}:
            raise SpecError(f"this is no state of DurationBatches: {state!r:.200}")
        epoch, taken = _whole("the state's epoch", state["epoch"]), state["rows_taken"]
        if differing := [name for name in settings if state[name] != settings[name]]:
            name = differing[0]
            cause = {"rows": "other data", "data": "other data", "version": "another release"}.get(
                name, "other options"
            )
            raise SpecError(
                f"this state is from {cause}: it has {name}={state[name]!r}, and here it is {settings[name]!r}. Go on"
                f" with those, or leave the state out and begin an epoch with set_epoch({epoch + 1})"
            )
        self._go_to(epoch, _whole("the state's rows_taken", taken, 0, len(self._bins)))

    def _settings(self) -> dict[str, Any]:
        rows = len(self._bins)
        return {"version": _VERSION, "rows": rows, "data": self._data, "seconds": self.seconds, "seed": self.seed}

    def _go_to(self, epoch: int, taken: int) -> None:
        edges = np.append(0, np.cumsum(self._sizes[self._batch_order(epoch)]))
        self._edges = _evened(np.append(taken, edges[edges > taken]), self.world_size, epoch)
        self.epoch = epoch
        vars(self).pop("_rows", None)

    def _random(self, *purpose: object) -> np.random.RandomState:
        """NumPy keeps this generator's numbers the same in all its releases, which a stored state relies on."""
        seed = xxhash.xxh3_128_digest(repr((self.seed, *purpose)).encode())
        return np.random.RandomState(np.frombuffer(seed, "<u4"))

    def _batch_order(self, epoch: int) -> np.ndarray:
        """The batch of most rows comes last, so that even the last step can be divided among many ranks."""
        order, largest = self._random(epoch, "batches").permutation(len(self._sizes)), self._sizes.argmax()
        return np.append(order[order != largest], largest)

    @cached_property
    def _rows(self) -> np.ndarray:
        """The epoch's sequence."""
        shuffled = self._random(self.epoch, "rows").permutation(len(self._bins))
        longest_first = shuffled[np.argsort(self._bins[shuffled], kind="stable")]
        order = self._batch_order(self.epoch)
        firsts, sizes = (np.cumsum(self._sizes) - self._sizes)[order], self._sizes[order]
        return longest_first[in_ranges(firsts, sizes)]


def _whole(option: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f" from {least} to {most}" if most < math.inf else f" from {least} on" if least > -math.inf else ""
        raise SpecError(f"{option} must be a whole number{limits}, not {value!r}")
    return operator.index(value)


def _positive(option: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise SpecError(f"{option} must be a number above 0, not {value!r}")
    return float(value)


def _checked(given: Any) -> np.ndarray:
    durations = np.ascontiguousarray(given, np.float64)
    if durations.ndim != 1 or not len(durations):
        raise SpecError(f"durations must have a number for each row, and at least one. Its shape is {durations.shape}")
    if len(wrong := np.flatnonzero(~(np.isfinite(durations) & (durations >= 0)))):
        raise DataError(f"index {wrong[0]}: its duration is {durations[wrong[0]]}, and no number of seconds")
    return durations


def _bins_of(durations: np.ndarray) -> np.ndarray:
    """Rows of like length share a bin, and the longest have 0. By their bits, since `log` differs between CPUs."""
    bins = np.maximum(durations, _LEAST_SECONDS).astype(np.float32).view(np.int32) >> _BIN_SHIFT
    return (bins.max() - bins).astype(np.int16)


def _batch_sizes(durations: np.ndarray, bins: np.ndarray, seconds: float) -> np.ndarray:
    """
    Of the batches that take the bins in turn. A batch is as large as the longest row of its first bin allows. So the
    sizes hold for any order within the bins, and all epochs have the same number of steps.
    """
    ends = np.cumsum(np.bincount(bins))
    longest = np.full(len(ends), _LEAST_SECONDS)
    np.maximum.at(longest, bins, durations)
    sizes, taken = [], 0
    for end, duration in zip(ends.tolist(), longest.tolist()):
        if taken < end:
            size = min(int(seconds / duration), len(bins))
            size = max(size - (size * duration > seconds), 1)  # the division may have rounded up
            sizes.append(np.full(-((taken - end) // size), size))
            taken += size * len(sizes[-1])
    sizes[-1][-1] -= taken - len(bins)
    return np.concatenate(sizes)


def _evened(edges: np.ndarray, world_size: int, epoch: int) -> np.ndarray:
    """Divides the last batches, until their number is a multiple of `world_size`."""
    lacking, rows = -(len(edges) - 1) % world_size, int(edges[-1] - edges[0])
    if len(edges) - 1 + lacking > rows:
        is_begun = f"Go on with fewer ranks, or leave them out with set_epoch({epoch + 1})"
        raise SpecError(
            f"{rows} rows in {len(edges) - 1} batches cannot give {world_size} ranks equally many batches. "
            + (is_begun if edges[0] else "Raise seconds, or use a number of ranks that divides the rows")
        )
    cuts = [edges]
    for at in np.flatnonzero(np.diff(edges) > 1)[::-1][:lacking].tolist():
        start, size = int(edges[at]), int(edges[at + 1] - edges[at])
        pieces = min(size, lacking + 1)
        cuts.append(start + np.arange(1, pieces) * size // pieces)
        lacking -= pieces - 1
    return np.sort(np.concatenate(cuts))
