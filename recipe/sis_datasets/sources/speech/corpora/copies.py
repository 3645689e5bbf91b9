"""Whether an archive is there twice: unpacked, as downloaders leave it, or downloaded again."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence

from isal import isal_zlib

from ....errors import Ambiguous
from ....transport.source import is_remote
from ...archives.model import without_query
from ...archives.scan import ArchiveScan, ScannedFile
from .layout import CorpusLayout
from .names import folder_of, stem_of
from .tree import AUDIO, TEXT, FileTree, TreeFile

log = logging.getLogger("sis_datasets")

_SOUGHT_ANYWHERE = 20  # of its clips. The others are sought only beside it


def is_unpacked(scan: ArchiveScan, layout: CorpusLayout, tree: FileTree) -> bool:
    """Refuses one that is so in part, since that may be a choice or an accident."""
    url = without_query(scan.archive.file.url)
    beside = folder_of(url)

    def wanted(*kinds: str) -> Iterator[tuple[str, ScannedFile]]:
        for found in scan.files():
            place = layout.place_of(beside + found.name)
            if (kind := layout.kind_of(place, place.removeprefix(tree.root))) in kinds and layout.is_wanted(place):
                yield kind or "", found

    def folders() -> Iterator[str]:
        for number, (_, clip) in enumerate(wanted(AUDIO)):
            below = "" if number < _SOUGHT_ANYWHERE else beside + os.path.dirname(clip.name)
            for twin in tree.audio_called(stem_of(clip.name), below):
                is_in_place = twin.place == layout.place_of(beside + clip.name)
                if (is_in_place or twin.place.endswith(f"/{clip.name}")) and _is_copy(twin, clip, scan):
                    yield beside if is_in_place else twin.place.removesuffix(clip.name)

    if not (folder := next(folders(), None)):
        return False
    for kind, found in wanted(AUDIO, TEXT):
        if not tree.has_loose(kind, layout.place_of(folder + found.name)):
            raise Ambiguous(
                f"{url} lies unpacked in {folder}, but {found.name} is missing there. Give data_dir either the archive"
                " or a folder without it"
            )
    log.info("%s is left out, since it lies unpacked in %s. Where they differ, the folder counts", url, folder)
    return True


def refuse_twin(scan: ArchiveScan, earlier: Sequence[ArchiveScan]) -> None:
    def contents(of: ArchiveScan) -> tuple[Sequence[object], bytes]:
        files = [(found.name, found.file.size, found.file.crc) for found in of.files()]
        return files, of.archive.read_at(0, 1 << 20) if of.archive.codec is None else b""  # no CRCs there

    for other in (other for other in earlier if other.archive.file.size == scan.archive.file.size):
        if contents(other) == contents(scan):
            raise Ambiguous(f"{other.archive.file.url} and {scan.archive.file.url} hold the same files. Remove one")


def _is_copy(twin: TreeFile, clip: ScannedFile, scan: ArchiveScan) -> bool:
    """Clips of one length often have one size too."""
    size = clip.file.size
    if twin.archive or twin.size != size or is_remote(twin.name):
        return not twin.archive and twin.size == size
    with open(twin.name, "rb") as stream:
        if clip.file.crc is None:
            return stream.read(1 << 20) == scan.archive.read_at(clip.file.offset, min(size, 1 << 20))
        crc = 0
        while block := stream.read(1 << 20):
            crc = isal_zlib.crc32(block, crc)
    return crc == clip.file.crc
