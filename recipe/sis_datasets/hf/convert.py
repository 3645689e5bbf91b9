"""Our rows as `datasets` objects, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from ..audio.value import AudioValue
from ..columns.cast import cast_table
from ..columns.features import Features, declared, normal, schema_of
from ..errors import SpecError
from ..files import unique


def to_features(features: Features) -> datasets.Features:
    return datasets.Features.from_arrow_schema(schema_of(features))


def in_memory(table: pa.Table, features: Features) -> datasets.Dataset:
    table = cast_table(table, features).replace_schema_metadata(schema_of(features).metadata)
    return datasets.Dataset(table, fingerprint=unique())


def memory_mapped(paths: Sequence[Path], split: str | None, fingerprint: str) -> datasets.Dataset:
    tables = [datasets.table.MemoryMappedTable.from_file(str(path)) for path in paths]
    named = datasets.NamedSplit(split) if split and split.isidentifier() else None
    return datasets.Dataset(datasets.table.concat_tables(tables), split=named, fingerprint=fingerprint)


def iterable(dataset: datasets.Dataset) -> datasets.IterableDataset:
    if not len(dataset):  # which to_iterable_dataset refuses
        return datasets.IterableDataset.from_generator(tuple, features=dataset.features)
    return dataset.to_iterable_dataset()


def features_of_dataset(dataset: datasets.Dataset) -> Features:
    return declared(dataset.features) or {}


def format_of(dataset: datasets.Dataset) -> str | None:
    """The format that a transform has set, in which `map_func` then gets its rows."""
    chosen = dataset.format
    narrowed = set(chosen["columns"] or ()) != set(dataset.column_names)
    if (
        chosen["type"] not in (None, "python", "arrow", "numpy", "pandas", "torch")
        or narrowed
        or chosen["format_kwargs"]
    ):
        raise SpecError(
            "a transform may set a plain format, but with_transform, columns= and other format options cannot be"
            " honoured. Use map_func and input_columns"
        )
    return None if chosen["type"] == "python" else chosen["type"]


def formatted(table: pa.Table, features: Features, name: str, batched: bool) -> Any:
    with audio_without_torch():
        formatter = datasets.formatting.get_formatter(name, features=to_features(features))
        return formatter.format_batch(table) if batched else formatter.format_row(table)


def decode_media(value: Mapping[str, Any], feature: dict[str, Any]) -> Any:
    return datasets.Features.from_dict({"column": feature})["column"].decode_example(value)


def encode_media(value: Any, feature: dict[str, Any]) -> Any:
    return datasets.Features.from_dict({"column": feature})["column"].encode_example(value)


@contextmanager
def audio_without_torch() -> Iterator[None]:
    """While a user's transform runs, `datasets.Audio` decodes and encodes as our own map does."""

    def feature(audio: datasets.Audio) -> dict[str, Any]:
        return normal({"sampling_rate": audio.sampling_rate, "num_channels": audio.num_channels, "_type": "Audio"})

    def decode(self: datasets.Audio, value: Any, *_: Any, **__: Any) -> AudioValue:
        return AudioValue.of(value, feature(self))

    def encode(self: datasets.Audio, value: Any) -> dict[str, Any]:
        return AudioValue.of(value, feature(self)).stored()

    with replaced(datasets.Audio, {"decode_example": decode, "encode_example": encode}):
        yield


@contextmanager
def replaced(owner: Any, attributes: Mapping[str, Any]) -> Iterator[None]:
    originals = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)


class NeedsRows(BaseException):
    """A `map_opts` function has asked for more than columns. No `except Exception` of the user's may hide that."""


class ColumnsOnly(datasets.Dataset):
    """Answers for a split that is not staged, as long as only its columns are asked for."""

    def __init__(self, features: Features) -> None:
        self._columns_only = to_features(features)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__class__", "_columns_only"):
            return object.__getattribute__(self, name)
        features = self._columns_only
        answers = {"features": features.copy(), "column_names": list(features), "num_columns": len(features)}
        if name not in answers:
            raise NeedsRows
        return answers[name]

    def __del__(self) -> None:
        pass


def bundle(splits: Mapping[str, Any], is_dict: bool) -> Any:
    if not is_dict:
        return next(iter(splits.values()))
    iterable = any(isinstance(split, datasets.IterableDataset) for split in splits.values())
    return (datasets.IterableDatasetDict if iterable else datasets.DatasetDict)(splits)
