"""The file formats that we read ourselves, as sources."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...columns.features import NULL, STRING
from ...columns.rows import Rows
from ...errors import DataError, SpecError
from ...plan.found import Found, Item
from ...spec import check_choice
from ...transport.reader import Download
from ...transport.source import SourceFile, is_remote
from ...transport.spool import Ranges
from ...transport.stream import RangeFile
from ..base import Planning, Reading, Source
from . import arrow, csv, folder, folder_plan, jsonl, mds, parquet, parquet_ranges, text, webdataset

_SURVEY_BYTES = 64 << 20
_TEXT = ("encoding", "encoding_errors")
_CSV = (
    *_TEXT,
    "delimiter",
    "sep",
    "quoting",
    "quotechar",
    "escapechar",
    "doublequote",
    "skipinitialspace",
    "decimal",
    "thousands",
    "na_values",
    "keep_default_na",
    "na_filter",
    "header",
    "names",
    "column_names",
    "skiprows",
    "usecols",
)
_FOLDER = (*_TEXT, "delimiter", "quoting", "na_values", "drop_labels", "drop_metadata")
# Read sizes of the builders of `datasets`. They never change the rows.
_TUNING = ("batch_size", "chunksize", "block_size", "use_threads", "writer_batch_size")


@dataclass
class Files(Source):
    reader: Callable[[Reading], Iterator[Rows]]
    unit: str = "row"
    options: tuple[str, ...] = ()
    has_members: bool = False
    same_columns: bool = True
    reads_early: bool = False
    relists: bool = True

    def read(self, reading: Reading) -> Iterator[Rows]:
        return self.reader(reading)

    def complete(self, found: Found, planning: Planning) -> None:
        _check_options(found.builder, self.options, planning.spec.source_options)


class Json(Files):
    def position(self, url: str, place: int) -> str:
        return f"line {place}" if ".jsonl" in url.lower() else f"line or item {place}"


class Csv(Files):
    def complete(self, found: Found, planning: Planning) -> None:
        super().complete(found, planning)
        found.splits = {name: items[: planning.spec.max_files] for name, items in found.splits.items()}
        _agree_on_text(found, {**found.options, **planning.spec.source_options})


class Parquet(Files):
    def count(self, item: Item, found: Found, planning: Planning) -> int | None:
        if not item.size:
            return None
        download = Download(planning.lister.client, item.url, item.size) if is_remote(item.url) else None
        try:
            return parquet.count_rows(RangeFile(download.read, item.size) if download else item.url)
        except pa.ArrowInvalid:
            return None

    def ranges(self, options: Mapping[str, Any], columns: Sequence[str] | None) -> Ranges | None:
        return parquet_ranges.ranges_for(options.get("filters"), columns)


class Folder(Files):
    def complete(self, found: Found, planning: Planning) -> None:
        super().complete(found, planning)
        options = {**found.options, **planning.spec.source_options}
        folder_plan.attach(found, options, lambda file: planning.spool.fetch(file).path)

    def count(self, item: Item, found: Found, planning: Planning) -> int | None:
        return 1

    def file_of(self, item: Item) -> SourceFile | None:
        """An item without a size is a row of the metadata whose file is missing, or that names several."""
        return None if item.size is None else item


SOURCES: dict[str, Files] = {
    "webdataset": Files(webdataset.read, "sample", has_members=True, same_columns=False),
    "parquet": Parquet(parquet.read),
    "arrow": Files(arrow.read),
    "json": Json(jsonl.read, "line", (*_TEXT, "field"), same_columns=False),
    "csv": Csv(csv.read, "line", _CSV),
    "text": Files(text.read, "line", (*_TEXT, "keep_linebreaks", "sample_by")),
    "mds": Files(mds.read, "sample"),
    **dict.fromkeys(folder_plan.MEDIA_FOLDERS, Folder(folder.read, options=_FOLDER)),
}


def _check_options(builder: str, own: Sequence[str], options: Mapping[str, Any]) -> None:
    known = (*own, "filters")
    if unknown := sorted(options.keys() - {*known, *_TUNING}):
        raise SpecError(
            f"load_dataset_opts: {', '.join(unknown)} cannot be honoured for {builder} files."
            f" Their options are columns, features, {', '.join(known)}"
        )
    check_choice("sample_by", options.get("sample_by", "line"), "line", "paragraph", "document")
    check_choice("quoting", options.get("quoting", 0), 0, 1, 3)
    check_choice("decimal", options.get("decimal", "."), ".", ",")
    check_choice("thousands", options.get("thousands", ""), "", ",", ".", " ", "'")
    if options.get("thousands") == options.get("decimal", "."):
        raise SpecError("thousands and decimal must differ")
    for key in options.keys() & {"delimiter", "sep", "quotechar", "escapechar"}:
        if not isinstance(options[key], str) or len(options[key]) != 1:
            raise SpecError(f"{key} must be one character, not {options[key]!r}")
    if not isinstance(options.get("skiprows", 0), int) or not isinstance(options.get("header") or 0, int | str):
        raise SpecError("skiprows and header must be single numbers")
    try:
        codecs.lookup(options.get("encoding", "utf-8"))
        codecs.lookup_error(options.get("encoding_errors", "strict"))
    except LookupError as error:
        raise SpecError(str(error)) from None


def _agree_on_text(found: Found, options: dict[str, Any]) -> None:
    """CSV has no types, so a column that is text in one file is text in all. Large inputs must declare that."""
    files = [file for files in found.splits.values() for file in files]
    if len(files) < 2 or any(is_remote(file.url) for file in files) or sum(f.size or 0 for f in files) > _SURVEY_BYTES:
        return
    kinds: dict[str, set[str]] = {}
    for file in files:
        try:
            surveyed = csv.survey(Reading(file.url, file, options))
        except (DataError, OSError, UnicodeError, pa.ArrowException, EOFError):
            continue  # reported by the bucket that reads it
        for name, feature in surveyed[2].items() if surveyed else ():
            if feature != NULL:
                kinds.setdefault(name.lower(), set()).add(feature["dtype"].replace("float", "int"))
    found.options["text_columns"] = [name for name, seen in kinds.items() if len(seen) > 1 or STRING["dtype"] in seen]
