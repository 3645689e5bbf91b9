"""Matches the files of an audio, image or video folder with their metadata rows or labels."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from ...columns.features import declared
from ...columns.rows import Rows
from ...errors import Ambiguous, DataError
from ...plan.found import Found
from ...plan.patterns import names_a_split
from ...spec import Spec
from ...store.versions import FileVersion
from ...traits import CutsRecordings
from ...transport.source import ItemFacts, SourceFile, is_remote
from ..base import Planning, Reading
from . import metadata, recording_names, zips
from .base import HeldBytes
from .builders import belongs_to, is_metadata
from .csv import plan as csv_plan
from .planned import reading_for

log = logging.getLogger("sis_datasets")
MEDIA_FOLDERS = {"audiofolder": "Audio", "imagefolder": "Image", "videofolder": "Video"}
ALL_FOLDERS = "all_folders"  # for `attach`: those of the splits that are not wanted too, so that a label has one number


def attach(found: Found, options: Mapping[str, Any], planning: Planning) -> None:
    found.options["media"] = MEDIA_FOLDERS[found.builder]
    folders = found.options.pop(ALL_FOLDERS, [])
    has_zips = any(zips.is_zip(file.url) for files in found.splits.values() for file in files)
    listed = {s: _with_members(f, found.builder, planning) if has_zips else f for s, f in found.splits.items()}
    tables = {split: [f for f in files if is_metadata(f.url)] for split, files in listed.items()}
    found.splits = {
        s: [f for f in files if not is_metadata(f.url)] if tables[s] else files for s, files in listed.items()
    }
    if any(tables.values()) and not options.get("drop_metadata"):
        matcher = _MetadataMatcher(
            found, _typed_alike(found, [t for some in tables.values() for t in some], options, planning), planning
        )
        found.splits = {split: matcher.items(tables[split], files) for split, files in found.splits.items()}
    else:
        _label(found, folders, options.get("drop_labels", True if any(tables.values()) else None))
    if any(isinstance(function, CutsRecordings) for function in planning.spec.map_funcs):
        _name_recordings(found, planning.spec)
    if has_zips:
        found.splits = {split: zips.as_zips(files, planning) for split, files in found.splits.items()}


def _with_members(files: list[SourceFile], builder: str, planning: Planning) -> list[SourceFile]:
    listed = []
    for file in files:
        try:
            inside = zips.members(file, planning) if zips.is_zip(file.url) else [file]
        except DataError:
            listed.append(file._replace(extra={"members": None}))  # the bucket that reads it reports the damage
        else:
            listed += [member for member in inside if belongs_to(member.url, builder) or is_metadata(member.url)]
    return listed


def _is_damaged(file: SourceFile) -> bool:
    return file.extra is not None and "members" in file.extra


def _label(found: Found, others: Iterable[str], drop: bool | None) -> None:
    folders = {
        *others,
        *(f.url.rpartition("/")[0] for files in found.splits.values() for f in files if not _is_damaged(f)),
    }
    labels = sorted({folder.rpartition("/")[2] for folder in folders})
    if drop is None:
        says_nothing = all(label in found.splits or names_a_split(label) or zips.is_zip(label) for label in labels)
        drop = len(labels) < 2 or len({folder.count("/") for folder in folders}) > 1 or says_nothing
    if drop:
        return
    found.options["labels"] = labels
    numbers = {label: number for number, label in enumerate(labels)}
    for split, files in found.splits.items():
        found.splits[split] = [
            file if _is_damaged(file) else _with(file, {"label": numbers[file.url.rsplit("/", 2)[-2]]})
            for file in files
        ]


def _name_recordings(found: Found, spec: Spec) -> None:
    """For `Segment`. A clip's own path is only its file's name, which another folder may have too."""
    stated = declared(spec.load_opts.get("features")) or found.features
    if not stated or "recording" in stated:
        urls = [file.url for files in found.splits.values() for file in files]
        names = recording_names.of_files(list(dict.fromkeys(urls)), spec)
        for split, files in found.splits.items():
            found.splits[split] = [_with(file, {"recording": names[file.url]}) for file in files]


def _with(file: SourceFile, extra: ItemFacts) -> SourceFile:
    return SourceFile(file.url, file.size, file.stamp, 0, file.extra | extra if file.extra else extra)


def _typed_alike(
    found: Found, tables: list[SourceFile], options: Mapping[str, Any], planning: Planning
) -> dict[str, Any]:
    stated = declared(planning.spec.load_opts.get("features")) or found.features or {}
    texts = [name.lower() for name, feature in stated.items() if "string" in str(feature.get("dtype"))]
    own = {"text_columns": ["file_name", *texts], **options}
    csvs = [table for table in tables if metadata.is_csv(table) and not table.extra]
    return own | csv_plan.agree(csvs, own, planning) if len(csvs) > 1 else own


class _MetadataMatcher:
    """Makes an item of each row of the metadata, and keeps the rows for the tasks."""

    def __init__(self, found: Found, options: Mapping[str, Any], planning: Planning) -> None:
        self._found, self._options, self._planning = found, options, planning
        self._listed: dict[str, SourceFile] = {}
        self._aliases: dict[str, list[SourceFile]] = {}
        self._used: set[str] = set()
        found.options |= {"metadata": [], "metadata_tables": []}

    def items(self, tables: list[SourceFile], media: list[SourceFile]) -> list[SourceFile]:
        """In the order of the rows."""
        if not tables:
            return media
        damaged = list(filter(_is_damaged, media))
        self._listed, self._used, self._aliases = {f.url: f for f in media if not _is_damaged(f)}, set(), {}
        for file in media:
            for alias in _aliases(file):
                self._aliases.setdefault(alias, []).append(file)
        items = [item for table in tables for item in self._of_table(table)]
        if unused := sorted(self._listed.keys() - self._used):
            log.warning("%d files have no row in the metadata and are left out, such as %s", len(unused), unused[0])
        return damaged + items

    def _of_table(self, table: SourceFile) -> Iterable[SourceFile]:
        rows, index = self._read(table), len(self._found.options["metadata"])
        columns = {name: rows.table[name].to_pylist() for name in rows.features if metadata.media_column(name, "media")}
        if len(rows) and not columns:
            raise DataError(
                f"{table.url}: no column is called file_name or *_file_name, only {list(rows.features)}. Other tables"
                ' of speech are read by the builder "transcripts", with texts and fields'
            )
        self._found.options["metadata"].append(table._replace(extra=None))
        self._found.options["metadata_tables"].append(metadata.keep(rows, self._planning))
        if not table.extra:  # a zip is looked at as an item
            self._found.inputs.append(FileVersion(*table[:3]))
        elif not any(file.url.startswith(f"{table.extra['zip'].url}/") for file in self._listed.values()):
            self._found.inputs.append(FileVersion(*table.extra["zip"][:3]))
        folder = table.url.rpartition("/")[0]
        for row, cells in enumerate(zip(*columns.values())):
            if len(cells) == 1 and isinstance(cells[0], str):
                yield _with(self._named(table, folder, cells[0]), {"metadata": index, "row": row})
            else:
                files = {name: self._refer(table, folder, cell) for name, cell in zip(columns, cells)}
                yield SourceFile(table.url, None, None, 0, {"metadata": index, "row": row, "files": files})

    def _read(self, table: SourceFile) -> Rows:
        if table.extra:
            reading = Reading("", table._replace(extra=None), self._options, tables=self._planning.tables)
            reading.read_at = HeldBytes(zips.content(table, self._planning))
        else:
            reading = reading_for(table, self._options, self._planning)
            reading.columns = None
        return metadata.parse(reading)

    def _named(self, table: SourceFile, folder: str, name: Any) -> SourceFile:
        file = self._listed.get(f"{folder}/{name}")
        if file is None:
            path = posixpath.normpath(str(name).strip().replace("\\", "/"))
            if is_remote(path) or ":/" in path or path.startswith(("/", "../")):
                raise DataError(f"{table.url}: the file name {name!r} lies outside the folder")
            url = f"{folder}/{path}"
            # Without a size, it becomes a bad row.
            file, *others = [self._listed[url]] if url in self._listed else self._aliases.get(url, [SourceFile(url)])
            if others:
                raise Ambiguous(f"{table.url}: {name!r} may be {file.url} or {others[0].url}. Put the zip's name first")
        self._used.add(file.url)
        return file

    def _refer(self, table: SourceFile, folder: str, names: Any) -> Any:
        if isinstance(names, list):
            return [self._refer(table, folder, name) for name in names]
        file = None if names is None else self._named(table, folder, names)
        if file and file.extra:
            raise DataError(f"{table.url}: a row may name several files only outside zips. Unpack {file.url}")
        return file and file._asdict()


def _aliases(file: SourceFile) -> set[str]:
    """Where a zip's member would lie once unpacked: beside the zip, or in a folder of its name."""
    if not file.extra or "zip" not in file.extra:
        return set()
    archive = file.extra["zip"].url
    inside = file.url[len(archive) :]
    return {archive.rpartition("/")[0] + inside, archive[:-4] + inside}
