"""Checks of the exports' options. They import nothing large, so that a config can make them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..errors import SpecError
from ..spec import check_count

# The formats of transcripts, with the names of their files in a job.
TRANSCRIPTS = {
    "stm": "corpus.stm",
    "stm_as_recorded": "corpus.stm",
    "text_dict": "text_dictionary.py",
    "segments": "segments",
    "lengths": "seq_lens.py",
    "kaldi": "text",
}
SHARD_SIZE = "500MB"


def check_targets(targets: Any, dims: Any) -> None:
    if not isinstance(targets or {}, Mapping) or not isinstance(dims or {}, Mapping):
        raise SpecError(f"targets and target_dims are dicts such as {{'classes': 'bpe'}}, not {targets!r} and {dims!r}")
    for name, column in (targets or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:-]*", name) or name == "data":
            raise SpecError(f"a target's name must be one word, and not 'data', which are the inputs: {name!r}")
        if not isinstance(column, str) or not column:
            raise SpecError(f"targets[{name!r}] must name a column, not {column!r}")
    for name, dim in (dims or {}).items():
        check_count(f"target_dims[{name!r}]", dim)
        if name not in (targets or {}):
            raise SpecError(f"target_dims names {name!r}, but the targets are {list(targets or {})}")
