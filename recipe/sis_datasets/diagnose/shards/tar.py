"""WebDataset tars. They have no index and no checksum of their data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from ...columns.features import AUDIO
from ...errors import BadHeader, BadValue, CutOff, DataError
from ...sources.base import Reading
from ...sources.files import compression, members, webdataset
from ...sources.files.tar import Tar
from ...sources.items import as_damage
from ...transport.reader import Download
from ...transport.source import SourceFile
from ..findings import BAD_HEADER, BAD_SAMPLE, CHANGED, TRUNCATED, UNCHECKED, Field, Problem, Sample
from . import fields
from .base import ListedShard, ShardSet, undecodable

_CAUSES = {CutOff: TRUNCATED, BadHeader: BAD_HEADER, BadValue: BAD_SAMPLE}


class TarShards(ShardSet):
    @contextmanager
    def _samples(
        self, entry: ListedShard, *, whole: bool = False
    ) -> Iterator[tuple[Tar, Iterator[webdataset.TarSample]]]:
        file, location = entry.file(), entry.location
        with ExitStack() as stack:
            if location.remote and not whole and file.size and not _is_compressed(entry, file):
                download = Download(location.lister.client, file.url, file.size)
                tar = Tar(file.url, lambda at, size: download.read(at, min(at + size, file.size or 0)), file.size)
            else:
                tar = Tar(stack.enter_context(location.on_disk(file)))
            stack.enter_context(closing(tar))
            with as_damage(file.url):
                yield tar, webdataset.samples(tar, Reading(file.url, file, {"key_ends": "first_dot"}))

    def count(self, entry: ListedShard) -> int:
        with self._samples(entry) as (_, samples):
            return sum(1 for _ in samples)

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        if not deep and (file.size is None or _is_compressed(entry, file)):
            yield entry.problem(UNCHECKED, "only --deep can check a compressed or piped tar")
            return
        if not deep and entry.location.remote:  # a request for each header would take hours
            with entry.location.open(file) as stream:
                stream.seek(max((file.size or 0) - 512, 0))
                whole = (file.size or 0) % 512 == 0 and stream.read(512) == bytes(512)
            yield entry.problem(
                *(UNCHECKED, "only --deep reads a remote tar's headers") if whole else (TRUNCATED, "it has no end mark")
            )
            return
        rows = 0
        try:
            with self._samples(entry, whole=True) as (tar, samples):
                for sample in samples:
                    if sample.problem:
                        yield entry.problem(BAD_SAMPLE, sample.problem, rows, rows)
                    elif deep:
                        yield from undecodable(entry, _decoded(tar, sample))
                    rows += 1
            entry.rows = rows
        except DataError as error:
            cause = _CAUSES.get(type(error), CHANGED)
            yield entry.problem(cause, f"{error}. The samples from {rows} on cannot be read", rows, rows)

    def read(self, entry: ListedShard, start: int, stop: int) -> Iterator[Sample]:
        with self._samples(entry) as (tar, samples):
            for sample in samples:
                if sample.number >= start:
                    yield _decoded(tar, sample)
                if sample.number + 1 >= stop:
                    return

    def find(self, entry: ListedShard, key: str) -> Iterator[int]:
        with self._samples(entry) as (_, samples):
            yield from (sample.number for sample in samples if key in (sample.key, sample.key.rpartition("/")[2]))


def _is_compressed(entry: ListedShard, file: SourceFile) -> bool:
    with entry.location.open(file) as stream:
        return compression.codec_of(stream.read(16)) is not None


def _decoded(tar: Tar, sample: webdataset.TarSample) -> Sample:
    found: dict[str, Field] = {}
    for name, member in sample.fields.items():
        data = tar.read(member)
        found[name] = fields.guarded(data, name, partial(_value, member.name, name, data))
    return Sample(sample.number, found, sample.key, warning=sample.problem)


def _value(path: str, field: str, data: bytes) -> object:
    value = members.decode(path, field, data)
    is_audio = members.MEDIA_KINDS.get(members.type_of(field)[0]) == "Audio"
    return fields.summary({"bytes": value, "path": path}, AUDIO) if is_audio else value
