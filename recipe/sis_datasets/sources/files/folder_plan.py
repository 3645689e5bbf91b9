"""Matches the files of an audio, image or video folder with their metadata rows or labels."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Callable, Mapping
from typing import Any

from ...errors import DataError
from ...plan.found import Found
from ...transport.source import SourceFile, is_remote
from .builders import is_metadata
from .folder import media_column, read_metadata

log = logging.getLogger("sis_datasets")
MEDIA_FOLDERS = {"audiofolder": "Audio", "imagefolder": "Image", "videofolder": "Video"}


def attach(found: Found, options: Mapping[str, Any], fetch: Callable[[SourceFile], str]) -> None:
    found.options["media"] = MEDIA_FOLDERS[found.builder]
    tables = {split: [f for f in files if is_metadata(f.url)] for split, files in found.splits.items()}
    media = {split: [f for f in files if not is_metadata(f.url)] for split, files in found.splits.items()}
    if any(tables.values()) and not options.get("drop_metadata"):
        found.options["metadata"] = []
        for split, files in media.items():
            found.splits[split] = _by_metadata(found, tables[split], files, options, fetch)
        return
    found.splits = media
    everything = [file.url for files in media.values() for file in files]
    labels = sorted({url.split("/")[-2] for url in everything})
    guessed = len(labels) > 1 and len({url.count("/") for url in everything}) == 1 and not any(tables.values())
    if not options.get("drop_labels", not guessed):
        found.options["labels"] = labels
        numbers = {label: number for number, label in enumerate(labels)}
        for split, files in media.items():
            found.splits[split] = [file._replace(extra={"label": numbers[file.url.split("/")[-2]]}) for file in files]


def _by_metadata(
    found: Found,
    tables: list[SourceFile],
    media: list[SourceFile],
    options: Mapping[str, Any],
    fetch: Callable[[SourceFile], str],
) -> list[SourceFile]:
    """A file per metadata row, in the order of the rows."""
    listed, used, result = {file.url: file for file in media}, set(), []
    if not tables:
        return media

    def named(table: SourceFile, name: Any) -> SourceFile:
        path = posixpath.normpath(str(name).strip().replace("\\", "/"))
        if is_remote(path) or ":/" in path or path.startswith(("/", "../")):
            raise DataError(f"{table.url}: the file name {name!r} lies outside the folder")
        used.add(url := f"{table.url.rpartition('/')[0]}/{path}")
        return listed.get(url) or SourceFile(url)  # without a size, it becomes a bad row

    def refer(table: SourceFile, names: Any) -> Any:
        if isinstance(names, list):
            return [refer(table, name) for name in names]
        return None if names is None else named(table, names)._asdict()

    for table in tables:
        rows = read_metadata(fetch(table), table, options)
        columns = {name: rows.table[name].to_pylist() for name in rows.features if media_column(name, "media")}
        if len(rows) and not columns:
            raise DataError(f"{table.url}: no column is called file_name or *_file_name, only {list(rows.features)}")
        extra = {"metadata": len(found.options["metadata"])}
        found.options["metadata"].append(table)
        for row, cells in enumerate(zip(*columns.values())):
            if len(cells) == 1 and isinstance(cells[0], str):
                result.append(named(table, cells[0])._replace(extra={**extra, "row": row}))
            else:
                files = {name: refer(table, cell) for name, cell in zip(columns, cells)}
                result.append(SourceFile(table.url, None, None, 0, {**extra, "row": row, "files": files}))
    if unused := sorted(listed.keys() - used):
        log.warning("%d files have no row in the metadata and are left out, such as %s", len(unused), unused[0])
    return result
