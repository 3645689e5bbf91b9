"""Zips in a media folder. Planning treats their members as files, and then makes an item of each zip."""

from __future__ import annotations

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, cast

import numpy as np

from ...columns.build import build_table
from ...columns.rows import BadRow, Rows
from ...columns.sift import grouped
from ...errors import DataError, SourceError
from ...plan.found import Item
from ...transport.source import ItemFacts, SourceFile
from ..base import Planning, Reading
from ..items import as_damage
from . import folder, metadata
from .base import MAX_MEMBER, MAX_RATIO, MAX_UNPACKED_MEMBER
from .compression import open_stored
from .pieces import RangeStart, as_items
from .planned import by_ranges

_HIDDEN = re.compile(r"(^|/)(\.[^./]|\.\.[^/]|__MACOSX/)")


def is_zip(url: str) -> bool:
    return url.partition("?")[0][-4:].lower() == ".zip"


def _open(file: SourceFile, planning: Planning) -> Any:
    if file.size is None:
        return open(planning.spool.fetch(file).path, "rb")
    return io.BufferedReader(by_ranges(file, planning))


def members(archive: SourceFile, planning: Planning) -> list[SourceFile]:
    """As files below the zip's URL, in the order of their names. Each knows its zip and its number in it."""
    with as_damage(archive.url), _open(archive, planning) as stream:
        entries = zipfile.ZipFile(stream).infolist()
    found = []
    for number, entry in enumerate(entries):
        name = entry.filename.replace("\\", "/").removeprefix("./")
        if not name.endswith("/") and not _HIDDEN.search(name):
            extra: ItemFacts = {"zip": archive, "member": number}
            found.append(SourceFile(f"{archive.url}/{name}", entry.compress_size, extra=extra))
    return sorted(found, key=lambda file: file.url)


def directory_of(path: str) -> list[list[int]] | None:
    """Where the list of the members lies. It holds a checksum of each."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [[archive.start_dir, os.path.getsize(path)]]
    return None


def content(member: SourceFile, planning: Planning) -> bytes:
    extra = member.facts
    with as_damage(member.url), _open(extra["zip"], planning) as stream:
        archive = zipfile.ZipFile(stream)
        return _unpacked(archive, archive.infolist()[extra["member"]])


def _unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.file_size > min(MAX_MEMBER, max(MAX_UNPACKED_MEMBER, MAX_RATIO // 20 * entry.compress_size)):
        raise DataError(f"member {entry.filename} unpacks to {entry.file_size:,} bytes, which is past the limit")
    try:
        return archive.read(entry)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last: a password or a method
        raise DataError(f"member {entry.filename} cannot be unpacked: {error}") from None


def as_zips(files: Sequence[Item], planning: Planning) -> list[Item]:
    """Each zip in the place of its first member. A kept table lists its members in their order."""
    inside: dict[str, list[Item]] = {}
    items: list[Item] = []
    for file in files:
        archive = file.facts.get("zip")
        if archive is None or archive.url not in inside:
            items.append(archive or file)
        if archive:
            inside.setdefault(archive.url, []).append(file)
    return [_listing(item, inside[item.url], planning) if item.url in inside else item for item in items]


def _listing(archive: SourceFile, files: list[Item], planning: Planning) -> Item:
    records = [{"name": file.name, "size": file.size, **file.facts, "zip": None} for file in files]
    name = metadata.keep(Rows(*build_table(records), np.arange(len(records))), planning)
    return archive._replace(extra={"members": name, "samples": len(files)})


def pieces(reading: Reading, weight: int) -> list[Item]:
    item = reading.file
    sizes = metadata.kept(reading, item.facts["members"] or "").table["size"].to_pylist()
    cuts, offset, total = [RangeStart(0, 0, 0)], 0, sum(sizes) + len(sizes)
    for number, size in enumerate(sizes):
        if offset - cuts[-1].offset >= weight:
            cuts.append(RangeStart(number, number, offset))
        offset += (item.size or 0) * (size + 1) // total
    return as_items(item, cuts, len(sizes))


def read(reading: Reading) -> Iterator[Rows]:
    extra = reading.file.facts
    with open_stored(reading) as stream, zipfile.ZipFile(stream) as archive:
        if extra["members"] is None:
            raise SourceError(f"{reading.file.url} was damaged when the plan was made, and is whole now. Restart")
        listing = metadata.kept(reading, extra["members"]).table
        places = range(*extra.get("range", [listing.num_rows]))
        records, entries = listing.slice(places.start, len(places)).to_pylist(), archive.infolist()
        _check_unchanged(reading, records, entries)
        reading.reached = 0
        for _, alike in groupby(zip(places, records), lambda pair: pair[1].get("metadata")):
            for run in grouped(alike, lambda pair: entries[pair[1]["member"]].file_size + 64):
                if run[-1][0] >= reading.start:
                    yield _rows(reading, archive, run)
                reading.reached += sum(record["size"] for _, record in run)


def _check_unchanged(reading: Reading, records: list[dict[str, Any]], entries: list[zipfile.ZipInfo]) -> None:
    for record in records:
        if record["member"] >= len(entries) or not entries[record["member"]].filename.endswith(record["name"]):
            raise SourceError(f"{reading.file.url} has changed since the plan listed its members. Restart")


def _rows(reading: Reading, archive: zipfile.ZipFile, run: list[tuple[int, dict[str, Any]]]) -> Rows:
    files, contents, places, bad = [], [], [], []
    for place, record in run:
        try:
            contents.append(_unpacked(archive, archive.infolist()[record["member"]]))
        except DataError as error:
            bad.append(BadRow(place, str(error), record["name"]))
        else:
            files.append(
                SourceFile(record["name"], extra=cast(ItemFacts, {k: v for k, v in record.items() if v is not None}))
            )
            places.append(place)
    if not files:
        return Rows.empty(bad=bad)
    rows = folder.rows_of(reading, files, contents)
    return Rows(rows.table, rows.features, np.array(places), bad=tuple(bad))
