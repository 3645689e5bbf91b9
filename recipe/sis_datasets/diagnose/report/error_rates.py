"""What the columns of `ErrorRate` say of some rows, and what each threshold would keep of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .finding import EXAMPLES

_THRESHOLDS = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)


@dataclass
class Kept:
    """The rows whose rate is at most `threshold`."""

    threshold: float
    rows: int
    hours: float | None


@dataclass
class RateFigures:
    rows: int  # that have a rate
    mean: float  # of the rows, so a short text counts as much as a long one
    median: float
    kept: list[Kept]
    worst: list[int]  # row numbers


def rate_figures(rows: np.ndarray, rates: np.ndarray, seconds: np.ndarray) -> RateFigures | None:
    """:param rates: NaN where a row has none, as `seconds`"""
    rated = np.flatnonzero(~np.isnan(rates))
    if not len(rated):
        return None
    is_timed = not np.isnan(seconds).all()

    def kept(threshold: float) -> Kept:
        is_kept = rates <= rates.dtype.type(threshold)  # in the column's own precision, as `Filter` compares
        return Kept(threshold, int(is_kept.sum()), float(np.nansum(seconds[is_kept])) / 3600 if is_timed else None)

    worst = rated[np.argsort(-rates[rated], kind="stable")[:EXAMPLES]]
    mean, median = float(rates[rated].mean(dtype=np.float64)), float(np.median(rates[rated]))
    return RateFigures(len(rated), mean, median, list(map(kept, _THRESHOLDS)), rows[worst[rates[worst] > 0]].tolist())
