"""The resumable reader as a file object, for code that reads a source once from start to end."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

from ..errors import SourceError
from ..redact import public_name
from ..spec import Access, RetryPolicy, byte_count
from . import settings
from .cache import Draft, SourceCache
from .client import Client
from .fileobjects import RangeFile, Sequential
from .reader import Download
from .source import Checksum, SourceFile, is_remote

__all__ = ["RangeFile", "open_stream"]
_TAIL = 1 << 16


def open_stream(
    url: str | os.PathLike[str],
    *,
    retry: RetryPolicy | None = None,
    token: str | bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source_cache: str | os.PathLike[str] | None = None,
    source_cache_size: int | str | None = None,
) -> BinaryIO:
    """
    Open a path, URL or ``pipe:COMMAND`` for reading from start to end. Transient faults are retried and the read
    resumes at its byte. A file that changes, or fails the Hub's checksum at its end, raises `SourceError`.

    :param source_cache: a folder that keeps each file that was read to its end; jobs can share it
    :param source_cache_size: its limit, such as ``"2TB"``
    """
    url = os.fspath(url)
    if not is_remote(url):
        return open(url.removeprefix("file://"), "rb")
    limit = None if source_cache_size is None else byte_count("source_cache_size", source_cache_size)
    cache = SourceCache(os.path.expanduser(source_cache), limit) if source_cache else None
    name = public_name(url)
    client = Client(Access(retry or RetryPolicy(), token, storage_options or {}), {name: url})
    stream = Sequential(name, _chunks(client, name, cache)).buffered()
    stream.peek(1)  # a wrong URL fails here, as it does with open()
    return stream


def _chunks(client: Client, url: str, cache: SourceCache | None) -> Iterator[bytes]:
    with client, ExitStack() as stack:
        file = _as_it_is_now(client, url, cache) if cache else SourceFile(url)
        entry = cache.open(file) if cache else None
        if entry:
            with entry:
                yield from iter(lambda: entry.read(1 << 20), b"")
        else:
            draft = stack.enter_context(cache.draft(file)) if cache else None
            yield from _checked(Download(client, url), file, draft)


def _as_it_is_now(client: Client, url: str, cache: SourceCache) -> SourceFile:
    """Costs a request without a body. Offline, the answer from the last time holds."""
    key = f"stream {url}"
    if url.startswith("hf://") and settings.offline():
        return SourceFile(url, *json.loads(cache.recall(key) or "[]"))
    download = Download(client, url)
    size, version = download.describe()
    stamp = download.checksum or version
    answer = json.dumps([size, stamp]).encode()
    if url.startswith("hf://") and cache.recall(key) != answer:
        cache.remember(key, answer)
    return SourceFile(url, size, stamp)


def _checked(download: Download, file: SourceFile, draft: Draft | None) -> Iterator[bytes]:
    checksum, held = None, b""
    for chunk in download.chunks():
        if not (download.checksum or draft):
            yield chunk
            continue
        checksum = checksum or Checksum(download.checksum, download.size)
        checksum.update(chunk)
        if draft:
            draft.write(chunk)
        # A tar reader stops at the end mark, so the tail is held back until the file is checked and kept.
        held += chunk
        if len(held) > 2 * _TAIL:
            yield held[:-_TAIL]
            held = held[-_TAIL:]
    if checksum and download.checksum not in (None, checksum.value):
        raise SourceError(f"{file.url}: the bytes that arrived fail the listed checksum {download.checksum}")
    if checksum and draft and file.stamp in (download.checksum, download.version):
        draft.keep(checksum.value)
    yield held
