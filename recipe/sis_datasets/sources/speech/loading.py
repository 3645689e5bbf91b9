"""Turns a row's `Cut` into its audio."""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...audio.clip import Clip
from ...audio.codec import MAX_BYTES, floats
from ...audio.segments import Cutter, Samples, SegmentValue
from ...audio.value import AudioValue
from ...errors import BadValue, DataError, SourceError
from ...redact import public_name, redact
from ...transport import shell
from ..base import LOAD
from .entries import COMMAND, Cut, Rules, place_of

MAX_OVERSHOOT = 0.5  # seconds, as in Kaldi
_SMALL_BYTES = 1 << 20  # such a file is read at once

Content = Callable[[], "bytes | IO[bytes]"]


class Whole(NamedTuple):
    """A segment that is a whole file."""

    data: bytes
    seconds: float
    format: str


class Load(NamedTuple):
    """What `LOAD` holds on the way to a worker."""

    cut: Cut
    id: str
    file_name: str | None
    result: Samples | Whole | DataError | None = None  # if the reading thread has done the work
    content: bytes | None = None  # of a clip in an archive


class Recordings:
    """Cuts segments, and keeps the last one's files open. `cwd` is for commands, whose output goes to `scratch`."""

    def __init__(self, rules: Rules, cwd: str, scratch: Path) -> None:
        self._rules, self._cwd, self._scratch = rules, cwd, scratch
        self._open: dict[str, Cutter | DataError] = {}
        self._files: list[IO[bytes]] = []

    def close(self) -> None:
        self._open = {}
        while self._files:
            self._files.pop().close()

    def clip(self, location: str) -> Clip:
        return self._cutter(location).clip

    def _cutter(self, location: str, content: Content | None = None) -> Cutter:
        if location not in self._open:
            try:
                self._open[location] = Cutter(
                    Clip(content() if content else self._content(location), for_segments=True)
                )
            except DataError as error:
                self._open[location] = error
        found = self._open[location]
        if isinstance(found, DataError):
            raise BadValue(str(found))
        return found

    def _content(self, location: str) -> bytes | IO[bytes]:
        if location.startswith(COMMAND):
            self._scratch.mkdir(parents=True, exist_ok=True)
            output = tempfile.TemporaryFile(dir=self._scratch)
            self._files.append(output)
            _run(location.removeprefix(COMMAND), self._cwd, output)
            return output
        try:
            file = open(location, "rb", buffering=0)
            self._files.append(file)
            return file.read() if os.fstat(file.fileno()).st_size <= _SMALL_BYTES else file
        except OSError as error:
            raise SourceError(f"{location}: cannot be read: {error.strerror}") from None

    def cut(self, cut: Cut, content: Content | None = None) -> Samples | Whole:
        """:param content: gives the recording, if that is no file of its own"""
        locations = [location for location, _ in cut.tracks]
        if not self._open.keys() <= set(locations):
            self.close()
        if content:
            self._cutter(locations[0], content)
        if len(locations) == 1 and (whole := self._whole(cut)):
            return whole
        parts = [self._part(cut, location, channels) for location, channels in cut.tracks]
        if len(parts) == 1:
            return parts[0]
        if len({part.rate for part in parts}) > 1:
            raise BadValue("the files of its channels differ in their sampling rates")
        frames = min(len(part.array) for part in parts)
        if len({(part.format, part.subtype) for part in parts}) == 1:
            return parts[0]._replace(array=np.hstack([part.array[:frames] for part in parts]))
        return Samples(np.hstack([floats(part.array[:frames]) for part in parts]), parts[0].rate, "WAV", "FLOAT")

    def _frames(self, cut: Cut, rate: int) -> tuple[int, int | None]:
        if not self._rules.counts_length:
            return round(cut.start * rate), None if cut.end is None else round(cut.end * rate)
        first = _half_up(cut.start * rate)
        return first, None if cut.end is None else first + _half_up((cut.end - cut.start) * rate)

    def _picked(self, clip: Clip, channels: Sequence[int] | None) -> list[int] | None:
        """None for all."""
        if channels is None or list(channels) == list(range(clip.channels)):
            return None
        if clip.channels == 1 and self._rules.labels_mono:
            return None
        if max(channels) >= clip.channels:
            raise BadValue(f"it names channel {max(channels)}, counted from 0, and the audio has {clip.channels}")
        return list(channels)

    def _whole(self, cut: Cut) -> Whole | None:
        location, channels = cut.tracks[0]
        clip = self.clip(location)
        first, last = self._frames(cut, clip.samplerate)
        if first or self._picked(clip, channels) or (clip.mended and location.startswith(COMMAND)):
            return None
        if last is not None and not clip.ends_by(last + math.ceil(cut.slack * clip.samplerate)):
            return None
        _check(cut, clip.frames, clip.frames / clip.samplerate)
        if clip.data.size > MAX_BYTES:
            raise BadValue("the recording passes the limit of 2 GiB for one value. Cut it into segments")
        return Whole(clip.data.read(0, clip.data.size), clip.frames / clip.samplerate, clip.format.lower())

    def _part(self, cut: Cut, location: str, channels: Sequence[int] | None) -> Samples:
        cutter = self._cutter(location)
        clip, (first, last) = cutter.clip, self._frames(cut, cutter.clip.samplerate)
        clip.refuse_late_start("its recording")
        picked, samples = self._picked(clip, channels), cutter.cut(first, last)
        if last is None or len(samples.array) < max(last - first, 1):
            _check(cut, len(samples.array), clip.frames / clip.samplerate)
        return samples._replace(array=np.take(samples.array, picked, axis=1)) if picked else samples


