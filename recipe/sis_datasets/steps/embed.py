"""Media that is only a path gets its bytes, as in `save_to_disk`, so that an output stands alone."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import buffers
from ..columns.build import build
from ..columns.features import LISTS, MEDIA, Feature, holds, kind
from ..columns.media import lacks_bytes, paths_in
from ..columns.rows import BadRow, Rows
from ..columns.sift import with_bad
from ..errors import SourceError
from ..redact import public_name
from ..sources.file_recorder import FileRecorder
from ..sources.weights import sizes_behind_paths
from ..store.versions import FileVersion, digest_of, look_at
from ..transport.client import Client
from ..transport.reader import read_with_version
from ..transport.source import SourceFile, is_remote

_PART_BYTES = 12 << 20


def _unloaded(rows: Rows) -> list[str]:
    media = ((name, feature) for name, feature in rows.features.items() if holds(feature, MEDIA))
    return [name for name, feature in media if any(lacks_bytes(chunk, feature) for chunk in rows.table[name].chunks)]


def _is_url(path: str) -> bool:
    return is_remote(path) and not path.startswith("pipe:")  # data never names a command


def loadable(rows: Rows) -> Rows:
    """The rows whose paths all name a file. The others become bad rows."""
    bad = {}
    for name in _unloaded(rows):
        for index, value in enumerate(rows.table[name].to_pylist()):
            paths = paths_in(value, rows.features[name])
            absent = next((path for path in paths if not _is_url(path) and not os.path.isfile(path)), None)
            if absent:
                cause = f"a media value has no bytes, and its path {public_name(absent)!r} is not a file"
                bad[index] = BadRow(int(rows.places[index]), cause, rows.key(index))
    if not bad:
        return rows
    return with_bad(rows.take(np.setdiff1d(np.arange(len(rows)), list(bad))), [*rows.bad, *bad.values()])


def loaded(rows: Rows, client: Client, recorder: FileRecorder | None = None) -> Iterator[Rows]:
    """The rows with their bytes, a bounded part at a time."""
    sizes = sizes_behind_paths(rows, ()) if len(rows) else None
    if sizes is None:
        yield rows
        return
    names, edges = _unloaded(rows), buffers.cuts(sizes, _PART_BYTES)
    read = partial(_read, client, recorder or FileRecorder())
    for start, stop in zip(edges, edges[1:]):
        part = rows.slice(start, stop)
        table = part.table
        for name in names:
            values = [_filled(value, part.features[name], read) for value in table[name].to_pylist()]
            table = table.set_column(table.column_names.index(name), name, build(values, name, part.features[name])[0])
        yield replace(part, table=table)


def _filled(value: Any, feature: Feature, read: Callable[[str], bytes]) -> Any:
    name = kind(feature)
    if value is None:
        return None
    if name in LISTS:
        return [_filled(item, feature["feature"], read) for item in value]
    if name == "struct":
        return {key: _filled(item, feature[key], read) for key, item in value.items()}
    if name in MEDIA and value.get("bytes") is None and value.get("path"):
        return {"bytes": read(value["path"]), "path": posixpath.basename(value["path"].partition("?")[0])}
    return value


def _read(client: Client, recorder: FileRecorder, path: str) -> bytes:
    try:
        if _is_url(path):
            data, stamp = read_with_version(client, SourceFile(path))
            version = FileVersion(public_name(path), len(data), stamp)
        else:
            version, data = look_at(os.path.abspath(path)), Path(path).read_bytes()
        if not recorder.knows(version.url):
            recorder.note_other(version._replace(digest=digest_of([data])))
        return data
    except OSError as error:
        raise error if isinstance(error, SourceError) else SourceError(f"{path}: {error.strerror}") from None
