"""One thing that is wrong with some rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

EXAMPLES = 10

# Worst first: what spoils a score, then what stops a training, then what only harms it.
KINDS = (
    "shared audio",
    "shared speakers",
    "repeated names",
    "unreadable audio",
    "missing audio",
    "mixed rates",
    "mixed channels",
    "empty texts",
    "text too long",
    "wrong durations",
    "silent audio",
    "text too short",
    "repeated audio",
    "shared texts",
    "clipped audio",
    "mixed Unicode forms",
    "mixed letter case",
)


@dataclass(frozen=True)
class Remedy:
    """Python for a config."""

    code: str
    where: str = "choose"  # or map_func, where it needs the audio
    function: str | None = None  # the definition that `code` refers to
    split: str | None = None  # if it is for one split only

    @classmethod
    def keeping(cls, name: str, *lines: str, where: str = "choose") -> Remedy:
        return cls(f"Filter({name})", where, "\n    ".join([f"def {name}(row):", *lines]))


@dataclass
class Finding:
    kind: str
    count: int  # the rows that the step removes or mends
    detail: str
    step: Remedy
    examples: list[int]  # row numbers


def of_rows(kind: str, wrong: np.ndarray, detail: str, step: Remedy) -> list[Finding]:
    """No finding, or one with examples from all over the rows that are true in `wrong`."""
    rows = np.flatnonzero(wrong)
    return [Finding(kind, len(rows), detail, step, spread(rows, EXAMPLES).tolist())] if len(rows) else []


def spread(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)]


def value_of(column: str) -> str:
    """How a function gets at a column, or at a field such as ``json.speaker``."""
    return "row" + "".join(f"[{name!r}]" for name in column.split("."))
