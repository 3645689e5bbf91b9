"""The file formats that we read ourselves, as sources."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...columns.features import declared
from ...columns.rows import Rows
from ...errors import DataError
from ...plan.found import Found, Item
from ...store.versions import Spans
from ...transport.source import SourceFile, is_remote
from ...transport.spool import Ranges
from ..base import Builder, Planning, Reading
from ..items import as_damage
from . import (
    arrow,
    folder,
    folder_plan,
    mds,
    metadata,
    options,
    pieces,
    probe,
    text,
    webdataset,
    zips,
)
from .csv import plan as csv_plan
from .csv import reader as csv
from .json import reader as jsonl
from .notes import WORTH_NOTES
from .parquet import ranges as parquet_ranges
from .parquet import reader as parquet
from .planned import by_ranges, forget_notes, reading_for

_HEADER_BYTES = 64 << 10  # hold a table's header or an Arrow schema, which every range needs


@dataclass
class Files(Builder):
    """Each reader takes a small file's bytes from `Reading.read_at`, as a `Held`."""

    reader: Callable[[Reading], Iterator[Rows]]
    unit: str = "row"
    options: tuple[str, ...] = ()
    cutter: Callable[[Reading, int], list[Item]] | None = None  # of a local file, into ranges of a weight
    has_members: bool = False
    same_columns: bool = True
    reads_early: bool = False

    def read(self, reading: Reading) -> Iterator[Rows]:
        return self.reader(reading)

    def complete(self, found: Found, planning: Planning) -> None:
        options.check(found.builder, self.options, planning.spec.source_options)
        probe.check_format(found, _options(found, planning), planning)
        self.settle(found, planning)

    def plans_by(self, item: Item, options: Mapping[str, Any]) -> bool:
        return "range" in item.facts or _is_zip(item) or self.is_surveyed(options)

    def spans(self, reading: Reading) -> Spans | None:
        extra = reading.file.facts
        if "range" not in extra:
            return None
        return [[0, min(_HEADER_BYTES, extra["offset"])], [extra["offset"], extra["offset"] + extra["weight"]]]

    def settle(self, found: Found, planning: Planning) -> None:
        """The part of `complete` that differs by format."""
        probe.read_first_rows(self, found, _options(found, planning), planning)

    def pieces(self, item: Item, weight: int, found: Found, planning: Planning) -> list[Item]:
        if self.cutter and not is_remote(item.url) and (item.size or 0) > weight:
            with suppress(DataError), as_damage(item.url):  # the bucket that reads it reports the damage
                ranges = self.cutter(reading_for(item, _options(found, planning), planning), weight)
                forget_notes(planning)
                return ranges
        return [item]


def _options(found: Found, planning: Planning) -> dict[str, Any]:
    return {**found.options, **planning.spec.source_options}


class Json(Files):
    def position(self, url: str, place: int) -> str:
        return f"line {place}" if ".jsonl" in url.lower() else f"line or item {place}"


class Csv(Files):
    def settle(self, found: Found, planning: Planning) -> None:
        spec = planning.spec
        files = [file for items in found.splits.values() for file in items[: spec.max_files]]
        local = [file for file in files if not is_remote(file.url)]
        features = declared(spec.load_opts.get("features")) or found.features
        if features:
            # Nothing is left to agree on, so each task surveys its own files, unless it gets only ranges of them.
            files = local if spec.balance == "even" else [f for f in local[:1] if (f.size or 0) < WORTH_NOTES]
        if len(files) > 1 or (files and local):
            found.options |= csv_plan.agree(files, _options(found, planning), planning, features)
            if not features:
                super().settle(found, planning)

    def is_surveyed(self, options: Mapping[str, Any]) -> bool:
        return "number_columns" in options

    def content(self, item: Item, options: Mapping[str, Any], tables: Path) -> Any:
        """A file's survey follows from its bytes, while their table changes with any other file."""
        return item.extra, {key: value for key, value in options.items() if key != "surveys"}


