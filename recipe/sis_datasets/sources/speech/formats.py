"""The manifests as sources. All that takes time to import is imported once a spec names one of them."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from ...errors import DataError, SourceError, SpecError
from ...plan import selection
from ...plan.found import Found
from ...plan.listing import join
from ...plan.patterns import by_split
from ...spec import Spec
from ...transport.source import SourceFile
from ..base import Planning
from ..files.compression import open_plain
from ..items import as_damage
from .base import SegmentSource, refuse_other_options
from .entries import Rules

if TYPE_CHECKING:
    from .collect import Collector
    from .manifests import Manifests
    from .windows import SplitEntries

_OPTIONS = ("audio_root", "allow_commands")


class Manifest(SegmentSource):
    """A format writes `parse`, or else `entries`. All else is shared."""

    def parse(self, files: list[SourceFile], into: Collector) -> None:
        raise NotImplementedError

    def entries(self, files: list[SourceFile], manifests: Manifests, stack: ExitStack) -> SplitEntries:
        from .collect import Collector

        self.parse(files, collector := stack.enter_context(closing(Collector(manifests))))
        return collector

    def patterns(self, spec: Spec) -> dict[str, list[str]] | None:
        """The manifests by split, or None if the spec is not for this source."""
        options = spec.load_opts
        if spec.path != self.name or (os.path.isdir(spec.path) and not options.get("data_files")):
            return None
        if not options.get("data_files"):
            raise SpecError(f"the builder {self.name!r} needs data_files")
        return _joined(join(os.getcwd(), options.get("data_dir") or "."), options["data_files"])

    def find(self, planning: Planning) -> Found | None:
        splits = self._listed(planning)
        return None if splits is None else self._plan(splits, planning)

    def manifests(self, planning: Planning) -> list[str]:
        return [file.url for files in (self._listed(planning) or {}).values() for file in files]

    def _listed(self, planning: Planning) -> dict[str, list[SourceFile]] | None:
        spec = planning.spec
        if (patterns := self.patterns(spec)) is None:
            return None
        _check_options(spec, self.name)
        names = selection.needed(spec.load_opts.get("split"), list(patterns), spec.path)
        return planning.lister.find_all({name: patterns[name] for name in names})

    def _plan(self, splits: dict[str, list[SourceFile]], planning: Planning) -> Found:
        from .locate import Locator
        from .manifests import Manifests
        from .table import found_of

        manifests = Manifests(planning)
        with ExitStack() as stack:
            entries = {name: self.entries(files, manifests, stack) for name, files in splits.items()}
            for name, files in splits.items():
                if not len(entries[name]):
                    raise DataError(f"{files[0].url}: the manifest lists no segment")
            return found_of(self.name, entries, manifests, Locator(manifests), "the manifest's entries")


def _joined(base: str, data_files: Any) -> dict[str, list[str]]:
    return {name: [join(base, pattern) for pattern in given] for name, given in by_split(data_files).items()}


def _check_options(spec: Spec, builder: str) -> None:
    options = spec.source_options
    refuse_other_options(spec, builder, _OPTIONS)
    if not isinstance(options.get("allow_commands", False), bool):
        raise SpecError(f"allow_commands must be True or False, not {options['allow_commands']!r}")
    if not isinstance(options.get("audio_root", ""), str):
        raise SpecError(f"audio_root must be a folder or a URL, not {options['audio_root']!r}")


class Kaldi(Manifest):
    name = "kaldi"

    def patterns(self, spec: Spec) -> dict[str, list[str]] | None:
        data_files, data_dir = spec.load_opts.get("data_files"), spec.load_opts.get("data_dir")
        if spec.path == self.name and (data_files or data_dir):
            splits = _joined(join(os.getcwd(), data_dir or "."), data_files or "wav.scp")
            return {name: [p if p.endswith(".scp") else join(p, "wav.scp") for p in ps] for name, ps in splits.items()}
        if spec.path == self.name and not os.path.isdir(spec.path):
            raise SpecError("the builder 'kaldi' needs data_dir, or folders as data_files")
        place = join(join(os.getcwd(), spec.path), data_dir) if data_dir else join(os.getcwd(), spec.path)
        scp = place if os.path.basename(place) == "wav.scp" else join(place, "wav.scp")
        is_builder = data_dir and not os.path.isdir(spec.path)
        return {"train": [scp]} if not data_files and not is_builder and os.path.isfile(scp) else None

    def entries(self, files: list[SourceFile], manifests: Manifests, stack: ExitStack) -> SplitEntries:
        from .kaldi.split import KaldiSplit

        split = stack.enter_context(closing(KaldiSplit(manifests)))
        split.read(files)
        return split


class BlissManifests(Manifest):
    name = "bliss"
    rules = Rules(labels_mono=True)

    def patterns(self, spec: Spec) -> dict[str, list[str]] | None:
        if not spec.load_opts.keys() & {"data_files", "data_dir"} and _is_corpus_file(spec.path):
            return {"train": [join(os.getcwd(), spec.path)]}
        return super().patterns(spec)

    def parse(self, files: list[SourceFile], into: Collector) -> None:
        from . import bliss

        bliss.parse(files, into)


def _is_corpus_file(path: str) -> bool:
    if not path.lower().endswith((".xml", ".xml.gz", ".corpus", ".corpus.gz")) or not os.path.isfile(path):
        return False
    with suppress(DataError, SourceError), as_damage(path), open_plain(path) as file:
        return b"<corpus" in file.read(1 << 14)
    return False


class Lhotse(Manifest):
    name = "lhotse"
    rules = Rules(counts_length=True)

    def parse(self, files: list[SourceFile], into: Collector) -> None:
        from . import lhotse

        lhotse.parse(files, into)


class Nemo(Manifest):
    name = "nemo"
    rules = Rules(counts_length=True)

    def parse(self, files: list[SourceFile], into: Collector) -> None:
        from . import nemo

        nemo.parse(files, into)
