"""Decodes a sample's values as a training would, keeping what goes wrong."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...audio import codec
from ...columns.build import Media
from ...columns.features import LISTS, MEDIA, NULL, Feature, kind
from ..findings import Field


def guarded(data: bytes, extension: str, decode: Callable[[], Any]) -> Field:
    """A field that will not decode is shown raw."""
    try:
        return Field(summary(decode(), NULL), data, extension)
    except MemoryError:
        raise
    except Exception as error:
        return Field(summary(data, NULL), data, extension, str(error))


def of_value(value: Any, feature: Feature) -> Field:
    name = kind(feature)
    if name in MEDIA and value and value.get("bytes") is not None:
        extension = (value.get("path") or "").rpartition(".")[2] if "." in (value.get("path") or "") else "bin"
        return guarded(value["bytes"], extension, lambda: summary(value, feature))
    if isinstance(value, bytes):
        return Field(summary(value, NULL), value, "bin")
    if isinstance(value, str):
        return guarded(value.encode(), "json" if name == "Json" else "txt", lambda: summary(value, feature))
    return guarded(
        json.dumps(value, default=repr, ensure_ascii=False).encode(), "json", lambda: summary(value, feature)
    )


def summary(value: Any, feature: Feature) -> Any:
    """Plain JSON. Raises where audio or JSON does not decode."""
    name = kind(value.feature if isinstance(value, Media) else feature)
    if value is None:
        return None
    if name == "Audio" and value.get("bytes") is not None:
        clip = codec.open_clip(value["bytes"])
        seconds = round(sum(map(len, clip.blocks())) / clip.samplerate, 3)
        form = {"format": f"{clip.format} {clip.subtype}", "sampling_rate": clip.samplerate, "channels": clip.channels}
        return {"path": value.get("path"), **form, "seconds": seconds, "bytes": len(value["bytes"])}
    if name == "Json":
        return json.loads(value)
    if isinstance(value, bytes):
        return f"{len(value):,} bytes: {value[:48]!r}{'...' if len(value) > 48 else ''}"
    if isinstance(value, Mapping):
        return {str(k): summary(v, feature.get(k, NULL) if name == "struct" else NULL) for k, v in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return summary(value.tolist(), NULL)
    if isinstance(value, list | tuple):
        return [summary(item, feature["feature"] if name in LISTS else NULL) for item in value]
    plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if plain else str(value)
