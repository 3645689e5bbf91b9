"""Signs that a download is not whole."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import NotFound

_NUMBERED = re.compile(r"(.*[-_/])(\d+)(-of-(\d{1,6}))(\.[\w.]+)")
_UNDER_WAY = (".incomplete", ".crdownload", ".aria2", ".part", ".partial")  # as downloaders end their drafts


def lacking_of_series(paths: Iterable[str]) -> Iterator[str]:
    """The files that names such as ``train-00002-of-00010.parquet`` speak of, and that are not among them."""
    series: dict[tuple[str, int, int, str], set[int]] = {}
    for name in filter(None, (_NUMBERED.fullmatch(path) for path in paths if "-of-" in path)):
        series.setdefault((name[1], len(name[2]), int(name[4]), name[3] + name[5]), set()).add(int(name[2]))
    for (start, digits, count, end), numbers in series.items():
        first = int(count in numbers)  # some count from 1
        if len(numbers) < count and digits >= len(str(count - 1)) and digits > 2:  # not a clip called part-1-of-3
            yield from (f"{start}{n:0{digits}d}{end}" for n in range(first, first + count) if n not in numbers)


def check_whole(folder: str, paths: Sequence[str]) -> None:
    """For a local folder that stands for a whole dataset."""
    drafts = [path for path in paths if path.endswith(_UNDER_WAY)]
    drafts += map(str, Path(folder, ".cache/huggingface/download").rglob("*.incomplete"))
    sign = f"{drafts[0]} is still arriving" if drafts else None
    sign = sign or next((f"there is no {path}" for path in lacking_of_series(paths)), None)
    if sign:
        raise NotFound(
            f"{folder} holds only a part of its download: {sign}. Finish it, or choose what is there with data_files"
        )
