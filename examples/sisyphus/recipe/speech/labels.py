from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from sisyphus import tk


def normalise(row: dict) -> dict:
    return {"text": " ".join(row["text"].lower().split())}


@cache
def load_codes(path: str) -> dict[tuple[str, ...], int]:
    """Runs once in each worker. Load a tokenizer or a network in the same way."""
    lines = Path(path).read_text(encoding="utf-8").splitlines()[1:]
    return {tuple(line.split()): rank for rank, line in enumerate(lines)}


@dataclass(frozen=True)
class ApplyBpe:
    """Holds only the path, which is hashed and makes the job wait for the file."""

    codes: tk.Path

    def __call__(self, row: dict) -> dict:
        ranks = load_codes(self.codes.get_path())
        return {"bpe": " ".join(pieces(word, ranks) for word in row["text"].split())}


def pieces(word: str, ranks: dict[tuple[str, ...], int]) -> str:
    parts = [*word[:-1], f"{word[-1]}</w>"]
    while merges := [(ranks[pair], at) for at, pair in enumerate(pairwise(parts)) if pair in ranks]:
        at = min(merges)[1]
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return "@@ ".join(parts).removesuffix("</w>")
