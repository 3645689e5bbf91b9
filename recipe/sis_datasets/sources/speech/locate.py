"""Finds the recordings that a manifest names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ...errors import SpecError
from ...plan.listing import join
from ...threads import in_order
from ...transport.source import SourceFile, is_remote
from ..archives.model import ArchivedFile
from .entries import COMMAND
from .manifests import Manifests

_THREADS = 16  # each look at a shared file system or a server is a round trip

Wanted = tuple[str, int | str, int]  # a location, and the manifest and line that name it


class InArchive(NamedTuple):
    archive: SourceFile  # with the facts of the file's stretch
    file: ArchivedFile


class Locator:
    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        options = manifests.planning.spec.source_options
        self._cwd, self._allowed = os.getcwd(), options.get("allow_commands", False)
        self.root = join(self._cwd, os.fspath(options["audio_root"])) if "audio_root" in options else None

    def candidates(self, location: str, manifest: int | str) -> list[str]:
        if is_remote(location) or location.startswith("/"):
            return [location]
        beside = self._manifests.place(manifest, 0).rpartition("/")[0] + "/"
        folders = [self.root] if self.root else [beside, self._cwd]
        return list(dict.fromkeys(join(folder, location) for folder in folders))

    def find_all(self, wanted: Sequence[Wanted]) -> list[SourceFile | None]:
        """A URL keeps its query, which may be a secret. A command is returned as it is."""
        step = -(-len(wanted) // _THREADS) or 1
        shares = [wanted[at : at + step] for at in range(0, len(wanted), step)]
        found = in_order(lambda share: [self._find(*one) for one in share], shares, _THREADS)
        return list(chain.from_iterable(found))

    def archived(self, location: str) -> InArchive | None:
        return None

    def _find(self, location: str, manifest: int | str, line: int) -> SourceFile | None:
        if not location.startswith(COMMAND):
            return next(filter(None, map(self._manifests.described, self.candidates(location, manifest))), None)
        if not self._allowed:
            raise SpecError(
                f"{self._manifests.place(manifest, line)}: the audio comes from a shell command. If you trust this"
                " manifest, set allow_commands=True in load_dataset_opts"
            )
        return SourceFile(location)