def _half_up(frames: float) -> int:
    return math.floor(round(frames, 6) + 0.5)


def _check(cut: Cut, frames: int, seconds: float) -> None:
    """:param seconds: of the recording"""
    if cut.end is not None and round(cut.end - seconds, 6) > MAX_OVERSHOOT:
        raise BadValue(f"it ends at {cut.end:.3f} s, over {MAX_OVERSHOOT} s after its recording of {seconds:.3f} s")
    if not frames:
        raise BadValue(f"it has no samples: it starts at {cut.start:.3f} s in a recording of {seconds:.3f} s")


def _run(command: str, cwd: str, sink: IO[bytes]) -> None:
    arguments = shell.bash(command)
    try:
        done = subprocess.run(arguments, cwd=cwd, stdin=subprocess.DEVNULL, stdout=sink, stderr=subprocess.PIPE)
    except OSError as error:
        raise SourceError(f"commands cannot be run in {cwd}: {error.strerror}") from None
    said = done.stderr[-2000:].decode(errors="replace")
    if shell.has_failed(done.returncode, said):
        name = public_name(COMMAND + command).removeprefix(COMMAND)
        message = f"the command `{name}` ended with exit status {done.returncode}: {redact(shell.own_words(said))}"
        # A program that this node lacks, a full disk or a signal says nothing about the recording.
        by_accident = done.returncode in (126, 127, 137, 143) or done.returncode < 0 or "No space left" in said
        raise SourceError(message) if by_accident else BadValue(message)


class AudioLoader:
    """The row function that gives a row its audio and its duration. Without `recordings` it only drops rows."""

    def __init__(self, recordings: Recordings | None, manifests: Sequence[str]) -> None:
        self._recordings, self._manifests = recordings, manifests

    def __call__(self, row: MutableMapping[str, Any]) -> Mapping[str, Any] | str:
        load: Load = pickle.loads(row[LOAD])
        if load.cut.dropped or not self._recordings:
            return load.cut.dropped or {}
        content = load.content
        try:
            result = load.result or self._recordings.cut(load.cut, None if content is None else lambda: content)
            if isinstance(result, DataError):
                raise result
        except DataError as error:
            raise error.within(place_of(self._manifests, load.cut.manifest, load.cut.line)) from None
        if isinstance(result, Whole):
            audio = AudioValue(result.data, load.file_name or f"{load.id}.{result.format}")
            return {"audio": audio, "duration": result.seconds}
        return {"audio": SegmentValue(result, load.id), "duration": len(result.array) / result.rate}
