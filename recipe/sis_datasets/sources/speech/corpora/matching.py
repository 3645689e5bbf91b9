"""Finds the audio that a record names, or that a transcript is named after. It never picks one of several."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from ..entries import Wrong
from .names import folder_of, is_audio, is_paperwork, split_called
from .tree import AUDIO, TEXT, FileTree, TreeFile, folded

_OF_TEXTS = re.compile("te?xt|trans|lab|stm|srt|vtt|subs|subtitle|caption|annot|align|prompt|ref|tsv|csv|json")
_OF_SOUNDS = re.compile("wav|flac|mp3|sph|ogg|opus|audio|sound|clip|recording|media|video")


class AudioFinder:
    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self._above_audio = {above for folder in tree.audio_folders for above in _upwards(folder)}
        self._used = bytearray()
        self._last: tuple[object, TreeFile | None] = None, None

    def use(self, audio: TreeFile) -> None:
        self._used += bytes(max(audio.number + 1 - len(self._used), 0))
        self._used[audio.number] = 1

    def unused(self) -> Iterator[TreeFile]:
        used = self._used
        return (file for file in self._tree.files(AUDIO) if file.number >= len(used) or not used[file.number])

    def at(self, path: str, text: TreeFile) -> TreeFile | None:
        """The file of this path, from the text's folder or from the corpus's."""
        path = path.replace("\\", "/")
        for start in dict.fromkeys([text.folder, self._tree.top, self._tree.root]):
            place = _joined(start, path)
            namesakes = self._namesakes(path, folder_of(place)) or self._namesakes(path, start)
            if found := _only([file for file in namesakes if folded(place) in _spellings(file)], path, text):
                return found
        return None

    def called(self, name: str, text: TreeFile, fits: Callable[[TreeFile], bool] = bool) -> TreeFile | None:
        """
        The file of this name, with or without its folders and its ending.

        It must lie below the nearest folder of the text that holds any audio, and in none aside that has texts of its
        own. So a missing clip is not replaced by its namesake from another speaker's folder.
        """
        if self._last[0] != (name, text.number):
            self._last = (name, text.number), self._called(name.replace("\\", "/"), text, fits)
        return self._last[1]

    def _called(self, name: str, text: TreeFile, fits: Callable[[TreeFile], bool]) -> TreeFile | None:
        if "/" in name and (found := self.at(name, text)):
            return found
        scope = next((folder for folder in _upwards(text.folder) if folder in self._above_audio), "")
        wanted = "/" + folded(name.removeprefix("./"))
        near = [file for file in self._namesakes(name, scope) if fits(file)]
        if scope != text.folder:
            near = [file for file in near if self._with_texts & {*_upwards(file.folder)} <= {*_upwards(text.folder)}]
        # The name may also be a path on the machine where the table was made.
        ending_alike = [
            file
            for file in near
            if any(
                each.endswith(wanted) or wanted.endswith(each[len(folded(scope)) - 1 :]) for each in _spellings(file)
            )
        ]
        return _only([file for file in ending_alike if file.folder == text.folder] or ending_alike, name, text)

    def _namesakes(self, path: str, below: str) -> list[TreeFile]:
        name = path.rpartition("/")[2]
        return self._tree.audio_called(os.path.splitext(name)[0] if is_audio(name) else name, below)

    def namesake_of(self, text: TreeFile, stems: Sequence[str]) -> TreeFile | None:
        """Beside the text, or where audio and texts have folders side by side."""
        for stem in stems:
            folders = [text.folder] if text.folder in self._tree.audio_folders else self._mirrors(text.folder)
            namesakes = [file for f in folders for file in self._tree.audio_called(stem, f) if file.folder == f]
            with_ending = [file for file in namesakes if folded(file.place).endswith("/" + folded(text.stem))]
            if found := _only(with_ending or namesakes, stem, text):
                return found
        return None

    def _mirrors(self, folder: str) -> list[str]:
        """The folders of audio alone whose paths differ from this one in one name, or by one name."""
        alike = (self._by_rest.get(rest, ()) for rest in _less_one_name(folder))
        return sorted({other for other in chain.from_iterable(alike) if _differ_in_kind(folder, other)})

    @cached_property
    def _with_texts(self) -> set[str]:
        return {file.folder for file in self._tree.files(TEXT) if not is_paperwork(file.place)}

    @cached_property
    def _by_rest(self) -> dict[tuple[int, str], list[str]]:
        found = defaultdict(list)
        for folder in self._tree.audio_folders - self._with_texts:
            for rest in _less_one_name(folder):
                found[rest].append(folder)
        return found


def _differ_in_kind(texts: str, sounds: str) -> bool:
    """As ``txt/`` and ``wav/`` do, and two speakers' or two splits' folders do not."""
    ours, theirs = (set(folder.lower().split("/")) for folder in (texts, sounds))
    is_other_split = {*map(split_called, ours - theirs)} - {*map(split_called, theirs - ours), None}
    own, other = "/".join(ours - theirs), "/".join(theirs - ours)
    names_texts = _OF_TEXTS.search(own) and not _OF_TEXTS.search(other)
    names_sounds = _OF_SOUNDS.search(other) and not _OF_SOUNDS.search(own)
    return bool(names_texts or names_sounds) and not is_other_split


def _less_one_name(folder: str) -> Iterator[tuple[int, str]]:
    """Each place where a name may be missing, with the path around it."""
    names = folder.split("/")[:-1]
    yield from ((at, "/".join(names[:at] + names[at + 1 :])) for at in range(len(names)))
    yield from ((at, "/".join(names)) for at in range(len(names) + 1))


def _upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder[: folder.rfind("/", 0, -1) + 1]


def _joined(folder: str, path: str) -> str:
    if path.startswith("/") or "://" in path:
        return path
    scheme, mark, rest = folder.rpartition("://")
    return scheme + mark + posixpath.normpath(rest + path)


def _spellings(file: TreeFile) -> tuple[str, str]:
    return folded(file.place), folded(file.folder + file.stem)


def _only(files: list[TreeFile], name: str, text: TreeFile) -> TreeFile | None:
    last = name.rpartition("/")[2]
    files = [file for file in files if last in (file.stem, file.place.rpartition("/")[2])] or files
    files = [file for file in files if file.archive == text.archive] or files
    if len(files) > 1:
        raise Wrong(f"its audio {name!r} may be {files[0].name} or {files[1].name}")
    return files[0] if files else None
