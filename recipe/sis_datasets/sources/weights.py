"""How large rows will be once the media that they name by path is loaded."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from ..columns.features import MEDIA, STRING, holds
from ..columns.media import lacks_bytes, paths_in
from ..columns.rows import Rows
from ..transport.source import is_remote

_REMOTE_BYTES = 256 << 10  # asking for each size would double the requests


def sizes_behind_paths(rows: Rows, path_columns: Collection[str]) -> np.ndarray | None:
    """
    Each row's bytes that are still on disk. None if there are none.

    :param path_columns: columns of text that a step will open as files
    """
    sizes = None
    for name, feature in rows.features.items():
        if feature.get("_type") == "Value" and name not in path_columns:
            continue
        if feature == STRING:
            paths: Any = ([path] if path else [] for path in rows.table[name].to_pylist())
        elif holds(feature, MEDIA) and any(lacks_bytes(chunk, feature) for chunk in rows.table[name].chunks):
            paths = (paths_in(value, feature) for value in rows.table[name].to_pylist())
        else:
            continue
        own = np.fromiter((sum(map(_size, row)) for row in paths), np.int64, len(rows))
        sizes = own if sizes is None else sizes + own
    return sizes


def _size(path: str) -> int:
    try:
        return _REMOTE_BYTES if is_remote(path) else os.path.getsize(path)
    except (OSError, ValueError):  # the step that loads it makes the bad row
        return 0
