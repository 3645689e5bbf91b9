"""`Filter`: keeps the rows that a function or conditions accept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import formats
from ..describe import name_of
from ..errors import SpecError
from ..traits import Selects

if TYPE_CHECKING:  # a config that only names a Filter imports none of these
    import numpy as np
    import pyarrow as pa

    from ..columns.features import Features
    from .comparing import Test

_TESTS = ("=", "==", "!=", "<", "<=", ">", ">=", "in", "not in")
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
    def _groups(self) -> list[list[tuple[str, Test]]]:
        from .comparing import Test

        return [[(name, Test(test, value)) for name, test, value in group] for group in self.keep]

    def keeps(self, row: Mapping[str, Any], features: Features | None = None) -> bool:
        """:param features: of the source's rows. With them, an absent column is null, since other rows may have it"""
        if callable(self.keep):
            return _verdict(self.keep(row), self)
        values = {}
        for name in self.columns or ():
            try:
                values[name] = value_at(row, name)
            except KeyError:
                if features is None:
                    raise SpecError(f"{self} names the column {name!r}, but there are only {list(row)}") from None
        dtypes = {} if features is None or formats.follows_0_2() else self._dtypes(features)
        try:
            met = [[test.holds(values.get(name), dtypes.get(name)) for name, test in group] for group in self._groups]
        except TypeError as error:
            raise self._not_applicable(error) from None
        return any(map(all, met))

    def _dtypes(self, features: Features) -> dict[str, Any]:
        """The latest answer is kept, since all rows of a call ask."""
        known, dtypes = self.__dict__.get("_typed", (None, {}))
        if known is not features:
            from ..columns import roles

            present = (name for name in self.columns or () if roles.path_of(name, features))
            dtypes = {name: roles.feature_at(name, features).get("dtype") for name in present}
            self.__dict__["_typed"] = features, dtypes
        return dtypes

    def meets(self, column: Callable[[str], pa.Array]) -> np.ndarray:
        """Which of many rows meet the conditions. `column` gives their values by a condition's name."""
        import numpy as np

        try:
            met = [[test.on_column(column(name)) for name, test in group] for group in self._groups]
        except TypeError as error:
            raise self._not_applicable(error) from None
        return np.any([np.all(group, axis=0) for group in met], axis=0)

    def _not_applicable(self, error: TypeError) -> SpecError:
        return SpecError(f"{self} cannot be applied: {error}")

    def __call__(self, dataset: Any) -> Any:
        """The kept rows of a `datasets.Dataset` or `DatasetDict`."""
        import datasets

        from ..columns import buffers, roles
        from ..hf import convert, transforms

        if isinstance(dataset, datasets.DatasetDict):
            return datasets.DatasetDict({name: self(split) for name, split in dataset.items()})
        if not isinstance(dataset, datasets.Dataset):
            raise SpecError(f"{self} is a step of map_func or of choose. To ask it about one row, call its `keeps`")
        if self.columns is None:
            return dataset.filter(self.keeps, keep_in_memory=True, new_fingerprint=_new())
        features = convert.features_of_dataset(dataset)
        if absent := [name for name in self.columns if not roles.path_of(name, features)]:
            raise SpecError(f"{self} names the columns {absent}, but there are only {dataset.column_names}")
        read = list({roles.path_of(name, features)[0] for name in self.columns})
        table = dataset.select_columns(read).with_format("arrow")[:]
        met = self.meets(lambda name: buffers.one_chunk(roles.values(table, name, features)))
        with transforms.unjudged():
            return dataset.select(met.nonzero()[0], keep_in_memory=True, new_fingerprint=_new())


def value_at(row: Mapping[str, Any], name: str) -> Any:
    """A column, or a field such as ``json.seconds``. Raises `KeyError` if there is none."""
    if name in row:
        return row[name]
    for column in (name[:at] for at, letter in enumerate(name) if letter == "."):
        if column in row and ((inner := row[column]) is None or isinstance(inner, Mapping)):
            return None if inner is None else value_at(inner, name[len(column) + 1 :])
    raise KeyError(name)


def _new() -> str:
    """A fingerprint, so that `datasets` does not hash the function or the indices to make one."""
    from ..files import unique

    return unique()


def _verdict(answer: Any, step: Filter) -> bool:
    """A forgotten `return` would drop every row, and a dict would keep them all."""
    if answer is None or isinstance(answer, Mapping):
        raise SpecError(f"{step} must return True or False, not {type(answer).__name__}. Wrap a match in bool()")
    return bool(answer)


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
