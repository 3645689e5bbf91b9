"""The splits that a user's paths tell."""

from __future__ import annotations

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
        told = set()
        for file in (file for file in texts if not is_paperwork(file.place)):
            told.add(self._as_in_datasets(file))
            if None in told:
                break
        self._is_by_any_name = None not in told and len(told) > 1

    def _folders(self, file: TreeFile) -> list[str]:
        """An archive among others counts as a folder."""
        folders = file.place.removeprefix(self._tree.top).split("/")[:-1]
        if file.archive and len(self._tree.archives) > 1:
            folders.append(self._tree.scans[file.archive - 1].archive.file.name.partition(".")[0])
        return folders

    def _as_in_datasets(self, file: TreeFile) -> str | None:
        path = "/".join([*self._folders(file), file.place.rpartition("/")[2]])
        splits = splits_named_by(path, by_name=False) or splits_named_by(path, by_name=True)
        return splits[0] if len(splits) == 1 else None

    def of(self, text: TreeFile, audio: TreeFile | None, *, is_list: bool) -> str:
        """:param is_list: the text's file names its audio, so that its own name is free to tell a split"""
        if self._is_by_any_name and (split := self._as_in_datasets(text)):
            return split
        names = [*self._folders(text), *[text.stem] * is_list, *(self._folders(audio) if audio else ())]
        return next(filter(None, map(split_called, names)), "train")
