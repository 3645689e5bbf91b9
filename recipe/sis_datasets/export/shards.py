"""The driver of formats that are a folder of shards with a card. It resumes by whole shards, also in a cloud.

While it runs, `.export/` holds the layout, which claims the folder, and a mark for each finished shard. The card is
written last, and then holds the identity.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ..columns.build import strings
from ..columns.features import STRING, Features
from ..columns.widen import Origins
from ..console import Meter
from ..describe import digest
from ..engine.validity import check_usable
from ..errors import DataError, OutputError, SpecError
from ..redact import public_name
from ..sources.outputs.audio_forms import warn_if_mixed
from ..sources.outputs.stored import Stored, splits_in
from ..store.layout import is_finished
from ..threads import read_ahead
from .base import Chunk, has_changed
from .driver import changed_meanwhile, guarded, other_export
from .names import Naming, refuse_repeats, repeated
from .places import Place

log = logging.getLogger("sis_datasets")
WORK, CARD = ".export", "README.md"
_LAYOUT = f"{WORK}/layout.json"
_STAMP = re.compile(rb"<!-- sis-datasets export (\w+), (\d+) shards(?:, (\d+) bytes)? -->")
_CARD_ROW = re.compile(rb"(?m)^\| (\w[\w.]*) \| \d+ \| \d+ \|$")
_ENDINGS = (".tar", ".parquet")


class Run(NamedTuple):
    """The rows of one split of one bucket, which fill shards of their own."""

    bucket: int
    split: str  # as it is stored
    published: str  # as the Hub accepts it
    rows: int
    size: int
    fingerprint: str


class Layout(NamedTuple):
    """What all tasks must agree on."""

    identity: str
    features: Features  # of all runs
    runs: list[Run]


class Shard(NamedTuple):
    """A finished shard's mark."""

    name: str
    split: str
    rows: int
    size: int
    data_size: int  # of its rows in memory
    chunk: int  # the first row of the chunk that the next shard starts in
    fields: Features | None = None  # what a reader finds in it, where that varies with the rows


class Feed:
    """A run's chunks from any row on. A shard takes of each as much as it has room for."""

    def __init__(self, chunks: Iterator[Chunk], row: int) -> None:
        self._chunks, self.row, self.data_size = chunks, row, 0
        self._chunk = next(chunks)

    @property
    def chunk_start(self) -> int:
        return self._chunk.first

    def peek(self) -> Chunk | None:
        """The rest of the current chunk, or None at the end."""
        while self.row >= self._chunk.first + self._chunk.rows:
            following = next(self._chunks, None)
            if following is None:
                return None
            self._chunk = following
        skip = self.row - self._chunk.first
        return Chunk(self.row, self._chunk.batch.slice(skip), self._chunk.names[skip:], self._chunk.fraction)

    def take(self, rows: int) -> None:
        self.data_size += self._chunk.batch.slice(self.row - self._chunk.first, rows).nbytes
        self.row += rows


