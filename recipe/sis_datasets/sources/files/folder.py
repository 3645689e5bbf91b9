"""Folders of audio, image or video files. The plan has matched each file with its row of the metadata."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...columns.build import Built, build
from ...columns.cast import conform
from ...columns.features import Feature, list_of
from ...columns.rows import Rows, concat
from ...errors import DataError, NotFound
from ...transport.source import SourceFile
from ..base import Reading
from . import csv, jsonl, parquet
from .base import MAX_MEMBER

METADATA_READERS = {"csv": csv.read, "tsv": csv.read, "jsonl": jsonl.read, "parquet": parquet.read}


def read_metadata(path: str, file: SourceFile, options: Any) -> Rows:
    reading = Reading(path, file, {"text_columns": ["file_name"], **options})
    try:
        rows = concat([Rows.empty(), *METADATA_READERS[file.name.rpartition(".")[2].lower()](reading)])
        if rows.bad:
            raise DataError(f"line {rows.bad[0].place}: {rows.bad[0].error}")
    except (DataError, pa.ArrowException) as error:
        raise DataError(f"{file.url}: {error}") from None
    return rows


def media_column(name: str, default: str) -> str | None:
    """The column that a metadata column of file names turns into."""
    for suffix, plural in (("file_name", ""), ("file_names", "s")):
        if name.lower() == suffix or name.lower().endswith(f"_{suffix}"):
            return name[: -len(suffix)].removesuffix("_") or default + plural
    return None


def read(reading: Reading) -> Iterator[Rows]:
    extra, kind = reading.file.extra or {}, reading.options["media"]
    feature, default = {"_type": kind}, kind.lower()
    columns: dict[str, Built] = {}
    if "metadata" not in extra:
        columns[default] = _media(reading, reading.file, feature)
    else:
        table = SourceFile(*reading.options["metadata"][extra["metadata"]])
        if table.url not in reading.shared:
            reading.shared.clear()
            reading.shared[table.url] = read_metadata(reading.fetch(table), table, reading.options)
        row = reading.shared[table.url].slice(extra["row"], extra["row"] + 1)
        for name in row.features:
            if column := media_column(name, default):
                columns[column] = _referred(reading, extra.get("files", {}).get(name, reading.file), feature)
            else:
                columns[name] = buffers.one_chunk(row.table[name]), row.features[name]
    if "label" in extra:
        labels = {"names": reading.options["labels"], "_type": "ClassLabel"}
        columns["label"] = buffers.numbers(np.array([extra["label"]])), labels
    table = pa.Table.from_arrays([array for array, _ in columns.values()], names=list(columns))
    yield Rows(table, {name: built[1] for name, built in columns.items()}, np.zeros(1, np.int64))


def _referred(reading: Reading, files: Any, feature: Feature) -> Built:
    if files is None:
        return pa.nulls(1), {"dtype": "null", "_type": "Value"}
    if isinstance(files, SourceFile):
        return _media(reading, files, feature)
    if isinstance(files, dict):
        return _media(reading, SourceFile(**files), feature)
    empty = conform(pa.nulls(0), feature, "")
    items = pa.concat_arrays([empty, *(_media(reading, SourceFile(**file), feature)[0] for file in files)])
    return buffers.lists(pa.list_(items.type), [len(files)], items), list_of(feature)


def _media(reading: Reading, file: SourceFile, feature: Feature) -> Built:
    try:
        if file.size is None:
            raise NotFound
        with open(reading.path if file is reading.file else reading.fetch(file), "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MAX_MEMBER:
                raise DataError(f"the file is larger than the limit of {MAX_MEMBER:,} bytes")
            return build([{"bytes": stream.read(), "path": file.name}], "path", feature)
    except NotFound:
        raise DataError(f"the metadata names {file.url}, which is not among the files") from None
