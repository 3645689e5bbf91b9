"""Anyone's own recordings and transcripts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain, starmap

from ....errors import SpecError
from ....plan.patterns import Glob, expand_braces
from ....spec import Spec
from ...base import Planning
from . import tables
from .layout import CorpusLayout, SplitEntry, opened
from .names import TRANSCRIPT_ENDINGS, is_audio
from .pairing import Pairing
from .splitting import PathSplits
from .tree import AUDIO, TEXT, FileTree, TreeFile


class OwnLayout(CorpusLayout):
    """:param split: of all its rows, where `data_files` says so"""

    def __init__(self, spec: Spec, split: str | None) -> None:
        super().__init__(spec)
        options, self._split = spec.source_options, split
        texts = options.get("texts")
        given = [] if texts is None else [texts] if isinstance(texts, str) else list(texts)
        self._globs = [Glob(each.removeprefix("./").lower()) for pattern in given for each in expand_braces(pattern)]
        self.purpose = self._patterns = given

    def sought(self) -> str:
        if self._patterns:
            return f"audio and texts={self._patterns}, where only **/ stands for any folders"
        return f"audio, each with a file of its name that ends in {', '.join(TRANSCRIPT_ENDINGS)}, or named in texts"

    def _matches(self, below: str) -> bool:
        if below in self._patterns:  # what exists is literal, even if it holds a wildcard
            return True
        return any(glob.matches(each.lower()) for glob in self._globs for each in (below, f"{below}.gz"))

    def kind_of(self, place: str, below: str) -> str | None:
        if is_audio(place):
            return AUDIO
        if self._globs:  # also below the one folder into which an archive may unpack
            return TEXT if self._matches(below) or self._matches(below.partition("/")[2]) else None
        return TEXT if os.path.splitext(place)[1].lower() in TRANSCRIPT_ENDINGS else None

    def _texts(self, tree: FileTree) -> Iterator[TreeFile]:
        if not self._globs:
            return tree.files(TEXT)
        is_at_root = any(self._matches(file.place.removeprefix(tree.root)) for file in tree.files(TEXT))
        start = tree.root if is_at_root else tree.top
        return (file for file in tree.files(TEXT) if self._matches(file.place.removeprefix(start)))

    def _on_pairing(self, tree: FileTree) -> str:
        unread = [tree.examples[ending] for ending in tables.ENDINGS if ending in tree.examples and not self._globs]
        example = f", as {unread[0]} may" if unread else ""
        return (
            f"If one file holds the texts of many recordings{example}, name it in texts, and its columns in fields."
            ' If the audio lies elsewhere, set audio, as in "wav/{recording}.wav". "audiofolder" reads audio alone'
        )

    def entries(self, tree: FileTree, planning: Planning) -> Iterator[SplitEntry]:
        if not any(self._texts(tree)):
            raise SpecError(f"{tree.root}: found no transcripts. Looked for {self.sought()}. {tree.contents()}")
        pairing = Pairing(tree, planning.spec.source_options, self._patterns, PathSplits(tree, self._texts(tree)))
        advice, texts = self._on_pairing(tree), opened(self._texts(tree), planning)
        for found in chain(chain.from_iterable(starmap(pairing.entries, texts)), pairing.strays()):
            split = self._split or found.split
            self.splits[split], self.advice = None, advice if pairing.has_unpaired else ""
            if not self.asked or split in self.asked:
                yield found._replace(split=split)
