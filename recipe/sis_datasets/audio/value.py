"""What a user's function gets for a value of an Audio column."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from ..columns.build import Media
from ..columns.features import AUDIO, Feature
from ..errors import BadValue
from ..store.versions import FileVersion, digest_of, look_at

if TYPE_CHECKING:  # the codecs are imported on first use, so that a run without audio never waits for them
    from .clip import Clip

_MARGIN_SECONDS = 0.1  # of context for the resampler's filter
_opened: list[FileVersion] | None = None


@contextmanager
def noting_files() -> Iterator[list[FileVersion]]:
    """The files that values are read from meanwhile. A function may have put their paths together."""
    global _opened
    _opened = []
    try:
        yield _opened
    finally:
        _opened = None


def files_noted() -> list[FileVersion]:
    """The list of the `noting_files` that is under way."""
    return [] if _opened is None else _opened


class Sound(NamedTuple):
    """What `Transcode` needs of a value."""

    blocks: Callable[[str | None], Iterable[np.ndarray]]  # given "int16", they may be of that type
    rate: int
    channels: int
    subtype: str
    form: str | None = None
    encoded: bool = False  # whether the value has bytes in that form, which any program reads whole


class AudioValue(Media):
    """
    A dict of ``bytes`` and ``path`` that decodes only when asked for ``array``, ``sampling_rate`` or `read`.
    Assigning any of the four keys changes what is stored.
    """

    any_decoded = False  # in this process. Until then no row need be searched for samples that were changed in place

    def __init__(self, data: bytes | None, path: str | None, feature: Feature = AUDIO) -> None:
        super().__init__(bytes=data, path=path)
        self.feature = feature
        self._open: tuple[Any, Clip] | None = None
        self._array: np.ndarray | None = None
        self._digest = 0  # of `_array` as it was decoded

    @classmethod
    def of(cls, value: Any, feature: Feature = AUDIO) -> AudioValue:
        """From any form that `datasets` takes for audio."""
        if isinstance(value, AudioValue):
            return value
        if isinstance(value, bytes | bytearray):
            return cls(bytes(value), None, feature)
        if isinstance(value, str | os.PathLike):
            return cls(None, os.fspath(value), feature)
        if not isinstance(value, Mapping) or not value.keys() & {"bytes", "path", "array"}:
            raise BadValue(f"audio must be bytes, a path, or a dict with bytes, path or array, not {value!r:.80}")
        audio = cls(value.get("bytes"), value.get("path"), feature)
        audio.update({key: value[key] for key in ("array", "sampling_rate") if value.get(key) is not None})
        return audio

    def __reduce__(self) -> tuple[Any, ...]:
        return AudioValue, (self["bytes"], self["path"], self.feature), None, None, iter(self.items())

    def __missing__(self, key: str) -> Any:
        from . import codec

        if key == "sampling_rate":
            return self.feature.get("sampling_rate") or self.clip().samplerate
        if key != "array":
            raise KeyError(key)
        clip = self.clip()
        if self._array is None:
            return self._decoded(codec.read(clip), clip.samplerate)
        return self._array

    def _decoded(self, samples: np.ndarray, rate: int) -> np.ndarray:
        self._array = array = self._shaped(samples, rate)
        AudioValue.any_decoded = True
        self._digest = xxhash.xxh3_64_intdigest(array.data)
        return array

    def settle(self, *, is_returned: bool) -> None:
        """After a function, which may have changed the samples in place. That counts only if it returns this value."""
        if self._array is None or "array" in self or xxhash.xxh3_64_intdigest(self._array.data) == self._digest:
            return
        if is_returned:
            self["array"] = self._array
        self._array = None

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in ("array", "sampling_rate") else default

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "bytes":
            self.pop("array", None)
        elif key == "path" and "bytes" in self and self["bytes"] is None:
            self._open = None
        super().__setitem__(key, value)

    def data(self) -> bytes:
        if self["bytes"] is not None:
            return self["bytes"]
        version = None
        try:
            if _opened is not None and "://" not in str(self["path"]):
                version = look_at(os.path.abspath(self["path"]))
            data = Path(self["path"]).read_bytes()
            version = version and version._replace(digest=digest_of([data]))
            return data
        except (FileNotFoundError, IsADirectoryError, TypeError):
            raise BadValue(f"the audio has no bytes, and its path {self['path']!r} is not a file") from None
        finally:
            files_noted().extend([version] if version else [])

    @property
    def is_decoded(self) -> bool:
        return self._array is not None

    def clip(self) -> Clip:
        from . import codec

        if self._open is None or self._open[0] is not self["bytes"]:
            self._open, self._array = (self["bytes"], codec.open_clip(self.data())), None
        return self._open[1]

    def _shaped(self, samples: np.ndarray, rate: int) -> np.ndarray:
        from . import codec

        channels = self.feature.get("num_channels", 1)
        samples = codec.resample(codec.with_channels(samples, channels), rate, self.feature.get("sampling_rate"))
        return np.ascontiguousarray(samples[:, 0] if channels == 1 else samples.T, np.float32)

    def read(self, start: float = 0, end: float | None = None) -> np.ndarray:
        """The part of ``array`` from `start` to `end` seconds. Lossless formats decode that part only."""
        from . import codec

        if start < 0 or (end is not None and end < start):
            raise BadValue(f"cannot read audio from {start} s to {end} s")
        rate = self["sampling_rate"]
        first, last = round(start * rate), None if end is None else round(end * rate)
        if "array" in self or self.clip().format in codec.LOSSY or not self.clip().leaps:
            return np.array(np.asarray(self["array"])[..., first:last])
        clip = self.clip()
        if rate == clip.samplerate:
            return self._shaped(codec.read(clip, first, last), rate)
        # Begin where the grids of both rates meet, so that the part matches the whole.
        common = math.gcd(rate, clip.samplerate)
        step = max(math.floor((start - _MARGIN_SECONDS) * common), 0)
        stop = None if end is None else math.ceil((end + _MARGIN_SECONDS) * clip.samplerate)
        part = self._shaped(codec.read(clip, step * clip.samplerate // common, stop), clip.samplerate)
        offset = step * rate // common
        return part[..., first - offset : None if last is None else last - offset]

    def assigned(self) -> tuple[np.ndarray, int] | None:
        """The samples and rate that a function has put in, if any."""
        if "array" not in self:
            return None
        if "sampling_rate" not in self and self["bytes"] is None and not self.feature.get("sampling_rate"):
            raise BadValue("audio that is given as an array needs a sampling_rate")
        samples = np.asarray(self["array"])
        if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi" or samples.dtype in (np.int8, np.int64):
            raise BadValue(f"an audio array holds floats, int16 or int32, not {samples.dtype} of shape {samples.shape}")
        if samples.dtype.kind == "i":
            samples = samples / -float(np.iinfo(samples.dtype).min)
        if samples.ndim == 2 and len(samples) > 64:
            raise BadValue(f"an audio array has the shape (channels, frames), not {samples.shape}")
        return (samples[:, None] if samples.ndim == 1 else samples.T), int(self["sampling_rate"])

    def sound(self) -> Sound:
        """The samples as they are, before any cast."""
        from . import codec

        if assigned := self.assigned():
            samples, rate = assigned
            return Sound(lambda dtype: [samples], rate, samples.shape[1], codec.exact_depth(samples))
        clip = self.clip()
        form = codec.form_for(clip.format, clip.subtype)
        blocks = partial(clip.blocks, 0, None)
        return Sound(blocks, clip.samplerate, clip.channels, clip.subtype, form, encoded=not clip.mended)

    def stored(self) -> dict[str, Any]:
        from . import codec

        if not (assigned := self.assigned()):
            return super().stored()
        samples, rate = assigned
        return {"bytes": codec.encode(samples, rate, "wav", codec.exact_depth(samples)), "path": self.renamed("wav")}

    def renamed(self, extension: str) -> str | None:
        return self["path"] and f"{os.path.splitext(self['path'])[0]}.{extension}"
