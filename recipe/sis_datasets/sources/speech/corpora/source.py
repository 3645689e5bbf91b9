"""The corpora as sources. All that takes time to import is imported once a spec names one of them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .... import formats
from ....errors import SpecError
from ....plan.found import Found
from ....plan.patterns import by_split
from ....spec import Spec
from ...base import Planning
from ...files import options as file_options
from ..base import SegmentSource
from ..entries import Rules

if TYPE_CHECKING:
    from .layout import CorpusLayout

OWN = "transcripts"
OWN_OPTIONS = ("texts", "audio", "fields", "tiers", "time_unit", "field", *file_options.CSV)
_PUBLISHED = "librispeech libritts mls commonvoice tedlium ljspeech vctk gigaspeech voxpopuli fleurs"


class CorpusSource(SegmentSource):
    has_zips = True
    rules = Rules(labels_mono=True)

    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, planning: Planning) -> Found | None:
        return self.plan(planning) if self._is_meant(planning.spec) else None

    def _is_meant(self, spec: Spec) -> bool:
        """The name may also be that of a folder, in which `data_dir` and `data_files` then lie."""
        if self.name == OWN and "texts" in spec.load_opts and os.path.exists(spec.path) and spec.path != OWN:
            return True
        if spec.path != self.name or formats.follows_0_2():
            return False
        data_dir, data_files = spec.load_opts.get("data_dir"), spec.load_opts.get("data_files")
        if not data_dir and not data_files:
            if self.name == OWN and not os.path.isdir(spec.path):
                raise SpecError(f"the builder {OWN!r} needs data_dir, or archives as data_files")
            return False
        from glob import glob

        first = data_dir or next(iter(by_split(data_files).values()))[0]
        return os.path.isabs(first) or bool(glob(first)) or not glob(os.path.join(spec.path, first), recursive=True)

    def _layouts(self, spec: Spec) -> list[tuple[CorpusLayout, list[str]]]:
        """Each with the patterns that it reads."""
        from .gathering import patterns_of

        patterns = patterns_of(spec, self.name)
        are_splits = list(patterns) != ["train"]
        if self.name == OWN:
            from .options import check_own
            from .own import OwnLayout

            check_own(spec)
            return [(OwnLayout(spec, split if are_splits else None), own) for split, own in patterns.items()]
        from .descriptions import DESCRIPTIONS
        from .published import PublishedLayout

        if spec.source_options:
            options = ", ".join(spec.source_options)
            raise SpecError(f"{self.name!r} has no option {options}. To choose rows, put a Filter in map_func")
        if are_splits:
            raise SpecError(f"{self.name!r} names its splits itself. Give data_files as a list, and choose with split")
        return [(PublishedLayout(DESCRIPTIONS[self.name], spec, is_bare=spec.path != self.name), patterns["train"])]

    def manifests(self, planning: Planning) -> list[str]:
        from .gathering import Downloads

        listed = ((layout, Downloads.of(patterns, planning)) for layout, patterns in self._layouts(planning.spec))
        return [name for layout, downloads in listed for name in downloads.names(layout)]

    def plan(self, planning: Planning) -> Found:
        from .planning import plan_corpus

        return plan_corpus(self.name, self._layouts(planning.spec), planning)


CORPORA = {name: CorpusSource(name) for name in (OWN, *_PUBLISHED.split())}
