"""The files and folders that code names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Set

from .uses import Uses

_PATH = re.compile(r"[^\n\0]{1,1000}")
_DATA_FILE = re.compile(r"[^\n\0]{1,1000}\.(?!(log|lock|tmp|out|err|db|sqlite3?|py)$)\w{1,12}")
_READS = re.compile(r"(?i)open|read.*|load.*|from_\w*file|parse|\w+Processor")
_WRITES = re.compile(r"\w*write\w*|dump|save\w*|to_(csv|json|parquet)|export|touch|unlink|remove|subprocess|system")
_WRITING_MODES = {"w", "wb", "wt", "w+", "a", "ab", "at", "a+"}
_WEIGHTS = re.compile(
    r"[^\n\0]{1,1000}\.(pth?|ckpt|bin|safetensors|onnx|jit|h5|keras|tflite|pb|nemo|gguf|joblib|pkl|npz)"
)
_MOST = 200  # strings. More are a table of words


def folders_among(strings: Set[str], starts: Iterable[str] = ()) -> list[str]:
    """The current folder, the `starts`, and the folders that up to two of the strings make from these."""
    found, parts = ["", *starts], sorted(filter(_PATH.fullmatch, strings - {"/", ".", ".."}))
    for _ in range(2):
        joined = (os.path.join(folder, part) for folder in found for part in parts)
        found = list(dict.fromkeys([*found, *filter(os.path.isdir, joined)]))
    return found


def writes(uses: Uses) -> bool:
    prints_to_file = {"open", "print"} <= uses.names and bool(uses.strings & _WRITING_MODES)
    return prints_to_file or any(map(_WRITES.fullmatch, uses.names))


def reads(uses: Uses) -> bool:
    return any(map(_READS.fullmatch, uses.names))


def files_among(strings: Set[str], module: str | None) -> list[str]:
    """:param module: the file of the code, since its data often lies beside it"""
    names = sorted(filter(_DATA_FILE.fullmatch, strings))
    if not names or len(names) > _MOST:
        return []
    home = [os.path.dirname(module), os.path.dirname(os.path.dirname(module))] if module else []
    folders = folders_among(strings if len(strings) <= _MOST else set(), home)
    # With a slash, it may also be the end of a path, as in f"{folder}/words.txt".
    paths = ([name, *(os.path.join(folder, name.lstrip("/")) for folder in folders[1:])] for name in names)
    return [
        os.path.realpath(path) for path in filter(None, (next(filter(os.path.isfile, each), None) for each in paths))
    ]


def weights_among(strings: Set[str], modules: Iterable[str]) -> list[str]:
    """The checkpoints that the strings name, and those in a model's folder that they name, with its config."""
    parts = {text for text in strings if len(strings) <= _MOST or "/" in text or _WEIGHTS.fullmatch(text)}
    parts = {
        text for text in parts if _WEIGHTS.fullmatch(text) or not _DATA_FILE.fullmatch(text) or os.path.isdir(text)
    }
    found = [path for module in [None, *modules] for path in files_among(parts, module) if _WEIGHTS.fullmatch(path)]
    for folder in folders_among(
        {*parts, *filter(None, (text.lstrip("/") for text in parts))} if len(parts) <= _MOST else set()
    )[1:]:
        if os.path.isfile(config := os.path.join(folder, "config.json")):
            inside = (os.path.join(folder, name) for name in os.listdir(folder) if _WEIGHTS.fullmatch(name))
            found += map(os.path.realpath, [config, *inside])
    return found
