"""Folders of audio, image or video files. The plan has matched each file with its row of the metadata."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ... import formats
from ...columns import buffers
from ...columns.build import Built, strings
from ...columns.cast import cast_exactly
from ...columns.features import NULL, STRING, Feature, list_of
from ...columns.rows import BadRow, Rows
from ...errors import DataError, NotFound, SourceError
from ...transport.source import SourceFile
from ..base import Reading
from . import metadata
from .base import MAX_MEMBER, HeldBytes


def read(reading: Reading) -> Iterator[Rows]:
    """The one row of an item that is a file, or a row of the metadata."""
    file = reading.file
    try:
        yield rows_of(reading, [file], None if "files" in file.facts else [_bytes_of(reading, file)])
    except DataError as error:
        yield Rows.empty(bad=[BadRow(0, str(error), kind="file")])  # with no bytes unread: it counts as one row


def rows_of(reading: Reading, files: Sequence[SourceFile], contents: Sequence[bytes] | None) -> Rows:
    """
    A row for each of the files, which have their metadata in one table.

    :param contents: their bytes. None for a single row that names its files in ``extra["files"]``
    """
    extras, kind = [file.facts for file in files], reading.options["media"]
    feature, default = {"_type": kind}, kind.lower()
    own = media_array([file.name for file in files], contents, feature) if contents is not None else None
    columns: dict[str, Built] = {}
    if "metadata" not in extras[0]:
        assert own
        columns[default] = own
    else:
        table = metadata.of_folder(reading, extras[0]["metadata"])
        chosen = _taken(table.table, [extra["row"] for extra in extras])
        for name, cells in zip(table.features, chosen.columns):
            if column := metadata.media_column(name, default):
                _check_match(reading, files, cells)
                columns[column] = own or _referred(reading, extras[0]["files"][name], feature)
            else:
                columns[name] = buffers.one_chunk(cells), table.features[name]
    if "recording" in extras[0] and not columns.keys() & {"id", "recording"}:
        columns["recording"] = strings([extra["recording"] for extra in extras], "recording"), STRING
    if "label" in extras[0]:
        labels = {"names": reading.options["labels"], "_type": "ClassLabel"}
        columns["label"] = buffers.numbers(np.array([extra["label"] for extra in extras])), labels
    built = pa.Table.from_arrays([array for array, _ in columns.values()], names=list(columns))
    return Rows(built, {name: feature for name, (_, feature) in columns.items()}, np.arange(len(files)))


def _taken(table: pa.Table, rows: list[int]) -> pa.Table:
    if rows == list(range(rows[0], rows[0] + len(rows))):
        return table.slice(rows[0], len(rows))
    return table.take(buffers.numbers(np.array(rows)))


def _check_match(reading: Reading, files: Sequence[SourceFile], names: pa.ChunkedArray) -> None:
    """A plan that kept no table reads the user's again, and a server need not tell that it has changed."""
    for file, name in zip(files, names.to_pylist() if formats.follows_0_1() else ()):
        extra = file.facts
        if "files" not in extra and not str(name).strip().endswith(file.name):
            table = reading.options["metadata"][extra["metadata"]][0]
            raise SourceError(f"{table} has changed since the plan matched its rows with the files. Restart")


def _referred(reading: Reading, files: Any, feature: Feature) -> Built:
    if files is None:
        return pa.nulls(1), NULL
    named = [SourceFile(**file) for file in (files if isinstance(files, list) else [files])]
    array, _ = media_array([file.name for file in named], [_bytes_of(reading, file) for file in named], feature)
    if isinstance(files, list):
        return buffers.lists(pa.list_(array.type), [len(files)], cast_exactly(array, feature, "")), list_of(feature)
    return array, feature


def media_array(names: list[str], contents: Sequence[bytes], feature: Feature) -> Built:
    data = buffers.joined(pa.binary(), list(map(len, contents)), b"".join(contents))
    return buffers.struct(len(names), {"bytes": data, "path": strings(names, "path")}), feature


def _bytes_of(reading: Reading, file: SourceFile) -> bytes:
    if file is reading.file and isinstance(reading.read_at, HeldBytes):
        return reading.read_at.data
    try:
        if file.size is None:
            raise NotFound
        with open(reading.path if file is reading.file else reading.fetch(file), "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MAX_MEMBER:
                raise DataError(f"the file is larger than the limit of {MAX_MEMBER:,} bytes")
            return stream.read()
    except NotFound:
        raise DataError(f"the metadata names {file.url}, which is not among the files") from None
