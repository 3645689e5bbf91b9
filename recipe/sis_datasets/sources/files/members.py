"""A WebDataset member's value, by the last part of its name, as `datasets` types it."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import BadValue
from . import compression
from .json.values import parse

_LATER = "aac ac3 aif aifc amr ape m4a m4b mka mp2 oga shn sph spx weba webm wma wv"
LATER_AUDIO = frozenset(_LATER.split())  # plain bytes in format 1
_MEDIA = {
    "Audio": "aiff au avr caf flac htk svx mat4 mat5 mpc2k ogg paf pvf raw rf64 sd2 sds ircam voc w64 wav nist wavex"
    f" wve xi mp3 opus {_LATER}",
    "Image": "apng blp bmp bufr bw cur dcx dds dib emf eps fit fits flc fli ftc ftu gbr gif grib icb icns ico iim im"
    " j2c j2k jfif jp2 jpc jpe jpeg jpf jpg jpx msp pbm pcd pcx pgm png pnm ppm ps psd pxr ras rgb rgba sgi tga tif"
    " tiff vda vst webp wmf xbm xpm",
    "Video": "avi mkv mov mp4 mpeg",
}
MEDIA_KINDS = {extension: kind for kind, extensions in _MEDIA.items() for extension in extensions.split()}


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _identifier(data: bytes) -> int | str:
    text = _text(data).strip()
    return int(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text) else text


def _npy(data: bytes) -> Any:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError:
        raise ValueError("its header states more data than there can be") from None


def _msgpack(data: bytes) -> Any:
    import msgpack

    return msgpack.unpackb(data)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2", "index", "inx"), lambda data: int(_text(data))),
    **dict.fromkeys(("json", "jsn"), lambda data: parse(_text(data))),
    **dict.fromkeys(("npy", "npz"), _npy),
    **dict.fromkeys(("mp", "msg"), _msgpack),
    "id": _identifier,
}


@lru_cache(maxsize=4096)
def type_of(field: str) -> tuple[str, bool]:
    """The extension that decides a field's type, and whether a compression's follows it."""
    *others, last = field.lower().split(".")
    return (others[-1], True) if others and last in compression.SUFFIXES else (last, False)


def is_raw(field: str) -> bool:
    """Whether the member's bytes are its value."""
    extension, packed = type_of(field)
    return not packed and extension not in _DECODERS


def decode(name: str, field: str, data: bytes, *, as_text: bool = False) -> Any:
    extension, packed = type_of(field)
    try:
        data = compression.unpack_member(data) if packed else data
        return _text(data) if as_text else _DECODERS.get(extension, bytes)(data)
    except MemoryError:
        raise
    except Exception as error:  # each decoder has its own
        raise BadValue(f"member {name} cannot be read as {extension}: {error or type(error).__name__}") from None
