"""From a corpus's files to the table of its segments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice

from ....errors import DataError, SpecError
from ....plan import selection
from ....plan.found import FEW_INPUTS, Found
from ....transport.source import SourceFile
from ...base import Planning
from ...files.planned import forget_notes
from ...kept_listing import keep_listing, read_listing
from ..collect import Collector
from ..locate import InArchive, Locator, Wanted
from ..manifests import Manifests
from ..nemo import numbered
from ..table import found_of
from .gathering import Downloads, versions
from .layout import CorpusLayout
from .tree import FileTree, TreeFile


class _TreeLocator(Locator):
    def __init__(self, manifests: Manifests, trees: Sequence[FileTree]) -> None:
        super().__init__(manifests)
        self._trees = trees

    def _named(self, name: str) -> tuple[FileTree, TreeFile]:
        return next((tree, file) for tree in self._trees if (file := tree.named(name)))

    def find_all(self, wanted: Sequence[Wanted]) -> list[SourceFile | None]:
        return [self._named(location)[1].source for location, _, _ in wanted]

    def archived(self, location: str) -> InArchive | None:
        if not any(tree.scans for tree in self._trees):
            return None
        tree, file = self._named(location)
        return tree.in_archive(file)


def plan_corpus(builder: str, layouts: Sequence[tuple[CorpusLayout, list[str]]], planning: Planning) -> Found:
    spec, manifests = planning.spec, Manifests(planning)
    with ExitStack() as stack:
        trees = []
        for layout, patterns in layouts:
            downloads = Downloads.of(patterns, planning)
            trees.append(stack.enter_context(closing(FileTree(downloads.root, planning.draft()))))
            downloads.gather(layout, trees[-1])
        listing = keep_listing(chain.from_iterable(map(versions, trees)), planning)

        collectors: dict[str, Collector] = {}
        for (layout, _), tree in zip(layouts, trees):
            for split, entry, rank in layout.entries(tree, planning):
                if split not in collectors:
                    collectors[split] = stack.enter_context(closing(Collector(manifests)))
                    collectors[split].on_repeat = numbered
                collectors[split].add(entry, rank)
                collectors[split].bad_advice = layout.advice
        seen = sorted({split for layout, _ in layouts for split in layout.splits}, key=_usual_order)
        selection.needed(spec.load_opts.get("split"), seen, spec.path)
        if lacking := [split for split in layouts[0][0].asked or () if split not in collectors]:
            raise DataError(f"{trees[0].root}: the split {lacking[0]} has no rows")
        if not collectors:
            raise SpecError(f"{trees[0].root}: the usual splits have no rows. Others are named in split: {seen}")
        ordered = {split: collectors[split] for split in seen if split in collectors}
        found = found_of(builder, ordered, manifests, _TreeLocator(manifests, trees), "the corpus's rows")
    forget_notes(planning)
    read = (version for version in read_listing(planning.tables / listing) if version.digest)
    if len(few := list(islice(read, FEW_INPUTS + 1))) <= FEW_INPUTS:
        found.inputs += few
    found.listing = listing
    return found


def _usual_order(split: str) -> tuple[int, str]:
    return 2 if split.startswith("test") else 1 if re.match("dev|validation", split) else 0, split
