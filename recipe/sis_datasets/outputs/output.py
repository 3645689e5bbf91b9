"""What a path stands for: the buckets of an output, and its splits."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ..errors import OutputError, SpecError
from ..spec import as_folders
from ..store import layout
from ..store.header import Header, read_header
from ..store.layout import is_bucket
from ..store.manifest import read_manifest
from .bucket import DEFAULT_SPLIT, Bucket, Learned, one_split
from .bucket_split import BucketSplit
from .split import Split

SELECT = "select"  # as the builder in the notes of what `select` has made


class NoOutput(SpecError):
    """A path names no output, or none yet."""


class Output:
    """
    Some buckets, which may be of several jobs. Each is read when it is first used, and then stays as it was.

    :param root: the folder that holds them, or the first one's
    :param header: of the plan there, if it has one
    """

    def __init__(self, buckets: dict[int, Bucket], root: Path, header: Header | None = None) -> None:
        self.buckets, self.root, self.header = buckets, root, header

    @classmethod
    def find(cls, path: str | os.PathLike[str]) -> Output | None:
        """What this package has written: an output folder, a Sisyphus job's folder or one bucket's folder."""
        found = _located(Path(os.path.realpath(path)), read_header)
        if not found:
            return None
        root, folders, header = found
        learned = Learned()
        return cls({number: Bucket(folder, None, learned) for number, folder in folders.items()}, root, header)

    @classmethod
    def of_ours(cls, path: str | os.PathLike[str]) -> Output:
        """As `find`, where the output must be there, and a split's folder stands for its bucket."""
        named = Bucket(Path(os.path.realpath(path)))
        if found := cls.find(named.folder if named.path.is_dir() else named.path):
            return found
        raise OutputError(f"{os.fspath(path)}: no output of sis-datasets is here, or it has not been planned yet")

    @classmethod
    def open(cls, dirs: Any) -> Output:
        """
        Any output: what `find` takes, a split's folder, a `save_to_disk` folder, or a list of these or a job's
        `out_dirs`. The buckets of one path keep their numbers, and those of several are numbered through.
        """
        return cls.of_corpora({None: dirs})

    @classmethod
    def of_corpora(cls, corpora: Mapping[str | None, Any]) -> Output:
        """As `open`, for outputs by the names of their corpora."""
        paths = [(corpus, path) for corpus, dirs in corpora.items() for path in as_folders(dirs)]
        header_of, learned = cache(read_header), Learned()  # each of a job's `out_dirs` leads to the same plan
        found = [(corpus, *_opened(path, header_of)) for corpus, path in paths]
        if not found:
            raise SpecError("no output is given")
        buckets = [Bucket(folder, corpus, learned) for corpus, _, folders, _ in found for folder in folders.values()]
        _, root, folders, header = found[0]
        is_one_path = isinstance(next(iter(corpora.values())), str | os.PathLike) and len(found) == 1
        return cls(dict(zip(folders if is_one_path else range(len(buckets)), buckets)), root, header)

    @property
    def folders(self) -> dict[int, Path]:
        return {number: bucket.path for number, bucket in self.buckets.items()}

    @property
    def roots(self) -> list[str]:
        """The outputs that the buckets belong to, each once."""
        return list(dict.fromkeys(str(bucket.root) for bucket in self.buckets.values()))

    def require_finished(self, advice: str = "") -> None:
        self.require_one_version()
        if waiting := [bucket for bucket in self.buckets.values() if not bucket.is_finished]:
            numbers = ", ".join(str(bucket.number) for bucket in waiting[:20]) + (", ..." if len(waiting) > 20 else "")
            first, advice = waiting[0].folder, waiting[0].lost_advice or advice
            raise OutputError(f"{first.parent}: these buckets are not finished: {numbers} ({first.name}){advice}")

    def require_one_version(self) -> None:
        versions: dict[Path, str | None] = {}
        for bucket in self.buckets.values():
            notes = bucket.state.notes
            is_selected = notes.builder == SELECT and notes.view and bucket.root != bucket.folder
            if is_selected and versions.setdefault(bucket.root, notes.plan) != notes.plan:
                raise OutputError(f"{bucket.root} holds buckets of two selections. Run the right one with restart")

    @cached_property
    def split_names(self) -> list[str]:
        """A transform may have made others than the plan has."""
        names = list(dict.fromkeys(name for bucket in self.buckets.values() for name in bucket.splits))
        return names or (list(self.header.splits) if self.header else [DEFAULT_SPLIT])

    @property
    def is_dict(self) -> bool:
        """Whether it opens as a `DatasetDict`."""
        if any(bucket.splits for bucket in self.buckets.values()):
            return len(self.split_names) > 1 or any(bucket.is_dict for bucket in self.buckets.values())
        return bool(self.header and self.header.is_dict)

    def splits(self, name: str | None = None) -> dict[str, Split]:
        """All splits of finished buckets, or the one of this name. Splits of different names stay apart."""
        if name is not None:
            return {name: self.split(name)}
        buckets = self.buckets.values()
        for bucket in buckets:
            bucket.require_finished()
        return {each: Split([b.split(each) for b in buckets if each in b.splits]) for each in self.split_names}

    def split(self, name: str | None = None) -> Split:
        """One split of all buckets. Without a name, the only one. ``a+b`` takes the rows of both."""
        return Split([part for parts in self.parts(name, self.buckets).values() for part in parts])

    def parts(self, name: str | None, numbers: Iterable[int]) -> dict[int, list[BucketSplit]]:
        """As `split`, for each of these buckets. The others need not be finished."""
        buckets = {number: self.buckets[number] for number in numbers}
        for bucket in buckets.values():
            bucket.require_finished()
        available = list(dict.fromkeys(split for bucket in buckets.values() for split in bucket.splits))
        if not available:
            return {}
        name = name or one_split(None, available, next(iter(buckets.values())).path)
        chosen = {number: _chosen(bucket, name, len(available) == 1) for number, bucket in buckets.items()}
        found = {word for splits in chosen.values() for split in splits for word in split.split("+")}
        if "+" in name and (unknown := [word for word in name.split("+") if word not in found]):
            one_split(unknown[0], available, self.root)
        # A transform may have given only some buckets of an output this split.
        having = {buckets[number].root for number, splits in chosen.items() if splits}
        for bucket in buckets.values():
            if bucket.root not in having:
                raise SpecError(
                    f"{bucket.path}: there is no split {name!r}. The splits are {bucket.splits}"
                    + f". split='{name}+{bucket.splits[0]}' takes both" * bool(having)
                )
        return {number: list(map(buckets[number].split, splits)) for number, splits in chosen.items()}


