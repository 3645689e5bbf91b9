"""Signs that a download is not whole."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from glob import escape, glob
from pathlib import Path

from ..errors import NotFound

# Older releases of `datasets` end each name in a hash.
_NUMBERED = re.compile(r"(.*[-_/])(\d{3,})(-of-(\d{1,6}))(-[0-9a-f]{16})?(\.[\w.]+)")
_UNDER_WAY = (".incomplete", ".crdownload", ".aria2", ".part", ".partial")  # as downloaders end their drafts
_HUB_DRAFTS = ".cache/huggingface/download"


def lacking_of_series(paths: Iterable[str]) -> Iterator[str]:
    """The files that names such as ``train-00002-of-00010.parquet`` speak of, and that are not among them."""
    series: dict[tuple[str, int, int, str], set[int]] = {}
    for name in filter(None, (_NUMBERED.fullmatch(path) for path in paths if "-of-" in path)):
        end = name[3] + ("-*" if name[5] else "") + name[6]
        series.setdefault((name[1], len(name[2]), int(name[4]), end), set()).add(int(name[2]))
    for (start, digits, count, end), numbers in series.items():
        first = int(count in numbers)  # some count from 1
        if len(numbers) < count:
            yield from (f"{start}{n:0{digits}d}{end}" for n in range(first, first + count) if n not in numbers)


def is_draft(path: str) -> bool:
    return path.endswith(_UNDER_WAY)


def check_whole(folder: str, paths: Sequence[str], beside: Iterable[str], is_wanted: Callable[[str], bool]) -> None:
    """
    :param folder: a local one that stands for a whole dataset
    :param paths: the files that were found of its wanted splits
    :param beside: all that was listed with them
    :param is_wanted: whether a file would be among them if it were there
    """
    for lacking in filter(is_wanted, lacking_of_series(paths)):
        if not glob(escape(lacking).replace("-[*]", "-*")):
            raise only_a_part(folder, f"there is no {lacking}")
    hub_drafts = Path(folder, _HUB_DRAFTS)
    targets = {path: path for path in beside if is_draft(path)}
    targets |= {str(path): f"{folder}/{path.relative_to(hub_drafts)}" for path in hub_drafts.rglob("*.incomplete")}
    folders = {os.path.dirname(os.path.normpath(path)) for path in paths} if targets else set()
    for draft in (draft for draft, target in targets.items() if os.path.dirname(os.path.normpath(target)) in folders):
        raise only_a_part(folder, f"{draft} is still arriving, unless it is left over and can be removed")


def only_a_part(folder: str, sign: str) -> NotFound:
    return NotFound(f"{folder} holds only a part of its download: {sign}. Finish it, or choose files with data_files")
