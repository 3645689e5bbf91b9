"""One try at bringing a file into a part, over several connections where the origin allows it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain

from .part import PartialDownload, Span
from .reader import LONGEST_RANGE, Download
from .source import Checksum

SMALLEST_PIECE, _LARGEST_PIECE = 2 << 20, 32 << 20
_PIECES_PER_CONNECTION = 4  # so that the last ones end close together
_BLOCK = 1 << 18
_Piece = tuple[int, Generator[bytes, None, None]]  # where it starts, and its bytes, which are fetched as they are read


class Transfer:
    """:param size: as planned. It only decides how long the pieces are"""

    def __init__(self, download: Download, part: PartialDownload, connections: int, size: int | None) -> None:
        self._download, self._part, self._connections = download, part, connections
        share = (size or 0) // (connections * _PIECES_PER_CONNECTION)
        self._piece = min(max(share, SMALLEST_PIECE), _LARGEST_PIECE)

    def whole(self, begun: Callable[[], object]) -> str:
        """
        Returns the checksum of what has arrived. The first request goes alone: it follows the redirect for all, and
        tells whether the file can be divided. `begun` is called as soon as there is something to read.
        """
        download, part = self._download, self._part
        start = part.reach(0)
        if start and start == download.size:
            return self._hashed(start).value
        if start:
            begun()
        parallel = self._connections > 1
        first_end = part.missing(start, start + self._piece)[0][1] if parallel else start + LONGEST_RANGE
        with closing(download.chunks(start, first=first_end - start)) as chunks:
            head = next(chunks, b"")
            if download.size is None or download.size > _BLOCK:
                part.keep_ledger()
            begun()
            size = download.size or 0
            if parallel and download.divisible and size > first_end:
                first = _cut(head, chunks, first_end - start)
                with self._filling([(start, first), *self._pieces(part.missing(first_end, size))]):
                    return self._hashed(size).value
            checksum = self._hashed(start)
            self._store(start, chain([head], chunks), checksum.update)
            return checksum.value

    def ranges(self, spans: Iterable[Span]) -> None:
        with self._filling(self._pieces(gap for span in spans for gap in self._part.missing(*span))):
            pass

    def _pieces(self, spans: Iterable[Span]) -> list[_Piece]:
        cuts = ((at, min(at + self._piece, end)) for start, end in spans for at in range(start, end, self._piece))
        return [(start, self._download.chunks(start, end)) for start, end in cuts]

    def _hashed(self, end: int) -> Checksum:
        """Follows the bytes as they arrive, so that little is left to do when the last one has."""
        checksum = Checksum(self._download.checksum, self._download.size)
        for at in range(0, end, 4 * _BLOCK):
            checksum.update(self._part.read(at, min(at + 4 * _BLOCK, end)) or b"")
            self._download.stop.check(self._download.name)
        return checksum

    def _store(self, at: int, chunks: Iterable[bytes], seen: Callable[[bytes], object] = len) -> None:
        held: list[bytes] = []
        try:
            for chunk in chunks:
                seen(chunk)
                held.append(chunk)
                if sum(map(len, held)) >= _BLOCK:
                    block, held = b"".join(held), []
                    self._part.write(at, block)
                    at += len(block)
        finally:
            if held:
                self._part.write(at, b"".join(held))

    @contextmanager
    def _filling(self, pieces: list[_Piece]) -> Iterator[None]:
        """Threads take the pieces in order. The first error ends them all, and is raised."""
        waiting, stop = deque(pieces), self._download.stop
        errors: list[BaseException] = []

        def work() -> None:
            try:
                for start, chunks in _taken(waiting):
                    with closing(chunks):
                        self._store(start, chunks)
            except BaseException as error:
                errors.append(error)
                stop.set()
                self._part.fail()

        threads = [
            threading.Thread(target=work, name="sis-datasets range", daemon=True) for _ in pieces[: self._connections]
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        except BaseException as error:
            errors.append(error)
            stop.set()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]


def _taken(
    waiting: deque[_Piece],
) -> Iterator[_Piece]:
    while True:
        try:
            yield waiting.popleft()
        except IndexError:
            return


def _cut(head: bytes, chunks: Generator[bytes, None, None], length: int) -> Generator[bytes, None, None]:
    """The first `length` bytes. Then `chunks` is closed, which frees its connection."""
    with closing(chunks):
        for chunk in chain([head], chunks):
            yield chunk[:length]
            length -= len(chunk)
            if length <= 0:
                return
