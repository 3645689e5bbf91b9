"""Builders that we have no reader for, through `datasets`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...columns.features import declared, features_of
from ...columns.rows import Rows
from ...errors import DataError, SisDatasetsError, SourceError, SpecError
from ...hf.hub_patch import patch_hf_hub_transient_retries
from ...hf.loading import refresh_settings
from ...plan.found import Found, Item
from ...redact import redact
from ...spec import Spec
from ...transport.source import SourceFile
from ..base import Builder, Planning, Reading
from . import probe
from .builders import WHOLE

_BATCH_ROWS = 100


@dataclass
class DatasetsSource(Builder):
    builder: str

    def read(self, reading: Reading) -> Iterator[Rows]:
        assert reading.spec
        reading.names(self.files_of(reading.file))
        return _read(reading.spec, self.builder, reading)

    def complete(self, found: Found, planning: Planning) -> None:
        if self.builder != WHOLE:
            probe.read_first_rows(self, found, {**found.options, **planning.spec.source_options}, planning)

    def files_of(self, item: Item) -> list[str]:
        return item.facts.get("files", [])

    def file_of(self, item: Item) -> SourceFile | None:
        return None if self.builder == WHOLE else item


def _read(spec: Spec, builder: str, reading: Reading) -> Iterator[Rows]:
    """A reader for one file, or for a whole split where the plan could not tell the files apart."""
    import datasets

    patch_hf_hub_transient_retries()
    options = {key: value for key, value in reading.options.items() if key != "filters"}
    whole = "split" in reading.file.facts
    if whole:
        refresh_settings()
        given = {key: spec.load_opts[key] for key in ("data_files", "data_dir") if key in spec.load_opts}
        access = {"token": spec.access.token, "storage_options": dict(spec.access.storage_options) or None}
        arguments = {"path": spec.path, "name": spec.name, **given, **access}
        arguments["split"] = reading.file.facts["split"]
    else:
        escaped = "".join(f"[{char}]" if char in "*?[" else char for char in reading.path)
        arguments = {"path": builder, "data_files": [escaped], "split": "train"}
    try:
        dataset = datasets.load_dataset(**arguments, **options, streaming=True)
    except (TypeError, ValueError) as error:
        if "BuilderConfig" in str(error) or isinstance(error, TypeError):
            raise SpecError(f"{reading.file.url}: load_dataset refuses these options: {error}") from None
        raise _translated(error, reading, whole) from error
    except Exception as error:
        raise _translated(error, reading, whole) from error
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
        raise _translated(error, reading, whole) from error


def _translated(error: Exception, reading: Reading, whole: bool) -> SisDatasetsError:
    cause = redact(f"`datasets` cannot read it: {type(error).__name__}: {error}")
    if isinstance(error, ImportError):
        return SpecError(f"{reading.file.url}: {cause}")
    # A spooled file is at fault itself. Of a whole split we cannot tell damage from a network fault.
    return SourceError(f"{reading.file.url}: {cause}") if whole else DataError(cause)
