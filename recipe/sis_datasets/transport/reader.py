"""The resumable reader: each byte of one version of a file, exactly once."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import xxhash

from ..errors import SourceError
from .client import Client
from .retry import Transient
from .source import Checksum, Response, SourceFile

# Every request names its last byte, since the Hub's CDN refuses to send over 50 GB at once.
LONGEST_RANGE = 1 << 30
_ALL = 1 << 60


class Changed(SourceError):
    """The file is no longer the one whose first bytes were read."""


class Download:
    """
    `size`, `version` and `checksum` are learned from the first reply if not given, and must hold from then on. Once
    they are known, several threads can read ranges at once.
    """

    def __init__(
        self, client: Client, url: str, size: int | None = None, version: str | None = None, checksum: str | None = None
    ) -> None:
        self.size, self.version, self.checksum = size, version, checksum
        self._client, self._origin = client, client.origin(url)
        self.name, self.stop = self._origin.name, client.stop
        self.rank = 0  # of downloads that wait for a connection, the lowest goes first
        self.ranged = False  # whether the origin honoured the last range

    @property
    def _pinned(self) -> bool:
        return bool(self.version or self.checksum)

    @property
    def divisible(self) -> bool:
        """Whether ranges can be fetched apart, and be known to be of one version."""
        return self.ranged and self.size is not None and self._pinned

    def describe(self) -> tuple[int | None, str | None]:
        def ask() -> Response:
            with self._turn(0):
                return self._origin.describe(self.stop)

        if self.size is None:
            reply = self._client.backoff(self.name, self.stop).run(ask)
            self.size, self.version, self.checksum = reply.size, reply.version, self.checksum or reply.checksum
        return self.size, self.version

    def read(self, start: int, end: int) -> bytes:
        return b"".join(self.chunks(start, end)) if start < end else b""

    def chunks(
        self, start: int = 0, end: int | None = None, first: int = LONGEST_RANGE
    ) -> Generator[bytes, None, None]:
        """:param first: the length of the first range to ask for, which tells whether the origin honours ranges"""
        backoff, given = self._client.backoff(self.name, self.stop), xxhash.xxh3_128()
        at, doubtful_end = start, None
        while True:
            # With nothing to tell two versions apart, take one reply. After a fault, read from the start and compare.
            compare = not (start or self._pinned)
            reach = _ALL if compare and self.ranged else start + first if at < start + first else at + LONGEST_RANGE
            until = max(min(bound for bound in (reach, end, self.size) if bound is not None), at + 1)
            before = at
            try:
                with self._turn(at), self._origin.open(0 if compare else at, until, self.version, self.stop) as reply:
                    self._accept(reply, at)
                    if not (start or self._pinned) and reply.end == reach < (end or self.size or 0):
                        continue
                    for chunk in self._from(reply, at, given.digest() if compare else None):
                        chunk = self._counted(chunk if end is None else chunk[: max(end - at, 0)], at)
                        if not chunk:
                            break
                        at += len(chunk)
                        given.update(chunk)
                        yield chunk
                        backoff.progress()
                self.stop.check(self.name)  # a connection that we cut can look like the end
                if at in (end, self.size) or (self.size is None and (reply.framed or at == doubtful_end)):
                    return
                if before < at == reply.end:
                    continue
                if self.size is not None:
                    raise Transient(f"the body ended at byte {at} of {self.size}")
                # A closed connection may be the end or a drop. Asking again tells.
                doubtful_end = at
            except Transient as fault:
                backoff.pause(fault)

    @contextmanager
    def _turn(self, at: int) -> Iterator[None]:
        gate = self._client.gate
        with gate.slot(self.name, (self.rank, at), self.stop):
            sent_at = time.monotonic()
            try:
                yield
            except Transient as fault:
                if fault.throttled:
                    gate.slow_down(sent_at, fault.wait)
                raise
            gate.succeeded()

    def _counted(self, chunk: bytes, at: int) -> bytes:
        if self.size is not None and at + len(chunk) > self.size:
            raise Changed(f"{self.name}: the file is longer than the {self.size} bytes expected")
        self.stop.check(self.name)
        self._client.meter.add(bytes_fetched=len(chunk))
        return chunk

    def _accept(self, reply: Response, at: int) -> None:
        for known, found in ((self.version, reply.version), (self.size, reply.size)):
            if known is not None and found is not None and known != found:
                raise Changed(f"{self.name}: the file changed while it was read (from {known} to {found})")
        if reply.start > at:
            raise Transient(f"asked for byte {at} and got byte {reply.start}")
        self.size = reply.size if self.size is None else self.size
        self.version = self.version or reply.version
        self.checksum = self.checksum or reply.checksum
        self.ranged = reply.end is not None

    def _from(self, reply: Response, at: int, expected: bytes | None) -> Iterator[bytes]:
        """The reply's bytes from `at` on. Those before must hash to `expected`, if that is given."""
        skip, skipped = at - reply.start, xxhash.xxh3_128()
        for chunk in reply.chunks:
            if skip:
                head, chunk = chunk[:skip], chunk[skip:]
                skipped.update(head)
                skip -= len(head)
                if not skip and expected and skipped.digest() != expected:
                    raise Changed(f"{self.name}: a second read gave other bytes than the first")
            if chunk:
                yield chunk
        if skip and reply.framed:
            raise Changed(f"{self.name}: a second read gave fewer bytes than the first")
        if skip:
            raise Transient(f"the body ended before byte {at}")


def read_small(client: Client, file: SourceFile) -> bytes:
    """A card or an index, checked against its listed checksum."""
    return read_with_version(client, file)[0]


def read_with_version(client: Client, file: SourceFile) -> tuple[bytes, str | None]:
    for _ in range(3):
        download = Download(client, file.url, checksum=file.checksum)
        try:
            data = b"".join(download.chunks())
        except Changed:
            continue
        checksum = Checksum(download.checksum, len(data))
        checksum.update(data)
        if download.checksum in (None, checksum.value):
            return data, download.version
    raise SourceError(f"{file.url}: its bytes changed or failed their checksum in three downloads")
