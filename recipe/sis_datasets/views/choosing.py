"""What a step of `choose` can be, and how steps apply to splits. Light on import, since configs name such steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ..describe import name_of
from ..errors import SpecError
from ..steps.filter import Filter

if TYPE_CHECKING:
    import numpy as np

    from .candidates import Candidates

T = TypeVar("T")


class Chooser:
    """A step that works on arrays, and so needs neither `datasets` nor the rows in memory."""

    divides = False  # it makes splits of `train`, and leaves other splits alone

    def choose(self, rows: Candidates) -> np.ndarray | dict[str, np.ndarray]:
        """The positions of the chosen rows in their order, or those of each split."""
        raise NotImplementedError


def corpora_of(dirs: Any) -> dict[str | None, Any]:
    """A dict with text as keys names corpora. One with numbers is a job's `out_dirs`."""
    if not isinstance(dirs, Mapping) or not any(isinstance(name, str) for name in dirs):
        return {None: dirs}
    if odd := [name for name in dirs if not isinstance(name, str) or not name or name.split() != [name]]:
        raise SpecError(f"{odd[0]!r} cannot name a corpus, since it becomes a part of its rows' names")
    return dict(dirs)


def steps_of(choose: Any) -> list[Any]:
    steps = [] if choose is None else list(choose) if isinstance(choose, list | tuple) else [choose]
    for step in steps:
        if isinstance(step, type) or not callable(step):
            example = f"{step.__name__}(...)" if isinstance(step, type) else "Shuffle(seed=1) or Filter([...])"
            raise SpecError(f"choose takes functions of a dataset and steps such as {example}, not {step!r:.80}")
    return steps


def label_of(step: Any) -> str:
    return str(step) if isinstance(step, Chooser | Filter) else name_of(step)


def on_each_split(step: Any, splits: Mapping[str, T], apply: Callable[[str, T], T | dict[str, T]]) -> dict[str, T]:
    """:param apply: gives what the step makes of one split"""
    only_train = isinstance(step, Chooser) and step.divides and len(splits) > 1
    if only_train and "train" not in splits:
        raise SpecError(
            f"{label_of(step)} divides the split train, but there are {list(splits)}. Choose one with split="
        )
    results: dict[str, T] = {}
    for name, split in splits.items():
        result = split if only_train and name != "train" else apply(name, split)
        for made, rows in result.items() if isinstance(result, dict) else [(name, result)]:
            if made in results:
                raise SpecError(f"{label_of(step)} would make a second split {made!r} out of {list(splits)}")
            results[made] = rows
    return results
