"""
The table that planning keeps: an Arrow stream in which each item has batches of its own, so that a task reads only
those. It holds the rows without their audio, their weights, and in `LOAD` each row's `Cut`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import xxhash

from ...columns.build import build
from ...columns.features import AUDIO, BINARY, FLOAT64, INT64, STRING, Features, list_of, schema_of
from ...columns.widen import widen_all
from ...errors import DataError, NotFound, SpecError
from ...plan.found import Found, Item
from ...plan.listing import join
from ...redact import public_name
from ...store.versions import FileVersion
from ...transport.source import ItemFacts, SourceFile, is_remote
from ..base import LOAD, WEIGHT
from .collect import Collector
from .entries import COMMAND, Cut, ManifestEntry
from .locate import InArchive, Locator
from .manifests import Manifests
from .secrets import SecretsWriter

log = logging.getLogger("sis_datasets")

MAX_ITEMS = 100_000  # of a split. Beyond that, an item is several recordings, which keeps the plan small
BYTES_A_SECOND = 32_000  # planning opens no recording, so all are weighed as 16 kHz mono
_UNKNOWN_BYTES = 1 << 20
_BATCH_ROWS = 4096
_LONG = 1 << 40  # as the weight of a recording with more rows than a batch
_TOLD = 10
_GAP_BYTES = 64 << 10  # that are rather fetched from an archive than asked around


def found_of(
    builder: str, collectors: Mapping[str, Collector], manifests: Manifests, locator: Locator, entries: str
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


def _features_for(collectors: Iterable[Collector]) -> Features:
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


class _RecordingRun(NamedTuple):
    """Consecutive entries of one recording, which may have more than memory holds."""

    recording: int
    entries: list[ManifestEntry]
    is_first: bool


def _runs(recordings: Iterator[Iterator[ManifestEntry]]) -> Iterator[_RecordingRun]:
    for number, entries in enumerate(recordings):
        is_first = True
        while some := list(islice(entries, _BATCH_ROWS)):
            yield _RecordingRun(number, some, is_first)
            is_first = False


class _TableRow(NamedTuple):
    entry: ManifestEntry
    weight: int
    cut: bytes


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


class TableWriter:
    def __init__(
        self, sink: BinaryIO, features: Features, manifests: Manifests, secrets: SecretsWriter, locator: Locator
    ) -> None:
        self._sink, self._features, self._manifests, self._secrets = sink, features, manifests, secrets
        self._advice = self._bad_advice = ""
        self._schema, self._locator = schema_of(features), locator
        self._missing, self._bad, self._found = Faults(), Faults(), 0
        self.tried: list[str] = []  # where the missing recordings were looked for
        self._waiting: list[_TableRow] = []
        self._owners: list[tuple[_Listed, int]] = []  # of the waiting rows: each item, and how many are its
        sink.write(self._schema.serialize())

    def write(self, collector: Collector) -> list[Item]:
        count, recordings = collector.by_recording()
        items: list[_Listed] = []
        self._advice = self._advice or collector.advice
        self._bad_advice = self._bad_advice or collector.bad_advice
        per_item = -(-count // MAX_ITEMS)
        for run, files in self._located(_runs(recordings)):
            inside = self._locator.archived(files[0].url) if files and files[0] else None
            if inside:
                stretch = inside.archive.url, inside.file.stretch
                if not items or items[-1].stretch != stretch:
                    items.append(_Listed(inside.archive, is_file=True, stretch=stretch))
                items[-1].add_stored(*inside.file.stored)
            elif run.is_first and not run.recording % per_item:
                items.append(self._item(run.entries[0], files, alone=per_item == 1))
            if not items[-1].is_file:  # so that the plan still differs if a recording does
                stamp = xxhash.xxh3_64_hexdigest(repr((items[-1].file.stamp, list(map(_public, files)))).encode())
                items[-1].file = items[-1].file._replace(stamp=stamp)
            self._add(items[-1], run, files, inside)
        self._flush()
        return [listed.item() for listed in items]

    def _located(self, runs: Iterator[_RecordingRun]) -> Iterator[tuple[_RecordingRun, list[SourceFile | None]]]:
        while True:
            some, rows = [], 0
            while rows < _BATCH_ROWS and (run := next(runs, None)):
                some.append(run)
                rows += len(run.entries)
            if not some:
                return
            firsts = [run.entries[0] for run in some]
            wanted = [(location, first.manifest, first.line) for first in firsts for location, _ in first.tracks]
            found = iter(self._locator.find_all(wanted))
            yield from ((run, [next(found) for _ in run.entries[0].tracks]) for run in some)

    def _item(self, first: ManifestEntry, files: list[SourceFile | None], *, alone: bool) -> _Listed:
        file = files[0] if files else None
        if not alone or not file or file.url.startswith(COMMAND):
            return _Listed(SourceFile(self._manifests.place(first.manifest, 0)), is_file=False)
        name = public_name(file.url)
        is_file = name == file.url and len(files) == 1
        return _Listed(file if is_file else SourceFile(name), is_file)

    def _add(self, item: _Listed, run: _RecordingRun, files: list[SourceFile | None], inside: InArchive | None) -> None:
        entries, absent = run.entries, self._absent(run, files)
        spelled = [file.url for file in files if file]
        urls = list(map(public_name, spelled))
        secret = self._secrets.add(spelled) if urls != spelled else 0
        size = sum(file.size or _UNKNOWN_BYTES for file in files if file)
        weights = [1 if absent or entry.problem or entry.dropped else _weight(entry, size) for entry in entries]
        total = sum(weights)
        all_weights = total if run.is_first else _LONG
        for entry, weight in zip(entries, weights):
            if entry.problem:
                named = f"{entry.id!r}: " if entry.id else ""
                self._bad.add(f"{self._manifests.place(entry.manifest, entry.line)}: {named}{entry.problem}")
            tracks = [(url, channels) for url, (_, channels) in zip(urls, entry.tracks)]
            problem = entry.problem or absent
            times, siblings = (entry.start, entry.end, entry.slack), all_weights - weight
            rare = secret, entry.dropped, inside.file if inside else None
            cut = Cut(entry.manifest, entry.line, tracks, *times, problem, siblings, *rare)
            self._waiting.append(_TableRow(entry, weight, cut.packed()))
        item.weight += total
        before = self._owners.pop()[1] if self._owners and self._owners[-1][0] is item else 0
        self._owners.append((item, before + len(entries)))
        if len(self._waiting) >= _BATCH_ROWS:
            self._flush()

    def _absent(self, run: _RecordingRun, files: list[SourceFile | None]) -> str | None:
        if None not in files:
            self._found += bool(files)
            return None
        first = run.entries[0]
        tried = self._locator.candidates(first.tracks[files.index(None)][0], first.manifest)
        problem = f"there is no {' and no '.join(map(public_name, tried))}"
        if run.is_first:
            self.tried += map(public_name, tried)
            self._missing.add(f"{self._manifests.place(first.manifest, first.line)}: {problem}")
        return problem

    def _flush(self) -> None:
        if not self._waiting:
            return
        batch, start = _batch(self._waiting, self._features, self._schema), 0
        for item, count in self._owners:
            item.at = item.at or self._sink.tell()
            self._sink.write(batch.slice(start, count).serialize())
            item.rows, start = item.rows + count, start + count
        self._waiting, self._owners = [], []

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
            advice = '\nMend them, or leave them out with on_error="skip"' * bool(self._found)
            advice += f"\n{self._bad_advice}" * bool(self._bad_advice)
            raise DataError(f"{self._bad.count:,} of {entries} cannot be used:{self._bad}{advice}")


def _public(file: SourceFile | None) -> SourceFile | None:
    return file and file._replace(url=public_name(file.url))


def _weight(entry: ManifestEntry, file_size: int) -> int:
    return file_size if entry.end is None else int((entry.end - entry.start) * BYTES_A_SECOND) + 1


def _batch(rows: list[_TableRow], features: Features, schema: pa.Schema) -> pa.RecordBatch:
    entries, weights, cuts = zip(*rows)
    fields = dict(zip(ManifestEntry._fields, zip(*entries)))
    columns: dict[str, Any] = {name: fields[name] for name in ("id", "recording", "speaker", "text", "start")}
    columns |= {"duration": [None] * len(rows), "audio": [None] * len(rows), WEIGHT: weights, LOAD: cuts}
    is_single = features.get("channel") == INT64
    columns["channel"] = [channels[0] if channels and is_single else channels for channels in fields["channels"]]
    for name in features.keys() - columns.keys():
        columns[name] = [more.get(name) if more else None for more in fields["more"]]
    return pa.RecordBatch.from_arrays(
        [build(columns[name], name, features[name])[0] for name in features], schema=schema
    )
