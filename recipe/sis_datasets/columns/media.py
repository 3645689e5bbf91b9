"""Finds media values that are only a path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from . import buffers
from .features import LISTS, MEDIA, Feature, kind


def lacks_bytes(array: pa.Array, feature: Feature) -> bool:
    name = kind(feature)
    if name in LISTS and buffers.is_list(array.type):
        return lacks_bytes(array.flatten(), feature["feature"])
    if not pa.types.is_struct(array.type):
        return False
    if name in MEDIA and array.type.get_field_index("bytes") >= 0 and not array.field("bytes").null_count:
        return False
    children = dict(zip((field.name for field in array.type), array.flatten()))
    if name in MEDIA:
        return "bytes" not in children or children["bytes"].null_count > array.null_count
    return name == "struct" and any(
        lacks_bytes(children[key], item) for key, item in feature.items() if key in children
    )


def paths_in(value: Any, feature: Feature) -> Iterator[str]:
    name = kind(feature)
    if value is None:
        return
    if name in LISTS:
        yield from (path for item in value for path in paths_in(item, feature["feature"]))
    elif name == "struct":
        yield from (path for key, item in value.items() for path in paths_in(item, feature[key]))
    elif name in MEDIA and value.get("bytes") is None and value.get("path"):
        yield value["path"]
