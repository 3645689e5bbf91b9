"""Remote files on local disk, checked whole before any of their rows is read."""

from __future__ import annotations

import json
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from .. import files
from ..errors import SourceError
from . import settings
from .cache import SourceCache, checksum_of
from .client import Client
from .reader import Changed, Download
from .source import Arriving, Checksum, SourceFile, is_remote
from .stream import RangeFile

log = logging.getLogger("sis_datasets")

# Given a seekable view of a file, the byte ranges that a reader will need, or None for all of it.
Ranges = Callable[[RangeFile], "list[tuple[int, int]] | None"]

_TRIES = 4
_SYNC_SECONDS = 5
_LARGE_AHEAD, _SMALL_AHEAD, _AHEAD_BYTES = 3, 16, 32 << 20
_WORTH_RANGES = 128 << 10


class Fetched(NamedTuple):
    path: str
    version: str | None = None  # of a remote file without a listed checksum
    arriving: Arriving | None = None  # if `path` is not whole yet


class Spool:
    def __init__(self, client: Client, folder: Path, ranges: Ranges | None = None, turn: int = 0) -> None:
        """:param turn: rises from each process that uses the folder to the one that takes over from it"""
        self._client, self._folder, self._turn = client, folder, turn
        access = client.access
        self._cache = SourceCache(access.cache, access.cache_bytes) if access.cache else None
        self._ranges = None if self._cache else ranges  # only whole files can be cached

    def ahead(
        self, sources: Iterable[SourceFile], *, early: bool = False
    ) -> Iterator[tuple[SourceFile, Callable[[], Fetched]]]:
        """The files in order, each with a call that waits for it, while the next few download."""
        started: deque[tuple[SourceFile, Callable[[], Fetched]]] = deque()
        for file in sources:
            started.append((file, self._start(file)))
            weight = sum(_AHEAD_BYTES if f.size is None else f.size for f, _ in started)
            while len(started) >= _SMALL_AHEAD or (len(started) >= _LARGE_AHEAD and weight >= _AHEAD_BYTES):
                yield started.popleft()
        yield from started

    def _start(self, file: SourceFile) -> Callable[[], Fetched]:
        if not is_remote(file.url):
            return lambda: Fetched(file.url)
        future: Future[Fetched] = Future()

        def run() -> None:
            try:
                future.set_result(self.fetch(file))
            except BaseException as error:
                future.set_exception(error)

        # A daemon, so that a stalled download never holds up an exit.
        threading.Thread(target=run, daemon=True).start()
        return future.result

    def _home(self, file: SourceFile) -> Path:
        return self._folder / f"{file.number}-{xxhash.xxh3_64_hexdigest(file.url.encode())}"

    def release(self, file: SourceFile) -> None:
        if is_remote(file.url):
            files.discard(self._home(file))

    def release_before(self, number: int) -> None:
        """Remove the files whose rows are all committed."""
        with suppress(FileNotFoundError):
            for name in os.listdir(self._folder):
                if (prefix := name.partition("-")[0]).isdigit() and int(prefix) < number:
                    files.discard(self._folder / name)

    def fetch(self, file: SourceFile) -> Fetched:
        if not is_remote(file.url):
            return Fetched(file.url)
        if downloaded := _in_hub_cache(file):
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
        if self._cache and self._cache.get(file, target):
            version, synced = None if file.checksum else file.stamp, True
        else:
            version, synced = self._download(file, target)
        files.replace(done, json.dumps({"version": version, "synced": synced}).encode(), durable=False)
        return Fetched(str(target), version)

    def _download(self, file: SourceFile, target: Path) -> tuple[str | None, bool]:
        for _ in range(_TRIES):
            part = target.with_name(f"{self._turn}-{files.unique()}.part")
            try:
                if self._ranges and (file.size or 0) > _WORTH_RANGES and self._partly(file, part, self._ranges):
                    os.replace(part, target)
                    return None if file.checksum else file.stamp, True
                download, checksum = self._whole(file, part)
                if download.checksum not in (None, checksum):
                    raise Changed(f"{file.url}: the bytes that arrived fail the listed checksum {download.checksum}")
            except Changed as error:
                problem = error
                log.warning("%s. Fetching it again", error)
                self._client.meter.add(retries=1)
                part.unlink(missing_ok=True)
                continue
            if not file.checksum:
                files.sync(part)
            if self._cache:
                self._cache.put(file if file.checksum else file._replace(stamp=download.version), part, checksum)
            os.replace(part, target)
            return None if file.checksum else download.version or checksum, not file.checksum
        raise SourceError(f"{problem}. That happened in each of {_TRIES} downloads, so the source itself has changed")

    def _whole(self, file: SourceFile, part: Path) -> tuple[Download, str]:
        download = Download(self._client, file.url, file.size if file.checksum else None, checksum=file.checksum)
        with open(part, "xb") as sink:
            checksum = _take_over(part, sink, download)
            noted = 0.0
            for chunk in download.chunks(sink.tell()):
                checksum = checksum or Checksum(download.checksum, download.size)
                checksum.update(chunk)
                sink.write(chunk)
                if time.monotonic() - noted > _SYNC_SECONDS:
                    _note(part, sink, download)
                    noted = time.monotonic()
        return download, (checksum or Checksum(download.checksum, 0)).value

    def _partly(self, file: SourceFile, part: Path, ranges: Ranges) -> bool:
        """Fill a sparse file with the ranges that will be read. All come from one version of the listed size."""
        assert file.size is not None
        download = Download(self._client, file.url, file.size, None if file.checksum else file.stamp, file.checksum)
        with open(part, "xb") as sink:
            sink.truncate(file.size)

            def keep(start: int, end: int) -> bytes:
                data = download.read(start, end)
                sink.seek(start)
                sink.write(data)
                return data

            try:
                wanted = ranges(RangeFile(keep, file.size))
                for start, end in wanted or ():
                    sink.seek(start)
                    sink.writelines(download.chunks(start, end))
            except Changed:
                wanted = None
        if wanted is None:
            part.unlink()
            return False
        files.sync(part)
        return True


