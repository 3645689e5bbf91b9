"""`Batched`: a function of many rows, such as a model, as a step among others."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..describe import name_of
from ..errors import SpecError
from ..spec import check_count
from ..traits import CallSize, TakesBatches

_USUAL_ROWS = 32


@dataclass(frozen=True)
class Batched(TakesBatches):
    """
    A step of `map_func` whose function gets a dict of lists, and returns as many rows. Each row's result must depend on
    that row alone. A call has rows of like length, and one that runs out of memory is halved.

        Batched(score, seconds=600)

    :param seconds: the most that a call's rows times its longest may be. It is not hashed, nor is `rows`
    :param rows: the most rows of a call; 32 if neither is given
    """

    function: Callable[..., Any]
    _: KW_ONLY
    seconds: float | None = None
    rows: int | None = None

    _loads_its_own = True

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type | TakesBatches):
            raise SpecError(f"Batched takes a function of a dict of lists, not {self.function!r:.80}")
        check_seconds("seconds", self.seconds)
        check_count("rows", self.rows)

    def __str__(self) -> str:
        return f"Batched({name_of(self.function)})"

    def __sis_state__(self) -> dict[str, Any]:
        return {"function": self.function}

    def _call_size(self, gpus: int) -> CallSize:
        return CallSize(self.seconds, self.rows if self.seconds else self.rows or _USUAL_ROWS)

    def _run(self, batch: Any, prepared: Any, *arguments: Any, **options: Any) -> Mapping[str, Any] | None:
        return self.function(batch, *arguments, **options)

    def __call__(self, batch: Mapping[str, list[Any]]) -> Any:
        return self.function(batch)


def check_seconds(option: str, value: Any) -> None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf
    ):
        raise SpecError(f"{option} must be a number of seconds above 0, not {value!r}")
