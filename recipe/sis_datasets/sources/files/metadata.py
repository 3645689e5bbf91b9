"""A media folder's table of metadata. Planning reads the user's file once, and tasks read the copy that it keeps."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...columns.cast import to_batch
from ...columns.features import features_of, schema_of
from ...columns.rows import Rows, concat
from ...errors import DataError, OutputError, SourceError
from ...transport.source import SourceFile, is_remote
from ..base import Planning, Reading, local_stamp
from .csv import reader as csv
from .json import reader as jsonl
from .parquet import reader as parquet

_READERS = {"csv": csv.read, "tsv": csv.read, "jsonl": jsonl.read, "parquet": parquet.read}


def is_csv(file: SourceFile) -> bool:
    return file.name.lower().endswith("sv")


def parse(reading: Reading) -> Rows:
    file = reading.file
    try:
        rows = concat([Rows.empty(), *_READERS[file.name.rpartition(".")[2].lower()](reading)])
        if rows.bad:
            raise DataError(f"line {rows.bad[0].place}: {rows.bad[0].error}")
    except (DataError, pa.ArrowException) as error:
        raise DataError(str(error) if str(error).startswith(file.url) else f"{file.url}: {error}") from None
    _check_unchanged(file)
    return rows


def _check_unchanged(file: SourceFile) -> None:
    if file.stamp and not is_remote(file.url) and local_stamp(file.url) != [file.size, file.stamp]:
        raise SourceError(
            f"{file.url} has changed since the plan matched its rows with the files. Restart, or put it back as it was"
        )


def keep(rows: Rows, planning: Planning) -> str:
    draft, schema = planning.draft(), schema_of(rows.features)
    with pa.ipc.new_file(str(draft), schema) as writer:
        writer.write_batch(to_batch(rows.table, rows.features, schema))
    return planning.keep(draft)


def kept(reading: Reading, name: str) -> Rows:
    table = _opened(reading.tables / name)
    return Rows(table, features_of(table.schema), np.arange(table.num_rows))


def _opened(path: Path) -> pa.Table:
    try:
        return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    except (OSError, pa.ArrowInvalid) as error:
        raise OutputError(f"{path}: this table of the plan cannot be read ({error}). Restart to plan anew") from None


kept_table = lru_cache(8)(_opened)  # a table's name follows from its bytes


def of_folder(reading: Reading, index: int) -> Rows:
    """The rows of the plan's metadata file of this number."""
    if reading.shared.get("metadata", [None])[0] != index:
        if "metadata_tables" in reading.options:
            rows = kept(reading, reading.options["metadata_tables"][index])
        else:  # a plan of release 0.1.0
            file = SourceFile(*reading.options["metadata"][index])
            _check_unchanged(file)
            rows = parse(Reading(reading.fetch(file), file, {"text_columns": ["file_name"], **reading.options}))
        reading.shared["metadata"] = index, rows
    return reading.shared["metadata"][1]


def media_column(name: str, default: str) -> str | None:
    """The column that a metadata column of file names turns into."""
    for suffix, plural in (("file_name", ""), ("file_names", "s")):
        if name.lower() == suffix or name.lower().endswith(f"_{suffix}"):
            return name[: -len(suffix)].removesuffix("_") or default + plural
    return None
