"""Where shards go: a local folder, or a prefix in an object store. A file appears there whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .. import files
from ..engine.bucket import disk_errors
from ..errors import NotFound, OutputError, SourceError, SpecError
from ..redact import redact
from ..spec import Access, RetryPolicy
from ..transport.cloud import classified, file_system
from ..transport.retry import Backoff, NetworkCost
from ..transport.stop import Stop

T = TypeVar("T")


class Destination(Protocol):
    """Names are relative, with slashes."""

    def sizes(self, folder: str) -> dict[str, int]:
        """The files right in `folder`, by their whole names."""

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def write_once(self, name: str, data: bytes) -> None:
        """A file that is there stays."""

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """Gives the local path to write to. The file appears when the block ends."""

    def remove(self, name: str) -> None:
        """A file, or a folder with all in it."""

    def sweep(self, folder: str) -> None:
        """Remove the drafts that killed processes have left."""


def place_of(
    out: str | os.PathLike[str], storage_options: Mapping[str, Any] | None, retry: RetryPolicy | None
) -> Destination:
    text = os.fspath(out)
    if re.match(r"(s3a?|gs|gcs)://", text):
        return CloudFolder(text.rstrip("/"), storage_options or {}, retry or RetryPolicy())
    if re.match(r"\w+://|(s3|gs):/", text):
        raise SpecError(f"cannot write to {redact(text)}. Give a folder, or an s3:// or gs:// URL as text")
    return LocalFolder(Path(os.path.expanduser(text)).absolute())


class LocalFolder(Destination):
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def sizes(self, folder: str) -> dict[str, int]:
        found = (self.root / folder).glob("[!.]*")
        return {f"{folder}/{path.name}": path.stat().st_size for path in found if path.is_file()}

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.root / name).read_bytes()
        return None

    def write_once(self, name: str, data: bytes) -> None:
        with self._drafted(name, replace=False) as draft:
            files.write_new(draft, [data])

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with self._drafted(name, replace=True) as draft, _flushing(draft):
            yield draft

    @contextmanager
    def _drafted(self, name: str, *, replace: bool) -> Iterator[Path]:
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with files.drafted(target, durable=False, replace=replace) as draft:
            yield draft
        files.sync(target.parent)

    def remove(self, name: str) -> None:
        if (self.root / name).is_file():
            (self.root / name).unlink(missing_ok=True)
        shutil.rmtree(self.root / name, ignore_errors=True)

    def sweep(self, folder: str) -> None:
        files.remove_drafts(self.root / folder, r".+\.(parquet|tar|json|md)")


@contextmanager
def _flushing(path: Path) -> Iterator[None]:
    """Keeps the disk busy while the file is written, so that little is left for the last sync."""
    ended = threading.Event()

    def flush(descriptor: int) -> None:
        while not ended.wait(0.02):
            os.fsync(descriptor)

    with open(path, "xb") as file, ThreadPoolExecutor(1) as pool:
        flushed = pool.submit(flush, file.fileno())
        try:
            yield
        finally:
            ended.set()
        flushed.result()
        os.fsync(file.fileno())


class CloudFolder(Destination):
    """A shard is written to a local file that has no name, so that its upload can be tried again."""

    def __init__(self, url: str, options: Mapping[str, Any], retry: RetryPolicy) -> None:
        self._url, self._retry = url, retry
        self._system = file_system(url, Access(retry, storage_options=options), 8)
        self._root = url.partition("://")[2]

    def __str__(self) -> str:
        return redact(self._url)

    def _call(self, name: str, action: Callable[[str], T], absent: T | None = None) -> T | None:
        """:param absent: the result if there is no such file. Without it, that is an error"""
        label = f"{self}/{name}"

        def attempt() -> T:
            with classified(label):
                return action(f"{self._root}/{name}")

        try:
            return Backoff(self._retry, NetworkCost(), label, Stop()).run(attempt)
        except NotFound:
            if absent is None:
                raise OutputError(f"{label} cannot be written, since there is no such bucket") from None
            return absent
        except SourceError as error:
            raise OutputError(str(error)) from None

    def sizes(self, folder: str) -> dict[str, int]:
        listed: list[dict[str, Any]] = self._call(folder, lambda path: self._system.ls(path, detail=True), []) or []
        return {f"{folder}/{e['name'].rpartition('/')[2]}": e["size"] for e in listed if e["type"] == "file"}

    def read(self, name: str) -> bytes | None:
        return self._call(name, self._system.cat_file, b"") or None

    def write_once(self, name: str, data: bytes) -> None:
        def create(path: str) -> None:
            with suppress(FileExistsError):
                self._system.pipe_file(path, data, mode="create")

        if self.read(name) is None:  # not every store knows conditional writes
            self._call(name, create)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
            draft = Path(f"/dev/fd/{file.fileno()}")
            yield draft
            self._call(name, lambda path: self._system.put_file(str(draft), path))

    def remove(self, name: str) -> None:
        self._call(name, lambda path: self._system.rm(path, recursive=True), False)

    def sweep(self, folder: str) -> None:
        return None
