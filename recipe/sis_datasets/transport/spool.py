"""Remote files on local disk, fetched ahead and checked whole."""

from __future__ import annotations

import json
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

import xxhash

from .. import files
from ..errors import SourceError
from . import settings
from .arrival import Arrival, Fetched
from .cache import SourceCache, checksum_of
from .client import Client
from .fileobjects import RangeFile
from .part import PartialDownload, Span
from .reader import Changed, Download
from .source import SourceFile, is_remote
from .stop import Stop
from .transfer import SMALLEST_PIECE, Transfer

log = logging.getLogger("sis_datasets")

# Given a seekable view of a file, the byte ranges that a reader will need, or None for all of it.
Ranges = Callable[[RangeFile, SourceFile], "list[Span] | None"]

_TRIES = 4
_LARGE_AHEAD, _SMALL_AHEAD_PER_CONNECTION, _AHEAD_BYTES = 3, 3, 32 << 20
_WORTH_RANGES, _WORTH_EARLY = 128 << 10, 4 << 20
_SECONDS_TO_END = 5


class Spool:
    def __init__(self, client: Client, folder: Path, ranges: Ranges | None = None, turn: int = 0) -> None:
        """:param turn: rises from each process that uses the folder to the one that takes over from it"""
        self._client, self._folder, self._turn = client, folder, turn
        access = client.access
        self._cache = SourceCache(access.cache, access.cache_bytes) if access.cache else None
        self._ranges = None if self._cache else ranges  # only whole files can be cached
        self._arrivals: WeakSet[Arrival] = WeakSet()
        self._fillers: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._in_hub_cache = lru_cache(64)(_in_hub_cache)  # since many items may be parts of one file

    def downloaded(self, file: SourceFile) -> str | None:
        """The file as `hf download` left it in HF_HOME, if it is the listed one."""
        return self._in_hub_cache(SourceFile(*file[:3]))

    def ahead(
        self, sources: Iterable[SourceFile], *, early: bool = False
    ) -> Generator[tuple[SourceFile, Callable[[], Fetched]], None, None]:
        """
        The files in order, each with a call that waits for it, while the next few download. Closing the generator
        ends those downloads and their threads. With `early`, the call may return while a large file is `arriving`.
        """
        started: deque[tuple[SourceFile, Callable[[], Fetched]]] = deque()
        ours: WeakSet[Arrival] = WeakSet()
        try:
            for rank, file in enumerate(sources, 1):
                if is_remote(file.url):
                    arrival = self._start(file, Arrival(rank, early=early))
                    ours.add(arrival)
                    started.append((file, arrival.wait))
                else:
                    started.append((file, partial(Fetched, file.url)))
                while started and self._may_go(started):
                    yield started.popleft()
            yield from started
        except BaseException:
            _end(ours)
            raise

    def _may_go(self, started: deque[tuple[SourceFile, Callable[[], Fetched]]]) -> bool:
        """Whether the first can be handed out: enough is under way to keep all connections busy."""
        connections = self._client.connections
        if not is_remote(started[0][0].url) or len(started) >= _SMALL_AHEAD_PER_CONNECTION * connections:
            return True
        enough = max(_AHEAD_BYTES, connections * SMALLEST_PIECE)
        weight = sum(enough if file.size is None else file.size for file, _ in started)
        return len(started) >= _LARGE_AHEAD and weight >= enough

    def _start(self, file: SourceFile, arrival: Arrival) -> Arrival:
        self._arrivals.add(arrival)
        arrival.start(partial(self._fetch, file, arrival))
        return arrival

    def close(self) -> None:
        """End all downloads and their threads. What has arrived stays for the next attempt."""
        _end(self._arrivals)

    def _home(self, file: SourceFile) -> Path:
        return self._folder / f"{file.number}-{xxhash.xxh3_64_hexdigest(file.url.encode())}"

    def release(self, file: SourceFile) -> None:
        if is_remote(file.url):
            files.discard(self._home(file))

    def release_before(self, number: int) -> None:
        """Remove the files whose rows are all committed."""
        with suppress(FileNotFoundError):
            prefixes = {name: name.partition("-")[0] for name in os.listdir(self._folder)}
            spent = [name for name, prefix in prefixes.items() if prefix.isdigit() and int(prefix) < number]
            files.discard(*(self._folder / name for name in spent))

    def fetch(self, file: SourceFile) -> Fetched:
        return self._fetch(file, Arrival()) if is_remote(file.url) else Fetched(file.url)

    def _fetch(self, file: SourceFile, arrival: Arrival) -> Fetched:
        if downloaded := self.downloaded(file):
            return Fetched(downloaded)
        home = self._home(file)
        # No parents: a writer that was replaced must not bring back a store that is gone.
        self._folder.mkdir(exist_ok=True)
        home.mkdir(exist_ok=True)
        # The ending stays, for the builders of `datasets`.
        target, done = home / ("file-" + re.sub(r"[^\w.-]", "_", file.name.partition("?")[0])[-80:]), home / "done"
        with suppress(OSError, ValueError):
            record = json.loads(done.read_bytes())
            # Whole files with a checksum are not synced, so after a node's crash only the checksum can vouch.
            if record["synced"] or checksum_of(target, file.checksum) == file.checksum:
                return Fetched(str(target), record["version"])
        # Items that are ranges of one file take turns, so that only the first fills the cache.
        cache = None if file.is_part_of_archive else self._cache  # it would check the whole archive for each part
        with self._fillers.setdefault(file.url if cache else str(home), threading.Semaphore()):
            if cache and cache.get(file, target):
                version, synced = None if file.checksum else file.stamp, True
            else:
                version, synced = self._download(file, target, arrival)
        files.replace(done, json.dumps({"version": version, "synced": synced}).encode(), durable=False)
        return Fetched(str(target), version)

    def _download(self, file: SourceFile, target: Path, arrival: Arrival) -> tuple[str | None, bool]:
        """The version, and whether the file is synced."""
        ranges = _stored_ranges if file.is_part_of_archive else self._ranges
        if ranges and (file.size or 0) > _WORTH_RANGES:
            with suppress(Changed):
                if self._partly(file, target, arrival, ranges):
                    return None if file.checksum else file.stamp, True
        for tries in range(_TRIES):
            try:
                return self._whole(file, target, arrival, tries), not file.checksum
            except Changed as error:
                problem = error
                log.warning("%s. Fetching it again", error)
                self._client.meter.add(retries=1)
                arrival.withdraw(error)
        raise SourceError(f"{problem}. That happened in each of {_TRIES} downloads, so the source itself has changed")

    @contextmanager
    def _under(self, arrival: Arrival, download: Download) -> Iterator[None]:
        download.rank, download.stop = arrival.rank, Stop()
        with self._client.stop.calling(download.stop.set), arrival.stop.calling(download.stop.set):
            yield

    def _whole(self, file: SourceFile, target: Path, arrival: Arrival, tries: int) -> str | None:
        download = Download(self._client, file.url, file.size if file.checksum else None, checksum=file.checksum)
        # Servers behind one name may each have their own ETag, which a single connection does not meet.
        connections = self._client.connections if tries < _TRIES // 2 else 1
        with self._under(arrival, download), PartialDownload(target.parent, self._turn, download) as part:

            def offer() -> None:
                version = None if file.checksum else download.version
                if file.size and _WORTH_EARLY <= file.size == download.size and (file.checksum or version):
                    arrival.offer(Fetched(str(target), version), part, file.size)

            if not tries:  # later, what is there may be just what was wrong
                part.take_over()
            checksum = Transfer(download, part, connections, file.size).whole(offer)
            if download.checksum not in (None, checksum):
                raise Changed(f"{file.url}: the bytes that arrived fail the listed checksum {download.checksum}")
            if not file.checksum:
                files.sync(part.path)
            if self._cache:
                self._cache.put(file if file.checksum else file._replace(stamp=download.version), part.path, checksum)
            part.move_to(target)
        return None if file.checksum else download.version or checksum

    def _partly(self, file: SourceFile, target: Path, arrival: Arrival, ranges: Ranges) -> bool:
        """Fill a sparse file with the ranges that will be read. All come from one version of the listed size."""
        assert file.size is not None
        download = Download(self._client, file.url, file.size, None if file.checksum else file.stamp, file.checksum)
        seen: dict[int, bytes] = {}

        def look(start: int, end: int) -> bytes:
            seen[start] = download.read(start, end)
            return seen[start]

        with self._under(arrival, download):
            wanted = ranges(RangeFile(look, file.size), file)
            if wanted is None or not download.ranged:
                return False
            with PartialDownload(target.parent, self._turn, download) as part:
                part.take_over()
                part.keep_ledger()
                for start, data in seen.items():
                    part.write(start, data)
                part.extend_to(file.size)
                size = sum(end - start for start, end in wanted)
                Transfer(download, part, self._client.connections, size).ranges(wanted)
                files.sync(part.path)
                part.move_to(target)
        return True


def _stored_ranges(view: RangeFile, file: SourceFile) -> list[Span]:
    view.read(1)  # which shows whether the server honours ranges
    return [(start, end) for start, end in file.facts["stored"]]


def _end(arrivals: Iterable[Arrival]) -> None:
    arrivals = list(arrivals)
    for arrival in arrivals:
        arrival.stop.set()
    # A name lookup, a connect and a cloud library's request cannot be interrupted.
    deadline = time.monotonic() + _SECONDS_TO_END
    for arrival in arrivals:
        if arrival.thread and arrival.thread is not threading.current_thread():
            arrival.thread.join(max(deadline - time.monotonic(), 0))


def _in_hub_cache(file: SourceFile) -> str | None:
    if not file.url.startswith("hf://"):
        return None
    place = settings.HubPath.parse(file.url)
    path = place.cached_repo / "snapshots" / place.revision / place.path
    with suppress(OSError):
        if path.stat().st_size == file.size and (
            not file.checksum or checksum_of(path, file.checksum) == file.checksum
        ):
            return str(path)
    return None
