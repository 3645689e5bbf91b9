"""Lists the folders and archives that a spec names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from ....errors import DataError, NotFound, SpecError
from ....plan import local
from ....plan.downloads import check_whole, is_draft
from ....plan.found import with_digest
from ....plan.listing import join
from ....plan.patterns import by_split
from ....spec import Spec
from ....store.versions import FileVersion
from ....transport.source import SourceFile, is_remote
from ...archives.model import is_archive, without_query
from ...archives.scan import ArchiveScan, first_files
from ...archives.stored import StoredArchive
from ...base import Planning
from .copies import is_unpacked, refuse_twin
from .layout import CorpusLayout
from .names import folder_of, is_audio
from .tree import AUDIO, SPEAKERS, TEXT, FileTree


def patterns_of(spec: Spec, builder: str) -> dict[str, list[str]]:
    """By the keys of `data_files`. Without those, the one key is ``train``."""
    base = os.getcwd() if spec.path == builder else join(os.getcwd(), spec.path)
    base = join(base, spec.load_opts["data_dir"]) if spec.load_opts.get("data_dir") else base
    given = by_split(spec.load_opts["data_files"]) if spec.load_opts.get("data_files") else {"train": [base]}
    return {name: [join(base, pattern) for pattern in patterns] for name, patterns in given.items()}


@dataclass
class Downloads:
    """What some patterns stand for: folders, and files of their own."""

    planning: Planning
    folders: list[str]
    files: list[SourceFile]

    @classmethod
    def of(cls, patterns: list[str], planning: Planning) -> Downloads:
        folders, others = list[str](), list[str]()
        for pattern in map(planning.lister.pinned, patterns):
            if pattern.startswith("pipe:"):
                raise SpecError("a corpus cannot come from a pipe, since it is read twice. Name its file or URL")
            is_far_folder = is_remote(pattern) and not os.path.splitext(without_query(pattern))[1][1:2].isalpha()
            if is_far_folder and pattern.startswith("http") and not planning.spec.load_opts.get("data_files"):
                raise SpecError(f"{without_query(pattern)}: HTTP cannot be listed. Name the archives in data_files")
            is_folder = os.path.isdir(pattern) or (is_far_folder and not pattern.startswith("http"))
            (folders if is_folder and "*" not in pattern[-1:] else others).append(pattern)
        return cls(planning, folders, planning.lister.find_all({"": others})[""] if others else [])

    @property
    def root(self) -> str:
        start = os.path.commonprefix([*(f"{f.rstrip('/')}/" for f in self.folders), *(f.url for f in self.files)])
        return folder_of(without_query(start))

    def _in_folders(self) -> Iterator[SourceFile]:
        """A local file has no size yet."""
        lister = self.planning.lister
        for folder in self.folders:
            if is_remote(folder):
                yield from lister.find_all({"": [join(folder, "**")]})[""]
            else:
                yield from map(SourceFile, local.each_file(folder, lister.avoid))

    def names(self, layout: CorpusLayout) -> Iterator[str]:
        """Of the files that `gather` would take, without opening any."""
        root = self.root
        for file in chain(self.files, self._in_folders()):
            place = layout.place_of(without_query(file.url))
            if is_archive(file.url) or layout.wanted_kind(place, root):
                yield file.url

    def gather(self, layout: CorpusLayout, tree: FileTree) -> None:
        drafts = []
        for file in chain(self.files, self._in_folders()):
            place = layout.place_of(without_query(file.url))
            tree.saw(without_query(file.url))
            self.planning.lister.counted(1)
            drafts += [file.url] * is_draft(file.url)
            if is_archive(file.url):
                tree.archives.append(_described(file))
            elif kind := layout.wanted_kind(place, tree.root):
                tree.add(kind, place, _described(file))
        for folder in self.folders:
            if not is_remote(folder):
                check_whole(folder, [*drafts, *(file.url for file in tree.archives)], drafts, lambda path: True)
        tree.is_one_archive = not self.folders and len(self.files) == len(tree.archives) == 1
        for file in tree.archives:
            archive = StoredArchive(file, self.planning)
            if self._is_needed(archive, layout, tree):
                self._add_archive(archive, layout, tree)
        if layout.splits and not tree.counts[TEXT] and not layout.splits.keys() >= {*(layout.asked or ())}:
            return  # which splits there are is the better message
        if not tree.counts[AUDIO] or not tree.counts[TEXT]:
            lacking = "audio" if tree.counts[TEXT] else "transcripts"
            where = ", ".join([*self.folders, *(file.url for file in self.files)][:3])
            nested = ". An archive within an archive is not read, so unpack the outer one" * tree.has_inner_archive
            raise NotFound(f"{where}: found no {lacking}. Looked for {layout.sought()}. {tree.contents()}{nested}")

    def _is_needed(self, archive: StoredArchive, layout: CorpusLayout, tree: FileTree) -> bool:
        """A download often lies beside others."""
        if not self.folders and len(tree.archives) == 1:
            return True
        url, names = without_query(archive.file.url), first_files(archive, is_audio)
        if not names or not is_audio(names[-1]):
            return True
        if layout.needs_archive(os.path.basename(url), layout.place_of(f"{os.path.dirname(url)}/{names[-1]}")):
            return True
        tree.saw(f"{url}/{names[-1]}")
        return False

    def _add_archive(self, archive: StoredArchive, layout: CorpusLayout, tree: FileTree) -> None:
        url = without_query(archive.file.url)
        folder = folder_of(url)

        def is_text(name: str) -> bool:
            place = layout.place_of(folder + name)
            return layout.kind_of(place, place.removeprefix(tree.root)) in (TEXT, SPEAKERS)

        scan = ArchiveScan(archive, is_text, (layout.purpose, tree.root), self.planning)
        scan.run()
        if tree.has_loose_audio and is_unpacked(scan, layout, tree):
            return
        refuse_twin(scan, tree.scans)
        tree.scans.append(scan)
        tops = set()
        for name, inside, copy in scan.files():
            tree.saw(folder + name)
            tree.has_inner_archive |= is_archive(name)
            tops.add(name[: name.find("/") + 1])
            place = layout.place_of(folder + name)
            if kind := layout.wanted_kind(place, tree.root):
                if kind != AUDIO and not copy:
                    raise DataError(f"{url}/{name} is a link to a file of another kind. Pack it again with tar -h")
                tree.add(kind, place, SourceFile(f"{url}/{name}", inside.size), inside, copy)
        if tree.is_one_archive and len(tops) == 1:
            tree.top = folder + tops.pop()


def _described(file: SourceFile) -> SourceFile:
    if file.size is not None or is_remote(file.url):
        return file
    if not (found := local.describe(file.url)):
        raise NotFound(f"{file.url}: it is no file, or a link that leads nowhere")
    return found


def versions(tree: FileTree) -> Iterator[FileVersion]:
    """For the plan's listing. Taken before the files are read, so that a change meanwhile shows."""
    yield from (FileVersion(*file[:3]) for file in tree.archives)
    for kind in (TEXT, SPEAKERS):
        yield from (with_digest(FileVersion(*file.source[:3])) for file in tree.files(kind) if not file.archive)
    for file in (file for file in tree.files(AUDIO) if not file.archive):
        yield FileVersion(file.name) if file.size else FileVersion(*file.source[:3])  # no task looks at an empty one
