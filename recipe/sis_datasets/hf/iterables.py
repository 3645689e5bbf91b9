"""Rows out of an `IterableDataset`: the result of a streaming transform, or a builder that we have no reader for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import datasets
import pyarrow as pa

from ..columns.build import build_table
from ..columns.features import Features, declared
from ..columns.sift import grouped
from .convert import audio_without_torch


def tables(dataset: datasets.IterableDataset) -> Iterator[tuple[pa.Table, Features]]:
    """The rows in pieces. Their types come from the dataset if it states them, else from each piece."""
    stated = declared(dataset.features)
    with audio_without_torch():
        for run in grouped(iter(dataset), _rough_size):
            yield build_table(run, stated)


def _rough_size(value: Any) -> int:
    if isinstance(value, Mapping):
        return sum(map(_rough_size, value.values()))
    return max(len(value), 8) if isinstance(value, str | bytes) else 8 * len(value) if isinstance(value, list) else 8
