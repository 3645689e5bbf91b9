"""What must be known of a corpus to read it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import tee
from typing import NamedTuple

from ....plan import selection
from ....spec import Spec
from ....transport.source import is_remote
from ...archives.scan import LocalSpan
from ...base import Planning
from ..entries import ManifestEntry, further
from .records import TextFile, TextRecord
from .tree import FileTree, TreeFile


class SplitEntry(NamedTuple):
    split: str
    entry: ManifestEntry
    rank: int = 0


class CorpusLayout:
    """It serves one planning."""

    purpose: object  # all that decides which files are texts

    def __init__(self, spec: Spec) -> None:
        split = spec.load_opts.get("split")
        names = [part.name for part in selection.parse(split)] if split else ["all"]
        self.asked = None if names == ["all"] else names  # None for the usual splits
        self.splits: dict[str, None] = {}  # all that were seen, wanted or not
        self.advice = ""  # set once a text lacks its audio, or audio its text

    def sought(self) -> str:
        """What its files look like, for a message."""
        raise NotImplementedError

    def kind_of(self, place: str, below: str) -> str | None:
        """
        None for a file that is no part of the corpus.

        :param below: its path below the corpus's folder
        """
        raise NotImplementedError

    def place_of(self, place: str) -> str:
        """For a file that a corpus has in two forms, the place of the one."""
        return place.removesuffix(".gz")

    def is_wanted(self, place: str) -> bool:
        """False if its path shows that it is of another split or language."""
        return True

    def wanted_kind(self, place: str, root: str) -> str | None:
        """None for a file that is left out, for either reason."""
        kind = self.kind_of(place, place.removeprefix(root))
        return kind if kind and self.is_wanted(place) else None

    def needs_archive(self, name: str, first_audio: str) -> bool:
        """:param first_audio: the place of the first such file in it"""
        return True

    def entries(self, tree: FileTree, planning: Planning) -> Iterator[SplitEntry]:
        """Of the wanted splits, with the bad and the dropped rows."""
        raise NotImplementedError


def opened(files: Iterator[TreeFile], planning: Planning) -> Iterator[tuple[TreeFile, TextFile]]:
    """Each until the next is asked for. Remote files are fetched ahead."""
    options = planning.spec.source_options
    ours, ahead = tee(files)
    sources = (file.source._replace(url="") if file.archive else file.source for file in ahead)
    for file, (source, fetch) in zip(ours, planning.spool.ahead(sources)):
        path = fetch().path
        size = os.path.getsize(path) if is_remote(source.url) else file.size or 0
        yield file, TextFile(file.name, file.place, file.copy or LocalSpan(path, 0, size), options)
        planning.spool.release(source)


def entry_of(record: TextRecord, text: str, audio: TreeFile, key: str, recording: str) -> ManifestEntry:
    """:param text: the name of the record's file"""
    channels: Sequence[int] | None = None if record.channel is None else [record.channel]
    return ManifestEntry(
        text,
        record.line,
        key,
        recording,
        [(audio.name, channels)],
        record.start or 0.0,
        record.end,
        record.speaker,
        record.text,
        channels,
        further(record.more or {}),
    )


def stray(audio: TreeFile, key: str) -> ManifestEntry:
    return ManifestEntry(audio.name, 0, key, problem="it is audio without a text")
