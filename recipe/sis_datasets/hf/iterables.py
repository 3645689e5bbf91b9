"""Rows out of an `IterableDataset`: the result of a streaming transform, or a builder that we have no reader for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ..columns.build import build_table
from ..columns.features import Features, declared, features_of
from ..columns.rows import Rows
from ..errors import DataError, SisDatasetsError, SourceError, SpecError
from ..redact import redact
from ..sources.files.base import Reading, grouped
from ..spec import Spec
from .convert import audio_without_torch
from .hub_patch import patch_hf_hub_transient_retries
from .loading import refresh_settings

_BATCH_ROWS = 100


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


def read_with_datasets(spec: Spec, builder: str, source: Reading) -> Iterator[Rows]:
    """A reader for one file, or for a whole split where the plan could not tell the files apart."""
    patch_hf_hub_transient_retries()
    options = {key: value for key, value in source.options.items() if key != "filters"}
    whole = "split" in (source.file.extra or {})
    if whole:
        refresh_settings()
        given = {key: spec.load_opts[key] for key in ("data_files", "data_dir") if key in spec.load_opts}
        access = {"token": spec.access.token, "storage_options": dict(spec.access.storage_options) or None}
        arguments = {"path": spec.path, "name": spec.name, **given, **access, **(source.file.extra or {})}
    else:
        escaped = "".join(f"[{char}]" if char in "*?[" else char for char in source.path)
        arguments = {"path": builder, "data_files": [escaped], "split": "train"}
    try:
        dataset = datasets.load_dataset(**arguments, **options, streaming=True)
    except (TypeError, ValueError) as error:
        if "BuilderConfig" in str(error) or isinstance(error, TypeError):
            raise SpecError(f"{source.file.url}: load_dataset refuses these options: {error}") from None
        raise _translated(error, source, whole) from error
    except Exception as error:
        raise _translated(error, source, whole) from error
    at = 0
    try:
        stated = declared(dataset.features)
        for table in dataset.with_format("arrow").iter(_BATCH_ROWS):
            features = {**features_of(table.schema), **(stated or {})}
            yield Rows(table, {name: features[name] for name in table.column_names}, np.arange(at, at + len(table)))
            at += len(table)
    except (SisDatasetsError, MemoryError):
        raise
    except Exception as error:
        raise _translated(error, source, whole) from error


def _translated(error: Exception, source: Reading, whole: bool) -> SisDatasetsError:
    cause = redact(f"`datasets` cannot read it: {type(error).__name__}: {error}")
    if isinstance(error, ImportError):
        return SpecError(f"{source.file.url}: {cause}")
    # A spooled file is at fault itself. Of a whole split we cannot tell damage from a network fault.
    return SourceError(f"{source.file.url}: {cause}") if whole else DataError(cause)
