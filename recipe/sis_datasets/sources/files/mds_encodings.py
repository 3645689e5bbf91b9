"""The column encodings of MosaicML's MDS. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import struct
from decimal import Decimal
from typing import Any

import numpy as np

from ...columns.build import Media
from .json.values import parse

_DTYPES = {8: "u1", 9: "i1", 16: "u2", 17: "i2", 18: "f2", 32: "u4", 33: "i4", 34: "f4", 64: "u8", 65: "i8", 66: "f8"}
_SCALARS = {np.dtype(code).name: np.dtype(f"<{code}") for code in _DTYPES.values()} | {"int": np.dtype("<i8")}
_TEXTS: dict[str, Any] = {"str": str, "str_int": int, "str_float": float, "str_decimal": Decimal, "json": parse}


class _Image(Media):
    feature = {"_type": "Image"}


def decode(encoding: str, data: bytes) -> Any:
    """Raises whatever the bytes provoke. An unknown encoding stays bytes, as ``pkl`` does."""
    name, _, details = encoding.partition(":")
    if name in _TEXTS:
        return _TEXTS[name](data.decode())
    if name in _SCALARS:
        (number,) = np.frombuffer(data, _SCALARS[name])
        return number
    if name == "ndarray":
        return _ndarray(data, *details.split(":"))
    if name in ("jpeg", "png", "pil"):
        return _Image(bytes=_raw_image(data) if name == "pil" else data, path=None)
    if name in ("jpeg_array", "jpegarray"):
        return [decode("jpeg", item) for item in _items(data)]
    if name in ("list[pil]", "list[jpeg]", "list[png]"):
        return [decode(name[5:-1], item) for item in _items(data[4:])]
    return data


def _ndarray(data: bytes, dtype: str = "", shape_text: str = "") -> np.ndarray:
    at = 0
    if not dtype:
        dtype, at = _DTYPES[data[0]], 1
    if shape_text:
        shape = [int(size) for size in shape_text.split(",")]
    else:
        axes, width = data[at] >> 2, 1 << (data[at] & 3)
        shape = np.frombuffer(data, f"<u{width}", axes, at + 1).tolist()
        at += 1 + axes * width
    values = np.frombuffer(data, _SCALARS.get(dtype) or np.dtype(_SCALARS[np.dtype(dtype).name]), offset=at)
    if not shape or not len(values) or math.prod(shape) != len(values):
        raise ValueError(f"{len(values)} values do not fill the shape {shape}")
    return values.reshape(shape)


def _items(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    ends = np.cumsum([4 + 4 * count, *np.frombuffer(data, "<u4", count, 4).tolist()]).tolist()
    if ends[-1] != len(data):
        raise ValueError("the sizes of its items do not add up")
    return [data[start:end] for start, end in zip(ends, ends[1:])]


def _raw_image(data: bytes) -> bytes:
    """MDS stores bare pixels, and an Image column needs a file. Both formats used here are lossless."""
    from PIL import Image

    width, height, length = struct.unpack_from("<III", data)
    mode, pixels = data[12 : 12 + length].decode(), data[12 + length :]
    if width * height > 8 * len(pixels):
        raise ValueError(f"{len(pixels)} bytes do not fill {width} by {height} pixels")
    sink = io.BytesIO()
    Image.frombytes(mode, (width, height), pixels).save(
        sink, "PNG" if mode in ("1", "L", "LA", "RGB", "RGBA") else "TIFF"
    )
    return sink.getvalue()