class Parquet(Files):
    def count(self, item: Item, found: Found, planning: Planning) -> int | None:
        with suppress(DataError), as_damage(item.url):
            if item.size:
                with by_ranges(item, planning) as stream:
                    return parquet.metadata_of(stream).num_rows
        return None

    def pieces(self, item: Item, weight: int, found: Found, planning: Planning) -> list[Item]:
        with suppress(DataError), as_damage(item.url):
            if (item.size or 0) > weight and not item.url.startswith("pipe:"):
                with by_ranges(item, planning) as stream:
                    return pieces.of_parquet(item, weight, stream)
        return [item]

    def ranges(self, options: Mapping[str, Any], columns: Sequence[str] | None) -> Ranges | None:
        return parquet_ranges.ranges_for(options.get("filters"), columns)

    def spans(self, reading: Reading) -> Spans | None:
        return parquet_ranges.spans_read(reading.path, reading.file, reading.options.get("filters"), reading.columns)


class MediaFolder(Files):
    has_zips = True

    def read(self, reading: Reading) -> Iterator[Rows]:
        return zips.read(reading) if _is_zip(reading.file) else super().read(reading)

    def read_together(self, reading: Reading, items: Sequence[Item], contents: Sequence[bytes]) -> Rows | None:
        """A row for each of these small files, or None if they must be read one by one."""
        tables = {item.facts.get("metadata") for item in items}
        if len(tables) > 1 or any(map(_is_zip, items)):
            return None
        return folder.rows_of(reading, items, contents)

    def settle(self, found: Found, planning: Planning) -> None:
        folder_plan.attach(found, _options(found, planning), planning)

    def count(self, item: Item, found: Found, planning: Planning) -> int | None:
        return item.facts.get("samples", 0 if _is_zip(item) else 1)

    def pieces(self, item: Item, weight: int, found: Found, planning: Planning) -> list[Item]:
        return super().pieces(item, weight, found, planning) if item.facts.get("members") else [item]

    def content(self, item: Item, options: Mapping[str, Any], tables: Path) -> Any:
        """Its own rows of the metadata count, and neither their numbers nor the others."""
        extra: dict[str, Any] = dict(item.facts)
        members = extra.pop("members", None)
        files = metadata.kept_table(tables / members).to_pylist() if members else [extra]
        for file in (file for file in files if file.get("metadata") is not None):
            table = metadata.kept_table(tables / options["metadata_tables"][file["metadata"]])
            file["row"] = table.schema.metadata, repr(table.slice(file["row"], 1).to_pylist())
        extra.pop("metadata", None)
        return extra, files, {key: value for key, value in options.items() if not key.startswith("metadata")}

    def spans(self, reading: Reading) -> Spans | None:
        return zips.directory_of(reading.path) if _is_zip(reading.file) else None

    def files_of(self, item: Item) -> list[str]:
        cells = item.facts["files"].values() if "files" in item.facts else []
        named = (file for cell in cells for file in (cell if isinstance(cell, list) else [cell]))
        return [file["url"] for file in named if file and file["size"] is not None]

    def file_of(self, item: Item) -> SourceFile | None:
        """An item without a size is a row of the metadata whose file is missing, or that names several."""
        return None if item.size is None and not _is_zip(item) else item


def _is_zip(item: Item) -> bool:
    return "members" in item.facts


SOURCES: dict[str, Files] = {
    "webdataset": Files(
        webdataset.read, "sample", ("key_ends",), has_members=True, same_columns=False, reads_early=True
    ),
    "parquet": Parquet(parquet.read),
    "arrow": Files(arrow.read, cutter=pieces.of_arrow),
    "json": Json(jsonl.read, "line", (*options.TEXT, "field"), pieces.of_json, same_columns=False),
    "csv": Csv(csv.read, "line", options.CSV, pieces.of_csv),
    "text": Files(text.read, "line", (*options.TEXT, "keep_linebreaks", "sample_by"), pieces.of_text),
    "mds": Files(mds.read, "sample"),
    **dict.fromkeys(folder_plan.MEDIA_FOLDERS, MediaFolder(folder.read, "row", options.FOLDER, zips.pieces)),
}
