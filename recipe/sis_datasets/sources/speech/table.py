"""
The table that planning keeps: an Arrow stream in which each item has batches of its own, so that a task reads only
those. It holds the rows without their audio, their weights, and in `LOAD` each row's `Cut`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import compress, groupby
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...columns.build import build
from ...columns.cast import cast_exactly
from ...columns.features import AUDIO, BINARY, FLOAT64, INT64, STRING, Features, list_of, schema_of
from ...columns.widen import widen_all
from ...errors import DataError, NotFound, SpecError
from ...plan.found import Found, Item
from ...plan.listing import join
from ...redact import public_name
from ...store.versions import FileVersion
from ...transport.source import ItemFacts, SourceFile, is_remote
from ..archives.model import ArchivedFile
from ..base import LOAD, WEIGHT
from .entries import COMMAND, NO_AUDIO_WEIGHT, Cut, ManifestEntry, Track
from .locate import Locator
from .manifests import Manifests
from .secrets import SecretsWriter
from .windows import EntryWindow, RecordingRun, SplitEntries

log = logging.getLogger("sis_datasets")

MAX_ITEMS = 100_000  # of a split. Beyond that, an item is several recordings, which keeps the plan small
BYTES_A_SECOND = 32_000  # planning opens no recording, so all are weighed as 16 kHz mono
_UNKNOWN_BYTES = 1 << 20
_LONG = 1 << 40  # as the weight of a recording with more rows than a window
_TOLD = 10
_SKIP_ADVICE = (
    '\nMend them, or leave them out with on_error="skip" (--on-error skip). If they are over 1% of a bucket\'s rows,'
    " also set max_bad_rows (--max-bad-rows) to their count"
)
_GAP_BYTES = 64 << 10  # that are rather fetched from an archive than asked around


def found_of(
    builder: str, collectors: Mapping[str, SplitEntries], manifests: Manifests, locator: Locator, entries: str
) -> Found:
    """
    Writes the table, and refuses what is wrong in it.

    :param entries: what a message calls them
    """
    planning, features = manifests.planning, _features_for(collectors.values())
    names = list(features)[:-2]
    if unknown := [name for name in planning.spec.load_opts.get("columns", ()) if name not in names]:
        raise SpecError(f"columns names {unknown}, but the manifest gives {names}")
    with ExitStack() as stack:
        stack.callback((draft := planning.draft()).unlink, missing_ok=True)
        secrets = stack.enter_context(closing(SecretsWriter(planning.tables.parent)))
        with open(draft, "wb") as sink:
            writer = TableWriter(sink, features, manifests, secrets, locator)
            items = {name: writer.write(collector) for name, collector in collectors.items()}
        writer.check(skip_bad_rows=planning.spec.skip_bad_rows, entries=entries)
        table = planning.keep(draft)
        secrets.publish(table)
    for item in (item for listed in items.values() for item in listed):
        item.facts["table"] = table
    root = join(os.getcwd(), planning.spec.source_options.get("audio_root", "."))
    options: dict[str, Any] = {"manifests": manifests.names, "cwd": os.getcwd() if is_remote(root) else root}
    options |= {"masked": table} if secrets.count else {}  # the table whose tasks need `secrets`
    inputs = [*(FileVersion(*file[:3]) for file in manifests.files), *map(FileVersion, manifests.absent)]
    named = [*map(FileVersion, writer.tried), *dict.fromkeys(manifests.text_files)]
    return Found(builder, items, options, inputs=inputs, named=named, duration_column="duration")


def _features_for(collectors: Iterable[SplitEntries]) -> Features:
    features: Features = dict.fromkeys(("id", "recording", "speaker", "text"), STRING)
    features |= {"start": FLOAT64, "duration": FLOAT64, "audio": AUDIO}
    more: Features = {}
    channels = 0
    for collector in collectors:
        more, channels = widen_all(more, collector.features()), max(channels, collector.most_channels)
    if channels:
        features["channel"] = INT64 if channels == 1 else list_of(INT64)
    return features | more | {WEIGHT: INT64, LOAD: BINARY}


@dataclass
class Faults:
    """Counts what is wrong, and keeps the first few to tell them together."""

    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, message: str) -> None:
        self.count += 1
        self.first += [message] * (self.count <= _TOLD)

    def __str__(self) -> str:
        more = [f"and {self.count - _TOLD:,} more"] * (self.count > _TOLD)
        return "".join(f"\n  {line}" for line in [*self.first, *more])


@dataclass
class _Listed:
    """An item while its rows are written."""

    file: SourceFile
    is_file: bool  # whether the engine can fetch and stamp it
    rows: int = 0
    weight: int = 0
    at: int = 0
    stretch: tuple[str, int] | None = None  # of an archive
    stored: list[list[int]] = field(default_factory=list)

    def add_stored(self, start: int, stop: int) -> None:
        if self.stored and start <= self.stored[-1][1] + _GAP_BYTES:
            self.stored[-1][1] = max(self.stored[-1][1], stop)
        else:
            self.stored.append([start, stop])

    def item(self) -> Item:
        facts = ItemFacts(weight=self.weight, samples=self.rows, at=self.at, is_file=self.is_file)
        return self.file._replace(extra=facts | self.file.facts | {"stored": self.stored} if self.stretch else facts)


class _RunAudio(NamedTuple):
    """What the entries of a run share."""

    item: _Listed
    urls: list[str]
    size: int
    absent: str | None  # why there is none
    secret: int
    archived: ArchivedFile | None


class TableWriter:
    def __init__(
        self, sink: BinaryIO, features: Features, manifests: Manifests, secrets: SecretsWriter, locator: Locator
    ) -> None:
        self._sink, self._features, self._manifests, self._secrets = sink, features, manifests, secrets
        self._advice = self._bad_advice = ""
        self._schema, self._locator = schema_of(features), locator
        self._missing, self._bad, self._found = Faults(), Faults(), 0
        self.tried: list[str] = []  # where the missing recordings were looked for
        sink.write(self._schema.serialize())

    def write(self, entries: SplitEntries) -> list[Item]:
        count, windows = entries.by_recording()
        items: list[_Listed] = []
        self._advice = self._advice or entries.advice
        self._bad_advice = self._bad_advice or entries.bad_advice
        for window in windows:
            self._append(window, [*self._located(window.runs, items, -(-count // MAX_ITEMS))])
        return [listed.item() for listed in items]

    def _located(self, runs: list[RecordingRun], items: list[_Listed], per_item: int) -> Iterator[_RunAudio]:
        """Also adds the items that begin with these runs."""
        wanted = [(location, run.first.manifest, run.first.line) for run in runs for location, _ in run.first.tracks]
        found = iter(self._locator.find_all(wanted))
        for run in runs:
            files = [next(found) for _ in run.first.tracks]
            inside = self._locator.archived(files[0].url) if files and files[0] else None
            if inside:
                stretch = inside.archive.url, inside.file.stretch
                if not items or items[-1].stretch != stretch:
                    items.append(_Listed(inside.archive, is_file=True, stretch=stretch))
                items[-1].add_stored(*inside.file.stored)
            elif run.is_first and not run.recording % per_item:
                items.append(self._item(run.first, files, alone=per_item == 1))
            if not items[-1].is_file:  # so that the plan still differs if a recording does
                stamp = xxhash.xxh3_64_hexdigest(repr((items[-1].file.stamp, list(map(_public, files)))).encode())
                items[-1].file = items[-1].file._replace(stamp=stamp)
            spelled = [file.url for file in files if file]
            urls = list(map(public_name, spelled))
            size = sum(file.size or _UNKNOWN_BYTES for file in files if file)
            absent, secret = self._absent(run, files), self._secrets.add(spelled) if urls != spelled else 0
            yield _RunAudio(items[-1], urls, size, absent, secret, inside.file if inside else None)

    def _item(self, first: ManifestEntry, files: list[SourceFile | None], *, alone: bool) -> _Listed:
        file = files[0] if files else None
        if not alone or not file or file.url.startswith(COMMAND):
            return _Listed(SourceFile(self._manifests.place(first.manifest, 0)), is_file=False)
        name = public_name(file.url)
        is_file = name == file.url and len(files) == 1
        return _Listed(file if is_file else SourceFile(name), is_file)

    def _append(self, window: EntryWindow, audios: list[_RunAudio]) -> None:
        fields, lengths = window.fields, [run.rows for run in window.runs]
        for at in compress(range(sum(lengths)), fields["problem"]):
            name = fields["id"][at]
            name = name.as_py() if isinstance(name, pa.Scalar) else name
            named = f"{name!r}: " if name else ""
            place = self._manifests.place(fields["manifest"][at], fields["line"][at])
            self._bad.add(f"{place}: {named}{fields['problem'][at]}")

        weights = _weights(fields, audios, lengths)
        totals = np.add.reduceat(weights, np.cumsum([0, *lengths[:-1]]))
        siblings = np.repeat(np.where([run.is_first for run in window.runs], totals, _LONG), lengths) - weights
        batch = _batch(window, weights, _cuts(fields, audios, lengths, siblings.tolist()), self._features, self._schema)
        start = 0
        for _, own in groupby(zip(audios, lengths, totals.tolist()), lambda run: id(run[0].item)):
            (audio, *_), counts, sums = zip(*own)
            item, rows = audio.item, sum(counts)
            item.at = item.at or self._sink.tell()
            self._sink.write(batch.slice(start, rows).serialize())
            item.rows, item.weight, start = item.rows + rows, item.weight + sum(sums), start + rows

    def _absent(self, run: RecordingRun, files: list[SourceFile | None]) -> str | None:
        if None not in files:
            self._found += bool(files)
            return None
        first = run.first
        tried = self._locator.candidates(first.tracks[files.index(None)][0], first.manifest)
        problem = f"there is no {' and no '.join(map(public_name, tried))}"
        if run.is_first:
            self.tried += map(public_name, tried)
            self._missing.add(f"{self._manifests.place(first.manifest, first.line)}: {problem}")
        return problem

    def check(self, *, skip_bad_rows: bool, entries: str) -> None:
        """
        What would fail a task hours later fails now.

        :param entries: what to call them
        """
        if self._missing.count:
            message = f"{self._missing.count:,} of the recordings are missing:{self._missing}\n"
            if not skip_bad_rows or not self._found:
                raise NotFound(
                    f"{message}{self._advice}Relative paths start at audio_root in load_dataset_opts, if that is set"
                )
            log.warning("%sTheir segments become bad rows", message)
        if self._bad.count and not (skip_bad_rows and self._found):
            advice = _SKIP_ADVICE * bool(self._found)
            advice += f"\n{self._bad_advice}" * bool(self._bad_advice)
            raise DataError(f"{self._bad.count:,} of {entries} cannot be used:{self._bad}{advice}")


def _public(file: SourceFile | None) -> SourceFile | None:
    return file and file._replace(url=public_name(file.url))


def _weights(fields: Mapping[str, Any], audios: list[_RunAudio], lengths: list[int]) -> np.ndarray:
    seconds = np.array(fields["end"], np.float64) - np.array(fields["start"], np.float64)  # NaN without an end
    by_time = (np.nan_to_num(seconds) * BYTES_A_SECOND).astype(np.int64) + 1
    weights = np.where(np.isnan(seconds), np.repeat([audio.size for audio in audios], lengths), by_time)
    weights[np.repeat([bool(audio.absent) for audio in audios], lengths)] = NO_AUDIO_WEIGHT
    for reasons in filter(any, (fields["problem"], fields["dropped"])):
        weights[list(map(bool, reasons))] = NO_AUDIO_WEIGHT
    return weights


def _cuts(fields: Mapping[str, Any], audios: list[_RunAudio], lengths: list[int], siblings: list[int]) -> list[bytes]:
    """Each row's `Cut`, packed."""
    tracks: list[Any] = []
    problems, rare = list(fields["problem"]), []
    for audio, length in zip(audios, lengths):
        own = slice(len(tracks), len(tracks) + length)
        given = fields["tracks"][own]
        if given.count(given[0]) == length:
            tracks += [_with_urls(audio.urls, given[0])] * length
        else:
            tracks += [_with_urls(audio.urls, each) for each in given]
        if audio.absent:
            problems[own] = [problem or audio.absent for problem in problems[own]]
        rare += [(audio.secret, audio.archived)] * length
    times = (fields[name] for name in ("start", "end", "slack"))
    usual = zip(fields["manifest"], fields["line"], tracks, *times, problems, siblings)
    if not any(fields["dropped"]) and not any(audio.secret or audio.archived for audio in audios):
        return list(map(msgpack.Packer().pack, usual))
    more = zip(usual, rare, fields["dropped"])
    return [Cut._make((*first, secret, dropped, archived)).packed() for first, (secret, archived), dropped in more]


def _with_urls(urls: list[str], tracks: Sequence[Track]) -> list[Track]:
    return [(url, channels) for url, (_, channels) in zip(urls, tracks)]


def _batch(
    window: EntryWindow, weights: np.ndarray, cuts: list[bytes], features: Features, schema: pa.Schema
) -> pa.RecordBatch:
    columns = {name: window.fields[name] for name in ("id", "recording", "speaker", "text", "start")}
    columns |= {**window.more, WEIGHT: buffers.numbers(weights), LOAD: cuts}
    if "channel" in features:
        is_single = features["channel"] == INT64
        columns["channel"] = [own[0] if own and is_single else own for own in window.fields["channels"]]
    arrays = []
    for name, feature in features.items():
        values = columns.get(name, pa.nulls(len(cuts)))
        is_array = isinstance(values, pa.Array)
        arrays.append(cast_exactly(values, feature, name) if is_array else build(values, name, feature)[0])
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
