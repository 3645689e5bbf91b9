"""The splits that a user's paths tell."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ....plan.patterns import splits_named_by
from .names import is_paperwork, split_called
from .tree import FileTree, TreeFile


class PathSplits:
    """
    A name such as ``dev`` or ``test-other`` always tells a split. One such as ``driving test`` or ``test_1.txt`` does
    so only if every text's path tells one, and not all the same.
    """

    def __init__(self, tree: FileTree, texts: Iterable[TreeFile]) -> None:
        self._tree = tree
        self._last: tuple[object, str | None] = None, None
        told = set()
        for file in (file for file in texts if not is_paperwork(file.place)):
            told.add(self._as_in_datasets(file))
            if None in told:
                break
        self._is_by_any_name = None not in told and len(told) > 1

    def _folders(self, file: TreeFile) -> list[str]:
        """An archive counts as a folder."""
        folders = file.place.removeprefix(self._tree.top).split("/")[:-1]
        if file.archive and not self._tree.is_one_archive:
            folders.append(self._tree.scans[file.archive - 1].archive.file.name.partition(".")[0])
        return folders

    def _as_in_datasets(self, file: TreeFile) -> str | None:
        path = "/".join([*self._folders(file), file.place.rpartition("/")[2]])
        splits = splits_named_by(path, by_name=False) or splits_named_by(path, by_name=True)
        return splits[0] if len(splits) == 1 else None

    def of_audio(self, audio: TreeFile) -> str | None:
        return next(filter(None, map(split_called, self._folders(audio))), None)

    def of_text(self, text: TreeFile, *, is_list: bool) -> str | None:
        """:param is_list: it names its audio, so that its own name is free to tell a split, as ``list_test`` does"""
        if self._last[0] != (text.number, is_list):
            names = [*self._folders(text), *(re.split(r"[-_.]", text.stem) if is_list else ())]
            by_any_name = self._as_in_datasets(text) if self._is_by_any_name else None
            self._last = (text.number, is_list), by_any_name or next(filter(None, map(split_called, names)), None)
        return self._last[1]
