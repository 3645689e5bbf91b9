"""`Filter`: keeps the rows that a function or conditions accept."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..describe import name_of
from ..errors import SpecError
from ..traits import Selects

_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, listed: value in listed,
    "not in": lambda value, listed: value not in listed,
}
Condition = tuple[str, str, Any]


@dataclass(frozen=True)
class Filter(Selects):
    """
    A step of `map_func` or of `choose` that keeps some rows. The others count as dropped.

    :param keep: a function of a row, or conditions as in `filters`: ``[("duration", "<=", 20)]``. All conditions of a
        list must hold, and of a list of such lists, one. A null meets no comparison
    """

    keep: Any

    def __post_init__(self) -> None:
        if not callable(self.keep):
            object.__setattr__(self, "keep", _alternatives(self.keep))

    def __str__(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return {"keep": self.keep}

    __sis_state__ = __getstate__

    @cached_property
    def _name(self) -> str:
        if callable(self.keep):
            return f"Filter({name_of(self.keep)})"
        groups = (" and ".join(f"{name} {test} {value!r:.60}" for name, test, value in group) for group in self.keep)
        return f"Filter({' or '.join(groups)})"

    @cached_property
    def columns(self) -> list[str] | None:
        """The columns that it reads. None for a function, which does not tell."""
        return None if callable(self.keep) else list({name: 0 for group in self.keep for name, _, _ in group})

    @cached_property
    def _groups(self) -> list[list[Condition]]:
        """With sets to look in, since a list of names may be long."""
        return [[(n, t, frozenset(v) if t.endswith("in") else v) for n, t, v in group] for group in self.keep]

    def keeps(self, row: Mapping[str, Any], *, absent_is_null: bool = False) -> bool:
        if callable(self.keep):
            return _verdict(self.keep(row), self)
        absent = [] if absent_is_null else [name for name in self.columns or () if name not in row]
        if absent:
            raise SpecError(f"{self} names the columns {absent}, but there are only {list(row)}")
        try:
            return any(all(_holds(row.get(name), test, value) for name, test, value in g) for g in self._groups)
        except TypeError as error:
            raise SpecError(f"{self} cannot be applied: {error}") from None

    def __call__(self, dataset: Any) -> Any:
        """The kept rows of a `datasets.Dataset` or `DatasetDict`."""
        import datasets

        from ..columns.conditions import matching

        if isinstance(dataset, datasets.DatasetDict):
            return datasets.DatasetDict({name: self(split) for name, split in dataset.items()})
        if not isinstance(dataset, datasets.Dataset):
            raise SpecError(f"{self} is a step of map_func or of choose. To ask it about one row, call its `keeps`")
        if self.columns is None:
            return dataset.filter(self.keeps, keep_in_memory=True, new_fingerprint=_new())
        if absent := [name for name in self.columns if name not in dataset.column_names]:
            raise SpecError(f"{self} names the columns {absent}, but there are only {dataset.column_names}")
        table = dataset.select_columns(self.columns).with_format("arrow")[:]
        return dataset.select(matching(table, self.keep), keep_in_memory=True, new_fingerprint=_new())


def _new() -> str:
    """A fingerprint, so that `datasets` does not hash the function or the indices to make one."""
    from ..files import unique

    return unique()


def _verdict(answer: Any, step: Filter) -> bool:
    """A forgotten `return` would drop every row, and a dict would keep them all."""
    if answer is None or isinstance(answer, Mapping):
        raise SpecError(f"{step} must return True or False, not {type(answer).__name__}. Wrap a match in bool()")
    return bool(answer)


def _holds(found: Any, test: str, value: Any) -> bool:
    if found is None:
        return test.endswith("in") and _TESTS[test](found, value)
    example = next(iter(value), None) if test.endswith("in") else value
    if example is not None and isinstance(found, str) != isinstance(example, str):  # they would just never be equal
        raise TypeError(f"it compares {found!r:.60} with {example!r:.60}")
    return bool(_TESTS[test](found, value))


def _alternatives(given: Any) -> list[list[Condition]]:
    """One spelling for one meaning, since job hashes are made of it."""

    def is_condition(value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[0], str)

    groups: Sequence[Any] = [[given]] if is_condition(given) else given if isinstance(given, list | tuple) else []
    groups = [groups] if groups and all(map(is_condition, groups)) else groups
    if not groups or not all(isinstance(g, list | tuple) and g and all(map(is_condition, g)) for g in groups):
        raise SpecError(f"Filter takes a function of a row, or conditions like [('duration', '<=', 20)], not {given!r}")
    return [[_condition(*condition) for condition in group] for group in groups]


def _condition(name: str, test: Any, value: Any) -> Condition:
    if not isinstance(test, str) or test not in _TESTS:
        raise SpecError(f"Filter: the test {test!r} is none of {', '.join(_TESTS)}")
    if test.endswith("in") != isinstance(value, list | tuple | set | frozenset):
        raise SpecError(f"Filter: 'in' and 'not in' take a list, and the other tests one value, not {value!r}")
    if value is None:
        raise SpecError(f"Filter: nothing compares with None. Write ({name!r}, 'not in', [None]) or a function")
    listed = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
    return name, "==" if test == "=" else test, list(listed) if test.endswith("in") else value
