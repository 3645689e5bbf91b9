"""A spec's functions as the steps of a pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from .. import extend
from ..spec import MapOptions
from ..traits import CutsRecordings, TakesBatches
from .base import WorkerStep
from .batch_calls import BatchSetting
from .filter import Filter
from .keep import FilterStep
from .loading import Loading
from .map import MapStep

MakeMap = Callable[[Sequence[Callable[..., Any]], MapOptions], MapStep]


def map_steps(
    functions: Sequence[Callable[..., Any]],
    options: MapOptions,
    make: MakeMap,
    setting: BatchSetting,
    make_cut: Callable[[Any], WorkerStep],
    *,
    borrowing: bool = False,
) -> list[WorkerStep]:
    """
    Neighbouring row functions share a step, so that values pass between them as they are.

    :param borrowing: the rows lack their columns, which only a step from `make` can get
    """
    for at in [at for at, function in enumerate(functions, 1) if isinstance(function, CutsRecordings)]:
        from .cutting import SEGMENT_LOADING

        functions = [*functions[:at], SEGMENT_LOADING, *functions[at:]]
    by_calls = options.batched or options.format is not None
    only_filters = all(isinstance(function, Filter | extend.Step | TakesBatches) for function in functions)

    batch_options = MapOptions(with_rank=options.with_rank, fn_kwargs=options.fn_kwargs)
    own = [function for function in functions if not isinstance(function, Filter | Loading)]
    if len(own) == 1 and own[0] is functions[-1] and isinstance(own[0], TakesBatches):
        # As in `datasets`, a lone function may add a removed column again.
        batch_options = replace(batch_options, remove_columns=options.remove_columns)
        options = replace(options, remove_columns=())

    def stands_alone(function: Any) -> bool:
        if isinstance(function, Filter):
            return by_calls or only_filters or options.with_indices  # indices count the rows that get through
        if isinstance(function, Loading):
            return by_calls
        return isinstance(function, extend.Step | TakesBatches | CutsRecordings)

    def own_step(function: Any, number: int) -> WorkerStep:
        if isinstance(function, Filter) and not borrowing:
            return FilterStep(function)
        if isinstance(function, CutsRecordings):
            return make_cut(function)
        if not isinstance(function, TakesBatches):
            return make([function], MapOptions())
        step = make([function], batch_options)
        step.call_in_batches(setting, number)
        return step

    runs = [(alone, list(run)) for alone, run in groupby(functions, stands_alone)]
    shaping = bool(options.remove_columns or options.features)
    if shaping and (not runs or (runs[-1][0] and (not by_calls or all(alone for alone, _ in runs)))):
        runs.append((False, []))
    last_map = max((at for at, (alone, _) in enumerate(runs) if not alone), default=-1)
    steps: list[WorkerStep] = []
    for at, (alone, run) in enumerate(runs):
        if alone:
            steps += [own_step(function, number) for number, function in enumerate(run, len(steps))]
        else:
            steps.append(make(run, options if at == last_map else replace(options, remove_columns=(), features=None)))
    return steps
