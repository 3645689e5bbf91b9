"""Media that is only a path gets its bytes, as in `save_to_disk`, so that an output stands alone."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..columns.build import build
from ..columns.features import LISTS, MEDIA, Feature, holds, kind
from ..columns.media import lacks_bytes
from ..columns.rows import Rows
from ..columns.sift import sifted, with_bad
from ..errors import BadValue
from ..redact import public_name
from ..transport.client import Client
from ..transport.reader import read_small
from ..transport.source import SourceFile, is_remote


def embedded(rows: Rows, client: Client) -> Rows:
    names = [
        name
        for name, feature in rows.features.items()
        if holds(feature, MEDIA) and any(lacks_bytes(chunk, feature) for chunk in rows.table[name].chunks)
    ]
    if not names:
        return rows

    def load(path: str) -> bytes:
        if is_remote(path) and not path.startswith("pipe:"):
            return read_small(client, SourceFile(path))
        try:
            return Path(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            raise BadValue(f"a media value has no bytes, and its path {public_name(path)!r} is not a file") from None

    def make(start: int, stop: int) -> Rows:
        part = rows.slice(start, stop)
        table = part.table
        for name in names:
            values = [_filled(value, part.features[name], load) for value in table[name].to_pylist()]
            table = table.set_column(table.column_names.index(name), name, build(values, name, part.features[name])[0])
        return replace(part, table=table)

    return with_bad(sifted(make, rows.places, rows.key), rows.bad)


def _filled(value: Any, feature: Feature, load: Callable[[str], bytes]) -> Any:
    name = kind(feature)
    if value is None:
        return None
    if name in LISTS:
        return [_filled(item, feature["feature"], load) for item in value]
    if name == "struct":
        return {key: _filled(item, feature[key], load) for key, item in value.items()}
    if name in MEDIA and value.get("bytes") is None and value.get("path"):
        return {"bytes": load(value["path"]), "path": posixpath.basename(value["path"].partition("?")[0])}
    return value