def _chosen(bucket: Bucket, name: str, is_only_name: bool) -> list[str]:
    words = name.split("+")
    found = [split for split in bucket.splits if set(split.split("+")) <= set(words)]
    if found or not bucket.answers_to(name):
        return found
    # Beside other splits, dev-other must not pass for train.
    return bucket.splits if is_only_name or not bucket.is_ours or name in bucket.splits[0] else []


Located = tuple[Path, dict[int, Path], Header | None]  # the root, the buckets' folders and the plan's header


def _opened(given: str | os.PathLike[str], header_of: Callable[[Path], Header | None]) -> Located:
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if found := _located(path, header_of):
        return found
    if not layout.is_finished(path) and not is_bucket(path.parent):
        raise NoOutput(f"{os.fspath(given)}: no output of sis-datasets and no save_to_disk folder is here")
    if not path.exists() and layout.is_finished(path.parent):
        one_split(path.name, Bucket(path.parent).splits, path.parent)
    return path.parent, {0: path}, None


def _located(path: Path, header_of: Callable[[Path], Header | None]) -> Located | None:
    roots = path, path / "output"
    for root in roots:
        if header := header_of(root):
            return root, _numbered(root, header.concurrent), header
    named = layout.BUCKET_NAME.fullmatch(path.name)
    header = header_of(path.parent) if named else None
    if header or is_bucket(path):
        return path.parent, {int(named[1] or 0) if named else 0: path}, header
    for root in roots:
        names = filter(None, map(layout.BUCKET_NAME.fullmatch, os.listdir(root) if root.is_dir() else ()))
        if folders := {int(name[1] or 0): root / name[0] for name in names if is_bucket(root / name[0])}:
            concurrent = _bucket_count(folders.values())
            return root, dict(sorted((folders | (_numbered(root, concurrent) if concurrent else {})).items())), None
    return None


def _numbered(root: Path, concurrent: int | None) -> dict[int, Path]:
    return {number: root / layout.bucket_name(number, concurrent) for number in range(concurrent or 1)}


def _bucket_count(folders: Iterable[Path]) -> int | None:
    """Without a plan, a finished bucket tells how many there are."""
    for folder in folders:
        with suppress(OutputError):
            if state := read_manifest(folder):
                return state.notes.concurrent
    return None