def _note(part: Path, sink: BinaryIO, download: Download) -> None:
    """Record what a later attempt needs to go on with this part."""
    sink.flush()
    if not download.checksum:
        os.fsync(sink.fileno())
    state = [None if download.checksum else sink.tell(), download.size, download.version, download.checksum]
    files.replace(part.with_suffix(".json"), json.dumps(state).encode(), durable=False)


def _take_over(part: Path, sink: BinaryIO, download: Download) -> Checksum | None:
    """Copy the longest earlier part. Its writer may be only asleep, so its file is never appended to."""
    earlier = []
    for path in part.parent.glob("*.part"):
        with suppress(OSError, ValueError):
            synced, size, version, listed = json.loads(path.with_suffix(".json").read_bytes())
            if version or listed:
                earlier.append((path.stat().st_size if synced is None else synced, str(path), size, version, listed))
    checksum = None
    if earlier:
        length, name, download.size, download.version, download.checksum = max(earlier)
        checksum = Checksum(download.checksum, download.size)
        with suppress(FileNotFoundError), open(name, "rb") as source:
            while chunk := source.read(min(1 << 20, length - sink.tell())):
                checksum.update(chunk)
                sink.write(chunk)
        _note(part, sink, download)
    for path in part.parent.glob("*.part"):
        if _turn_of(path) < _turn_of(part):  # one who was replaced, and does not know yet, must spare the successor's
            path.unlink(missing_ok=True)
    return checksum


def _turn_of(part: Path) -> int:
    return int(part.name.partition("-")[0])


def _in_hub_cache(file: SourceFile) -> str | None:
    """The file as `hf download` left it in HF_HOME, if it is the listed one."""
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
