"""Runs users' transforms, watching which rows they keep and whether they depend on seeing all rows."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import datasets
import numpy as np

from .. import formats
from ..columns import buffers
from ..describe import name_of
from ..errors import SpecError
from .convert import audio_without_torch, replaced

# For each row of a dataset's underlying table, the number that `mark` gave the row that it was made of.
_PARENTS = "_sis_parents"
_ORDERING = ("sort", "shuffle")  # within a bucket, these give the same rows in another order
_WHOLE_DATASET = (
    *_ORDERING,
    "select",
    "take",
    "skip",
    "shard",
    "add_column",
    "class_encode_column",
    "train_test_split",
)
_WAYS_ON = {
    "add_column": "map_opts={'with_indices': True} numbers the rows across buckets",
    "class_encode_column": "Cast the column to a ClassLabel whose names you give",
}
_KINDS = (datasets.Dataset, datasets.DatasetDict, datasets.IterableDataset, datasets.IterableDatasetDict)
_depth = 0  # of `unjudged`


def mark(dataset: datasets.Dataset, first: int = 0) -> datasets.Dataset:
    setattr(dataset, _PARENTS, np.arange(first, first + len(dataset)))
    return dataset


def parents_of(dataset: Any) -> np.ndarray | None:
    """For each row, the marked row that it was made of. None where an operation has hidden that."""
    parents = getattr(dataset, _PARENTS, None)
    if parents is None or len(parents) != dataset.data.num_rows:
        return None
    if dataset._indices is None:
        return parents
    return parents[buffers.values_of(buffers.one_chunk(dataset._indices.column(0)), np.uint64)]


def apply(transforms: Sequence[Callable[[Any], Any]], dataset: Any, *, by_rows: bool, buckets: int) -> Any:
    """:param buckets: with more than one, calls whose result depends on the bucketing are refused"""
    with audio_without_torch():
        for transform in transforms:
            with _Watch(transform, by_rows, buckets).installed():
                dataset = transform(dataset)
            if not isinstance(dataset, _KINDS):
                raise SpecError(f"the transform {name_of(transform)} returned {type(dataset).__name__}, not a dataset")
    return dataset


@contextmanager
def unjudged() -> Iterator[None]:
    """The methods call one another, and a `Filter` calls `select`. Only the user's own calls are judged."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1


class _Watch:
    def __init__(self, transform: Any, by_rows: bool, buckets: int) -> None:
        self._transform, self._by_rows, self._buckets = name_of(transform), by_rows, buckets

    @contextmanager
    def installed(self) -> Iterator[None]:
        def wrapped(kind: type) -> dict[str, Any]:
            return {
                name: self._wrap(name, getattr(kind, name))
                for name in (*_WHOLE_DATASET, "map", "filter")
                if hasattr(kind, name)
            }

        with (
            replaced(datasets.Dataset, wrapped(datasets.Dataset)),
            replaced(datasets.IterableDataset, wrapped(datasets.IterableDataset)),
        ):
            yield

    def _wrap(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(dataset: Any, *args: Any, **kwargs: Any) -> Any:
            if not _depth and name in _WHOLE_DATASET:
                self._judge(name)
            elif not _depth and inspect.signature(method).bind(dataset, *args, **kwargs).arguments.get("with_indices"):
                self._judge(f"{name}(with_indices=True)")
            first = None
            if name == "select":
                indices = args[0] if args else kwargs.pop("indices")
                args = (list(indices) if isinstance(indices, Iterator) else indices, *args[1:])
                first = next(iter(args[0]), 0)
            with unjudged():
                result = method(dataset, *args, **kwargs)
            if isinstance(result, datasets.Dataset) and result is not dataset:
                _follow(name, dataset, result, first, _may_reorder(kwargs))
            return result

        return watched

    def _judge(self, call: str) -> None:
        if self._by_rows and not (call == "class_encode_column" and formats.follows_0_2()):
            raise SpecError(
                f"the transform {self._transform} calls {call}, which does not work row by row."
                " Leave transform_scope out"
            )
        if self._buckets == 1:
            return
        cause = f"the transform {self._transform} calls {call}, and sees only one bucket of {self._buckets}"
        on_all_rows = "To choose or order among all rows, use SelectJob or `sis-datasets select`"
        if call in _ORDERING:
            return warnings.warn(f"{cause}. {on_all_rows}", stacklevel=3)
        other = _WAYS_ON.get("add_column" if "with_indices" in call else call)
        raise SpecError(
            f"{cause}, so its result would depend on the buckets. {on_all_rows}.{f' {other}.' * bool(other)}"
            " If each bucket is meant, state transform_scope='bucket', and a rerun goes on with the rows read so far"
        )


def _may_reorder(kwargs: dict[str, Any]) -> bool:
    """A batched map that drops columns can return as many rows as it got, and yet other ones."""
    return bool(kwargs.get("batched") and kwargs.get("remove_columns"))


def _follow(name: str, before: datasets.Dataset, after: datasets.Dataset, first: Any, may_reorder: bool) -> None:
    parents = getattr(before, _PARENTS, None)
    if name in ("map", "add_column"):
        parents = parents_of(before) if len(after) == len(before) and not may_reorder else None
    elif name not in ("select", "filter"):
        return  # the others go through select
    elif parents is not None and after._indices is None:  # a plain slice, or no row
        visible, start = parents_of(before), int(getattr(first, "as_py", lambda: first)() or 0)
        parents = None if visible is None else visible[start : start + len(after)]
    setattr(after, _PARENTS, parents)
