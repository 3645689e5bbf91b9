"""The dict for a RETURNN config. This module imports nothing large, so that a Sisyphus config can use it."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any, Literal

from ..errors import SpecError
from ..spec import as_folders

_MODULE, _CLASS = "sis_datasets.training", "OutputDataset"


class WrittenAsCode(type):
    """
    i6_core's `ReturnnConfig` writes each value by its `repr`, and a class's own would be no code. A training's id may
    hold this class's name.
    """

    def __repr__(cls) -> str:
        return f"__import__('pkgutil').resolve_name('{cls.__module__}:{cls.__qualname__}')"


# Where a config is only written, RETURNN is often not installed. This is written, hashed and pickled as the real class.
_NAME_ONLY = WrittenAsCode(_CLASS, (), {"__module__": _MODULE})


def dataset_class(_folder: Any = None) -> type:
    """Sisyphus calls this with a folder, once it writes the config."""
    if not find_spec("returnn"):
        return _NAME_ONLY
    from .returnn_class import OutputDataset

    return OutputDataset


def returnn_dataset(
    dirs: Any,
    *,
    split: str | None = None,
    corpus_name: str | None = None,
    text_column: str | Literal[False] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """
    The dict for a RETURNN config: raw samples and no labels, unless `options` give `audio` and `targets`.

    :param dirs: any output, such as a job's `out_dirs`
    :param split: needed if it has several
    :param corpus_name: makes the tags the full segment names of `ExportBlissJob` with this name
    :param text_column: by default the text. A column of whole numbers is the target as it is. False reads none
    :param options: those of `OggZipDataset`, and `audio_column`, `name_column`, `target_dim` and `use_file_cache`
    """
    if "path" in options or "class" in options:
        raise SpecError("returnn_dataset reads `dirs` with its own class. Leave `path` and `class` out")
    folders = [os.path.abspath(os.path.expanduser(f)) if isinstance(f, str | PurePath) else f for f in as_folders(dirs)]
    delayed = next((folder for folder in folders if not isinstance(folder, str)), None)
    # An option that is not set stays out, so that a new one changes no training's id.
    chosen = {"split": split, "corpus_name": corpus_name, "text_column": text_column}
    return {
        "class": dataset_class() if delayed is None else delayed.function(dataset_class),
        "dirs": folders,
        **{name: value for name, value in chosen.items() if value is not None},
        "audio": {"features": "raw"},
        "targets": None,
        **options,
    }
