"""Names for the recordings in a user's tree of files."""

from __future__ import annotations

from ...files.recording_names import fit, short_digest
from .tree import AUDIO, FileTree, TreeFile


class Labels:
    """Two paths that would get one name, also but for letter case, each get a digest too."""

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self._last: tuple[object, str] = None, ""
        for audio in tree.files(AUDIO):
            tree.claim_label(self._of_path(audio), audio, is_of_path=True)
            tree.claim_label(fit(audio.stem), audio, is_of_path=False)

    def _of_path(self, audio: TreeFile) -> str:
        return fit((audio.folder + audio.stem).removeprefix(self._tree.top))

    def of(self, audio: TreeFile, *, is_named: bool) -> str:
        """:param is_named: a record names the file, whose name then does without its folders if it can"""
        if self._last[0] != (audio.number, is_named):
            self._last = (audio.number, is_named), self._made(audio, is_named)
        return self._last[1]

    def _made(self, audio: TreeFile, is_named: bool) -> str:
        if is_named and not self._tree.is_label_shared(label := fit(audio.stem), audio, is_of_path=False):
            return label
        label = self._of_path(audio)
        if not self._tree.is_label_shared(label, audio, is_of_path=True):
            return label
        return f"{label}-{short_digest(audio.name.removeprefix(self._tree.root))}"


def split_name(part: str) -> str:
    return fit(part).lower().replace("-", "_")
