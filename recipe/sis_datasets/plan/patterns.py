"""Globs, braces and the split names that `datasets` reads from file names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from braceexpand import braceexpand

from ..errors import SpecError
from ..redact import public_name
from ..transport.source import is_remote

_MAGIC = re.compile(r"[*?\[]")
_NOT_DATA = (
    "README.md",
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "dummy_data.zip",
)
_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_GAP = r"[-._ 0-9]"


def by_split(data_files: Any) -> dict[str, list[str]]:
    """Every form that `data_files` takes, in arguments and in cards."""
    if isinstance(data_files, list | tuple) and data_files and all(isinstance(e, Mapping) for e in data_files):
        names = [entry.get("split") for entry in data_files]
        if twice := [name for name in names if names.count(name) > 1]:
            raise SpecError(f"data_files lists the split {twice[0]!r} twice. Give it once, with a list of paths")
        data_files = {entry.get("split"): entry.get("path") for entry in data_files}
    splits = data_files if isinstance(data_files, Mapping) else {"train": data_files}
    listed = {str(name): [found] if isinstance(found, str) else found for name, found in splits.items()}
    for name, patterns in listed.items():
        if (
            not isinstance(patterns, list | tuple)
            or not patterns
            or not all(isinstance(p, str | os.PathLike) for p in patterns)
        ):
            raise SpecError(f"data_files: split {name!r} needs a path, a pattern or a list of them")
    if not listed:
        raise SpecError("data_files is empty")
    return {name: list(map(os.fspath, patterns)) for name, patterns in listed.items()}


def expand_braces(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    if pattern.startswith("pipe:"):
        # Only ranges and plain lists, so that ${VAR} and awk programs stay as typed.
        found = re.search(r"(?<!\$)\{(\d+\.\.\d+|[\w.-]+(,[\w.-]+)+)\}", pattern)
        if not found:
            return [pattern]
        tails = expand_braces("pipe:" + pattern[found.end() :])
        return [pattern[: found.start()] + item + tail[5:] for item in braceexpand(found[0]) for tail in tails]
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # unbalanced
        return [pattern]


def spelled_sources(path: str, data_files: Any, data_dir: Any = None) -> dict[str, str]:
    """The URLs and commands in the user's own arguments, by their public names."""
    given = [path, *(p for patterns in by_split(data_files).values() for p in patterns)] if data_files else [path]
    given += [data_dir] if isinstance(data_dir, str) else []
    spelled: dict[str, str] = {}
    for url in (url for pattern in given if is_remote(pattern) for url in expand_braces(pattern)):
        if spelled.setdefault(public_name(url), url) != url:
            raise SpecError(f"{public_name(url)} is listed twice, with differences only in what looks like a secret")
    return spelled


def is_glob(pattern: str) -> bool:
    return bool(_MAGIC.search(pattern))


def split_glob(pattern: str) -> tuple[str, str]:
    """The folder before the first wildcard, with its slash, and the rest."""
    found = _MAGIC.search(pattern)
    at = pattern.rfind("/", 0, found.start() if found else len(pattern)) + 1
    return pattern[:at], pattern[at:]


class Glob:
    """As in `datasets`, a wildcard matches no hidden file, no ``__folder`` and no card."""

    def __init__(self, pattern: str) -> None:
        *folders, last = pattern.split("/")
        folders, last = ([*folders, "**"], "*") if last == "**" else (folders, last)
        self.depth = None if "**" in folders else len(folders)
        self.names_hidden = any(folder.startswith((".", "__")) for folder in folders)
        text = "".join(r"(?:(?!\.|__)[^/]+/)*" if f == "**" else _segment(f, ("__", ".")) + "/" for f in folders)
        cards = "" if last in _NOT_DATA else f"(?!(?:{'|'.join(map(re.escape, _NOT_DATA))})$)"
        try:
            self.matches = re.compile(text + cards + _segment(last, (".",)), re.DOTALL).fullmatch
        except re.error as error:
            raise SpecError(f"{pattern} is not a valid glob: {error}") from None


def _segment(text: str, hidden: tuple[str, ...]) -> str:
    guard = "" if text.startswith(hidden) else f"(?!{'|'.join(map(re.escape, hidden))})"
    return guard + "".join(_tokens(text))


def _tokens(text: str) -> Iterator[str]:
    for token in re.findall(r"\*+|\[!?\]?[^\]]*\]|.", text, re.DOTALL):
        if token[0] == "[" and len(token) > 2:
            body = token[1:-1].replace("\\", "\\\\").replace("[", r"\[").replace("^", r"\^")
            yield f"[^/{body[1:]}]" if body[0] == "!" else f"[{body}]"
        else:
            yield "[^/]*" if token[0] == "*" else "[^/]" if token == "?" else re.escape(token)


def names_a_split(folder: str) -> bool:
    return bool(re.search(f"(^|{_GAP})({'|'.join(_KEYWORDS.values())})({_GAP}|$)", folder))


def _search_for(words: str, *, by_name: bool) -> Callable[[str], object]:
    tail = f"{_GAP}[^/]*$" if by_name else f"({_GAP}[^/]*)?/"
    return re.compile(f"(^|/|{_GAP})({words}){tail}").search


def splits_named_by(path: str, *, by_name: bool) -> list[str]:
    """By the file's name, or else by its folders."""
    return [split for split, words in _KEYWORDS.items() if _search_for(words, by_name=by_name)(path)]


def infer_splits(paths: Sequence[str]) -> dict[str, list[int]]:
    """The indices of each split's files: by ``data/SPLIT-N-of-M``, else by folder, else by file name, else all."""
    everything = "\n".join(paths)
    sharded: dict[str, list[int]] = {}
    for index, path in enumerate(paths if "-of-" in everything else ()):
        if found := re.fullmatch(r"data/([^/]+?)-\d{5}-of-\d{5}[^/]*\.[^/]*", path):
            sharded.setdefault(found[1], []).append(index)
    if sharded:
        return {name: sharded[name] for name in [*(n for n in _KEYWORDS if n in sharded), *sorted(sharded)]}
    present = {split: words for split, words in _KEYWORDS.items() if any(w in everything for w in words.split("|"))}
    for by_name in (False, True):
        searches = {split: _search_for(words, by_name=by_name) for split, words in present.items()}
        splits = {split: [i for i, path in enumerate(paths) if search(path)] for split, search in searches.items()}
        if any(splits.values()):
            return {split: indices for split, indices in splits.items() if indices}
    return {"train": list(range(len(paths)))}
