"""Where in a text file a resume can begin, so that it need not read all that came before."""

from __future__ import annotations

from ..base import Reading
from .blocks import Block, Mark
from .notes import ScanNotes

_MARK_BYTES = 8 << 20


class Marks:
    def __init__(self, reading: Reading) -> None:
        self._notes = ScanNotes(reading, "marks", reading.options)
        known = (Mark(*note) for note in self._notes.read()) if reading.start else ()
        self.start = max((mark for mark in known if mark.line <= reading.start), default=None)
        self._noted = self.start.offset if self.start else 0

    def passed(self, block: Block) -> None:
        """Leaves a mark now and then."""
        if block.is_as_read and block.start.offset >= self._noted + _MARK_BYTES:
            self._noted = block.start.offset
            self._notes.add(list(block.start))