class ShardExporter(Protocol):
    """A format of shards, with its options. It writes one bucket's chunks, and joins the finished shards."""

    def folder(self, split: str) -> str:
        """Where the split's shards lie."""

    def naming(self, source: Stored) -> Naming | None:
        """The names, if the format finds rows by them. Raises `SpecError` if a column is missing."""

    def name(self, layout: Layout, run: Run, number: int) -> str:
        """Of this run's shard with that number."""

    def write(self, path: Path, feed: Feed, source: Stored, layout: Layout, run: Run, number: int) -> Features | None:
        """Write one shard, with at least one row. Returns its `Shard.fields`."""

    def fields(self, chunks: Iterator[Chunk], source: Stored, layout: Layout, run: Run) -> Features | None:
        """What `write` returns for these rows. Release 0.2.0 has left shards without it."""
        return None

    def indexes(self, split: str) -> list[str]:
        """The names of the other files that `join` gives for it."""
        return []

    def join(self, layout: Layout, splits: dict[str, list[Shard]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The card's header, and any other files by name."""


@dataclass
class ShardExport:
    """All splits of these buckets, or one, in one format and one place. It has the steps of `driver.Export`."""

    exporter: ShardExporter
    buckets: dict[int, Path]
    place: Place
    split: str | None = None
    restart: bool = False  # replace another export

    def run(self) -> None:
        self.check()
        self._guarded(lambda: self._write_all(list(self.buckets)))
        self.join()

    def check(self) -> None:
        """All that can be refused before a shard is written. Then it claims the place."""
        if waiting := [bucket for bucket, folder in self.buckets.items() if not is_finished(folder)]:
            raise OutputError(f"{self.buckets[waiting[0]].parent}: the buckets {waiting} are not finished")
        check_usable(self.buckets.values())
        layout = self._layout()
        for split in dict.fromkeys(run.split for run in layout.runs):
            runs = [run for run in layout.runs if run.split == split]
            refuse_repeats(self._namings(runs), repeated([naming.hashes() for naming in self._namings(runs)]))
        warn_if_mixed([self._source(run) for run in layout.runs])
        if self.restart:
            self._guarded(lambda: self._clear(layout))
        self._guarded(lambda: self._claim(layout))

    def write(self, bucket: int) -> None:
        self._guarded(lambda: self._write_all([bucket]))

    def join(self) -> None:
        self._guarded(self._join)

    def _guarded(self, action: Callable[[], None]) -> None:
        guarded(Path(str(self.place)), action)

    def _source(self, run: Run) -> Stored:
        source = Stored(self.buckets[run.bucket], run.split)
        if source.fingerprint != run.fingerprint:
            raise changed_meanwhile(self.place)
        return source

    def _namings(self, runs: Sequence[Run]) -> Iterator[Naming]:
        return filter(None, (self.exporter.naming(self._source(run)) for run in runs))

    def _layout(self) -> Layout:
        runs, empty = [], set()
        for bucket, folder in self.buckets.items():
            for split in [self.split] if self.split else splits_in(folder):
                source = Stored(folder, split)
                if source.rows:
                    runs.append(Run(bucket, split, _published(split), source.rows, source.size, source.fingerprint))
                else:
                    empty.add(split)
        _check_splits(runs, empty)
        types = Origins()
        for source in map(self._source, runs):
            types.add(_features_of(source), lambda _: str(source.folder))  # noqa: B023
        return Layout(digest(json.dumps([repr(self.exporter), runs]).encode()), types.features, runs)

    def _folders(self, layout: Layout) -> list[str]:
        return list(dict.fromkeys(self.exporter.folder(run.published) for run in layout.runs))

    def _shards_there(self, layout: Layout) -> dict[str, int]:
        sizes = {name: size for folder in self._folders(layout) for name, size in self.place.sizes(folder).items()}
        return {name: size for name, size in sizes.items() if name.endswith(_ENDINGS)}

    def _claimed(self) -> Layout | None:
        if not (data := self.place.read(_LAYOUT)):
            return None
        identity, features, runs = json.loads(data)
        return Layout(identity, features, [Run(*run) for run in runs])

    def _carded(self, layout: Layout) -> re.Match[bytes] | None:
        """The stamp of our card, if it is there. Refuses any other card."""
        if (card := self.place.read(CARD)) is None:
            return None
        stamp = _STAMP.search(card)
        if not stamp:
            raise OutputError(f"{self.place}/{CARD} is not that of an export. Use another folder")
        if stamp[1].decode() != layout.identity:
            raise other_export(self.place)
        return stamp

    def _is_complete(self, layout: Layout, sizes: dict[str, int]) -> bool:
        stamp, size = self._carded(layout), sum(sizes.values())
        if not stamp or int(stamp[2]) != len(sizes) or int(stamp[3] or size) != size:  # release 0.2.0 stated no size
            return False
        indexes = (name for split in {run.published for run in layout.runs} for name in self.exporter.indexes(split))
        return all(map(self.place.read, indexes))

    def _clear(self, layout: Layout) -> None:
        """Only what an export has written, as its card or its claim shows."""
        card, claimed = self.place.read(CARD), self._claimed()
        if not (_STAMP.search(card) if card else claimed):
            return
        splits = {run.published for run in (*layout.runs, *(claimed.runs if claimed else ()))}
        splits.update(name.decode() for name in _CARD_ROW.findall(card or b""))
        for split in splits:
            shards = [name for name in self.place.sizes(self.exporter.folder(split)) if name.endswith(_ENDINGS)]
            for name in (*shards, *self.exporter.indexes(split)):
                self.place.remove(name)
        self.place.remove(WORK)
        self.place.remove(CARD)

    def _claim(self, layout: Layout) -> None:
        # In the order in which a rival writes them, so that it cannot slip between two looks.
        there, claimed, carded = self._shards_there(layout), self._claimed(), self._carded(layout)
        if carded is not None and self._is_complete(layout, there):
            return self._tidy(layout)
        if there and not claimed and carded is None:
            raise OutputError(f"{self.place} holds other shards, such as {min(there)}. Use another folder")
        self.place.write_once(_LAYOUT, json.dumps(layout).encode())
        claimed = self._claimed()
        if claimed and claimed.identity != layout.identity:
            raise other_export(self.place)
        try:
            self._carded(layout)
        except OutputError:  # a rival has finished meanwhile
            self.place.remove(WORK)
            raise

    def _unfinished(self) -> Layout | None:
        """The layout that `check` has left, or None if a twin has finished the export since."""
        layout = self._claimed()
        if not layout and self.place.read(CARD) is None:
            raise OutputError(f"{self.place}/{_LAYOUT} was removed during the export. Run it again")
        if layout and not layout.features:  # of tars that release 0.2.0 has begun
            return layout._replace(features=self._layout().features)
        return layout

    def _mark(self, run: Run, number: int) -> str:
        return f"{WORK}/{run.published}-{run.bucket}-{number}.json"

    def _finished(self, run: Run, sizes: dict[str, int]) -> list[Shard]:
        shards: list[Shard] = []
        while sizes and sum(shard.rows for shard in shards) < run.rows:
            mark = self.place.read(self._mark(run, len(shards)))
            shard = Shard(*json.loads(mark)) if mark else None
            if not shard or sizes.get(shard.name) != shard.size:
                break
            shards.append(shard)
        return shards

    def _write_all(self, buckets: list[int]) -> None:
        if not (layout := self._unfinished()):
            return
        sizes, runs = self._shards_there(layout), [run for run in layout.runs if run.bucket in buckets]
        done, total = 0, sum(run.rows for run in runs)
        with Meter("export") as meter:
            for run in runs:
                for row in self._write_run(layout, run, self._finished(run, sizes)):
                    meter.show((done + row) / total, f"{done + row:,} rows")
                done += run.rows

    def _write_run(self, layout: Layout, run: Run, shards: list[Shard]) -> Iterator[int]:
        """Yields the rows that are done, after each shard."""
        row, number = sum(shard.rows for shard in shards), len(shards)
        if row == run.rows:
            return
        source = self._source(run)
        with closing(read_ahead(self._chunks(source, shards[-1].chunk if shards else 0))) as chunks:
            feed = Feed(chunks, row)
            while row < run.rows:
                name, feed.data_size = self.exporter.name(layout, run, number), 0
                with self.place.writing(name) as path:
                    fields = self.exporter.write(path, feed, source, layout, run, number)
                    size = path.stat().st_size
                    if has_changed(source):
                        raise changed_meanwhile(self.place)
                shard = Shard(name, run.published, feed.row - row, size, feed.data_size, feed.chunk_start, fields)
                self.place.write_once(self._mark(run, number), json.dumps(shard).encode())
                row, number = feed.row, number + 1
                yield row

    def _chunks(self, source: Stored, start: int) -> Iterator[Chunk]:
        naming, renamed = self.exporter.naming(source), _renamed(source)
        for first, batch in source.batches(start, [*source.features, *(naming.columns if naming else ())]):
            names = naming.names(first, batch) if naming else []
            batch = batch.select(list(source.features))
            if renamed:
                unique = strings(source.names(first, batch, renamed), renamed)
                batch = batch.set_column(batch.schema.get_field_index(renamed), renamed, unique)
            batch = _without_secrets(batch) if source.features.get("__url__") == STRING else batch
            yield Chunk(first, batch, names, (first + batch.num_rows) / source.rows)

    def _join(self) -> None:
        if not (layout := self._unfinished()):
            self._claim(self._layout())  # which only tidies up
            return
        sizes, splits = self._shards_there(layout), dict[str, list[Shard]]()
        for run in layout.runs:
            shards = self._finished(run, sizes)
            if sum(shard.rows for shard in shards) < run.rows:
                if self._is_complete(layout, sizes):
                    return self._tidy(layout)
                raise OutputError(f"{self.place}: the shards of bucket {run.bucket} are missing. Run this again")
            if any(shard.fields is None for shard in shards):
                source = self._source(run)
                shards[0] = shards[0]._replace(
                    fields=self.exporter.fields(self._chunks(source, 0), source, layout, run)
                )
            splits.setdefault(run.published, []).extend(shards)
        header, others = self.exporter.join(layout, splits)
        for name, data in {**others, CARD: _card(header, layout, splits)}.items():
            self.place.write_once(name, data)
        self._tidy(layout)

    def _tidy(self, layout: Layout) -> None:
        self.place.remove(WORK)
        for folder in ("", *self._folders(layout)):
            self.place.sweep(folder)


def _published(split: str) -> str:
    if split.lower() == "all":  # for `datasets`, the union of the others
        return f"{split}_rows"
    return split if re.fullmatch(r"\w+(\.\w+)*", split) else re.sub(r"\W", "_", split)


def _check_splits(runs: list[Run], empty: set[str]) -> None:
    names = {run.split: run.published for run in runs}
    if not runs:
        raise DataError("there are no rows to export")
    if len(set(names.values())) < len(names):
        raise SpecError(
            f"the Hub allows no dash and no `all` as a split's name, and then two of {list(names)} are alike"
        )
    for split in sorted(empty - set(names)):
        log.warning("The split %s has no rows and is left out, since load_dataset would fail on it", split)
    for split in (split for split, published in names.items() if split != published):
        log.warning("The split %s is called %s, since the Hub does not allow its name", split, names[split])


def _without_secrets(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Earlier releases have kept more of a command in its name."""
    names = {url: public_name(url) for url in batch["__url__"].unique().to_pylist() if url}
    if all(url == name for url, name in names.items()):
        return batch
    urls = [names.get(url, "") for url in batch["__url__"].to_pylist()]
    return batch.set_column(batch.schema.get_field_index("__url__"), "__url__", strings(urls, "__url__"))


def _renamed(source: Stored) -> str | None:
    """The column of a view that gets the names which keep corpora and repeats apart."""
    column = source.find("name")
    return column if source.renames and column in source.features else None


def _features_of(source: Stored) -> Features:
    renamed = _renamed(source)
    return {**source.features, renamed: STRING} if renamed else source.features


def _card(header: dict[str, Any], layout: Layout, splits: dict[str, list[Shard]]) -> bytes:
    import yaml

    lines = [f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n", "| Split | Rows | Shards |", "|---|---|---|"]
    lines += [f"| {name} | {sum(s.rows for s in shards)} | {len(shards)} |" for name, shards in splits.items()]
    sizes = [shard.size for shards in splits.values() for shard in shards]
    lines += ["", f"<!-- sis-datasets export {layout.identity}, {len(sizes)} shards, {sum(sizes)} bytes -->", ""]
    return "\n".join(lines).encode()
