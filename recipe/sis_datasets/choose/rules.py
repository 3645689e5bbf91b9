"""What the ready-made steps compute. A change to a hash here would change every user's subsets."""

from __future__ import annotations

import logging
import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash

from ..columns import buffers
from ..columns.features import MEDIA, STRING, Feature, kind, show
from ..errors import DataError, SpecError
from ..outputs import Output
from ..outputs.corpus import CORPUS
from ..outputs.row_ids import UNKNOWN, occurrences
from ..views.candidates import TRAIN, Candidates, Hashes, hashes_of
from ..views.choosing import corpora_of
from ..views.pool import pools_of

if TYPE_CHECKING:
    from . import HoldOut, Mix, Take

log = logging.getLogger("sis_datasets")

_HOUR = 3_600_000_000
_LAST = np.iinfo(np.uint64).max


def _scrambled(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, in place. Distinct values stay distinct."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values


def _keyed(hashes: np.ndarray, purpose: str, seed: int) -> np.ndarray:
    """Each kind of step has a key of its own, so that one seed does not tie their choices together."""
    return _scrambled(hashes ^ np.uint64(xxhash.xxh3_64_intdigest(f"{purpose} {seed}".encode())))


def _row_keys(rows: Candidates, purpose: str, seed: int, column: str | None) -> np.ndarray:
    """A distinct random number for each row. Equal names, and rows without one, are told apart by their order."""
    hashes = rows.name_hashes(column)
    if (counts := occurrences(hashes)) is not None:
        hashes += _scrambled(counts.view(np.uint64))
    return _keyed(hashes, purpose, seed)


def _group_keys(rows: Candidates, purpose: str, seed: int, by: str) -> np.ndarray:
    """Rows with a null may all be of one speaker, so they are one group. It comes last."""
    hashes = rows.hashes(by)
    valid = hashes.valid
    if len(rows) and not valid.any():
        raise DataError(f"the column {by!r} is null in all {len(rows):,} rows")
    keys = _keyed(hashes.high, purpose, seed)
    keys[~valid] = _LAST
    return keys


class _Queue:
    """The rows in the order of their keys, from which amounts are cut off. Rows with one key are a group."""

    def __init__(self, keys: np.ndarray, weights: np.ndarray | None) -> None:
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        self._sums = np.arange(1, len(keys) + 1) if weights is None else np.cumsum(weights[self._order])

    @property
    def left(self) -> int:
        return int(self._sums[-1]) if len(self._sums) else 0

    def cut(self, amount: int, part: str = "A part") -> np.ndarray:
        """The first groups that reach the amount, without those that would take it beyond twice that."""
        reaching = np.searchsorted(self._sums, amount)
        end = int(np.searchsorted(self._keys, self._keys[reaching], "right")) if amount else 0
        total = int(self._sums[end - 1]) if end else 0
        if total <= 2 * amount:
            taken, self._order = self._order[:end], self._order[end:]
            self._keys, self._sums = self._keys[end:], self._sums[end:] - total
            return np.sort(taken)
        ends = np.flatnonzero(np.append(self._keys[1:] != self._keys[:-1], True))
        groups = _fitting(np.diff(self._sums[ends], prepend=0), amount, part, has_nulls=bool(self._keys[-1] == _LAST))
        is_taken, weights = np.repeat(groups, np.diff(ends, prepend=-1)), np.diff(self._sums, prepend=0)
        taken, self._order = self._order[is_taken], self._order[~is_taken]
        self._keys, self._sums = self._keys[~is_taken], np.cumsum(weights[~is_taken])
        return np.sort(taken)

    def rest(self) -> np.ndarray:
        return np.sort(self._order)


def _fitting(weights: np.ndarray, amount: int, part: str, *, has_nulls: bool) -> np.ndarray:
    """Which groups to take. If the others cannot fill the amount, that is the smallest of those that were too large."""
    is_taken, total = np.zeros(len(weights), bool), 0
    waiting = np.arange(len(weights))
    while total < amount and len(waiting := waiting[weights[waiting] <= 2 * amount - total]):
        sums = total + np.cumsum(weights[waiting])
        count = min(int(np.searchsorted(sums, amount)) + 1, len(waiting))
        count -= sums[count - 1] > 2 * amount
        is_taken[waiting[:count]], total, waiting = True, int(sums[count - 1]), waiting[count:]
    if total >= amount:
        return is_taken
    too_large = np.flatnonzero(~is_taken)
    if has_nulls and len(too_large) > 1 and too_large[-1] == len(weights) - 1:
        too_large = too_large[:-1]
    smallest = too_large[weights[too_large].argmin()]
    log.warning("%s gets %.1f times its amount, since no smaller groups fill it", part, weights[smallest] / amount)
    return np.arange(len(weights)) == smallest


def _hours(microseconds: float) -> str:
    return f"{microseconds / _HOUR:,.6g} hours"


def shuffled(rows: Candidates, seed: int, name_column: str | None) -> np.ndarray:
    return np.argsort(_row_keys(rows, "shuffle", seed, name_column))


def sorted_by(rows: Candidates, column: str, descending: bool) -> np.ndarray:
    import pyarrow.compute as pc

    feature = rows.feature(column)
    if kind(feature) not in ("Value", "ClassLabel"):
        raise SpecError(f"the column {column!r} holds {show(feature)}, which has no order")
    order = pc.array_sort_indices(rows.values(column), order="descending" if descending else "ascending")
    return buffers.values_of(order, np.int64)


def taken(rows: Candidates, step: Take) -> np.ndarray:
    weights = None if step.hours is None else rows.durations(step.duration_column)
    if step.by is None:
        queue = _Queue(_row_keys(rows, "take", step.seed, step.name_column), weights)
    else:
        queue = _Queue(_group_keys(rows, "take", step.seed, step.by), weights)
    if step.hours is not None:
        if round(step.hours * _HOUR) > queue.left:
            raise DataError(f"{step.hours:g} hours are asked for, but {len(rows):,} rows have {_hours(queue.left)}")
        return queue.cut(round(step.hours * _HOUR))
    count = math.ceil(Fraction(str(step.fraction)) * len(rows)) if step.rows is None else step.rows
    if count > len(rows):
        raise DataError(f"{count:,} rows are asked for, but there are {len(rows):,}")
    return queue.cut(count)


def held_out(rows: Candidates, step: HoldOut) -> dict[str, np.ndarray]:
    weights = rows.durations(step.duration_column)
    keys = _stored_row_keys(rows, step) if step.by is None else _group_keys(rows, "hold out", step.seed, step.by)
    amounts = {name: round(hours * _HOUR) for name, hours in step.hours.items()}
    if step.per and len(rows):
        return _divided_per_value(rows, step, keys, weights, amounts)
    splits = _divided(keys, weights, amounts)
    if len(rows) and not len(splits[TRAIN]):
        log.warning("%s leaves no row for train", step)
    return splits


def _divided(keys: np.ndarray, weights: np.ndarray, amounts: dict[str, int], where: str = "") -> dict[str, np.ndarray]:
    queue = _Queue(keys, weights)
    splits: dict[str, np.ndarray] = {}
    total = queue.left
    for name, amount in amounts.items():
        if amount > queue.left:
            after = f", and {_hours(queue.left)} are left after {', '.join(splits)}" if splits else ""
            raise DataError(
                f"{_hours(amount)} are asked for {name}, but {len(keys):,} rows have {_hours(total)}{after}"
            )
        splits[name] = queue.cut(amount, f"{where}{name}")
    return {TRAIN: queue.rest(), **splits}


def _divided_per_value(
    rows: Candidates, step: HoldOut, keys: np.ndarray, weights: np.ndarray, amounts: dict[str, int]
) -> dict[str, np.ndarray]:
    """
    A group may have rows of several values, as a speaker of two languages has. It still goes into one split, and counts
    for each of them. The values with few hours choose first, since they have the least choice.
    """
    assert step.per
    values = np.unique(rows.hashes(step.per).high, return_inverse=True)[1]
    members = np.split(np.argsort(values, kind="stable"), np.cumsum(np.bincount(values))[:-1])
    distinct, groups = np.unique(keys, return_inverse=True)
    numbers = {name: number for number, name in enumerate([TRAIN, *amounts])}
    split_of_group = np.zeros(len(distinct), np.int32)
    members = sorted(members, key=lambda own: weights[own].sum())
    shown = rows.at(np.array([own[0] for own in members], int)).values(step.per).to_pylist()
    for own, value in zip(members, shown):
        where, before = f"where {step.per} is {value!r}", split_of_group[groups[own]]
        free = own[before == numbers[TRAIN]]
        lacking = {name: max(amounts[name] - int(weights[own[before == numbers[name]]].sum()), 0) for name in amounts}
        try:
            if step.by and (keys[own] == _LAST).all():
                raise DataError(f"the column {step.by!r} is null in all {len(own):,} rows")
            chosen = _divided(keys[free], weights[free], lacking, f"{where}, ")
        except DataError as error:
            raise error.within(where) from None
        if not len(chosen[TRAIN]):
            log.warning("%s leaves no row for train %s", step, where)
        for name in amounts:
            split_of_group[groups[free[chosen[name]]]] = numbers[name]
    return {name: np.flatnonzero(split_of_group[groups] == number) for name, number in numbers.items()}


def _stored_row_keys(rows: Candidates, step: HoldOut) -> np.ndarray:
    """The repeats of a row share a key, or it would be in the training and in a held-out split."""
    origins = rows.pool.origins(rows.numbers)
    if (origins == UNKNOWN).any():
        raise SpecError(
            "some rows are repeats, and a batched function or a transform has hidden of which. Name a column that a"
            " row shares with its repeats, as in by='id'"
        )
    if occurrences(origins) is None:
        return _row_keys(rows, "hold out", step.seed, step.name_column)
    _, firsts, which = np.unique(origins, return_index=True, return_inverse=True)
    order, keys = np.argsort(firsts), np.empty(len(firsts), np.uint64)
    keys[order] = _row_keys(rows.at(firsts[order]), "hold out", step.seed, step.name_column)
    return keys[which]


def first_of_each(rows: Candidates, column: str) -> np.ndarray:
    hashes = rows.hashes(column)
    order = np.argsort(hashes.high, kind="stable")
    high, low = hashes.high[order], hashes.low[order]
    again = np.zeros(len(rows), bool)
    again[order[1:]] = (high[1:] == high[:-1]) & (low[1:] == low[:-1])
    return np.flatnonzero(~again | ~hashes.valid)


def not_in(rows: Candidates, dirs: Any, column: str, split: str | None) -> np.ndarray:
    ours = rows.hashes(column)
    keep = np.ones(len(rows), bool)
    output = Output.of_corpora(corpora_of(dirs))
    output.require_finished()
    for pool in pools_of(output, split).values():
        others = Candidates(pool, np.arange(pool.size))
        try:
            theirs = others.hashes(column)
        except SpecError as error:
            raise error.within("in the other output") from None
        types = [each.feature(column) for each in (rows, others)]
        if len({_compared_as(feature) for feature in types} - {"null"}) > 1:
            raise SpecError(f"the column {column!r} is {show(types[0])} here and {show(types[1])} in the other output")
        keep &= ~_among(ours, theirs)
    return np.flatnonzero(keep)


def _compared_as(feature: Feature) -> str:
    dtype = feature["dtype"] if kind(feature) == "Value" else ""
    plain = kind(feature) in MEDIA or any(word in dtype for word in ("int", "string", "binary"))
    return "bytes" if plain else show(feature)


def _among(ours: Hashes, theirs: Hashes) -> np.ndarray:
    if not len(theirs.high):
        return np.zeros(len(ours.high), bool)
    order = np.argsort(theirs.high)
    nearest = order[np.minimum(np.searchsorted(theirs.high[order], ours.high), len(order) - 1)]
    return (theirs.high[nearest] == ours.high) & (theirs.low[nearest] == ours.low) & ours.valid


def mixed(rows: Candidates, step: Mix) -> np.ndarray:
    if CORPUS not in rows.pool.features:
        raise SpecError("the rows have no column corpus. Give the outputs as a dict, such as {'own': job.out_dirs}")
    if unknown := sorted(step.factors.keys() - rows.pool.corpus_names()):
        raise SpecError(f"there is no corpus {unknown[0]!r}, only {sorted(rows.pool.corpus_names())}")
    corpora, counts = rows.hashes(CORPUS).high, np.ones(len(rows), np.int64)
    for name, factor in step.factors.items():
        text: pa.Array = buffers.joined(pa.string(), [len(name.encode())], name.encode())
        own = np.flatnonzero(corpora == hashes_of(text, STRING)[0, 0])
        whole, part = divmod(Fraction(str(factor)), 1)
        counts[own] = whole
        if part:
            order = np.argsort(_row_keys(rows.at(own), "mix", step.seed, step.name_column))
            counts[own[order[: math.floor(part * len(own) + Fraction(1, 2))]]] += 1
    return np.concatenate([np.flatnonzero(counts > turn) for turn in range(max(counts.max(initial=0), 1))])
