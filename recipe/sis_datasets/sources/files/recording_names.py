"""Names for recordings that follow from their paths. They hold only letters, digits, ``-`` and ``_``."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import xxhash

from ...spec import Spec
from ...transport.settings import HubPath

_LONGEST = 150  # bytes, so that an export can make a file's name of it


def short_digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())[:8]


def fit(path: str) -> str:
    def kept(found: re.Match[str]) -> str:
        return found[0] if unicodedata.category(found[0]).startswith("M") else "_"  # such as Hindi's vowels

    label = re.sub(r"[^\w-]", kept, unicodedata.normalize("NFC", path).replace("/", "-"))
    if len(label.encode()) > _LONGEST:
        return f"{label.encode()[-_LONGEST + 9 :].decode(errors='ignore')}-{short_digest(path)}"
    return label


def of_files(urls: Sequence[str], spec: Spec) -> dict[str, str]:
    """
    By their paths below the folder that the user has named, so that a further file changes no name. Two that would get
    one name, also but for letter case, each get a digest too.
    """
    paths = {url: HubPath.parse(url).path if url.startswith("hf://") else url.partition("?")[0] for url in urls}
    top = _top(list(paths.values()), spec) if not any(url.startswith("hf://") for url in urls) else ""
    below = {url: path.removeprefix(top) for url, path in paths.items()}
    names = {url: fit(os.path.splitext(path)[0]) for url, path in below.items()}
    counts = Counter(name.lower() for name in names.values())
    return {url: n if counts[n.lower()] == 1 else f"{n}-{short_digest(below[url])}" for url, n in names.items()}


def _top(paths: list[str], spec: Spec) -> str:
    """With its slash. Where files are listed one by one, it is the folder that they share."""
    patterns = spec.load_opts.get("data_files")
    fixed = [re.split(r"[*?[{]", each)[0] + "*" for each in patterns] if isinstance(patterns, list) else []
    shared = os.path.commonprefix([*paths, *(each if "://" in each else os.path.abspath(each) for each in fixed)])
    data_dir = str(spec.load_opts.get("data_dir") or "")
    for folder in (os.path.join(spec.path, data_dir), data_dir):
        top = os.path.join(os.path.abspath(os.path.expanduser(folder)), "")
        if folder and all(path.startswith(top) for path in paths):
            return top
    return shared[: shared.rfind("/") + 1]
